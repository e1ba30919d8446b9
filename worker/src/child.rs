//! One engine process: starts it, talks to it, holds it to its limits, and says why it died.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::Signal;
use phasemill_schema::activity::{Activity, Attempt, Stage};
use phasemill_schema::config::Limits;
use phasemill_schema::engine::{Request, Response};
use phasemill_schema::outcome::{Failure, Status};
use phasemill_schema::wire;
use procfs::WithCurrentSystemInfo;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};

/// The hidden subcommand of this binary that calls the engine's `serve`.
pub const ENGINE_COMMAND: &str = "engine";

const PATROL: Duration = Duration::from_millis(50);
/// It leaves an engine that serves agents three quarters of a core that they share. Setting it fails only in a
/// worker that is nicer already.
const BACKGROUND_NICENESS: i32 = 5;
const LOG_FILE: &str = "log";

/// An engine ended while it was making an attempt. That is a result only if it repeats.
#[derive(Debug)]
pub struct Death {
    pub attempt: Attempt,
    pub failure: Failure,
}

pub struct Child {
    process: tokio::process::Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    gauge: Gauge,
    folder: TempDir,
}

/// Looks at the process from outside, which works however broken it is inside.
struct Gauge {
    process: procfs::process::Process,
    activity: File,
    /// The most CPU seconds that it has been seen to have used.
    seen: f64,
}

/// The CPU time of a process and of all below it, living or not.
fn ticks(process: &procfs::process::Process) -> u64 {
    let own = process.stat().map_or(0, |stat| stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64);
    let children = process.task_main_thread().and_then(|thread| thread.children()).unwrap_or_default();
    let children = children.into_iter().flat_map(|id| procfs::process::Process::new(id as i32));
    own + children.map(|child| ticks(&child)).sum::<u64>()
}

impl Gauge {
    fn activity(&self) -> std::io::Result<Activity> {
        let mut activity = Activity::default();
        self.activity.read_exact_at(bytemuck::bytes_of_mut(&mut activity), 0).map(|()| activity)
    }

    /// CPU seconds and resident MiB.
    fn usage(&self) -> (f64, u64) {
        self.process.stat().map_or((0.0, 0), |stat| {
            (
                (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64,
                stat.rss_bytes().get() >> 20,
            )
        })
    }

    /// Returns when one attempt has passed a limit.
    async fn patrol(&mut self, limits: &Limits) -> anyhow::Result<Death> {
        let mut begun = None;
        loop {
            tokio::time::sleep(PATROL).await;
            let (activity, (seconds, mib)) = (self.activity()?, self.usage());
            self.seen = self.seen.max(seconds);
            begun.take_if(|(sequence, _)| *sequence != activity.sequence);
            let (_, since) = *begun.get_or_insert((activity.sequence, seconds));
            let attempt = activity.attempt();
            let failure = if mib > limits.pass_memory_mib {
                Failure::new(
                    Status::OutOfMemory,
                    format!("LLVM needed more than {} MiB", limits.pass_memory_mib),
                )
            } else if seconds - since > limits.pass_seconds {
                let status =
                    if attempt.stage == Stage::Build { Status::BuildFailed } else { Status::PassTimeout };
                Failure::new(status, format!("LLVM needed more than {} s of CPU", limits.pass_seconds))
            } else {
                continue;
            };
            return Ok(Death { attempt, failure });
        }
    }
}

impl Child {
    pub fn start(in_background: bool) -> anyhow::Result<Self> {
        let (folder, activity) = crate::folder::create()
            .with_context(|| format!("cannot make a scratch folder in {}", std::env::temp_dir().display()))?;
        metrics::counter!("phasemill_engine_starts_total").increment(1);
        // It gets no environment, and so no credentials. In a process group of its own, it does not see the
        // terminal's Ctrl-C, which would look like a crash.
        let mut process = Command::new("/proc/self/exe")
            .arg0("phasemill")
            .arg(ENGINE_COMMAND)
            .env_clear()
            .current_dir(folder.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.path().join(LOG_FILE))?)
            .kill_on_drop(true)
            .spawn()
            .context("starting an engine")?;
        let (input, output) =
            process.stdin.take().zip(process.stdout.take()).context("an engine has no pipes")?;
        let id = process.id().context("an engine ended at once")?;
        if in_background {
            rustix::process::setpriority_process(
                rustix::process::Pid::from_raw(id as i32),
                BACKGROUND_NICENESS,
            )
            .ok();
        }
        let gauge = Gauge { process: procfs::process::Process::new(id as i32)?, activity, seen: 0.0 };
        Ok(Self { process, input, output: BufReader::new(output), gauge, folder })
    }

