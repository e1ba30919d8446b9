//! Every action does what `opt` does, on either path, and users' own spaces are read as they write them.

use crate::harness::{CSMITH_FLAGS, EVERYTHING, Home, assert_contains, assert_same_lines};

const PROGRAM: &str = "builtin/max-flow";

/// Each action's name and pipeline, and whether it is deterministic and preserves behaviour.
fn actions(home: &Home, space: &str) -> Vec<(String, String, bool, bool)> {
    let rows = home.table(&format!("actions --space {space}")).into_iter();
    rows.map(|[_, name, pipeline, repeats, preserves]| {
        (name, pipeline, repeats == "true", preserves == "true")
    })
    .collect()
}

/// The module as text, without its file's name and the local names.
fn print(home: &Home, module: &str) -> String {
    home.tool(&format!("opt-22 -discard-value-names -S {module}")).split_once('\n').unwrap().1.to_owned()
}

/// Takes every action of `space` once from `start`. At least a third have to change it.
fn check_against_opt(space: &str, start: &str) {
    let home = Home::warm().with("LLVM_DISABLE_SYMBOLIZATION", "1");
    home.ok(&format!("eval {start} -o start.bc"));
    let (all, before, mut changes) = (actions(&home, space), print(&home, "start.bc"), 0);
    for (name, pipeline, deterministic, _) in &all {
        let ours = home.eval(&format!("start.bc --passes {name},no-op-module --space {space} -o ours.bc"));
        let after = print(&home, "ours.bc");
        // The second step only reads and writes, which has to keep the id.
        assert_eq!(ours["changed"], serde_json::json!([after != before, false]), "{name}");
        changes += usize::from(after != before);
        if *deterministic && !pipeline.starts_with("phasemill-") {
            let opt = "opt-22 -discard-value-names -preserve-bc-uselistorder=false";
            home.tool(&format!("{opt} -passes={pipeline} start.bc -o theirs.bc"));
            assert_same_lines(&after, &print(&home, "theirs.bc"), name);
        }
    }
    assert!(3 * changes >= all.len(), "only {changes} actions change {start}");
}

#[test]
fn every_action_of_optclang_is_opts() {
    check_against_opt("optclang", "builtin/text-diff");
}

#[test]
fn every_action_of_compilergym_is_opts() {
    check_against_opt("compilergym", "builtin/stack-vm --passes mem2reg");
}

#[test]
fn every_action_of_llvm_is_opts() {
    check_against_opt("llvm", "builtin/lu-solve --passes sroa,loop-rotate");
}

/// A rebuild that is to be shown keeps local names, and a run does not.
#[test]
fn no_action_lets_local_names_into_a_state() {
    let home = Home::warm();
    let callee =
        "static void add(int *restrict to, int *restrict from, int n) { while (n--) *to++ += *from++; }";
    let source = home.read("bundled/lu-solve.c");
    home.write(
        "named.c",
        format!("{source}\n{callee}\nvoid twice(int *a, int *b, int n) {{ add(a, b, n); }}"),
    );
    home.ok("eval named.c --passes sroa,loop-rotate -o start.bc");
    let all = actions(&home, "llvm").into_iter().filter(|(_, _, deterministic, _)| *deterministic);
    for some in Vec::from_iter(all.map(|(name, ..)| name)).chunks(8) {
        let eval = format!("start.bc --space llvm --passes {}", some.join(","));
        assert_eq!(home.eval(&eval)["state"], home.eval(&format!("{eval} -o named.ll"))["state"], "{some:?}");
    }
    assert_contains(&home.read("named.ll"), "%from");
}

