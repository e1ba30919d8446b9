//! `eval` and `show`: one state, built on the spot.

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use phasemill_schema::action::{Action, Space};
use phasemill_schema::config::Measure;
use phasemill_schema::edit::Settings;
use phasemill_schema::engine::{Format, ReplayStep, Replayed};
use phasemill_schema::features::counter_name;
use phasemill_schema::id::StateId;
use phasemill_schema::observation::{Measurements, Observation, Profile};
use phasemill_schema::outcome::Failure;
use phasemill_schema::pipeline;
use phasemill_schema::program::Program;
use phasemill_services::store::{Recipe, Store};
use phasemill_worker::Engine;
use serde_json::{Map, Value, json};

use super::config::{self, Version};
use super::{diff, require_runnable};
use crate::args::{Emit, EvalArgs};
use crate::output::{print_bytes, print_line};
use crate::pipelines;
use crate::site::{Site, toolchain};
use crate::stock::{self, quote};

impl Emit {
    /// The file to write, unless it is standard output.
    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    /// What was asked for, or else what the file's name suggests.
    fn format(&self) -> anyhow::Result<Option<Format>> {
        let suggested = self.output.as_ref().map(|path| {
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("bc") => Format::Bc,
                Some("o") => Format::Obj,
                Some("c") => Format::C,
                Some("cl") => Format::OpenCl,
                _ => Format::Ll,
            }
        });
        let format = self.emit.or(suggested);
        let garbles =
            format.is_some_and(Format::is_binary) && self.file().is_none() && std::io::stdout().is_terminal();
        ensure!(!garbles, "that format is binary; name a file with -o");
        Ok(format)
    }

    fn write(&self, bytes: &[u8]) -> anyhow::Result<()> {
        match self.file() {
            Some(path) => {
                std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
            }
            None => print_bytes(bytes),
        }
    }
}

fn profile(profile: &Profile) -> Value {
    profile.iter().map(|(counter, count)| (counter_name(*counter), json!(count))).collect()
}

fn observed(space: &Space, observation: Observation, measured: &Measurements) -> Value {
    match observation {
        Observation::Autophase => json!(measured.autophase),
        Observation::Instcount => json!(measured.instcount),
        Observation::Profile => json!(measured.profile.as_ref().map(profile)),
        Observation::FunctionProfile => measured
            .function_profile
            .iter()
            .flatten()
            .map(|(function, counters)| (function, profile(counters)))
            .collect(),
        Observation::FunctionCycles => json!(measured.function_cycles),
        Observation::Guards => json!(measured.guards.map(|guards| guards.executed)),
        Observation::Ir => json!(measured.ir),
        Observation::Probe => {
            let changes = measured.probe.iter().flatten();
            changes
                .map(|(action, change)| (&space.actions[usize::from(*action)].name, json!(change)))
                .collect()
        }
        cost => json!(measured.cost(cost)),
    }
}

/// Every observation has its key, and is null where the step or the run failed.
fn describe(space: &Space, measure: &Measure, result: &Result<Replayed, Failure>) -> Map<String, Value> {
    let measured = result.as_ref().and_then(|replayed| replayed.measurements.as_ref());
    let mut fields = vec![
        ("status".to_owned(), json!(measured.map_or_else(|failure| failure.status.into(), |_| "ok"))),
        ("state".to_owned(), json!(result.as_ref().ok().map(|replayed| replayed.module.state.to_string()))),
        ("changed".to_owned(), json!(result.as_ref().ok().map(|replayed| &replayed.changed))),
    ];
    fields.extend(measured.err().map(|failure| ("detail".to_owned(), json!(failure.detail))));
    for &observation in &measure.observe {
        fields.push((
            observation.to_string().replace('-', "_"),
            json!(measured.ok().map(|measured| observed(space, observation, measured))),
        ));
        if observation == Observation::TextSize {
            let size = measured.ok().and_then(|measured| measured.size);
            fields.push(("data_size".to_owned(), json!(size.map(|size| size.data))));
            fields.push(("bss_size".to_owned(), json!(size.map(|size| size.bss))));
        } else if observation == Observation::Guards {
            let guards = measured.ok().and_then(|measured| measured.guards);
            fields.push(("guards_failed".to_owned(), json!(guards.map(|guards| guards.failed))));
        } else if observation == Observation::Runtime {
            let timing = measured.ok().and_then(|measured| measured.runtime.as_ref());
            fields.push(("runtime_relative".to_owned(), json!(timing.map(|timing| timing.relative))));
            fields.push(("runtime_spread".to_owned(), json!(timing.map(|timing| timing.spread))));
            fields.push(("runtime_samples".to_owned(), json!(timing.map(|timing| &timing.samples))));
        }
    }
    fields.into_iter().collect()
}

