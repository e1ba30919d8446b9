//! `export` and `import`. python/tests/test_export.py reads the files with other people's libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::Value;

use crate::harness::{Background, EVERYTHING, Home, assert_contains, assert_same_lines};

const STATIC: &str = "--reward ir-count --episodes 2 --length 2";

fn names(home: &Home, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(home.path(folder)).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    Vec::from_iter(names.collect::<BTreeSet<_>>())
}

/// The rows of one table of a JSON Lines export, each with its split.
fn rows(home: &Home, table: &str) -> Vec<(String, Value)> {
    let mut rows = Vec::new();
    for name in names(home, table) {
        let (text, split) = (home.read(&format!("{table}/{name}")), name.split('-').next().unwrap());
        rows.extend(text.lines().map(|line| (split.to_owned(), serde_json::from_str(line).unwrap())));
    }
    rows
}

/// Each program's split and origin.
fn sides(home: &Home, run: &str, options: &str) -> BTreeMap<String, (String, String)> {
    home.ok(&format!("export {run} --format jsonl -o sides --overwrite --split 1,1,1 {options}"));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let side = |(split, row): (_, Value)| (text(&row["program"]), (split, text(&row["origin"])));
    rows(home, "sides/programs").into_iter().map(side).collect()
}

/// The programs of each origin.
fn groups(sides: &BTreeMap<String, (String, String)>) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    sides.iter().for_each(|(program, (_, origin))| groups.entry(origin).or_default().push(program));
    Vec::from_iter(groups.into_values().map(|group| group.join(" ")).collect::<BTreeSet<_>>())
}

fn function(body: &str) -> String {
    format!("int f(int x) {{ return {body}; }}\n")
}

#[test]
fn siblings_and_copies_share_a_side_in_every_run() {
    let [home, other] = [Home::warm(), Home::warm()];
    for home in [&home, &other] {
        home.write("in/alone.c", function("x + 1"));
        home.write("in/original.c", function("x + 2"));
        home.write("in/copy.c", function("x + 2 /* The same start state. */"));
        home.write("in/project/one.c", function("x + 3"));
        home.write("in/project/two.c", function("x + 4"));
        home.write("in/sized.c", "#ifndef N\n#define N 5\n#endif\n".to_owned() + &function("x + N"));
        home.write("in/large/program.toml", "sources = ['../sized.c']\nflags = '-DN=50'\narguments = 'big'");
        home.ok(&format!("run in --name first {STATIC}"));
    }
    let first = sides(&home, "first", "");
    assert_eq!(groups(&first), ["alone", "copy original", "large sized", "project/one project/two"]);
    assert_eq!(first, sides(&other, "first", ""), "the side depends on the installation");
    assert_eq!(groups(&sides(&home, "first", "--split-by source")).len(), 5);

    // Relatives that come later, in runs of their own: moved under other flags, edited, and added to a folder.
    home.copy("in/sized.c", "moved.c");
    home.write("in/alone.c", function("x + 100"));
    (0..8).for_each(|n| home.write(&format!("in/project/more{n}.c"), function(&format!("x * 1{n}"))));
    home.ok(&format!("run moved.c in/alone.c --cflags=-DN=7 --name second {STATIC}"));
    home.ok(&format!("run in --name third {STATIC}"));
    let (second, third) = (sides(&home, "second", ""), sides(&home, "third", ""));
    assert_eq!((&second["moved"], &second["alone"]), (&first["sized"], &first["alone"]));
    assert_eq!(third["project/more3"], first["project/one"]);
    assert_eq!(sides(&home, "first", ""), first);
    home.ok("delete first");
    assert_eq!(sides(&home, "second", ""), second);
}

#[test]
fn programs_from_before_origins_were_recorded_go_by_their_names() {
    let home = Home::warm();
    home.write("in/sized.c", "#ifndef N\n#define N 5\n#endif\n".to_owned() + &function("x + N"));
    home.write("in/project/one.c", function("x + 3"));
    home.write("in/project/two.c", function("x + 4"));
    home.ok(&format!("run in fixtures/word-count --name old {STATIC}"));
    home.ok(&format!("run in/sized.c --cflags=-DN=6 --name older {STATIC}"));
    let undo = "DROP TABLE store.mark; DROP FUNCTION store.name_marks;
                ALTER TABLE store.content DROP expected_output, DROP expected_exit_code, DROP source_state;
                ALTER TABLE store.run DROP imported CASCADE;";
    let migration = include_str!("../../../migrations/0006_origins.sql");
    home.ok(&format!("sql {}", shlex::try_quote(&format!("{undo}{migration}")).unwrap()));

    let old = sides(&home, "old", "");
    assert_eq!(groups(&old), ["project/one project/two", "sized", "word-count"]);
    home.ok(&format!("run in/sized.c --cflags=-DN=7 --name new {STATIC}"));
    ["older", "new"].iter().for_each(|run| assert_eq!(sides(&home, run, "")["sized"], old["sized"]));

    // Only word-count has an expected output, without which its id cannot be checked.
    home.ok("export old --programs -o out");
    assert_contains(&home.ok("import out --name back").stderr, "1 programs have new ids");
    home.rows("old").assert_same(&home.rows("back"));
}