#[test]
fn the_actions_that_are_marked_do_change_what_a_program_does() {
    let home = Home::warm();
    let marked =
        |space| Vec::from_iter(actions(&home, space).into_iter().filter(|row| !row.3).map(|row| row.0));
    assert_eq!(marked("compilergym"), ["coro-cleanup", "lower-atomic", "lower-invoke"]);
    assert!(marked("llvm").is_empty() && marked("optclang").is_empty());

    home.write("catch.cpp", "int main() { try { throw 1; } catch (int) { return 0; } }");
    assert_eq!(home.eval("catch.cpp --passes lower-invoke --observe executed")["status"], "run_crash");
    home.write("atomic.c", "_Atomic int n; void add(void) { n++; }");
    let is_atomic =
        |passes| home.ok(&format!("eval atomic.c --passes {passes} --emit ll")).stdout.contains("atomicrmw");
    assert!(is_atomic("dce") && !is_atomic("lower-atomic"));
}

/// Makes a run on each path, requires the same rows, and returns how many episodes the fast one left to the other.
#[track_caller]
fn compare(home: &Home, arguments: &str) -> i64 {
    let log = home.ok(&format!("run {arguments} --name fast")).stderr;
    home.ok(&format!("run {arguments} --name slow --no-reuse"));
    home.rows("fast").assert_same(&home.rows("slow"));
    let counts = log.split_whitespace().filter_map(|word| word.strip_prefix("reference="));
    counts
        .map(|count| count.parse::<i64>().unwrap())
        .reduce(|sum, count| sum + count)
        .expect("jobs are logged")
}

/// The option that keeps `space` to the deterministic function and loop passes that take the fast path.
fn only_local(home: &Home, space: &str) -> String {
    let far_seeing =
        ["unroll", "jump-table", "coro", "guard", "widenable", "predication", "instrument", "simplification"];
    let is_local = |pipeline: &str| {
        pipeline.contains("constprop")
            || pipeline.starts_with("function(") && !far_seeing.iter().any(|part| pipeline.contains(part))
    };
    let others = actions(home, space).into_iter().filter(|row| !(row.2 && row.3 && is_local(&row.1)));
    format!("--space {space} --without {}", Vec::from_iter(others.map(|row| row.0)).join(","))
}

#[test]
fn function_and_loop_passes_of_llvm_take_the_fast_path_and_agree() {
    let home = Home::warm().logging();
    home.add_csmith("in", &[3]);
    let programs = format!("in builtin/lu-solve builtin/stack-vm {CSMITH_FLAGS}");
    let options = "--episodes 8 --length 50 --reward ir-count";
    assert_eq!(compare(&home, &format!("{programs} {options} {}", only_local(&home, "llvm"))), 0);
}

#[test]
fn function_and_loop_passes_of_compilergym_agree_in_every_observation() {
    let home = Home::warm().logging();
    let options = format!("--episodes 3 --length 30 --observe {EVERYTHING}");
    assert_eq!(compare(&home, &format!("{PROGRAM} {options} {}", only_local(&home, "compilergym"))), 0);
}

#[test]
fn unrolling_sees_whether_a_callee_has_other_callers() {
    let home = Home::warm().logging();
    // The loop stays while it has the only call of `leaf`, and sccp removes the other call.
    let source = "static int leaf(int x) { return x * x; }
                  int other(void) { int never = 0; return never ? leaf(1) : 0; }
                  int sum(int x) { for (int i = 0; i < 3; i++) x += leaf(x); return x; }";
    home.write("callers.c", source);
    home.ok("eval callers.c --passes sroa,loop-rotate -o callers.bc");
    let unrolls =
        |first| home.eval(&format!("callers.bc --passes {first},loop-unroll-full"))["changed"][1] == true;
    assert!(unrolls("lcssa") && !unrolls("sccp"));
    home.write("unroll.toml", "actions = ['sccp', 'loop-unroll-full']");
    compare(&home, "callers.bc --space unroll.toml --episodes 8 --length 2 --reward ir-count");
}

#[test]
fn episodes_with_module_passes_agree_and_their_states_are_rebuilt() {
    for space in ["compilergym", "llvm --without gvn-sink"] {
        let home = Home::warm().logging();
        let options = "--episodes 4 --length 25 --reward executed";
        assert_eq!(compare(&home, &format!("{PROGRAM} --space {space} {options}")), 4);
        for state in home.column("SELECT final_state FROM episodes WHERE run = 'fast' AND status = 'ok'") {
            home.ok(&format!("show {state}"));
        }
    }
}

