//! One episode, or one sequence of a search: its costs, what each step did, and how to take it again.

use axum::extract::{Query, State};
use maud::{Markup, html};
use phasemill_schema::action::Action;
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::id::StateId;
use phasemill_schema::search::brief;
use phasemill_services::store::{ProgramResult, Sequence, Store};
use serde::Deserialize;

use super::run::baselines;
use super::{Given, Run, code};
use crate::chart::{Axis, Plot};
use crate::figures::{compact, count, or_unknown, ratio};
use crate::layout::{Answer, Page, Problem, badge, card, command, gain, nothing, pager, tile};
use crate::link::Link;
use crate::rebuild::{Step, View};
use crate::reproduce;

/// How many steps are listed, and drawn as points, at once.
const LISTED: usize = 200;

#[derive(Deserialize)]
pub struct Asked {
    run: String,
    program: String,
    /// Without one, the winner of a tuning.
    episode: Option<i32>,
    evaluation: Option<i32>,
    step: Option<usize>,
    #[serde(default)]
    view: View,
}

pub struct Episode {
    run: Run,
    program: ProgramResult,
    sequence: Sequence,
    numbers: (Option<i32>, Option<i32>),
}

impl Episode {
    pub async fn find(
        store: &Store,
        run: &str,
        program: &str,
        numbers: (Option<i32>, Option<i32>),
    ) -> Answer<Self> {
        let mut run = Run::find(store, run).await?;
        let program = run.program(store, program).await?;
        run.config.space = run.config.space.with(&program.own_steps).map_err(anyhow::Error::from)?;
        let sequence = match numbers {
            (Some(episode), evaluation) => {
                store.sequence(run.overview.key, &program, episode, evaluation).await?
            }
            (None, _) => program.winner(),
        };
        let sequence =
            sequence.ok_or_else(|| Problem::Missing("The program has no such episode.".to_owned()))?;
        Ok(Self { run, program, sequence, numbers })
    }

    pub fn link(&self) -> Link {
        let link = self.run.link("/episode", &self.program.name);
        link.with_any("episode", self.numbers.0).with_any("evaluation", self.numbers.1)
    }

    pub fn title(&self) -> String {
        match self.numbers {
            (Some(episode), None) => format!("Episode {episode}"),
            (Some(episode), Some(number)) => format!("Evaluation {number} of search {episode}"),
            (None, _) => "The winner".to_owned(),
        }
    }

    fn length(&self) -> usize {
        self.sequence.actions.len()
    }

    fn action(&self, step: usize) -> Option<&Action> {
        Some(&self.run.config.space.actions[usize::from(self.sequence.actions[step.checked_sub(1)?])])
    }

    fn name(&self, step: usize) -> &str {
        self.action(step).map_or("start", |action| brief(&action.name))
    }

    /// The state after so many steps and its cost, as far as they were stored.
    fn after(&self, step: usize) -> (Option<StateId>, Option<i64>) {
        let Sequence { trace, costs, end, .. } = &self.sequence;
        match (step.checked_sub(1), end) {
            (None, _) => (Some(self.program.start_state()), self.program.start_cost),
            (Some(_), Some((state, cost))) if step == self.length() => (Some(*state), Some(*cost)),
            (Some(place), _) => (trace.states.get(place).copied(), costs.get(place).copied()),
        }
    }

    fn is_idle(&self, step: usize) -> bool {
        step > 0 && self.after(step).0.is_some() && self.after(step).0 == self.after(step - 1).0
    }

    /// The step that failed, or else the one that gained the most.
    fn most_telling(&self) -> usize {
        let fall = |step: &usize| Some(self.after(step - 1).1? - self.after(*step).1?);
        let changing = (1..=self.length()).rev().filter(|step| !self.is_idle(*step));
        if self.sequence.trace.failure.is_some() {
            self.length()
        } else {
            changing.max_by_key(fall).unwrap_or(0)
        }
    }

    fn step(&self, number: usize) -> Step {
        let (config, Sequence { actions, trace, .. }) = (&self.run.config, &self.sequence);
        let mut steps = ReplayStep::along(&config.space.actions, &actions[..number], &trace.patches);
        // A step that failed has left no patch, and has to be tried.
        let tried =
            self.action(number).filter(|_| number > trace.states.len()).cloned().map(ReplayStep::Apply);
        let last = tried.or(steps.pop());
        let earlier =
            (1..).zip(steps).filter(|(step, _)| !self.is_idle(*step)).map(|(_, step)| step).collect();
        Step {
            run: self.run.overview.key,
            program: self.program.program(),
            measure: config.measure.clone(),
            earlier,
            last,
            actions: actions[..number].to_vec(),
            expected: self.after(number).0,
        }
    }

