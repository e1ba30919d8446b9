//! Finding, configuring and starting RabbitMQ, with a port mapper (epmd) of its own.
//!
//! Both are direct children of the keeper, and listen on loopback only. The broker knows its directory
//! as `/proc/self/cwd`, because its scripts and its disk monitor pass paths to a shell unquoted.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::USER;
use super::directory::{Directory, FILES, PASSWORD};
use super::process::{await_ready, command, free_port, greet, spawn};

/// Present once a first start has finished. One that was interrupted may have left no user to log in as.
const INITIALISED: &str = "files/initialised";

const ENVIRONMENT: [(&str, &str); 16] = [
    ("HOME", "/proc/self/cwd"),
    ("LANG", "C.UTF-8"),
    ("RABBITMQ_NODENAME", "phasemill@localhost"),
    ("RABBITMQ_CONFIG_FILE", "/proc/self/cwd/rabbitmq.config"),
    ("RABBITMQ_MNESIA_BASE", "/proc/self/cwd/data"),
    ("RABBITMQ_LOG_BASE", "/proc/self/cwd"),
    ("RABBITMQ_LOGS", "-"),
    // These three do not exist. Naming them keeps out the system instance's files.
    ("RABBITMQ_CONF_ENV_FILE", "/proc/self/cwd/rabbitmq-env.conf"),
    ("RABBITMQ_ADVANCED_CONFIG_FILE", "/proc/self/cwd/advanced.config"),
    ("RABBITMQ_ENABLED_PLUGINS_FILE", "/proc/self/cwd/enabled_plugins"),
    // This makes the start script exec the VM, which then gets our signals. `-noinput` undoes the rest.
    ("RABBITMQ_ALLOW_INPUT", "true"),
    ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-noinput +sbwt none +sbwtdcpu none +sbwtdio none"),
    ("RABBITMQ_SCHEDULER_BIND_TYPE", "u"),
    // Unlike the broker's own settings, this also reaches the helper VMs that it runs while booting.
    ("ERL_AFLAGS", "-kernel inet_dist_use_interface {127,0,0,1}"),
    ("ERL_EPMD_ADDRESS", "127.0.0.1"),
    // A crash dump would hold the password.
    ("ERL_CRASH_DUMP_SECONDS", "0"),
];

/// Starts RabbitMQ and waits until it is ready.
pub fn start(directory: &Directory, port: u16) -> Result<Pid> {
    let (script, epmd) = (start_script()?, find("epmd")?);
    configure(directory, port)?;

    // Left to itself, the broker would start epmd as a daemon that outlives it.
    let epmd_port = free_port()?;
    let mut mapper = command(&epmd);
    mapper.args(["-address", "127.0.0.1", "-port", &epmd_port.to_string()]);
    // The greeting asks for the list of nodes.
    await_ready("epmd", spawn(&mut mapper, Signal::SIGKILL)?, || greet(epmd_port, b"\0\x01n").is_ok())?;

    let mut broker = command(&script);
    broker.current_dir(directory.path(FILES)).envs(ENVIRONMENT);
    broker.env("ERL_EPMD_PORT", epmd_port.to_string()).env("RABBITMQ_DIST_PORT", free_port()?.to_string());
    // A VM that is booting can miss a gentler signal.
    let pid = await_ready("rabbitmq-server", spawn(&mut broker, Signal::SIGKILL)?, || answers(port))?;
    directory.write(INITIALISED, "")?;
    Ok(pid)
}

/// Sends the AMQP 0-9-1 header, to which a broker replies with a method frame.
pub fn answers(port: u16) -> bool {
    greet(port, b"AMQP\0\0\x09\x01").is_ok_and(|reply| reply.starts_with(&[1]))
}

fn configure(directory: &Directory, port: u16) -> Result<()> {
    if !directory.path(INITIALISED).exists() {
        directory.remove_tree("files/data")?;
    }
    // The cookie lets its holder run code in the VM, and the one that Erlang generates is guessable.
    directory.secret("files/.erlang.cookie")?;
    let password = directory.secret(PASSWORD)?;
    // Erlang terms, which spare the broker from loading the schemas of the newer format. Naming the
    // default user means that `guest` is never created.
    let config = format!(
        r#"[{{rabbit, [
  {{tcp_listeners, [{{"127.0.0.1", {port}}}]}},
  {{default_user, <<"{USER}">>}},
  {{default_pass, <<"{password}">>}},
  {{log, [{{console, [{{enabled, true}}, {{level, warning}}]}}]}}
]}}].
"#
    );
    directory.write("files/rabbitmq.config", &config)
}

/// The broker's own script, from PATH or else from Debian's package. The one on PATH is often a link to a
/// wrapper that moves to a system instance's directory, and that lies beside the real script.
fn start_script() -> Result<PathBuf> {
    let found = find("rabbitmq-server").or_else(|_| find("/usr/lib/rabbitmq/bin/rabbitmq-server"))?;
    let beside = found.canonicalize()?.with_file_name("rabbitmq-server");
    Ok(if beside.exists() { beside } else { found })
}

fn find(program: &str) -> Result<PathBuf> {
    let found = which::which(program).ok();
    found.with_context(|| format!("`{program}` is not installed: run `apt install rabbitmq-server`"))
}
