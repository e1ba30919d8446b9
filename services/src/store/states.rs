//! Finds the way back to a stored state.

use anyhow::{Context, ensure};
use phasemill_schema::config::{Limits, RunConfig};
use phasemill_schema::engine::ReplayStep;
use phasemill_schema::id::{ProgramId, StateId};
use sqlx::types::Uuid;

use super::Store;
use super::rows::unpack_patches;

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
    patches: Option<Vec<u8>>,
    #[sqlx(default)]
    states: Vec<Uuid>,
    #[sqlx(default)]
    own_steps: Vec<String>,
}

impl Recipe {
    /// Its first `count` steps.
    pub fn first(&self, count: usize) -> Self {
        let (actions, steps) = (self.actions[..count].to_vec(), self.steps[..count].to_vec());
        Self { program_name: self.program_name.clone(), actions, steps, ..*self }
    }
}

impl Store {
    pub async fn recipe(&self, state: StateId) -> anyhow::Result<Recipe> {
        let ours = self.toolchain.to_string();
        let row = sqlx::query_as(sql!("recipe"))
            .bind(state.to_string())
            .bind(&ours)
            .fetch_optional(&self.pool)
            .await?;
        self.read_recipe(row.with_context(|| format!("no run has reached the state {state}"))?)
    }

    /// All steps of an episode, with its start state and the state after each step that succeeded.
    pub async fn episode_recipe(
        &self,
        run: &str,
        program: &str,
        episode: u32,
    ) -> anyhow::Result<(Recipe, Vec<StateId>)> {
        let query = sqlx::query_as(sql!("episode_recipe")).bind(run).bind(program).bind(i64::from(episode));
        let row: Option<RecipeRow> = query.fetch_optional(&self.pool).await?;
        let row =
            row.with_context(|| format!("no run called `{run}` has an episode {episode} of `{program}`"))?;
        let states = row.states.iter().map(|id| StateId(id.as_u128())).collect();
        Ok((self.read_recipe(row)?, states))
    }

    fn read_recipe(&self, row: RecipeRow) -> anyhow::Result<Recipe> {
        let ours = self.toolchain.to_string();
        ensure!(row.toolchain == ours, "that state was reached with {}, and this is {ours}", row.toolchain);

        let (space, history) = (
            &row.config.space.with(&row.own_steps)?.actions,
            row.actions.iter().map(|number| *number as u16).collect::<Vec<_>>(),
        );
        let steps = ReplayStep::along(space, &history, &unpack_patches(&row.patches.unwrap_or_default()));
        let actions = history.iter().map(|number| space[usize::from(*number)].name.clone()).collect();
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
