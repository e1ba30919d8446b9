//! Stands between a process and its server, to cut their connections or to hold back a chosen message.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

#[derive(Clone, Copy, Default, PartialEq)]
enum Trap {
    #[default]
    Open,
    Set(&'static [u8]),
    Sprung,
}

#[derive(Default)]
struct Shared {
    streams: Mutex<Vec<TcpStream>>,
    trap: Mutex<Trap>,
    opened: Condvar,
    closed: AtomicBool,
}

pub struct Proxy {
    /// The server's URL, by way of this proxy.
    pub url: String,
    port: u16,
    shared: Arc<Shared>,
}

impl Shared {
    fn inspect(&self, bytes: &[u8]) {
        let mut trap = self.trap.lock().unwrap();
        if matches!(*trap, Trap::Set(bait) if bytes.windows(bait.len()).any(|part| part == bait)) {
            *trap = Trap::Sprung;
            drop(self.opened.wait_while(trap, |trap| *trap == Trap::Sprung));
        }
    }

    fn connect(self: &Arc<Self>, client: TcpStream, port: u16) {
        let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) else { return };
        for (from, to, inspected) in [(&client, &server, true), (&server, &client, false)] {
            let (mut from, mut to, shared) =
                (from.try_clone().unwrap(), to.try_clone().unwrap(), self.clone());
            let _ = to.set_nodelay(true);
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = from.read(&mut buffer) {
                    if inspected {
                        shared.inspect(&buffer[..length]);
                    }
                    if to.write_all(&buffer[..length]).is_err() {
                        break;
                    }
                }
                let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
            });
        }
        let mut streams = self.streams.lock().unwrap();
        streams.retain(|stream| stream.peer_addr().is_ok());
        streams.extend([client, server]);
    }
}

impl Proxy {
    /// `url` is that of a private server.
    pub fn start(url: &str) -> Self {
        let (before, rest) = url.split_once("@127.0.0.1:").unwrap();
        let (target, path) = rest.split_once('/').unwrap();
        let (listener, target) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), target.parse().unwrap());
        let (port, shared) = (listener.local_addr().unwrap().port(), Arc::<Shared>::default());
        let theirs = shared.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten().take_while(|_| !theirs.closed.load(SeqCst));
            clients.for_each(|client| theirs.connect(client, target));
        });
        Self { url: format!("{before}@127.0.0.1:{port}/{path}"), port, shared }
    }

    pub fn cut(&self) {
        self.shared.streams.lock().unwrap().drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    /// The next bytes from a client that contain `bait` are held back, until [`Self::release`].
    pub fn trap(&self, bait: &'static [u8]) {
        self.set(Trap::Set(bait));
    }

    pub fn has_trapped(&self) -> bool {
        *self.shared.trap.lock().unwrap() == Trap::Sprung
    }

    pub fn release(&self) {
        self.set(Trap::Open);
    }

    fn set(&self, trap: Trap) {
        *self.shared.trap.lock().unwrap() = trap;
        self.shared.opened.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        self.cut();
        self.release();
    }
}
