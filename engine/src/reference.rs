//! The definition of a step: read the state's bitcode, run the action, verify, write.
//!
//! It is what one call of `opt -preserve-bc-uselistorder=false` does. Every step gets a new context and new
//! pass managers, so nothing but the bitcode carries over.

use std::borrow::Cow;

use anyhow::Context as _;
use phasemill_schema::action::Action;
use phasemill_schema::architecture::Architecture;
use phasemill_schema::id::StateId;
use phasemill_schema::outcome::{Failure, Patch, Status};
use phasemill_schema::pipeline::{Form, Pass};
use phasemill_schema::program::StartModule;

use crate::features::Features;
use crate::functions::{is_local, is_patchable};
use crate::identity::{Hasher, state_id};
use crate::llvm::{Context, Listing, Module, Names, Value};
use crate::transform::{self, Tools};
use crate::{only, patch};

#[derive(Clone)]
pub struct State {
    pub id: StateId,
    pub bitcode: Vec<u8>,
    pub features: Features,
    pub architecture: Architecture,
    /// The two parts of the id.
    globals: u128,
    bodies: Vec<u128>,
    names: Names,
}

pub fn verify(module: &Module) -> Result<(), Failure> {
    module.verify().map_err(|message| Failure::new(Status::InvalidIr, message))
}

impl State {
    /// `names` is what the states that follow from this one do with local names.
    pub fn read(bitcode: &[u8], names: Names) -> anyhow::Result<Self> {
        let module = Context::new(names).parse("state", bitcode).map_err(anyhow::Error::msg)?;
        Ok(Self::describe(&module, bitcode.to_vec(), names))
    }

    fn describe(module: &Module, bitcode: Vec<u8>, names: Names) -> Self {
        let mut hasher = Hasher::new(module);
        let mut features = Features::of_functions(module.functions().count());
        let mut listing = Listing::default();
        let bodies = module.definitions().map(|function| {
            listing.read(function);
            listing.number();
            features.add(&Features::of_body(module, &listing));
            hasher.body(&listing)
        });
        let bodies: Vec<_> = bodies.collect();
        let placed = hasher.placed(module);
        let (globals, architecture) = (hasher.globals(module, &placed), module.architecture());
        Self { id: state_id(globals, &bodies), bitcode, features, architecture, globals, bodies, names }
    }

    pub fn as_start(&self) -> StartModule {
        StartModule {
            bitcode: self.bitcode.clone().into(),
            state: self.id,
            ir_count: self.features.ir_count(),
        }
    }

    /// Only a module that passes the verifier becomes a state.
    fn next(&self, module: &Module) -> Result<Self, Failure> {
        verify(module)?;
        Ok(Self::describe(module, module.bitcode(), self.names))
    }

    pub fn module(&self) -> Result<Module, Failure> {
        self.module_with(self.names)
    }

    fn module_with(&self, names: Names) -> Result<Module, Failure> {
        let module = Context::new(names).parse("program", &self.bitcode);
        module.map_err(|message| Failure::new(Status::InvalidIr, message))
    }

    /// Runs one pass on the functions that `scope` admits.
    fn once(&self, tools: &mut Tools, pass: &Pass, scope: &[&str]) -> anyhow::Result<Self> {
        let module = self.module_with(if pass.reads_local_names() { Names::Discard } else { self.names })?;
        let hidden =
            if self.names == Names::Keep && !is_local(pass) { hide_arguments(&module) } else { Vec::new() };
        transform::run(tools, &module, pass, scope)?;
        name_arguments(&module, hidden);
        let next = self.next(&module)?;
        if next.id == self.id || is_local(pass) || !pass.is_stock() {
            return Ok(next);
        }
        // Module passes change some things that do not survive being read, such as the attributes of intrinsics.
        Ok(Self::describe(&next.module()?, next.bitcode, self.names))
    }

