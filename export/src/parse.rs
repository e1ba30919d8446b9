//! Turns an export's rows back into what they were made from, refusing whatever no run could have stored.

use std::path::{Component, Path};

use anyhow::{Context, ensure};
use phasemill_schema::config::{Policy, RunConfig};
use phasemill_schema::features::{AUTOPHASE, INSTCOUNT, PROFILE_LEN};
use phasemill_schema::id::{CodeId, ProgramId, StateId};
use phasemill_schema::job::Episode;
use phasemill_schema::observation::{Guards, Measurements, Observation, Profile, Size, Timing};
use phasemill_schema::origin::{Mark, MarkKind};
use phasemill_schema::outcome::{Failure, Patch, Trace};
use phasemill_schema::program::{Draft, Expected, Inputs, MAX_PROGRAM_BYTES};
use phasemill_services::store::{RunEpisode, RunProgram, RunState};

use crate::record::{Bytes, FromField, Record};

/// Two columns of lists, side by side.
fn pairs<A: FromField, B: FromField>(record: &Record, one: &str, other: &str) -> anyhow::Result<Vec<(A, B)>> {
    let (ones, others): (Vec<A>, Vec<B>) = (record.get(one)?, record.get(other)?);
    ensure!(ones.len() == others.len(), "its {one} and {other} differ in length");
    Ok(ones.into_iter().zip(others).collect())
}

fn action_numbers(config: &RunConfig, names: Vec<String>) -> anyhow::Result<Vec<u16>> {
    Ok(names.iter().map(|name| config.space.index(name)).collect::<Result<_, _>>()?)
}

pub fn program(record: &Record, config: &RunConfig, position: i32) -> anyhow::Result<RunProgram> {
    let cost = |name| record.get::<Option<u64>>(name).map(|cost| cost.map(u64::cast_signed));
    let best = record.get::<Option<_>>("best_actions")?.map(|names| action_numbers(config, names));
    Ok(RunProgram {
        position,
        name: record.get("program")?,
        id: ProgramId(record.get("program_id")?),
        license: record.get("license")?,
        ir_count: record.get("ir_count")?,
        runnable: record.get("runnable")?,
        not_runnable: record.get("reason")?,
        start_state: StateId(record.get("start_state")?),
        source_state: record.get::<Option<u128>>("source_state")?.map(StateId),
        start_cost: cost("start_cost")?,
        o3_cost: cost("o3_cost")?,
        oz_cost: cost("oz_cost")?,
        start_nanoseconds: cost("start_nanoseconds")?,
        best_cost: cost("best_cost")?,
        best_actions: best.transpose()?.map(|numbers| numbers.into_iter().map(u16::cast_signed).collect()),
    })
}

pub fn draft(record: &Record) -> anyhow::Result<Draft> {
    let (Bytes(bitcode), Bytes(stdin)) = (record.get("bitcode")?, record.get("stdin")?);
    let files: Vec<(String, Bytes)> = pairs(record, "file_paths", "file_contents")?;
    let bytes = bitcode.len() + stdin.len() + files.iter().map(|(_, Bytes(file))| file.len()).sum::<usize>();
    ensure!(bytes as u64 <= MAX_PROGRAM_BYTES, "it passes the limit of {} MiB", MAX_PROGRAM_BYTES >> 20);
    // The files are written out before each run, by a process that is not in the sandbox.
    for (path, _) in &files {
        let is_inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside && !path.is_empty(), "its data file `{path}` is not inside its working folder");
    }
    let libraries: Vec<String> = record.get("libraries")?;
    for library in &libraries {
        ensure!(!library.contains('/'), "its library `{library}` is a path, and not one of the system's");
    }
    let files = files.into_iter().map(|(path, Bytes(file))| (path, file.into())).collect();
    Ok(Draft {
        modules: vec![("bitcode".to_owned(), bitcode.into())],
        inputs: Inputs { args: record.get("arguments")?, stdin: stdin.into(), files, libraries },
        expected: Expected {
            stdout: record.get::<Option<Bytes>>("expected_output")?.map(|Bytes(text)| text.into()),
            exit_code: record.get::<u16>("exit_code")?.try_into().context("its exit_code is not valid")?,
        },
        obstacle: record.get("reason")?,
        architecture: None,
    })
}

/// Its origin comes first, and so it stays on its side unless it has older relatives here.
pub fn marks(record: &Record) -> anyhow::Result<Vec<Mark>> {
    let origin = record.get("origin")?;
    let mut marks = vec![Mark { kind: MarkKind::Origin, digest: origin }];
    for (kind, digest) in pairs::<String, u128>(record, "mark_kinds", "mark_digests")? {
        let kind = kind.parse().context("its mark_kinds is not valid")?;
        // An origin that it had still earlier ties it to others, but no longer names it.
        let kind = if kind == MarkKind::Origin { MarkKind::Source } else { kind };
        marks.extend((digest != origin).then_some(Mark { kind, digest }));
    }
    Ok(marks)
}

fn vector(record: &Record, name: &str, length: usize) -> anyhow::Result<Vec<u32>> {
    let vector: Vec<_> = record.get(name)?;
    ensure!(vector.len() == length, "its {name} does not have {length} elements");
    Ok(vector)
}

fn rising<T>(sparse: Vec<(u16, T)>, length: usize, name: &str) -> anyhow::Result<Vec<(u16, T)>> {
    let fits = sparse.last().is_none_or(|(last, _)| usize::from(*last) < length);
    ensure!(fits && sparse.is_sorted_by(|one, other| one.0 < other.0), "its {name} is not valid");
    Ok(sparse)
}

