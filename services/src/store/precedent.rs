//! Reads back what another run has already found, since the same program, config and actions give the same
//! result. A repeat of a run then evaluates nothing, and a longer run only its extra episodes.

use std::collections::{BTreeSet, HashMap};

use phasemill_schema::id::{CodeId, StateId};
use phasemill_schema::job::Episode;
use phasemill_schema::outcome::Report;
use sqlx::types::Uuid;

use super::record::BEGIN;
use super::rows::{EpisodeRow, Place, StateRow};
use super::{BaselineCosts, Claim, Store};

#[derive(Default)]
pub struct Precedent {
    pub report: Report,
    /// Known once the other run has finished.
    pub baselines: Option<BaselineCosts>,
    /// The scale of its runtimes, which those baselines are on.
    pub start_nanoseconds: Option<i64>,
}

#[derive(sqlx::FromRow)]
struct Source {
    #[sqlx(flatten)]
    place: Place,
    start_nanoseconds: Option<i64>,
    #[sqlx(flatten)]
    baselines: BaselineCosts,
    finished: bool,
}

impl Store {
    /// Those of the episodes `numbers` that are stored, with their states and the `start` state.
    pub(super) async fn read_episodes(
        &self,
        place: Place,
        start: Uuid,
        numbers: &[i32],
    ) -> anyhow::Result<(Vec<EpisodeRow>, Vec<StateRow>)> {
        let mut transaction = self.pool.begin_with(BEGIN).await?;
        let query = sqlx::query_as(
            "SELECT * FROM store.episode WHERE run = $1 AND position = $2 AND episode = ANY ($3)",
        );
        let episodes: Vec<EpisodeRow> =
            query.bind(place.run).bind(place.position).bind(numbers).fetch_all(&mut *transaction).await?;
        let ids: BTreeSet<_> =
            episodes.iter().flat_map(|episode| &episode.states).chain([&start]).copied().collect();
        let query = sqlx::query_as(sql!("precedent_states")).bind(place.run).bind(place.position);
        let states = query.bind(Vec::from_iter(ids)).fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok((episodes, states))
    }

    /// Those of a job's `episodes` that another run has stored.
    pub async fn precedent(&self, claim: &Claim, episodes: &[Episode]) -> anyhow::Result<Precedent> {
        let query = sqlx::query_as(sql!("find_precedent"))
            .bind(claim.place.run)
            .bind(claim.content)
            .bind(&claim.job.program);
        let Some(Source { place, start_nanoseconds, baselines, finished }) =
            query.fetch_optional(&self.pool).await?
        else {
            return Ok(Precedent::default());
        };
        let numbers: Vec<_> = episodes.iter().map(|episode| episode.number as i32).collect();
        let (episodes, states) = self.read_episodes(place, claim.start_state, &numbers).await?;

        let codes: Vec<Uuid> = states.iter().filter_map(|state| state.code).collect();
        let timings = match start_nanoseconds {
            Some(start_nanoseconds) => self.timings(place, &codes, start_nanoseconds).await?,
            None => HashMap::new(),
        };
        // A delete that has begun meanwhile may have taken some of those rows.
        let whole =
            sqlx::query("SELECT FROM store.run WHERE key = $1 AND status <> 'deleting'").bind(place.run);
        if whole.fetch_optional(&self.pool).await?.is_none() {
            return Ok(Precedent::default());
        }
        let states = states.into_iter().map(|state| {
            let timing = state.code.and_then(|code| timings.get(&CodeId(code.as_u128()))).cloned();
            (StateId(state.id.as_u128()), state.measurements(timing))
        });
        let traces = episodes
            .iter()
            .map(|row| Ok((row.episode as u32, row.trace()?)))
            .collect::<anyhow::Result<_>>()?;
        let report = Report { traces, states: states.collect() };
        Ok(Precedent { report, baselines: finished.then_some(baselines), start_nanoseconds })
    }
}
