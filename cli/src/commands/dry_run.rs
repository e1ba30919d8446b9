//! `run --dry-run`: evaluates a sample of a run, stores none of it, and works out what the whole would cost.
//!
//! Episodes share work, so cost grows more slowly than their number. For each sampled program that growth
//! is measured, as a power law, between two sizes of sample.

use std::sync::Arc;

use indicatif::{HumanBytes, HumanCount};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use phasemill_schema::config::RunConfig;
use phasemill_schema::program::Program;
use phasemill_services::store::{Member, Store, stored_bytes};
use phasemill_worker::Engine;

use crate::output::print_line;
use crate::progress::Bar;

const MOST_PROGRAMS: usize = 8;
/// A sample grows until it has cost this much, shared between the programs.
const SAMPLE_SECONDS: f64 = 4.0;
/// Beyond this many steps of one program, little more is shared: workers start afresh as their memory fills.
const SHARING_STEPS: f64 = 50_000.0;

fn children_seconds() -> anyhow::Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}

/// The CPU seconds of `work` in an engine of its own, and its result.
async fn metered<T>(work: impl AsyncFnOnce(&mut Engine) -> anyhow::Result<T>) -> anyhow::Result<(f64, T)> {
    let (before, mut engine) = (children_seconds()?, Engine::default());
    let result = work(&mut engine).await?;
    engine.stop().await;
    Ok((children_seconds()? - before, result))
}

/// What a quantity comes to at `episodes`, from its values at two smaller numbers of them.
fn extrapolate([(few, small), (more, large)]: [(f64, f64); 2], episodes: f64, sharing: f64) -> f64 {
    let power = (large / small).ln() / (more / few).ln();
    let shared = episodes.min(sharing.max(more));
    large * (shared / more).powf(if power.is_finite() { power.clamp(0.7, 1.0) } else { 1.0 }) * episodes
        / shared
}

/// The CPU seconds and the bytes of one program's part of the run.
async fn estimate(
    config: &RunConfig,
    name: &str,
    program: &Arc<Program>,
    budget: f64,
) -> anyhow::Result<[f64; 2]> {
    let sample = async |count: u32| {
        let episodes = phasemill_coordinator::episodes(config, name, 0..count);
        let (seconds, report) =
            metered(async |engine| engine.observe(program, config, &episodes).await).await?;
        anyhow::Ok([seconds, stored_bytes(program.module.state, &episodes, &report)? as f64])
    };
    let (baselines, _) = metered(async |engine| engine.baselines(program, config, [true; 2]).await).await?;
    let (mut counts, mut values) = ([0, 1], [[0.0; 2], sample(1).await?]);
    while counts[1] < config.episodes && (counts[1] < 16 || values[1][0] < budget / 2.0) {
        counts = [counts[1], config.episodes.min(4 * counts[1])];
        values = [values[1], sample(counts[1]).await?];
    }
    let (episodes, sharing) = (f64::from(config.episodes), SHARING_STEPS / f64::from(config.length));
    let whole = |part: usize| {
        extrapolate([0, 1].map(|size| (f64::from(counts[size]), values[size][part])), episodes, sharing)
    };
    Ok([whole(0) + baselines, whole(1)])
}

pub async fn print(store: &Store, config: &RunConfig, members: &[Member]) -> anyhow::Result<()> {
    // Programs are sampled in proportion to their size, which their cost roughly follows.
    let mut by_size: Vec<_> = members.iter().collect();
    by_size.sort_by_key(|member| member.ir_count);
    let total: f64 = members.iter().map(|member| member.ir_count as f64).sum();
    let mut picks: Vec<(&Member, f64)> = by_size.iter().map(|member| (*member, 1.0)).collect();
    if members.len() > MOST_PROGRAMS {
        let (stride, mut passed) = (total / MOST_PROGRAMS as f64, 0.0);
        for (member, stands_for) in &mut picks {
            let (size, marks) = (member.ir_count as f64, |passed: f64| (passed / stride).round());
            *stands_for = (marks(passed + size) - marks(passed)) * stride / size;
            passed += size;
        }
        picks.retain(|(_, stands_for)| *stands_for > 0.0);
    }

    let (bar, mut sums) = (Bar::new("sampling", "programs", picks.len() as u64), [0.0; 3]);
    for (member, stands_for) in &picks {
        let program = Arc::new(store.program(member.id).await?);
        let [seconds, bytes] =
            estimate(config, &member.name, &program, SAMPLE_SECONDS / picks.len() as f64).await?;
        sums = [sums[0] + stands_for * seconds, sums[1] + stands_for * bytes, sums[2] + stands_for];
        bar.advance(1);
    }
    drop(bar);
    let (programs, [seconds, bytes, stood_for]) = (members.len() as u64, sums);
    let steps = programs * u64::from(config.episodes) * u64::from(config.length);
    print_line(&format!(
        "programs: {} ({} sampled)\nsteps: {}\nCPU-hours: {:.4} ({:.3} ms a step)\nstorage: {} ({:.0} bytes a step)",
        HumanCount(programs),
        picks.len(),
        HumanCount(steps),
        seconds / 3600.0,
        1e3 * seconds / steps as f64,
        HumanBytes((bytes * programs as f64 / stood_for) as u64),
        bytes * programs as f64 / stood_for / steps as f64,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_follows_the_sample_and_then_turns_linear() {
        let sample = [(16.0, 8.0), (256.0, 64.0)];
        let close = |actual: f64, expected: f64| (actual / expected - 1.0).abs() < 1e-9;
        assert!(close(extrapolate(sample, 256.0, 4096.0), 64.0));
        assert!(close(extrapolate(sample, 4096.0, 4096.0), 512.0));
        assert!(close(extrapolate(sample, 8192.0, 4096.0), 1024.0));
    }
}
