//! What `tune` and `wait` print when a tuning has ended.

use std::collections::HashMap;

use comfy_table::CellAlignment;
use indicatif::HumanCount;
use phasemill_schema::search::brief;
use phasemill_services::store::{Progress, Store, Winner};
use serde_json::json;

use crate::output::{aligned, print_bytes, print_line, sql_string};
use crate::recipe::Level;

const MOST_SHOWN: usize = 50;
const PAGE: i64 = 10_000;

/// What `--check` made of a program's winner.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Passed,
    Rejected,
}

pub type Verdicts = HashMap<String, Verdict>;

/// Visits the winners by the name of their program.
pub async fn each_winner(
    store: &Store,
    run: &Progress,
    mut visit: impl FnMut(Winner) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut after = String::new();
    while let page = store.winners(&run.name, &after, PAGE).await?
        && let Some(last) = page.last()
    {
        after = last.program.clone();
        page.into_iter().try_for_each(&mut visit)?;
    }
    Ok(())
}

fn baseline(run: &Progress) -> Vec<String> {
    let numbers = run.config.tuning().into_iter().flat_map(|tuning| &tuning.baseline);
    numbers.map(|number| run.config.space.actions[usize::from(*number)].name.clone()).collect()
}

fn judged(winner: Winner, run: &Progress, verdicts: &Verdicts) -> Winner {
    match verdicts.get(&winner.program) {
        None => winner,
        Some(Verdict::Passed) => Winner { checked: true, unchecked: None, ..winner },
        Some(Verdict::Rejected) => {
            Winner { passes: baseline(run), best_cost: winner.baseline_cost, state_after: None, ..winner }
        }
    }
}

fn gain(winner: &Winner) -> Option<f64> {
    let costs = winner.baseline_cost.zip(winner.best_cost).filter(|(_, best)| *best > 0);
    costs.map(|(baseline, best)| baseline as f64 / best as f64)
}

pub async fn print_json(
    store: &Store,
    run: &Progress,
    level: Level,
    verdicts: &Verdicts,
) -> anyhow::Result<()> {
    each_winner(store, run, |winner| {
        let winner = judged(winner, run, verdicts);
        let line = json!({
            "program": winner.program,
            "baseline": winner.baseline_cost,
            "best": winner.best_cost,
            "passes": winner.passes.join(","),
            "gain": gain(&winner),
            "level": level.to_string(),
            "state": winner.state_after,
            "checked": winner.checked,
            "unchecked": winner.unchecked,
            "rejected": verdicts.get(&winner.program) == Some(&Verdict::Rejected),
            "evaluations": winner.evaluations,
            "cpu_seconds": winner.cpu_seconds,
            "run": run.name,
        });
        print_bytes(format!("{line}\n").as_bytes())
    })
    .await
}

/// This command could not import `skipped` programs.
pub async fn print(store: &Store, run: &Progress, verdicts: &Verdicts, skipped: usize) -> anyhow::Result<()> {
    let level = if baseline(run).concat().contains("Oz") { Level::Oz } else { Level::O3 };
    let mut table = aligned(&["program", &level.to_string(), "best", "gain", "output", "passes"]);
    let (mut programs, mut unchecked, mut logs, mut evaluations) = (0, 0, Vec::new(), 0);
    each_winner(store, run, |winner| {
        let winner = judged(winner, run, verdicts);
        programs += 1;
        evaluations += winner.evaluations as u64;
        unchecked += usize::from(winner.unchecked.is_some());
        logs.extend(gain(&winner).map(f64::ln));
        let output = match verdicts.get(&winner.program) {
            Some(Verdict::Rejected) => "rejected",
            _ if winner.best_cost.is_none() => "fails",
            _ if winner.checked => "checked",
            _ => "unchecked",
        };
        if programs <= MOST_SHOWN {
            let [baseline, best] = [winner.baseline_cost, winner.best_cost]
                .map(|cost| cost.map_or("-".to_owned(), |cost| HumanCount(cost as u64).to_string()));
            let gain = gain(&winner).map_or("-".to_owned(), |gain| format!("{gain:.3}"));
            let passes = Vec::from_iter(winner.passes.iter().map(|name| brief(name))).join(",");
            table.add_row([winner.program, baseline, best, gain, output.to_owned(), passes]);
        }
        Ok(())
    })
    .await?;
    table
        .column_iter_mut()
        .skip(1)
        .take(3)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));

    let (name, reward) = (&run.name, run.config.reward);
    let heading = format!("Run {name} finished: {} evaluations of {reward}\n", HumanCount(evaluations));
    let mut lines = vec![heading, table.trim_fmt()];
    if programs > MOST_SHOWN {
        lines.push(format!(" and {} more, in the view best", programs - MOST_SHOWN));
    }
    lines.push(String::new());
    if !logs.is_empty() {
        let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
        lines.push(format!("Gain over {level}: {mean:.3}, as the geometric mean of {level} over best"));
    }
    for (count, text) in [
        (unchecked, "Programs that cannot run, whose winners are unchecked"),
        (skipped, "Programs left out because they could not be imported"),
        (run.failures as usize, "Sequences that failed (`phasemill findings` lists them)"),
    ] {
        lines.extend((count > 0).then(|| format!("{text}: {count}")));
    }
    let query = format!("SELECT * FROM best WHERE run = {}", sql_string(name));
    lines.push(format!("Try: phasemill sql {}", shlex::try_quote(&query)?));
    print_line(&lines.join("\n"))
}