    /// Each pass in `forms` starts from bitcode, as a step does.
    fn follow(&self, tools: &mut Tools, forms: &[Form], scope: &[&str]) -> anyhow::Result<Self> {
        let mut state = Cow::Borrowed(self);
        let is_plain = |form: &Form| scope.is_empty() && only::is_plain(form);
        for group in forms.chunk_by(|one, other| is_plain(one) && is_plain(other)) {
            match &group[0] {
                form if is_plain(form) => {
                    let module = state.module()?;
                    only::run(&module, group)?;
                    state = Cow::Owned(state.next(&module)?);
                }
                Form::Pass(pass) => state = Cow::Owned(state.once(tools, pass, scope)?),
                Form::Only { function, body } => {
                    state = Cow::Owned(state.follow(tools, body, &[scope, &[function]].concat())?)
                }
                // Once a round has changed nothing, no later one would.
                Form::Repeat { rounds, body } | Form::Fixpoint { bound: rounds, body } => {
                    for _ in 0..*rounds {
                        let next = state.follow(tools, body, scope)?;
                        if next.id == state.id {
                            break;
                        }
                        state = Cow::Owned(next);
                    }
                }
            }
        }
        Ok(state.into_owned())
    }

    pub fn apply(&self, tools: &mut Tools, action: &Action) -> anyhow::Result<Self> {
        self.follow(tools, &forms(action)?, &[])
    }

    /// The patch that stands for any change that led to `next`.
    fn whole_patch(&self, next: &Self) -> Vec<Patch> {
        Vec::from_iter(
            (next.id != self.id).then(|| Patch { function: None, bytes: next.bitcode.clone().into() }),
        )
    }

    /// Applies a nondeterministic action, and gives the patches that [`Self::restore`] needs to repeat it.
    pub fn apply_and_record(&self, tools: &mut Tools, action: &Action) -> anyhow::Result<(Self, Vec<Patch>)> {
        let forms = forms(action)?;
        let ([Form::Pass(pass)], true) = (&forms[..], is_patchable(action)) else {
            let next = self.follow(tools, &forms, &[])?;
            let patches = self.whole_patch(&next);
            return Ok((next, patches));
        };
        let module = self.module()?;
        let before: Vec<_> = module.definitions().map(Listing::of).collect();
        transform::run(tools, &module, pass, &[])?;
        let next = self.next(&module)?;

        let functions =
            (0..).zip(module.definitions()).zip(&before).zip(self.bodies.iter().zip(&next.bodies));
        let patches =
            functions.filter(|(_, (old, new))| old != new).map(|(((place, function), before), _)| {
                // A patch makes new blocks, and so would lose the addresses of the old ones.
                let bytes = patch::describe(before, &Listing::of(function))?.into();
                (!function.blocks().any(Value::is_block_address_taken))
                    .then_some(Patch { function: Some(place), bytes })
            });
        let patches = (self.globals == next.globals).then(|| patches.collect()).flatten();
        let patches = patches.unwrap_or_else(|| self.whole_patch(&next));
        Ok((next, patches))
    }

    pub fn restore(&self, patches: &[Patch]) -> anyhow::Result<Self> {
        let module = self.module()?;
        for Patch { function, bytes } in patches {
            let Some(place) = function else { return Self::read(bytes, self.names) };
            let function = module
                .definitions()
                .nth(*place as usize)
                .context("a stored patch names a missing function")?;
            let spare = module.declare_like(function, b"");
            patch::apply(function, spare, bytes)?;
            spare.erase_global();
        }
        Ok(self.next(&module)?)
    }
}

/// A function's name, and those of its arguments.
type Signature = (Vec<u8>, Vec<Vec<u8>>);

/// Inlining writes the names of `noalias` arguments into metadata, which is part of a state.
fn hide_arguments(module: &Module) -> Vec<Signature> {
    let hide = |argument: Value| {
        let name = argument.name().to_vec();
        argument.set_name(b"");
        name
    };
    let signature = |function: Value| (function.name().to_vec(), function.arguments().map(hide).collect());
    module.definitions().map(signature).collect()
}

fn name_arguments(module: &Module, signatures: Vec<Signature>) {
    for (function, names) in signatures {
        let arguments = Vec::from_iter(module.function(&function).into_iter().flat_map(Value::arguments));
        if arguments.len() == names.len() {
            arguments.into_iter().zip(names).for_each(|(argument, name)| argument.set_name(&name));
        }
    }
}

fn forms(action: &Action) -> Result<Vec<Form>, Failure> {
    action.forms().map_err(|error| Failure::new(Status::PassCrash, error.to_string()))
}
