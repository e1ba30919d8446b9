//! The default config, its edits and snapshots, and what each setting does.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{EVERYTHING, Home, assert_contains};

const PROGRAM: &str = "builtin/max-flow";

fn show(home: &Home, version: &str) -> Value {
    serde_json::from_str(&home.ok(&format!("config show {version} --json")).stdout).unwrap()
}

fn state(home: &Home, options: &str) -> String {
    home.eval(&format!("{PROGRAM} {options}"))["state"].as_str().unwrap().to_owned()
}

#[test]
fn each_edit_makes_a_version_and_a_bad_one_changes_nothing() {
    let home = Home::warm();
    let plain =
        json!({"version": 0, "level": 2, "cpu": "x86-64", "features": "", "before": "", "finish": ""});
    assert_eq!(show(&home, ""), plain);
    home.ok("config edit level=0 before+=gvn,dce before+=gvn level=3 finish=default<O1> features=avx");
    let printed = home.ok("config edit before-=gvn before-=licm finish=").stdout;
    assert_eq!(printed, "version: 2\nlevel: 3\ncpu: x86-64\nfeatures: +avx\nbefore: dce\nfinish:\n");
    for (edit, cause) in [
        ("before+=mem2rge", "the nearest is `mem2reg`"),
        ("before-=mem2rge", "the nearest is `mem2reg`"),
        ("cpu=skylaek", "the nearest is `skylake`"),
        ("cpu=pentium2", "not a 64-bit processor"),
        ("cpu=native", "name its processor"),
        ("features=+axv2", "the nearest is `avx2`"),
        ("level=9", "0, 1, 2 or 3"),
    ] {
        assert_contains(&home.error(&format!("config edit level=1 {edit}")), cause);
    }
    assert_eq!((show(&home, "0"), &show(&home, "1")["before"]), (plain, &json!("gvn,dce,gvn")));
    assert_contains(&home.error("config show 3"), "no such version");
    let history = home.table::<9>("config history");
    assert_eq!(history.len(), 3);
    assert_eq!(history[2][3..], ["before-=gvn before-=licm finish=", "3", "x86-64", "'+avx", "dce", ""]);
}

#[test]
fn concurrent_edits_all_land_and_no_version_has_half_of_one() {
    let home = Home::warm();
    let editors = Vec::from_iter((1..=12).map(|rounds| {
        let edit = format!("config edit before+=repeat({rounds},dce) finish+=repeat({rounds},dce)");
        home.phasemill(&edit).stdout(Stdio::null()).spawn().unwrap()
    }));
    editors.into_iter().for_each(|mut editor| assert!(editor.wait().unwrap().success()));
    assert_eq!(
        home.number("SELECT count(*) FROM configs WHERE before = finish AND cardinality(before) = version"),
        13
    );
    assert_eq!(
        home.number("SELECT count(DISTINCT step) FROM configs, unnest(before) AS step WHERE version = 12"),
        12
    );
}

#[test]
fn a_run_keeps_its_snapshot_and_its_own_edits_stay_its_own() {
    let home = Home::warm();
    home.ok("config edit preset=jit");
    let run = format!("run {PROGRAM} --episodes 3 --length 3 --reward executed");
    home.ok(&format!("{run} --name jit"));
    home.ok(&format!("{run} --name own --edit before-=instcombine --edit before+=gvn"));
    assert_eq!(show(&home, "")["before"], "sroa,instcombine");
    home.ok("config edit before=mem2reg level=0");
    home.ok(&format!("{run} --name plain --config 0"));

    let starts = ["--passes sroa,instcombine", "--passes sroa,gvn", ""].map(|passes| state(&home, passes));
    assert_eq!(home.column("SELECT start_state FROM run_programs ORDER BY run"), starts);
    assert_eq!(home.column("SELECT DISTINCT config #> '{measure,setup,level}' FROM runs"), ["2"]);
    assert_contains(&home.ok("verify jit").stdout, "no mismatches");
    let [last, actions] =
        &home.sql("SELECT final_state, array_to_string(actions, ',') FROM episodes WHERE run = 'jit'")[0];
    home.ok(&format!("show {last}"));
    assert_eq!(home.number("SELECT count(*) FROM programs WHERE runnable AND license IS NOT NULL"), 3);

    // An evaluation starts from version 0 unless it is told otherwise.
    let repeated = state(&home, &format!("--config 1 --passes {actions}"));
    assert!(repeated == *last || actions.contains("gvn-sink"));
    assert_eq!(state(&home, "--preset jit"), starts[0]);
    assert_eq!(state(&home, "--config current --edit before+=dse"), state(&home, "--passes mem2reg,dse"));
}

#[test]
fn the_passes_before_the_first_step_are_held_to_the_imported_programs_output() {
    let home = Home::warm();
    home.write("in/lies.c", "int main(void) { int known = 1; return __builtin_constant_p(known); }");
    home.ok("run in --episodes 1 --edit before=mem2reg");
    assert_eq!(home.sql::<2>("SELECT status, reward FROM steps"), [["wrong_output", ""]]);

    let crashing =
        "fixtures/failing/no-poll.ll --reward ir-count --episodes 1 --edit before=place-safepoints";
    let printed = home.ok(&format!("run in {crashing}"));
    assert_contains(&printed.stderr, "`before` fails on no-poll: pass_crash");
    assert_contains(&home.error(&format!("run {crashing}")), "fail on every program");
}

