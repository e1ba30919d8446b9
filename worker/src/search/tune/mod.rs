//! One round of `tune` on one program: climb from the baseline, shorten the best sequence, and confirm it.
//!
//! Wrong code tends to be small and fast, so a climb that met some would build on it. Where the cost does not
//! run the program, the leader is therefore run now and then, and not just at the end.

mod by_function;

use std::collections::{HashMap, HashSet};

use phasemill_schema::dice::Dice;
use phasemill_schema::id::StateId;
use phasemill_schema::job::Episode;
use phasemill_schema::observation::Observation;
use phasemill_schema::program::Program;
use phasemill_schema::search::{Budget, MAX_EVALUATIONS, Order, Tuned, Tuning};
use phasemill_services::store::Round;

use super::aim::Aim;
use super::climb::Climb;
use super::lab::{Lab, Reached};
use crate::Engine;

/// The share of the budget between two runs of the leader.
const CHECK_EVERY: f64 = 0.125;
/// The share of the budget after which no further opening is tried.
const OPENING: f64 = 0.15;
/// The share of the budget after which functions get orders of their own.
const UNIFORM: f64 = 0.35;
/// How many sequences are timed again, since the fastest of many timings is partly luck.
const FINALISTS: usize = 3;

struct Tuner<'a, 'b> {
    lab: &'a mut Lab<'b>,
    /// For checks and confirmation.
    second: Engine,
    tuning: &'a Tuning,
    round: &'a Round,
    reward: Observation,
    /// What the lab's engine had used before this round.
    seconds_before: f64,
    /// States that behave as they should on every input that is not held out.
    sound: HashSet<StateId>,
    /// What each of the program's own steps was made of.
    own: HashMap<u16, Vec<Order>>,
}

impl Tuner<'_, '_> {
    fn evaluations(&self) -> u64 {
        self.round.earlier.as_ref().map_or(0, |earlier| earlier.evaluations) + self.lab.count
    }

    fn seconds(&mut self) -> f64 {
        let own = self.lab.engine.cpu_seconds() - self.seconds_before + self.second.cpu_seconds();
        self.round.earlier.as_ref().map_or(0.0, |earlier| earlier.cpu_seconds) + own
    }

    /// The share of the budget that is gone.
    fn spent(&mut self) -> f64 {
        let evaluations = self.evaluations() as f64;
        match self.tuning.budget {
            Budget::Evaluations(most) => evaluations / f64::from(most),
            Budget::Seconds(most) => (self.seconds() / most).max(evaluations / f64::from(MAX_EVALUATIONS)),
        }
    }

    fn is_last(&self) -> bool {
        self.round.earlier.is_some() || self.tuning.share == 0
    }

    fn can_run(&self) -> bool {
        self.lab.program.standing.reference().is_some()
    }

    async fn whole(&mut self, actions: &[u16], cost: Observation) -> anyhow::Result<Option<Reached>> {
        self.lab.end(&Episode::from_start(0, actions.to_vec()), cost).await
    }