fn function_profile(record: &Record) -> anyhow::Result<Vec<(String, Profile)>> {
    let mut counters = pairs(record, "function_profile_indices", "function_profile_counts")?.into_iter();
    let functions = pairs::<String, u32>(record, "function_names", "function_profile_lengths")?.into_iter();
    let profiles = functions.map(|(name, length)| {
        Ok((
            name,
            rising(counters.by_ref().take(length as usize).collect(), PROFILE_LEN, "function profile")?,
        ))
    });
    profiles.collect()
}

pub fn state(record: &Record, config: &RunConfig, program: &RunProgram) -> anyhow::Result<RunState> {
    let mut measured = Measurements { ir_count: record.get("ir_count")?, ..Measurements::default() };
    ensure!(i32::try_from(measured.ir_count).is_ok(), "its ir_count is not valid");
    for observation in &config.measure.observe {
        match observation {
            Observation::IrCount => {}
            Observation::TextSize => {
                let [text, data, bss] = ["text_size", "data_size", "bss_size"].map(|name| record.get(name));
                measured.size = Some(Size { text: text?, data: data?, bss: bss? });
            }
            Observation::Executed => measured.executed = Some(record.get("executed")?),
            Observation::EstCycles => measured.est_cycles = Some(record.get("est_cycles")?),
            Observation::Runtime => {
                measured.runtime = Some(Timing {
                    code: CodeId(record.get("machine_code")?),
                    relative: record.get("runtime_relative")?,
                    start_nanoseconds: program.start_nanoseconds.context("its runtime has no scale")? as u64,
                    samples: record.get("runtime_samples")?,
                    spread: record.get("runtime_spread")?,
                    host: record.get("runtime_host")?,
                })
            }
            Observation::Autophase => {
                measured.autophase = Some(vector(record, "autophase", AUTOPHASE.len())?)
            }
            Observation::Instcount => {
                measured.instcount = Some(vector(record, "instcount", INSTCOUNT.len())?)
            }
            Observation::Profile => {
                let counters = pairs(record, "profile_indices", "profile_counts")?;
                measured.profile = Some(rising(counters, PROFILE_LEN, "profile")?);
            }
            Observation::FunctionProfile => measured.function_profile = Some(function_profile(record)?),
            Observation::FunctionCycles => {
                let cycles = pairs(record, "function_cycles_names", "function_cycles")?;
                measured.function_cycles = Some(cycles.into_iter().collect());
            }
            Observation::Guards => {
                let [executed, failed] = ["guards", "guards_failed"].map(|name| record.get(name));
                measured.guards = Some(Guards { executed: executed?, failed: failed? });
            }
            Observation::Ir => measured.ir = Some(record.get("ir")?),
            // A state that could not be rebuilt has no probe.
            Observation::Probe if record.get::<Option<Vec<u16>>>("probe_actions")?.is_none() => {}
            Observation::Probe => {
                let changes = pairs(record, "probe_actions", "probe_changes")?;
                measured.probe = Some(rising(changes, config.space.actions.len(), "probe")?);
            }
        }
    }
    let (id, episode, step) = (StateId(record.get("id")?), record.get("episode")?, record.get("step")?);
    Ok(RunState { position: program.position, id, episode, step, measured })
}

/// Also returns the rows of its steps, which it takes from `next_step`.
pub fn episode(
    record: &Record,
    config: &RunConfig,
    program: &RunProgram,
    mut next_step: impl FnMut() -> anyhow::Result<Option<Record>>,
) -> anyhow::Result<(RunEpisode, Vec<Record>)> {
    let actions = action_numbers(config, record.get("actions")?)?;
    ensure!(actions.len() <= config.length.into(), "it is longer than the run's episodes");
    let steps = actions.iter().map(|_| next_step()?.context("some of its steps are missing"));
    let steps: Vec<_> = steps.collect::<anyhow::Result<_>>()?;

    let failure = match &*record.get::<String>("status")? {
        "ok" => None,
        status => Some(Failure {
            status: status.parse().context("its status is not valid")?,
            detail: record.get("detail")?,
        }),
    };
    // An agent's episode fails without a step if its start state cannot be measured.
    let succeeded = steps.len().saturating_sub(failure.is_some().into());
    let (mut states, mut costs) = (Vec::new(), Vec::new());
    for step in &steps[..succeeded] {
        states.push(StateId(step.get("state_after")?));
        costs.push(step.get::<u64>("cost_after")?.cast_signed());
    }
    let places = pairs::<u16, Option<u32>>(record, "patch_steps", "patch_functions")?;
    let patches = places.into_iter().zip(record.get::<Vec<Bytes>>("patch_bytes")?);
    let patches =
        patches.map(|((step, function), Bytes(bytes))| (step, Patch { function, bytes: bytes.into() }));
    let trace = Trace { states, failure, patches: patches.collect() };
    let episode = Episode::from_start(record.get("episode")?, actions);
    let given = steps
        .iter()
        .filter(|_| !matches!(config.policy, Policy::Random | Policy::NoRepeat))
        .map(|step| step.get("probability"));
    let probabilities: Vec<_> = given.collect::<anyhow::Result<_>>()?;
    ensure!(probabilities.iter().all(|probability| *probability <= Some(1.0)), "a probability is above 1");
    Ok((RunEpisode { position: program.position, episode, trace, costs, probabilities }, steps))
}
