//! What `run` and `wait` print at the end.

use std::time::Duration;

use indicatif::HumanCount;
use phasemill_services::store::{ProgramResult, Progress, Store};

use crate::output::{aligned, print_line, sql_string};

const MOST_PROGRAMS: i64 = 30;

fn count(number: i64) -> String {
    HumanCount(number as u64).to_string()
}

fn change(cost: Option<i64>, base: Option<i64>) -> String {
    let known = cost.zip(base.filter(|base| *base != 0));
    known
        .map_or("-".to_owned(), |(cost, base)| format!("{:+.1}%", 100.0 * (cost - base) as f64 / base as f64))
}

/// This command saw `steps` of the run's steps done in `elapsed`, and could not import `skipped` programs.
pub async fn print(
    store: &Store,
    run: &Progress,
    steps: i64,
    elapsed: Duration,
    skipped: usize,
) -> anyhow::Result<()> {
    let programs = run.episodes / i64::from(run.config.episodes);
    let mut lines = vec![format!(
        "Run {} finished: {} steps in {} episodes",
        run.name,
        count(run.steps_done),
        count(run.episodes)
    )];
    if steps > 0 {
        lines[0] += &format!(", at {} steps a second", count((steps as f64 / elapsed.as_secs_f64()) as i64));
    }

    let mut table = aligned(&[
        "program",
        &format!("start {}", run.config.reward),
        "best",
        "vs start",
        "vs -O3",
        "best sequence",
    ]);
    for ProgramResult { name, start_cost, o3_cost, best_cost, best_actions, .. } in
        store.results(run.key, Some(""), MOST_PROGRAMS).await?
    {
        let [start, best] = [start_cost, best_cost].map(|cost| cost.map_or("-".to_owned(), count));
        let actions = best_actions.into_iter().flatten();
        let actions = Vec::from_iter(actions.map(|number| run.config.space.brief(number as usize)));
        let actions = if actions.is_empty() { "-".to_owned() } else { actions.join(",") };
        table.add_row([
            name,
            start,
            best,
            change(best_cost, start_cost),
            change(best_cost, o3_cost),
            actions,
        ]);
    }
    (1..5).for_each(|column| {
        table
            .column_mut(column)
            .into_iter()
            .for_each(|column| column.set_cell_alignment(comfy_table::CellAlignment::Right))
    });
    lines.extend([String::new(), table.trim_fmt()]);
    if programs > MOST_PROGRAMS {
        lines.push(format!(" and {} more, in the view run_programs", count(programs - MOST_PROGRAMS)));
    }

    let failures: Vec<_> = store
        .failures(run.key)
        .await?
        .into_iter()
        .map(|(status, number)| format!("{} {status}", count(number)))
        .collect();
    lines.push(match failures.is_empty() {
        true => "\nFailures: none".to_owned(),
        false => format!("\nFailures: {} (`phasemill findings` lists and reduces them)", failures.join(", ")),
    });
    if skipped > 0 {
        lines.push(format!("Programs left out because they could not be imported: {skipped}"));
    }
    let query = format!(
        "SELECT action, avg(reward) FROM steps WHERE run = {} GROUP BY 1 ORDER BY 2 DESC",
        sql_string(&run.name)
    );
    lines.push(format!("Try: phasemill sql {}", shlex::try_quote(&query)?));
    print_line(&lines.join("\n"))
}
