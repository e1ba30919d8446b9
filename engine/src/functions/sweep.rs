//! Takes every episode of a job through one function.
//!
//! Each episode follows remembered transitions until it needs one that is not known, and then waits on its
//! body. The body with the most episodes waiting is served first and to the end, so that episodes gather
//! before the bodies further on are used up.

use std::collections::BinaryHeap;
use std::rc::Rc;

use phasemill_schema::observation::Size;
use rustc_hash::FxHashMap;

use super::bodies::{BodyId, EnvironmentId, Function, Step};
use super::origins::Leg;
use super::symbols::{Change, Symbol};
use super::workshop::Workshop;
use crate::identity::Facet;
use crate::watch::Watch;

/// Something that happened to one function in one step (from 0) of one episode (by place in the job).
#[derive(Clone, PartialEq)]
pub struct Event {
    pub episode: u32,
    pub step: u16,
    pub kind: Kind,
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    Body(BodyId),
    Change(Change),
    Patch(Rc<[u8]>),
    Size(Size),
    /// The episode is left to the reference path.
    Deferred,
}

/// A facet, and when it was set: by step, and then by the place of the function whose pass set it.
#[derive(Clone, Copy)]
pub struct Write {
    pub time: (u16, usize),
    pub symbol: Symbol,
    pub facet: Facet,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Size(EnvironmentId),
    Pass(u16, EnvironmentId),
}

struct Cursor {
    /// How many steps it has taken.
    step: u16,
    body: BodyId,
    size: Option<Size>,
    /// Whether the size after the last step is still to be found.
    unmeasured: bool,
    /// What other functions' passes do to facets in this episode, and what this one's have, by time.
    writes: Vec<Write>,
}

pub struct Sweep<'a> {
    watch: &'a Watch,
    workshop: &'a mut Workshop,
    function: &'a mut Function,
    legs: &'a [Leg<'a>],
    cursors: Vec<Cursor>,
    waiting: FxHashMap<BodyId, Vec<(Need, u32)>>,
    /// By how many wait, and then newest first, which is the one still in the function. Bodies for which
    /// one episode waits are in `lone` instead, and are served at once, while they are still in the cache.
    queue: BinaryHeap<(usize, u32, BodyId)>,
    lone: Vec<BodyId>,
    clock: u32,
    events: Vec<Event>,
    scratch: Vec<(Symbol, Facet)>,
}

