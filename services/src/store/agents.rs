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

use super::record::{BEGIN, Rows};
use super::rows::EpisodeRow;
use super::{BaselineCosts, Claim, ProcessId, RunKey, Store};

#[derive(sqlx::FromRow)]
struct Waiting {
    id: i64,
    client: i32,
    #[sqlx(try_from = "i32")]
    episode: u32,
    answered: i32,
    parent_step: Option<i32>,
    actions: Vec<i16>,
    probabilities: Vec<Option<f64>>,
    stored: Option<EpisodeRow>,
}

/// The steps that an agent's job asks for.
pub struct Asked {
    pub episodes: Vec<Episode>,
    /// For each of those, its request and the steps that it has already taken.
    requests: Vec<(Waiting, EpisodeRow)>,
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
struct Advance {
    id: i64,
    answered: i32,
    taken: i32,
    failed: bool,
    done: bool,
}

/// Adds the results of a request to `results`. `row` is its episode, which had `before` steps.
fn add_results(
    results: &mut Vec<ResultRow>,
    claim: &Claim,
    start_cost: Option<i64>,
    (request, before): (&Waiting, usize),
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

    pub async fn asked(&self, claim: &Claim) -> anyhow::Result<Asked> {
        let query = sqlx::query_as("SELECT * FROM store.asked($1)").bind(&claim.agent_episodes);
        let waiting: Vec<Waiting> = query.fetch_all(&self.pool).await?;
        let mut asked = Asked { episodes: Vec::new(), requests: Vec::new() };
        for mut request in waiting {
            let mut row = request.stored.take().unwrap_or(EpisodeRow::empty(claim.place, request.episode));
            if let Some(step) = request.parent_step.filter(|_| request.answered < 0) {
                row = row.fork(request.episode, step as usize);
            }
            let history = Episode::from_start(request.episode, row.action_numbers());
            let past = history.way(claim.start(), &row.trace()?, row.states.len());
            let actions = request.actions.iter().map(|action| *action as u16).collect();
            asked.episodes.push(Episode { number: request.episode, past, actions });
            asked.requests.push((request, row));
        }
        Ok(asked)
    }

    /// Stores the steps of a job and their results. Returns how many steps that was, unless another worker
    /// was first or the run has stopped.
    pub async fn answer(
        &self,
        claim: &Claim,
        asked: &Asked,
        report: &Report,
        baselines: BaselineCosts,
        service: Service,
    ) -> anyhow::Result<Option<u64>> {
        let Some((Waiting { client, .. }, _)) = asked.requests.first() else { return Ok(None) };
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

        let mut transaction = self.pool.begin_with(BEGIN).await?;
        let advance = sqlx::query_scalar(sql!("advance_agents"))
            .bind(claim.job.id)
            .bind(Vec::from_iter(advances.iter().map(|advance| advance.id)))
            .bind(Vec::from_iter(advances.iter().map(|advance| advance.answered)))
            .bind(Vec::from_iter(advances.iter().map(|advance| advance.taken)))
            .bind(Vec::from_iter(advances.iter().map(|advance| advance.failed)))
            .bind(Vec::from_iter(advances.iter().map(|advance| advance.done)))
            .bind(service.worker)
            .bind(service.lane as i16)
            .bind(&rows.episodes);
        let is_ours: bool = advance.fetch_one(&mut *transaction).await?;
        if !is_ours {
            return Ok(None);
        }
        rows.store_states(&mut transaction, baselines).await?;
        let answer = sqlx::query(sql!("answer_agent"))
            .bind(claim.place.run)
            .bind(client)
            .bind(opened)
            .bind(count(|advance| advance.done))
            .bind(steps)
            .bind(count(|advance| advance.failed))
            .bind(service.spent.as_secs_f64())
            .bind((taken > 0).then(|| service.stepping.as_secs_f64() / f64::from(taken)))
            .bind(results);
        if answer.fetch_optional(&mut *transaction).await?.is_none() {
            return Ok(None);
        }
        transaction.commit().await?;
        Ok(Some(taken as u64))
    }
}
