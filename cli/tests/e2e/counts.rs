//! `executed` and `profile` against counts worked out by hand.
//!
//! Each fixture states them in lines such as `; count total.add = 10`. A counter named `f: total.add` is that
//! of the function `f` alone.

use serde_json::Value;

use crate::harness::{Home, fixtures};

fn count(measured: &Value, name: &str) -> u64 {
    let value = match name.split_once(": ") {
        Some((function, counter)) => &measured["function_profile"][function][counter],
        None if name == "executed" => &measured[name],
        None => &measured["profile"][name],
    };
    value.as_u64().unwrap_or(0)
}

#[test]
fn small_programs_give_their_known_counts() {
    let home = Home::warm();
    for file in fixtures("counts", ".ll") {
        let (measured, text) =
            (home.eval(&format!("{file} --observe executed,profile,function-profile")), home.read(&file));
        let stated = text.lines().filter_map(|line| line.strip_prefix("; count ")?.split_once(" = "));
        let stated: Vec<_> = stated.map(|(name, count)| (name, count.parse().unwrap())).collect();
        assert_eq!(stated[0].0, "executed", "in {file}");
        let found: Vec<_> = stated.iter().map(|(name, _)| (*name, count(&measured, name))).collect();
        assert_eq!(found, stated, "in {file}");
    }
}

#[test]
fn the_parts_of_a_profile_add_up() {
    let measured = Home::warm().eval("fixtures/ledger.cpp --observe executed,profile,function-profile");
    let (profile, functions) = (measured["profile"].as_object().unwrap(), &measured["function_profile"]);
    let totals = profile.keys().filter(|name| name.starts_with("total."));
    assert_eq!(totals.map(|name| count(&measured, name)).sum::<u64>(), count(&measured, "executed"));
    for (name, total) in profile {
        let parts = functions.as_object().unwrap().values().filter_map(|counters| counters[name].as_u64());
        assert_eq!(total, parts.sum::<u64>(), "of {name}");
    }
}

#[test]
fn a_longer_copy_costs_more_cycles_for_the_same_instructions() {
    let home = Home::warm();
    let [short, long] = [10, 100_000].map(|bytes| {
        let body = format!("static char a[100000], b[100000]; __builtin_memcpy(a, b, {bytes}); return a[0];");
        home.write("copy.c", format!("int main(void) {{ {body} }}"));
        home.eval("copy.c --observe executed,est-cycles")
    });
    assert_eq!(short["executed"], long["executed"]);
    assert!(long["est_cycles"].as_u64().unwrap() > short["est_cycles"].as_u64().unwrap() + 1000);
}

#[test]
fn the_profile_has_4176_named_counters() {
    let sizes =
        Home::warm().sql("SELECT observation, count(DISTINCT name) FROM features GROUP BY 1 ORDER BY 1");
    assert_eq!(sizes, [["autophase", "56"], ["instcount", "70"], ["profile", "4176"]]);
}
