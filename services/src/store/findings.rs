//! Findings, grouped by signature, and the episodes behind them.

use anyhow::{Context, ensure};
use phasemill_schema::action::Action;
use phasemill_schema::config::{Measure, RunConfig};
use phasemill_schema::id::ProgramId;
use phasemill_schema::observation::Observation;
use phasemill_schema::outcome::Failure;
use sqlx::types::Uuid;

use super::Store;

#[derive(sqlx::FromRow)]
pub struct Finding {
    pub id: String,
    pub kind: String,
    pub signature: String,
    pub count: i64,
    pub programs: i64,
    /// The program with the shortest way to it, and that way.
    pub program: String,
    pub actions: Vec<String>,
    /// Where that way is stored, if it is.
    pub run: Option<String>,
    pub episode: Option<i32>,
    pub evaluation: Option<i32>,
}

/// All that is needed to make a finding happen again.
pub struct Example {
    pub program: ProgramId,
    pub actions: Vec<Action>,
    pub measure: Measure,
    pub failure: Failure,
}

#[derive(sqlx::FromRow)]
struct ExampleRow {
    content: Uuid,
    #[sqlx(json)]
    config: RunConfig,
    toolchain: String,
    actions: Vec<i16>,
    detail: String,
    /// What an evaluation measured, which its run need not.
    observation: Option<String>,
    own_steps: Vec<String>,
}

impl Store {
    /// The most frequent first.
    pub async fn findings(&self) -> anyhow::Result<Vec<Finding>> {
        Ok(sqlx::query_as(sql!("finding_groups")).bind(None::<i64>).fetch_all(&self.pool).await?)
    }

    pub async fn example(&self, finding: &Finding) -> anyhow::Result<Example> {
        let Finding { kind, signature, program, actions, .. } = finding;
        let status = kind
            .parse()
            .ok()
            .context("it is a result that did not repeat, so there is no failure to reduce")?;
        let ours = self.toolchain.to_string();
        let query = sqlx::query_as(sql!("finding_example")).bind(kind).bind(program).bind(actions);
        let row = query.bind(signature).bind(&ours).fetch_optional(&self.pool).await?;
        let ExampleRow { content, mut config, toolchain, actions, detail, observation, own_steps } =
            row.context("its run has been deleted")?;
        ensure!(toolchain == ours, "it was found with {toolchain}, and this is {ours}");
        config.measure.observe.extend(observation.as_deref().map(str::parse::<Observation>).transpose()?);
        let space = config.space.with(&own_steps)?;
        Ok(Example {
            program: ProgramId(content.as_u128()),
            actions: actions.iter().map(|number| space.actions[*number as usize].clone()).collect(),
            measure: config.measure,
            failure: Failure { status, detail },
        })
    }
}