/// The bytes of the functions in an object.
fn text_size(home: &Home, object: &str) -> u64 {
    let listing = home.tool(&format!("llvm-size-22 -A {object}"));
    let sizes =
        listing.lines().filter(|line| line.starts_with(".text")).map(|line| line.split_whitespace().nth(1));
    sizes.map(|size| size.unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn each_level_gives_the_code_that_llc_does() {
    let home = Home::warm();
    let sizes = [0, 1, 2, 3].map(|level| {
        let ours = home.eval(&format!(
            "builtin/stack-vm --passes sroa --edit level={level} --observe text-size -o state.bc"
        ));
        home.tool(&format!(
            "llc-22 -O{level} -function-sections -relocation-model=pic -filetype=obj state.bc"
        ));
        assert_eq!(ours["text_size"], text_size(&home, "state.o"), "level {level}");
        text_size(&home, "state.o")
    });
    assert!(sizes[0] > sizes[2], "{sizes:?}");
    let timed =
        |level| home.eval(&format!("{PROGRAM} --edit level={level} --observe runtime"))["status"].clone();
    assert_eq!([timed(0), timed(3)], ["ok", "ok"]);
}

#[test]
fn a_target_gives_the_code_that_clang_does_for_it() {
    let home = Home::warm();
    let size = |options: &str| {
        let passes = "--passes default<O3> --observe text-size";
        home.eval(&format!("builtin/image-filter {passes} {options}"))["text_size"].clone()
    };
    for (edit, flag) in [
        ("cpu=skylake", "-march=skylake"),
        ("cpu=x86-64-v2", "-march=x86-64-v2"),
        ("features=avx2", "-mavx2"),
    ] {
        let ours = size(&format!("--edit {edit}"));
        assert!(ours == size(&format!("--cflags={flag}")) && ours != size(""), "{edit}");
    }
}

#[test]
fn a_machine_refuses_to_run_code_that_it_lacks_the_instructions_for() {
    // No processor has both.
    let eval = format!("eval {PROGRAM} --edit features=xop,avx512f");
    let home = Home::warm();
    home.ok(&format!("{eval} --observe text-size"));
    assert_contains(
        &home.error(&format!("{eval} --observe executed")),
        "this machine cannot run code for the target",
    );
}

#[test]
fn both_paths_and_the_baselines_follow_the_settings() {
    for settings in ["--preset jit --edit level=0", "--edit level=3 --edit cpu=x86-64-v2"] {
        let home = Home::warm();
        let run = format!(
            "run {PROGRAM} {settings} --episodes 3 --without gvn-sink --reward text-size --observe {EVERYTHING}"
        );
        home.ok(&format!("{run} --name fast"));
        home.ok(&format!("{run} --name slow --no-reuse"));
        home.rows("fast").assert_same(&home.rows("slow"));
        let o3 = home.eval(&format!("{PROGRAM} {settings} --passes default<O3> --observe text-size"));
        assert_eq!(o3["text_size"], home.number("SELECT DISTINCT o3_cost FROM episodes"));
    }
}

#[test]
fn a_printed_command_carries_the_settings() {
    let home = Home::warm();
    let first = home
        .eval(&format!("{PROGRAM} --preset jit --edit features=-sse3,avx --passes constprop,gvn --command"));
    let line = first["command"].as_str().unwrap().strip_prefix("phasemill eval ").unwrap();
    assert_eq!(home.eval(line)["state"], first["state"], "{line}");
}

#[test]
fn a_run_with_settings_is_exported_with_its_programs_origin_and_imported() {
    let (home, other) = (Home::warm(), Home::warm());
    let origins = [("plain", ""), ("jit", "--preset jit --edit level=1")].map(|(run, settings)| {
        home.ok(&format!("run {PROGRAM} --name {run} {settings} --episodes 2 --length 2 --reward text-size"));
        home.ok(&format!("export {run} --format jsonl -o {run}"));
        let file = std::fs::read_dir(home.path(&format!("{run}/programs"))).unwrap().next().unwrap().unwrap();
        serde_json::from_slice::<Value>(&std::fs::read(file.path()).unwrap()).unwrap()["origin"].clone()
    });
    assert!(origins[0].is_string() && origins[0] == origins[1], "{origins:?}");
    home.ok("export jit --programs -o dataset");
    other.ok(&format!("import {}", home.path("dataset").display()));
    assert_contains(&other.ok("verify jit").stdout, "no mismatches");
}

#[test]
fn deleting_a_run_frees_the_programs_that_it_derived_its_own_from() {
    let home = Home::warm();
    for name in ["loose", "shared", "listed"] {
        home.write(&format!("in/{name}.c"), format!("int {name}(int x) {{ return x; }}"));
    }
    home.ok("corpus add in/listed.c --name kept");
    home.ok("run in/shared.c --name plain --episodes 1 --reward ir-count");
    home.ok("run in --name jit --episodes 1 --reward ir-count --preset jit");
    assert_eq!(home.number("SELECT count(*) FROM programs"), 6);
    home.ok("delete jit");
    assert_eq!(home.column("SELECT name FROM programs ORDER BY 1"), ["listed", "shared"]);
}
