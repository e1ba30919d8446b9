//! What one run executed, summed from its functions' counters.

use std::collections::BTreeMap;

use phasemill_schema::features::{KINDS, PROFILE_LEN, total_counter};
use phasemill_schema::observation::{Guards, Profile};

use super::plan::{CYCLES, FAILED_GUARDS, GUARDS, Plan, Totals};

#[derive(Clone, PartialEq)]
pub struct Counts {
    pub executed: u64,
    pub cycles: u64,
    pub guards: Guards,
    pub profile: Profile,
    /// The functions that ran. Empty unless asked for.
    pub functions: Vec<(String, Profile)>,
    pub function_cycles: BTreeMap<String, u64>,
    /// For each of the module's definitions, whether it ran.
    pub ran: Vec<bool>,
}

fn sparse(totals: &Totals) -> Profile {
    let counters = (0..).zip(&totals[..PROFILE_LEN]);
    counters.filter(|(_, total)| **total != 0).map(|(index, total)| (index, *total)).collect()
}

pub fn executed(profile: &Profile) -> u64 {
    let totals = total_counter(0)..total_counter(KINDS.len() as u8);
    let counts = profile.iter().filter(|(index, _)| totals.contains(index));
    counts.fold(0, |sum, (_, count)| sum.wrapping_add(*count))
}

impl Counts {
    /// `definitions` gives each one's name and, if it has code, its plan and counters.
    pub fn tally<'a>(
        definitions: impl Iterator<Item = (&'a str, Option<(&'a Plan, &'a [u64])>)>,
        by_function: bool,
    ) -> Self {
        let (mut totals, mut functions, mut ran) = ([0; _], Vec::new(), Vec::new());
        let mut function_cycles = BTreeMap::new();
        for (name, counted) in definitions {
            let counted = counted.filter(|(_, counters)| counters.iter().any(|count| *count != 0));
            ran.push(counted.is_some());
            let Some((plan, counters)) = counted else { continue };
            plan.tally(counters, &mut totals);
            if by_function {
                let mut own = [0; _];
                plan.tally(counters, &mut own);
                functions.push((name.to_owned(), sparse(&own)));
                *function_cycles.entry(name.to_owned()).or_default() += own[CYCLES].div_ceil(100);
            }
        }
        let profile = sparse(&totals);
        Self {
            executed: executed(&profile),
            cycles: totals[CYCLES].div_ceil(100),
            guards: Guards { executed: totals[GUARDS], failed: totals[FAILED_GUARDS] },
            profile,
            functions,
            function_cycles,
            ran,
        }
    }
}
