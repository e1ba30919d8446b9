//! Stores a job's results, once.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Context;
use phasemill_schema::id::{CodeId, StateId};
use phasemill_schema::job::Episode;
use phasemill_schema::observation::{Observation, Timing};
use phasemill_schema::outcome::{Report, Trace};
use sqlx::types::Uuid;

use super::rows::{EpisodeRow, Place, StateRow, TimingRow};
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

/// A job's results, as rows.
struct Rows<'a> {
    place: Place,
    reward: Observation,
    start: StateId,
    report: &'a Report,
    start_cost: Option<i64>,
    episodes: Vec<EpisodeRow>,
    states: Vec<StateRow>,
    seen: HashSet<StateId>,
    /// The lowest cost, then the fewest actions, then the lowest actions.
    best: Option<(i64, usize, Vec<i16>)>,
}

impl<'a> Rows<'a> {
    fn new(
        place: Place,
        reward: Observation,
        start: StateId,
        episodes: &[Episode],
        report: &'a Report,
    ) -> anyhow::Result<Self> {
        let (states, seen) = Default::default();
        let mut rows = Self {
            place,
            reward,
            start,
            report,
            start_cost: None,
            episodes: Vec::new(),
            states,
            seen,
            best: None,
        };
        rows.start_cost = episodes.first().and_then(|first| rows.add_state(start, (first.number, 0)));
        rows.start_cost.into_iter().for_each(|cost| rows.offer(cost, &[]));
        for episode in episodes {
            let added = report.traces.get(&episode.number).and_then(|trace| rows.add_episode(episode, trace));
            added.with_context(|| format!("the report on episode {} is incomplete", episode.number))?;
        }
        // In the order of their key, they pack its index tighter.
        rows.episodes.sort_by_key(|row| row.episode);
        Ok(rows)
    }

    /// Adds the state if it is new, with the episode and step that reached it, and returns its cost.
    fn add_state(&mut self, id: StateId, reached: (u32, usize)) -> Option<i64> {
        let measured = self.report.states.get(&id)?;
        if self.seen.insert(id) {
            self.states.push(StateRow::new(self.place, id, reached, measured));
        }
        Some(measured.cost(self.reward)? as i64)
    }

    fn offer(&mut self, cost: i64, actions: &[i16]) {
        let offered = (cost, actions.len(), actions);
        if self.best.as_ref().is_none_or(|(best, length, known)| offered < (*best, *length, known)) {
            self.best = Some((cost, actions.len(), actions.to_vec()));
        }
    }

    fn add_episode(&mut self, episode: &Episode, trace: &Trace) -> Option<()> {
        let (mut costs, mut effective, mut last) = (Vec::new(), Vec::new(), self.start);
        for (step, (state, action)) in (1..).zip(trace.states.iter().zip(&episode.actions)) {
            let cost = self.add_state(*state, (episode.number, step))?;
            costs.push(cost);
            if std::mem::replace(&mut last, *state) != *state {
                effective.push(*action as i16);
                self.offer(cost, &effective);
            }
        }
        self.episodes.push(EpisodeRow::new(self.place, episode, trace, costs)?);
        Some(())
    }
}

/// About how many bytes `report` would add to the database.
pub fn stored_bytes(start: StateId, episodes: &[Episode], report: &Report) -> anyhow::Result<usize> {
    let rows =
        Rows::new(Place { run: RunKey(0), position: 0 }, Observation::IrCount, start, episodes, report)?;
    Ok(rows.episodes.iter().map(EpisodeRow::bytes).chain(rows.states.iter().map(StateRow::bytes)).sum())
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

    /// Stores the results of all of a job's `episodes`, which took `spent`, and returns the number of steps.
    /// It stores nothing if some worker already has, or if the run has been stopped.
    pub async fn record(
        &self,
        claim: &Claim,
        episodes: &[Episode],
        report: &Report,
        baselines: BaselineCosts,
        spent: Duration,
    ) -> anyhow::Result<Option<u64>> {
        let rows = Rows::new(
            claim.place,
            claim.config.reward,
            StateId(claim.start_state.as_u128()),
            episodes,
            report,
        )?;
        let (best_cost, best_actions) = rows.best.map(|(cost, _, actions)| (cost, actions)).unzip();
        let steps: usize = rows.episodes.iter().map(|episode| episode.actions.len()).sum();
        let failures = rows.episodes.iter().filter(|episode| episode.failure.is_some()).count();

        let mut transaction = self.pool.begin_with(BEGIN).await?;
        let job = sqlx::query("DELETE FROM store.job WHERE id = $1").bind(claim.job.id);
        if job.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(None);
        }
        // Rows that other jobs also write come last, and always in this order: the program, then the
        // run. So locks are held briefly, and cannot form a cycle.
        let statements = [
            sqlx::query("INSERT INTO store.episode SELECT * FROM unnest($1::store.episode[])")
                .bind(rows.episodes),
            sqlx::query(sql!("record_program"))
                .bind(claim.place.run)
                .bind(claim.place.position)
                .bind(rows.start_cost)
                .bind(baselines.o3_cost)
                .bind(baselines.oz_cost)
                .bind(best_cost)
                .bind(best_actions),
            sqlx::query(sql!("record_states")).bind(rows.states),
        ];
        for statement in statements {
            statement.execute(&mut *transaction).await?;
        }
        let progress = sqlx::query(sql!("record_progress"))
            .bind(claim.place.run)
            .bind(episodes.len() as i64)
            .bind(steps as i64)
            .bind(failures as i64)
            .bind(CHANNEL)
            .bind(spent.as_secs_f64());
        if progress.fetch_optional(&mut *transaction).await?.is_none() {
            return Ok(None);
        }
        transaction.commit().await?;
        Ok(Some(steps as u64))
    }
}
