//! Stores a job's results, once.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Context;
use phasemill_schema::id::{CodeId, StateId};
use phasemill_schema::job::Episode;
use phasemill_schema::observation::{Observation, Timing};
use phasemill_schema::outcome::Report;
use phasemill_schema::search::Searched;
use sqlx::PgConnection;
use sqlx::types::Uuid;

use super::rows::{EpisodeRow, Place, StateRow, TimingRow};
use super::search::add_evaluations;
use super::{CHANNEL, Claim, RunKey, Store};

/// Starts a transaction in which states are found by index, however small the planner thinks the table is.
/// Postgres ends it if its worker freezes, since its locks would hold up the whole run.
pub(super) const BEGIN: &str = "BEGIN; SET LOCAL enable_seqscan = off; SET LOCAL jit = off; \
                                SET LOCAL idle_in_transaction_session_timeout = '8s'";

/// The costs after the stock pipelines, where they are known.
#[derive(Clone, Copy, Default, sqlx::FromRow)]
pub struct BaselineCosts {
    pub o3_cost: Option<i64>,
    pub oz_cost: Option<i64>,
}

/// The states that a job has reached, and what they show of their program.
#[derive(sqlx::Type)]
#[sqlx(type_name = "store.harvest")]
pub(super) struct Harvest {
    run: RunKey,
    position: i32,
    start_cost: Option<i64>,
    o3_cost: Option<i64>,
    oz_cost: Option<i64>,
    best_cost: Option<i64>,
    best_actions: Option<Vec<i16>>,
    best_episode: Option<i32>,
    states: Vec<StateRow>,
}

/// A job's results, as rows.
pub(super) struct Rows<'a> {
    place: Place,
    reward: Observation,
    start: StateId,
    report: &'a Report,
    start_cost: Option<i64>,
    pub episodes: Vec<EpisodeRow>,
    states: Vec<StateRow>,
    seen: HashSet<StateId>,
    /// The lowest cost, then the fewest actions, then the lowest actions, then the first episode.
    best: Option<(i64, usize, Vec<i16>, i32)>,
}

impl<'a> Rows<'a> {
    pub fn new(place: Place, reward: Observation, start: StateId, report: &'a Report) -> Self {
        let (start_cost, episodes, states, seen, best) = Default::default();
        Self { place, reward, start, report, start_cost, episodes, states, seen, best }
    }

    /// For `episodes` that begin at the start.
    fn with_whole(mut self, episodes: &[Episode]) -> anyhow::Result<Self> {
        for episode in episodes {
            self.add_start(episode.number);
            let added = self.add_episode(EpisodeRow::empty(self.place, episode.number), &episode.actions);
            added.with_context(|| format!("the report on episode {} is incomplete", episode.number))?;
        }
        // In the order of their key, they pack its index tighter.
        self.episodes.sort_by_key(|row| row.episode);
        Ok(self)
    }

    /// Leaves out the states that `episodes` go on from, and the start if its cost is known.
    pub fn take_as_stored(&mut self, start_cost: Option<i64>, episodes: &[Episode]) {
        self.start_cost = start_cost;
        self.seen.extend(start_cost.map(|_| self.start));
        self.seen.extend(episodes.iter().filter_map(|episode| Some(episode.past.last()?.state)));
    }

    /// Adds the start state if it is new, as reached by `episode`, and returns its cost.
    pub fn add_start(&mut self, episode: u32) -> Option<i64> {
        if self.start_cost.is_none() {
            let cost = self.add_state(self.start, (episode, 0))?;
            self.offer(cost, &[], episode);
            self.start_cost = Some(cost);
        }
        self.start_cost
    }

    /// Adds the state if it is new, with the episode and step that reached it, and returns its cost.
    fn add_state(&mut self, id: StateId, reached: (u32, usize)) -> Option<i64> {
        let measured = self.report.states.get(&id)?;
        if self.seen.insert(id) {
            self.states.push(StateRow::new(self.place, id, reached, measured));
        }
        Some(measured.cost(self.reward)? as i64)
    }

    fn offer(&mut self, cost: i64, actions: &[i16], episode: u32) {
        let offered = (cost, actions.len(), actions, episode as i32);
        if self
            .best
            .as_ref()
            .is_none_or(|(best, length, known, first)| offered < (*best, *length, known, *first))
        {
            self.best = Some((cost, actions.len(), actions.to_vec(), episode as i32));
        }
    }

    /// Adds `row`, with the steps that the report has for it after trying `actions`.
    pub fn add_episode(&mut self, mut row: EpisodeRow, actions: &[u16]) -> Option<&mut EpisodeRow> {
        let (number, before) = (row.episode as u32, row.states.len());
        let trace = self.report.traces.get(&number).filter(|trace| trace.states.len() <= actions.len())?;
        let reached = (before + 1..).zip(&trace.states);
        let costs =
            reached.map(|(step, state)| self.add_state(*state, (number, step))).collect::<Option<_>>()?;
        row.extend(actions, trace, costs);

        let (mut effective, mut last) = (Vec::new(), Uuid::from_u128(self.start.0));
        for (place, state) in row.states.iter().enumerate() {
            if std::mem::replace(&mut last, *state) != *state {
                effective.push(row.actions[place]);
                if place >= before {
                    self.offer(row.costs[place], &effective, number);
                }
            }
        }
        self.episodes.push(row);
        self.episodes.last_mut()
    }

