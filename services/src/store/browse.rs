//! What the pages read. Each query reads a bounded number of rows, however large the run.

use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::outcome::Trace;
use phasemill_schema::search::Tried;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::QueryAs;
use sqlx::types::Uuid;
use sqlx::{FromRow, Postgres};

use super::rows::EpisodeRow;
use super::search::{EvaluationRow, unsigned};
use super::{Finding, RunKey, Store};

/// A live run outgrows its statistics, and the planner would then leave the indexes.
const BEGIN: &str = "BEGIN READ ONLY; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
                     SET LOCAL enable_sort = off; SET LOCAL jit = off; SET LOCAL statement_timeout = '20s'";

/// A run, with its row of the view `progress`.
#[derive(FromRow)]
pub struct RunOverview {
    pub key: RunKey,
    pub name: String,
    pub status: String,
    pub error: Option<String>,
    pub policy: String,
    pub reward: String,
    pub toolchain: String,
    pub programs: i32,
    pub episodes: i64,
    pub episodes_done: i64,
    pub steps_done: i64,
    pub failures: i64,
    /// In UTC.
    pub created_at: String,
    /// From then until it ended, or until now.
    pub seconds: Option<f64>,
    pub steps_per_second: Option<f64>,
    pub seconds_left: Option<f64>,
    pub workers: i64,
    pub cores: i64,
    pub reused: Option<f64>,
}

/// What a run has found for one program.
#[derive(FromRow)]
pub struct ProgramResult {
    pub position: i32,
    pub name: String,
    content: Uuid,
    start_state: Uuid,
    pub start_cost: Option<i64>,
    pub o3_cost: Option<i64>,
    pub oz_cost: Option<i64>,
    /// What `tune` has to beat.
    pub baseline_cost: Option<i64>,
    pub best_cost: Option<i64>,
    pub best_episode: Option<i32>,
    pub best_actions: Option<Vec<i16>>,
    best_state: Option<Uuid>,
    pub own_steps: Vec<String>,
}

impl ProgramResult {
    pub fn program(&self) -> ProgramId {
        ProgramId(self.content.as_u128())
    }

    pub fn start_state(&self) -> StateId {
        StateId(self.start_state.as_u128())
    }

    /// The winner of `tune`.
    pub fn winner(&self) -> Option<Sequence> {
        let end = StateId(self.best_state?.as_u128());
        let actions = unsigned(self.best_actions.clone()?);
        Some(Sequence { actions, end: self.best_cost.map(|cost| (end, cost)), ..Sequence::default() })
    }
}

/// An episode without its states.
#[derive(FromRow)]
pub struct Outline {
    pub position: i32,
    pub episode: i32,
    pub actions: Vec<i16>,
    pub costs: Vec<i64>,
    pub failure: Option<String>,
    /// Whether the sample that it is in has all the episodes of its program.
    #[sqlx(default)]
    pub is_whole: bool,
}

#[derive(FromRow)]
pub struct Improvement {
    pub position: i32,
    pub cost: i64,
    /// Since the run was created.
    pub seconds: f64,
}

/// An episode, or a sequence that a search tried.
#[derive(Default)]
pub struct Sequence {
    pub actions: Vec<u16>,
    /// A search keeps no states or costs along the way.
    pub trace: Trace,
    pub costs: Vec<i64>,
    /// The last state and its cost, where only they were kept.
    pub end: Option<(StateId, i64)>,
}

