//! Corpora: duplicates, tags, selection, and imports that are interrupted.

use procfs::process::Process;

use crate::harness::{Background, Database, Home, assert_contains, until};

/// A module with `size` instructions.
fn module(name: &str, size: usize) -> String {
    let adds = String::from_iter((1..size).map(|n| format!("%v{n} = add i32 %v{}, {n}\n", n - 1)));
    format!("define i32 @{name}(i32 %v0) {{\n{adds}ret i32 %v{}\n}}\n", size - 1)
}

fn listed(home: &Home, arguments: &str) -> Vec<String> {
    let mut names: Vec<_> =
        home.table::<9>(&format!("corpus list {arguments}")).into_iter().map(|[name, ..]| name).collect();
    names.sort();
    names
}

#[test]
fn a_corpus_has_each_program_once_and_loses_none() {
    let home = Home::warm();
    for (file, function) in [("m", "f"), ("z", "f"), ("n", "g")] {
        home.write(&format!("in/{file}.ll"), module(function, 2));
    }
    for _ in 0..2 {
        let added = home.ok("corpus add in").stdout;
        assert_contains(
            &added,
            "2 added, 0 of them runnable, 0 could not be imported, 1 left out as duplicates",
        );
        assert_eq!(home.column("SELECT name FROM programs ORDER BY 1"), ["m", "n"]);
    }
    // The name that was there first stays.
    home.write("more/a.ll", module("f", 2));
    home.ok("corpus add more --name in");
    // Two files that swap their contents are not duplicates of what the corpus had.
    std::fs::remove_file(home.path("in/z.ll")).unwrap();
    home.write("in/m.ll", module("g", 2));
    home.write("in/n.ll", module("f", 2));
    home.ok("corpus add in");
    assert_eq!(listed(&home, "in"), ["m", "n"]);
    home.ok("corpus add more --name in --keep-duplicates");
    assert_eq!(listed(&home, "in"), ["a", "m", "n"]);

    home.ok("run in/a --reward ir-count --episodes 1");
    assert_contains(&home.ok("corpus remove in").stdout, "3 removed");
    assert_contains(&home.error("corpus list in"), "no corpus called `in`");
    assert_eq!(home.number("SELECT count(*) FROM programs WHERE name = 'a'"), 1);
    home.ok(&format!("show {}", home.column("SELECT start_state FROM run_programs")[0]));
}

