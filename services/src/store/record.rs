//! Stores a job's results, once.

use std::collections::HashSet;

use anyhow::Context;
use phasemill_schema::id::StateId;
use phasemill_schema::job::Episode;
use phasemill_schema::observation::{Measurements, Profile};
use phasemill_schema::outcome::{Report, Trace};
use sqlx::types::Uuid;

use super::{CHANNEL, Claim, Store};

/// The costs after the stock pipelines, where they could be measured.
#[derive(Clone, Copy, Default)]
pub struct BaselineCosts {
    pub o3: Option<u64>,
    pub oz: Option<u64>,
}

/// These mirror the tables, column for column, so that one array carries a job's rows.
#[derive(sqlx::Type)]
#[sqlx(type_name = "store.episode")]
struct EpisodeRow {
    run: i32,
    position: i32,
    episode: i32,
    actions: Vec<i16>,
    states: Vec<Uuid>,
    costs: Vec<i64>,
    failure: Option<String>,
    detail: Option<String>,
    patch_steps: Option<Vec<i16>>,
    patches: Option<Vec<Uuid>>,
}

#[derive(sqlx::Type)]
#[sqlx(type_name = "store.state")]
struct StateRow {
    id: Uuid,
    run: i32,
    position: i32,
    episode: i32,
    step: i32,
    ir_count: i64,
    text_size: Option<i64>,
    data_size: Option<i64>,
    bss_size: Option<i64>,
    executed: Option<i64>,
    est_cycles: Option<i64>,
    autophase: Option<Vec<u8>>,
    instcount: Option<Vec<u8>>,
    profile: Option<Vec<u8>>,
    function_names: Option<Vec<String>>,
    function_profiles: Option<Vec<Vec<u8>>>,
}

#[derive(sqlx::Type)]
#[sqlx(type_name = "store.patch")]
struct PatchRow {
    id: Uuid,
    content: Uuid,
    function: Option<i32>,
    bitcode: Vec<u8>,
}

fn pack(numbers: impl Iterator<Item = u64>) -> Vec<u8> {
    let mut packed = Vec::with_capacity(128);
    numbers.for_each(|number| _ = leb128::write::unsigned(&mut packed, number));
    packed
}

fn pack_profile(profile: &Profile) -> Vec<u8> {
    let mut last = 0;
    pack(
        profile
            .iter()
            .flat_map(|&(index, count)| [(index - std::mem::replace(&mut last, index)).into(), count]),
    )
}

fn signed(number: Option<u64>) -> Option<i64> {
    number.map(|number| number as i64)
}

/// A job's results, as rows.
struct Rows<'a> {
    claim: &'a Claim,
    report: &'a Report,
    episodes: Vec<EpisodeRow>,
    states: Vec<StateRow>,
    seen: HashSet<StateId>,
    /// The lowest cost, then the fewest actions, then the lowest actions.
    best: Option<(i64, usize, Vec<i16>)>,
}

