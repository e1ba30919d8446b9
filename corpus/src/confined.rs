//! Runs clang where it can read only what a program may draw on, write nothing, and reach nobody. A Cargo build
//! is bound likewise, but has a folder to write in.

#![allow(unsafe_code)]

use std::env;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use nix::sys::resource::getrlimit;
use phasemill_confine::{Access, Calls, Files, LIBRARIES, Policy, Resource};
use phasemill_schema::program::MAX_PROGRAM_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::reach::{Grant, SEARCH_VARIABLES, TRUST_VARIABLE, is_trusted};

pub const CLANG: &str = "clang-22";

/// The system's headers, and what clang reads to tell which system this is.
const SYSTEM: [&str; 6] = [
    "/usr/include",
    "/usr/local/include",
    "/etc/clang",
    "/etc/os-release",
    "/etc/debian_version",
    "/etc/lsb-release",
];

/// What one compilation may take.
#[derive(Clone, Copy)]
pub struct Budget {
    cpu_seconds: u64,
    /// Reading a pipe takes no CPU time.
    wall_seconds: u64,
    memory_mib: u64,
    /// For the module, and as much for messages.
    output_mib: u64,
}

pub const BUDGET: Budget =
    Budget { cpu_seconds: 300, wall_seconds: 1800, memory_mib: 8192, output_mib: MAX_PROGRAM_BYTES >> 20 };

/// The first clang on the path that is not a compiler cache, which could not write its files.
fn find_clang() -> anyhow::Result<PathBuf> {
    let mut found = which::which_all(CLANG).into_iter().flatten();
    let is_cache = |path: &PathBuf| {
        path.canonicalize().is_ok_and(|real| real.ends_with("ccache") || real.ends_with("sccache"))
    };
    let missing = || format!("cannot run {CLANG}, which compiles C and C++ (apt install {CLANG})");
    Ok(std::path::absolute(found.find(|path| !is_cache(path)).with_context(missing)?)?)
}

/// A relative folder would be looked for among the program's own files.
fn library_path() -> Vec<PathBuf> {
    let list = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    env::split_paths(&list).filter(|folder| folder.is_absolute()).collect()
}

/// Programs that follow each other mostly have the same grants, so the last rules are kept.
fn files(clang: &Path, grants: &[Grant]) -> anyhow::Result<Arc<Files>> {
    static LAST: Mutex<Option<(Vec<Grant>, Arc<Files>)>> = Mutex::new(None);
    let mut last = LAST.lock().expect("making rules does not panic");
    if let Some((_, files)) = last.as_ref().filter(|(known, _)| known == grants) {
        return Ok(files.clone());
    }
    let clang = clang.canonicalize()?;
    let prefix = clang.ancestors().nth(2).unwrap_or(&clang);
    let installed = ["lib", "lib64", "include"].map(|folder| prefix.join(folder));
    let runnable =
        [&installed[..], &LIBRARIES.map(PathBuf::from), &library_path(), std::slice::from_ref(&clang)]
            .concat();
    let parts: Vec<_> = grants.iter().map(Grant::parts).collect();
    let readable =
        parts.iter().flat_map(|parts| parts.iter().map(PathBuf::as_path)).chain(SYSTEM.map(Path::new));
    let allowed = runnable
        .iter()
        .map(|path| (path.as_path(), Access::Run))
        .chain(readable.map(|path| (path, Access::Read)));
    let files = Files::new(allowed).with_context(|| {
        format!("clang cannot be confined; if you trust the sources, set {TRUST_VARIABLE}=1")
    })?;
    Ok(last.insert((grants.to_vec(), files.into())).1.clone())
}

fn confine(command: &mut Command, clang: &Path, grants: &[Grant], budget: Budget) -> anyhow::Result<()> {
    let mut limits = vec![
        (Resource::RLIMIT_CPU, budget.cpu_seconds),
        (Resource::RLIMIT_AS, budget.memory_mib << 20),
        (Resource::RLIMIT_CORE, 0),
    ];
    for (resource, limit) in &mut limits {
        *limit = getrlimit(*resource)?.1.min(*limit);
    }
    let filters = vec![Calls::for_llvm().with(&[libc::SYS_execve]).allow_only(libc::ENOSYS)?];
    let policy = Policy { files: Some(files(clang, grants)?), filters, limits, overrides_permissions: true };
    command.env_clear().envs(SEARCH_VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    command.env("LD_LIBRARY_PATH", env::join_paths(library_path())?);
    bind(command, policy);
    Ok(())
}

fn bind(command: &mut Command, policy: Policy) {
    // SAFETY: enforcing a policy only makes system calls.
    unsafe { command.pre_exec(move || policy.enforce()) };
}

/// What cargo, rustc, a linker and build scripts need beyond what clang does. Making a socket is not among them.
#[rustfmt::skip]
const BUILDING: &[libc::c_long] = {
    use libc::*;
    &[
        SYS_execve, SYS_clone, SYS_fork, SYS_vfork, SYS_waitid, SYS_pipe, SYS_pipe2, SYS_socketpair, SYS_recvfrom,
        SYS_recvmsg, SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_fcntl, SYS_flock, SYS_mkdir, SYS_mkdirat,
        SYS_link, SYS_linkat, SYS_symlink, SYS_symlinkat, SYS_renameat2, SYS_chmod, SYS_fchmod, SYS_fchmodat,
        SYS_utimensat, SYS_umask, SYS_statfs, SYS_fallocate, SYS_copy_file_range, SYS_sendfile, SYS_madvise,
        SYS_getgid, SYS_getegid, SYS_getppid, SYS_getpgrp, SYS_getgroups, SYS_nanosleep, SYS_times, SYS_prctl,
    ]
};

/// Binds a build that runs programs of its own. It can read the system's programs and what is `readable`, and
/// write only in `scratch`.
pub fn confine_build<'a>(
    command: &mut Command,
    readable: impl Iterator<Item = &'a Path>,
    scratch: &'a Path,
) -> anyhow::Result<()> {
    let system =
        ["/usr", "/bin", "/etc/alternatives", "/dev/urandom"].into_iter().chain(LIBRARIES).map(Path::new);
    let allowed = readable.chain(system).chain([scratch]).map(|path| (path, Access::Run));
    let files = Files::new(allowed.chain([(scratch, Access::Own)])).with_context(|| {
        format!("the build cannot be confined; if you trust the sources, set {TRUST_VARIABLE}=1")
    })?;
    let queries = [libc::FIONBIO, libc::FIONREAD, libc::FIOCLEX].map(|request| request as libc::c_int);
    let filters = vec![
        Calls::for_llvm()
            .with(BUILDING)
            .with_values(libc::SYS_ioctl, 1, &queries)
            .allow_only(libc::ENOSYS)?,
    ];
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
    bind(
        command,
        Policy { files: Some(files.into()), filters, limits: Vec::new(), overrides_permissions: true },
    );
    Ok(())
}

