//! Stores a run that another installation exported. It is one transaction, so all of it arrives or none.

use anyhow::{Context, bail};
use phasemill_schema::config::RunConfig;
use phasemill_schema::program::Program;
use sqlx::AssertSqlSafe;
use sqlx::types::{JsonValue, Uuid};

use super::rows::{EpisodeRow, Place, StateRow, TimingRow};
use super::snapshot::SETTINGS;
use super::{Provenance, Reader, RunEpisode, RunProgram, RunState, Store, marks, programs};

/// A run on its way in. Dropping it leaves nothing behind.
pub struct Arrival {
    /// Sees what has been added so far.
    pub reader: Reader,
    toolchain: String,
}

impl Store {
    /// `written` is `config` as the other installation stored it. The times are in ISO 8601.
    pub async fn begin_arrival(
        &self,
        name: &str,
        (config, written): (&RunConfig, &JsonValue),
        (created_at, finished_at): (&str, Option<&str>),
    ) -> anyhow::Result<Arrival> {
        let mut transaction = self.pool.begin_with(AssertSqlSafe(format!("BEGIN; {SETTINGS}"))).await?;
        let toolchain = self.toolchain.to_string();
        let run = sqlx::query_scalar(sql!("import_run"))
            .bind(name)
            .bind(written)
            .bind(config.space.actions.iter().map(|action| &*action.name).collect::<Vec<_>>())
            .bind(&self.toolchain.llvm_version)
            .bind(&toolchain)
            .bind(created_at)
            .bind(finished_at)
            .fetch_optional(&mut *transaction)
            .await?;
        let run =
            run.with_context(|| format!("there is already a run called `{name}`; give another --name"))?;
        Ok(Arrival { reader: Reader { transaction, run }, toolchain })
    }
}

impl Arrival {
    fn place(&self, position: i32) -> Place {
        Place { run: self.reader.run, position }
    }

    pub async fn add_program(
        &mut self,
        placed: &RunProgram,
        program: &Program,
        provenance: &Provenance,
    ) -> anyhow::Result<()> {
        let Reader { transaction, run } = &mut self.reader;
        let Provenance { marks, expected, import } = provenance;
        programs::add_contents(&mut **transaction, &self.toolchain, &[(program, expected)]).await?;
        marks::mark(&mut **transaction, &[(&placed.name, program, marks)], *import).await?;
        sqlx::query(sql!("import_program"))
            .bind(*run)
            .bind(placed.position)
            .bind(&placed.name)
            .bind(Uuid::from_u128(program.id.0))
            .bind(&placed.license)
            .bind(Uuid::from_u128(program.module.state.0))
            .bind(placed.start_cost)
            .bind(placed.o3_cost)
            .bind(placed.oz_cost)
            .bind(placed.start_nanoseconds)
            .bind(placed.best_cost)
            .bind(&placed.best_actions)
            .bind(placed.source_state.map(|state| Uuid::from_u128(state.0)))
            .execute(&mut **transaction)
            .await?;
        Ok(())
    }

    pub async fn add_states(&mut self, states: &[RunState]) -> anyhow::Result<()> {
        let (mut rows, mut timings) = (Vec::new(), Vec::new());
        for RunState { position, id, episode, step, measured } in states {
            let place = self.place(*position);
            rows.push(StateRow::new(place, *id, (*episode, (*step).into()), measured));
            timings.extend(measured.runtime.iter().map(|timing| TimingRow::new(place, timing)));
        }
        let transaction = &mut *self.reader.transaction;
        let query = sqlx::query("INSERT INTO store.state SELECT * FROM unnest($1::store.state[])");
        query.bind(rows).execute(&mut *transaction).await?;
        if !timings.is_empty() {
            let query =
                "INSERT INTO store.timing SELECT * FROM unnest($1::store.timing[]) ON CONFLICT DO NOTHING";
            sqlx::query(query).bind(timings).execute(transaction).await?;
        }
        Ok(())
    }

    pub async fn add_episodes(&mut self, episodes: &[RunEpisode]) -> anyhow::Result<()> {
        let rows = episodes.iter().map(|RunEpisode { position, episode, trace, costs, probabilities }| {
            let mut row = EpisodeRow::empty(self.place(*position), episode.number);
            row.extend(&episode.actions, trace, costs.clone());
            row.set_probabilities(0, probabilities);
            row
        });
        let rows: Vec<_> = rows.collect();
        let query = sqlx::query("INSERT INTO store.episode SELECT * FROM unnest($1::store.episode[])");
        query.bind(rows).execute(&mut *self.reader.transaction).await?;
        Ok(())
    }

    pub async fn commit(self) -> anyhow::Result<()> {
        let Reader { mut transaction, run } = self.reader;
        let stray = sqlx::query_scalar(sql!("import_stray_state")).bind(run);
        if let Some::<String>(state) = stray.fetch_optional(&mut *transaction).await? {
            bail!("the state {state} is listed twice, or the step that it names does not lead to it");
        }
        sqlx::query(sql!("import_totals")).bind(run).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}
