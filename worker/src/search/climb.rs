//! What `tune` tries next: a hill climb over a few good sequences, which learns which actions and which kinds
//! of change pay on this program.
//!
//! It reads no clock. The work of a change is counted in steps, since those before it are remembered.

use std::collections::HashSet;

use phasemill_schema::action::Space;
use phasemill_schema::dice::Dice;
use phasemill_schema::id::digest;
use phasemill_schema::job::Episode;

use super::aim::Aim;
use super::lab::Reached;

const MEMBERS: usize = 8;
/// After this many tries with no gain, the climb starts again from its root.
const PATIENCE: u32 = 800;
/// After this many climbs in a row that found nothing better, the rest of the budget is left unspent.
const MOST_FRUITLESS: u32 = 8;
/// What is left of a kind's record after each try. Appending pays at first, and other kinds later.
const MEMORY: f64 = 0.995;

/// The most steps of its own end that a sequence repeats.
const MOST_REPEATED: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Append,
    /// Appends some actions, and then the sequence's own end once more, to tidy up after them.
    Again,
    /// Appends many actions, then a stock pipeline, and then the sequence's own end. It leaves a local optimum.
    Shake,
    Insert,
    Replace,
    Remove,
    /// Goes on with the end of another sequence.
    Splice,
    /// Puts an opening, and at times some actions before it, in the place of all up to the first stock pipeline.
    Reopen,
}

const KINDS: [Kind; 8] = [
    Kind::Append,
    Kind::Again,
    Kind::Shake,
    Kind::Insert,
    Kind::Replace,
    Kind::Remove,
    Kind::Splice,
    Kind::Reopen,
];

#[derive(Clone, Copy, Default)]
struct Record {
    wins: f64,
    tries: f64,
}

/// A sequence to evaluate.
pub struct Move {
    pub episode: Episode,
    kind: Kind,
    /// The actions that it brings in.
    new: Vec<u16>,
    /// That of the sequence that it changes.
    cost: u64,
}

pub struct Climb {
    dice: Dice,
    choices: Vec<u16>,
    /// Those of the choices that are stock pipelines.
    pipelines: Vec<u16>,
    length: usize,
    pub aim: Aim,
    /// By action number, and by kind.
    actions: Vec<Record>,
    kinds: [Record; KINDS.len()],
    /// The actions that have yet to be appended alone, the next one last.
    untried: Vec<u16>,
    tried: HashSet<u128>,
    root: Reached,
    /// Those of this climb, the best first. No two cost the same.
    members: Vec<Reached>,
    /// The best of the earlier climbs.
    elders: Vec<Reached>,
    stalled: u32,
    fruitless: u32,
}

fn admit(members: &mut Vec<Reached>, new: Reached) {
    match members.binary_search_by_key(&new.cost, |member| member.cost) {
        Ok(place) if new.way.len() <= members[place].way.len() => members[place] = new,
        Ok(_) => {}
        Err(place) => members.insert(place, new),
    }
    members.truncate(MEMBERS);
}

impl Climb {
    pub fn new(dice: Dice, space: &Space, choices: Vec<u16>, length: usize, aim: Aim, root: Reached) -> Self {
        let mut untried = aim.likely.clone();
        let mut actions = vec![Record::default(); space.actions.len()];
        untried.iter().for_each(|action| actions[usize::from(*action)].wins = 1.0);
        untried.extend(choices.iter().filter(|action| actions[usize::from(**action)].wins == 0.0));
        untried.reverse();
        let (kinds, tried, elders, stalled, fruitless) = Default::default();
        let members = vec![root.clone()];
        let is_pipeline = |action: &u16| space.actions[usize::from(*action)].name.contains("<O");
        let pipelines = choices.iter().copied().filter(is_pipeline).collect();
        Self {
            dice,
            choices,
            pipelines,
            length,
            aim,
            actions,
            kinds,
            untried,
            tried,
            root,
            members,
            elders,
            stalled,
            fruitless,
        }
    }

    /// All the sequences that it holds, the best first.
    pub fn leaders(&self) -> Vec<&Reached> {
        let mut all: Vec<_> = self.members.iter().chain(&self.elders).collect();
        all.sort_by_key(|reached| reached.rank());
        all
    }

    pub fn best(&self) -> &Reached {
        self.leaders()[0]
    }

    pub fn is_spent(&self) -> bool {
        self.fruitless >= MOST_FRUITLESS || self.choices.is_empty()
    }

