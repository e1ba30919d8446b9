//! The versions of the default config, and the programs that a config derives.

use anyhow::Context;
use phasemill_schema::edit::{Edit, Settings};
use phasemill_schema::program::StartModule;
use sqlx::types::{Json, Uuid};

use super::{Member, Store};

impl Store {
    /// One version of the default, or else the latest, with its number.
    pub async fn settings(&self, version: Option<i32>) -> anyhow::Result<(i32, Settings)> {
        let query = "SELECT version, settings FROM store.config WHERE version = coalesce($1, version) ORDER BY 1 DESC LIMIT 1";
        let row = sqlx::query_as(query).bind(version).fetch_optional(&self.pool).await?;
        let (version, Json(settings)) =
            row.context("the config has no such version (`phasemill config history` lists them)")?;
        Ok((version, settings))
    }

    /// Adds a version in which `edits`, typed as `texts`, are applied to the latest. Whoever loses the race for
    /// a number starts again from the winner's version, so no edit is lost.
    pub async fn edit_settings(&self, edits: &[Edit], texts: &[String]) -> anyhow::Result<(i32, Settings)> {
        loop {
            let (latest, settings) = self.settings(None).await?;
            let edited = settings.edited(edits)?;
            let query = "INSERT INTO store.config (version, settings, edits) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            let query = sqlx::query(query).bind(latest + 1).bind(Json(&edited)).bind(texts);
            if query.execute(&self.pool).await?.rows_affected() == 1 {
                return Ok((latest + 1, edited));
            }
        }
    }

    /// Stores the program that `source` is with `module` for its start.
    pub async fn derive(&self, source: &Member, module: &StartModule) -> anyhow::Result<Member> {
        let id = source.id.derived(module.state);
        sqlx::query(sql!("derive_program"))
            .bind(&source.name)
            .bind(Uuid::from_u128(source.id.0))
            .bind(Uuid::from_u128(id.0))
            .bind(Uuid::from_u128(module.state.0))
            .bind(module.ir_count as i64)
            .bind(&module.bitcode[..])
            .execute(&self.pool)
            .await?;
        Ok(Member { id, ir_count: module.ir_count, ..source.clone() })
    }
}
