//! `findings`: lists them by signature, and reduces one to a few passes, a small module and a script.

mod module;
mod passes;
mod script;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand, value_parser};
use phasemill_schema::action::Action;
use phasemill_schema::config::Measure;
use phasemill_schema::engine::{Format, ReplayStep};
use phasemill_schema::outcome::Failure;
use phasemill_schema::pipeline;
use phasemill_schema::program::Program;
use phasemill_services::store::{Finding, Store};
use phasemill_worker::Engine;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::output::{Table, print_line, printable};
use crate::site::Site;
use crate::stock::{self, quote};

#[derive(Args)]
pub struct Findings {
    #[command(subcommand)]
    command: Option<FindingsCommand>,
}

#[derive(Subcommand)]
enum FindingsCommand {
    /// Find the fewest passes and the smallest module that show a finding, and a command for stock LLVM
    Reduce(Reduce),
    /// The test that llvm-reduce calls
    #[command(hide = true)]
    Try { case: PathBuf, candidate: PathBuf },
}

#[derive(Args)]
struct Reduce {
    /// As `phasemill findings` lists it
    id: String,
    /// The new folder to write [default: finding-ID]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// When to stop, and keep the smallest so far
    #[arg(long, default_value_t = 600, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
}

/// A failure, and what makes it happen.
#[derive(Clone, Serialize, Deserialize)]
struct Case {
    program: Arc<Program>,
    actions: Vec<Action>,
    /// It has no finish, and observes no more than the failure needs.
    measure: Measure,
    failure: Failure,
}

fn steps(actions: &[Action]) -> Vec<ReplayStep> {
    actions.iter().cloned().map(ReplayStep::Apply).collect()
}

impl Case {
    /// How its program fails after `actions`, if it does.
    async fn failure_after(
        &self,
        actions: &[Action],
        engine: &mut Engine,
    ) -> anyhow::Result<Option<Failure>> {
        let replayed = engine.replay(&self.program, steps(actions), self.measure.clone(), None).await?;
        Ok(replayed.and_then(|replayed| replayed.measurements).err())
    }

    async fn shows_after(&self, actions: &[Action], engine: &mut Engine) -> anyhow::Result<bool> {
        Ok(self.failure_after(actions, engine).await?.as_ref() == Some(&self.failure))
    }

    /// The same case with only its last action, which starts from what the others lead to.
    async fn last_step(&self, engine: &mut Engine) -> anyhow::Result<Self> {
        let (earlier, last) = self.actions.split_at(self.actions.len().saturating_sub(1));
        let plain = Measure::plain([], self.measure.limits);
        let module = engine.replay(&self.program, steps(earlier), plain, None).await??.module;
        let program = Arc::new(Program { module, ..Program::clone(&self.program) });
        Ok(Self { program, actions: last.to_vec(), ..self.clone() })
    }
}

async fn list(store: &Store) -> anyhow::Result<()> {
    let rows = store.findings().await?.into_iter().map(|finding| {
        let Finding { id, kind, signature, count, programs, program, actions, .. } = finding;
        [id, kind, signature, count.to_string(), programs.to_string(), program, actions.join(",")]
    });
    Table::print(["id", "kind", "signature", "count", "programs", "program", "actions"], rows)
}

async fn reduce(Reduce { id, output, seconds }: Reduce, store: &Store) -> anyhow::Result<()> {
    let finding = store.findings().await?.into_iter().find(|finding| finding.id == id.trim());
    let finding =
        finding.with_context(|| format!("there is no finding {id} (`phasemill findings` lists them)"))?;
    let example = store.example(&finding).await?;
    let folder = output.unwrap_or_else(|| format!("finding-{}", finding.id).into());
    let is_free = folder.read_dir().map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, "{} already exists; name another folder with -o", folder.display());
    stock::require(module::REDUCER)?;

    let (mut engine, program) = (Engine::default(), Arc::new(store.program(example.program).await?));
    let mut case = passes::reproduce(program, example, &mut engine).await?;
    let deadline = Instant::now() + Duration::from_secs(seconds.into());
    let few =
        timeout_at(deadline, passes::minimise(&mut case, &mut engine)).await.ok().transpose()?.is_some();
    // Without a good run to compare with, any program that does something else would count.
    ensure!(
        !(case.actions.is_empty() && case.measure.runs_program()),
        "the start state itself fails, so no step is to blame"
    );
    let passes = pipeline::print(case.actions.iter().map(Action::portable));
    let mut last = case.last_step(&mut engine).await?;
    let before = last.program.module.ir_count;
    eprintln!(
        "{}",
        printable(&format!("Reducing a module of {before} instructions, for up to {seconds} seconds"))
    );
    let small = module::minimise(&mut last, deadline).await?;

    let plain = Measure::plain([], last.measure.limits);
    let text = engine.replay(&last.program, Vec::new(), plain, Some(Format::Ll)).await??.emitted;
    engine.stop().await;
    script::write(&folder, stock::START_FILE, &case.program.module.bitcode)?;
    script::write(&folder, "reduced.ll", &text.unwrap_or_default())?;
    let shown = script::save(&last, &folder).await?;

    let unfinished = |done| if done { "" } else { "; time ran out, so there may be fewer" };
    let place = quote(&folder.to_string_lossy());
    print_line(
        &[
            format!("finding: {} {}", finding.kind, finding.signature),
            format!("program: {}", finding.program),
            format!("passes: {passes}"),
            format!("steps: {}, from {}{}", case.actions.len(), finding.actions.len(), unfinished(few)),
            format!("instructions: {}, from {before}{}", last.program.module.ir_count, unfinished(small)),
            format!("command: cd {place} && {}", shown.command),
            format!("stock LLVM: {}", shown.verdict),
        ]
        .join("\n"),
    )
}

impl Findings {
    pub async fn run(self, site: &mut Site) -> anyhow::Result<()> {
        match self.command {
            None => list(&site.store().await?).await,
            Some(FindingsCommand::Reduce(args)) => reduce(args, &site.store().await?).await,
            Some(FindingsCommand::Try { case, candidate }) => module::test(&case, &candidate).await,
        }
    }
}