/// Refuses an `only` in `actions` that names no function of `program`.
async fn check_functions<'a>(
    actions: impl IntoIterator<Item = &'a Action>,
    program: &Arc<Program>,
    measure: &Measure,
    engine: &mut Engine,
) -> anyhow::Result<()> {
    let names = pipelines::named_functions(actions);
    if names.is_empty() {
        return Ok(());
    }
    let start =
        engine.replay(program, Vec::new(), Measure::plain([], measure.limits), Some(Format::Ll)).await??;
    pipelines::check_functions(&names, &start.emitted.unwrap_or_default())
}

/// A command line that gives `state`, which `actions` lead to.
async fn command(
    args: &EvalArgs,
    actions: &[Action],
    program: &Program,
    state: StateId,
    measure: &Measure,
    engine: &mut Engine,
) -> anyhow::Result<String> {
    let mut start = format!("phasemill eval {}", quote(&args.program.to_string_lossy()));
    let options = args.measuring.build.options()?;
    start.extend(options.architecture.map(|target| format!(" --target {target}")));
    for flag in options.flags {
        start += &format!(" --cflags={}", quote(&quote(&flag)));
    }
    let settings = Settings { setup: measure.setup.clone(), finish: Vec::new() }.values();
    for (key, value) in settings.into_iter().filter(|setting| !Settings::default().values().contains(setting))
    {
        start += &format!(" --edit {}", quote(&format!("{key}={value}")));
    }
    if let Some(action) = actions.iter().find(|action| !action.deterministic) {
        eprintln!("`{}` is nondeterministic, so the command can give another state", action.name);
    }
    Ok(match stock::command(actions, program, state, measure.limits, engine).await? {
        Some(line) => {
            eprintln!("This writes its input: {start} -o {}", stock::START_FILE);
            line
        }
        None => format!("{start} --passes {}", quote(&pipeline::print(actions.iter().map(Action::portable)))),
    })
}