    /// There is none if the job has shown nothing new of its program.
    pub fn harvest(&mut self, BaselineCosts { o3_cost, oz_cost }: BaselineCosts) -> Option<Harvest> {
        let (states, best) = (std::mem::take(&mut self.states), self.best.take());
        (!states.is_empty() || best.is_some() || o3_cost.or(oz_cost).is_some()).then(|| Harvest {
            run: self.place.run,
            position: self.place.position,
            start_cost: self.start_cost,
            o3_cost,
            oz_cost,
            best_cost: best.as_ref().map(|(cost, ..)| *cost),
            best_actions: best.as_ref().map(|(_, _, actions, _)| actions.clone()),
            best_episode: best.map(|(.., episode)| episode),
            states,
        })
    }
}

/// About how many bytes `report` would add to the database.
pub fn stored_bytes(start: StateId, episodes: &[Episode], report: &Report) -> anyhow::Result<usize> {
    let rows = Rows::new(Place { run: RunKey(0), position: 0 }, Observation::IrCount, start, report)
        .with_whole(episodes)?;
    Ok(rows.episodes.iter().map(EpisodeRow::bytes).chain(rows.states.iter().map(StateRow::bytes)).sum())
}

/// What a job adds to its run's totals.
pub(super) struct Progressed {
    pub episodes: usize,
    pub steps: usize,
    pub failures: usize,
    /// The steps whose states an engine had to measure.
    pub measured: usize,
    pub spent: Duration,
}

impl Claim {
    /// Deletes the job's row, and says whether it was still there.
    pub(super) async fn take(&self, transaction: &mut PgConnection) -> anyhow::Result<bool> {
        let job = sqlx::query("DELETE FROM store.job WHERE id = $1").bind(self.job.id);
        Ok(job.execute(transaction).await?.rows_affected() > 0)
    }

    /// Says whether the run is still running.
    pub(super) async fn advance(
        &self,
        transaction: &mut PgConnection,
        by: Progressed,
    ) -> anyhow::Result<bool> {
        let progress = sqlx::query(sql!("record_progress"))
            .bind(self.place.run)
            .bind(by.episodes as i64)
            .bind(by.steps as i64)
            .bind(by.failures as i64)
            .bind(CHANNEL)
            .bind(by.spent.as_secs_f64())
            .bind(by.measured as i64);
        Ok(progress.fetch_optional(transaction).await?.is_some())
    }
}

impl Store {
    pub(super) async fn timings(
        &self,
        place: Place,
        codes: &[Uuid],
        start_nanoseconds: i64,
    ) -> anyhow::Result<HashMap<CodeId, Timing>> {
        let query =
            sqlx::query_as("SELECT * FROM store.timing WHERE run = $1 AND position = $2 AND code = ANY ($3)");
        let rows: Vec<TimingRow> =
            query.bind(place.run).bind(place.position).bind(codes).fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|row| row.timing(start_nanoseconds))
            .map(|timing| (timing.code, timing))
            .collect())
    }

    /// Replaces each of `timings` by the run's first one of the same machine code, on the run's one scale.
    /// That is `scale`, or else the first time of the start state, unless the run already has one.
    pub async fn share_timings(
        &self,
        claim: &Claim,
        mut timings: Vec<&mut Timing>,
        scale: Option<i64>,
    ) -> anyhow::Result<()> {
        let Some(first) = timings.first() else { return Ok(()) };
        let rows: Vec<_> = timings.iter().map(|timing| TimingRow::new(claim.place, timing)).collect();
        let codes: Vec<_> = rows.iter().map(|row| row.code).collect();
        let query =
            sqlx::query_scalar(sql!("anchor_timings")).bind(claim.place.run).bind(claim.place.position);
        let start_nanoseconds = query
            .bind(scale.unwrap_or(first.start_nanoseconds as i64))
            .bind(rows)
            .bind(claim.job.id)
            .fetch_one(&self.pool)
            .await?;
        let shared = self.timings(claim.place, &codes, start_nanoseconds).await?;
        for timing in &mut timings {
            **timing = shared.get(&timing.code).context("a timing was not stored")?.clone();
        }
        Ok(())
    }

    /// Stores the results of all of a job's `episodes`, for which an engine `measured` so many states in the
    /// time `spent`, and returns the number of steps.
    /// It stores nothing if some worker already has, or if the run has been stopped.
    pub async fn record(
        &self,
        claim: &Claim,
        (episodes, searched): (&[Episode], &[Searched]),
        report: &Report,
        baselines: BaselineCosts,
        (measured, spent): (usize, Duration),
    ) -> anyhow::Result<Option<u64>> {
        let mut rows =
            Rows::new(claim.place, claim.config.reward, claim.start(), report).with_whole(episodes)?;
        for Searched { episode, probabilities, .. } in searched {
            let place = rows.episodes.partition_point(|row| row.episode < *episode as i32);
            rows.episodes[place].set_probabilities(0, probabilities);
        }
        let steps: usize = rows.episodes.iter().map(|episode| episode.actions.len()).sum();
        let failures = rows.episodes.iter().filter(|episode| episode.failure.is_some()).count();

        let mut transaction = self.pool.begin_with(BEGIN).await?;
        if !claim.take(&mut transaction).await? {
            return Ok(None);
        }
        let insert = sqlx::query("INSERT INTO store.episode SELECT * FROM unnest($1::store.episode[])");
        insert.bind(&rows.episodes).execute(&mut *transaction).await?;
        let searches = searched.iter().map(|searched| (searched.episode, &searched.tried[..]));
        add_evaluations(&mut transaction, claim.place, searches).await?;
        let states = sqlx::query("SELECT store.record_states($1)").bind(rows.harvest(baselines));
        states.execute(&mut *transaction).await?;
        let measured = if claim.config.measure.reuse { measured.min(steps) } else { steps };
        let progressed = Progressed { episodes: episodes.len(), steps, failures, measured, spent };
        if !claim.advance(&mut transaction, progressed).await? {
            return Ok(None);
        }
        transaction.commit().await?;
        Ok(Some(steps as u64))
    }
}
