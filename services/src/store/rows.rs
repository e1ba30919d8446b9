//! Results as rows, and back. Each struct mirrors its table column for column, so that one array can carry
//! all of a job's rows.

use std::collections::BTreeMap;

use phasemill_schema::id::{CodeId, StateId};
use phasemill_schema::observation::{Guards, Measurements, Probe, Profile, Size, Timing};
use phasemill_schema::outcome::{Failure, Patch, Trace};
use sqlx::types::{Json, Uuid};

use super::RunKey;

/// One program of one run.
#[derive(Clone, Copy, sqlx::FromRow)]
pub struct Place {
    pub run: RunKey,
    pub position: i32,
}

#[derive(Clone, sqlx::Type, sqlx::FromRow)]
#[sqlx(type_name = "store.episode")]
pub struct EpisodeRow {
    run: RunKey,
    position: i32,
    pub episode: i32,
    pub actions: Vec<i16>,
    pub states: Vec<Uuid>,
    pub costs: Vec<i64>,
    pub failure: Option<String>,
    pub detail: Option<String>,
    patches: Option<Vec<u8>>,
    probabilities: Option<Vec<Option<f64>>>,
}

#[derive(sqlx::Type, sqlx::FromRow)]
#[sqlx(type_name = "store.state")]
pub struct StateRow {
    pub id: Uuid,
    run: RunKey,
    position: i32,
    ir_count: i32,
    episode: i32,
    step: i16,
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
    probe: Option<Vec<u8>>,
    pub code: Option<Uuid>,
    function_cycles: Option<Json<BTreeMap<String, u64>>>,
    ir: Option<String>,
    guards: Option<i64>,
    guards_failed: Option<i64>,
}

#[derive(sqlx::Type, sqlx::FromRow)]
#[sqlx(type_name = "store.timing")]
pub struct TimingRow {
    run: RunKey,
    position: i32,
    pub code: Uuid,
    relative: f64,
    samples: Vec<i64>,
    spread: f64,
    host: String,
}

fn pack(numbers: impl Iterator<Item = u64>) -> Vec<u8> {
    let mut packed = Vec::with_capacity(128);
    numbers.for_each(|number| _ = leb128::write::unsigned(&mut packed, number));
    packed
}

fn unpack(mut packed: &[u8]) -> Vec<u64> {
    std::iter::from_fn(|| leb128::read::unsigned(&mut packed).ok()).collect()
}

fn pack_profile(profile: &Profile) -> Vec<u8> {
    let mut last = 0;
    pack(
        profile
            .iter()
            .flat_map(|&(index, count)| [(index - std::mem::replace(&mut last, index)).into(), count]),
    )
}

fn unpack_profile(packed: &[u8]) -> Profile {
    let mut index = 0;
    let counter = |&[gap, count]: &[u64; 2]| {
        index += gap as u16;
        (index, count)
    };
    unpack(packed).as_chunks().0.iter().map(counter).collect()
}

fn pack_probe(probe: &Probe) -> Vec<u8> {
    let zigzag = |change: i64| (change << 1 ^ change >> 63) as u64;
    pack(
        probe
            .iter()
            .flat_map(|&(action, change)| [action.into(), change.map_or(0, |change| zigzag(change) + 1)]),
    )
}

fn unpack_probe(packed: &[u8]) -> Probe {
    let change = |zigzag: u64| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64);
    unpack(packed)
        .as_chunks()
        .0
        .iter()
        .map(|&[action, coded]| (action as u16, coded.checked_sub(1).map(change)))
        .collect()
}

fn pack_patches(patches: &[(u16, Patch)]) -> Vec<u8> {
    let packed = patches.iter().flat_map(|(step, Patch { function, bytes })| {
        let header = [(*step).into(), function.map_or(0, |place| u64::from(place) + 1), bytes.len() as u64];
        pack(header.into_iter()).into_iter().chain(bytes.iter().copied())
    });
    packed.collect()
}

pub fn unpack_patches(mut packed: &[u8]) -> Vec<(u16, Patch)> {
    let next = || {
        let [step, function, length] = [(); 3].map(|()| leb128::read::unsigned(&mut packed).ok());
        let bytes = packed.split_off(..length? as usize)?.to_vec().into();
        Some((step? as u16, Patch { function: function?.checked_sub(1).map(|place| place as u32), bytes }))
    };
    std::iter::from_fn(next).collect()
}

