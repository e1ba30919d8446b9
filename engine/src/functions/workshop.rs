//! The live module: puts a version of a function in its place, and runs a pass on it or measures it there.
//!
//! A pass has to run on the real function, so that self-calls and names are right. Other versions wait in
//! holders. Copying a body costs about as much as a pass, so it is copied only if it is to be kept.

use anyhow::{anyhow, ensure};
use indexmap::IndexSet;
use phasemill_schema::action::{Action, CONSTPROP};
use phasemill_schema::activity::Stage;
use phasemill_schema::observation::Size;
use rustc_hash::FxBuildHasher;

use super::bodies::{Body, BodyId, EnvironmentId, Function, START, Step, Transition};
use super::inert::Traits;
use super::keeping::Usage;
use super::symbols::{Environment, Symbols};
use super::unvisited::Unvisited;
use crate::constprop;
use crate::counted::{self, Executor, Source};
use crate::features::Features;
use crate::identity::Hasher;
use crate::llvm::{Listing, Module, Passes, Pipeline, Value};
use crate::patch;
use crate::size::Sizer;
use crate::watch::{Watch, verdict};

/// A pass gave two results for one body. Only the reference path can sort that out.
#[derive(Debug, thiserror::Error)]
#[error("a pass did not repeat itself")]
pub struct Diverged;

/// Whether a body is worth keeping once it has to leave the function.
type Wanted<'a> = &'a dyn Fn(BodyId, &Body) -> bool;

#[derive(Clone, Copy)]
enum Transform {
    Llvm(Pipeline),
    ConstProp,
}

/// An action as it applies to one function.
pub struct Tool {
    transform: Transform,
    deterministic: bool,
    pub needs: Traits,
    runs: u32,
    changes: u32,
}

impl Tool {
    /// There is none for an action that is not one function pass.
    pub fn new(passes: &Passes, action: &Action) -> Option<Self> {
        let transform = match action.pipeline.as_str() {
            _ if !action.attributes.is_empty() => return None,
            CONSTPROP => Transform::ConstProp,
            text if super::inert::is_fast(action) => Transform::Llvm(passes.function_pipeline(text).ok()?),
            _ => return None,
        };
        let needs = Traits::needed_by(&action.pipeline);
        Some(Self { transform, deterministic: action.deterministic, needs, runs: 1, changes: 1 })
    }

    /// The percentage of its runs so far that have changed the body.
    pub fn risk(&self) -> u32 {
        (100 * u64::from(self.changes) / u64::from(self.runs)) as u32
    }
}

/// Fields are dropped in order, and those above `module` refer to it.
pub struct Workshop {
    pub tools: Vec<Option<Tool>>,
    pub hasher: Hasher,
    pub environments: IndexSet<Box<Environment>, FxBuildHasher>,
    pub executor: Option<(Executor, counted::Symbols)>,
    pub sizer: Sizer,
    passes: Passes,
    /// The version that is in the function being worked on.
    loaded: BodyId,
    /// Shows the loaded version, unless `stale`.
    listing: Listing,
    stale: bool,
    spare: Listing,
    pub symbols: Symbols,
    pub module: Module,
}

impl Workshop {
    pub fn new(
        module: Module,
        symbols: Symbols,
        hasher: Hasher,
        passes: Passes,
        actions: &[Action],
        level: u8,
    ) -> Self {
        Self {
            tools: actions.iter().map(|action| Tool::new(&passes, action)).collect(),
            hasher,
            environments: [Box::default()].into_iter().collect(),
            executor: None,
            sizer: Sizer::new(level),
            passes,
            loaded: START,
            listing: Listing::default(),
            stale: true,
            spare: Listing::default(),
            symbols,
            module,
        }
    }

    pub fn tool(&self, action: u16) -> &Tool {
        self.tools[usize::from(action)].as_ref().expect("only episodes of function passes get here")
    }

    /// Describes the listed body, which the hasher has just hashed.
    fn describe(&self, function: Value, hash: u128, origin: Option<Step>) -> Body {
        let features = Features::of_body(&self.module, &self.listing);
        Body {
            hash,
            traits: Traits::of(&self.listing),
            features,
            visible: self.symbols.visible(function, self.hasher.references()),
            origin,
            pinned: origin.is_none_or(|step| !self.tool(step.action).deterministic),
            holder: None,
            usage: Usage::default(),
            unvisited: Box::default(),
            code: None,
        }
    }

