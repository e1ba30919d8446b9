//! Reads a whole run as it was at one moment, while workers may still be adding to it.
//!
//! States and episodes each stream over a connection of their own, in the order of their indexes, so
//! Postgres sorts nothing and works ahead of the reader. The connections share one snapshot.

use anyhow::Context;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use phasemill_schema::id::{CodeId, ProgramId, StateId};
use phasemill_schema::job::Episode;
use phasemill_schema::observation::{Measurements, Timing};
use phasemill_schema::origin::Mark;
use phasemill_schema::outcome::Trace;
use phasemill_schema::program::{Expected, Program};
use sqlx::postgres::PgRow;
use sqlx::types::{JsonValue, Uuid};
use sqlx::{AssertSqlSafe, FromRow, Postgres, Row, Transaction};

use super::rows::{EpisodeRow, StateRow};
use super::{ImportNumber, NoSuchRun, RunKey, Store, programs};

/// A reader may be slow, and nothing may make Postgres leave the indexes.
pub(super) const SETTINGS: &str = "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0; \
                                   SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off; \
                                   SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL TIME ZONE 'UTC'";

#[derive(FromRow)]
pub struct StoredRun {
    pub key: RunKey,
    pub name: String,
    pub status: String,
    /// As it was stored, without the defaults of later versions.
    pub config: JsonValue,
    pub llvm_version: String,
    pub toolchain: String,
    pub programs: i32,
    pub steps: i64,
    pub created_at: String,
    pub finished_at: Option<String>,
}

/// One program of a run.
pub struct RunProgram {
    pub position: i32,
    pub name: String,
    pub id: ProgramId,
    pub license: Option<String>,
    pub ir_count: i64,
    pub runnable: bool,
    pub not_runnable: Option<String>,
    pub start_state: StateId,
    /// The start state of the program that the run's config derived it from.
    pub source_state: Option<StateId>,
    pub start_cost: Option<i64>,
    pub o3_cost: Option<i64>,
    pub oz_cost: Option<i64>,
    pub start_nanoseconds: Option<i64>,
    pub best_cost: Option<i64>,
    pub best_actions: Option<Vec<i16>>,
}

pub struct RunState {
    pub position: i32,
    pub id: StateId,
    /// The episode and step that first reached it.
    pub episode: u32,
    pub step: u16,
    pub measured: Measurements,
}

pub struct RunEpisode {
    pub position: i32,
    /// Its actions are those that were tried.
    pub episode: Episode,
    pub trace: Trace,
    /// One for each state of the trace.
    pub costs: Vec<i64>,
    /// Those that an agent gave, by step. It may be shorter than the episode.
    pub probabilities: Vec<Option<f64>>,
}

fn program(row: PgRow) -> sqlx::Result<RunProgram> {
    Ok(RunProgram {
        position: row.try_get("position")?,
        name: row.try_get("name")?,
        id: ProgramId(row.try_get::<Uuid, _>("content")?.as_u128()),
        license: row.try_get("license")?,
        ir_count: row.try_get("ir_count")?,
        runnable: row.try_get("runnable")?,
        not_runnable: row.try_get("not_runnable")?,
        start_state: StateId(row.try_get::<Uuid, _>("start_state")?.as_u128()),
        source_state: row.try_get::<Option<Uuid>, _>("source_state")?.map(|id| StateId(id.as_u128())),
        start_cost: row.try_get("start_cost")?,
        o3_cost: row.try_get("o3_cost")?,
        oz_cost: row.try_get("oz_cost")?,
        start_nanoseconds: row.try_get("start_nanoseconds")?,
        best_cost: row.try_get("best_cost")?,
        best_actions: row.try_get("best_actions")?,
    })
}

/// `programs` are in the order of their positions.
fn state(row: PgRow, programs: &[RunProgram]) -> anyhow::Result<RunState> {
    let (packed, position) = (StateRow::from_row(&row)?, row.try_get("position")?);
    let timing = |code: Uuid| {
        let place = programs.binary_search_by_key(&position, |program| program.position).ok();
        let scale = place.and_then(|place| programs[place].start_nanoseconds);
        anyhow::Ok(Timing {
            code: CodeId(code.as_u128()),
            relative: row.try_get("relative")?,
            start_nanoseconds: scale.context("a timing has no scale")? as u64,
            samples: row.try_get::<Vec<i64>, _>("samples")?.into_iter().map(|sample| sample as u64).collect(),
            spread: row.try_get("spread")?,
            host: row.try_get("host")?,
        })
    };
    let timing = packed.code.map(timing).transpose()?;
    Ok(RunState {
        position,
        id: StateId(packed.id.as_u128()),
        episode: row.try_get::<i32, _>("episode")? as u32,
        step: row.try_get::<i16, _>("step")? as u16,
        measured: packed.measurements(timing),
    })
}

