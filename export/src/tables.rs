//! The rows of the four tables. A column that has the name of one in a view has its values too.

use std::rc::Rc;

use anyhow::{Context, ensure};
use phasemill_schema::config::{Policy, RunConfig};
use phasemill_schema::id::StateId;
use phasemill_schema::observation::{Observation, Profile};
use phasemill_schema::origin::Mark;
use phasemill_schema::program::{Expected, Program};
use phasemill_services::store::{RunEpisode, RunProgram, RunState};
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::cell::{List, Row, row};
use crate::ir::Ir;
use crate::manifest::Options;
use crate::observed::{Observed, Seen};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Table {
    Steps,
    States,
    Episodes,
    Programs,
    /// The one table of an export of winners.
    Best,
}

impl Table {
    /// Those of an export of episodes.
    pub const ALL: [Self; 4] = [Self::Steps, Self::States, Self::Episodes, Self::Programs];
}

/// A state along an episode. A start state that could not be measured has only its id.
#[derive(Clone, Copy)]
pub struct Stop<'a> {
    pub id: StateId,
    pub cost: Option<i64>,
    pub seen: Option<&'a Seen>,
    pub rebuilt: Option<&'a Ir>,
}

impl<'a> Stop<'a> {
    pub fn ir(self) -> Option<&'a str> {
        self.rebuilt?.text.as_deref()
    }

    pub fn source(self) -> Option<&'a str> {
        self.rebuilt?.source.as_deref()
    }
}

pub struct Step<'a> {
    pub number: u32,
    pub action: u16,
    pub probability: Option<f64>,
    pub reward: Option<f64>,
    pub status: &'static str,
    pub before: Stop<'a>,
    /// There is none if the step failed, which is the one way for an episode to terminate.
    pub after: Option<Stop<'a>>,
    /// It succeeded, and the episode has no more steps.
    pub truncated: bool,
}

/// Makes the rows of one program.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub config: &'a RunConfig,
    pub options: &'a Options,
    pub program: &'a RunProgram,
    choices: usize,
}

pub fn status(episode: &RunEpisode) -> &'static str {
    episode.trace.failure.as_ref().map_or("ok", |failure| failure.status.into())
}

fn indices(profile: &Profile) -> impl Iterator<Item = u16> {
    profile.iter().map(|(index, _)| *index)
}

fn counts(profile: &Profile) -> impl Iterator<Item = u64> {
    profile.iter().map(|(_, count)| *count)
}

impl<'a> Rows<'a> {
    pub fn new(config: &'a RunConfig, options: &'a Options, program: &'a RunProgram) -> Self {
        Self { config, options, program, choices: config.choices().len() }
    }

