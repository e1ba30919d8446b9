//! The policies that need results to pick actions. Each search runs whole in one worker, where its memo is.
//!
//! Every choice is a hash of the seed, the program's name and the episode, so a search that is begun again
//! after a death takes the same course.

mod aim;
mod climb;
mod lab;
mod orders;
mod policies;
mod tune;

use std::sync::Arc;
use std::time::Instant;

use lab::Lab;
use phasemill_schema::dice::Dice;
use phasemill_schema::job::Episode;
use phasemill_schema::program::Program;
use phasemill_schema::search::{Search, Searched, Tuning};
use phasemill_services::store::{Claim, persistently};

use crate::folder::require_room;
use crate::{Core, Engine, Worker};

impl Worker {
    fn lab<'a>(&self, engine: &'a mut Engine, claim: &'a Claim, program: &Arc<Program>) -> Lab<'a> {
        Lab::new(engine, &claim.config, program.clone(), self.memory_mib)
    }

    /// Gives each of `episodes` the actions that its search ends with.
    pub(crate) async fn search(
        &self,
        core: &mut Core<'_>,
        claim: &Claim,
        search: &Search,
        episodes: &mut [Episode],
    ) -> anyhow::Result<Vec<Searched>> {
        let (config, program) = (&claim.config, self.program(core, claim).await?);
        let (mut lab, mut all) = (self.lab(core.engine, claim, &program), Vec::new());
        for episode in episodes {
            self.note(claim, &format!("the search for episode {}", episode.number)).await?;
            let dice = Dice::new(config.seed, &claim.job.program, episode.number);
            let probabilities;
            (episode.actions, probabilities) = policies::search(&mut lab, search, dice).await?;
            let mut tried = lab.take_log();
            // A program that could not write its files looks like one that a pass has broken.
            if tried.iter().any(|tried| tried.outcome.is_err()) {
                require_room(config.measure.limits.output_mib)?;
            }
            tried.retain(|tried| !config.winners_only || tried.outcome.is_err());
            all.push(Searched { episode: episode.number, probabilities, tried });
        }
        Ok(all)
    }

    /// Does one round of a program's tuning. Returns how many steps were kept, if they were stored.
    pub(crate) async fn tune(
        &self,
        core: &mut Core<'_>,
        claim: &Claim,
        tuning: &Tuning,
    ) -> anyhow::Result<Option<u64>> {
        let (config, began) = (&claim.config, Instant::now());
        self.note(claim, "tuning").await?;
        let program = self.program(core, claim).await?;
        let round = persistently(async || self.store.round(claim, &program).await).await?;
        let dice = Dice::new(config.seed, &claim.job.program, round.number().into());
        let mut lab = self.lab(core.engine, claim, &program);
        let mut tuned = tune::tune(&mut lab, tuning, &round, dice).await?;
        let mut tried = lab.take_log();
        if tried.iter().any(|tried| tried.outcome.is_err()) {
            require_room(config.measure.limits.output_mib)?;
        }
        if config.winners_only {
            // With these, the states before and after can be rebuilt and verified.
            let mut wanted = vec![&[][..], &tuning.baseline, &tuned.actions];
            tried.retain(|tried| {
                let is_it = |actions: &mut &[u16]| *actions == tried.actions;
                tried.outcome.is_err()
                    || tried.observation == config.reward && wanted.extract_if(.., is_it).count() > 0
            });
        }
        let own = (0..).zip(&lab.space.actions).skip(config.space.actions.len());
        let is_used = |number| {
            tuned.actions.contains(&number) || tried.iter().any(|tried| tried.actions.contains(&number))
        };
        // Those that nothing stored has only keep their numbers.
        tuned.own_steps = own
            .map(|(number, step)| if is_used(number) { step.name.clone() } else { String::new() })
            .collect();
        let spent = began.elapsed();
        persistently(async || self.store.record_round(claim, round.number(), &tuned, &tried, spent).await)
            .await
    }
}
