//! What searches store: their evaluations, and for `tune` each program's winner after each round.
//!
//! `tune` has one job for each program and round. The transaction that stores the last job of the first round
//! picks the winners to share, and sets the lease back to the first program. A job is of the second round if its
//! program has a winner.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use phasemill_schema::id::{ProgramId, StateId};
use phasemill_schema::outcome::Failure;
use phasemill_schema::program::{Inputs, Program, Reference, Standing};
use phasemill_schema::search::{Tried, Tuned};
use sqlx::types::{Json, Uuid};
use sqlx::{PgConnection, PgExecutor};

use super::record::{BEGIN, Progressed};
use super::rows::Place;
use super::{Claim, Drawn, Reader, RunKey, Store};

const ROWS_AT_ONCE: usize = 20_000;

/// What a round of `tune` starts from.
pub struct Round {
    /// The result of the first round, if this is the second.
    pub earlier: Option<Tuned>,
    pub shared: Vec<Vec<u16>>,
    pub inputs: Vec<OtherInput>,
}

/// A program with other inputs than its own. It is runnable.
pub struct OtherInput {
    pub program: Arc<Program>,
    pub held_out: bool,
}

/// A row of the view `best`.
#[derive(sqlx::FromRow)]
pub struct Winner {
    pub program: String,
    pub passes: Vec<String>,
    pub baseline_cost: Option<i64>,
    pub best_cost: Option<i64>,
    pub state_after: Option<String>,
    pub checked: bool,
    pub unchecked: Option<String>,
    pub evaluations: i64,
    pub cpu_seconds: f64,
}

/// The cost of one program after the baseline, and after each shared sequence.
#[derive(sqlx::FromRow)]
pub struct SharedCosts {
    pub is_test: bool,
    pub baseline_cost: i64,
    pub shared_costs: Vec<Option<i64>>,
}

#[derive(sqlx::Type, sqlx::FromRow)]
#[sqlx(type_name = "store.evaluation")]
pub(super) struct EvaluationRow {
    run: RunKey,
    position: i32,
    episode: i32,
    number: i32,
    actions: Vec<i16>,
    observation: String,
    state: Option<Uuid>,
    cost: Option<i64>,
    failure: Option<String>,
    detail: Option<String>,
    is_first: bool,
}

impl EvaluationRow {
    pub fn tried(self) -> anyhow::Result<Tried> {
        let outcome = match self.state.zip(self.cost) {
            Some((state, cost)) => Ok((StateId(state.as_u128()), cost as u64)),
            None => Err(Failure {
                status: self.failure.unwrap_or_default().parse()?,
                detail: self.detail.unwrap_or_default(),
            }),
        };
        Ok(Tried { actions: unsigned(self.actions), observation: self.observation.parse()?, outcome })
    }
}

#[derive(sqlx::FromRow)]
struct SampledRow {
    #[sqlx(flatten)]
    drawn: Drawn,
    #[sqlx(flatten)]
    evaluation: EvaluationRow,
}

#[derive(sqlx::FromRow)]
struct InputRow {
    held_out: bool,
    args: Vec<String>,
    stdin: Vec<u8>,
    file_paths: Vec<String>,
    file_contents: Vec<Vec<u8>>,
    reference: Json<Reference>,
}

fn signed(actions: &[u16]) -> Vec<i16> {
    actions.iter().map(|action| *action as i16).collect()
}

pub(super) fn unsigned(actions: Vec<i16>) -> Vec<u16> {
    actions.into_iter().map(|action| action as u16).collect()
}

pub(super) async fn add_evaluations(
    transaction: &mut PgConnection,
    Place { run, position }: Place,
    searches: impl Iterator<Item = (u32, &[Tried])>,
) -> anyhow::Result<()> {
    let mut rows = Vec::new();
    for (episode, all) in searches {
        let mut seen = HashSet::new();
        rows.extend((0..).zip(all).map(|(number, Tried { actions, observation, outcome })| {
            let (reached, failure) = (outcome.as_ref().ok(), outcome.as_ref().err());
            EvaluationRow {
                run,
                position,
                episode: episode as i32,
                number,
                actions: signed(actions),
                observation: observation.to_string(),
                state: reached.map(|(state, _)| Uuid::from_u128(state.0)),
                cost: reached.map(|(_, cost)| *cost as i64),
                failure: failure.map(|failure| failure.status.to_string()),
                detail: failure.map(|failure| failure.detail.clone()),
                is_first: reached.is_some_and(|(state, _)| seen.insert(*state)),
            }
        }));
    }
    for rows in rows.chunks(ROWS_AT_ONCE) {
        let insert = sqlx::query("INSERT INTO store.evaluation SELECT * FROM unnest($1::store.evaluation[])");
        insert.bind(rows).execute(&mut *transaction).await?;
    }
    Ok(())
}

