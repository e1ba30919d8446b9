//! Rebuilds the IR or the source of each state of an episode, by one step from the state before, and checks it by its id.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, bail};
use phasemill_schema::config::{Measure, RunConfig};
use phasemill_schema::engine::{Format, ReplayStep, Replayed};
use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::program::{Program, Standing, StartModule};
use phasemill_services::store::{Recipe, RunEpisode, RunProgram, Store};
use phasemill_worker::{Engine, Refusal};
use rustc_hash::FxHashMap;

use crate::manifest::Options;

/// The most text and bitcode to remember.
const MEMO_BYTES: usize = 128 << 20;

pub struct Ir {
    pub text: Option<String>,
    /// There is none if it was not asked for, or if the language cannot express the state.
    pub source: Option<String>,
    pub module: StartModule,
}

#[derive(Default)]
struct Memo {
    states: FxHashMap<StateId, Rc<Ir>>,
    bytes: usize,
}

/// Serves one program, with as many episodes under way as there are engines.
pub struct Rebuilder<'a> {
    store: &'a Store,
    builder: Builder<'a>,
    program: &'a RunProgram,
    start: Rc<Ir>,
    idle: RefCell<Vec<&'a mut Engine>>,
    memo: RefCell<Memo>,
}

pub fn as_program(module: StartModule) -> Arc<Program> {
    let id = ProgramId(module.state.0);
    Arc::new(Program { id, module, inputs: Default::default(), standing: Standing::Untried })
}

/// Builds states of one program.
pub struct Builder<'a> {
    pub config: &'a RunConfig,
    pub options: &'a Options,
    pub program: Arc<Program>,
}

impl Builder<'_> {
    /// The state that `steps` lead to from the start of `from`.
    pub async fn build(
        &self,
        engine: &mut Engine,
        from: &Arc<Program>,
        steps: Vec<ReplayStep>,
    ) -> anyhow::Result<Ir> {
        let measure = || Measure::plain([], self.config.measure.limits);
        let text = |replayed: &mut Replayed| {
            replayed.emitted.take().map(|bytes| String::from_utf8(bytes.into_vec())).transpose()
        };
        // An engine keeps local names only when it has something to write, and the source needs them.
        let has_ir = self.options.ir || self.options.best;
        let format = Some(if has_ir { Format::Ll } else { Format::Bc });
        let mut replayed = engine.replay(from, steps, measure(), format).await??;
        let mut source = None;
        if self.options.source {
            // The source takes the names of structs from the program's own start.
            let steps = vec![ReplayStep::to(&replayed.module)];
            match engine.replay(&self.program, steps, measure(), Some(Format::Source)).await {
                Ok(written) => source = text(&mut written?)?,
                Err(error) => _ = error.downcast::<Refusal>()?,
            }
        }
        Ok(Ir { text: if has_ir { text(&mut replayed)? } else { None }, source, module: replayed.module })
    }

    /// A step that takes a profile has to run the program, and so needs all of it.
    async fn step(&self, engine: &mut Engine, before: &Ir, step: &ReplayStep) -> anyhow::Result<Ir> {
        match step {
            ReplayStep::Apply(action) if action.needs_profile() => {
                self.build(engine, &self.program, vec![ReplayStep::to(&before.module), step.clone()]).await
            }
            _ => self.build(engine, &as_program(before.module.clone()), vec![step.clone()]).await,
        }
    }
}

impl<'a> Rebuilder<'a> {
    pub async fn new(
        store: &'a Store,
        (config, options): (&'a RunConfig, &'a Options),
        (program, content): (&'a RunProgram, Program),
        engines: &'a mut [Engine],
    ) -> anyhow::Result<Self> {
        let builder = Builder { config, options, program: Arc::new(content) };
        let start = Rc::new(builder.build(&mut engines[0], &builder.program, Vec::new()).await?);
        anyhow::ensure!(start.module.state == program.start_state, "the start state has another id now");
        let idle = RefCell::new(engines.iter_mut().collect());
        Ok(Self { store, builder, program, start, idle, memo: RefCell::default() })
    }

    fn remember(&self, ir: Rc<Ir>) -> Rc<Ir> {
        let mut memo = self.memo.borrow_mut();
        if memo.bytes > MEMO_BYTES {
            *memo = Memo::default();
        }
        memo.bytes +=
            ir.text.iter().chain(&ir.source).map(String::len).sum::<usize>() + ir.module.bitcode.len();
        memo.states.entry(ir.module.state).or_insert(ir).clone()
    }

    /// The start state, and then the state after each step that succeeded.
    pub async fn episode(
        &self,
        RunEpisode { episode, trace, .. }: &RunEpisode,
    ) -> anyhow::Result<Vec<Rc<Ir>>> {
        let engine = self.idle.borrow_mut().pop().context("every engine is busy")?;
        let actions = &self.builder.config.space.actions;
        let steps = ReplayStep::along(actions, &episode.actions, &trace.patches);
        let mut path = vec![self.start.clone()];
        for (taken, (&id, step)) in (1..).zip(trace.states.iter().zip(&steps)) {
            let before = &path[taken - 1];
            let known = [before, &self.start].into_iter().find(|ir| ir.module.state == id).cloned();
            if let Some(known) = known.or_else(|| self.memo.borrow().states.get(&id).cloned()) {
                path.push(known);
                continue;
            }
            let place = || format!("step {taken} of episode {}", episode.number);
            let built = self.builder.step(engine, before, step).await.map(Rc::new);
            let built = built.with_context(|| format!("cannot rebuild {}", place()))?;
            let actual = built.module.state;
            if actual != id {
                let names =
                    episode.actions[..taken].iter().map(|number| actions[usize::from(*number)].name.clone());
                let recipe = Recipe {
                    program_name: self.program.name.clone(),
                    program: self.program.id,
                    actions: names.collect(),
                    steps: steps[..taken].to_vec(),
                    limits: self.builder.config.measure.limits,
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
