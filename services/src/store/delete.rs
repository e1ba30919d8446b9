//! Deletes a run, in transactions so small that no other work waits for one.
//!
//! The run is marked first, and from then on nothing is added to it. Its own row goes last, so a delete that
//! was interrupted can be repeated.

use sqlx::AssertSqlSafe;

use super::trouble::has_code;
use super::{RunKey, Store};

/// Rows found at once. Each search passes over the dead rows before it, so there should be few.
const SEARCH_ROWS: i64 = 500_000;
const TRANSACTION_ROWS: usize = 2000;
const TRANSACTION_PROGRAMS: i32 = 100;

const FOREIGN_KEY_VIOLATION: &str = "23503";

impl Store {
    async fn delete_rows(&self, table: &'static str, run: RunKey, done: &impl Fn(u64)) -> anyhow::Result<()> {
        let search = format!("SELECT ctid::text FROM store.{table} WHERE run = $1 LIMIT {SEARCH_ROWS}");
        // A place may have been reused since the search. The sum keeps the planner off the index by run.
        let delete =
            format!("DELETE FROM store.{table} WHERE ctid = ANY ($2::text[]::tid[]) AND run + 0 = $1");
        loop {
            let search = sqlx::query_scalar(AssertSqlSafe(&*search)).bind(run);
            let places: Vec<String> = search.fetch_all(&self.pool).await?;
            if places.is_empty() {
                return Ok(());
            }
            for batch in places.chunks(TRANSACTION_ROWS) {
                let delete = sqlx::query(AssertSqlSafe(&*delete)).bind(run).bind(batch).persistent(false);
                done(delete.execute(&self.pool).await?.rows_affected());
            }
        }
    }

    async fn delete_programs(&self, run: RunKey) -> anyhow::Result<()> {
        loop {
            let query = sqlx::query_scalar(sql!("delete_programs")).bind(run).bind(TRANSACTION_PROGRAMS);
            match query.persistent(false).fetch_one(&self.pool).await.map_err(anyhow::Error::from) {
                Ok(0i64) => return Ok(()),
                // Another run or a corpus has just taken a program, which the next try sees.
                Err(error) if !has_code(&error, &[FOREIGN_KEY_VIOLATION]) => return Err(error),
                _ => {}
            }
        }
    }

    /// Also deletes the programs that no other run and no corpus has. It tells `episodes_done` of its progress.
    pub async fn delete(&self, run: RunKey, episodes_done: impl Fn(u64)) -> anyhow::Result<()> {
        self.move_run(run, &["running", "finished", "parked", "cancelled"], "deleting", None).await?;
        self.delete_rows("lease", run, &drop).await?;
        self.delete_rows("job", run, &drop).await?;
        for table in ["agent_episode", "agent_result", "agent_call", "agent_count"] {
            self.delete_rows(table, run, &drop).await?;
        }
        for table in ["evaluation", "winner", "shared", "improvement"] {
            self.delete_rows(table, run, &drop).await?;
        }
        self.delete_rows("episode", run, &episodes_done).await?;
        self.delete_rows("state", run, &drop).await?;
        self.delete_rows("timing", run, &drop).await?;
        self.delete_programs(run).await?;
        sqlx::query(sql!("delete_run")).bind(run).execute(&self.pool).await?;
        Ok(())
    }

    /// Makes the room of deleted rows usable. A server that keeps running does that by itself.
    pub async fn vacuum(&self) -> anyhow::Result<()> {
        let vacuum =
            "VACUUM (SKIP_LOCKED) store.episode, store.state, store.timing, store.evaluation, store.content";
        sqlx::raw_sql(vacuum).execute(&self.pool).await?;
        Ok(())
    }
}