    pub fn take_stock(&mut self, place: usize, value: Value) -> Function {
        self.listing.read(value);
        self.listing.number();
        let hash = self.hasher.body(&self.listing);
        let (bodies, by_hash, transitions, sizes, runs, seen, held, held_bodies, held_instructions) =
            Default::default();
        let mut function = Function {
            value,
            place,
            bodies,
            by_hash,
            transitions,
            sizes,
            runs,
            seen,
            held,
            held_bodies,
            held_instructions,
        };
        function.add(self.describe(value, hash, None));
        function
    }

    fn new_holder(&self, function: &Function) -> Value {
        self.symbols.attic.declare_like(function.value, b"")
    }

    fn refresh(&mut self, function: &Function) {
        if std::mem::take(&mut self.stale) {
            self.listing.read(function.value);
        }
    }

    /// Empties the function. What it held is kept if it is `wanted` and there is no other copy.
    fn unload(&mut self, function: &mut Function, wanted: Wanted) {
        let body = &function[self.loaded];
        if body.holder.is_none() && (body.pinned || wanted(self.loaded, body)) {
            let holder = self.new_holder(function);
            function.value.move_body_to(holder);
            function.hold(self.loaded, holder);
        } else {
            function.value.erase_blocks();
        }
        self.stale = true;
    }

    /// Puts `body` in the function. With `keep`, another copy of it survives whatever happens there.
    fn load(
        &mut self,
        watch: &Watch,
        function: &mut Function,
        body: BodyId,
        keep: bool,
        wanted: Wanted,
    ) -> anyhow::Result<()> {
        let keep = keep || function[body].pinned;
        if self.loaded != body {
            match function[body].holder {
                None => self.remake(watch, function, body, wanted)?,
                Some(holder) => {
                    self.unload(function, wanted);
                    self.loaded = body;
                    if keep {
                        self.spare.read(holder);
                        self.spare.number();
                        self.spare.copy_into(function.value, |_| None);
                    } else {
                        holder.move_body_to(function.value);
                        holder.erase_global();
                        function[body].holder = None;
                    }
                }
            }
        }
        self.refresh(function);
        if keep && function[body].holder.is_none() {
            let holder = self.new_holder(function);
            self.listing.number();
            self.listing.copy_into(holder, |_| None);
            function.hold(body, holder);
            // The copy has joined the use lists of globals, which a listing shows.
            self.listing.read(function.value);
        }
        Ok(())
    }

    /// Loads a body whose IR has been freed, by repeating its steps from the nearest one that has not.
    fn remake(
        &mut self,
        watch: &Watch,
        function: &mut Function,
        body: BodyId,
        wanted: Wanted,
    ) -> anyhow::Result<()> {
        let (mut steps, mut ancestor) = (Vec::new(), body);
        while let Some(origin) = function[ancestor]
            .origin
            .filter(|_| function[ancestor].holder.is_none() && ancestor != self.loaded)
        {
            steps.push((origin, ancestor));
            ancestor = origin.body;
        }
        for (step, expected) in steps.into_iter().rev() {
            let keep = function[step.body].holder.is_some() || wanted(step.body, &function[step.body]);
            let transition = self.apply(watch, function, step, keep, wanted)?;
            ensure!(transition.is_some_and(|transition| transition.body == expected), Diverged);
        }
        Ok(())
    }

    /// Runs one pass. The result is `None` if only the reference path can say what happens.
    pub fn apply(
        &mut self,
        watch: &Watch,
        function: &mut Function,
        step: Step,
        keep: bool,
        wanted: Wanted,
    ) -> anyhow::Result<Option<Transition>> {
        self.load(watch, function, step.body, keep, wanted)?;
        let Tool { transform, deterministic, .. } = *self.tool(step.action);
        if !deterministic {
            self.listing.number();
        }
        let unvisited = Unvisited::before(function.value, &function[step.body].unvisited);

        watch.note(Stage::Pass, step.action);
        self.symbols.enter(
            &self.module,
            &function[step.body].visible,
            &self.environments[step.environment as usize],
        );
        let ran = match transform {
            Transform::Llvm(pipeline) => self.passes.run_on_function(pipeline, function.value).is_ok(),
            Transform::ConstProp => {
                constprop::run(&self.passes, function.value, &self.listing);
                true
            }
        };
        let mut changes = Vec::new();
        let exact = self.symbols.adopt(&self.module, &mut self.hasher, &mut changes) && ran;
        // What a pass says that it has changed cannot be trusted, so the listings are compared.
        self.spare.read(function.value);
        std::mem::swap(&mut self.listing, &mut self.spare);
        let body = match self.listing.is_identical(&self.spare) {
            true => Some(step.body),
            false => self.identify(watch, function, step, &unvisited)?,
        };
        let patch = match body.is_some_and(|body| body != step.body) && !deterministic {
            true => patch::describe(&self.spare, &self.listing).map(|bytes| Some(bytes.into())),
            false => Some(None),
        };
        self.symbols.leave(
            &function[step.body].visible,
            &self.environments[step.environment as usize],
            &mut changes,
        );

        let tool = self.tools[usize::from(step.action)].as_mut().expect("it has just run");
        (tool.runs, tool.changes) =
            (tool.runs.saturating_add(1), tool.changes.saturating_add((body != Some(step.body)).into()));
        match body {
            Some(body) => self.loaded = body,
            None => self.reset(function),
        }
        let exact = exact && (deterministic || changes.is_empty());
        let changes = (!changes.is_empty()).then(|| changes.into());
        Ok(body.zip(patch).filter(|_| exact).map(|(body, patch)| Transition { body, changes, patch }))
    }

