//! What only an engine can tell of a step: how it changed the code, and where the program then spends its cycles.
//!
//! That can take longer than a page may, so it goes on in the background and its result is kept. A page waits
//! a moment, and otherwise asks again. A result that drops out of the cache is abandoned, which ends its engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use hashlink::LruCache;
use phasemill_schema::config::Measure;
use phasemill_schema::engine::{Format, ReplayStep, Replayed};
use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::observation::Observation;
use phasemill_schema::program::Program;
use phasemill_services::store::{RunKey, Store};
use phasemill_worker::Engine;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::diff::Diff;
use crate::lines::Language;

const PATIENCE: Duration = Duration::from_millis(500);
const RESULTS: usize = 32;
const ENGINE_MIB: u64 = 512;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    #[default]
    Ir,
    C,
    Hot,
}

/// One step, or with no `last` the start state.
pub struct Step {
    pub run: RunKey,
    pub program: ProgramId,
    pub measure: Measure,
    /// The way to the state before it.
    pub earlier: Vec<ReplayStep>,
    pub last: Option<ReplayStep>,
    /// The numbers of the actions up to and with it.
    pub actions: Vec<u16>,
    /// The state after it, where that was stored.
    pub expected: Option<StateId>,
}

pub enum Rebuilt {
    Code(Diff),
    /// Each function's cycles before the step and after it, the most costly first.
    Cycles(Vec<(String, [Option<u64>; 2])>),
}

type Outcome = Result<Arc<Rebuilt>, Arc<str>>;
type Key = (RunKey, ProgramId, Vec<u16>, Option<StateId>, View);

/// An engine, and the program that it has open.
#[derive(Default)]
struct Bench {
    engine: Engine,
    program: Option<Arc<Program>>,
}

pub struct Rebuilder {
    store: Store,
    /// The second runs programs, which would keep the diffs waiting.
    benches: [Arc<Mutex<Bench>>; 2],
    results: std::sync::Mutex<LruCache<Key, Shared<BoxFuture<'static, Outcome>>>>,
}

impl Bench {
    /// The states before and after `step`. The start state has nothing before it.
    async fn replay(
        &mut self,
        store: &Store,
        step: &Step,
        (measure, format): (Measure, Option<Format>),
    ) -> anyhow::Result<(Option<Replayed>, Replayed)> {
        self.engine.stop_if_above(ENGINE_MIB).await;
        let program = match self.program.take().filter(|program| program.id == step.program) {
            Some(program) => program,
            None => Arc::new(store.program(step.program).await?),
        };
        let program = self.program.insert(program);
        if let Some(obstacle) = program.standing.obstacle().filter(|_| measure.runs_program()) {
            bail!("The program cannot run: {obstacle}");
        }
        ensure!(
            !measure.runs_program() || program.standing.reference().is_some(),
            "The program takes long, and no run has needed to run it to its end"
        );
        let mut replay = async |steps| {
            let replayed = self.engine.replay(program, steps, measure.clone(), format).await?;
            replayed.context("The step fails")
        };
        let (mut before, mut after) = (None, replay(step.earlier.clone()).await?);
        if let Some(last) = &step.last {
            let steps = vec![ReplayStep::to(&after.module), last.clone()];
            before = Some(std::mem::replace(&mut after, replay(steps).await?));
        }
        if let Some(expected) = step.expected.filter(|expected| *expected != after.module.state) {
            bail!(
                "Rebuilding gave the state {}; `phasemill show {expected}` records that",
                after.module.state
            );
        }
        Ok((before, after))
    }
}

async fn rebuild(bench: &Mutex<Bench>, store: &Store, step: Step, view: View) -> anyhow::Result<Rebuilt> {
    let plain = Measure::plain([], step.measure.limits);
    let (language, format) = match view {
        View::Ir => (Language::Ir, Format::Ll),
        View::C => (Language::C, Format::Source),
        View::Hot => {
            let measure = Measure { observe: [Observation::FunctionCycles].into(), ..step.measure.clone() };
            let (before, after) = bench.lock().await.replay(store, &step, (measure, None)).await?;
            let mut functions = BTreeMap::<_, [Option<u64>; 2]>::new();
            for (side, state) in [before, Some(after)].into_iter().enumerate() {
                let measured =
                    state.map(|state| state.measurements).transpose().context("The program fails")?;
                for (name, cycles) in measured.into_iter().filter_map(|state| state.function_cycles).flatten()
                {
                    functions.entry(name).or_default()[side] = Some(cycles);
                }
            }
            let mut functions = Vec::from_iter(functions);
            functions.sort_by_key(|(_, [before, after])| std::cmp::Reverse((*after, *before)));
            return Ok(Rebuilt::Cycles(functions));
        }
    };
    let (before, after) = bench.lock().await.replay(store, &step, (plain, Some(format))).await?;
    let text = |state: Replayed| String::from_utf8_lossy_owned(state.emitted.unwrap_or_default().into_vec());
    let compare = move || match before {
        Some(before) => Diff::between(language, &text(before), &text(after)),
        None => Diff::whole(&text(after)),
    };
    Ok(Rebuilt::Code(tokio::task::spawn_blocking(compare).await?))
}

impl Rebuilder {
    pub fn new(store: Store) -> Self {
        Self { store, benches: Default::default(), results: LruCache::new(RESULTS).into() }
    }

    /// `None` if it is not ready yet.
    pub async fn get(&self, step: Step, view: View) -> Option<Outcome> {
        let key = (step.run, step.program, step.actions.clone(), step.expected, view);
        let result = {
            let mut results = self.results.lock().expect("no holder panics");
            let result = results.get(&key).cloned().unwrap_or_else(|| self.start(step, view));
            results.insert(key.clone(), result.clone());
            result
        };
        let outcome = tokio::time::timeout(PATIENCE, result).await.ok()?;
        // The cause may have been this machine's, so whoever asks again gets another try.
        if outcome.is_err() {
            self.results.lock().expect("no holder panics").remove(&key);
        }
        Some(outcome)
    }

    fn start(&self, step: Step, view: View) -> Shared<BoxFuture<'static, Outcome>> {
        let (bench, store) = (self.benches[usize::from(view == View::Hot)].clone(), self.store.clone());
        let work = async move {
            let rebuilt = rebuild(&bench, &store, step, view).await;
            rebuilt.map(Arc::new).map_err(|error| format!("{error:#}").into())
        };
        // Dropping the handle stops the work.
        let (work, handle) = work.remote_handle();
        tokio::spawn(work);
        handle.boxed().shared()
    }
}
