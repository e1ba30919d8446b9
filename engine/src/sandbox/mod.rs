//! Runs evaluated programs where they can do no harm and always see the same world.
//!
//! A [`Sandbox`] is one runner process (see runner/main.rs) under a [`policy::Policy`], with an empty
//! environment and a scratch folder. The engine links code into memory that the runner maps, and the runner
//! forks for each run. If any part cannot be set up, nothing runs.

#![allow(unsafe_code)]

#[path = "../../runner/layout.rs"]
pub mod layout;
mod policy;
mod scratch;

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use layout::{Reply, Request};
use memmap2::MmapMut;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use phasemill_schema::config::Limits;
use phasemill_schema::id::digest;
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::program::{Behaviour, Inputs};
use policy::Policy;
use scratch::Scratch;

const RUNNER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runner"));

/// How often a long run's files are looked at, in milliseconds.
const PATROL: u8 = 50;

pub struct Sandbox {
    runner: Child,
    control: UnixStream,
    image: MmapMut,
    counters: MmapMut,
    /// Standard input, output and error. The runner shares their offsets.
    streams: [File; 3],
    scratch: Scratch,
    limits: Limits,
}

/// A run that ended by itself, within its limits.
pub struct Outcome {
    pub behaviour: Behaviour,
    pub stdout: Vec<u8>,
    pub cpu: Duration,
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

fn shared_memory(bytes: usize, seals: SealFlag) -> io::Result<(File, MmapMut)> {
    let file = memory_file(&[])?;
    file.set_len(bytes as u64)?;
    // SAFETY: the size is sealed, and the other side writes only during a run, while we wait.
    let map = unsafe { MmapMut::map_mut(&file) }?;
    seal(&file, seals)?;
    Ok((file, map))
}

/// Starts the runner under `policy`, with no descriptors but its streams and those `passed`.
fn spawn(
    mut command: Command,
    mut policy: Policy,
    key: u64,
    passed: [i32; 3],
    heap: u64,
) -> io::Result<Child> {
    let program = memory_file(RUNNER)?;
    let numbers = [0, passed[0] as u64, passed[1] as u64, passed[2] as u64, heap];
    let arguments = numbers.map(|number| CString::new(number.to_string()).expect("digits hold no NUL"));
    let start = move || {
        let mut pointers = [std::ptr::null(); 6];
        pointers.iter_mut().zip(&arguments).for_each(|(pointer, argument)| *pointer = argument.as_ptr());
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        // SAFETY: these calls take no pointers.
        unsafe {
            nix::Error::result(libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            passed
                .iter()
                .try_for_each(|file| nix::Error::result(libc::fcntl(*file, libc::F_SETFD, 0)).map(drop))?;
        }
        policy.enforce()?;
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

impl Sandbox {
    pub fn new(inputs: &Inputs, limits: Limits) -> anyhow::Result<Self> {
        let mut sandbox =
            Self::start(inputs, limits).context("the sandbox cannot be set up, so programs are not run")?;
        for library in ["libm.so.6"].into_iter().chain(inputs.libraries.iter().map(String::as_str)) {
            ensure!(sandbox.open_library(library)?, "the library {library} is not installed");
        }
        Ok(sandbox)
    }

    fn start(inputs: &Inputs, limits: Limits) -> anyhow::Result<Self> {
        let scratch = Scratch::new(inputs)?;
        let (image_file, image) =
            shared_memory(layout::DATA.end - layout::CODE.start, SealFlag::F_SEAL_FUTURE_WRITE)?;
        let (counters_file, counters) = shared_memory(layout::COUNTERS.len(), SealFlag::empty())?;
        let streams = [memory_file(&inputs.stdin)?, memory_file(&[])?, memory_file(&[])?];
        seal(&streams[0], SealFlag::F_SEAL_WRITE)?;
        let (mut control, far_end) = UnixStream::pair()?;
        let mut key = [0; 8];
        File::open("/dev/urandom")?.read_exact(&mut key)?;
        control.write_all(&key)?;
        let key = u64::from_ne_bytes(key);

        let mut command = Command::new("runner");
        command.current_dir(scratch.path());
        command
            .stdin(streams[0].try_clone()?)
            .stdout(streams[1].try_clone()?)
            .stderr(streams[2].try_clone()?);
        let passed = [far_end.as_raw_fd(), image_file.as_raw_fd(), counters_file.as_raw_fd()];
        let policy = Policy::new(scratch.path(), &limits, key)?;
        let runner = spawn(command, policy, key, passed, limits.run_memory_mib << 20)
            .context("starting the runner")?;
        Ok(Self { runner, control, image, counters, streams, scratch, limits })
    }

    /// The bytes at `address` in the runner's code or data.
    pub fn memory(&mut self, address: usize, length: usize) -> &mut [u8] {
        &mut self.image[address - layout::CODE.start..][..length]
    }

    pub fn counters(&mut self) -> &mut [u64] {
        bytemuck::cast_slice_mut(&mut self.counters)
    }

    pub fn last_error_line(&self) -> Option<String> {
        let text = contents(&self.streams[2]).ok()?;
        Some(format!("{:.200}", String::from_utf8_lossy(&text).trim().lines().last()?))
    }

    fn send(&mut self, request: Request, name: &[u8]) -> io::Result<()> {
        // SAFETY: a request is only integers.
        let bytes: [u8; size_of::<Request>()] =
            unsafe { std::mem::transmute(Request { name_length: name.len(), ..request }) };
        self.control.write_all(&[&bytes, name].concat())
    }

    fn receive(&mut self) -> anyhow::Result<Reply> {
        let mut reply = Reply::default();
        let read = self.control.read_exact(bytemuck::cast_slice_mut(&mut reply));
        read.with_context(|| {
            format!("the sandbox's runner ended: {}", self.last_error_line().unwrap_or_default())
        })?;
        Ok(reply)
    }

    pub fn open_library(&mut self, name: &str) -> anyhow::Result<bool> {
        self.send(Request { kind: layout::OPEN_LIBRARY, ..Request::default() }, name.as_bytes())?;
        Ok(self.receive()?[0] != 0)
    }

    /// The address of a symbol in the libraries, or zero.
    pub fn find_symbol(&mut self, name: &[u8]) -> anyhow::Result<usize> {
        self.send(Request { kind: layout::FIND_SYMBOL, ..Request::default() }, name)?;
        Ok(self.receive()?[0])
    }

    /// Waits for a run to end. Returns the failure for which it had to be stopped, if any.
    fn patrol(&mut self, time_limit: Duration) -> anyhow::Result<Option<Failure>> {
        // A run that blocks uses no CPU time. The margin is wide, since a busy machine is no fault of the run's.
        let deadline = Instant::now() + 20 * time_limit + Duration::from_secs(5);
        let mut failure = None;
        while poll(&mut [PollFd::new(self.control.as_fd(), PollFlags::POLLIN)], PATROL)? == 0 {
            if self.scratch.growth() >= self.limits.output_mib << 20 {
                failure = Some(self.flood());
            } else if Instant::now() > deadline {
                failure = Some(Failure::new(Status::RunTimeout, "it blocked and did not end"));
            }
            if failure.is_some() {
                kill(Pid::from_raw(self.runner.id() as i32), Signal::try_from(layout::STOP_SIGNAL)?)?;
            }
        }
        Ok(failure)
    }

    fn flood(&self) -> Failure {
        Failure::new(Status::WrongOutput, format!("it wrote {} MiB or more", self.limits.output_mib))
    }

    /// Whether an allocation failed in the last run.
    pub fn heap_ran_out(&mut self) -> Option<Failure> {
        let detail = || format!("it needed more than {} MiB", self.limits.run_memory_mib);
        (self.counters[0] != 0).then(|| Failure::new(Status::OutOfMemory, detail()))
    }

    /// Runs the linked program once. An error that is not a [`Failure`] is the machine's.
    pub fn run(&mut self, request: Request, time_limit: Duration) -> anyhow::Result<Outcome> {
        self.streams[1..].iter().try_for_each(|stream| stream.set_len(0))?;
        self.streams.iter().try_for_each(|mut stream| stream.rewind())?;
        self.counters[0] = 0;
        let cpu_microseconds = time_limit.as_micros().max(1) as usize;
        self.send(Request { kind: layout::RUN, cpu_microseconds, ..request }, &[])?;
        let stopped = self.patrol(time_limit)?;
        let [status, cpu] = self.receive()?;
        let (status, cpu) = (ExitStatus::from_raw(status as i32), Duration::from_micros(cpu as u64));

        let output_limit = self.limits.output_mib << 20;
        let files = self.scratch.collect(output_limit)?;
        let flooded =
            self.streams[1].metadata()?.len() >= output_limit || status.signal() == Some(libc::SIGXFSZ);
        if let Some(failure) = stopped {
            bail!(failure);
        }
        let Some(files) = files.filter(|_| !flooded) else { bail!(self.flood()) };
        let detail = match status.signal().map(Signal::try_from) {
            None => {
                let stdout = contents(&self.streams[1])?;
                let behaviour = Behaviour {
                    exit_code: status.code().unwrap_or_default() as u8,
                    stdout_bytes: stdout.len() as u64,
                    stdout: format!("{:032x}", digest([&stdout])),
                    files: format!("{files:032x}"),
                };
                return Ok(Outcome { behaviour, stdout, cpu });
            }
            Some(Ok(Signal::SIGKILL)) if cpu >= time_limit / 2 => {
                bail!(Failure::new(Status::RunTimeout, "it did not end in time"))
            }
            Some(Ok(Signal::SIGKILL)) => bail!("a run was killed from outside"),
            Some(Ok(Signal::SIGSYS)) => "it aborted".to_owned(),
            Some(signal) => format!("it was ended by {}", signal.map_or("a signal", Signal::as_str)),
        };
        bail!(self.heap_ran_out().unwrap_or_else(|| Failure::new(Status::RunCrash, detail)))
    }
}

fn contents(stream: &File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; stream.metadata()?.len() as usize];
    stream.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.runner.kill();
        let _ = self.runner.wait();
    }
}