pub async fn eval(args: EvalArgs, site: &mut Site) -> anyhow::Result<()> {
    let (mut engine, format) = (Engine::default(), args.emit.format()?);
    let takes_stdout = format.is_some() && args.emit.file().is_none();
    for (wanted, option) in [(args.json, "--json"), (args.steps.command, "--command")] {
        ensure!(
            !(takes_stdout && wanted),
            "--emit and {option} both want standard output; name a file with -o"
        );
    }
    let space = pipelines::space(&args.measuring.space, &mut engine).await?;
    let actions = pipelines::read(&space, &args.steps.passes, &mut engine).await?;
    let settings = args.measuring.editing.settings(Version::Number(0), &space, site, &mut engine).await?;
    let measure = args.measuring.measure(settings, Observation::IrCount);

    let place = args.program.display();
    let (collection, corpora) = crate::import::collect(std::slice::from_ref(&args.program))?;
    ensure!(corpora.is_empty(), "there is no file or folder called {place}");
    let (count, mut sources) = collection.sources();
    let source = sources.next().with_context(|| format!("{place} holds no program"))?;
    ensure!(count == 1, "{place} holds {count} programs, and `eval` takes one, such as {}", source.place);
    let cannot = || format!("cannot import {}", source.place);
    let mut draft = source.prepare(&args.measuring.build.options()?).await.with_context(cannot)?.draft;
    let mut program = engine.load(&mut draft, &toolchain(), &measure.limits).await.with_context(cannot)?;
    let probes = measure.wants(Observation::Probe) && measure.profiles(&space.actions);
    if measure.runs_program() || measure.profiles(&actions) || probes {
        engine.trial(&mut program, draft, measure.limits, true).await?;
        require_runnable(&measure, [(&*source.name, program.standing.obstacle())].into_iter())?;
    }

    let mut program = Arc::new(program);
    let named = measure.setup.before.iter().chain(&actions).chain(&measure.finish);
    check_functions(named, &program, &measure, &mut engine).await?;
    if !measure.setup.opening().is_empty() {
        let module = config::start(&program, &measure, &mut engine).await?.context("`before` fails")?;
        program = Arc::new(Program { module, ..Program::clone(&program) });
    }

    if args.diff {
        let shown = diff::of_actions(
            &program,
            &actions,
            format.unwrap_or(Format::Source),
            measure.limits,
            &mut engine,
        )
        .await;
        engine.stop().await;
        return shown;
    }

    let steps = actions.iter().cloned().map(ReplayStep::Apply).collect();
    let mut result = engine.replay(&program, steps, measure.clone(), format).await?;
    if let Ok(Replayed { module, measurements: Ok(measured), .. }) = &mut result
        && measure.wants(Observation::Probe)
    {
        measured.probe = engine.probe_module(module.clone(), &space.actions, &measure).await?;
    }
    let mut fields = describe(&space, &measure, &result);
    if args.steps.command {
        let state =
            result.as_ref().map_err(|failure| anyhow!("there is no state to give: {failure}"))?.module.state;
        let line = command(&args, &actions, &program, state, &measure, &mut engine).await?;
        fields.insert("command".to_owned(), json!(line));
    }
    engine.stop().await;
    let plain = |(key, value): (&String, &Value)| {
        format!("{key}: {}", value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    };
    let text = if args.json {
        json!(fields).to_string()
    } else if let Some(Value::String(line)) = fields.get("command") {
        line.clone()
    } else {
        fields.iter().map(plain).collect::<Vec<_>>().join("\n")
    };
    if !takes_stdout {
        print_line(&text)?;
    }
    match result {
        Ok(Replayed { emitted: Some(bytes), measurements, .. }) => {
            measurements
                .err()
                .filter(|_| takes_stdout)
                .into_iter()
                .for_each(|failure| eprintln!("{failure}"));
            args.emit.write(&bytes)
        }
        Err(failure) if format.is_some() => bail!("there is no state to write: {failure}"),
        _ => Ok(()),
    }
}

/// The state that `recipe` leads to, which has to be `state`.
pub(super) async fn rebuild(
    store: &Store,
    engine: &mut Engine,
    program: &Arc<Program>,
    recipe: &Recipe,
    state: StateId,
    format: Format,
) -> anyhow::Result<Vec<u8>> {
    let replayed =
        engine.replay(program, recipe.steps.clone(), Measure::plain([], recipe.limits), Some(format)).await?;
    let replayed = replayed.context("the state cannot be rebuilt")?;
    if replayed.module.state != state {
        store.record_mismatch(recipe, state, replayed.module.state).await?;
        bail!(
            "rebuilding gave the state {}: a pass is not deterministic, which is now a finding",
            replayed.module.state
        );
    }
    Ok(replayed.emitted.unwrap_or_default().into_vec())
}

pub async fn show(state: StateId, emit: Emit, site: &mut Site) -> anyhow::Result<()> {
    let format = emit.format()?.unwrap_or(Format::Ll);
    let store = site.store().await?;
    let recipe = store.recipe(state).await?;
    let (mut engine, program) = (Engine::default(), Arc::new(store.program(recipe.program).await?));
    let bytes = rebuild(&store, &mut engine, &program, &recipe, state, format).await;
    engine.stop().await;
    emit.write(&bytes?)
}