#[derive(sqlx::FromRow)]
struct WinnerRow {
    baseline_cost: Option<i64>,
    best_cost: Option<i64>,
    state: Option<Uuid>,
    actions: Vec<i16>,
    own_steps: Vec<String>,
    unchecked: Option<String>,
    evaluations: i64,
    cpu_seconds: f64,
    shared_costs: Vec<Option<i64>>,
}

/// The result of the last round that a program has had.
async fn tuned(database: impl PgExecutor<'_>, place: Place) -> anyhow::Result<Option<Tuned>> {
    let query = "SELECT w.*, own_steps FROM store.winner w JOIN store.run_program USING (run, position) \
                 WHERE run = $1 AND position = $2 ORDER BY round DESC LIMIT 1";
    let row = sqlx::query_as(query).bind(place.run).bind(place.position).fetch_optional(database).await?;
    let cost = |cost: Option<i64>| cost.map(|cost| cost as u64);
    Ok(row.map(|row: WinnerRow| Tuned {
        baseline_cost: cost(row.baseline_cost),
        best: row.state.map(|state| StateId(state.as_u128())).zip(cost(row.best_cost)),
        actions: unsigned(row.actions),
        own_steps: row.own_steps,
        unchecked: row.unchecked,
        evaluations: row.evaluations as u64,
        cpu_seconds: row.cpu_seconds,
        shared_costs: row.shared_costs.into_iter().map(cost).collect(),
    }))
}

impl Reader {
    pub async fn tuned(&mut self, position: i32) -> anyhow::Result<Option<Tuned>> {
        tuned(&mut *self.transaction, Place { run: self.run, position }).await
    }

    /// The positions of the programs whose winners were tried on others.
    pub async fn lenders(&mut self) -> anyhow::Result<Vec<i32>> {
        let query = "SELECT w.position FROM store.winner w JOIN store.shared USING (run, actions) \
                     JOIN store.run_program p ON (p.run, p.position) = (w.run, w.position) \
                     WHERE w.run = $1 AND round = 0 AND NOT is_test AND w.best_cost < baseline_cost";
        Ok(sqlx::query_scalar(query).bind(self.run).fetch_all(&mut *self.transaction).await?)
    }
}

impl Round {
    pub fn number(&self) -> u16 {
        self.earlier.is_some().into()
    }
}

