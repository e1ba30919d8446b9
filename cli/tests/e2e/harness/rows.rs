//! Reading the views, and comparing runs.

use super::Home;

/// All that a run has stored, less its name, as CSV.
pub struct Rows(String);

/// Reports only the first difference, since the texts are long.
#[track_caller]
pub fn assert_same_lines(one: &str, other: &str, what: &str) {
    for (number, (one, other)) in (1..).zip(one.lines().zip(other.lines())) {
        assert!(one == other, "{what}: line {number} differs:\n{one:.3000}\n{other:.3000}");
    }
    assert_eq!(one.lines().count(), other.lines().count(), "{what}: the numbers of lines differ");
}

impl Rows {
    #[track_caller]
    pub fn assert_same(&self, other: &Self) {
        assert_same_lines(&self.0, &other.0, "the runs' rows");
    }
}

impl Home {
    /// The rows of CSV that a command prints, without the header.
    #[track_caller]
    pub fn table<const N: usize>(&self, arguments: &str) -> Vec<[String; N]> {
        let text = self.ok(arguments).stdout;
        let records = csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap);
        records.map(|record| Vec::from_iter(record.iter().map(str::to_owned)).try_into().unwrap()).collect()
    }

    #[track_caller]
    pub fn sql<const N: usize>(&self, query: &str) -> Vec<[String; N]> {
        self.table(&format!("sql {}", shlex::try_quote(query).unwrap()))
    }

    #[track_caller]
    pub fn column(&self, query: &str) -> Vec<String> {
        self.sql(query).into_iter().map(|[cell]| cell).collect()
    }

    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        self.column(query).concat().parse().unwrap()
    }

    #[track_caller]
    pub fn rows(&self, run: &str) -> Rows {
        let queries = format!(
            "SELECT program, episode, step, action, status, changed, state_before, state_after, cost_before,
                    cost_after, reward
             FROM steps WHERE run = '{run}' ORDER BY 1, 2, 3;
             SELECT program, id, ir_count, text_size, data_size, bss_size, executed, est_cycles, autophase,
                    instcount, profile, function_profile, function_cycles, guards, guards_failed, probe, runtime, runtime_samples
             FROM states WHERE run = '{run}' ORDER BY 1, 2;
             SELECT program, episode, actions, status, start_cost, final_cost, o3_cost, oz_cost
             FROM episodes WHERE run = '{run}' ORDER BY 1, 2"
        );
        let text = self.ok(&format!("sql {}", shlex::try_quote(&queries).unwrap())).stdout;
        assert!(text.contains(",ok,"), "the run {run} has no good step");
        Rows(text)
    }

    /// The option that leaves a run with no actions but `kept`.
    pub fn only(&self, kept: &[&str]) -> String {
        let names = self.table("actions").into_iter().map(|[_, name, _, _, _]| name);
        format!("--without {}", Vec::from_iter(names.filter(|name| !kept.contains(&&**name))).join(","))
    }
}