async fn drain(stream: impl AsyncRead + Unpin, mib: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take((mib << 20) + 1).read_to_end(&mut bytes).await?;
    ensure!(bytes.len() as u64 <= mib << 20, "{CLANG}'s output passes the limit of {mib} MiB");
    Ok(bytes)
}

/// Runs clang in `folder`. Passing the budget is an error, and clang's own failure is not.
pub async fn run(
    arguments: &[OsString],
    input: &[u8],
    folder: &Path,
    grants: Option<&[Grant]>,
    budget: Budget,
) -> anyhow::Result<Output> {
    let (clang, grants) = (find_clang()?, grants.filter(|_| !is_trusted()));
    let mut command = Command::new(&clang);
    if let Some(grants) = grants {
        confine(&mut command, &clang, grants, budget)?;
    }
    // This fixes `__DATE__` and `__TIME__`.
    command.args(arguments).current_dir(folder).env("SOURCE_DATE_EPOCH", "0").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| {
        format!("cannot run {}; if it is a wrapper script, set {TRUST_VARIABLE}=1", clang.display())
    })?;
    let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
    let ((mut stdin, stdout), stderr) = pipes.context("clang has no pipes")?;
    let work = async {
        // If clang ends before it has read all, its own message says why.
        let feed = async move { Ok(stdin.write_all(input).await) };
        let (_, stdout, stderr) =
            tokio::try_join!(feed, drain(stdout, budget.output_mib), drain(stderr, budget.output_mib))?;
        anyhow::Ok(Output { status: child.wait().await?, stdout, stderr })
    };
    if grants.is_none() {
        return work.await;
    }
    let passed = match tokio::time::timeout(Duration::from_secs(budget.wall_seconds), work).await {
        Err(_) => format!("did not end in {} s", budget.wall_seconds),
        Ok(Ok(output)) if output.status.signal() == Some(libc::SIGKILL) => {
            format!("was killed, as it is after {} s of CPU", budget.cpu_seconds)
        }
        Ok(Ok(output)) if !output.status.success() && ran_out_of_memory(&output.stderr) => {
            format!("needed more than {} MiB", budget.memory_mib)
        }
        Ok(output) => return output,
    };
    bail!("{CLANG} {passed}; if you trust the source, {TRUST_VARIABLE}=1 lifts the limit")
}

fn ran_out_of_memory(log: &[u8]) -> bool {
    String::from_utf8_lossy(log).lines().any(|line| line == "LLVM ERROR: out of memory")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each source ends by itself, in a few seconds and a few hundred MiB, if its limit does not stop it.
    fn refusal(source: &str, flags: &str, budget: Budget) -> String {
        let arguments: Vec<_> = flags.split(' ').chain(["-o", "-", "-"]).map(OsString::from).collect();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let result = runtime.block_on(run(&arguments, source.as_bytes(), Path::new("/"), Some(&[]), budget));
        result.map(|output| output.status).unwrap_err().to_string()
    }

    /// `M{levels}` stands for 4 to the power of `levels` words.
    fn macros(levels: u32) -> String {
        let lines =
            (1..=levels).map(|level| format!("#define M{level} {}\n", format!("M{} ", level - 1).repeat(4)));
        lines.collect()
    }

    #[test]
    fn clang_is_held_to_its_cpu_time() {
        let source =
            "constexpr long f() { long sum = 0; for (long i = 0; i < 30000000; i++) sum += i; return sum; }
                      static_assert(f());";
        let flags = "-xc++ -fsyntax-only -fconstexpr-steps=1000000000";
        assert!(refusal(source, flags, Budget { cpu_seconds: 1, ..BUDGET }).contains("1 s of CPU"));
    }

    #[test]
    fn clang_is_held_to_its_memory() {
        let source = "char big[1 << 26] = {[(1 << 26) - 1] = 1};";
        let refusal = refusal(source, "-xc -fsyntax-only", Budget { memory_mib: 512, ..BUDGET });
        assert!(refusal.contains("more than 512 MiB"), "{refusal}");
    }

    #[test]
    fn clang_is_held_to_its_output_and_messages() {
        let budget = Budget { output_mib: 1, ..BUDGET };
        let messages = format!("#define M0 _Pragma(\"message \\\"{}\\\"\")\n", "x".repeat(4000));
        assert!(refusal(&(macros(10) + "M10"), "-xc -E", budget).contains("limit of 1 MiB"));
        assert!(
            refusal(&(messages + &macros(5) + "M5"), "-xc -fsyntax-only", budget).contains("limit of 1 MiB")
        );
    }
}
