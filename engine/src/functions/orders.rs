//! Searches for an order of passes for each function.
//!
//! A step on the whole module is kept only if it gains overall, though it nearly always helps some functions and
//! harms others. Here each function climbs alone, on the fast path's memo, and they share what they learn of the
//! actions. It reads no clock: work is counted in instructions that go through a pass.

use phasemill_schema::dice::Dice;
use phasemill_schema::observation::Observation;
use phasemill_schema::pipeline;
use phasemill_schema::program::Program;
use phasemill_schema::search::{Order, Ordered, Ordering};
use rustc_hash::FxHashMap;

use super::bodies::{BodyId, Function, START, Step};
use super::symbols::Change;
use super::workshop::Workshop;
use super::{is_entangled, keeping};
use crate::llvm::{Module, Value};
use crate::watch::Watch;

/// The work of a pass beside its body's instructions, and that of compiling, in passes.
const SETTING_UP: u64 = 30;
const COMPILING: u64 = 25;
/// The work of one turn, in passes over the module. An evaluation on whole modules takes about as long.
const TURN: u64 = 20;

const MOST_STEPS: usize = 40;
/// What each further step has to gain, or orders would drift and grow long.
const TOLL: f64 = 0.1;
/// After each so many tries with no gain, a function goes back to its best order or to none.
const PATIENCE: u32 = 200;
/// After this many, it is left alone.
const MOST_STALLED: u32 = 10 * PATIENCE;
/// The search ends when it holds this many, which bounds its memory.
const MOST_BODIES: usize = 250_000;

/// A sequence with no idle step, with the body after each.
#[derive(Clone, Default)]
struct Line {
    way: Vec<(u16, BodyId)>,
    cost: u64,
}

impl Line {
    fn end(&self) -> BodyId {
        self.way.last().map_or(START, |(_, body)| *body)
    }

    fn actions(&self) -> impl Iterator<Item = u16> {
        self.way.iter().map(|(action, _)| *action)
    }

    fn rank(&self) -> (u64, usize) {
        (self.cost, self.way.len())
    }

    fn go(&mut self, action: u16, body: BodyId) {
        match self.way.iter().position(|(_, known)| *known == body) {
            Some(place) => self.way.truncate(place + 1),
            None if body == START => self.way.clear(),
            None => self.way.push((action, body)),
        }
    }
}

struct Climber {
    name: String,
    root: Line,
    best: Line,
    current: Line,
    /// Tries since the last gain.
    stalled: u32,
}

#[derive(Clone, Copy, Default)]
struct Record {
    wins: f64,
    tries: f64,
}

pub struct Orders {
    functions: Vec<Function>,
    /// One for each of those.
    climbers: Vec<Climber>,
    /// The place of the one that is next.
    next: usize,
    choices: Vec<u16>,
    /// One for each of those.
    records: Vec<Record>,
    reward: Observation,
    dice: Dice,
    work: u64,
    workshop: Workshop,
}

/// Those that a pipeline can name, and whose bodies can be kept apart from the module.
fn eligible(workshop: &mut Workshop) -> Vec<(String, Function)> {
    let definitions = Vec::from_iter(workshop.module.definitions());
    let each = definitions.into_iter().enumerate().filter_map(|(place, value)| {
        let name = str::from_utf8(value.name()).ok().filter(|name| pipeline::can_name(name))?.to_owned();
        workshop.hasher.take_irregular();
        let function = (!value.blocks().any(Value::is_block_address_taken))
            .then(|| workshop.take_stock(place, value))?;
        (!workshop.hasher.take_irregular()).then_some((name, function))
    });
    each.collect()
}

