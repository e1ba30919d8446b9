//! The manual's SQL runs, and its list of views is whole.

use crate::harness::{Home, assert_contains};

const SQL_PAGE: &str = include_str!("../../../docs/sql.md");
const OBSERVATIONS_PAGE: &str = include_str!("../../../docs/observations.md");
const REWARDS_PAGE: &str = include_str!("../../../docs/rewards.md");

#[test]
fn the_examples_give_rows_and_every_column_is_documented() {
    let home = Home::new();
    home.ok("run builtin/max-flow --name first --episodes 3");
    let examples: Vec<_> =
        SQL_PAGE.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert_eq!(examples.len(), 10);
    for example in examples {
        assert!(
            home.ok(&format!("sql {}", shlex::try_quote(example).unwrap())).stdout.lines().count() > 1,
            "{example}"
        );
    }

    let columns = "SELECT table_name, column_name FROM information_schema.columns JOIN pg_views ON viewname = table_name
                   WHERE table_schema = 'public'";
    for [view, column] in home.sql(columns) {
        let row = SQL_PAGE.lines().find(|line| line.starts_with(&format!("| `{view}` |"))).expect(&view);
        let elsewhere =
            if view == "states" { [OBSERVATIONS_PAGE, REWARDS_PAGE].concat() } else { String::new() };
        assert_contains(&(row.to_owned() + &elsewhere).replace('-', "_"), &format!("`{column}`"));
    }
}
