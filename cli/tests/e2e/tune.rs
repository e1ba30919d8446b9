//! `tune`, its recipes and the compiler wrapper. The oracles are `eval`, clang and make.

use std::process::Command;

use phasemill_schema::pipeline::{self, Form};
use serde_json::Value;

use crate::harness::{Home, assert_contains, binary};

/// After -Oz, the two branches of `step` still have much in common.
fn source(name: &str, factor: u32) -> String {
    format!(
        "int printf(const char *, ...);
         static int table[64];
         int {name}_step(int x, int *p) {{
             if (x & 1) {{ p[0] = x * {factor}; p[1] = p[2] + 3; printf(\"%d\\n\", p[3]); return p[4] + 1; }}
             p[0] = x * {factor}; p[1] = p[2] + 3; printf(\"%d;\\n\", p[3]); return p[4] + 2;
         }}
         int {name}_twin(int x, int *p) {{
             if (x & 1) {{ p[0] = x * {factor}; p[1] = p[2] + 3; printf(\"%d\\n\", p[3]); return p[4] + 1; }}
             p[0] = x * {factor}; p[1] = p[2] + 3; printf(\"%d;\\n\", p[3]); return p[4] + 2;
         }}
         int {name}(void) {{
             int sum = 0;
             for (int i = 0; i < 50; i++) sum += {name}_step(i + sum % SCALE, table + i) + {name}_twin(i, table);
             return printf(\"%d\\n\", sum) < 0;
         }}"
    )
}

/// `lower-invoke` makes it smaller, by dropping a handler that only an argument brings into play.
const CATCHER: &str = r#"extern "C" int puts(const char *);
    __attribute__((noinline)) void risky(int count) { if (count > 1) throw count; }
    int ENTRY(int count, char **) {
        try { risky(count); puts("calm"); } catch (int) { puts("caught"); puts("and handled"); }
        return 0;
    }"#;
const CARELESS: &str = "--space careless.toml --allow lower-invoke --reward ir-count --budget 30evals";

fn home() -> Home {
    let home = Home::warm();
    home.write("careless.toml", "actions = ['lower-invoke', 'simplifycfg']");
    home.write(
        "few.toml",
        "actions = ['mergefunc', 'gvn-hoist', 'simplifycfg-late', 'reg2mem', 'sroa', 'newgvn']",
    );
    home
}

fn tune(home: &Home, arguments: &str) -> Vec<Value> {
    let printed = home.ok(&format!("tune {arguments} --json")).stdout;
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn cost(line: &Value, key: &str) -> u64 {
    line[key].as_u64().unwrap_or_else(|| panic!("no {key} in {line}"))
}

fn text_size(home: &Home, object: &str) -> u64 {
    let symbols = home.tool(&format!("llvm-nm-22 --print-size --radix=d --defined-only {object}"));
    let size = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, size, "t" | "T" | "W", _] => size.parse().unwrap(),
        _ => 0,
    };
    symbols.lines().map(size).sum()
}

#[test]
fn baselines_are_those_of_clang() {
    let (home, programs) = (home(), ["lz77-codec", "max-flow"]);
    for level in ["Oz", "O3"] {
        let paths = programs.map(|name| format!("bundled/{name}.c"));
        let lines = tune(
            &home,
            &format!("{} --reward text-size --baseline {level} --budget 1evals --share 0", paths.join(" ")),
        );
        for (path, line) in paths.iter().zip(lines) {
            // The order of use lists sways the code generator, and is lost in IR text as it is in a state.
            home.tool(&format!("clang-22 -{level} -S -emit-llvm {path} -o stock.ll"));
            home.tool(&format!(
                "clang-22 -{level} -ffunction-sections -Xclang -disable-llvm-passes -c stock.ll -o stock.o"
            ));
            assert_eq!(cost(&line, "baseline"), text_size(&home, "stock.o"), "{path} at -{level}");
        }
    }
}

#[test]
fn a_tuning_is_repeatable_minimal_and_whole_as_data() {
    let home = home();
    // A program's split depends on its text. Some of these fall on each side.
    for (name, factor) in [("main", 3), ("b", 5), ("c", 7), ("d", 9)] {
        home.write(&format!("in/{name}.c"), source(name, factor));
    }
    let options =
        "in --cflags=-DSCALE=7 --space few.toml --reward ir-count --budget 100evals --split 50,0,50";
    let lines = tune(&home, &format!("{options} --name first --workers 1"));
    let again = tune(&home, &format!("{options} --name again --workers 2 --keep winners"));
    assert_eq!(lines.len(), 4);
    for (line, again) in lines.iter().zip(&again) {
        for key in ["program", "baseline", "best", "passes", "state", "evaluations"] {
            assert_eq!(line[key], again[key]);
        }
        assert!(cost(line, "best") < cost(line, "baseline") && cost(line, "evaluations") <= 105, "{line}");
        // Only one has a `main`.
        assert_eq!(
            [line["checked"] == true, line["unchecked"].is_null()],
            [line["program"] == "main"; 2],
            "{line}"
        );
    }
    assert_eq!(home.number("SELECT count(*) FROM evaluations WHERE 'newgvn' = ANY (actions)"), 0);

    let eval = |passes: &[&str]| {
        home.eval(&format!("in/b.c --cflags='-DSCALE=7 -Oz' --passes '{}'", passes.join(",")))
    };
    let passes: Vec<_> = lines[0]["passes"].as_str().unwrap().split(',').collect();
    assert_eq!(
        [&eval(&passes)["state"], &eval(&passes)["ir_count"]],
        [&lines[0]["state"], &lines[0]["best"]]
    );
    for step in 0..passes.len() {
        let shorter = [&passes[..step], &passes[step + 1..]].concat();
        assert!(cost(&eval(&shorter), "ir_count") > cost(&lines[0], "best"), "{shorter:?} is as good");
    }

    let sides = "SELECT is_test, bool_or(program IN (SELECT found_on FROM shared WHERE run = 'first')),
                        bool_and(program IN (SELECT program FROM shared WHERE run = 'first' AND cost >= best_cost))
                 FROM best WHERE run = 'first' GROUP BY 1 ORDER BY 1";
    assert_eq!(home.sql::<3>(sides), [["f", "t", "t"], ["t", "f", "t"]]);
    let [rank, gain, test_gain, picked] = &home.table("pick first -k 1")[0];
    let by_sql = "SELECT round(exp(avg(ln(baseline_cost::numeric / least(cost, baseline_cost)))), 4) FROM shared
                  WHERE run = 'first' AND array_to_string(passes, ',') = 'PICKED' GROUP BY is_test ORDER BY is_test";
    assert_eq!(
        home.column(&by_sql.replace("PICKED", picked)),
        [gain.clone(), test_gain.clone()],
        "rank {rank}"
    );

    assert!(home.number("SELECT count(*) FROM evaluations WHERE run = 'again'") <= 4 * 2 * 3);
    // Without the search for orders, every evaluation is of a sequence.
    tune(&home, &format!("{options} --name uniform --uniform"));
    assert!(home.number("SELECT count(*) FROM evaluations WHERE run = 'uniform'") > 4 * 80);
    home.ok("delete uniform");
    assert_contains(&home.ok("verify first --episodes 12").stdout, "12 evaluations: no mismatches");
    home.ok("delete first");
    home.ok("export again --best --format jsonl --split 50,0,50 -o set");
    let rows = ["train", "test"].map(|split| home.read(&format!("set/best/{split}-00000.jsonl"))).concat();
    let rows: Vec<Value> = rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect();
    let row = rows.iter().find(|row| row["program"] == "b").unwrap();
    assert_eq!(
        (rows.len(), &row["best_cost"], &row["state_after"]),
        (4, &lines[0]["best"], &lines[0]["state"])
    );
    for side in ["before", "after"] {
        let shown =
            home.ok(&format!("show {} --emit ll", row[format!("state_{side}")].as_str().unwrap())).stdout;
        assert_eq!(row[format!("ir_{side}")], shown);
    }
    assert_contains(&home.error("export again --best --split 0,0,1 -o leaky"), "was tried on other programs");
    assert_contains(&home.error("export again -o steps"), "--best exports its winners");

    home.column("UPDATE store.evaluation SET cost = cost + 1");
    assert_contains(&home.error("verify again --episodes 2"), "2 of 2");
}

/// Each pass of each function as a step of its own, which starts from bitcode.
fn unrolled(passes: &str) -> String {
    let steps = pipeline::parse(passes).unwrap().into_iter().flat_map(|form| match form {
        Form::Repeat { body, .. } => body,
        form => vec![form],
    });
    pipeline::print(steps.flat_map(|form| match form {
        Form::Only { function, body } => Vec::from_iter(
            body.into_iter().map(|pass| Form::Only { function: function.clone(), body: vec![pass] }),
        ),
        form => vec![form],
    }))
}

#[test]
fn functions_get_orders_of_their_own_which_are_whole_as_data() {
    let home = home();
    let options = "bundled/lz77-codec.c --reward ir-count --budget 120evals";
    let line = &tune(&home, &format!("{options} --name own --keep winners"))[0];
    let (passes, state) = (line["passes"].as_str().unwrap(), line["state"].as_str().unwrap());
    assert!(passes.contains("repeat(1,only(") && line["checked"] == true, "{line}");
    assert_eq!(tune(&home, &format!("{options} --name again"))[0]["passes"], passes);
    let uniform = &tune(&home, &format!("{options} --uniform"))[0];
    assert!(
        cost(line, "best") < cost(uniform, "best") && !uniform.to_string().contains("only("),
        "{uniform}"
    );
    for passes in [passes, &unrolled(passes)] {
        let evaluated =
            home.eval(&format!("bundled/lz77-codec.c --cflags=-Oz --no-reuse --passes '{passes}'"));
        assert_eq!([&evaluated["state"], &evaluated["ir_count"]], [&line["state"], &line["best"]]);
    }

    assert_contains(&home.ok("verify again --episodes 20").stdout, "20 evaluations: no mismatches");
    home.ok("delete again");
    home.ok("export own --best --format jsonl --split 1,0,0 -o set");
    let row: Value = serde_json::from_str(&home.read("set/best/train-00000.jsonl")).unwrap();
    assert_eq!(row["ir_after"], home.ok(&format!("show {state} --emit ll")).stdout);
    let names = row["passes"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
    assert_eq!(Vec::from_iter(names).join(","), passes);
    let stored = format!("SELECT array_to_string(actions, ',') FROM evaluations WHERE state = '{state}'");
    assert_eq!(home.column(&stored), [passes]);

    home.column(
        "UPDATE store.evaluation SET failure = 'pass_crash', detail = 'so', actions = actions || max
         FROM (SELECT max(action) FROM store.winner, unnest(actions) AS action) AS own WHERE max = ANY (actions)",
    );
    let found = "SELECT signature, actions[cardinality(actions)] LIKE 'repeat(1,only(%' FROM findings WHERE signature LIKE '%so'";
    assert_eq!(home.sql::<2>(found), [["only: so", "t"]]);
}

#[test]
fn the_wrapper_gives_functions_their_own_orders() {
    let home = home();
    home.write("main.c", home.read("bundled/lz77-codec.c"));
    let line = &tune(&home, "main.c --reward text-size --budget 100evals --recipe phasemill.toml")[0];
    assert_contains(&home.read("phasemill.toml"), "repeat(1,only(");
    home.ok("cc -g -ffunction-sections -c main.c -o ours.o");
    assert_eq!(text_size(&home, "ours.o"), cost(line, "best"));
    assert_contains(&home.tool("llvm-dwarfdump-22 --verify ours.o"), "No errors");
    home.tool("gcc ours.o -o ours");
    home.tool("gcc main.c -o stock");
    assert_eq!(home.tool("env ./ours"), home.tool("env ./stock"));

    home.write("phasemill.toml", "[files.'main.c']\nlevel = '-Oz'\npasses = 'only(main,loop-unroll)'");
    assert_contains(&home.error("cc -c main.c"), "passes that see one function");
}

#[test]
fn a_lone_function_gets_its_order_as_plain_steps() {
    let home = home();
    let order = "int f(int *p, int n) { int s = 0; for (int i = 0; i < n; i++) s += p[i] > 3 ? p[i + 1] : s; return s; }";
    home.write("lone.c", order);
    let line = &tune(&home, "lone.c --reward ir-count --budget 300evals")[0];
    assert!(cost(line, "best") <= cost(line, "baseline"), "{line}");
    assert_eq!(home.number("SELECT count(*) FROM evaluations WHERE actions::text LIKE '%only(%'"), 0);
    // Turns of that search are counted, and are not stored.
    assert!(
        home.number("SELECT count(*) FROM evaluations") + 12 <= cost(line, "evaluations") as i64,
        "{line}"
    );
}

#[test]
fn a_sequence_that_is_wrong_on_any_input_never_wins() {
    let home = home();
    let program = "sources = '../catcher.cpp'\nflags = '-DENTRY=main'\n";
    home.write("in/catcher.cpp", CATCHER);
    for (name, inputs) in [
        ("blind", "arguments = []"),
        ("first", "arguments = ['throw']"),
        ("held-out", "stdin = '../catcher.cpp'\n[[input]]\narguments = ['throw']\nheld_out = true"),
        ("second", "data_files = 'program.toml'\n[[input]]\narguments = ['throw']"),
    ] {
        home.write(&format!("in/{name}/program.toml"), format!("{program}{inputs}"));
    }
    let lines = tune(&home, &format!("in/blind in/first in/held-out in/second {CARELESS} --share 0"));
    let is_careless = lines.iter().map(|line| line["passes"].as_str().unwrap().contains("lower-invoke"));
    assert_eq!(Vec::from_iter(is_careless), [true, false, false, false], "{lines:?}");
    let found = "SELECT DISTINCT kind, program FROM findings WHERE signature LIKE 'lower-invoke: %'";
    assert_eq!(home.sql::<2>(found), [["run_crash", "first"]]);

    // The baseline is no exception.
    home.write(
        "known.c",
        "int main(int count, char **words) { int one = 1; return count > 1 && __builtin_constant_p(one); }",
    );
    home.write(
        "in/known/program.toml",
        "sources = '../../known.c'\n[[input]]\narguments = 'x'\nheld_out = true",
    );
    let known = &tune(&home, "in/known --reward ir-count --budget 1evals")[0];
    assert!(known["baseline"].is_null() && known["passes"] == "", "{known}");

    let unasked = tune(&home, "in/blind --space careless.toml --reward ir-count --budget 30evals");
    assert_eq!(unasked[0]["best"], unasked[0]["baseline"]);
    home.write("in/blind/program.toml", format!("{program}[[input]]\nexit_code = 3"));
    assert_contains(&home.error("tune in/blind"), "it does not run on [[input]] 1");
}

#[test]
fn a_runtime_is_confirmed_by_timings_that_had_no_say_in_the_search() {
    let home = home();
    home.write("main.c", source("main", 3));
    let lines = tune(&home, "main.c --cflags=-DSCALE=7 --space few.toml --reward runtime --budget 14evals");
    assert!(cost(&lines[0], "best") <= cost(&lines[0], "baseline") && lines[0]["checked"] == true);
    let last = "SELECT cost FROM evaluations WHERE actions = '{default<O3>}' AND observation = 'runtime' ORDER BY number";
    assert_eq!(home.column(last)[1..].last(), Some(&lines[0]["baseline"].to_string()));
    assert!(home.number("SELECT count(*) FROM evaluations WHERE observation = 'est-cycles'") > 1);
}

const MAKEFILE: &str = "CC = gcc
CFLAGS = -O2 -g -Wall -Werror -MMD -DSCALE=7
app: out/lib.o out/catcher.o out/main.o
\t$(CXX) $^ -o $@
out/%.o: src/%.c
\t$(CC) $(CFLAGS) -std=c11 -c $< -o $@
out/%.o: src/%.cpp
\t$(CXX) $(CFLAGS) -DENTRY=entry -c $< -o $@
out/main.o: main.cpp
\t$(CXX) $(CFLAGS) -c $< -o $@
test: app
\t./app throw | grep handled
";

fn make(home: &Home, target: &str) -> Command {
    let binary = shlex::try_quote(binary()).unwrap();
    let mut make = home.command("make", target);
    make.args([format!("CC={binary} cc"), format!("CXX={binary} c++")]);
    make
}

#[test]
fn a_makefile_gets_the_winners_that_its_tests_pass_with() {
    let home = home();
    home.write("Makefile", MAKEFILE);
    home.write("out/.keep", "");
    home.write("src/lib.h", "");
    home.write("src/lib.c", format!("#include \"lib.h\"\n{}", source("lib", 3)));
    home.write("src/catcher.cpp", CATCHER);
    let main = "extern \"C\" int lib(); int entry(int, char **); int main(int c, char **v) { return lib() + entry(c, v); }";
    home.write("main.cpp", main);
    home.write("careless.toml", "actions = ['lower-invoke', 'simplifycfg', 'mergefunc']");
    let options = "src --cflags='-DSCALE=7 -DENTRY=entry' --space careless.toml --allow lower-invoke \
                   --reward text-size --budget 20evals --share 0 --recipe phasemill.toml";
    assert_contains(&home.error(&format!("tune {options} --check true")), "compiled none of the tuned files");
    assert_contains(&home.error(&format!("tune {options} --check 'echo oops; false'")), "alone:\noops");
    assert!(!home.path("phasemill.toml").exists() && home.number("SELECT count(*) FROM runs") == 0);

    let [catcher, lib] = &tune(&home, &format!("{options} --check 'make test'"))[..] else { panic!() };
    assert!(catcher["rejected"] == true && catcher["best"] == catcher["baseline"], "{catcher}");
    assert!(lib["checked"] == true && cost(lib, "best") < cost(lib, "baseline"), "{lib}");
    let recipe = home.read("phasemill.toml");
    assert!(recipe.contains("[files.\"src/lib.c\"]") && !recipe.contains("lower-invoke"), "{recipe}");

    let built = make(&home, "-B test").output().unwrap();
    assert!(built.status.success() && built.stderr.is_empty(), "{built:?}");
    assert_eq!(text_size(&home, "out/lib.o"), cost(lib, "best"));
    assert_eq!(text_size(&home, "out/catcher.o"), cost(catcher, "baseline"));
    assert_contains(&home.tool("llvm-dwarfdump-22 out/lib.o"), "lib_step");
    assert_eq!(home.read("out/lib.d").trim(), "out/lib.o: src/lib.c src/lib.h");
    // What the recipe does not name, and a build for debugging, are clang's own.
    let same = |flags: &str| {
        home.tool(&format!("clang-22 {flags} -o stock.o"));
        home.ok(&format!("cc {flags} -o ours.o"));
        home.tool("cmp stock.o ours.o");
    };
    same("-O2 -c main.cpp");
    same("-O0 -DSCALE=7 -c src/lib.c");
    same("-O2 -DSCALE=7 -E src/lib.c");
    home.ok("c++ -DSCALE=7 -DENTRY=entry -x c src/lib.c -x c++ src/catcher.cpp main.cpp -o whole");
    assert_eq!(home.tool("env ./whole throw"), home.tool("env ./app throw"));
    assert_contains(&home.error("cc -c src/lib.c"), "SCALE");

    home.write("phasemill.toml", recipe.replace("level", "levle"));
    assert_contains(&home.error("cc -DSCALE=7 -c src/lib.c"), "unknown field `levle`");
    assert_contains(&home.error("tune builtin/n-body --recipe other.toml"), "names source files");
    assert_contains(&home.error("tune src --recipe Makefile"), "is not a recipe");
}
