//! `completions`: a script from which a shell learns the commands, their options and their values.

use clap::Command;
use clap_complete::Shell;

use crate::output::print_bytes;

/// A copy without the hidden commands, which the generators would offer like any other.
fn visible(command: &Command) -> Command {
    let copy = Command::new(command.get_name().to_owned()).args(command.get_arguments());
    let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    let copy = copy.subcommands(shown.map(visible)).about(command.get_about().cloned().unwrap_or_default());
    command.get_version().into_iter().fold(copy, |copy, version| copy.version(version.to_owned()))
}

pub fn print(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible(&crate::command_line()), "phasemill", &mut script);
    print_bytes(&script)
}
