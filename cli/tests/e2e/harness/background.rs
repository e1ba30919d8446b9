//! A command that runs beside the test, which follows it by what it prints.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::thread;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::PATIENCE;

/// It is stopped when dropped.
pub struct Background {
    child: Child,
    lines: Receiver<String>,
    seen: String,
}

impl Background {
    pub fn start(mut command: Command) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let (sender, lines) = channel();
        thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).for_each(|line| _ = sender.send(line))
        });
        Self { child, lines, seen: String::new() }
    }

    pub fn id(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Skips to the next line that has `text`, on either stream, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            self.seen.extend([&line, "\n"]);
            if let Some((_, rest)) = line.split_once(text) {
                return rest.to_owned();
            }
        }
        panic!("`{text}` never came after:\n{}", self.seen)
    }

    /// Waits for it to end with `code`, and returns all that it printed.
    #[track_caller]
    pub fn finish(mut self, code: i32) -> String {
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            self.seen.extend([&line, "\n"]);
        }
        assert_eq!(self.lines.try_recv(), Err(TryRecvError::Disconnected), "it hangs after:\n{}", self.seen);
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "it printed:\n{}", self.seen);
        std::mem::take(&mut self.seen)
    }

    /// Like [`Self::finish`], after a Ctrl-C.
    #[track_caller]
    pub fn interrupt(self, code: i32) -> String {
        kill(Pid::from_raw(self.id()), Signal::SIGINT).unwrap();
        self.finish(code)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill(Pid::from_raw(self.id()), Signal::SIGTERM);
            let _ = self.child.wait();
        }
    }
}