impl<'a> Sweep<'a> {
    /// `writes` has a list for each episode.
    pub fn run(
        watch: &'a Watch,
        workshop: &'a mut Workshop,
        function: &'a mut Function,
        legs: &'a [Leg<'a>],
        writes: Vec<Vec<Write>>,
    ) -> anyhow::Result<Vec<Event>> {
        let cursor = |(leg, writes): (&Leg, _)| {
            let (body, size) = leg.from.of(function.place);
            Cursor { step: leg.step, body, size, unmeasured: false, writes }
        };
        let cursors = legs.iter().zip(writes).map(cursor).collect();
        let (waiting, queue, lone, clock, events, scratch) = Default::default();
        let mut sweep =
            Self { watch, workshop, function, legs, cursors, waiting, queue, lone, clock, events, scratch };
        (0..legs.len() as u32).for_each(|episode| sweep.advance(episode));
        while let Some(body) = sweep.next_body() {
            while sweep.waiting.contains_key(&body) {
                sweep.serve(body)?;
            }
        }
        sweep.workshop.release(sweep.function);
        sweep.events.sort_by_key(|event| event.episode);
        Ok(sweep.events)
    }

    /// The facets that an episode's body sees just before `time`.
    fn environment(&mut self, episode: u32, time: (u16, usize)) -> EnvironmentId {
        let cursor = &self.cursors[episode as usize];
        if cursor.writes.first().is_none_or(|write| write.time >= time) {
            return 0;
        }
        let visible = &self.function[cursor.body].visible;
        let past = &cursor.writes[..cursor.writes.partition_point(|write| write.time < time)];
        let seen = past.iter().rev().filter(|write| visible.binary_search(&write.symbol).is_ok());
        self.scratch.clear();
        self.scratch.extend(seen.map(|write| (write.symbol, write.facet)));
        self.scratch.sort_by_key(|(symbol, _)| *symbol);
        self.scratch.dedup_by_key(|(symbol, _)| *symbol);
        self.scratch.retain(|(symbol, facet)| *facet != self.workshop.symbols[*symbol].start);
        let environments = &mut self.workshop.environments;
        let known = environments.get_index_of(&self.scratch[..]);
        known.unwrap_or_else(|| environments.insert_full(self.scratch[..].into()).0) as EnvironmentId
    }

    fn wait(&mut self, episode: u32, body: BodyId, need: Need) {
        let waiting = self.waiting.entry(body).or_default();
        waiting.push((need, episode));
        self.clock += 1;
        match waiting.len() {
            1 => self.lone.push(body),
            count => self.queue.push((count, self.clock, body)),
        }
    }

    fn next_body(&mut self) -> Option<BodyId> {
        let is_lone = |body: &BodyId| self.waiting.get(body).is_some_and(|waiting| waiting.len() == 1);
        std::iter::from_fn(|| self.lone.pop()).find(is_lone).or_else(|| Some(self.queue.pop()?.2))
    }

    /// Moves an episode on as far as what is known allows.
    fn advance(&mut self, episode: u32) {
        let place = self.function.place;
        loop {
            let Cursor { step, body, size, unmeasured, .. } = self.cursors[episode as usize];
            if unmeasured {
                let environment = self.environment(episode, (step, 0));
                let Some(&new) = self.function.sizes.get(&(body, environment)) else {
                    return self.wait(episode, body, Need::Size(environment));
                };
                if new != size {
                    self.events.push(Event {
                        episode,
                        step: step - 1,
                        kind: new.map_or(Kind::Deferred, Kind::Size),
                    });
                }
                if new.is_none() {
                    return;
                }
                self.cursors[episode as usize].size = new;
            }
            self.cursors[episode as usize].unmeasured = false;
            let Some(action) = self.legs[episode as usize].episode.action(step.into()) else {
                return self.workshop.touch(&mut self.function[body]);
            };
            if self.workshop.tool(action).needs.meet(self.function[body].traits) {
                let environment = self.environment(episode, (step, place));
                let Some(known) = self.function.transitions.get(&Step { body, action, environment }) else {
                    return self.wait(episode, body, Need::Pass(action, environment));
                };
                let mut record = |kind| self.events.push(Event { episode, step, kind });
                let Some(transition) = known else { return record(Kind::Deferred) };
                let cursor = &mut self.cursors[episode as usize];
                if transition.body != body {
                    record(Kind::Body(transition.body));
                    cursor.body = transition.body;
                }
                transition.patch.iter().for_each(|patch| record(Kind::Patch(patch.clone())));
                for &change in transition.changes.iter().flat_map(|changes| changes.iter()) {
                    record(Kind::Change(change));
                    if let Change::Facet { symbol, facet, .. } = change {
                        let position = cursor.writes.partition_point(|write| write.time <= (step, place));
                        cursor.writes.insert(position, Write { time: (step, place), symbol, facet });
                    }
                }
            }
            let cursor = &mut self.cursors[episode as usize];
            (cursor.step, cursor.unmeasured) = (step + 1, size.is_some());
        }
    }

    /// Meets one need of the episodes that wait on `body`.
    fn serve(&mut self, body: BodyId) -> anyhow::Result<()> {
        let mut others = self.waiting.remove(&body).unwrap_or_default();
        // Whatever is likeliest to change the body comes last, so that it need not be loaded again.
        let risk = |need: &Need| {
            if let Need::Pass(action, _) = need { 1 + self.workshop.tool(*action).risk() } else { 0 }
        };
        let Some(need) = others.iter().map(|(need, _)| *need).min_by_key(risk) else { return Ok(()) };
        let served: Vec<_> = others.extract_if(.., |(other, _)| *other == need).collect();
        if !others.is_empty() {
            self.waiting.insert(body, others);
        }

        match need {
            Need::Size(environment) => {
                let size = self.workshop.size(self.watch, self.function, body, environment)?;
                self.function.sizes.insert((body, environment), size);
            }
            Need::Pass(action, environment) => {
                let step = Step { body, action, environment };
                let transition = self.workshop.apply(self.watch, self.function, step)?;
                self.function.transitions.insert(step, transition);
            }
        }
        served.into_iter().for_each(|(_, episode)| self.advance(episode));
        Ok(())
    }
}
