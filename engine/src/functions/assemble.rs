//! Puts states together from what happened to each function, and runs those that are new.

use std::rc::Rc;

use phasemill_schema::config::Measure;
use phasemill_schema::id::StateId;
use phasemill_schema::observation::{Measurements, Size};
use phasemill_schema::outcome::{Patch, Report, Trace};
use rustc_hash::FxHashMap;

use super::bodies::{BodyId, Function, START};
use super::origins::{Leg, Origins};
use super::sweep::{Event, Kind};
use super::symbols::{Change, Symbol};
use super::workshop::Workshop;
use crate::counted::Counts;
use crate::features::Features;
use crate::identity::{Facet, mix, state_id};
use crate::measure;
use crate::watch::verdict;

/// A state, as its parts.
#[derive(Clone)]
pub struct Parts {
    bodies: Vec<BodyId>,
    hashes: Vec<u128>,
    globals: u128,
    /// The symbols that have been added or have changed.
    facets: FxHashMap<Symbol, Facet>,
    features: Features,
    /// The module's size and each function's, if they are observed.
    sizes: Option<(Size, Vec<Size>)>,
}

impl Parts {
    pub fn start(
        workshop: &Workshop,
        functions: &[Function],
        globals: u128,
        sizes: Option<(Size, Vec<Size>)>,
    ) -> Self {
        let mut features = Features::of_functions(workshop.module.functions().count());
        functions.iter().for_each(|function| features.add(&function[START].features));
        let hashes = functions.iter().map(|function| function[START].hash).collect();
        Self {
            bodies: vec![START; functions.len()],
            hashes,
            globals,
            facets: FxHashMap::default(),
            features,
            sizes,
        }
    }

    pub fn id(&self) -> StateId {
        state_id(self.globals, &self.hashes)
    }

    /// The body of the function at `place`, and its size if that is observed.
    pub fn of(&self, place: usize) -> (BodyId, Option<Size>) {
        (self.bodies[place], self.sizes.as_ref().map(|(_, each)| each[place]))
    }

    pub fn facets(&self) -> impl Iterator<Item = (Symbol, Facet)> {
        self.facets.iter().map(|(symbol, facet)| (*symbol, *facet))
    }

    pub fn bytes(&self) -> usize {
        let sizes = self.sizes.as_ref().map_or(0, |(_, each)| size_of_val(&each[..]));
        let facets = self.facets.capacity() * size_of::<(Symbol, Facet)>();
        size_of::<Self>() + size_of_val(&self.bodies[..]) + size_of_val(&self.hashes[..]) + sizes + facets
    }

    /// Returns `None` if the pass may have acted otherwise on the whole module.
    fn change(&mut self, workshop: &mut Workshop, change: Change) -> Option<()> {
        let (symbol, facet, blind) = match change {
            Change::Facet { symbol, facet, blind } => (symbol, facet, blind),
            Change::Declared(symbol) => (symbol, workshop.symbols[symbol].start, true),
            Change::Literal { term, bytes } => {
                self.globals = self.globals.wrapping_add(term);
                self.sizes.iter_mut().for_each(|(size, _)| size.data += bytes);
                return Some(());
            }
        };
        let global = &workshop.symbols[symbol];
        match self.facets.insert(symbol, facet).or((!global.added).then_some(global.start)) {
            Some(old) if blind && old != global.start && old != facet => return None,
            // Literals share sections, so their alignment shows as padding.
            Some(_) if self.sizes.is_some() && global.value.is_literal() => return None,
            Some(old) => self.globals = self.globals.wrapping_sub(workshop.hasher.term(global.fixed, old)),
            None => self.features.add(&Features::of_functions(1)),
        }
        self.globals = self.globals.wrapping_add(workshop.hasher.term(global.fixed, facet));
        Some(())
    }

    fn apply(&mut self, workshop: &mut Workshop, function: &Function, kind: &Kind) -> Option<()> {
        match *kind {
            Kind::Body(body) => {
                self.features.subtract(&function[self.bodies[function.place]].features);
                self.features.add(&function[body].features);
                (self.bodies[function.place], self.hashes[function.place]) = (body, function[body].hash);
            }
            Kind::Size(new) => {
                let (size, each) = self.sizes.as_mut()?;
                let old = std::mem::replace(&mut each[function.place], new);
                (size.text, size.data) = (size.text + new.text - old.text, size.data + new.data - old.data);
            }
            Kind::Change(change) => self.change(workshop, change)?,
            Kind::Patch(_) => {}
            Kind::Deferred => return None,
        }
        Some(())
    }
}