#[test]
fn the_ir_of_each_step_is_its_state() {
    let home = Home::warm();
    let actions = home.only(&["mem2reg", "gvn-sink", "jump-threading"]);
    home.ok(&format!("run builtin/max-flow --name r --reward ir-count --episodes 6 --length 4 {actions}"));
    assert!(home.number("SELECT count(*) FROM steps WHERE action = 'gvn-sink' AND changed") > 0);
    home.ok("export r --format jsonl --ir -o out");
    let (steps, mut seen) = (rows(&home, "out/steps"), BTreeSet::new());
    assert_eq!(steps.len(), 24);
    for (_, step) in &steps {
        for (ir, state) in [("ir_before", "state_before"), ("ir_after", "state_after")] {
            let text = step[ir].as_str().unwrap();
            if seen.insert((text, step[state].as_str())) {
                home.write("state.ll", text);
                assert_eq!(home.eval("state.ll")["state"], step[state]);
            }
        }
    }

    // Without what gvn-sink did, a rebuild goes astray.
    home.ok("sql 'UPDATE store.episode SET patches = NULL'");
    assert_contains(&home.error("export r --ir -o astray"), "which is now a finding");
    assert_eq!(home.column("SELECT DISTINCT kind FROM findings"), ["nondeterminism"]);
    assert!(!home.path("astray").exists());
}

#[test]
fn another_installation_gets_the_same_rows() {
    let [home, other] = [Home::warm(), Home::warm()];
    let fails = "int main(void) { int known = 1; return __builtin_constant_p(known); }";
    home.write("fails.c", fails);
    let actions = home.only(&["mem2reg", "gvn-sink", "instcombine"]);
    let run = format!("--episodes 4 --length 3 --observe {EVERYTHING},probe {actions}");
    let programs = "builtin/max-flow fixtures/word-count";
    home.ok(&format!("run {programs} fails.c --name r {run}"));
    home.ok("run fixtures/word-count --name timed --reward runtime --episodes 1 --length 2");
    assert!(home.number("SELECT failures FROM runs WHERE name = 'r'") > 0);
    home.ok("config edit before+=mem2reg");
    home.ok("run fixtures/word-count --name derived --space llvm --episodes 2 --length 2");
    assert_eq!(home.number("SELECT count(*) FROM programs WHERE name = 'word-count'"), 2);
    assert_eq!(sides(&home, "derived", ""), sides(&home, "timed", ""));
    for run in ["r", "timed", "derived"] {
        home.ok(&format!("export {run} --programs --shard-rows 5 --split 1,1,1 -o {run}"));
        other.ok(&format!("import {}", home.path(run).display()));
        home.rows(run).assert_same(&other.rows(run));
        assert_eq!(sides(&home, run, ""), sides(&other, run, ""));
    }
    let views = "sql 'SELECT * FROM runs ORDER BY 1; SELECT * FROM run_programs ORDER BY 1, 2;
                      SELECT * FROM findings ORDER BY 1, 2; SELECT * FROM states ORDER BY 1, 2, 3;
                      SELECT name, id, runnable, ir_count, license, reason, noisy FROM programs ORDER BY 1'";
    assert_same_lines(&home.ok(views).stdout, &other.ok(views).stdout, "the views");

    let sunk = other.column("SELECT state_after FROM steps WHERE action = 'gvn-sink' AND changed LIMIT 1");
    other.ok("verify r");
    other.ok("verify derived");
    assert_contains(&other.ok(&format!("show {}", sunk[0])).stdout, "define");
    assert_contains(
        &other.error(&format!("import {}", home.path("r").display())),
        "already a run called `r`",
    );

    // What was imported has not been measured here, so the same run measures it afresh.
    other.ok("sql 'UPDATE store.state SET executed = 1'");
    other.error("verify r");
    other.ok(&format!("run fixtures/word-count --name own {run}"));
    assert!(other.number("SELECT min(executed) FROM states WHERE run = 'own'") > 1);
}

