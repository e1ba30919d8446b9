//! Stored states are the IR that `opt` gives, one call a step.

use crate::harness::{CSMITH_FLAGS, Home, Opt, assert_same_lines};

/// Runs the programs in the folder `in`, and compares the middle and the end of every episode.
fn check(home: &Home, episodes: u32) {
    let arguments = format!("--episodes {episodes} --length 10 --reward ir-count {}", Opt::WITHOUT);
    home.ok(&format!("run in {CSMITH_FLAGS} {arguments}"));
    assert_eq!(home.number("SELECT count(*) FROM steps WHERE status <> 'ok'"), 0);
    assert_eq!(home.number("SELECT count(*) FROM run_programs WHERE best_cost >= start_cost"), 0);

    let (mut opt, mut module) = (Opt::new(home), String::new());
    let steps =
        "SELECT program, episode, step, action, state_before, state_after FROM steps ORDER BY 1, 2, 3";
    for [program, episode, step, action, before, after] in home.sql(steps) {
        if step == "1" {
            module = "start.bc".to_owned();
            home.ok(&format!("show {before} --emit bc -o {module}"));
        }
        module = opt.step(&module, &action);
        if step == "5" || step == "10" {
            home.ok(&format!("show {after} --emit bc -o stored.bc"));
            let place = format!("{program}, episode {episode}, step {step}");
            assert_same_lines(&opt.print("stored.bc"), &opt.print(&module), &place);
        }
    }
}

#[test]
fn states_of_zlibs_examples_are_opts() {
    let home = Home::warm();
    home.add_zlib_examples("in", &["enough", "gun", "gzjoin", "minigzip"]);
    check(&home, 2);
}

#[test]
fn states_of_stb_image_are_opts() {
    let home = Home::warm();
    home.add_stb_image("in");
    check(&home, 2);
}

#[test]
fn states_of_csmith_programs_are_opts() {
    let home = Home::warm();
    home.add_csmith("in", &[1, 2, 7]);
    check(&home, 2);
}

#[test]
fn a_start_state_is_what_clang_gives_before_its_passes() {
    let home = Home::warm();
    home.tool("clang-22 -O1 -funroll-loops -Xclang -disable-llvm-passes -emit-llvm -c bundled/stack-vm.c -o clang.bc");
    home.ok("eval bundled/stack-vm.c --emit bc -o start.bc");
    home.tool("llvm-diff-22 clang.bc start.bc");
}