pub struct Assembler {
    pub origins: Origins,
    pub measure: Measure,
    /// By the bodies of the functions that run: states that differ only in dead code share one run.
    pub runs: FxHashMap<u128, Option<Counts>>,
}

impl Assembler {
    fn run(
        &self,
        workshop: &mut Workshop,
        functions: &[Function],
        parts: &Parts,
    ) -> anyhow::Result<Option<Counts>> {
        let changed = functions.iter().zip(&parts.bodies).filter(|(_, body)| **body != START);
        let Some((executor, _)) = &mut workshop.executor else { return Ok(None) };
        if changed.clone().any(|(function, body)| function.runs && function[*body].code.is_none()) {
            return Ok(None);
        }
        let choose = |place: usize| functions[place][parts.bodies[place]].code.as_ref();
        let run = verdict(executor.count(choose, self.measure.is_by_function()))?;
        // A function that was never called at the start stands in with its start body, so it must not run.
        let as_expected =
            |counts: &Counts| functions.iter().zip(&counts.ran).all(|(function, ran)| function.runs || !ran);
        Ok(run.ok().filter(as_expected))
    }

    fn measure(
        &mut self,
        workshop: &mut Workshop,
        functions: &[Function],
        parts: &Parts,
    ) -> anyhow::Result<Option<Measurements>> {
        let mut counts = None;
        if workshop.executor.is_some() {
            let live = functions.iter().zip(&parts.hashes).filter(|(function, _)| function.runs);
            let key = mix(&live.map(|(_, hash)| *hash).collect::<Vec<_>>());
            if !self.runs.contains_key(&key) {
                let run = self.run(workshop, functions, parts)?;
                self.runs.insert(key, run);
            }
            counts = self.runs[&key].as_ref();
            if counts.is_none() {
                return Ok(None);
            }
        }
        let costs = measure::costs(
            &self.measure,
            &parts.features,
            parts.sizes.as_ref().map(|(size, _)| *size),
            counts,
        );
        Ok(Some(measure::with_features(costs, &self.measure, &parts.features, counts)))
    }

    /// Adds an episode's states to `report`, and returns its trace unless it is left to the reference path.
    /// `events` have the place of their function, and are in the order of a whole-module pass.
    pub fn episode(
        &mut self,
        workshop: &mut Workshop,
        functions: &[Function],
        Leg { episode, from, .. }: &Leg,
        events: &[(usize, &Event)],
        report: &mut Report,
    ) -> anyhow::Result<Option<Trace>> {
        let (mut parts, mut trace) = (from.clone(), Trace::default());
        let mut events = events.iter().peekable();
        let (mut id, mut new) = (parts.id(), Report::default());
        let (past, origin) = (episode.past.len() as u16, episode.origin(id));
        for done in past..=past + episode.actions.len() as u16 {
            let mut changed = false;
            while let Some((place, event)) = events.next_if(|(_, event)| event.step < done) {
                if Rc::make_mut(&mut parts).apply(workshop, &functions[*place], &event.kind).is_none() {
                    return Ok(None);
                } else if let Kind::Patch(bytes) = &event.kind
                    && done > past
                {
                    trace.patches.push((
                        done - past,
                        Patch { function: Some(*place as u32), bytes: bytes.to_vec().into() },
                    ));
                }
                changed = true;
            }
            id = if changed { parts.id() } else { id };
            // A nondeterministic action may have gone another way than it did for this episode.
            if done == past && id != origin {
                return Ok(None);
            } else if !report.states.contains_key(&id) && !new.states.contains_key(&id) {
                let Some(measurements) = self.measure(workshop, functions, &parts)? else { return Ok(None) };
                new.states.insert(id, measurements);
            }
            trace.states.extend((done > past).then_some(id));
        }
        // An episode that takes its steps one at a time is likely to be back.
        if episode.actions.len() <= 1 {
            self.origins.remember(id, parts);
        }
        report.absorb(new);
        Ok(Some(trace))
    }
}