#[test]
fn a_damaged_or_foreign_export_is_refused() {
    let home = Home::warm();
    home.ok(&format!("run builtin/max-flow --name r {STATIC}"));
    home.ok("export r --programs --split 1,0,0 -o good");
    home.ok("export r -o bare");
    assert_contains(&home.error("import bare --name s"), "does not carry its programs");
    assert_contains(&home.error("import nowhere"), "there is no such folder");
    assert_contains(&home.error("import tmp"), "not a finished export");

    let (manifest, steps) = (home.read("good/phasemill.json"), "good/steps/train-00000.parquet");
    for (from, to, complaint) in [
        ("\"phasemill_dataset\": 1", "\"phasemill_dataset\": 2", "a dataset of version 2"),
        ("\"toolchain\": \"llvm-", "\"toolchain\": \"llvm-1", "it was made with llvm-1"),
        ("\"files\"", "files", "phasemill.json is damaged"),
        ("\"steps/train", "\"../bare/steps/train", "where steps/train-00000.parquet should be"),
        ("function(mem2reg)", "function(dot-cfg)", "not those of the space optclang"),
        ("\"run_seconds\": 10.0", "\"run_seconds\": -1", "a limit is out of range"),
        ("\"length\": 2", "\"length\": 1", "longer than the run's episodes"),
    ] {
        assert_contains(&manifest, from);
        home.write("good/phasemill.json", manifest.replace(from, to));
        assert_contains(&home.error("import good --name s"), complaint);
    }
    home.write("good/phasemill.json", format!("\u{feff}{}", manifest.replace('\n', "\r\n")));
    let whole = fs::read(home.path(steps)).unwrap();
    home.write(steps, &whole[..whole.len() - 1]);
    assert_contains(&home.error("import good --name s"), "steps/train-00000.parquet is damaged");
    fs::remove_file(home.path(steps)).unwrap();
    assert_contains(&home.error("import good --name s"), "steps/train-00000.parquet is missing");
    assert_eq!(home.column("SELECT name FROM runs"), ["r"]);
    home.write(steps, whole);
    home.ok("import good --name s");
}

#[test]
fn a_folder_is_replaced_only_when_asked_and_only_by_a_whole_export() {
    let home = Home::warm();
    home.write("=sum(1).c", function("x"));
    home.ok("corpus add '=sum(1).c' --name mine --license '<b>x|y'");
    home.ok(&format!("run mine --name r {STATIC}"));
    home.write("mine/notes.txt", "kept");
    assert_contains(&home.error("export r -o mine --overwrite"), "is not empty, and is not an export");
    assert_contains(&home.error("export r -o mine/notes.txt"), "is a file");
    assert_contains(&home.error("export s -o out"), "there is no run called `s`");
    assert_contains(&home.error("export r -o out --observation instcount"), "did not observe instcount");
    assert_contains(&home.error("export r -o out --format csv --programs"), "needs --format parquet");
    assert!(!home.path("out").exists());

    // What a killed export left is no obstacle.
    home.write("out/.partial/steps/train-00007.csv", "half");
    home.ok("export r -o out --format csv --split 1,0,0");
    assert_eq!(names(&home, "out/steps"), ["train-00000.csv"]);
    assert_contains(&home.read("out/steps/train-00000.csv"), "\n'=sum(1),0,1,");
    assert_contains(&home.read("out/README.md"), r"| \<b\>x\|y | 1 |");
    assert_contains(&home.error("export r -o out"), "--overwrite replaces it");
    home.write("out/notes.txt", "kept");
    home.ok("export r -o out --format minari --split 1,0,0 --overwrite");
    let whole = ["README.md", "notes.txt", "phasemill.json", "train-v0"];
    assert_eq!(names(&home, "out"), whole);

    home.ok("sql 'DELETE FROM store.state'");
    assert_contains(&home.error("export r -o out --overwrite"), "is missing");
    assert_eq!(names(&home, "out"), whole);
}

#[test]
fn an_export_is_of_one_moment_however_little_it_keeps_in_memory() {
    let home = Home::warm();
    home.write("in/one.c", function("x ? x * 2 : 7"));
    home.write("in/two.c", function("x > 3 ? x / 2 : 0"));
    home.ok("run in --name r --reward ir-count --episodes 600");
    home.ok("export r --format csv --split 1,0,0 -o before");

    // The export takes its snapshot, and then waits for the marks while the run is emptied.
    let await_lock = |condition: &str| {
        let found = format!("SELECT FROM pg_locks WHERE relation = 'store.mark'::regclass AND {condition}");
        format!("DO $$ BEGIN WHILE NOT EXISTS ({found}) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$;")
    };
    let sql = |text: String| format!("sql {}", shlex::try_quote(&text).unwrap());
    let emptying = format!(
        "LOCK store.mark; {} DELETE FROM store.state; DELETE FROM store.episode",
        await_lock("NOT granted")
    );
    let emptying = Background::start(home.phasemill(&sql(emptying)));
    home.ok(&sql(await_lock("granted AND mode = 'AccessExclusiveLock'")));
    home.ok("export r --format csv --split 1,0,0 -o during --cache-mib 0");
    emptying.finish(0);
    assert_eq!(home.number("SELECT count(*) FROM steps"), 0);
    for file in ["steps/train-00000.csv", "states/train-00000.csv"] {
        assert_same_lines(&home.read(&format!("before/{file}")), &home.read(&format!("during/{file}")), file);
    }
    assert_eq!(home.read("during/steps/train-00000.csv").lines().count(), 1 + 2 * 600 * 9);
}
