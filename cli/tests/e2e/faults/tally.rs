//! Counts how a run's rows differ from an undisturbed run's.

use std::collections::HashMap;

use crate::harness::Database;

/// The rows of a run's views, each under its key, of which there should be only one.
pub struct Rows(HashMap<String, Vec<String>>);

impl Rows {
    pub fn read(database: &Database, run: &str) -> Self {
        let views = [
            ("steps", "program, episode, step", "*"),
            ("episodes", "program, episode", "*"),
            ("states", "program, id", "*"),
            ("run_programs", "program", "*"),
            ("(SELECT name AS run, * FROM runs)", "run", "status, episodes_done, steps_done, failures"),
        ];
        let mut rows = HashMap::<_, Vec<_>>::new();
        for (view, key, columns) in views {
            let columns = if columns == "*" { "v.*" } else { columns };
            let query = format!(
                "SELECT ROW({key})::text || ' ' || ROW({columns})::text FROM {view} v WHERE run = '{run}'"
            );
            for line in database.column(&query) {
                let (key, row) = line.split_once(' ').unwrap();
                rows.entry(format!("{view} {key}")).or_default().push(row.to_owned());
            }
        }
        Self(rows)
    }
}

#[derive(Default)]
pub struct Tally {
    runs: usize,
    rows: usize,
    lost: Vec<String>,
    doubled: Vec<String>,
    differing: Vec<String>,
    /// Episodes with gvn-sink, which cannot be compared, but have all been rebuilt.
    pub rebuilt: i64,
}

impl Tally {
    pub fn add(&mut self, Rows(expected): &Rows, Rows(found): &Rows) {
        self.runs += 1;
        self.rows += expected.len();
        self.lost.extend(expected.keys().filter(|key| !found.contains_key(*key)).cloned());
        for (key, rows) in found {
            self.doubled.extend(rows[1..].iter().cloned());
            self.differing.extend(
                Some(&rows[0]).filter(|row| expected.get(key).is_none_or(|known| known[0] != **row)).cloned(),
            );
        }
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        let first = self.lost.iter().chain(&self.doubled).chain(&self.differing).next();
        assert!(first.is_none() && self.rows > 0 && self.rebuilt > 0, "{self}; the first is {first:?}");
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { runs, rows, rebuilt, .. } = self;
        let [lost, doubled, differing] = [&self.lost, &self.doubled, &self.differing].map(Vec::len);
        write!(
            f,
            "of {rows} rows in {runs} runs, {lost} lost, {doubled} doubled and {differing} differing; "
        )?;
        write!(f, "{rebuilt} episodes with gvn-sink rebuilt")
    }
}

#[test]
fn each_kind_of_damage_is_counted() {
    let rows = |pairs: &[(&str, &[&str])]| {
        Rows(
            pairs
                .iter()
                .map(|(key, rows)| (key.to_string(), rows.iter().map(|row| row.to_string()).collect()))
                .collect(),
        )
    };
    let mut tally = Tally::default();
    tally.add(
        &rows(&[("a", &["1"]), ("b", &["2"]), ("c", &["3"]), ("d", &["4"])]),
        &rows(&[("a", &["1"]), ("b", &["2", "2"]), ("c", &["0"]), ("e", &["5"])]),
    );
    assert_eq!([tally.lost.len(), tally.doubled.len(), tally.differing.len()], [1, 1, 2]);
}
