//! Reads back a sample of a run's episodes, and records those that cannot be repeated.

use std::collections::BTreeMap;

use anyhow::Context;
use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::observation::Measurements;
use phasemill_schema::outcome::Trace;
use sqlx::types::Uuid;

use super::rows::Place;
use super::{RunKey, Store};

/// One episode of a sample.
#[derive(sqlx::FromRow)]
pub struct Drawn {
    #[sqlx(flatten)]
    place: Place,
    pub program: String,
    content: Uuid,
    start_state: Uuid,
    pub episode: i32,
    /// Those of its program, if it is an evaluation.
    #[sqlx(default)]
    pub own_steps: Vec<String>,
}

/// All that is stored of an episode, but for timings.
pub struct StoredEpisode {
    pub start: StateId,
    pub actions: Vec<u16>,
    pub trace: Trace,
    /// After each step that succeeded.
    pub costs: Vec<i64>,
    pub states: BTreeMap<StateId, Measurements>,
}

impl Drawn {
    pub fn program_id(&self) -> ProgramId {
        ProgramId(self.content.as_u128())
    }
}

impl Store {
    /// `count` episodes, or all if there are no more, in the order of their programs.
    pub async fn sample(&self, run: RunKey, count: u32, seed: u64) -> anyhow::Result<Vec<Drawn>> {
        let query =
            sqlx::query_as(sql!("sample_episodes")).bind(run).bind(i64::from(count)).bind(seed as i64);
        Ok(query.fetch_all(&self.pool).await?)
    }

    pub async fn stored_episode(&self, drawn: &Drawn) -> anyhow::Result<StoredEpisode> {
        let (mut episodes, states) =
            self.read_episodes(drawn.place, drawn.start_state, &[drawn.episode]).await?;
        let row = episodes.pop().context("the run is being deleted")?;
        let states = states.into_iter().map(|state| (StateId(state.id.as_u128()), state.measurements(None)));
        Ok(StoredEpisode {
            start: StateId(drawn.start_state.as_u128()),
            actions: row.actions.iter().map(|action| *action as u16).collect(),
            trace: row.trace()?,
            costs: row.costs,
            states: states.collect(),
        })
    }

    /// Records the finding that an episode came out differently after `actions`.
    pub async fn record_disagreement(
        &self,
        drawn: &Drawn,
        actions: &[u16],
        detail: &str,
    ) -> anyhow::Result<()> {
        sqlx::query("INSERT INTO store.disagreement VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING")
            .bind(drawn.place.run)
            .bind(drawn.place.position)
            .bind(drawn.episode)
            .bind(actions.iter().map(|action| *action as i16).collect::<Vec<_>>())
            .bind(detail)
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}