fn episode(row: PgRow) -> anyhow::Result<RunEpisode> {
    let packed = EpisodeRow::from_row(&row)?;
    Ok(RunEpisode {
        position: row.try_get("position")?,
        episode: Episode::from_start(packed.episode as u32, packed.action_numbers()),
        trace: packed.trace()?,
        costs: packed.costs,
        probabilities: row.try_get::<Option<_>, _>("probabilities")?.unwrap_or_default(),
    })
}

/// One run, seen through one transaction.
pub struct Reader {
    pub(super) transaction: Transaction<'static, Postgres>,
    pub(super) run: RunKey,
}

impl Store {
    /// A run, and readers that all see it as it is now.
    pub async fn snapshot(&self, name: &str) -> anyhow::Result<(StoredRun, [Reader; 3])> {
        let begin = |first: &str| {
            let text = format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {first} {SETTINGS}");
            self.pool.begin_with(AssertSqlSafe(text))
        };
        let mut first = begin("").await?;
        let id: String = sqlx::query_scalar("SELECT pg_export_snapshot()").fetch_one(&mut *first).await?;
        let run: Option<StoredRun> =
            sqlx::query_as(sql!("export_run")).bind(name).fetch_optional(&mut *first).await?;
        let run = run.with_context(|| NoSuchRun(name.to_owned()))?;
        let join = format!("SET TRANSACTION SNAPSHOT '{id}';");
        let (second, third) = futures::future::try_join(begin(&join), begin(&join)).await?;
        let readers = [first, second, third].map(|transaction| Reader { transaction, run: run.key });
        Ok((run, readers))
    }
}

impl Reader {
    /// In the order of their positions.
    pub async fn programs(&mut self) -> anyhow::Result<Vec<RunProgram>> {
        let query = sqlx::query(sql!("export_programs")).bind(self.run);
        Ok(query.try_map(program).fetch_all(&mut *self.transaction).await?)
    }

    /// The marks of `programs` and of all their relatives, in or out of the run.
    pub async fn marks(
        &mut self,
        programs: &[ProgramId],
    ) -> anyhow::Result<Vec<(ProgramId, Mark, ImportNumber)>> {
        super::marks::kindred(&mut *self.transaction, programs).await
    }

    /// A program, with what its author expects of it if that was recorded.
    pub async fn content(&mut self, id: ProgramId) -> anyhow::Result<(Program, Option<Expected>)> {
        programs::content(&mut *self.transaction, id).await
    }

    /// In the order of their `programs`, which are the run's.
    pub fn states<'a>(&'a mut self, programs: &'a [RunProgram]) -> BoxStream<'a, anyhow::Result<RunState>> {
        let rows = sqlx::query(sql!("export_states")).bind(self.run).fetch(&mut *self.transaction);
        rows.map(|row| state(row?, programs)).boxed()
    }

    /// Those of `ids` that `program` has reached.
    pub async fn some_states(
        &mut self,
        program: &RunProgram,
        ids: impl Iterator<Item = StateId>,
    ) -> anyhow::Result<Vec<RunState>> {
        let ids: Vec<_> = ids.map(|id| Uuid::from_u128(id.0)).collect();
        let query = sqlx::query(sql!("export_some_states")).bind(self.run).bind(program.position).bind(ids);
        let rows = query.fetch(&mut *self.transaction);
        rows.map(|row| state(row?, std::slice::from_ref(program))).try_collect().await
    }

    /// In the order of their programs, and then of their numbers.
    pub fn episodes(&mut self) -> BoxStream<'_, anyhow::Result<RunEpisode>> {
        let query = sqlx::query("SELECT * FROM store.episode WHERE run = $1 ORDER BY position, episode");
        query.bind(self.run).fetch(&mut *self.transaction).map(|row| episode(row?)).boxed()
    }
}
