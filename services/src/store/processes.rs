//! Which coordinators and workers are alive.

use super::{LEASE, Store};

/// Tells one coordinator or worker from every other, past or present.
#[derive(Clone, Copy, Debug, sqlx::Type)]
#[sqlx(transparent)]
pub struct ProcessId(i64);

impl ProcessId {
    pub fn random() -> Self {
        Self(rand::random())
    }

    pub fn number(self) -> i64 {
        self.0
    }
}

#[derive(Clone, Copy)]
pub enum Role {
    Coordinator,
    Worker { cores: usize },
}

/// The live processes that serve every run of this toolchain.
#[derive(sqlx::FromRow)]
pub struct Capacity {
    pub coordinators: i64,
    pub workers: i64,
    pub cores: i64,
}

impl Store {
    /// Keeps a process on the list for as long as the future is polled.
    pub async fn stay_listed(&self, id: ProcessId, role: Role) -> ! {
        let (role, cores) = match role {
            Role::Coordinator => ("coordinator", 0),
            Role::Worker { cores } => ("worker", cores as i32),
        };
        loop {
            let announce = sqlx::query(sql!("announce")).bind(id).bind(role).bind(self.toolchain.to_string());
            let announced = tokio::time::timeout(LEASE, announce.bind(cores).bind(LEASE).execute(&self.pool));
            if let Err(error) = async { anyhow::Ok(announced.await??) }.await {
                tracing::warn!(%error, "cannot reach Postgres");
            }
            tokio::time::sleep(LEASE / 4).await;
        }
    }

    /// Takes a process off the list, and hands on the runs and jobs that it holds.
    pub async fn retire(&self, id: ProcessId) -> anyhow::Result<()> {
        let jobs =
            "UPDATE store.job SET worker = NULL, published_at = NULL, due_at = now() WHERE worker = $1";
        for statement in [jobs, sql!("release_leases"), "DELETE FROM store.process WHERE id = $1"] {
            sqlx::query(statement).bind(id).execute(&self.pool).await?;
        }
        Ok(())
    }

    pub async fn capacity(&self) -> anyhow::Result<Capacity> {
        Ok(sqlx::query_as(sql!("capacity")).bind(self.toolchain.to_string()).fetch_one(&self.pool).await?)
    }
}