    pub fn resident_mib(&self) -> u64 {
        self.gauge.usage().1
    }

    /// With that of the programs that it has run. After a death, it is what was last seen.
    pub fn cpu_seconds(&mut self) -> f64 {
        let now = ticks(&self.gauge.process) as f64 / procfs::ticks_per_second() as f64;
        self.gauge.seen = self.gauge.seen.max(now);
        self.gauge.seen
    }

    /// Lets it end by itself, so that it collects its own children and their CPU time is counted.
    pub async fn stop(self) {
        let Self { mut process, input, folder: _folder, .. } = self;
        drop(input);
        let _ = tokio::time::timeout(Duration::from_secs(1), process.wait()).await;
    }

    pub async fn send(&mut self, request: &Request) {
        let bytes = wire::encode(request);
        // If the engine has died, the next read finds out why.
        let _ = self.input.write_all(&[&(bytes.len() as u32).to_le_bytes(), &bytes[..]].concat()).await;
    }

    /// After a death or an error, the child is of no further use.
    pub async fn receive(&mut self, limits: &Limits) -> anyhow::Result<Result<Response, Death>> {
        let read = async {
            let mut bytes = vec![0; (self.output.read_u32_le().await? as usize).min(wire::MAX_BYTES)];
            self.output.read_exact(&mut bytes).await.map(|_| bytes)
        };
        tokio::select! {
            biased;
            bytes = read => match bytes {
                Ok(bytes) => Ok(Ok(wire::decode(&bytes)?)),
                Err(_) => self.inquest().await.map(Err),
            },
            death = self.gauge.patrol(limits) => {
                metrics::counter!("phasemill_engine_restarts_total", "cause" => "limit").increment(1);
                self.process.kill().await?;
                death.map(Err)
            }
        }
    }

    async fn inquest(&mut self) -> anyhow::Result<Death> {
        metrics::counter!("phasemill_engine_restarts_total", "cause" => "death").increment(1);
        let status = self.process.wait().await?;
        let signal = status.signal().and_then(|signal| Signal::try_from(signal).ok());
        if let Some(signal @ (Signal::SIGKILL | Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP)) = signal {
            bail!("an engine was ended from outside, by {signal}");
        }
        let log = std::fs::read(self.folder.path().join(LOG_FILE))?;
        let log = String::from_utf8_lossy(&log);
        // An engine that cannot start says why, as any command does.
        if let Some(reason) = log.strip_prefix("phasemill: ").filter(|_| status.code() == Some(1)) {
            bail!("{}", reason.trim());
        }
        let words = log.lines().rev().find(|line| line.contains("LLVM ERROR") || line.contains("panicked"));
        let detail = words
            .map_or_else(|| signal.map_or(status.to_string(), |signal| signal.to_string()), str::to_owned);
        let attempt = self.gauge.activity()?.attempt();
        let status = match attempt.stage {
            _ if detail.contains("out of memory") => Status::OutOfMemory,
            Stage::Build => Status::BuildFailed,
            _ => Status::PassCrash,
        };
        Ok(Death { attempt, failure: Failure::new(status, detail) })
    }
}
