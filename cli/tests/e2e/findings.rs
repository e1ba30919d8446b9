//! Findings are grouped by signature, and reduce to something that stock LLVM shows.

use std::collections::HashMap;

use crate::harness::{Home, assert_contains};

/// Reduces the only finding into the folder `out`. Returns what is printed, and what its command then prints.
#[track_caller]
fn reduce(home: &Home, options: &str) -> (HashMap<String, String>, String) {
    let [[id, ..]] = &home.table::<7>("findings")[..] else { panic!("there is not exactly one finding") };
    let printed = home.ok(&format!("findings reduce {id} -o out {options}")).stdout;
    let lines = printed.lines().filter_map(|line| line.split_once(": "));
    let fields: HashMap<_, _> = lines.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    home.assert_nothing_is_left();

    let mut shell = home.command("sh", "-c");
    let shown = shell.arg(&fields["command"]).env("LLVM_DISABLE_SYMBOLIZATION", "1").output().unwrap();
    assert!(!shown.status.success(), "the command shows nothing:\n{printed}");
    (fields, String::from_utf8_lossy_owned([shown.stdout, shown.stderr].concat()))
}

#[test]
fn a_crash_in_two_programs_is_one_finding_and_reduces_to_one_pass() {
    let home = Home::new();
    let poll = home.read("fixtures/failing/no-poll.ll");
    home.write("in/one.ll", format!("{poll}\ndefine i32 @innocent() {{ ret i32 1 }}"));
    home.write("in/two.ll", format!("{poll}\ndefine i32 @innocent() {{ ret i32 2 }}"));
    home.write("mine.toml", "[[action]]\nname = 'mix'\npipeline = 'dce,repeat(2,gvn,place-safepoints),sroa'");
    assert!(home.table::<7>("findings").is_empty());
    home.ok("run in --space mine.toml --episodes 3 --reward ir-count");
    let [id, kind, signature, rest @ ..] = &home.table::<7>("findings")[0];
    assert!(kind == "pass_crash" && signature.starts_with("mix: "), "{kind} {signature}");
    assert_eq!(rest, &["6", "2", "one", "mix"]);

    let (fields, _) = reduce(&home, "");
    assert_eq!([&fields["passes"], &fields["stock LLVM"]], ["place-safepoints", "fails on it too"]);
    assert_eq!(
        fields["command"],
        "cd out && opt-22 -passes='function(place-safepoints)' reduced.bc -o after.bc"
    );
    assert!(
        !home.read("out/reduced.ll").contains("innocent") && fields["instructions"].starts_with("1, from 4")
    );
    assert_contains(&home.error(&format!("findings reduce {id} -o out")), "already exists");
    assert_contains(&home.error("findings reduce 0123"), "there is no finding 0123");
}

#[test]
fn a_failure_in_the_finish_is_traced_to_its_pass() {
    let home = Home::new();
    home.write("small.ll", "define void @f() { ret void }");
    home.ok("run small.ll --episodes 1 --reward ir-count --finish gvn,trigger-verifier-error,dce");
    let (fields, shown) = reduce(&home, "");
    assert_eq!(fields["passes"], "trigger-verifier-error");
    assert_contains(&shown, fields["finding"].split_once("start: ").unwrap().1);
}

/// A program that does `misdeed` once mem2reg has made `known` a constant.
fn misbehaving(home: &Home, misdeed: &str) {
    let source = format!(
        r#"@right = private constant [6 x i8] c"right\00"
           declare i32 @puts(ptr)
           define i32 @innocent() {{ ret i32 1 }}
           define i32 @main() {{
             %slot = alloca i32
             store i32 1, ptr %slot
             %value = load i32, ptr %slot
             %known = call i1 @llvm.is.constant.i32(i32 %value)
             br i1 %known, label %bad, label %good
           bad:
             {misdeed}
             ret i32 0
           good:
             call i32 @puts(ptr @right)
             ret i32 0
           }}"#
    );
    home.write("bad.ll", source);
    home.write("mine.toml", "[[action]]\nname = 'mix'\npipeline = 'sink,mem2reg,dce'");
}

#[test]
fn wrong_output_reduces_to_a_program_that_still_prints_the_right_thing_before_the_pass() {
    let home = Home::new();
    misbehaving(&home, "");
    home.ok("run bad.ll --space mine.toml --episodes 1 --reward executed");
    let (fields, shown) = reduce(&home, "");
    assert_eq!(fields["passes"], "mem2reg");
    assert_contains(&shown, "< right");
    assert!(!home.read("out/reduced.ll").contains("innocent"));
}

#[test]
fn a_failed_build_is_shown_by_llc_even_if_time_runs_out() {
    let home = Home::new();
    misbehaving(&home, r#"call void asm sideeffect "no_such_instruction", ""()"#);
    home.ok("run bad.ll --space mine.toml --episodes 1 --reward text-size");
    let (fields, shown) = reduce(&home, "--seconds 1");
    assert_contains(&fields["command"], "llc-22 -O2");
    assert_contains(&shown, "no_such_instruction");
}
