//! The part of a tuning in which functions get orders of their own: where they are searched for, and for how long.

use std::collections::HashSet;

use phasemill_schema::observation::Observation;
use phasemill_schema::search::Order;

use super::Tuner;
use crate::search::climb::Climb;
use crate::search::orders::Session;

/// The share of the budget that orders get at least on each ground, and the same in evaluations of the baseline. With
/// less, they would not catch up with it.
const LEAST_FOR_ORDERS: (f64, f64) = (0.05, 12.0);

impl Tuner<'_, '_> {
    /// Searches for orders after `ground`, on from `earlier`, and offers them with and without `rest` after them.
    async fn order(
        &mut self,
        climb: &mut Climb,
        (ground, earlier, rest): (&[u16], Vec<Order>, &[u16]),
        until: f64,
    ) -> anyhow::Result<()> {
        let actions = (climb.choices().to_vec(), climb.aim.for_orders.clone());
        let seed = self.lab.config.seed ^ self.own.len() as u64;
        let session = Session::begin(self.lab, &mut self.second, ground, actions, earlier, seed).await?;
        let Some(mut session) = session else { return Ok(()) };
        while !session.is_spent && self.spent() < until {
            session.take_turn(self.lab, &mut self.second).await?;
        }
        let (found, orders) = session.end(self.lab);
        if let [step] = found[..]
            && usize::from(step) >= self.lab.config.space.actions.len()
        {
            self.own.insert(step, orders);
        }
        for rest in [&[], rest].into_iter().take(1 + usize::from(!rest.is_empty())) {
            let mut actions = [ground, &found, rest].concat();
            actions.truncate(self.lab.config.length.into());
            let reached = self.whole(&actions, self.reward).await?;
            reached.into_iter().for_each(|reached| climb.offer(reached));
        }
        Ok(())
    }

    /// Gives functions orders of their own on several grounds, and climbs on. Then it searches further in the place
    /// of the leader's orders, and lastly after all of it. The baseline took `unit` of the budget.
    pub async fn by_function(&mut self, climb: &mut Climb, unit: f64, until: f64) -> anyhow::Result<()> {
        let begun = self.spent();
        let [surveyed, climbed, deepened, tidied] =
            [0.45, 0.6, 0.8, 0.9].map(|part| begun + part * (until - begun));
        let (share, after) =
            (LEAST_FOR_ORDERS.0.max(LEAST_FOR_ORDERS.1 * unit), climb.aim.after_orders.clone());
        let mut seen = HashSet::new();
        for ground in climb.grounds() {
            if self.spent() + 0.8 * share < surveyed
                && ground.len() < self.lab.config.length.into()
                && self
                    .whole(&ground, Observation::IrCount)
                    .await?
                    .is_some_and(|base| seen.insert(base.state))
            {
                let until = self.spent() + share;
                self.order(climb, (&ground, Vec::new(), &after), until).await?;
            }
        }
        let leader = self.climb(climb, self.reward, climbed).await?.actions();
        if let Some(place) = leader.iter().position(|action| self.own.contains_key(action)) {
            let earlier = self.own[&leader[place]].clone();
            self.order(climb, (&leader[..place], earlier, &leader[place + 1..]), deepened).await?;
        }
        let leader = self.climb(climb, self.reward, tidied).await?.actions();
        if self.spent() + 2.0 * unit < until {
            self.order(climb, (&leader, Vec::new(), &[]), until).await?;
        }
        Ok(())
    }
}