    /// The verifier visits every use of the function that it checks, in every version of every caller. So
    /// the body is checked in a twin that has none.
    fn is_valid(&self, function: Value) -> bool {
        let twin = self.module.declare_like(function, b"");
        function.personality().into_iter().for_each(|routine| twin.set_personality(routine));
        function.move_body_to(twin);
        let valid = twin.is_valid_function();
        twin.move_body_to(function);
        twin.erase_global();
        valid
    }

    /// Finds out which body a pass has left in the function. A new one is verified, described and compiled.
    fn identify(
        &mut self,
        watch: &Watch,
        function: &mut Function,
        step: Step,
        unvisited: &Unvisited,
    ) -> anyhow::Result<Option<BodyId>> {
        self.listing.number();
        let hash = self.hasher.body(&self.listing);
        let known = function.by_hash.get(&hash).copied();
        // Verifying moves the blocks, which numbers them anew.
        let unvisited = if known.is_none() { unvisited.after(&self.listing) } else { Box::default() };
        if known.is_none() && (self.hasher.saw_irregular() || !self.is_valid(function.value)) {
            return Ok(None);
        }
        self.listing.sort_uses();
        self.stale = true;
        if known.is_some() {
            return Ok(known);
        }
        let mut body = Body { unvisited, ..self.describe(function.value, hash, Some(step)) };
        if let Some((executor, symbols)) = self.executor.as_mut().filter(|_| function.runs) {
            watch.note(Stage::Build, 0);
            let Function { place, value, .. } = *function;
            let source = Source {
                module: &self.module,
                symbols,
                place,
                function: value,
                listing: &self.listing,
                unvisited: &body.unvisited,
            };
            body.code = verdict(executor.add_body(source, &mut self.hasher))?.ok();
        }
        Ok(Some(function.add(body)))
    }

    pub fn size(
        &mut self,
        watch: &Watch,
        function: &mut Function,
        body: BodyId,
        environment: EnvironmentId,
        wanted: Wanted,
    ) -> anyhow::Result<Option<Size>> {
        self.load(watch, function, body, false, wanted)?;
        self.listing.number();
        watch.note(Stage::Build, 0);
        let (visible, environment) = (&function[body].visible, &self.environments[environment as usize]);
        self.symbols.enter(&self.module, visible, environment);
        let size = self.sizer.function(&self.module, function.value, &self.listing);
        self.symbols.leave(visible, environment, &mut Vec::new());
        self.stale = true;
        Ok(verdict(size)?.ok())
    }

    /// Discards what is in the function, and puts its start body back.
    fn reset(&mut self, function: &mut Function) {
        function.value.erase_blocks();
        let holder = function[START].holder.take().expect("the start body is pinned");
        holder.move_body_to(function.value);
        holder.erase_global();
        (self.loaded, self.stale) = (START, true);
    }

    /// Ends the work on `function`, which gets its start body back. Other passes need it to be a definition.
    pub fn release(&mut self, function: &mut Function, wanted: Wanted) {
        if self.loaded != START || function[START].holder.is_some() {
            self.unload(function, wanted);
            self.reset(function);
        }
        self.stale = true;
    }

    pub fn start_size(&mut self, watch: &Watch, function: &mut Function) -> anyhow::Result<Size> {
        let size = self.size(watch, function, START, 0, &|_, _| false)?;
        self.release(function, &|_, _| false);
        function.sizes.insert((START, 0), size);
        size.ok_or_else(|| anyhow!(Diverged))
    }
}