#[test]
fn programs_are_selected_by_tag_licence_language_size_split_and_sample() {
    let home = Home::warm();
    (1..=40).for_each(|size| home.write(&format!("ir/f{size:02}.ll"), module("f", size)));
    home.write("c/main.c", "int main(void) { return 0; }");
    home.write("c/twice.cpp", "int twice(int x) { return 2 * x; }");
    home.ok("corpus add ir --name all --license 'GPL-2.0-only OR MIT' --language Zig --tag made,small");
    home.ok("corpus add c --name all --license 'MIT AND Zlib' --tag 'it''s'");
    home.ok("corpus tag all large --remove small --size 39..");
    for (selection, expected) in [
        ("--tag large,made", &["f39", "f40"][..]),
        ("--tag small --size 38..", &["f38"]),
        ("--language cpp,C", &["main", "twice"]),
        ("--license mit --size ..3", &["f01", "f02", "f03"]),
        ("--license MIT,Zlib --tag its --runnable", &["main"]),
        ("--language zig --size 7", &["f07"]),
    ] {
        assert_eq!(listed(&home, &format!("all {selection}")), expected, "{selection}");
    }
    assert_contains(&home.error("run all --reward ir-count --tag absent"), "none of the 42");

    let (few, more) = (listed(&home, "all --sample 5"), listed(&home, "all --sample 10"));
    assert!(few.len() == 5 && more.len() == 10 && few.iter().all(|name| more.contains(name)));
    assert_ne!(few, listed(&home, "all --sample 5 --sample-seed 1"));

    // A split is the one that an export gives, and stays as the corpus grows.
    let test = listed(&home, "all --split 1,0,1 --in-split test");
    assert!((10..32).contains(&test.len()), "{test:?}");
    home.write("later/new.ll", module("new", 3));
    home.ok("corpus add later --name all --tag later");
    home.ok("run all --name held --reward ir-count --episodes 1 --length 1 --split 1,0,1 --in-split test");
    let ran = home
        .column(r#"SELECT program FROM run_programs WHERE program <> 'new' ORDER BY program COLLATE "C""#);
    assert_eq!(ran, test);
    home.ok("export held --format csv --split 1,0,1 -o out");
    assert!(home.tool("find out -name '*.csv'").lines().all(|path| !path.contains("train")));
    assert_contains(&home.ok("run all --runnable --episodes 1").stdout, "Failures: none");
}

#[test]
fn an_interrupted_import_goes_on_where_it_stopped() {
    let home = Home::warm();
    let mut up = Background::start(home.phasemill("up --local --workers 1"));
    let url = up.wait_for("export PHASEMILL_DATABASE_URL=");
    let (database, gate) = (Database::new(&url), Database::new(&url));
    (1..=20).for_each(|size| home.write(&format!("in/f{size}.ll"), module("f", size)));
    // The import stores all that it has, and then cannot end.
    gate.column(
        "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
         CREATE TRIGGER gate BEFORE DELETE ON store.adding EXECUTE FUNCTION gate();
         SELECT pg_advisory_lock(7)",
    );
    let import = Background::start(home.phasemill("corpus add in"));
    database.wait_until("EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted)");
    import.interrupt(130);
    gate.column("SELECT pg_advisory_unlock(7)");

    home.write("in/f1.ll", module("edited", 30));
    home.write("in/new.ll", module("new", 1));
    assert_contains(
        &home.ok("corpus add in").stdout,
        "21 added, 0 of them runnable, 0 could not be imported, 19 done before",
    );
    assert_eq!(listed(&home, "in --size 30"), ["f1"]);
    assert!(!home.ok("corpus add in").stdout.contains("done before"));
}

#[test]
fn each_function_can_be_a_program() {
    let home = Home::warm();
    home.write(
        "in/unit.c",
        r#"int strlen(const char *); static int calls;
           static int down(int n) { calls++; return n ? down(n - 1) : strlen("seven!!"); }
           int jump(int n) { static void *to[] = {&&a, &&b}; goto *to[n]; a: return 1; b: return 2; }
           int main(void) { return down(3) - 7; }"#,
    );
    let added = home.ok("corpus add in --per-function --cflags=-fno-builtin --license MIT");
    assert_contains(&added.stderr, "cannot import jump of in/unit.c: it has computed gotos");
    let programs = home.sql("SELECT name, runnable, license, language FROM programs ORDER BY 1");
    assert_eq!(programs, [["unit/down", "f", "MIT", "c"], ["unit/main", "f", "MIT", "c"]]);
    home.ok("run in/unit/down --reward text-size --episodes 2");
    let text = home.ok(&format!("show {}", home.column("SELECT start_state FROM run_programs")[0])).stdout;
    assert_eq!(text.matches("\ndefine ").count(), 1, "{text}");
    ["define dso_local i32 @down(", "call i32 @down(", "@calls = external", "seven!!"]
        .iter()
        .for_each(|part| assert_contains(&text, part));
}

#[test]
fn an_import_keeps_nothing_of_the_modules_that_it_has_stored() {
    let peak_mib = |count: usize| {
        let (home, filler) = (Home::warm(), "x".repeat(1 << 20));
        let data = format!("@data = constant [{} x i8] c\"{filler}\"\n", filler.len());
        (0..count).for_each(|n| home.write(&format!("in/{n}.ll"), module(&format!("f{n}"), 2) + &data));
        let mut import = Background::start(home.phasemill("corpus add in --workers 1"));
        let is_engine =
            |process: &Process| process.cmdline().is_ok_and(|words| words.ends_with(&["engine".into()]));
        let mut peak = 0;
        until("the import ends", || {
            let engines = home.processes().into_iter().filter(is_engine);
            peak = engines.filter_map(|engine| engine.status().ok()?.vmhwm).fold(peak, u64::max);
            import.has_ended()
        });
        assert_eq!(home.number("SELECT count(*) FROM programs"), count as i64);
        peak >> 10
    };
    let (few, many) = (peak_mib(15), peak_mib(75));
    assert!(few > 0 && many < few + 30, "an engine took {few} MiB, and then {many}");
}
