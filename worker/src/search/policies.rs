//! Greedy, epsilon-greedy, beam and genetic search. Each ends with the actions of one episode.

use std::collections::{HashMap, HashSet};

use phasemill_schema::dice::Dice;
use phasemill_schema::job::Episode;
use phasemill_schema::search::Search;

use super::lab::{Lab, Reached};

/// Actions, and the probabilities with which the first of them were chosen.
type Found = (Vec<u16>, Vec<Option<f64>>);

pub async fn search(lab: &mut Lab<'_>, search: &Search, dice: Dice) -> anyhow::Result<Found> {
    let Some(start) = lab.batch(vec![Episode::default()]).await?.pop().flatten() else {
        // A start state that fails is stored as a failure of the first step.
        return Ok((lab.config.choices()[..1].to_vec(), Vec::new()));
    };
    let best = match *search {
        Search::Greedy { epsilon } => return greedy(lab, start, epsilon, dice).await,
        Search::Beam { width } => beam(lab, start, width.into()).await?,
        Search::Genetic { population, generations } => {
            genetic(lab, start, population.into(), generations, dice).await?
        }
        Search::List(_) | Search::Tune(_) => unreachable!("these are not searches for an episode"),
    };
    Ok((best.actions(), Vec::new()))
}

fn successors<'a>(from: &'a Reached, choices: &'a [u16]) -> impl Iterator<Item = Episode> + 'a {
    choices.iter().map(|action| from.branch(from.way.len(), [*action]))
}

async fn greedy(
    lab: &mut Lab<'_>,
    mut here: Reached,
    epsilon: Option<f64>,
    mut dice: Dice,
) -> anyhow::Result<Found> {
    let (choices, mut found, mut nexts) = (lab.config.choices(), Found::default(), Vec::new());
    for _ in 0..lab.config.length {
        if nexts.is_empty() {
            nexts = lab.batch(successors(&here, &choices).collect()).await?;
        }
        // Ties go to an action that changes something, and then to the lowest number.
        let rank = |next: &Reached| (next.cost, next.state == here.state);
        let ranked = nexts.iter().enumerate().filter_map(|(place, next)| Some((rank(next.as_ref()?), place)));
        let (gains, best) = ranked.min().map_or((false, 0), |((cost, _), place)| (cost < here.cost, place));
        let Some(epsilon) = epsilon.or(gains.then_some(0.0)) else { break };
        let place = if dice.fraction() < epsilon { dice.below(choices.len()) } else { best };
        found.0.push(choices[place]);
        found.1.push(Some(epsilon / choices.len() as f64 + if place == best { 1.0 - epsilon } else { 0.0 }));
        match &nexts[place] {
            None => break,
            Some(next) if next.state == here.state => {}
            Some(next) => (here, nexts) = (next.clone(), Vec::new()),
        }
    }
    Ok(found)
}

async fn beam(lab: &mut Lab<'_>, start: Reached, width: usize) -> anyhow::Result<Reached> {
    let (choices, mut seen) = (lab.config.choices(), HashSet::from([start.state]));
    let (mut beam, mut best) = (vec![start.clone()], start);
    for _ in 0..lab.config.length {
        let episodes = beam.iter().flat_map(|from| successors(from, &choices)).collect();
        let mut nexts: Vec<_> = lab.batch(episodes).await?.into_iter().flatten().collect();
        nexts.sort_by_key(Reached::rank);
        beam = nexts.into_iter().filter(|next| seen.insert(next.state)).take(width).collect();
        match beam.first() {
            Some(first) if first.rank() < best.rank() => best = first.clone(),
            Some(_) => {}
            None => break,
        }
    }
    Ok(best)
}

/// Parents are picked by tournaments of three, crossed at one point, and mutated at one place on average. The
/// best tenth lives on unchanged.
async fn genetic(
    lab: &mut Lab<'_>,
    mut best: Reached,
    size: usize,
    generations: u16,
    mut dice: Dice,
) -> anyhow::Result<Reached> {
    let (choices, length) = (lab.config.choices(), usize::from(lab.config.length));
    let mut population: Vec<Vec<u16>> =
        (0..size).map(|_| (0..length).map(|_| *dice.pick(&choices)).collect()).collect();
    let mut costs = HashMap::new();
    for _ in 0..generations {
        let new = population.iter().filter(|genes| !costs.contains_key(*genes));
        let mut new: Vec<_> = new.cloned().collect();
        new.sort();
        new.dedup();
        let reached =
            lab.batch(new.iter().map(|genes| Episode::from_start(0, genes.clone())).collect()).await?;
        for (genes, reached) in new.into_iter().zip(reached) {
            costs.insert(genes, reached.as_ref().map_or(u64::MAX, |reached| reached.cost));
            best = reached.filter(|reached| reached.rank() < best.rank()).unwrap_or(best);
        }
        population.sort_by_key(|genes| costs[genes]);

        let mut next = population[..size.div_ceil(10)].to_vec();
        while next.len() < size {
            let [mother, father] =
                [(); 2].map(|()| &population[dice.below(size).min(dice.below(size)).min(dice.below(size))]);
            let cut = dice.below(length + 1);
            let mutate = |gene: &u16| if dice.below(length) == 0 { *dice.pick(&choices) } else { *gene };
            next.push(mother[..cut].iter().chain(&father[cut..]).map(mutate).collect());
        }
        population = next;
    }
    Ok(best)
}