    /// Runs it on each input that is not held out, and that measuring the reward has not run it on.
    async fn behaves(&mut self, actions: &[u16]) -> anyhow::Result<bool> {
        let own = (self.can_run() && !self.reward.runs_program()).then(|| self.lab.program.clone());
        let others = self.round.inputs.iter().filter(|input| !input.held_out).map(|input| &input.program);
        for input in own.iter().chain(others) {
            if self.lab.aside(&mut self.second, input, actions, Observation::Executed).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn if_sound(&mut self, reached: Option<Reached>) -> anyhow::Result<Option<Reached>> {
        let Some(reached) = reached else { return Ok(None) };
        if !self.sound.contains(&reached.state) && !self.behaves(&reached.actions()).await? {
            return Ok(None);
        }
        self.sound.insert(reached.state);
        Ok(Some(reached))
    }

    /// Takes wrong leaders out of `climb`, each with the action that broke it, until one is right.
    async fn weed(&mut self, climb: &mut Climb) -> anyhow::Result<Reached> {
        loop {
            let leader = climb.best().clone();
            if let Some(leader) = self.if_sound(Some(leader.clone())).await? {
                return Ok(leader);
            }
            let (actions, mut wrong) = (leader.actions(), leader.way.len());
            let known = leader.way.iter().rposition(|stride| self.sound.contains(&stride.state));
            let mut right = known.map_or(0, |place| place + 1);
            while right + 1 < wrong {
                let middle = right.midpoint(wrong);
                *(if self.behaves(&actions[..middle]).await? { &mut right } else { &mut wrong }) = middle;
            }
            climb.condemn(&leader, wrong - 1);
        }
    }

    async fn open(&mut self, climb: &mut Climb) -> anyhow::Result<()> {
        for opening in climb.openings() {
            if self.spent() < OPENING {
                self.lab
                    .end(&opening, self.reward)
                    .await?
                    .into_iter()
                    .for_each(|reached| climb.offer(reached));
            }
        }
        Ok(())
    }

    async fn climb(&mut self, climb: &mut Climb, cost: Observation, until: f64) -> anyhow::Result<Reached> {
        let mut next_check = self.spent() + CHECK_EVERY;
        while let spent = self.spent()
            && spent < until
            && !climb.is_spent()
        {
            if spent >= next_check {
                self.weed(climb).await?;
                next_check = self.spent() + CHECK_EVERY;
            } else if self.tuning.random {
                self.lab
                    .end(&climb.guess(), cost)
                    .await?
                    .into_iter()
                    .for_each(|reached| climb.offer(reached));
            } else {
                let change = climb.propose();
                let reached = self.lab.end(&change.episode, cost).await?;
                climb.learn(change, reached);
            }
        }
        self.weed(climb).await
    }

    /// Leaves out the steps that the cost can do without, at first several at a time. It goes from the end, where
    /// that is cheapest to learn.
    async fn minimise(&mut self, leader: Reached, cost: Observation, until: f64) -> anyhow::Result<Reached> {
        let (mut best, mut width) = (leader.clone(), (leader.way.len() / 8).max(1));
        loop {
            let length = best.way.len();
            for step in (0..length).step_by(width).rev() {
                if step < best.way.len() && self.spent() < until {
                    let rest = Vec::from_iter(best.actions().into_iter().skip(step + width));
                    let shorter = self.lab.end(&best.branch(step, rest), cost).await?;
                    best = shorter.filter(|shorter| shorter.cost <= best.cost).unwrap_or(best);
                }
            }
            if width == 1 && best.way.len() == length {
                break;
            }
            width = width.div_ceil(2);
        }
        Ok(self.if_sound(Some(best)).await?.unwrap_or(leader))
    }

    /// Evaluates it in an engine that has seen nothing else.
    async fn afresh(&mut self, actions: &[u16]) -> anyhow::Result<Option<Reached>> {
        self.second.stop().await;
        let program = self.lab.program.clone();
        self.lab.aside(&mut self.second, &program, actions, self.reward).await
    }

    /// The sum of its costs on the other inputs, if it is right on them all.
    async fn elsewhere(&mut self, actions: &[u16]) -> anyhow::Result<Option<u64>> {
        let (round, is_dynamic, mut sum) = (self.round, self.reward.runs_program(), 0);
        let cost = if is_dynamic { self.reward } else { Observation::Executed };
        for input in round.inputs.iter().filter(|input| input.held_out || is_dynamic) {
            let reached = self.lab.aside(&mut self.second, &input.program, actions, cost).await?;
            let Some(reached) = reached else { return Ok(None) };
            sum += if is_dynamic { reached.cost } else { 0 };
        }
        Ok(Some(sum))
    }

    /// The first of `finalists` that comes out the same again, beats `root`, and stays within `bar` on other inputs.
    async fn confirm(
        &mut self,
        finalists: Vec<Reached>,
        root: &Reached,
        bar: u64,
    ) -> anyhow::Result<Option<Reached>> {
        for finalist in finalists.into_iter().filter(|finalist| finalist.state != root.state) {
            let again = self.afresh(&finalist.actions()).await?;
            let again = again.filter(|again| again.state == finalist.state && again.rank() < root.rank());
            if let Some(again) = self.if_sound(again).await?
                && self.elsewhere(&again.actions()).await?.is_some_and(|sum| sum <= bar)
            {
                return Ok(Some(again));
            }
        }
        Ok(None)
    }

    /// Tries what this program and others have won with, alone and one after the other.
    async fn borrow(
        &mut self,
        climb: &mut Climb,
        guide: Observation,
        until: f64,
        tuned: &mut Tuned,
    ) -> anyhow::Result<Option<Reached>> {
        let Some(earlier) = &self.round.earlier else { return Ok(None) };
        let own = self.whole(&earlier.actions, guide).await?;
        own.iter().for_each(|own| climb.adopt(own.clone()));
        for actions in &self.round.shared {
            let mut reached = None;
            if self.spent() < until {
                reached = self.whole(actions, self.reward).await?;
                reached = self.if_sound(reached).await?;
            }
            tuned.shared_costs.push(reached.as_ref().map(|reached| reached.cost));
            if reached.is_some() && guide != self.reward {
                reached = self.whole(actions, guide).await?;
            }
            reached.into_iter().for_each(|reached| climb.adopt(reached));
        }
        for actions in &self.round.shared {
            if self.spent() < until {
                let best = climb.best();
                let reached = self.lab.end(&best.branch(best.way.len(), &actions[..]), guide).await?;
                reached.into_iter().for_each(|reached| climb.offer(reached));
            }
        }
        Ok(own)
    }

    /// Times those that lead by `est-cycles`, and climbs on by time. Returns the fastest few, the fastest first.
    async fn race(&mut self, climb: &mut Climb, root: &Reached, until: f64) -> anyhow::Result<Vec<Reached>> {
        let earlier = self.round.earlier.iter().map(|earlier| earlier.actions.clone());
        let entrants: Vec<_> = earlier.chain(climb.leaders().into_iter().map(Reached::actions)).collect();
        climb.rescale(root.clone());
        for (place, actions) in entrants.iter().enumerate() {
            if *actions != root.actions() && (place == 0 || self.spent() < until) {
                self.whole(actions, self.reward).await?.into_iter().for_each(|reached| climb.offer(reached));
            }
        }
        self.climb(climb, self.reward, until).await?;
        let leaders: Vec<_> = climb.leaders().into_iter().take(FINALISTS).cloned().collect();
        let mut finalists = Vec::new();
        for leader in leaders.into_iter().filter(|leader| leader.cost < root.cost) {
            finalists.extend(self.afresh(&leader.actions()).await?);
        }
        finalists.sort_by_key(Reached::rank);
        Ok(finalists)
    }

    /// The shares of the budget at which climbing and shortening end. The rest is for what follows.
    fn schedule(&self) -> (f64, f64) {
        let (climbing, shortening) = match (self.is_last(), self.tuning.by_function) {
            (false, false) => (0.5, 0.56),
            (false, true) => (0.22, 0.25),
            (true, false) => (0.9, 0.97),
            (true, true) => (0.93, 0.97),
        };
        let room = if self.reward == Observation::Runtime { 0.88 } else { 1.0 };
        (room * climbing, room * shortening)
    }

    async fn tune(&mut self, dice: Dice) -> anyhow::Result<Tuned> {
        let (config, reward, mut tuned) = (self.lab.config, self.reward, Tuned::default());
        let Some(start) = self.whole(&[], reward).await? else { return Ok(tuned) };
        self.sound.insert(start.state);
        let (before, spent) = (self.seconds(), self.spent());
        let baseline = self.whole(&self.tuning.baseline, reward).await?;
        let unit = self.spent() - spent;
        let baseline = self.if_sound(baseline).await?;
        if let Budget::Seconds(_) = self.tuning.budget {
            self.lab.patience = self.lab.patience.min(1.0 + 4.0 * (self.seconds() - before));
        }
        let mut root = baseline.clone().unwrap_or(start.clone());

        // A timing takes half a second or more, so the estimate leads the way.
        let guide = if reward == Observation::Runtime { Observation::EstCycles } else { reward };
        let first =
            if guide == reward { Some(root.clone()) } else { self.whole(&root.actions(), guide).await? };
        let first = first.unwrap_or(root.clone());
        let aim = Aim::of(reward, &config.space, &config.choices());
        let mut climb = Climb::new(dice, &config.space, config.choices(), config.length.into(), aim, first);
        if self.round.earlier.is_none() && !self.tuning.random {
            self.open(&mut climb).await?;
        }

        let (climbing, shortening) = self.schedule();
        let earlier = self.borrow(&mut climb, guide, climbing, &mut tuned).await?;
        let mut finalists = if guide == reward {
            if self.tuning.by_function && self.is_last() {
                self.climb(&mut climb, reward, UNIFORM).await?;
                self.by_function(&mut climb, unit, climbing).await?;
            }
            let leader = self.climb(&mut climb, reward, climbing).await?;
            vec![self.minimise(leader.clone(), reward, shortening).await?, leader]
        } else {
            let halfway = self.spent().midpoint(climbing);
            let leader = self.climb(&mut climb, guide, 0.9 * halfway).await?;
            climb.offer(self.minimise(leader, guide, halfway).await?);
            let finalists = self.race(&mut climb, &root, shortening).await?;
            // The figures that are reported have had no say in the choice.
            root = self.afresh(&root.actions()).await?.unwrap_or(root);
            finalists.into_iter().take(1).collect()
        };
        finalists.extend(earlier.filter(|_| guide == reward));
        finalists.dedup_by_key(|finalist| finalist.state);
        self.lab.patience = config.measure.limits.pass_seconds;
        // The baseline has to be right on the inputs that were held out, like any other sequence.
        let bar = self.elsewhere(&root.actions()).await?;
        tuned.baseline_cost = baseline.and(bar).map(|_| root.cost);
        let root = if bar.is_some() { root } else { start };
        let best = self.confirm(finalists, &root, bar.unwrap_or(u64::MAX)).await?.unwrap_or(root);
        // Idle steps may have made the baseline that was evaluated longer than this.
        if best.actions() != self.tuning.baseline && tuned.baseline_cost == Some(best.cost) {
            self.whole(&best.actions(), reward).await?;
        }
        Ok(Tuned { best: Some((best.state, best.cost)), actions: best.actions(), ..tuned })
    }
}

fn why_unchecked(program: &Program) -> Option<String> {
    let reason = program.standing.obstacle().map_or("it has not been run", String::as_str);
    program.standing.reference().is_none().then(|| reason.to_owned())
}

pub async fn tune(lab: &mut Lab<'_>, tuning: &Tuning, round: &Round, dice: Dice) -> anyhow::Result<Tuned> {
    let (reward, seconds_before, unchecked) =
        (lab.config.reward, lab.engine.cpu_seconds(), why_unchecked(&lab.program));
    let (second, sound) = (lab.engine.sibling(), HashSet::new());
    let mut tuner = Tuner { lab, second, tuning, round, reward, seconds_before, sound, own: HashMap::new() };
    let tuned = tuner.tune(dice).await?;
    tuner.second.stop().await;
    Ok(Tuned { unchecked, evaluations: tuner.evaluations(), cpu_seconds: tuner.seconds(), ..tuned })
}
