//! The speculative actions. Each `RUN` line of a fixture names a pipeline, the guards that a run then executes and
//! fails, and the prefix under which FileCheck finds what the IR has to be.

use serde_json::json;

use crate::harness::{CSMITH_FLAGS, Home, assert_contains, fixtures};

const LEDGER: &str = "fixtures/speculative/ledger.c";
const MIX: &str = "--space fixtures/speculative/mix.toml";

#[test]
fn each_action_has_its_effect() {
    let home = Home::warm();
    for file in fixtures("speculative", ".ll") {
        for line in home.read(&file).lines().filter_map(|line| line.strip_prefix("; RUN: ")) {
            let words: Vec<_> = line.split(' ').collect();
            let (passes, prefix) = (words[0], words.get(5).unwrap_or(&words[0]));
            let result = home.eval(&format!("{file} --passes '{passes}' --observe guards -o after.ll"));
            let [executed, failed] = [2, 3].map(|place| words[place].parse::<u64>().unwrap());
            assert_eq!(
                [&result["guards"], &result["guards_failed"]],
                [executed, failed],
                "{file}: {line}: {result}"
            );
            home.tool(&format!("FileCheck-22 --check-prefix {prefix} --input-file after.ll {file}"));
        }
    }
}

#[test]
fn each_action_changes_a_bundled_program() {
    let home = Home::warm();
    let actions = home.table("actions --space speculative").into_iter().skip(143);
    let names: Vec<_> = actions.map(|[_, name, ..]: [String; 5]| name).collect();
    assert_eq!(names.len(), 15);
    let after = |name: &String| format!("{name}\nsroa {name}\nsroa prune-cold inline-max {name}\n");
    home.write("sequences.txt", String::from_iter(names.iter().map(after)));
    home.ok("run builtin/stack-vm builtin/json-parser builtin/max-flow --space speculative --reward ir-count
             --policy list --sequences sequences.txt");
    let idle =
        "SELECT action FROM steps GROUP BY action HAVING NOT bool_or(changed) OR bool_or(status <> 'ok')";
    assert_eq!(home.column(idle), [""; 0]);
}

#[test]
fn random_mixes_keep_the_output_and_are_rebuilt_exactly() {
    let home = Home::warm();
    home.add_csmith("in", &[1, 6]);
    home.ok(&format!(
        "run in builtin/max-flow builtin/json-parser {LEDGER} {MIX} {CSMITH_FLAGS} --name mixed --reward executed
         --observe guards --episodes 3 --length 14 --seed 5"
    ));
    assert_eq!(home.column("SELECT DISTINCT status FROM episodes"), ["ok"]);
    assert_eq!(home.number("SELECT count(DISTINCT program) FROM states WHERE guards_failed > 0"), 5);
    assert_eq!(home.number("SELECT count(*) FROM states WHERE guards_failed > guards"), 0);
    home.ok("verify mixed");
}

#[test]
fn code_that_was_built_for_one_input_is_right_on_another() {
    let home = Home::warm();
    home.tool(&format!("gcc {LEDGER} -o oracle"));
    for passes in [
        "sroa,prune-cold",
        "sroa,specialize-value,hoist-guards,min-live",
        "speculate,default<O3>",
        "default<O1>,speculate<3>(specialize-value,prune-cold,inline-max,hoist-guards,gvn),default<O3>",
    ] {
        let trained = home.eval(&format!("{LEDGER} --passes '{passes}' --observe guards -o built.bc"));
        assert!(trained["guards"].as_u64() > Some(0), "{passes}: {trained}");
        home.tool("clang-22 -O2 -Xclang -disable-llvm-passes built.bc -o built");
        for argument in ["", "0", "11"] {
            let [built, oracle] =
                ["built", "oracle"].map(|name| home.tool(&format!("env ./{name} {argument}")));
            assert_eq!(built, oracle, "{passes} on {argument}");
        }
        home.write("upset/program.toml", "sources = '../built.bc'\narguments = [11]");
        let upset = home.eval("upset --observe guards");
        assert!(upset["guards_failed"].as_u64() > trained["guards_failed"].as_u64(), "{passes}: {upset}");
    }
}

#[test]
fn guards_are_counted_alike_on_both_paths() {
    let home = Home::warm();
    let run = format!(
        "run {LEDGER} --edit before=sroa,specialize-value,prune-false --observe guards --episodes 4 --without gvn-sink"
    );
    home.ok(&format!("{run} --name fast"));
    home.ok(&format!("{run} --name plain --no-reuse"));
    home.rows("fast").assert_same(&home.rows("plain"));
    assert!(home.number("SELECT min(guards) FROM states") > 0);
}

#[test]
fn without_a_steady_profile_nothing_is_guessed_and_growth_is_bounded() {
    let home = Home::warm();
    home.write("library.c", "int part(int whole, int parts) { return parts ? whole / parts : 0; }");
    assert_eq!(home.eval("library.c --passes prune-cold,specialize-value")["changed"], json!([false, false]));

    let branches = (0..300).map(|bit| format!("if (flags[{bit}]) total = total * 3 + {bit};"));
    home.write(
        "long.c",
        format!("int sum(char *flags, int total) {{ {} return total; }}", String::from_iter(branches)),
    );
    let size = |passes| home.eval(&format!("long.c --passes '{passes}'"))["ir_count"].as_u64().unwrap();
    let (start, grown) = (size("sroa"), size("sroa,repeat(300,prune-true)"));
    assert!((4 * start..=8 * start + 1010).contains(&grown), "{start} grew to {grown}");
    assert_contains(&home.error("eval library.c --passes 'speculate<many>'"), "takes a number of rounds");
}

#[test]
fn tune_holds_a_guess_from_one_input_against_the_others() {
    let home = Home::warm();
    let source = "#include <stdlib.h>
        __attribute__((noinline)) unsigned part(unsigned whole, unsigned parts) { return whole / parts; }
        int main(int count, char **words) {
            unsigned total = 0, parts = atoi(words[1]);
            for (unsigned turn = 0; turn < 5000; turn++) total += part(turn, parts);
            return total == 0;
        }";
    home.write("part.c", source);
    home.write("few.toml", "actions = ['specialize-value', 'instcombine']");
    for (name, own, other) in [("alike", 8, "8, 'again'"), ("unlike", 16, "32")] {
        let manifest = format!(
            "sources = '../../part.c'\narguments = [{own}]\n[[input]]\narguments = [{other}]\nheld_out = true"
        );
        home.write(&format!("in/{name}/program.toml"), manifest);
    }
    let lines = home.ok("tune in --space few.toml --budget 40evals --share 0 --json").stdout;
    assert_eq!(
        Vec::from_iter(lines.lines().map(|line| line.contains("specialize-value"))),
        [true, false],
        "{lines}"
    );
}
