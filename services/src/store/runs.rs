//! Creating, following, stopping and resuming runs.

use anyhow::Context;
use phasemill_schema::config::RunConfig;
use sqlx::Row;
use sqlx::types::{Json, Uuid};

use super::repair::SUSPICIOUS_DEATHS;
use super::trouble::has_code;
use super::{CHANNEL, LEASE, Member, ProcessId, Store};

/// What `create_run` meets if a program has gone since it was imported.
const MISSING_PROGRAM: [&str; 2] = ["23502", "23503"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Type)]
#[sqlx(transparent)]
pub struct RunKey(pub(super) i32);

#[derive(Debug)]
pub struct NoSuchRun(pub(super) String);

impl std::fmt::Display for NoSuchRun {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "there is no run called `{}` (`phasemill status` lists them)", self.0)
    }
}

#[derive(sqlx::FromRow)]
pub struct Progress {
    pub key: RunKey,
    pub name: String,
    pub status: String,
    /// Why the run is parked.
    pub error: Option<String>,
    pub toolchain: String,
    pub episodes: i64,
    pub episodes_done: i64,
    pub steps_done: i64,
    pub failures: i64,
    #[sqlx(json)]
    pub config: RunConfig,
}

impl Progress {
    pub fn is_running(&self) -> bool {
        self.status == "running"
    }
}

impl Store {
    /// Returns the run's name. With a `coordinator`, no other can take the run before that one starts.
    /// `tests` says which of the first `programs` are of the test split.
    pub async fn create_run(
        &self,
        name: Option<&str>,
        config: &RunConfig,
        (programs, tests): (&[Member], &[bool]),
        coordinator: Option<ProcessId>,
    ) -> anyhow::Result<String> {
        loop {
            let created = sqlx::query(sql!("create_run"))
                .bind(name)
                .bind(Json(config))
                .bind(config.space.actions.iter().map(|action| &*action.name).collect::<Vec<_>>())
                .bind(&self.toolchain.llvm_version)
                .bind(self.toolchain.to_string())
                .bind(programs.iter().map(|program| &*program.name).collect::<Vec<_>>())
                .bind(programs.iter().map(|program| Uuid::from_u128(program.id.0)).collect::<Vec<_>>())
                .bind(coordinator)
                .bind(LEASE)
                .bind(CHANNEL)
                .bind(tests)
                .fetch_optional(&self.pool)
                .await
                .map_err(anyhow::Error::from);
            anyhow::ensure!(
                !created.as_ref().is_err_and(|error| has_code(error, &MISSING_PROGRAM)),
                "one of the programs has just been deleted with another run; try again"
            );
            match created? {
                Some(run) => return Ok(run.try_get("name")?),
                // A made-up name comes from the clock, so it is free a moment later.
                None => self.check_name_is_free(name).await?,
            }
        }
    }

    pub async fn check_name_is_free(&self, name: Option<&str>) -> anyhow::Result<()> {
        let Some(name) = name else { return Ok(()) };
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM store.run WHERE name = $1)");
        let taken: bool = query.bind(name).fetch_one(&self.pool).await?;
        anyhow::ensure!(
            !taken,
            "there is already a run called `{name}`; choose another name, or continue it with `phasemill resume`"
        );
        Ok(())
    }

    pub async fn progress(&self, name: &str) -> anyhow::Result<Progress> {
        let progress = sqlx::query_as(sql!("progress")).bind(name).fetch_optional(&self.pool).await?;
        progress.with_context(|| NoSuchRun(name.to_owned()))
    }

    /// Gives a run the status `to`, if it has one of those in `from`.
    pub(super) async fn move_run(
        &self,
        run: RunKey,
        from: &[&str],
        to: &str,
        error: Option<&str>,
    ) -> anyhow::Result<()> {
        let query = sqlx::query(sql!("move_run")).bind(run).bind(to).bind(error).bind(from).bind(CHANNEL);
        query.execute(&self.pool).await?;
        Ok(())
    }

    /// Nothing more is stored once this has returned. Workers drop the run's jobs when they next renew their holds.
    pub async fn cancel(&self, run: RunKey) -> anyhow::Result<()> {
        self.move_run(run, &["running", "parked"], "cancelled", None).await
    }

    /// Parks a run after `error`, which says that the disk of Postgres is full.
    pub async fn park_for_room(&self, run: RunKey, error: &anyhow::Error) -> anyhow::Result<()> {
        let reason = format!("the disk of Postgres is full ({})", error.root_cause());
        tracing::error!("{reason}");
        self.move_run(run, &["running"], "parked", Some(&reason)).await.context(reason)
    }

    /// Lets a run that is parked or cancelled go on, and any run's parked jobs be tried again.
    pub async fn resume(&self, run: RunKey) -> anyhow::Result<()> {
        sqlx::query(sql!("resume")).bind(run).bind(SUSPICIOUS_DEATHS).execute(&self.pool).await?;
        self.move_run(run, &["parked", "cancelled"], "running", None).await
    }

    pub async fn config(&self, run: RunKey) -> anyhow::Result<RunConfig> {
        let query = sqlx::query_scalar("SELECT config FROM store.run WHERE key = $1").bind(run);
        let Json(config) = query.fetch_one(&self.pool).await?;
        Ok(config)
    }

    /// How many episodes ended with each status other than `ok`.
    pub async fn failures(&self, run: RunKey) -> anyhow::Result<Vec<(String, i64)>> {
        let query = "SELECT failure, count(*) FROM store.episode WHERE run = $1 AND failure IS NOT NULL GROUP BY 1 ORDER BY 1";
        Ok(sqlx::query_as(query).bind(run).fetch_all(&self.pool).await?)
    }
}