impl Orders {
    /// There is none if the fast path cannot serve this program, or none of the choices.
    pub fn new(watch: &Watch, program: &Program, ordering: &Ordering) -> anyhow::Result<Option<Self>> {
        let module = Module::read(&program.module.bitcode)?;
        if is_entangled(&module) {
            return Ok(None);
        }
        let (mut workshop, _) = Workshop::new(module, &ordering.actions, ordering.level);
        let (names, functions): (Vec<_>, _) = eligible(&mut workshop).into_iter().unzip();
        let mut choices = ordering.choices.clone();
        choices.retain(|action| workshop.tools[usize::from(*action)].is_some());
        if choices.is_empty() {
            return Ok(None);
        }
        let record = |action| Record { wins: ordering.likely.contains(action).into(), tries: 0.0 };
        let (records, reward) = (choices.iter().map(record).collect(), ordering.reward);
        let (climbers, dice) = (Vec::new(), Dice::new(ordering.seed, "", 0));
        let mut orders =
            Self { functions, climbers, next: 0, choices, records, reward, dice, work: 0, workshop };

        let earlier: FxHashMap<_, _> =
            ordering.earlier.iter().map(|order| (&order.function, &order.actions[..])).collect();
        for (place, name) in names.into_iter().enumerate() {
            let Some(cost) = orders.cost(watch, place, START)? else { return Ok(None) };
            let (root, mut best) = (Line { way: Vec::new(), cost }, Line::default());
            for action in earlier.get(&name).copied().unwrap_or_default() {
                orders.take(watch, place, &mut best, *action)?;
            }
            let best =
                orders.cost(watch, place, best.end())?.map_or(root.clone(), |cost| Line { cost, ..best });
            orders.climbers.push(Climber { name, root, current: best.clone(), best, stalled: 0 });
            orders.workshop.release(&mut orders.functions[place]);
        }
        Ok(Some(orders))
    }

    fn instructions(&self, place: usize, body: BodyId) -> u64 {
        self.functions[place][body].features.ir_count()
    }

    fn cost(&mut self, watch: &Watch, place: usize, body: BodyId) -> anyhow::Result<Option<u64>> {
        let (instructions, function) = (self.instructions(place, body), &mut self.functions[place]);
        if self.reward == Observation::IrCount {
            return Ok(Some(instructions));
        } else if !function.sizes.contains_key(&(body, 0)) {
            self.work += COMPILING * (SETTING_UP + instructions);
            let size = self.workshop.size(watch, function, body, 0)?;
            function.sizes.insert((body, 0), size);
        }
        Ok(function.sizes[&(body, 0)].map(|size| size.text))
    }

    /// Adds a step to `line`, and says so, unless it is idle or fails. Nor may it bloat the body, or change what
    /// other functions see: without that, their gains add up exactly.
    fn take(&mut self, watch: &Watch, place: usize, line: &mut Line, action: u16) -> anyhow::Result<bool> {
        let (function, body) = (&mut self.functions[place], line.end());
        let step = Step { body, action, environment: 0 };
        self.work += 1;
        if !self.workshop.tool(action).needs.meet(function[body].traits) {
            return Ok(false);
        } else if !function.transitions.contains_key(&step) {
            self.work += SETTING_UP + function[body].features.ir_count();
            let transition = self.workshop.apply(watch, function, step)?;
            self.workshop.hasher.take_irregular();
            function.transitions.insert(step, transition);
        }
        let Some(known) = &function.transitions[&step] else { return Ok(false) };
        let mut changes = known.changes.iter().flat_map(|changes| changes.iter());
        let is_taken = known.body != body
            && function[known.body].features.ir_count() < 4 * function[START].features.ir_count() + 100
            && !changes.any(|change| matches!(change, Change::Facet { .. }));
        if is_taken {
            line.go(action, known.body);
        }
        Ok(is_taken)
    }

    /// Adds a step by the records, if one of a few picks acts. Returns its place among the choices.
    fn venture(&mut self, watch: &Watch, place: usize, line: &mut Line) -> anyhow::Result<Option<usize>> {
        for _ in 0..4 {
            let weights =
                self.records.iter().map(|Record { wins, tries }| ((wins + 0.15) / (tries + 30.0)).sqrt());
            let choice = self.dice.weighted(weights);
            self.records[choice].tries += 1.0;
            if self.take(watch, place, line, self.choices[choice])? {
                // One that changes something without a gain may still open the way for another.
                self.records[choice].wins += 0.01;
                return Ok(Some(choice));
            }
        }
        Ok(None)
    }

    /// A change to `parent`: how many of its steps stay, and what follows them. `None` is a new action.
    fn plan(&mut self, parent: &Line) -> (usize, Vec<Option<u16>>) {
        let Self { dice, climbers, .. } = self;
        let (end, at) = (parent.way.len(), dice.below(parent.way.len().max(1)));
        let (kept, most_new, donor, from) = match if end == 0 { 0 } else { dice.below(7) } {
            // It appends, and perhaps tidies up with its own end or that of another function's order.
            0 => (end, 4, parent, end),
            1 => (end, 2, parent, at.max(end.saturating_sub(8))),
            2 => {
                let other = &dice.pick(climbers).best;
                (end, dice.below(2), other, dice.below(other.way.len().max(1)))
            }
            // It inserts, replaces a step, replaces the end, or removes.
            3 => (at, 2, parent, at),
            4 => (at, 2, parent, at + 1),
            5 => (at, 6, parent, end),
            _ => (at, 0, parent, at + 1 + dice.below(3)),
        };
        let new = vec![None; if most_new == 0 { 0 } else { 1 + dice.below(most_new) }];
        (kept, new.into_iter().chain(donor.actions().skip(from).map(Some)).collect())
    }