    fn curve(&self, chosen: usize, to: impl Fn(usize) -> Link) -> Markup {
        if self.sequence.costs.is_empty() {
            return nothing("No costs were stored along the way.");
        }
        let points =
            Vec::from_iter((0..=self.length()).map_while(|step| Some((step, self.after(step).1? as f64))));
        let others = baselines(&self.run).iter().skip(1);
        let levels =
            Vec::from_iter(others.filter_map(|(name, cost)| Some((name, cost(&self.program)? as f64))));
        let heights = points.iter().map(|(_, cost)| *cost).chain(levels.iter().map(|(_, cost)| *cost));
        let plot = Plot {
            x: Axis::linear([0.0, self.length() as f64], compact).whole(),
            y: Axis::linear(heights, compact).whole().padded(),
        };
        let marks = html! {
            @for (place, (name, cost)) in [0.04, 0.12].into_iter().zip(&levels) { (plot.level(name, *cost, place)) }
            (plot.line("strong", &self.run.overview.reward, points.iter().map(|(step, cost)| (*step as f64, *cost))))
            @for &(step, cost) in points.iter().filter(|(step, _)| points.len() <= LISTED || *step == chosen) {
                a href=(to(step)) { circle.chosen[step == chosen] cx=(plot.x(step as f64)) cy=(plot.y(cost)) r="4" {
                    title { (self.name(step)) ": " (count(cost as i64)) }
                } }
            }
        };
        plot.draw("step", marks)
    }

    fn steps(&self, chosen: usize, to: impl Fn(usize) -> Link) -> Markup {
        let first = chosen - chosen % LISTED;
        html! {
            table {
                thead { tr { th.number { "Step" } th { "Action" } th.number { "Cost" } th.number { "Change" } } }
                tbody { @for step in (first..=self.length()).take(LISTED) {
                    tr.chosen[step == chosen].idle[self.is_idle(step)] {
                        td.number { (step) }
                        td { a.name href=(to(step)) { (self.name(step)) } }
                        td.number { (or_unknown(self.after(step).1, count)) }
                        td.number { @match &self.sequence.trace.failure {
                            Some(failure) if step == self.length() => (badge(failure.status.into())),
                            _ if self.is_idle(step) => "none",
                            _ if step > 0 => (gain(ratio(self.after(step).1, self.after(step - 1).1))),
                            _ => {},
                        } }
                    }
                } }
            }
            (pager((first > 0).then(|| to(0)), (first + LISTED <= self.length()).then(|| to(first + LISTED))))
        }
    }

    /// The commands that take all its steps again.
    pub fn reproducer(&self) -> Markup {
        let Self { run, program, .. } = self;
        let actions = Vec::from_iter((1..=self.length()).filter_map(|step| self.action(step)));
        let lines = reproduce::start(program).into_iter().chain([reproduce::steps(
            &run.config,
            &actions,
            run.config.reward,
        )]);
        html! {
            (command(&Vec::from_iter(lines).join("\n")))
            p.note {
                a href=(run.link("/start.bc", &program.name)) { "Download start.bc" } ". "
                @if run.config.measure.runs_program() {
                    "It holds no arguments or input files; for a program that has some, name its folder instead. "
                }
                @if let Some(action) = actions.iter().find(|action| !action.deterministic) {
                    code { (action.name) } " is nondeterministic, so this can give another state. "
                }
                "Add " code { "--command" } " for a line of " code { "opt-22" } "."
            }
        }
    }
}

pub async fn page(State(app): Given, Query(asked): Query<Asked>) -> Answer {
    let episode =
        Episode::find(&app.store, &asked.run, &asked.program, (asked.episode, asked.evaluation)).await?;
    let Episode { run, program, sequence, .. } = &episode;
    let (chosen, view) = (asked.step.unwrap_or_else(|| episode.most_telling()), asked.view);
    if chosen > episode.length() {
        return Err(Problem::Missing(format!("The episode has no step {chosen}.")));
    }
    let to = |step, view| episode.link().with("step", step).with("view", code::key(view));
    let (theirs, ours) = (&run.overview.toolchain, app.store.toolchain().to_string());
    let shown = if *theirs != ours {
        Some(nothing(&format!(
            "The run was made with {theirs}, so this server with {ours} cannot rebuild it."
        )))
    } else if episode.is_idle(chosen) && view != View::Hot {
        Some(nothing("This step changed nothing."))
    } else {
        app.rebuilder.get(episode.step(chosen), view).await.map(code::show)
    };
    let again = shown.is_none().then_some(200);
    let (last, title) = (episode.after(episode.length()).1, episode.title());
    let step_title = episode
        .action(chosen)
        .map_or("The start".to_owned(), |action| format!("Step {chosen}: {}", brief(&action.name)));
    let body = html! {
        h1 { (title) " " (badge(sequence.trace.failure.as_ref().map_or("ok", |failure| failure.status.into()))) }
        @if let Some(failure) = &sequence.trace.failure { p.problem { (failure.detail) } }
        div.pair {
            (card("curve", &format!("Cost: {}", run.overview.reward), "", episode.curve(chosen, |step| to(step, view))))
            div {
                dl.tiles {
                    (tile("Final cost", or_unknown(last, count)))
                    @for (name, cost) in baselines(run) { (tile(&format!("vs {name}"), gain(ratio(last, cost(program))))) }
                }
                (card("reproduce", "Reproduce it", "", episode.reproducer()))
            }
        }
        div.aside {
            (card("steps", "Steps", "", episode.steps(chosen, |step| to(step, view))))
            (card("step", &step_title, "", html! {
                @if let Some(state) = episode.after(chosen).0 { p.note { "State " code { (state.to_string()) } } }
                nav.tabs { @for (tab, name) in code::TABS { a.chosen[tab == view] href=(to(chosen, tab)) { (name) } } }
                (shown.unwrap_or_else(|| html! { p.nothing.waiting { "Rebuilding this step…" } }))
            }))
        }
    };
    let mut trail = run.trail();
    trail.push((program.name.clone(), run.link("/program", &program.name)));
    Ok(Page { title: format!("{title} of {}", program.name), trail, again, body })
}
