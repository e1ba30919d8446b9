//! Rebuilds the IR of each state of an episode, by one step from the state before, and checks it by its id.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, bail};
use phasemill_schema::config::{Measure, RunConfig};
use phasemill_schema::engine::{Format, ReplayStep};
use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::program::{Program, Standing, StartModule};
use phasemill_services::store::{Recipe, RunEpisode, RunProgram, Store};
use phasemill_worker::Engine;
use rustc_hash::FxHashMap;

/// The most text and bitcode to remember.
const MEMO_BYTES: usize = 128 << 20;

pub struct Ir {
    pub text: String,
    /// The state as a program, which is how an engine starts from it.
    start: Arc<Program>,
}

#[derive(Default)]
struct Memo {
    states: FxHashMap<StateId, Rc<Ir>>,
    bytes: usize,
}

/// Serves one program, with as many episodes under way as there are engines.
pub struct Rebuilder<'a> {
    store: &'a Store,
    config: &'a RunConfig,
    program: &'a RunProgram,
    start: Rc<Ir>,
    idle: RefCell<Vec<&'a mut Engine>>,
    memo: RefCell<Memo>,
}

pub fn as_program(module: StartModule) -> Arc<Program> {
    let id = ProgramId(module.state.0);
    Arc::new(Program { id, module, inputs: Default::default(), standing: Standing::Untried })
}

async fn build(
    engine: &mut Engine,
    config: &RunConfig,
    from: &Arc<Program>,
    step: Option<ReplayStep>,
) -> anyhow::Result<Rc<Ir>> {
    let measure = Measure::plain([], config.measure.limits);
    let replayed = engine.replay(from, Vec::from_iter(step), measure, Some(Format::Ll)).await??;
    let text = String::from_utf8(replayed.emitted.unwrap_or_default().into_vec())?;
    Ok(Rc::new(Ir { text, start: as_program(replayed.module) }))
}

impl<'a> Rebuilder<'a> {
    pub async fn new(
        store: &'a Store,
        config: &'a RunConfig,
        (program, module): (&'a RunProgram, StartModule),
        engines: &'a mut [Engine],
    ) -> anyhow::Result<Self> {
        let start = build(&mut engines[0], config, &as_program(module), None).await?;
        anyhow::ensure!(
            start.start.module.state == program.start_state,
            "the start state has another id now"
        );
        let idle = RefCell::new(engines.iter_mut().collect());
        Ok(Self { store, config, program, start, idle, memo: RefCell::default() })
    }

    fn remember(&self, ir: Rc<Ir>) -> Rc<Ir> {
        let mut memo = self.memo.borrow_mut();
        if memo.bytes > MEMO_BYTES {
            *memo = Memo::default();
        }
        memo.bytes += ir.text.len() + ir.start.module.bitcode.len();
        memo.states.entry(ir.start.module.state).or_insert(ir).clone()
    }

    /// The start state, and then the state after each step that succeeded.
    pub async fn episode(
        &self,
        RunEpisode { episode, trace, .. }: &RunEpisode,
    ) -> anyhow::Result<Vec<Rc<Ir>>> {
        let engine = self.idle.borrow_mut().pop().context("every engine is busy")?;
        let actions = &self.config.space.actions;
        let steps = ReplayStep::along(actions, &episode.actions, &trace.patches);
        let mut path = vec![self.start.clone()];
        for (taken, (&id, step)) in (1..).zip(trace.states.iter().zip(&steps)) {
            let before = &path[taken - 1];
            let known = [before, &self.start].into_iter().find(|ir| ir.start.module.state == id).cloned();
            if let Some(known) = known.or_else(|| self.memo.borrow().states.get(&id).cloned()) {
                path.push(known);
                continue;
            }
            let place = || format!("step {taken} of episode {}", episode.number);
            let built = build(engine, self.config, &before.start, Some(step.clone())).await;
            let built = built.with_context(|| format!("cannot rebuild {}", place()))?;
            let actual = built.start.module.state;
            if actual != id {
                let names =
                    episode.actions[..taken].iter().map(|number| actions[usize::from(*number)].name.clone());
                let recipe = Recipe {
                    program_name: self.program.name.clone(),
                    program: self.program.id,
                    actions: names.collect(),
                    steps: steps[..taken].to_vec(),
                    limits: self.config.measure.limits,
                };
                self.store.record_mismatch(&recipe, id, actual).await?;
                bail!("rebuilding {} gave the state {actual} and not {id}, which is now a finding", place());
            }
            path.push(self.remember(built));
        }
        self.idle.borrow_mut().push(engine);
        Ok(path)
    }
}
