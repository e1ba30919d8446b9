//! Finds the way back to a stored state.

use anyhow::{Context, ensure};
use phasemill_schema::config::{Limits, RunConfig};
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::outcome::Patch;
use sqlx::types::Uuid;

use super::Store;

/// How to rebuild a state.
pub struct Recipe {
    pub program_name: String,
    pub program: ProgramId,
    pub actions: Vec<String>,
    pub steps: Vec<ReplayStep>,
    pub limits: Limits,
}

#[derive(sqlx::FromRow)]
struct RecipeRow {
    program: String,
    content: Uuid,
    #[sqlx(json)]
    config: RunConfig,
    toolchain: String,
    actions: Vec<i16>,
    patch_steps: Vec<i16>,
    patches: Vec<Uuid>,
}

#[derive(sqlx::FromRow)]
struct PatchRow {
    function: Option<i32>,
    bitcode: Vec<u8>,
}

impl Store {
    pub async fn recipe(&self, state: StateId) -> anyhow::Result<Recipe> {
        let ours = self.toolchain.to_string();
        let row = sqlx::query_as(sql!("recipe"))
            .bind(state.to_string())
            .bind(&ours)
            .fetch_optional(&self.pool)
            .await?;
        let row: RecipeRow = row.with_context(|| format!("no run has reached the state {state}"))?;
        ensure!(row.toolchain == ours, "that state was reached with {}, and this is {ours}", row.toolchain);

        let (mut actions, mut steps) = (Vec::new(), Vec::new());
        for (step, number) in (1..).zip(row.actions) {
            let action = row
                .config
                .space
                .actions
                .get(number as usize)
                .context("a stored action is not in its space")?;
            let mut patches = Vec::new();
            for (_, id) in row.patch_steps.iter().zip(&row.patches).filter(|(patched, _)| **patched == step) {
                let query = sqlx::query_as(
                    "SELECT function, bitcode FROM store.patch WHERE content = $1 AND id = $2",
                );
                let PatchRow { function, bitcode } =
                    query.bind(row.content).bind(id).fetch_one(&self.pool).await?;
                patches.push(Patch {
                    function: function.map(|function| function as u32),
                    bitcode: bitcode.into(),
                });
            }
            actions.push(action.name.clone());
            steps.push(if action.deterministic {
                ReplayStep::Apply(action.clone())
            } else {
                ReplayStep::Restore(patches)
            });
        }
        let program = ProgramId(row.content.as_u128());
        Ok(Recipe { program_name: row.program, program, actions, steps, limits: row.config.measure.limits })
    }

    /// Records the finding that following `recipe` gave `actual` and not `expected`.
    pub async fn record_mismatch(
        &self,
        recipe: &Recipe,
        expected: StateId,
        actual: StateId,
    ) -> anyhow::Result<()> {
        let query = sqlx::query("INSERT INTO store.mismatch VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        let query = query.bind(Uuid::from_u128(expected.0)).bind(Uuid::from_u128(actual.0));
        query.bind(&recipe.program_name).bind(&recipe.actions).execute(&self.pool).await?;
        Ok(())
    }
}
