//! One user's machine: a working folder, a `PHASEMILL_HOME` and an environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs};

use phasemill_services::private::Membership;
use procfs::process::{Process, all_processes};
use serde_json::Value;
use tempfile::TempDir;

use super::binary;

/// The working folder has the fixtures as `fixtures`, and the bundled sources as `bundled`.
pub struct Home {
    /// In a warm home, from the first command that may need it. It has to be dropped before the folder.
    postgres: Option<OnceLock<Membership>>,
    folder: TempDir,
    variables: BTreeMap<String, String>,
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

fn package() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The files in one folder of fixtures, as paths from a working folder.
pub fn fixtures(folder: &str, extension: &str) -> Vec<String> {
    let entries = fs::read_dir(package().join("tests/fixtures").join(folder)).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut paths: Vec<_> = names
        .filter(|name| name.ends_with(extension))
        .map(|name| format!("fixtures/{folder}/{name}"))
        .collect();
    assert!(!paths.is_empty(), "there are no {extension} fixtures in {folder}");
    paths.sort();
    paths
}

#[track_caller]
fn finish(mut command: Command, code: i32) -> Printed {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into());
    assert_eq!(output.status.code(), Some(code), "{command:?} printed:\n{stdout}\n{stderr}");
    Printed { stdout, stderr }
}

impl Home {
    pub fn new() -> Self {
        let home = Self {
            postgres: None,
            folder: TempDir::with_prefix("e2e-").unwrap(),
            variables: BTreeMap::new(),
        };
        fs::create_dir(home.path("tmp")).unwrap();
        std::os::unix::fs::symlink(package().join("tests/fixtures"), home.path("fixtures")).unwrap();
        std::os::unix::fs::symlink(package().join("../corpus/programs"), home.path("bundled")).unwrap();
        home
    }

    /// Its Postgres stays up from one command to the next.
    pub fn warm() -> Self {
        Self { postgres: Some(OnceLock::new()), ..Self::new() }
    }

    /// Its workers log each job, with how many episodes it had and how many took the reference path.
    pub fn logging(self) -> Self {
        self.with("PHASEMILL_LOG", "warn,phasemill_worker=debug")
    }

    pub fn with(mut self, variable: &str, value: &str) -> Self {
        self.variables.insert(variable.to_owned(), value.to_owned());
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn copy(&self, from: &str, to: &str) {
        self.write(to, fs::read(self.path(from)).unwrap_or_else(|error| panic!("{from}: {error}")));
    }

    /// Makes the corpus `copies` of one small program under `count` names, each of which gets a job of its own.
    pub fn add_copies(&self, count: usize) {
        self.ok("eval fixtures/faults/tally.c -o tally.ll");
        (0..count).for_each(|number| self.copy("tally.ll", &format!("sources/tally-{number}.ll")));
        self.ok("corpus add sources --name copies --keep-duplicates");
    }

    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(shlex::split(arguments).unwrap()).current_dir(self.path("")).stdin(Stdio::null());
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PHASEMILL_"))
        {
            command.env_remove(name);
        }
        command
            .env("PHASEMILL_HOME", self.path("home"))
            .env("TMPDIR", self.path("tmp"))
            .envs(&self.variables);
        command
    }

    pub fn phasemill(&self, arguments: &str) -> Command {
        if let Some(postgres) = &self.postgres
            && !arguments.starts_with("eval ")
            && !self.variables.contains_key("PHASEMILL_DATABASE_URL")
        {
            postgres.get_or_init(|| self.join_seeded());
        }
        self.command(binary(), arguments)
    }

    /// Runs `phasemill`, which has to succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Printed {
        finish(self.phasemill(arguments), 0)
    }

    /// Runs `phasemill`, which has to fail, and returns its message.
    #[track_caller]
    pub fn error(&self, arguments: &str) -> String {
        finish(self.phasemill(arguments), 1).stderr
    }

    #[track_caller]
    pub fn eval(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("eval {arguments} --json")).stdout).unwrap()
    }

    /// Runs another program, which has to succeed, and returns its output.
    #[track_caller]
    pub fn tool(&self, line: &str) -> String {
        let (program, arguments) = line.split_once(' ').unwrap_or((line, ""));
        finish(self.command(program, arguments), 0).stdout
    }

    /// What `phasemill` prints when it has a terminal.
    #[track_caller]
    pub fn on_terminal(&self, arguments: &str) -> String {
        let binary = shlex::try_quote(binary()).unwrap();
        let mut script = self.command("script", "--quiet --return /dev/null --command");
        script.arg(format!("stty cols 120 rows 40; {binary} {arguments}")).env("TERM", "xterm");
        finish(script, 0).stdout
    }

    /// The processes that work in this folder or name it: commands, servers, engines and sandboxes.
    pub fn processes(&self) -> Vec<Process> {
        let folder = self.folder.path().canonicalize().unwrap();
        let is_ours = |process: &Process| {
            let arguments = process.cmdline().unwrap_or_default().into_iter().map(PathBuf::from);
            arguments.chain(process.cwd()).any(|path| path.starts_with(&folder))
        };
        all_processes().unwrap().flatten().filter(is_ours).collect()
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        let running: Vec<_> = self.processes().iter().flat_map(Process::cmdline).collect();
        assert!(running.is_empty(), "still running: {running:?}");
        let scratch: Vec<_> = fs::read_dir(self.path("tmp")).unwrap().collect();
        assert!(scratch.is_empty(), "scratch files are left: {scratch:?}");
    }
}
