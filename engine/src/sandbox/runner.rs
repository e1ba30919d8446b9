//! The engine's end of one runner process: starting it under its policy, and talking to it.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::OnceLock;

use anyhow::{Context, ensure};
use memmap2::MmapMut;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Whence, lseek};
use phasemill_confine::Policy;
use phasemill_schema::config::Limits;
use phasemill_schema::program::Inputs;
use rustc_hash::FxHashMap;

use super::layout::{self, Reply, Request};
use super::policy;
use super::scratch::Scratch;

/// A runner is not kept for another program if its inputs, its image or its counters take more than this.
pub const KEPT_BYTES: usize = 4 << 20;

pub struct Runner {
    process: Child,
    pub control: UnixStream,
    pub image: Shared,
    pub counters: Shared,
    /// Standard input, output and error. The runner shares their offsets.
    pub streams: [File; 3],
    pub scratch: Scratch,
    /// Whether it has opened a library that its inputs do not name.
    has_more_libraries: bool,
    /// The symbols that have been found. A later library cannot take their place.
    symbols: FxHashMap<Vec<u8>, usize>,
    owes_reply: bool,
    limits: Limits,
}

fn memory_file(content: &[u8]) -> io::Result<File> {
    let mut file =
        File::from(memfd_create(c"phasemill", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.write_all(content)?;
    Ok(file)
}

fn seal(file: &File, seals: SealFlag) -> io::Result<()> {
    fcntl(file, FcntlArg::F_ADD_SEALS(seals | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK))?;
    Ok(())
}

/// Memory that both the engine and the runner map.
pub struct Shared {
    file: File,
    pub bytes: MmapMut,
}

impl Shared {
    fn new(bytes: usize, seals: SealFlag) -> io::Result<Self> {
        let file = memory_file(&[])?;
        file.set_len(bytes as u64)?;
        // SAFETY: the size is sealed, and the other side writes only during a run, while we wait.
        let bytes = unsafe { MmapMut::map_mut(&file) }?;
        seal(&file, seals)?;
        Ok(Self { file, bytes })
    }

    /// Zeroes every page that either side has touched.
    fn wipe(&mut self) -> anyhow::Result<()> {
        ensure!(self.file.metadata()?.blocks() * 512 <= KEPT_BYTES as u64);
        let mut end = 0;
        loop {
            let start = match lseek(&self.file, end, Whence::SeekData) {
                Err(nix::Error::ENXIO) => return Ok(()),
                start => start?,
            };
            end = lseek(&self.file, start, Whence::SeekHole)?;
            self.bytes[start as usize..end as usize].fill(0);
        }
    }
}

/// The runner's executable. It is sealed, because runs can reach it and every sandbox starts from it.
fn executable() -> io::Result<&'static File> {
    static FILE: OnceLock<File> = OnceLock::new();
    if let Some(file) = FILE.get() {
        return Ok(file);
    }
    let file = memory_file(include_bytes!(concat!(env!("OUT_DIR"), "/runner")))?;
    seal(&file, SealFlag::F_SEAL_WRITE)?;
    Ok(FILE.get_or_init(|| file))
}

/// Starts the runner under `policy`, with no descriptors but its streams and those `passed`.
fn spawn(mut command: Command, policy: Policy, key: u64, passed: [i32; 3], heap: u64) -> io::Result<Child> {
    let program = executable()?;
    let numbers = [0, passed[0] as u64, passed[1] as u64, passed[2] as u64, heap];
    let arguments = numbers.map(|number| CString::new(number.to_string()).expect("digits hold no NUL"));
    let start = move || {
        let mut pointers = [std::ptr::null(); 6];
        pointers.iter_mut().zip(&arguments).for_each(|(pointer, argument)| *pointer = argument.as_ptr());
        policy.enforce()?;
        for file in passed {
            // SAFETY: the call takes no pointers.
            nix::Error::result(unsafe { libc::fcntl(file, libc::F_SETFD, 0) })?;
        }
        let (arguments, environment) = (pointers.as_ptr(), pointers[5..].as_ptr());
        // SAFETY: both lists end in a null pointer. The call is made here because it has to carry the key.
        unsafe {
            libc::syscall(
                libc::SYS_execveat,
                program.as_raw_fd(),
                c"".as_ptr(),
                arguments,
                environment,
                libc::AT_EMPTY_PATH,
                key,
            )
        };
        Err(io::Error::last_os_error())
    };
    // SAFETY: an engine has one thread, so its forked child may do anything.
    unsafe { command.pre_exec(start) }.spawn()
}

pub fn contents(stream: &File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.metadata()?.len() as usize];
    stream.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

impl Runner {
    pub fn new(inputs: &Inputs, limits: Limits) -> anyhow::Result<Self> {
        let mut runner =
            Self::start(inputs, limits).context("the sandbox cannot be set up, so programs are not run")?;
        for library in ["libm.so.6"].into_iter().chain(inputs.libraries.iter().map(String::as_str)) {
            ensure!(runner.open_library(library)?, "the library {library} is not installed");
        }
        runner.has_more_libraries = false;
        Ok(runner)
    }

    fn start(inputs: &Inputs, limits: Limits) -> anyhow::Result<Self> {
        let scratch = Scratch::new(inputs)?;
        let image = Shared::new(layout::DATA.end - layout::CODE.start, SealFlag::F_SEAL_FUTURE_WRITE)?;
        let counters = Shared::new(layout::COUNTERS.len(), SealFlag::empty())?;
        let streams = [memory_file(&inputs.stdin)?, memory_file(&[])?, memory_file(&[])?];
        seal(&streams[0], SealFlag::F_SEAL_WRITE)?;
        let (mut control, far_end) = UnixStream::pair()?;
        let mut key = [0; 8];
        // SAFETY: the buffer is that long, and so short a request is never answered in part.
        nix::Error::result(unsafe { libc::getrandom(key.as_mut_ptr().cast(), key.len(), 0) })?;
        control.write_all(&key)?;
        let key = u64::from_ne_bytes(key);

        let mut command = Command::new("runner");
        command.current_dir(scratch.path());
        command
            .stdin(streams[0].try_clone()?)
            .stdout(streams[1].try_clone()?)
            .stderr(streams[2].try_clone()?);
        let passed = [far_end.as_raw_fd(), image.file.as_raw_fd(), counters.file.as_raw_fd()];
        let policy = policy::new(scratch.path(), &limits, key)?;
        let process = spawn(command, policy, key, passed, limits.run_memory_mib << 20)
            .context("starting the runner")?;
        let (symbols, has_more_libraries, owes_reply) = Default::default();
        let mut runner = Self {
            limits,
            process,
            control,
            image,
            counters,
            streams,
            scratch,
            symbols,
            has_more_libraries,
            owes_reply,
        };
        let traps = policy::traps()?;
        // SAFETY: an instruction is eight bytes of integers, without padding.
        let traps = unsafe { std::slice::from_raw_parts(traps.as_ptr().cast(), size_of_val(&traps[..])) };
        runner.send(Request { kind: layout::TRAP, ..Request::default() }, traps)?;
        runner.receive().map(|_| runner)
    }

    pub fn last_error_line(&self) -> Option<String> {
        let text = contents(&self.streams[2]).ok()?;
        Some(format!("{:.200}", String::from_utf8_lossy(&text).trim().lines().last()?))
    }

    pub fn send(&mut self, request: Request, name: &[u8]) -> io::Result<()> {
        // SAFETY: a request is only integers.
        let bytes: [u8; size_of::<Request>()] =
            unsafe { std::mem::transmute(Request { name_length: name.len(), ..request }) };
        self.owes_reply = true;
        self.control.write_all(&[&bytes, name].concat())
    }

    pub fn receive(&mut self) -> anyhow::Result<Reply> {
        let mut reply = Reply::default();
        let read = self.control.read_exact(bytemuck::cast_slice_mut(&mut reply));
        read.with_context(|| {
            format!("the sandbox's runner ended: {}", self.last_error_line().unwrap_or_default())
        })?;
        self.owes_reply = false;
        Ok(reply)
    }

    pub fn open_library(&mut self, name: &str) -> anyhow::Result<bool> {
        self.has_more_libraries = true;
        let most = policy::address_space(&self.limits);
        self.limit_addresses(most)?;
        self.send(Request { kind: layout::OPEN_LIBRARY, ..Request::default() }, name.as_bytes())?;
        let opened = self.receive()?[0] != 0;
        // What a program maps for itself may be as large as its heap, whatever its libraries take.
        let pages = std::fs::read_to_string(format!("/proc/{}/statm", self.process.id()))?;
        let pages: u64 = pages.split(' ').next().unwrap_or_default().parse()?;
        self.limit_addresses(most.min(pages * 4096 + (self.limits.run_memory_mib << 20)))?;
        Ok(opened)
    }

    fn limit_addresses(&self, bytes: u64) -> nix::Result<()> {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: policy::address_space(&self.limits) };
        let (id, old) = (self.process.id() as i32, std::ptr::null_mut());
        // SAFETY: the old limit is not asked for.
        nix::Error::result(unsafe { libc::prlimit(id, libc::RLIMIT_AS, &limit, old) }).map(drop)
    }

    /// The folder in /proc of the run that is under way.
    pub fn current_run(&self) -> Option<PathBuf> {
        let child =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.process.id())).ok()?;
        Some(Path::new("/proc").join(child.split_whitespace().next()?))
    }

    pub fn find_symbol(&mut self, name: &[u8]) -> anyhow::Result<usize> {
        if let Some(address) = self.symbols.get(name) {
            return Ok(*address);
        }
        self.send(Request { kind: layout::FIND_SYMBOL, ..Request::default() }, name)?;
        let [address, _] = self.receive()?;
        self.symbols.extend((address != 0).then(|| (name.to_vec(), address)));
        Ok(address)
    }

    /// Has the current run killed.
    pub fn stop_run(&self) -> nix::Result<()> {
        kill(Pid::from_raw(self.process.id() as i32), Signal::try_from(layout::STOP_SIGNAL)?)
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// Removes every trace of the last program. Fails if the runner cannot be made as good as new.
    pub fn wipe(&mut self) -> anyhow::Result<()> {
        ensure!(!self.has_more_libraries && !self.owes_reply && self.scratch.is_clean());
        self.streams[1..].iter().try_for_each(|stream| stream.set_len(0))?;
        self.image.wipe()?;
        self.counters.wipe()
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