    /// Takes in a sequence that was found elsewhere, and favours its actions.
    pub fn adopt(&mut self, reached: Reached) {
        reached.way.iter().for_each(|stride| self.actions[usize::from(stride.action)].wins += 0.1);
        self.untried.clear();
        self.offer(reached);
    }

    pub fn offer(&mut self, reached: Reached) {
        if reached.way.len() <= self.length {
            admit(&mut self.members, reached);
        }
    }

    /// Goes on under another cost, from what that makes of the root.
    pub fn rescale(&mut self, root: Reached) {
        (self.members, self.elders, self.root) = (vec![root.clone()], Vec::new(), root);
        self.tried.clear();
        self.untried.clear();
        (self.stalled, self.fruitless) = (0, 0);
    }

    /// Drops a `leader` that went wrong at `step` (from 0), with that step's action and all else that has it.
    pub fn condemn(&mut self, leader: &Reached, step: usize) {
        let (action, state) = (leader.way[step].action, leader.way[step].state);
        self.choices.retain(|choice| *choice != action);
        self.pipelines.retain(|choice| *choice != action);
        self.untried.retain(|choice| *choice != action);
        self.aim.openings.retain(|opening| !opening.contains(&action));
        let root = &self.root.way;
        let is_sound = |reached: &Reached| {
            let mut own = reached.way.iter().filter(|stride| !root.contains(stride));
            reached.state != leader.state
                && own.all(|stride| stride.action != action && stride.state != state)
        };
        self.members.retain(is_sound);
        self.elders.retain(is_sound);
        admit(&mut self.members, self.root.clone());
    }

    /// `opening` in the place of the root's last step, which is its pipeline, and then `rest`.
    fn reopened(&self, opening: &[u16], rest: &[u16]) -> Episode {
        let kept = self.root.way.len().saturating_sub(1);
        let actions = opening.iter().chain(rest).copied().take(self.length.saturating_sub(kept));
        self.root.branch(kept, Vec::from_iter(actions))
    }

    /// What functions may get orders of their own after. One is the leader's way to its first stock pipeline.
    pub fn grounds(&self) -> Vec<Vec<u16>> {
        let kept = &self.root.actions()[..self.root.way.len().saturating_sub(1)];
        let mut grounds = Vec::from_iter(self.aim.grounds.iter().map(|ground| [kept, ground].concat()));
        let own = self.best().actions().into_iter().take_while(|action| !self.pipelines.contains(action));
        grounds.insert(2, own.collect());
        grounds
    }

    /// The actions that it still picks from.
    pub fn choices(&self) -> &[u16] {
        &self.choices
    }

    /// The sequences to try before any change.
    pub fn openings(&self) -> Vec<Episode> {
        self.aim.openings.iter().map(|opening| self.reopened(opening, &self.aim.sequel)).collect()
    }

    /// An action or a stock pipeline, by their records.
    fn favourite(&mut self, is_pipeline: bool) -> u16 {
        let weight = |action: &u16| {
            let Record { wins, tries } = self.actions[usize::from(*action)];
            (wins + 0.15) / (tries + 4.0)
        };
        let among = if is_pipeline { &self.pipelines } else { &self.choices };
        among[self.dice.weighted(among.iter().map(weight))]
    }

    /// From one to `most` of them.
    fn some_actions(&mut self, most: usize) -> Vec<u16> {
        (0..=self.dice.below(most)).map(|_| self.favourite(false)).collect()
    }