    fn name(self, action: u16) -> &'a str {
        &self.config.space.actions[usize::from(action)].name
    }

    pub fn program(self, origin: u128) -> Row<'a> {
        let program = self.program;
        let best = program.best_actions.as_ref().map(|actions| actions.iter());
        row! {
            "program" => &*program.name,
            "program_id" => program.id,
            "origin" => origin,
            "license" => program.license.as_deref(),
            "ir_count" => program.ir_count,
            "start_state" => program.start_state,
            "start_cost" => program.start_cost,
            "o3_cost" => program.o3_cost,
            "oz_cost" => program.oz_cost,
            "best_cost" => program.best_cost,
            "best_actions" => best.map(|actions| List(actions.map(|action| self.name(*action as u16)))),
        }
    }

    /// The further columns of a program that is carried.
    pub fn content(self, content: &'a Program, expected: Option<&'a Expected>, marks: &[Mark]) -> Row<'a> {
        let (inputs, reference) = (&content.inputs, content.standing.reference());
        let exit_code = expected.map(|expected| expected.exit_code);
        let exit_code = exit_code.or(reference.map(|reference| reference.behaviour.exit_code));
        row! {
            "bitcode" => &content.module.bitcode[..],
            "arguments" => List(inputs.args.iter().map(String::as_str)),
            "stdin" => &inputs.stdin[..],
            "file_paths" => List(inputs.files.keys().map(String::as_str)),
            "file_contents" => List(inputs.files.values().map(|file| &file[..])),
            "libraries" => List(inputs.libraries.iter().map(String::as_str)),
            "expected_output_known" => expected.is_some(),
            "expected_output" => expected.and_then(|expected| expected.stdout.as_ref()).map(|text| &text[..]),
            "exit_code" => u16::from(exit_code.unwrap_or_default()),
            "source_state" => self.program.source_state,
            "runnable" => self.program.runnable,
            "noisy" => reference.is_some_and(|reference| reference.noisy),
            "reason" => self.program.not_runnable.as_deref(),
            "start_nanoseconds" => self.program.start_nanoseconds,
            "mark_kinds" => List(marks.iter().map(|mark| <&str>::from(mark.kind))),
            "mark_digests" => List(marks.iter().map(|mark| mark.digest)),
        }
    }

    pub fn state(self, RunState { id, episode, step, measured, .. }: &'a RunState) -> Row<'a> {
        let mut row = row! {
            "program" => &*self.program.name,
            "id" => *id,
            "episode" => *episode,
            "step" => *step,
            "ir_count" => measured.ir_count,
        };
        let vector =
            |vector: &'a Option<Vec<u32>>| vector.as_ref().map(|counts| List(counts.iter().copied()));
        let (timing, profile, probe) =
            (measured.runtime.as_ref(), measured.profile.as_ref(), measured.probe.as_ref());
        let cycles = measured.function_cycles.as_ref();
        let functions = measured.function_profile.as_ref().map(|functions| functions.iter());
        let profiles = || functions.clone().map(|functions| functions.map(|(_, profile)| profile));
        row.extend(self.config.measure.observe.iter().flat_map(|observation| match observation {
            Observation::IrCount => Row::new(),
            Observation::TextSize => row! {
                "text_size" => measured.size.map(|size| size.text),
                "data_size" => measured.size.map(|size| size.data),
                "bss_size" => measured.size.map(|size| size.bss),
            },
            Observation::Executed => row! { "executed" => measured.executed },
            Observation::EstCycles => row! { "est_cycles" => measured.est_cycles },
            Observation::Runtime => row! {
                "runtime" => timing.map(|timing| timing.nanoseconds()),
                "runtime_relative" => timing.map(|timing| timing.relative),
                "runtime_samples" => timing.map(|timing| List(timing.samples.iter().copied())),
                "runtime_spread" => timing.map(|timing| timing.spread),
                "runtime_host" => timing.map(|timing| &*timing.host),
                "machine_code" => timing.map(|timing| timing.code),
            },
            Observation::Autophase => row! { "autophase" => vector(&measured.autophase) },
            Observation::Instcount => row! { "instcount" => vector(&measured.instcount) },
            Observation::Profile => row! {
                "profile_indices" => profile.map(indices).map(List),
                "profile_counts" => profile.map(counts).map(List),
            },
            Observation::FunctionProfile => row! {
                "function_names" => functions.clone().map(|functions| List(functions.map(|(name, _)| &**name))),
                "function_profile_lengths" => profiles().map(|all| List(all.map(|one| one.len() as u32))),
                "function_profile_indices" => profiles().map(|all| List(all.flat_map(indices))),
                "function_profile_counts" => profiles().map(|all| List(all.flat_map(counts))),
            },
            Observation::FunctionCycles => row! {
                "function_cycles_names" => cycles.map(|cycles| List(cycles.keys().map(String::as_str))),
                "function_cycles" => cycles.map(|cycles| List(cycles.values().copied())),
            },
            Observation::Guards => row! {
                "guards" => measured.guards.map(|guards| guards.executed),
                "guards_failed" => measured.guards.map(|guards| guards.failed),
            },
            Observation::Ir => row! { "ir" => measured.ir.as_deref() },
            Observation::Probe => row! {
                "probe_actions" => probe.map(|probe| List(probe.iter().map(|(action, _)| *action))),
                "probe_changes" => probe.map(|probe| List(probe.iter().map(|(_, change)| *change))),
            },
        }));
        row
    }

    pub fn episode(self, stored: &'a RunEpisode) -> Row<'a> {
        let RunEpisode { episode, trace, costs, .. } = stored;
        let mut row = row! {
            "program" => &*self.program.name,
            "episode" => episode.number,
            "actions" => List(episode.actions.iter().map(|action| self.name(*action))),
            "status" => status(stored),
            "start_cost" => self.program.start_cost,
            "final_cost" => costs.last().copied().or(self.program.start_cost).filter(|_| trace.failure.is_none()),
            "final_state" => trace.failure.is_none().then(|| *trace.states.last().unwrap_or(&self.program.start_state)),
            "detail" => trace.failure.as_ref().map(|failure| &*failure.detail),
        };
        if self.options.programs {
            row.extend(row! {
                "patch_steps" => List(trace.patches.iter().map(|(step, _)| *step)),
                "patch_functions" => List(trace.patches.iter().map(|(_, patch)| patch.function)),
                "patch_bytes" => List(trace.patches.iter().map(|(_, patch)| &patch.bytes[..])),
            });
        }
        row
    }

    /// `ir` is empty, or else has the start state and each one after it.
    pub fn steps(
        self,
        stored: &'a RunEpisode,
        observed: &'a Observed,
        ir: &'a [Rc<Ir>],
    ) -> anyhow::Result<Vec<Step<'a>>> {
        let RunEpisode { episode, trace, costs, .. } = stored;
        let RunProgram { start_state, start_cost, .. } = *self.program;
        let stop = |place: usize, id, cost: Option<i64>| {
            let seen = observed.get(id);
            ensure!(seen.is_some() || cost.is_none(), "the state {id} is missing");
            Ok(Stop { id, cost, seen, rebuilt: ir.get(place).map(|ir| &**ir) })
        };
        let mut last = Some(stop(0, start_state, start_cost)?);
        let steps = episode.actions.iter().enumerate().map(|(taken, &action)| {
            let after = trace.states.get(taken).map(|id| stop(taken + 1, *id, costs.get(taken).copied()));
            let after = after.transpose()?;
            let before = std::mem::replace(&mut last, after).context("a step follows one that failed")?;
            let reward = |after: Stop| {
                Some(
                    before.cost?.checked_sub(after.cost?)? as f64
                        / start_cost.filter(|cost| *cost != 0)? as f64,
                )
            };
            Ok(Step {
                number: taken as u32 + 1,
                action,
                probability: match self.config.policy {
                    Policy::Random => Some(1.0 / self.choices as f64),
                    Policy::NoRepeat => Some(1.0 / (self.choices - taken) as f64),
                    _ => stored.probabilities.get(taken).copied().flatten(),
                },
                reward: after.map_or(self.options.failure_reward, reward),
                status: if after.is_some() { "ok" } else { status(stored) },
                before,
                after,
                truncated: after.is_some() && taken + 1 == episode.actions.len(),
            })
        });
        steps.collect()
    }

    pub fn step(self, episode: &RunEpisode, step: &Step<'a>) -> Row<'a> {
        let Step { before, after, .. } = *step;
        let observation = |stop: Stop<'a>| stop.seen.map(|seen| &*seen.dense);
        let mut row = row! {
            "program" => &*self.program.name,
            "episode" => episode.episode.number,
            "step" => step.number,
            "observation" => observation(before),
            "action" => self.name(step.action),
            "action_index" => step.action,
            "probability" => step.probability,
            "reward" => step.reward,
            "next_observation" => after.and_then(observation),
            "terminated" => after.is_none(),
            "truncated" => step.truncated,
            "status" => step.status,
            "changed" => after.map(|after| after.id != before.id),
            "state_before" => before.id,
            "state_after" => after.map(|after| after.id),
            "cost_before" => before.cost,
            "cost_after" => after.and_then(|after| after.cost),
        };
        if self.options.ir {
            row.extend(row! { "ir_before" => before.ir(), "ir_after" => after.and_then(Stop::ir) });
        }
        if self.options.source {
            row.extend(
                row! { "source_before" => before.source(), "source_after" => after.and_then(Stop::source) },
            );
        }
        row
    }
}
