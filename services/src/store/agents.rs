//! Agents' jobs: how the coordinator hears of them, and how a worker reads and answers them.
//!
//! Clients add them through the functions in the schema `agent`. They are rows of the same table as bulk jobs,
//! and are claimed, held and repaired alike.

use std::time::Duration;

use anyhow::Context;
use phasemill_schema::job::{Affinity, Episode, Job};
use phasemill_schema::outcome::Report;
use sqlx::postgres::PgListener;
use sqlx::types::Uuid;

use super::record::Rows;
use super::rows::EpisodeRow;
use super::trouble::has_code;
use super::{BaselineCosts, Claim, ProcessId, RunKey, Store};

const RUN_IS_CLOSED: &str = "PM005";

#[derive(sqlx::Type)]
#[sqlx(type_name = "store.request")]
pub(super) struct Request {
    id: i64,
    client: i32,
    episode: i32,
    answered: i32,
    parent_step: Option<i32>,
    actions: Vec<i16>,
    probabilities: Vec<Option<f64>>,
    stored: Option<EpisodeRow>,
}

/// The steps that an agent's job asks for.
pub struct Asked<'a> {
    pub episodes: Vec<Episode>,
    /// For each of those, its request and the steps that it has already taken.
    requests: Vec<(&'a Request, EpisodeRow)>,
}

/// How a job was served.
#[derive(Clone, Copy)]
pub struct Service {
    pub worker: ProcessId,
    pub lane: u16,
    pub spent: Duration,
    /// The part of that which its steps took.
    pub stepping: Duration,
}

#[derive(sqlx::Type)]
#[sqlx(type_name = "store.agent_result")]
struct ResultRow {
    /// Within the job, from 1.
    cursor: i64,
    episode: i64,
    cost: Option<i64>,
    fall: Option<i64>,
    state: Option<Uuid>,
    client: i32,
    run: RunKey,
    position: i32,
    step: i16,
    action: Option<i16>,
    changed: Option<bool>,
    done: bool,
    failure: Option<String>,
    detail: Option<String>,
}

/// Where an episode stands after a job.
#[derive(sqlx::Type)]
#[sqlx(type_name = "store.advance")]
struct Advance {
    id: i64,
    answered: i32,
    taken: i32,
    failed: bool,
    done: bool,
}

/// What a job adds to its run's totals.
#[derive(sqlx::Type)]
#[sqlx(type_name = "store.tally")]
struct Tally {
    run: RunKey,
    opened: i64,
    done: i64,
    steps: i64,
    failures: i64,
    core_seconds: f64,
    step_seconds: Option<f64>,
}

/// Adds the results of a request to `results`. `row` is its episode, which had `before` steps.
fn add_results(
    results: &mut Vec<ResultRow>,
    claim: &Claim,
    start_cost: Option<i64>,
    (request, before): (&Request, usize),
    row: &EpisodeRow,
) -> Advance {
    let (first, last) = (before + usize::from(request.answered >= 0), row.actions.len());
    let after = |step: usize| match step.checked_sub(1) {
        _ if step == last && row.failure.is_some() => None,
        Some(place) => Some((row.states[place], row.costs[place])),
        None => Some((claim.start_state, start_cost?)),
    };
    let done = row.failure.is_some() || last == usize::from(claim.config.length);
    for step in first..=last {
        let (new, old) = (after(step), (step > before).then(|| after(step - 1)).flatten());
        results.push(ResultRow {
            cursor: results.len() as i64 + 1,
            episode: request.id,
            cost: new.map(|(_, cost)| cost),
            fall: old.zip(new).map(|(old, new)| old.1 - new.1),
            state: new.map(|(state, _)| state),
            client: request.client,
            run: claim.place.run,
            position: claim.place.position,
            step: step as i16,
            action: (step > before).then(|| row.actions[step - 1]),
            changed: old.zip(new).map(|(old, new)| old.0 != new.0),
            done: done && step == last,
            failure: row.failure.clone().filter(|_| step == last),
            detail: row.detail.clone().filter(|_| step == last),
        });
    }
    Advance {
        id: request.id,
        answered: last as i32,
        taken: (last - before) as i32,
        failed: row.failure.is_some(),
        done,
    }
}

/// Word of agents' jobs as they are added. It can be lost, and such jobs are then found overdue.
pub struct NewJobs {
    listener: PgListener,
    toolchain: String,
}

impl NewJobs {
    fn read(&self, notice: &str) -> Option<Job> {
        let mut numbers = notice.strip_prefix(&self.toolchain)?.split_whitespace().map(str::parse::<i64>);
        let mut next = || numbers.next()?.ok();
        let (id, place) = (next()?, (next()? as i32, next()? as i32));
        let (lane, home) = (next().map(|lane| lane as u16), next());
        Some(Job { id, episodes: Vec::new(), affinity: Affinity { place, home, lane } })
    }