impl EpisodeRow {
    pub fn empty(Place { run, position }: Place, number: u32) -> Self {
        let (actions, states, costs, failure, detail, patches, probabilities) = Default::default();
        Self {
            run,
            position,
            episode: number as i32,
            actions,
            states,
            costs,
            failure,
            detail,
            patches,
            probabilities,
        }
    }

    /// Adds the steps of `trace`, which came of trying `actions` and has `costs`.
    pub fn extend(&mut self, actions: &[u16], trace: &Trace, costs: Vec<i64>) {
        let before = self.actions.len() as u16;
        let patches: Vec<_> =
            trace.patches.iter().map(|(step, patch)| (before + step, patch.clone())).collect();
        if !patches.is_empty() {
            self.patches.get_or_insert_default().extend(pack_patches(&patches));
        }
        let tried = actions.iter().take(trace.states.len() + usize::from(trace.failure.is_some()));
        self.actions.extend(tried.map(|action| *action as i16));
        self.states.extend(trace.states.iter().map(|state| Uuid::from_u128(state.0)));
        self.costs.extend(costs);
        self.failure = trace.failure.as_ref().map(|failure| failure.status.to_string());
        self.detail = trace.failure.as_ref().map(|failure| failure.detail.clone());
    }

    /// Sets the probabilities of the actions after the first `before`.
    pub fn set_probabilities(&mut self, before: usize, given: &[Option<f64>]) {
        let mut all = self.probabilities.take().unwrap_or_default();
        all.resize(before, None);
        all.extend(given.iter().take(self.actions.len() - before));
        self.probabilities = all.iter().any(Option::is_some).then_some(all);
    }

    /// Its first `steps` steps, which succeeded, as another episode.
    pub fn fork(mut self, number: u32, steps: usize) -> Self {
        self.actions.truncate(steps);
        self.states.truncate(steps);
        self.costs.truncate(steps);
        self.set_probabilities(steps, &[]);
        let mut patches = unpack_patches(self.patches.as_deref().unwrap_or_default());
        patches.retain(|(step, _)| usize::from(*step) <= steps);
        let patches = (!patches.is_empty()).then(|| pack_patches(&patches));
        Self { episode: number as i32, failure: None, detail: None, patches, ..self }
    }

    pub fn action_numbers(&self) -> Vec<u16> {
        self.actions.iter().map(|action| *action as u16).collect()
    }

    pub fn trace(&self) -> anyhow::Result<Trace> {
        let status = self.failure.as_deref().map(str::parse).transpose()?;
        Ok(Trace {
            states: self.states.iter().map(|state| StateId(state.as_u128())).collect(),
            failure: status.map(|status| Failure { status, detail: self.detail.clone().unwrap_or_default() }),
            patches: unpack_patches(self.patches.as_deref().unwrap_or_default()),
        })
    }

    /// About what it takes on disk, with its index entry.
    pub fn bytes(&self) -> usize {
        145 + 26 * self.actions.len() + self.patches.as_ref().map_or(0, Vec::len)
    }
}

impl StateRow {
    pub fn new(
        Place { run, position }: Place,
        id: StateId,
        (episode, step): (u32, usize),
        measured: &Measurements,
    ) -> Self {
        let signed = |number: Option<u64>| number.map(|number| number as i64);
        let vector = |vector: &Vec<u32>| pack(vector.iter().map(|count| (*count).into()));
        let functions = measured.function_profile.as_ref().map(|functions| functions.iter());
        Self {
            id: Uuid::from_u128(id.0),
            run,
            position,
            episode: episode as i32,
            step: step as i16,
            ir_count: measured.ir_count as i32,
            text_size: signed(measured.size.map(|size| size.text)),
            data_size: signed(measured.size.map(|size| size.data)),
            bss_size: signed(measured.size.map(|size| size.bss)),
            executed: signed(measured.executed),
            est_cycles: signed(measured.est_cycles),
            autophase: measured.autophase.as_ref().map(vector),
            instcount: measured.instcount.as_ref().map(vector),
            profile: measured.profile.as_ref().map(pack_profile),
            function_names: functions
                .clone()
                .map(|functions| functions.map(|(name, _)| name.clone()).collect()),
            function_profiles: functions
                .map(|functions| functions.map(|(_, profile)| pack_profile(profile)).collect()),
            probe: measured.probe.as_ref().map(pack_probe),
            code: measured.runtime.as_ref().map(|timing| Uuid::from_u128(timing.code.0)),
            function_cycles: measured.function_cycles.clone().map(Json),
            ir: measured.ir.clone(),
            guards: signed(measured.guards.map(|guards| guards.executed)),
            guards_failed: signed(measured.guards.map(|guards| guards.failed)),
        }
    }

