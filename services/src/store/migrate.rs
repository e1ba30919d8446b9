//! Brings a database to this version's schema, or checks that it is there.

use anyhow::{Context, bail};
use phasemill_schema::features::{AUTOPHASE, INSTCOUNT, PROFILE_LEN, counter_name};
use sqlx::migrate::Migrator;

use super::Store;

static MIGRATOR: Migrator = sqlx::migrate!("../migrations");

const UNDEFINED_TABLE: &str = "42P01";

impl Store {
    /// Whether every migration has been applied. A database from a later version is an error.
    pub async fn is_migrated(&self) -> anyhow::Result<bool> {
        let query = "SELECT max(version) FROM _sqlx_migrations WHERE EXISTS (SELECT FROM store.feature WHERE observation = 'profile')";
        let applied: Option<i64> = match sqlx::query_scalar(query).fetch_one(&self.pool).await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(UNDEFINED_TABLE) => None,
            other => other?,
        };
        let known = MIGRATOR.iter().map(|migration| migration.version).max();
        if applied > known {
            bail!("the database was migrated by a later version of Phasemill; upgrade this one");
        }
        Ok(applied == known)
    }

    pub async fn migrate(&self) -> anyhow::Result<()> {
        MIGRATOR.run(&self.pool).await.context("migrating the database")?;
        let vectors = [
            ("autophase", AUTOPHASE.map(String::from).to_vec()),
            ("instcount", INSTCOUNT.map(String::from).to_vec()),
            ("profile", (0..PROFILE_LEN as u16).map(counter_name).collect()),
        ];
        for (observation, names) in vectors {
            sqlx::query(sql!("name_features")).bind(observation).bind(names).execute(&self.pool).await?;
        }
        Ok(())
    }
}