impl Rows<'_> {
    /// Adds the state if it is new, and returns its cost.
    fn add_state(&mut self, id: StateId, episode: u32, step: usize) -> Option<i64> {
        let measured: &Measurements = self.report.states.get(&id)?;
        if self.seen.insert(id) {
            let vector = |vector: &Option<Vec<u32>>| {
                vector.as_ref().map(|vector| pack(vector.iter().map(|count| (*count).into())))
            };
            let functions = measured.function_profile.as_ref().map(|functions| functions.iter());
            self.states.push(StateRow {
                id: Uuid::from_u128(id.0),
                run: self.claim.run.0,
                position: self.claim.position,
                episode: episode as i32,
                step: step as i32,
                ir_count: measured.ir_count as i64,
                text_size: signed(measured.size.map(|size| size.text)),
                data_size: signed(measured.size.map(|size| size.data)),
                bss_size: signed(measured.size.map(|size| size.bss)),
                executed: signed(measured.executed),
                est_cycles: signed(measured.est_cycles),
                autophase: vector(&measured.autophase),
                instcount: vector(&measured.instcount),
                profile: measured.profile.as_ref().map(pack_profile),
                function_names: functions
                    .clone()
                    .map(|functions| functions.map(|(name, _)| name.clone()).collect()),
                function_profiles: functions
                    .map(|functions| functions.map(|(_, profile)| pack_profile(profile)).collect()),
            });
        }
        signed(measured.cost(self.claim.config.reward))
    }

    fn offer(&mut self, cost: i64, actions: &[i16]) {
        if self
            .best
            .as_ref()
            .is_none_or(|(best, length, known)| (cost, actions.len(), actions) < (*best, *length, known))
        {
            self.best = Some((cost, actions.len(), actions.to_vec()));
        }
    }

    fn add_episode(&mut self, episode: &Episode, trace: &Trace) -> Option<()> {
        let tried = trace.states.len() + usize::from(trace.failure.is_some());
        let actions: Vec<_> = episode.actions.get(..tried)?.iter().map(|action| *action as i16).collect();
        let (mut costs, mut effective) = (Vec::new(), Vec::new());
        let mut last = StateId(self.claim.start_state.as_u128());
        for (step, (state, action)) in (1..).zip(trace.states.iter().zip(&actions)) {
            let cost = self.add_state(*state, episode.number, step)?;
            costs.push(cost);
            if std::mem::replace(&mut last, *state) != *state {
                effective.push(*action);
                self.offer(cost, &effective);
            }
        }
        let patches = Some(&trace.patches).filter(|patches| !patches.is_empty());
        self.episodes.push(EpisodeRow {
            run: self.claim.run.0,
            position: self.claim.position,
            episode: episode.number as i32,
            actions,
            states: trace.states.iter().map(|state| Uuid::from_u128(state.0)).collect(),
            costs,
            failure: trace.failure.as_ref().map(|failure| failure.status.to_string()),
            detail: trace.failure.as_ref().map(|failure| failure.detail.clone()),
            patch_steps: patches.map(|patches| patches.iter().map(|(step, _)| *step as i16).collect()),
            patches: patches
                .map(|patches| patches.iter().map(|(_, patch)| Uuid::from_u128(patch.0)).collect()),
        });
        Some(())
    }
}

impl Store {
    /// Stores the results of all of a job's `episodes`, unless some worker already has.
    pub async fn record(
        &self,
        claim: &Claim,
        episodes: &[Episode],
        report: &Report,
        baselines: BaselineCosts,
    ) -> anyhow::Result<()> {
        let mut rows = Rows {
            claim,
            report,
            episodes: Vec::new(),
            states: Vec::new(),
            seen: HashSet::new(),
            best: None,
        };
        let start_cost = rows.add_state(StateId(claim.start_state.as_u128()), episodes[0].number, 0);
        start_cost.into_iter().for_each(|cost| rows.offer(cost, &[]));
        for episode in episodes {
            let added = report.traces.get(&episode.number).and_then(|trace| rows.add_episode(episode, trace));
            added.with_context(|| {
                format!("the engine's report on episode {} is incomplete", episode.number)
            })?;
        }
        let patches = report.patches.iter().map(|(id, patch)| PatchRow {
            id: Uuid::from_u128(id.0),
            content: claim.content,
            function: patch.function.map(|function| function as i32),
            bitcode: patch.bitcode.to_vec(),
        });

        let mut transaction =
            self.pool.begin_with("BEGIN; SET LOCAL enable_seqscan = off; SET LOCAL jit = off").await?;
        let job = sqlx::query("DELETE FROM store.job WHERE id = $1").bind(claim.job.id);
        if job.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(());
        }
        let (best_cost, best_actions) = rows.best.map(|(cost, _, actions)| (cost, actions)).unzip();
        let steps: usize = rows.episodes.iter().map(|episode| episode.actions.len()).sum();
        let failures = rows.episodes.iter().filter(|episode| episode.failure.is_some()).count();
        // Rows that other jobs also write come last, and always in this order: patches (which are sorted),
        // the program, the run. So locks are held briefly, and cannot form a cycle.
        let statements = [
            sqlx::query("INSERT INTO store.episode SELECT * FROM unnest($1::store.episode[])")
                .bind(rows.episodes),
            sqlx::query(
                "INSERT INTO store.patch SELECT * FROM unnest($1::store.patch[]) ON CONFLICT DO NOTHING",
            )
            .bind(patches.collect::<Vec<_>>()),
            sqlx::query(sql!("record_program"))
                .bind(claim.run)
                .bind(claim.position)
                .bind(start_cost)
                .bind(signed(baselines.o3))
                .bind(signed(baselines.oz))
                .bind(best_cost)
                .bind(best_actions),
            sqlx::query(sql!("record_states")).bind(rows.states),
            sqlx::query(sql!("record_progress"))
                .bind(claim.run)
                .bind(episodes.len() as i64)
                .bind(steps as i64)
                .bind(failures as i64)
                .bind(CHANNEL),
        ];
        for statement in statements {
            statement.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}
