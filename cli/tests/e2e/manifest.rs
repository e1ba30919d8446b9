//! `program.toml`. The fixture word-count uses every key, and prints what it was given.

use crate::harness::{Home, assert_contains};

/// A copy of the fixture, as the folder `in`.
fn word_count() -> Home {
    let home = Home::warm();
    home.tool("cp -rL fixtures/word-count in");
    home
}

fn edit(home: &Home, file: &str, from: &str, to: &str) {
    let text = home.read(file);
    assert_contains(&text, from);
    home.write(file, text.replace(from, to));
}

#[test]
fn a_manifest_with_every_key_runs() {
    let home = word_count();
    assert_contains(&home.ok("run in/program.toml --episodes 5 --without newgvn").stdout, "Failures: none");
    assert_eq!(home.sql("SELECT name, runnable, license FROM programs"), [["word-count", "t", "0BSD"]]);
}

#[test]
fn a_mistake_in_a_manifest_is_named() {
    let cases = [
        ("exit_code = 4", "", "exits with code 4"),
        ("\"two words\"", "\"other words\"", "line 1 of its output"),
        ("stdin = \"input.txt\"", "", "line 2 of its output"),
        ("[\"data\"]", "[]", "cannot open"),
        ("[\"data\"]", "[\"../fixtures\"]", "not inside"),
        ("[\"z\"]", "[]", "crc32"),
        ("\"-Iinclude\", ", "", "count.h"),
        (", \"src/count.c\"", "", "count_words"),
        ("src/count.c", "src/lost.c", "lost.c"),
        ("src/count.c", "src/main.c", "do not link"),
        ("input.txt", "lost.txt", "lost.txt"),
        ("arguments", "argumnets", "argumnets"),
        ("exit_code = 4", "exit_code = ", "line 10"),
    ];
    for (from, to, message) in cases {
        let home = word_count();
        edit(&home, "in/program.toml", from, to);
        assert_contains(&home.error("eval in --observe executed"), message);
    }
}

#[test]
fn files_saved_on_windows_mean_the_same() {
    let home = word_count();
    let plain = home.eval("in --observe executed");
    edit(&home, "in/program.toml", "\"src/main.c\"", r"'src\main.c'");
    for file in ["in/program.toml", "in/expected.txt"] {
        home.write(file, format!("\u{feff}{}", home.read(file).replace('\n', "\r\n")));
    }
    assert_eq!(home.eval("in --observe executed"), plain);
}

#[test]
fn inputs_are_part_of_a_programs_id() {
    let home = word_count();
    edit(&home, "in/program.toml", "expected_output = \"expected.txt\"", "");
    home.ok("corpus add in");
    for (file, from) in
        [("in/program.toml", "two"), ("in/input.txt", "quick"), ("in/data/deep/poem.txt", "mill")]
    {
        edit(&home, file, from, "changed");
        home.ok("corpus add in");
    }
    assert_eq!(home.number("SELECT count(DISTINCT id) FROM programs WHERE runnable"), 4);
}
