//! The live module: puts a version of a function in its place, and runs a pass on it or measures it there.
//!
//! A pass has to run on the real function, so that self-calls and names are right. Other versions wait in an
//! archive. Every other function has a stub for a body, since no pass here reads it.

use anyhow::{anyhow, ensure};
use indexmap::IndexSet;
use phasemill_schema::action::{Action, CONSTPROP};
use phasemill_schema::activity::Stage;
use phasemill_schema::observation::Size;
use rustc_hash::FxBuildHasher;

use super::bodies::{Body, BodyId, EnvironmentId, Function, START, Step, Transition};
use super::inert::Traits;
use super::symbols::{Environment, Symbols};
use super::unvisited::Unvisited;
use crate::constprop;
use crate::counted::{self, Executor, Source};
use crate::features::Features;
use crate::identity::Hasher;
use crate::llvm::{Archive, Listing, Module, Passes, Pipeline, Value, Verifier};
use crate::patch;
use crate::size::Sizer;
use crate::watch::{Watch, verdict};

/// A pass gave two results for one body. Only the reference path can sort that out.
#[derive(Debug, thiserror::Error)]
#[error("a pass did not repeat itself")]
pub struct Diverged;

/// What the workshop's listing shows of the body that is being worked on.
#[derive(Clone, Copy, PartialEq)]
enum Listed {
    Nothing,
    /// All of it, but a pass has left its uses in some order. They are sorted only if another pass follows.
    Unsorted,
    Exactly,
}

/// The risk from which a pass is expected to change a body.
const LIKELY: u32 = 50;

#[derive(Clone, Copy, PartialEq)]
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
    archive: Archive,
    verifier: Verifier,
    /// It counts the bodies that have been in a function.
    clock: u64,
    listing: Listing,
    listed: Listed,
    spare: Listing,
    pub symbols: Symbols,
    pub module: Module,
}