    fn change(&mut self) -> Move {
        let place = if self.dice.fraction() < 0.75 { 0 } else { self.dice.below(self.members.len()) };
        let parent = self.members[place].clone();
        let (own, end) = (parent.actions(), parent.way.len());
        let weights = self.kinds.iter().map(|Record { wins, tries }| (wins + 0.3) / (tries + 30.0));
        let weights = weights.take(KINDS.len() - usize::from(self.aim.openings.is_empty()));
        let kind = if end == 0 { Kind::Append } else { KINDS[self.dice.weighted(weights)] };
        let at = self.dice.below(end.max(1));
        let new = match kind {
            Kind::Append => self.some_actions(5),
            Kind::Again | Kind::Insert => self.some_actions(3),
            Kind::Shake => {
                let mut new = self.some_actions(10);
                new.extend((!self.pipelines.is_empty()).then(|| self.favourite(true)));
                new
            }
            Kind::Replace => self.some_actions(2),
            Kind::Reopen if self.dice.fraction() < 0.5 => self.some_actions(2),
            Kind::Remove | Kind::Splice | Kind::Reopen => Vec::new(),
        };
        let (kept, mut rest) = match kind {
            Kind::Append => (end, Vec::new()),
            Kind::Again | Kind::Shake => (end, own[at.max(end.saturating_sub(MOST_REPEATED))..].to_vec()),
            Kind::Insert => (at, own[at..].to_vec()),
            Kind::Replace => (at, own[at + 1..].to_vec()),
            Kind::Remove => (at, own[end.min(at + 1 + self.dice.below(3))..].to_vec()),
            Kind::Splice => {
                let others: Vec<_> = self.members.iter().chain(&self.elders).collect();
                let other = self.dice.pick(&others).actions();
                (at + 1, other[self.dice.below(other.len().max(1))..].to_vec())
            }
            Kind::Reopen => {
                let opening = [&new[..], &self.dice.pick(&self.aim.openings)[..]].concat();
                let opened = own.iter().position(|action| self.pipelines.contains(action));
                let episode = self.reopened(&opening, &own[opened.map_or(0, |place| place + 1)..]);
                return Move { episode, kind, new, cost: parent.cost };
            }
        };
        rest.splice(..0, new.iter().copied());
        rest.truncate(self.length.saturating_sub(kept));
        Move { episode: parent.branch(kept, rest), kind, new, cost: parent.cost }
    }

    pub fn propose(&mut self) -> Move {
        // The first changes come between these, or a small budget would never get to any.
        if self.dice.fraction() < 0.7
            && let Some(action) = self.untried.pop()
        {
            let best = &self.members[0];
            let episode = best.branch(best.way.len(), [action]);
            return Move { episode, kind: Kind::Append, new: vec![action], cost: best.cost };
        }
        // In a small space, everything may have been tried.
        for _ in 0..16 {
            let change = self.change();
            let actions = (0..).map_while(|step| change.episode.action(step)).map(u16::to_le_bytes);
            if self.tried.insert(digest(actions)) {
                return change;
            }
        }
        self.change()
    }

    /// The root and then up to 30 actions, all as likely as each other.
    pub fn guess(&mut self) -> Episode {
        let actions: Vec<_> = (0..=self.dice.below(30)).map(|_| *self.dice.pick(&self.choices)).collect();
        self.root.branch(self.root.way.len(), actions)
    }

    pub fn learn(&mut self, Move { episode, kind, new, cost }: Move, reached: Option<Reached>) {
        let leader = &self.members[0];
        let pays = |reached: &Reached| {
            let toll = self.aim.toll * reached.way.len().saturating_sub(leader.way.len()) as f64;
            reached.cost >= leader.cost || (reached.cost as f64) < leader.cost as f64 * (1.0 - toll)
        };
        let is_kept = reached.as_ref().is_some_and(pays);
        let won = f64::from(is_kept && reached.as_ref().is_some_and(|reached| reached.cost < cost));
        for action in new {
            let record = &mut self.actions[usize::from(action)];
            let acted = |reached: &Reached| {
                reached.way.iter().skip(episode.past.len()).any(|stride| stride.action == action)
            };
            match reached.as_ref().map(acted) {
                // One that changes something without a gain may still open the way for another.
                Some(true) => (record.wins, record.tries) = (record.wins + won + 0.05, record.tries + 1.0),
                Some(false) => record.tries += 2.0,
                // A failure costs two engines and their memo.
                None => record.tries += 50.0,
            }
        }
        for record in &mut self.kinds {
            *record = Record { wins: MEMORY * record.wins, tries: MEMORY * record.tries };
        }
        let record = &mut self.kinds[kind as usize];
        record.wins += won;
        record.tries += (episode.actions.len() as f64 + self.aim.measuring) / (3.0 + self.aim.measuring);

        let (overall, own) = (self.best().cost, self.members[0].cost);
        reached.into_iter().filter(|_| is_kept).for_each(|reached| self.offer(reached));
        self.stalled = if self.members[0].cost < own { 0 } else { self.stalled + 1 };
        self.fruitless = if self.members[0].cost < overall { 0 } else { self.fruitless };
        if self.stalled >= PATIENCE {
            let best = std::mem::replace(&mut self.members, vec![self.root.clone()]).swap_remove(0);
            admit(&mut self.elders, best);
            (self.stalled, self.fruitless) = (0, self.fruitless + 1);
        }
    }
}
