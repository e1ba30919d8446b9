//! Runs evaluated programs where they can do no harm and always see the same world.
//!
//! A [`Sandbox`] is one runner process (see runner/main.rs) under a [`policy`], with an empty
//! environment and a scratch folder. The engine links code into memory that the runner maps, and the runner
//! forks for each run. [`idle`] keeps runners for later programs. If any part cannot be set up, nothing runs.

mod engine;
mod idle;
#[path = "../../runner/layout.rs"]
pub mod layout;
mod policy;
mod runner;
mod scratch;

use std::io::Seek;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::bail;
use engine::with_files;
pub use engine::{confine_engine, explain_assembler};
use layout::Request;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use phasemill_schema::config::Limits;
use phasemill_schema::id::digest;
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::program::{Behaviour, Inputs};
use runner::contents;

/// How often a long run's files are looked at, in milliseconds.
const PATROL: u8 = 50;

pub struct Sandbox {
    runner: idle::Lease,
    limits: Limits,
}

/// A run that ended by itself, within its limits.
pub struct Outcome {
    pub behaviour: Behaviour,
    pub stdout: Vec<u8>,
    pub cpu: Duration,
}

impl Sandbox {
    pub fn new(inputs: &Inputs, limits: Limits) -> anyhow::Result<Self> {
        Ok(Self { runner: with_files(|| idle::Lease::new(inputs, limits))?, limits })
    }

    /// The bytes at `address` in the runner's code or data.
    pub fn memory(&mut self, address: usize, length: usize) -> &mut [u8] {
        &mut self.runner.image.bytes[address - layout::CODE.start..][..length]
    }

    pub fn counters(&mut self) -> &mut [u64] {
        bytemuck::cast_slice_mut(&mut self.runner.counters.bytes)
    }

    pub fn last_error_line(&self) -> Option<String> {
        self.runner.last_error_line()
    }

    pub fn open_library(&mut self, name: &str) -> anyhow::Result<bool> {
        with_files(|| self.runner.open_library(name))
    }

    /// The address of a symbol in the libraries, or zero.
    pub fn find_symbol(&mut self, name: &[u8]) -> anyhow::Result<usize> {
        self.runner.find_symbol(name)
    }

    /// Waits for a run to end. Returns the failure for which it had to be stopped, if any.
    fn patrol(&mut self, time_limit: Duration) -> anyhow::Result<Option<Failure>> {
        // A run that blocks uses no CPU time. The margin is wide, since a busy machine is no fault of the run's.
        let deadline = Instant::now() + 20 * time_limit + Duration::from_secs(5);
        let mut failure = None;
        while poll(&mut [PollFd::new(self.runner.control.as_fd(), PollFlags::POLLIN)], PATROL)? == 0 {
            if self.runner.scratch.is_full(self.limits.output_mib << 20, self.runner.current_run().as_deref())
            {
                failure = Some(self.flood());
            } else if Instant::now() > deadline {
                failure = Some(Failure::new(Status::RunTimeout, "it blocked and did not end"));
            }
            if failure.is_some() {
                self.runner.stop_run()?;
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
        (self.runner.counters.bytes[0] != 0).then(|| Failure::new(Status::OutOfMemory, detail()))
    }

    /// Runs the linked program once. An error that is not a [`Failure`] is the machine's.
    pub fn run(&mut self, request: Request, time_limit: Duration) -> anyhow::Result<Outcome> {
        with_files(|| self.run_and_judge(request, time_limit))
    }

    fn run_and_judge(&mut self, request: Request, time_limit: Duration) -> anyhow::Result<Outcome> {
        self.runner.streams[1..].iter().try_for_each(|stream| stream.set_len(0))?;
        self.runner.streams.iter().try_for_each(|mut stream| stream.rewind())?;
        self.runner.counters.bytes[0] = 0;
        let cpu_microseconds = time_limit.as_micros().max(1) as usize;
        self.runner.send(Request { kind: layout::RUN, cpu_microseconds, ..request }, &[])?;
        let stopped = self.patrol(time_limit)?;
        let [status, cpu] = self.runner.receive()?;
        let (status, cpu) = (ExitStatus::from_raw(status as i32), Duration::from_micros(cpu as u64));

        let output_limit = self.limits.output_mib << 20;
        let files = self.runner.scratch.collect(output_limit)?;
        let flooded = self.runner.streams[1].metadata()?.len() >= output_limit
            || status.signal() == Some(libc::SIGXFSZ);
        if let Some(failure) = stopped {
            bail!(failure);
        }
        let Some(files) = files.filter(|_| !flooded) else { bail!(self.flood()) };
        let detail = match status.signal().map(Signal::try_from) {
            None => {
                let stdout = contents(&self.runner.streams[1])?;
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