    pub async fn next(&mut self) -> anyhow::Result<Job> {
        loop {
            let notice = self.listener.recv().await?;
            if let Some(job) = self.read(notice.payload()) {
                return Ok(job);
            }
        }
    }
}

impl Claim {
    pub fn asked(&self) -> anyhow::Result<Asked<'_>> {
        let mut asked = Asked { episodes: Vec::new(), requests: Vec::new() };
        for request in self.requests.iter().flatten() {
            let number = request.episode as u32;
            let mut row = request.stored.clone().unwrap_or(EpisodeRow::empty(self.place, number));
            if let Some(step) = request.parent_step.filter(|_| request.answered < 0) {
                row = row.fork(number, step as usize);
            }
            let history = Episode::from_start(number, row.action_numbers());
            let past = history.way(self.start(), &row.trace()?, row.states.len());
            let actions = request.actions.iter().map(|action| *action as u16).collect();
            asked.episodes.push(Episode { number, past, actions });
            asked.requests.push((request, row));
        }
        Ok(asked)
    }
}

impl Store {
    pub async fn new_agent_jobs(&self) -> anyhow::Result<NewJobs> {
        let mut listener = PgListener::connect_with(&self.pool).await?;
        listener.listen("phasemill_steps").await?;
        Ok(NewJobs { listener, toolchain: format!("{} ", self.toolchain) })
    }

    /// The runs for agents that have jobs, unless it is another coordinator's turn to serve them.
    pub async fn agent_runs(&self, coordinator: ProcessId) -> anyhow::Result<Option<Vec<RunKey>>> {
        let query = sqlx::query_scalar(sql!("agent_runs")).bind(coordinator).bind(self.toolchain.to_string());
        Ok(query.fetch_one(&self.pool).await?)
    }

    /// Stores the steps of a job and their results. Returns how many steps that was, unless another worker
    /// was first or the run has stopped.
    pub async fn answer(
        &self,
        claim: &Claim,
        asked: &Asked<'_>,
        report: &Report,
        baselines: BaselineCosts,
        service: Service,
    ) -> anyhow::Result<Option<u64>> {
        if asked.requests.is_empty() {
            return Ok(None);
        }
        let mut rows = Rows::new(claim.place, claim.config.reward, claim.start(), report);
        // A stored cost stands, even if a noisy program has just given another.
        rows.take_as_stored(claim.start_cost, &asked.episodes);
        let (mut results, mut advances, mut opened, mut steps) = (Vec::new(), Vec::new(), 0i64, 0);
        for (episode, (request, row)) in asked.episodes.iter().zip(&asked.requests) {
            // Where not even the start can be measured, that is the first result's failure.
            let stillborn =
                request.answered < 0 && !report.states.contains_key(&episode.origin(claim.start()));
            let actions = if stillborn { &[][..] } else { &episode.actions };
            let start_cost = rows.add_start(episode.number);
            let added = rows.add_episode(row.clone(), actions).context("a report is incomplete")?;
            added.set_probabilities(row.actions.len(), &request.probabilities);
            advances.push(add_results(&mut results, claim, start_cost, (request, row.actions.len()), added));
            opened += i64::from(request.answered < 0);
            steps += added.actions.len() as i64 - i64::from(request.answered.max(0));
        }
        let count = |is: fn(&Advance) -> bool| advances.iter().filter(|advance| is(advance)).count() as i64;
        let taken: i32 = advances.iter().map(|advance| advance.taken).sum();
        let tally = Tally {
            run: claim.place.run,
            opened,
            done: count(|advance| advance.done),
            steps,
            failures: count(|advance| advance.failed),
            core_seconds: service.spent.as_secs_f64(),
            step_seconds: (taken > 0).then(|| service.stepping.as_secs_f64() / f64::from(taken)),
        };
        let harvest = rows.harvest(baselines);
        let answer = sqlx::query("SELECT WHERE store.answer($1, $2, $3, $4, $5, $6, $7, $8)")
            .bind(claim.job.id)
            .bind(service.worker)
            .bind(service.lane as i16)
            .bind(advances)
            .bind(rows.episodes)
            .bind(harvest)
            .bind(tally)
            .bind(results);
        match self.warm.fetch(&self.pool, answer).await.map_err(anyhow::Error::from) {
            Err(error) if has_code(&error, &[RUN_IS_CLOSED]) => Ok(None),
            stored => Ok(stored?.map(|_| taken as u64)),
        }
    }
}
