//! Brings a database to this version's schema and grants, or checks that it is there.

use anyhow::{Context, bail, ensure};
use phasemill_schema::features::{AUTOPHASE, INSTCOUNT, PROFILE_LEN, counter_name};
use sqlx::migrate::Migrator;

use super::Store;
use super::trouble::has_code;

static MIGRATOR: Migrator = sqlx::migrate!("../migrations");

const UNDEFINED_TABLE: &str = "42P01";
const INSUFFICIENT_PRIVILEGE: &str = "42501";

/// One of the database's roles, as this login sees it.
#[derive(sqlx::FromRow)]
pub struct DatabaseRole {
    /// Such as `worker`.
    pub role: String,
    /// Its name on the server.
    pub grantee: String,
    pub exists: bool,
    pub is_member: bool,
    /// The privileges of the role that this login does not have.
    pub lacking: Vec<String>,
}

impl Store {
    /// Whether every migration has been applied. A database from a later version is an error.
    pub async fn is_migrated(&self) -> anyhow::Result<bool> {
        let query = sqlx::query_scalar("SELECT version FROM _sqlx_migrations");
        let applied: Vec<i64> = match query.fetch_all(&self.pool).await.map_err(anyhow::Error::from) {
            Err(error) if has_code(&error, &[UNDEFINED_TABLE]) => Vec::new(),
            Err(error) if has_code(&error, &[INSUFFICIENT_PRIVILEGE]) => {
                let query = sqlx::query_as("SELECT current_user::text, current_database()::text");
                let (login, database): (String, String) = query.fetch_one(&self.pool).await?;
                bail!(
                    "the login `{login}` has no privileges in this database; grant it a role such as \
                     `{database}_reader`, and have the owner run `phasemill migrate`"
                )
            }
            other => other?,
        };
        ensure!(
            applied.iter().all(|version| MIGRATOR.version_exists(*version)),
            "the database was migrated by a later version of Phasemill; upgrade this one"
        );
        Ok(MIGRATOR.iter().all(|migration| applied.contains(&migration.version)))
    }

    /// It is one transaction, so nobody sees a table before its grants, and a failure changes nothing.
    pub async fn migrate(&self) -> anyhow::Result<()> {
        let mut transaction = self.pool.begin().await?;
        // The migrator's own lock ends before the transaction does.
        sqlx::query("SELECT pg_advisory_xact_lock(hashtext('phasemill migrate'))")
            .execute(&mut *transaction)
            .await?;
        MIGRATOR
            .run(&mut *transaction)
            .await
            .context("migrating the database, which only its owner may do")?;
        let vectors = [
            ("autophase", AUTOPHASE.map(String::from).to_vec()),
            ("instcount", INSTCOUNT.map(String::from).to_vec()),
            ("profile", (0..PROFILE_LEN as u16).map(counter_name).collect()),
        ];
        for (observation, names) in vectors {
            sqlx::query(sql!("name_features"))
                .bind(observation)
                .bind(names)
                .execute(&mut *transaction)
                .await?;
        }
        sqlx::raw_sql(sql!("name_counters")).execute(&mut *transaction).await?;
        sqlx::raw_sql(sql!("grants")).execute(&mut *transaction).await.context("granting privileges")?;
        Ok(transaction.commit().await?)
    }

    pub async fn roles(&self) -> anyhow::Result<Vec<DatabaseRole>> {
        Ok(sqlx::query_as(sql!("roles")).fetch_all(&self.pool).await?)
    }
}