impl Store {
    async fn browse<T>(&self, query: QueryAs<'_, Postgres, T, PgArguments>) -> anyhow::Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let mut transaction = self.pool.begin_with(BEGIN).await?;
        let rows = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    /// The running ones first, and then the newest.
    pub async fn overviews(&self, skip: i64, most: i64) -> anyhow::Result<Vec<RunOverview>> {
        self.browse(sqlx::query_as(sql!("browse_runs")).bind(None::<&str>).bind(most).bind(skip)).await
    }

    pub async fn overview(&self, name: &str) -> anyhow::Result<Option<RunOverview>> {
        Ok(self.browse(sqlx::query_as(sql!("browse_runs")).bind(name).bind(1i64).bind(0i64)).await?.pop())
    }

    /// Up to `most` programs, by name. They begin with the name `from`, or else are spread over the whole run.
    pub async fn results(
        &self,
        run: RunKey,
        from: Option<&str>,
        most: i64,
    ) -> anyhow::Result<Vec<ProgramResult>> {
        self.browse(sqlx::query_as(sql!("browse_programs")).bind(run).bind(from).bind(most)).await
    }

    /// Up to `each` episodes of each of `programs`, from evenly spread ranges of their numbers.
    pub async fn outlines(
        &self,
        run: RunKey,
        programs: &[ProgramResult],
        each: i64,
    ) -> anyhow::Result<Vec<Outline>> {
        // Each range costs a search of the index, and some pages that may not be in memory.
        let ranges = (1000 / programs.len().max(1) as i64).min(each / 8).clamp(1, 32);
        let query = sqlx::query_as(sql!("browse_sample")).bind(run).bind(positions(programs));
        self.browse(query.bind(ranges).bind((each + ranges - 1) / ranges)).await
    }

    /// Up to `most` episodes of a program, from the number `first` on.
    pub async fn outlines_from(
        &self,
        run: RunKey,
        program: &ProgramResult,
        first: i32,
        most: i64,
    ) -> anyhow::Result<Vec<Outline>> {
        let query = "SELECT position, episode, actions, costs, failure FROM store.episode \
                     WHERE run = $1 AND position = $2 AND episode >= $3 ORDER BY episode LIMIT $4";
        self.browse(sqlx::query_as(query).bind(run).bind(program.position).bind(first).bind(most)).await
    }

    /// The earliest first.
    pub async fn improvements(
        &self,
        run: RunKey,
        programs: &[ProgramResult],
    ) -> anyhow::Result<Vec<Improvement>> {
        self.browse(sqlx::query_as(sql!("browse_improvements")).bind(run).bind(positions(programs))).await
    }

    /// An episode, or with `evaluation` one of the sequences that were tried in the search for it.
    pub async fn sequence(
        &self,
        run: RunKey,
        program: &ProgramResult,
        episode: i32,
        evaluation: Option<i32>,
    ) -> anyhow::Result<Option<Sequence>> {
        let Some(number) = evaluation else {
            let query = "SELECT * FROM store.episode WHERE run = $1 AND position = $2 AND episode = $3";
            let query = sqlx::query_as(query).bind(run).bind(program.position).bind(episode);
            let read = |row: EpisodeRow| {
                Ok(Sequence {
                    actions: row.action_numbers(),
                    trace: row.trace()?,
                    costs: row.costs,
                    end: None,
                })
            };
            return self.browse(query).await?.pop().map(read).transpose();
        };
        let query =
            "SELECT * FROM store.evaluation WHERE (run, position, episode, number) = ($1, $2, $3, $4)";
        let query = sqlx::query_as(query).bind(run).bind(program.position).bind(episode).bind(number);
        let read = |row: EvaluationRow| {
            let Tried { actions, outcome, .. } = row.tried()?;
            let end = outcome.as_ref().ok().map(|(state, cost)| (*state, *cost as i64));
            let trace = Trace { failure: outcome.err(), ..Trace::default() };
            Ok(Sequence { actions, trace, costs: Vec::new(), end })
        };
        self.browse(query).await?.pop().map(read).transpose()
    }

    /// The findings among about `most` failures, and how many of each run that is if any were left out.
    pub async fn some_findings(&self, most: i64) -> anyhow::Result<(Vec<Finding>, Option<i64>)> {
        // A search counts the failures of its evaluations only if it is a tuning.
        let counts = "SELECT greatest(failures, (SELECT count(*) FROM (SELECT FROM store.evaluation \
                      WHERE run = key AND failure IS NOT NULL LIMIT $1 + 1) AS some_failed)) FROM store.run ORDER BY 1";
        let counts: Vec<(i64,)> = self.browse(sqlx::query_as(counts).bind(most)).await?;
        // Runs with few failures leave the rest of their share to the others.
        let mut left = most;
        let each = counts.iter().zip((1..=counts.len() as i64).rev()).find_map(|((count,), runs)| {
            let share = (left / runs).max(10);
            left -= count;
            (*count > share).then_some(share)
        });
        Ok((self.browse(sqlx::query_as(sql!("finding_groups")).bind(each)).await?, each))
    }
}

fn positions(programs: &[ProgramResult]) -> Vec<i32> {
    programs.iter().map(|program| program.position).collect()
}