impl Store {
    /// Replaces the inputs that a program has beside its own.
    pub async fn set_inputs(&self, id: ProgramId, inputs: &[OtherInput]) -> anyhow::Result<()> {
        let (id, mut transaction) = (Uuid::from_u128(id.0), self.pool.begin().await?);
        sqlx::query("SELECT FROM store.content WHERE id = $1 FOR NO KEY UPDATE")
            .bind(id)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("DELETE FROM store.input WHERE content = $1").bind(id).execute(&mut *transaction).await?;
        for (number, OtherInput { program, held_out }) in (1..).zip(inputs) {
            let Inputs { args, stdin, files, .. } = &program.inputs;
            sqlx::query("INSERT INTO store.input VALUES ($1, $2, $3, $4, $5, $6, $7, $8)")
                .bind(id)
                .bind::<i32>(number)
                .bind(held_out)
                .bind(args)
                .bind(&stdin[..])
                .bind(Vec::from_iter(files.keys().cloned()))
                .bind(Vec::from_iter(files.values().map(|content| &content[..])))
                .bind(program.standing.reference().map(Json))
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Gives a program that was derived from another the inputs that that has beside its own.
    pub async fn copy_inputs(&self, from: &Program, to: ProgramId) -> anyhow::Result<()> {
        self.set_inputs(to, &self.other_inputs(from).await?).await
    }

    /// The sequences that the second round of `run` tries, by rank.
    pub async fn shared(&self, run: RunKey) -> anyhow::Result<Vec<Vec<u16>>> {
        let query = sqlx::query_scalar("SELECT actions FROM store.shared WHERE run = $1 ORDER BY rank");
        Ok(query.bind(run).fetch_all(&self.pool).await?.into_iter().map(unsigned).collect())
    }

    pub async fn round(&self, claim: &Claim, program: &Program) -> anyhow::Result<Round> {
        let (earlier, shared) = (tuned(&self.pool, claim.place).await?, self.shared(claim.place.run).await?);
        Ok(Round { earlier, shared, inputs: self.other_inputs(program).await? })
    }

    async fn other_inputs(&self, program: &Program) -> anyhow::Result<Vec<OtherInput>> {
        let inputs = sqlx::query_as("SELECT * FROM store.input WHERE content = $1 ORDER BY number");
        let inputs = inputs.bind(Uuid::from_u128(program.id.0)).fetch_all(&self.pool).await?.into_iter().map(
            |row: InputRow| {
                let inputs = Inputs {
                    args: row.args,
                    stdin: row.stdin.into(),
                    files: row
                        .file_paths
                        .into_iter()
                        .zip(row.file_contents.into_iter().map(Into::into))
                        .collect(),
                    libraries: program.inputs.libraries.clone(),
                };
                let (module, standing) = (program.module.clone(), Standing::Runnable(row.reference.0));
                let program = Arc::new(Program { id: program.id, module, inputs, standing });
                OtherInput { program, held_out: row.held_out }
            },
        );
        Ok(inputs.collect())
    }

    /// Like [`Self::record`], for a round of `tune`.
    pub async fn record_round(
        &self,
        claim: &Claim,
        round: u16,
        tuned: &Tuned,
        tried: &[Tried],
        spent: Duration,
    ) -> anyhow::Result<Option<u64>> {
        let mut transaction = self.pool.begin_with(BEGIN).await?;
        if !claim.take(&mut transaction).await? {
            return Ok(None);
        }
        add_evaluations(&mut transaction, claim.place, [(round.into(), tried)].into_iter()).await?;
        let cost = |cost: Option<u64>| cost.map(|cost| cost as i64);
        sqlx::query("INSERT INTO store.winner VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)")
            .bind(claim.place.run)
            .bind(claim.place.position)
            .bind(round as i16)
            .bind(cost(tuned.baseline_cost))
            .bind(cost(tuned.best.map(|(_, cost)| cost)))
            .bind(tuned.best.map(|(state, _)| Uuid::from_u128(state.0)))
            .bind(signed(&tuned.actions))
            .bind(&tuned.unchecked)
            .bind(tuned.evaluations as i64)
            .bind(tuned.cpu_seconds)
            .bind(Vec::from_iter(tuned.shared_costs.iter().copied().map(cost)))
            .execute(&mut *transaction)
            .await?;
        if !tuned.own_steps.is_empty() {
            sqlx::query("UPDATE store.run_program SET own_steps = $3 WHERE run = $1 AND position = $2")
                .bind(claim.place.run)
                .bind(claim.place.position)
                .bind(&tuned.own_steps)
                .execute(&mut *transaction)
                .await?;
        }
        let steps = tried.iter().map(|tried| tried.actions.len()).sum();
        let failures = tried.iter().filter(|tried| tried.outcome.is_err()).count();
        if !claim
            .advance(&mut transaction, Progressed { episodes: 1, steps, failures, measured: 0, spent })
            .await?
        {
            return Ok(None);
        }
        if let Some(tuning) = claim.config.tuning().filter(|tuning| round == 0 && tuning.share > 0) {
            let share =
                sqlx::query(sql!("share_winners")).bind(claim.place.run).bind(i64::from(tuning.share));
            share.execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(Some(steps as u64))
    }

    /// Up to `most` of a run's winners, by the name of their program, from the one `after` that name.
    pub async fn winners(&self, run: &str, after: &str, most: i64) -> anyhow::Result<Vec<Winner>> {
        let query = "SELECT * FROM best WHERE run = $1 AND program > $2 ORDER BY program LIMIT $3";
        Ok(sqlx::query_as(query).bind(run).bind(after).bind(most).fetch_all(&self.pool).await?)
    }

    pub async fn shared_costs(&self, run: RunKey) -> anyhow::Result<Vec<SharedCosts>> {
        let query = "SELECT is_test, baseline_cost, shared_costs FROM store.winner JOIN store.run_program \
                     USING (run, position) WHERE run = $1 AND round = 1 AND baseline_cost > 0 ORDER BY position";
        Ok(sqlx::query_as(query).bind(run).fetch_all(&self.pool).await?)
    }

    /// `count` evaluations, or all if there are no more, in the order of their programs.
    pub async fn sample_evaluations(
        &self,
        run: RunKey,
        count: u32,
        seed: u64,
    ) -> anyhow::Result<Vec<(Drawn, Tried)>> {
        let query = sqlx::query_as(sql!("sample_evaluations")).bind(run).bind(i64::from(count));
        let rows: Vec<SampledRow> = query.bind(seed as i64).fetch_all(&self.pool).await?;
        rows.into_iter().map(|row| Ok((row.drawn, row.evaluation.tried()?))).collect()
    }
}
