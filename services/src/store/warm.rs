//! The connection that a claim or an answer has just used, kept for the next one.
//!
//! The pool hands its connections out in turn, and makes a round trip on each that comes back. An agent's lone step
//! is quicker on one server process whose plans are still in the processor's caches.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{PgPool, Postgres};

/// A connection that has been idle for less than this is taken to work, and is not tested.
pub const TRUSTED_FOR: Duration = Duration::from_millis(100);

type Kept = Option<(PoolConnection<Postgres>, Instant)>;

#[derive(Default)]
pub struct Warm(Mutex<Kept>);

impl Warm {
    fn swap(&self, new: Kept) -> Kept {
        std::mem::replace(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner), new)
    }

    /// After an error, or if the future is dropped, the connection goes back to the pool, which tests it.
    pub async fn fetch(
        &self,
        pool: &PgPool,
        query: Query<'_, Postgres, PgArguments>,
    ) -> sqlx::Result<Option<PgRow>> {
        let mut connection = match self.swap(None).filter(|(_, used)| used.elapsed() < TRUSTED_FOR) {
            Some((connection, _)) => connection,
            None => pool.acquire().await?,
        };
        let row = query.fetch_optional(&mut *connection).await?;
        self.swap(Some((connection, Instant::now())));
        Ok(row)
    }
}
