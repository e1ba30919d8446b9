//! Evaluates episodes one whole module at a time, by the steps that [`crate::reference`] defines.
//!
//! With reuse, it remembers steps and measurements by state id. Without, it does every step and every
//! measurement afresh, which makes it the oracle for all shortcuts.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::ensure;
use phasemill_schema::action::Action;
use phasemill_schema::activity::{Attempt, Stage};
use phasemill_schema::config::Measure;
use phasemill_schema::engine::{Format, Replay, ReplayStep, Replayed, Route};
use phasemill_schema::id::StateId;
use phasemill_schema::job::{Episode, Stride};
use phasemill_schema::observation::{Measurements, Observation};
use phasemill_schema::outcome::{Failure, Patch, Report, Status, Trace};
use phasemill_schema::program::Program;
use rustc_hash::FxHashMap;

use crate::llvm::Names;
use crate::measure::Meter;
use crate::reference::State;
use crate::source;
use crate::watch::{Watch, verdict};

/// The most bitcode to remember.
const MEMO_BYTES: usize = 256 << 20;

type Step = (Rc<State>, Rc<[Patch]>);

#[derive(Default)]
struct Memo {
    states: FxHashMap<StateId, Rc<State>>,
    steps: FxHashMap<(StateId, String), Result<Step, Failure>>,
    measured: FxHashMap<StateId, Result<Measurements, Failure>>,
    /// By the state after the finish, which many states share.
    finished: FxHashMap<StateId, Measurements>,
    bytes: usize,
}

impl Memo {
    fn keep(&mut self, state: State) -> Rc<State> {
        let kept = self.states.entry(state.id).or_insert_with(|| {
            self.bytes += state.bitcode.len();
            Rc::new(state)
        });
        kept.clone()
    }
}

pub struct Modules {
    meter: Meter,
    start: Rc<State>,
    memo: Memo,
}

impl Modules {
    pub fn new(program: Arc<Program>, measure: Measure, names: Names) -> anyhow::Result<Self> {
        let start = Rc::new(State::read(&program.module.bitcode, names)?);
        Ok(Self { meter: Meter::new(program, measure, &start)?, start, memo: Memo::default() })
    }

    fn forget_if_due(&mut self) {
        if !self.meter.measure.reuse || self.memo.bytes > MEMO_BYTES {
            self.memo = Memo::default();
        }
    }

    fn step(&mut self, watch: &Watch, state: &State, number: u16, action: &Action) -> anyhow::Result<Step> {
        self.forget_if_due();
        let key = (state.id, action.name.clone());
        if let Some(known) = self.memo.steps.get(&key) {
            return Ok(known.clone()?);
        }
        let step = watch.attempt(Attempt { stage: Stage::Pass, state: state.id, action: number }, || {
            Ok(match action.deterministic {
                true => (state.apply(&mut self.meter.tools, action)?, Vec::new()),
                false => state.apply_and_record(&mut self.meter.tools, action)?,
            })
        });
        let step = verdict(step)?.map(|(next, patches)| (self.memo.keep(next), patches.into()));
        Ok(self.memo.steps.entry(key).or_insert(step).clone()?)
    }

    fn measure_afresh(&mut self, watch: &Watch, state: &State) -> anyhow::Result<Measurements> {
        let (costs, counts) = match self.meter.finish(watch, state)? {
            None => self.meter.costs(watch, state)?,
            Some(finished) => match self.memo.finished.get(&finished.id) {
                Some(costs) => (costs.clone(), None),
                None => {
                    let (costs, _) = self.meter.costs(watch, &finished)?;
                    (self.memo.finished.entry(finished.id).or_insert(costs).clone(), None)
                }
            },
        };
        let ir = self.meter.measure.wants(Observation::Ir).then(|| state.module()).transpose()?;
        let ir = ir.map(|module| String::from_utf8_lossy_owned(module.text()));
        self.memo.bytes += ir.as_ref().map_or(0, String::len);
        self.meter.features(watch, state, Measurements { ir, ..costs }, counts)
    }

    fn measure(&mut self, watch: &Watch, state: &State) -> anyhow::Result<Measurements> {
        self.forget_if_due();
        if let Some(known) = self.memo.measured.get(&state.id) {
            return Ok(known.clone()?);
        }
        let measured = verdict(self.measure_afresh(watch, state))?;
        Ok(self.memo.measured.entry(state.id).or_insert(measured).clone()?)
    }

    /// The state at the end of `past`, from the last one on the way that is remembered.
    fn catch_up(&mut self, watch: &Watch, actions: &[Action], past: &[Stride]) -> anyhow::Result<Rc<State>> {
        self.forget_if_due();
        let mut known = (1..=past.len())
            .rev()
            .filter_map(|done| Some((done, self.memo.states.get(&past[done - 1].state)?)));
        let (done, state) = known.next().unwrap_or((0, &self.start));
        let mut state = state.clone();
        for stride in &past[done..] {
            let action = &actions[usize::from(stride.action)];
            state = match action.deterministic {
                true => self.step(watch, &state, stride.action, action)?.0,
                false => self.memo.keep(state.restore(&stride.patches)?),
            };
            let detail =
                || format!("{} did not repeat an earlier step, so it is not deterministic", action.name);
            ensure!(state.id == stride.state, Failure::new(Status::PassCrash, detail()));
        }
        Ok(state)
    }

    pub fn episode(
        &mut self,
        watch: &Watch,
        actions: &[Action],
        episode: &Episode,
        route: Route,
    ) -> anyhow::Result<Report> {
        let is_measured = |step: u16| route != Route::Ends || usize::from(step) == episode.actions.len();
        let (mut report, mut trace) = (Report::default(), Trace::default());
        let mut walk = || {
            let mut state = self.catch_up(watch, actions, &episode.past)?;
            if is_measured(0) {
                report.states.insert(state.id, self.measure(watch, &state)?);
            }
            for (step, &number) in (1..).zip(&episode.actions) {
                let (next, patches) = self.step(watch, &state, number, &actions[usize::from(number)])?;
                if is_measured(step) {
                    report.states.insert(next.id, self.measure(watch, &next)?);
                }
                trace.patches.extend(patches.iter().map(|patch| (step, patch.clone())));
                trace.states.push(next.id);
                state = next;
            }
            Ok(())
        };
        trace.failure = verdict(walk())?.err();
        report.traces.insert(episode.number, trace);
        Ok(report)
    }

    pub fn replay(&mut self, watch: &Watch, replay: &Replay) -> anyhow::Result<Replayed> {
        let (mut state, mut changed) = (self.start.clone(), Vec::new());
        for (number, step) in (0..).zip(&replay.steps) {
            let before = state.id;
            state = match step {
                ReplayStep::Apply(action) => self.step(watch, &state, number, action)?.0,
                ReplayStep::Restore(patches) => Rc::new(state.restore(patches)?),
            };
            changed.push(state.id != before);
        }
        let emitted = replay.emit.map(|format| match format {
            Format::Bc => Ok(state.bitcode.clone()),
            Format::Ll => Ok(state.module()?.text()),
            Format::Obj => self.meter.object(watch, &state),
            Format::C | Format::OpenCl | Format::Source => source::write(watch, &self.start, &state, format),
        });
        let emitted = emitted.transpose()?.map(Into::into);
        Ok(Replayed {
            module: state.as_start(),
            changed,
            measurements: verdict(self.measure(watch, &state))?,
            emitted,
        })
    }
}
