//! The forms of the pipeline language, and the command lines that pipelines print as.

use serde_json::{Value, json};

use crate::harness::{Home, assert_contains, assert_same_lines};

/// A home with a program in `program.bc`.
fn home() -> Home {
    let home = Home::new();
    home.ok("eval builtin/json-parser -o program.bc");
    home
}

fn eval(home: &Home, passes: &str) -> Value {
    home.eval(&format!("program.bc --passes '{passes}'"))
}

#[test]
fn repeat_and_fixpoint_are_their_rounds_written_out() {
    let home = home();
    let round = "instcombine,simplifycfg,sroa,";
    let states = Vec::from_iter((0..6).map(|rounds| eval(&home, &round.repeat(rounds))["state"].clone()));
    assert!(states[1] != states[2] && states[2] != states[3] && states[4] == states[5]);
    for (passes, rounds) in
        [("repeat(2,#)", 2), ("fixpoint(#)", 5), ("fixpoint(2,#)", 2), ("repeat(2,repeat(2,#))", 4)]
    {
        assert_eq!(eval(&home, &passes.replace('#', round))["state"], states[rounds], "{passes}");
    }
}

#[test]
fn each_form_reports_whether_it_changed_anything() {
    let passes = "only(main,sroa),only(main,sroa),repeat(2,sroa),fixpoint(sroa),function(gvn),no-op-module";
    assert_eq!(eval(&home(), passes)["changed"], json!([true, false, true, false, true, false]));
}

#[test]
fn only_gives_each_function_its_own_order() {
    let home = Home::new();
    let function =
        |name| format!("int {name}(int n) {{ int s = 0; while (n--) s += n * (2 + s - s); return s; }}\n");
    home.write("three.c", ["one", "two", "three"].map(function).concat());
    let body = |passes: &str, name: &str| {
        let text = home.ok(&format!("eval three.c --passes '{passes}' --emit ll")).stdout;
        let body = text.split(&format!("@{name}(")).nth(1).unwrap().split("\n}").next().unwrap();
        // Metadata is numbered through the whole module.
        Vec::from_iter(body.lines().map(|line| line.split(", !").next().unwrap())).join("\n")
    };
    let (first, second) = ("mem2reg,loop-rotate,licm,constprop", "instcombine,repeat(2,gvn)");
    let both = format!("only(one,{first}),only(two,{second})");
    for (name, passes) in [("one", first), ("two", second), ("three", "")] {
        assert_eq!(body(&both, name), body(passes, name));
        assert_eq!(body(&both, name) == body("", name), passes.is_empty());
    }
}

#[test]
fn minsize_and_the_stock_pipeline_give_the_baseline() {
    let home = home();
    home.ok("run program.bc --episodes 1 --length 1 --reward text-size");
    let size =
        |passes| home.eval(&format!("program.bc --passes {passes} --observe text-size"))["text_size"].clone();
    let baseline = home.number("SELECT oz_cost FROM episodes");
    assert!(size("minsize,default<Oz>") == baseline && size("default<Oz>") != baseline);
}

#[test]
fn what_opt_prints_as_a_pipeline_can_be_pasted_in() {
    let home = home();
    let printed = home.tool("opt-22 -passes=default<O2> -print-pipeline-passes -disable-output program.bc");
    assert_eq!(eval(&home, &format!("module({printed})"))["state"], eval(&home, "default<O2>")["state"]);
}

#[test]
fn a_mistake_fails_before_any_work_and_names_its_cause() {
    let home = home();
    for (passes, cause) in [
        ("sroa,simplifycgf", "the nearest is `simplifycfg`"),
        ("function(dce,mem2rge)", "the nearest is `mem2reg`"),
        ("fixpoint(repeat(2,only(main,GVN)))", "the nearest is `gvn`"),
        ("repaet(2,gvn)", "the nearest is `repeat`"),
        ("function(globaldce)", "`globaldce` cannot stand inside those brackets"),
        ("only(main,inline)", "works across functions"),
        ("gvn<no-such>", "no-such"),
        ("repeat(2,gvn", "expected `)`"),
    ] {
        assert_contains(&home.error(&format!("eval absent.c --passes '{passes}'")), cause);
        assert_contains(&home.error(&format!("run absent.c --finish '{passes}'")), cause);
    }
    assert_contains(
        &home.error("eval program.bc --passes only(mian,gvn)"),
        "no function `mian`; the nearest is `main`",
    );
    assert!(!home.path("home").exists());
}

/// Runs the line that `passes` print as, and returns it.
#[track_caller]
fn check_opt_line(home: &Home, passes: &str) -> String {
    let printed = home.ok(&format!("eval program.bc --passes '{passes}' --command -o ours.bc"));
    assert_contains(&printed.stderr, "phasemill eval program.bc -o start.bc");
    home.ok("eval program.bc -o start.bc");
    home.write("line.sh", &printed.stdout);
    home.tool("sh line.sh");
    // The comments list each block's predecessors in the order of its use list, which is no part of a state.
    let print = |file| {
        let text = home.tool(&format!("opt-22 -discard-value-names -S {file}"));
        Vec::from_iter(text.lines().map(|line| line.split("; ").next().unwrap())).join("\n")
    };
    assert_same_lines(&print("ours.bc"), &print("state.bc"), &printed.stdout);
    printed.stdout
}

#[test]
fn a_list_of_llvms_passes_prints_as_one_call_of_opt_or_else_as_a_pipe() {
    let home = home();
    let line = check_opt_line(&home, "mem2reg,globaldce");
    assert_eq!(line, "opt-22 -passes='function(mem2reg),globaldce' start.bc -o state.bc\n");
    check_opt_line(&home, "");
    check_opt_line(&home, "sroa,default<Oz>");
    assert_eq!(check_opt_line(&home, "sroa,newgvn,dce").matches(" | opt-22 ").count(), 2);

    let passes = "sroa,jump-threading,reg2mem,gvn,instcombine,simplifycfg";
    assert_ne!(eval(&home, passes)["state"], eval(&home, &format!("function({passes})"))["state"]);
    assert_eq!(check_opt_line(&home, passes).matches(" | opt-22 ").count(), 5);
}

#[test]
fn any_other_list_prints_as_an_eval_command_that_needs_no_space() {
    let home = Home::new();
    home.write("it's.c", "int f(int x) { int y = VALUE; return x + y * 2; }");
    home.write("mine.toml", "[[action]]\nname = 'gvn'\npipeline = 'mem2reg,constprop'");
    for passes in ["gvn", "only(f,sroa)", "repeat(2,gvn),dce", "minsize"] {
        let first = home.eval(&format!(
            r#""it's.c" --cflags="'-DVALUE=1 + 2'" --space mine.toml --passes {passes} --command"#
        ));
        let line = first["command"].as_str().unwrap().strip_prefix("phasemill eval ").unwrap();
        assert_eq!(
            (&first["changed"][0], &home.eval(line)["state"]),
            (&json!(true), &first["state"]),
            "{line}"
        );
    }
}