    fn attempt(&mut self, watch: &Watch, place: usize) -> anyhow::Result<()> {
        let parent = self.climbers[place].current.clone();
        let (kept, plan) = self.plan(&parent);
        let mut line = Line { way: parent.way[..kept].to_vec(), cost: 0 };
        let (mut new, mut lowest) = (Vec::new(), parent.clone());
        for item in plan {
            match item {
                Some(action) => _ = self.take(watch, place, &mut line, action)?,
                None => new.extend(self.venture(watch, place, &mut line)?),
            }
            // This cost is known at every step.
            line.cost = self.instructions(place, line.end());
            if self.reward == Observation::IrCount && line.cost < lowest.cost {
                lowest = line.clone();
            }
        }
        line = if lowest.cost < parent.cost { lowest } else { line };
        let [before, after] = [&parent, &line].map(|line| self.instructions(place, line.end()));
        if after <= before + before / 7 + 3
            && line.way.len() <= MOST_STEPS
            && let Some(cost) = self.cost(watch, place, line.end())?
        {
            self.learn(place, Line { cost, ..line }, new);
        }
        let climber = &mut self.climbers[place];
        climber.stalled += 1;
        if climber.stalled.is_multiple_of(PATIENCE) {
            climber.current = self.dice.pick(&[&climber.root, &climber.best]).to_owned().clone();
        }
        Ok(())
    }

    /// `new` are the places of the choices that made `line` of the current one.
    fn learn(&mut self, place: usize, line: Line, mut new: Vec<usize>) {
        let Climber { best, current, stalled, .. } = &mut self.climbers[place];
        if line.cost < current.cost {
            new.retain(|choice| line.actions().any(|action| action == self.choices[*choice]));
            let worth = if line.cost < best.cost { 1.0 } else { 0.1 } / (new.len() as f64).sqrt();
            new.into_iter().for_each(|choice| self.records[choice].wins += worth);
        }
        *stalled = if line.cost < best.cost { 0 } else { *stalled };
        if line.rank() < best.rank() {
            *best = line.clone();
        }
        let tolled = |line: &Line| line.cost as f64 + TOLL * line.way.len() as f64;
        if tolled(&line) <= tolled(current) {
            *current = line;
        }
    }

    /// Searches on, and gives all that has been found.
    pub fn take_turn(&mut self, watch: &Watch) -> anyhow::Result<Ordered> {
        let sizes = Vec::from_iter(self.functions.iter().map(|function| function[START].features.ir_count()));
        let passes = TURN + if self.reward == Observation::IrCount { 0 } else { COMPILING };
        let end = self.work + passes * sizes.iter().map(|size| SETTING_UP + size).sum::<u64>();
        let is_left = |climber: &Climber| climber.stalled >= MOST_STALLED;
        let mut active = self.climbers.iter().filter(|climber| !is_left(climber)).count();
        while self.work < end && active > 0 {
            let place = self.next;
            self.next = (place + 1) % sizes.len();
            let (size, climber) = (sizes[place] as f64, &self.climbers[place]);
            let promise = size / (size + SETTING_UP as f64) / (1.0 + f64::from(climber.stalled / PATIENCE));
            if !is_left(climber) && self.dice.fraction() < promise {
                (0..4).try_for_each(|_| self.attempt(watch, place))?;
                self.workshop.release(&mut self.functions[place]);
                active -= usize::from(is_left(&self.climbers[place]));
            }
        }
        keeping::prune(&mut self.functions, keeping::KEPT_BYTES);

        let gainers = self.climbers.iter().filter(|climber| climber.best.cost < climber.root.cost);
        let order = |Climber { name, root, best, .. }: &Climber| Order {
            function: name.clone(),
            actions: best.actions().collect(),
            gain: root.cost - best.cost,
        };
        let bodies: usize = self.functions.iter().map(|function| function.bodies.len()).sum();
        Ok(Ordered {
            orders: gainers.map(order).collect(),
            is_lone: self.workshop.module.definitions().count() == 1,
            is_spent: active == 0 || bodies > MOST_BODIES,
        })
    }
}
