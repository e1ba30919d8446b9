//! Writes a case of one step as files, with a command that shows it in stock LLVM.

use std::path::Path;

use anyhow::Context;
use phasemill_schema::observation::Observation;
use phasemill_schema::outcome::Status;
use phasemill_schema::program::Inputs;

use super::Case;
use crate::stock::{self, quote};

pub struct Shown {
    /// To be run in the folder. It fails for as long as the fault is there.
    pub command: String,
    pub verdict: &'static str,
}

pub fn write(folder: &Path, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
    let path = folder.join(name);
    let written =
        std::fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| std::fs::write(&path, bytes));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Builds the module before and after `step`, runs each in a copy of the inputs, and compares all that they leave.
fn comparison(case: &Case, step: &str, folder: &Path) -> anyhow::Result<String> {
    let Inputs { args, stdin, files, libraries } = &case.program.inputs;
    write(folder, "inputs/stdin", stdin)?;
    files.iter().try_for_each(|(name, bytes)| write(folder, &format!("inputs/files/{name}"), bytes))?;
    let arguments = String::from_iter(args.iter().map(|argument| format!(" {}", quote(argument))));
    let libraries =
        String::from_iter(libraries.iter().map(|library| format!(" {}", quote(&format!("-l:{library}")))));
    let level = if case.measure.wants(Observation::Runtime) { case.measure.setup.level } else { 0 };
    let (seconds, limits) = (case.measure.limits.run_seconds.ceil(), case.measure.limits);
    let (memory, blocks) = (limits.run_memory_mib << 10, limits.output_mib << 11);
    let script = format!(
        "#!/bin/sh\nset -e\n{step}\nfor module in reduced after; do
  rm -rf $module.run && cp -r inputs $module.run && mkdir -p $module.run/files
  clang-22 -O{level} -Xclang -disable-llvm-passes -no-pie $module.bc -o $module -lm -lstdc++{libraries}
  (
    cd $module.run/files
    ulimit -c 0; ulimit -t {seconds}; ulimit -d {memory}; ulimit -f {blocks}
    ../../$module{arguments} <../stdin >../stdout || echo $? >../exit-code
  )
done
diff -r reduced.run after.run\n"
    );
    write(folder, "show.sh", script.as_bytes())?;
    Ok("sh show.sh".to_owned())
}

pub async fn save(case: &Case, folder: &Path) -> anyhow::Result<Shown> {
    write(folder, "reduced.bc", &case.program.module.bitcode)?;
    let (passes, limits) = (stock::passes(&case.actions), case.measure.limits);
    let step = match &passes {
        Some(passes) => format!("{} reduced.bc -o after.bc", stock::call(passes)),
        None => {
            format!("phasemill eval reduced.bc --passes {} -o after.bc", quote(&case.actions[0].portable()))
        }
    };
    let command = match case.failure.status {
        _ if case.measure.runs_program() => comparison(case, &step, folder)?,
        _ if case.measure.wants(Observation::TextSize) => {
            format!("{step} && llc-22 -O{} -filetype=obj after.bc", case.measure.setup.level)
        }
        Status::PassTimeout => format!("(ulimit -t {}; {step})", limits.pass_seconds.ceil()),
        Status::OutOfMemory => format!("(ulimit -d {}; {step})", limits.pass_memory_mib << 10),
        _ => step,
    };
    let verdict = if passes.is_none() {
        "cannot take the last step, which is a form or a pass of Phasemill's"
    } else if case.measure.runs_program() {
        "not tried, because the command runs the program outside the sandbox"
    } else {
        stock::require(stock::OPT)?;
        match stock::shell(&command, folder, &limits).await?.status.success() {
            true => "does not fail on it",
            false => "fails on it too",
        }
    };
    Ok(Shown { command, verdict })
}
