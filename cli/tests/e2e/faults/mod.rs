//! Runs go on through seeded faults on a real cluster, with no manual step, and give an undisturbed run's rows.
//!
//! FAULT_SEED and FAULT_COUNT set the seed, and the length of the report.

mod fault;
mod tally;
mod trial;

use std::collections::BTreeMap;
use std::time::Duration;

use fault::Fault;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use strum::VariantArray;
use trial::Trial;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Every fault alone, and then random ones, alone or up to three at once, until there have been `count`.
/// Returns the times to recover.
fn disturb(trial: &mut Trial, count: usize) -> BTreeMap<String, Vec<Duration>> {
    let mut times = BTreeMap::<_, Vec<_>>::new();
    let (mut alone, mut left) = (Fault::VARIANTS.iter(), count);
    while left > 0 {
        let faults = match alone.next() {
            Some(fault) => vec![*fault],
            None => {
                let at_once = trial.random.random_range(1..=3).min(left);
                Fault::VARIANTS.sample(&mut trial.random, at_once).copied().collect()
            }
        };
        left -= faults.len();
        let name = if let [fault] = faults[..] { fault.to_string() } else { "mixed".to_owned() };
        times.entry(name).or_default().push(trial.endure(&faults));
    }
    times
}

#[test]
fn no_row_is_lost_doubled_or_changed_by_any_fault_alone_or_mixed() {
    // Most of the time goes in waiting for leases to run out, so two clusters work side by side.
    std::thread::scope(|scope| {
        for at_once in [1, 4] {
            scope.spawn(move || {
                let (mut trial, mut faults) =
                    (Trial::start(setting("FAULT_SEED", 0)), Fault::VARIANTS.to_vec());
                faults.shuffle(&mut trial.random);
                faults.chunks(at_once).for_each(|faults| _ = trial.endure(faults));
                trial.finish().assert_clean();
            });
        }
    });
}

#[test]
#[ignore = "`./x bench faults` runs it"]
fn report() {
    let (seed, count) = (setting("FAULT_SEED", 0), setting("FAULT_COUNT", 200));
    let mut trial = Trial::start(seed);
    let version = trial.servers.control_broker("version");
    let calm = (0..5).map(|_| trial.endure(&[])).collect();
    let times = disturb(&mut trial, count as usize);
    let tally = trial.finish();

    println!("RabbitMQ {}, {count} faults, seed {seed}: {tally}.\n", version.trim());
    println!("| fault | times | median recovery, s | longest, s |\n|---|--:|--:|--:|");
    for (name, mut times) in [("none".to_owned(), calm)].into_iter().chain(times) {
        times.sort();
        let [median, longest] = [times.len() / 2, times.len() - 1].map(|place| times[place].as_secs_f64());
        println!("| {name} | {} | {median:.1} | {longest:.1} |", times.len());
    }
    println!();
    tally.assert_clean();
}