#[test]
fn a_function_that_a_pass_makes_has_one_name_whether_or_not_blocks_have_names() {
    let home = Home::warm();
    let eval =
        format!("{PROGRAM} --cflags=-fno-discard-value-names --passes sroa,loop-simplify,loop-extract");
    let (plain, named) = (home.eval(&eval), home.eval(&format!("{eval} -o named.ll")));
    assert!(plain["changed"][2] == true && plain["state"] == named["state"]);
}

const MINE: &str = r#"
name = "mine"
version = 3
actions = ["sroa", "function(instcombine, dce)"]

[[action]]
name = "tidy"
pipeline = "fixpoint(instcombine, simplifycfg)"

[[action]]
name = "shake"
pipeline = """
inline      # makes more to sink
gvn-sink
"""

[[action]]
name = "gvn"
deterministic = false
"#;

#[test]
fn a_space_of_ones_own_runs_and_is_kept_with_the_run() {
    let home = Home::warm();
    home.write("space.toml", format!("\u{feff}{}", MINE.replace('\n', "\r\n")));
    let listed = actions(&home, "space.toml");
    let marks = Vec::from_iter(listed.iter().map(|row| (&*row.0, row.2)));
    let names = ["sroa", "function(instcombine,dce)", "tidy", "shake", "gvn"];
    assert_eq!(marks, Vec::from_iter(names.into_iter().zip([true, true, true, false, false])));

    let state = |passes: &str| home.eval(&format!("{PROGRAM} --passes {passes}"))["state"].clone();
    assert_eq!(state("sroa,tidy --space space.toml"), state("sroa,fixpoint(instcombine,simplifycfg)"));

    home.ok(&format!(
        "run {PROGRAM} --space space.toml --name mine --episodes 8 --length 4 --reward executed"
    ));
    std::fs::remove_file(home.path("space.toml")).unwrap();
    assert_eq!(
        home.sql::<2>("SELECT config #>> '{space,name}', config #>> '{space,version}' FROM runs"),
        [["mine", "3"]]
    );
    assert_eq!(home.number("SELECT count(DISTINCT action) FROM steps WHERE changed"), 5);
    assert_contains(&home.ok("verify mine").stdout, "no mismatches");
}

#[test]
fn a_space_can_extend_a_bundled_one_and_keeps_its_numbers() {
    let home = Home::warm();
    home.write("more.toml", "extends = 'optclang'\nactions = ['licm']");
    let listed = actions(&home, "more.toml");
    assert_eq!(
        (&listed[..34], &*listed[34].1),
        (&actions(&home, "optclang")[..], "function(loop-mssa(licm))")
    );
}

#[test]
fn a_bad_space_is_refused_with_its_cause_before_any_work() {
    let home = Home::new();
    for (text, cause) in [
        ("", "from 1 to 32767 actions"),
        ("actions = ['mem2rge']", "the nearest is `mem2reg`"),
        ("actions = ['gvn', 'gvn']", "two actions called `gvn`"),
        ("actions = ['gvn', ' ']", "it is empty"),
        ("actoins = ['gvn']", "unknown field `actoins`"),
        ("extends = 'lvm'", "optclang, compilergym, llvm"),
        ("[[action]]\nname = 'a'\npipeline = 'repeat(gvn)'", "the action `a`: expected a number of rounds"),
        ("[[action]]\nname = 'a b'\npipeline = 'gvn'", "one word"),
        ("[[action]]\nname = 'gvn-sink'\ndeterministic = true", "`deterministic` cannot be true"),
    ] {
        home.write("bad.toml", text);
        assert_contains(&home.error(&format!("run {PROGRAM} --space bad.toml")), cause);
    }
    assert_contains(&home.error("actions --space absent.toml"), "cannot read absent.toml");
    assert!(!home.path("home").exists());
}