impl Workshop {
    /// Also returns the globals' part of the module's id.
    pub fn new(module: Module, actions: &[Action], level: u8) -> (Self, u128) {
        let (mut hasher, passes) = (Hasher::new(&module), Passes::default());
        let placed = hasher.placed(&module);
        let globals = hasher.globals(&module, &placed);
        let symbols = Symbols::new(&module, &placed, &mut hasher, &passes);
        let workshop = Self {
            tools: actions.iter().map(|action| Tool::new(&passes, action)).collect(),
            hasher,
            environments: [Box::default()].into_iter().collect(),
            executor: None,
            sizer: Sizer::new(level),
            passes,
            archive: Archive::new(&symbols.attic),
            verifier: Verifier::default(),
            clock: 0,
            listing: Listing::default(),
            listed: Listed::Nothing,
            spare: Listing::default(),
            symbols,
            module,
        };
        (workshop, globals)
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
            packed: None,
            used_at: 0,
            unvisited: Box::default(),
            code: None,
        }
    }

    pub fn take_stock(&mut self, place: usize, value: Value) -> Function {
        self.listing.read(value);
        self.listing.number();
        let hash = self.hasher.body(&self.listing);
        let (bodies, by_hash, transitions, sizes, runs, seen, spare_bytes) = Default::default();
        let mut function = Function {
            value,
            place,
            bodies,
            by_hash,
            transitions,
            sizes,
            runs,
            seen,
            loaded: Some(START),
            spare_bytes,
        };
        function.add(self.describe(value, hash, None));
        if !self.hasher.saw_irregular() {
            self.pack(&mut function, START);
        }
        function
    }

    pub fn touch(&mut self, body: &mut Body) {
        self.clock += 1;
        body.used_at = self.clock;
    }

    /// Keeps the listed body, which is `body`.
    fn pack(&mut self, function: &mut Function, body: BodyId) {
        self.touch(&mut function[body]);
        self.archive.take_note(function.value, &self.listing);
        if function[body].packed.is_none() {
            function.keep(body, Some(self.archive.pack(&self.listing)));
        }
    }

    fn unpack(&mut self, function: &mut Function, body: BodyId) {
        self.archive.unpack(function[body].packed.as_ref().expect("it has been kept"), function.value);
        (function.loaded, self.listed) = (Some(body), Listed::Nothing);
    }

    /// Puts `body` in the function.
    fn load(&mut self, watch: &Watch, function: &mut Function, body: BodyId) -> anyhow::Result<()> {
        match function[body].packed {
            Some(_) if function.loaded == Some(body) => {}
            Some(_) => self.unpack(function, body),
            None => self.remake(watch, function, body)?,
        }
        self.touch(&mut function[body]);
        if self.listed == Listed::Unsorted {
            self.listing.sort_uses();
            self.listed = Listed::Nothing;
        }
        Ok(())
    }

    /// Lists the body that has just been loaded.
    fn list(&mut self, function: &Function) {
        if std::mem::replace(&mut self.listed, Listed::Exactly) != Listed::Exactly {
            self.listing.read(function.value);
        }
    }

    /// Loads a body whose IR has been freed, by repeating its steps from the nearest one that has not.
    fn remake(&mut self, watch: &Watch, function: &mut Function, body: BodyId) -> anyhow::Result<()> {
        let (mut steps, mut ancestor) = (Vec::new(), body);
        while let Some(origin) = function[ancestor].origin.filter(|_| function[ancestor].packed.is_none()) {
            steps.push((origin, ancestor));
            ancestor = origin.body;
        }
        for (step, expected) in steps.into_iter().rev() {
            let transition = self.apply(watch, function, step)?;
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
    ) -> anyhow::Result<Option<Transition>> {
        self.load(watch, function, step.body)?;
        let Tool { transform, deterministic, .. } = *self.tool(step.action);
        // A listing is the cheapest proof that nothing has changed, and wasted where something does.
        if !deterministic || transform == Transform::ConstProp || self.tool(step.action).risk() < LIKELY {
            self.list(function);
        }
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
        let body = match self.listed == Listed::Exactly && self.listing.is_identical(&self.spare) {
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
            Some(body) => function.loaded = Some(body),
            None => self.release(function),
        }
        let exact = exact && (deterministic || changes.is_empty());
        let changes = (!changes.is_empty()).then(|| changes.into());
        Ok(body.zip(patch).filter(|_| exact).map(|(body, patch)| Transition { body, changes, patch }))
    }

    /// Finds out which body a pass has left in the function. A new one is verified, described and compiled.
    fn identify(
        &mut self,
        watch: &Watch,
        function: &mut Function,
        step: Step,
        unvisited: &Unvisited,
    ) -> anyhow::Result<Option<BodyId>> {
        self.archive.forget();
        self.listing.number();
        let hash = self.hasher.body(&self.listing);
        let known = function.by_hash.get(&hash).copied();
        // Verifying moves the blocks, which numbers them anew.
        let unvisited = if known.is_none() { unvisited.after(&self.listing) } else { Box::default() };
        if known.is_none()
            && (self.hasher.saw_irregular()
                || !self.verifier.accepts(&self.module, function.value, &self.listing))
        {
            return Ok(None);
        }
        self.listed = Listed::Unsorted;
        if let Some(known) = known {
            self.pack(function, known);
            return Ok(Some(known));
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
        let body = function.add(body);
        self.pack(function, body);
        Ok(Some(body))
    }

    pub fn size(
        &mut self,
        watch: &Watch,
        function: &mut Function,
        body: BodyId,
        environment: EnvironmentId,
    ) -> anyhow::Result<Option<Size>> {
        self.load(watch, function, body)?;
        self.list(function);
        self.listing.number();
        watch.note(Stage::Build, 0);
        let (visible, environment) = (&function[body].visible, &self.environments[environment as usize]);
        self.symbols.enter(&self.module, visible, environment);
        let size = self.sizer.function(&self.module, function.value, &self.listing);
        self.symbols.leave(visible, environment, &mut Vec::new());
        self.listed = Listed::Nothing;
        Ok(verdict(size)?.ok())
    }

    /// Ends the work on `function`. Its body is taken apart while it is still in the cache, for the next one to use.
    /// Passes on other functions need it to stay a definition.
    pub fn release(&mut self, function: &mut Function) {
        if function.loaded.take().is_some() {
            self.archive.clear(function.value);
            function.value.append_block().append_jump();
        }
        self.listed = Listed::Nothing;
    }

    pub fn start_size(&mut self, watch: &Watch, function: &mut Function) -> anyhow::Result<Size> {
        let size = self.size(watch, function, START, 0)?;
        function.sizes.insert((START, 0), size);
        size.ok_or_else(|| anyhow!(Diverged))
    }
}