    pub fn measurements(self, runtime: Option<Timing>) -> Measurements {
        let unsigned = |number: Option<i64>| number.map(|number| number as u64);
        let vector = |packed: Vec<u8>| unpack(&packed).into_iter().map(|count| count as u32).collect();
        let size = |text| Some(Size { text, data: unsigned(self.data_size)?, bss: unsigned(self.bss_size)? });
        let guards = unsigned(self.guards).zip(unsigned(self.guards_failed));
        let profiles = self.function_profiles.iter().flatten().map(|packed| unpack_profile(packed));
        Measurements {
            ir_count: self.ir_count as u64,
            size: unsigned(self.text_size).and_then(size),
            executed: unsigned(self.executed),
            est_cycles: unsigned(self.est_cycles),
            runtime,
            autophase: self.autophase.map(vector),
            instcount: self.instcount.map(vector),
            profile: self.profile.as_deref().map(unpack_profile),
            function_profile: self.function_names.map(|names| names.into_iter().zip(profiles).collect()),
            probe: self.probe.as_deref().map(unpack_probe),
            function_cycles: self.function_cycles.map(|cycles| cycles.0),
            ir: self.ir,
            guards: guards.map(|(executed, failed)| Guards { executed, failed }),
        }
    }

    /// About what it takes on disk, with its index entries.
    pub fn bytes(&self) -> usize {
        let packed = [&self.autophase, &self.instcount, &self.profile, &self.probe].into_iter().flatten();
        let names = self
            .function_names
            .iter()
            .flatten()
            .chain(self.function_cycles.iter().flat_map(|cycles| cycles.keys()))
            .map(String::len);
        let vectors = packed.chain(self.function_profiles.iter().flatten()).map(Vec::len).chain(names);
        // Postgres compresses IR text to about a fifth.
        125 + self.ir.as_ref().map_or(0, |text| text.len() / 5)
            + vectors.map(|length| length + 4).sum::<usize>()
    }
}

impl TimingRow {
    pub fn new(Place { run, position }: Place, timing: &Timing) -> Self {
        let Timing { code, relative, ref samples, spread, ref host, .. } = *timing;
        let samples = samples.iter().map(|sample| *sample as i64).collect();
        Self { run, position, code: Uuid::from_u128(code.0), relative, samples, spread, host: host.clone() }
    }

    pub fn timing(self, start_nanoseconds: i64) -> Timing {
        let Self { code, relative, samples, spread, host, .. } = self;
        let samples = samples.into_iter().map(|sample| sample as u64).collect();
        Timing {
            code: CodeId(code.as_u128()),
            relative,
            start_nanoseconds: start_nanoseconds as u64,
            samples,
            spread,
            host,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_observation_survives_its_row() {
        let profile = vec![(0, 1), (127, 128), (4175, u64::MAX >> 1)];
        let measured = Measurements {
            ir_count: 7,
            size: Some(Size { text: 1, data: 2, bss: 3 }),
            executed: Some(4),
            est_cycles: Some(5),
            runtime: None,
            autophase: Some(vec![0, 127, 128, u32::MAX]),
            instcount: Some(vec![1]),
            profile: Some(profile.clone()),
            function_profile: Some(vec![("main".to_owned(), profile)]),
            probe: Some(vec![(0, Some(0)), (1, Some(-300)), (8, None), (33, Some(64))]),
            function_cycles: Some([("main".to_owned(), 5)].into()),
            guards: Some(Guards { executed: 7, failed: 2 }),
            ir: Some("text".to_owned()),
        };
        let row = StateRow::new(Place { run: RunKey(1), position: 0 }, StateId(9), (0, 0), &measured);
        assert_eq!(row.measurements(None), measured);
    }
}
