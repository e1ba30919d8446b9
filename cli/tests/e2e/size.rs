//! `text-size`, with data and bss, against `llvm-size` on an object from `llc`.

use std::collections::BTreeMap;

use crate::harness::{CSMITH_FLAGS, Home};

const LLC: &str = "llc-22 -O2 -function-sections -data-sections -relocation-model=pic -filetype=obj state.bc";

/// The sections that make up text, data and bss. Unwind tables are in none.
const SECTIONS: [&[&str]; 3] =
    [&[".text"], &[".data", ".rodata", ".tdata", ".init_array"], &[".bss", ".tbss"]];

fn llvm_size(home: &Home, object: &str) -> [u64; 3] {
    let listing = home.tool(&format!("llvm-size-22 -A {object}"));
    SECTIONS.map(|prefixes| {
        let wanted = |line: &&str| {
            prefixes.iter().any(|prefix| line.starts_with(prefix)) && !line.starts_with(".data.DW.ref.")
        };
        let sizes = listing.lines().filter(wanted).map(|line| line.split_whitespace().nth(1).unwrap());
        sizes.map(|size| size.parse::<u64>().unwrap()).sum()
    })
}

/// Runs the programs in the folder `in`, and compares the last state of each episode.
fn check(home: &Home, episodes: u32) {
    let actions = home.only(&["sroa", "instcombine", "gvn", "jump-threading", "lower-switch"]);
    home.ok(&format!("run in {CSMITH_FLAGS} --episodes {episodes} --length 3 --reward text-size {actions}"));
    let states = home.sql(
        "SELECT program, id, text_size, data_size, bss_size FROM episodes JOIN states USING (program)
         WHERE id = final_state AND text_size = final_cost",
    );
    assert_eq!(states.len() as i64, home.number("SELECT episodes FROM runs"));
    for [program, state, sizes @ ..] in states.iter().map(<[String; 5]>::each_ref) {
        home.ok(&format!("show {state} -o state.bc"));
        home.tool(LLC);
        let (ours, theirs) = (sizes.map(|size| size.parse::<u64>().unwrap()), llvm_size(home, "state.o"));
        let close = ours.iter().zip(theirs).all(|(ours, theirs)| 100 * ours.abs_diff(theirs) <= theirs);
        assert!(close, "{program} has {ours:?} bytes, and by llvm-size {theirs:?}");
    }
}

#[test]
fn sizes_of_small_programs_are_within_one_percent() {
    let home = Home::warm();
    home.add_zlib_examples("in", &["enough", "gun", "zpipe"]);
    home.add_csmith("in", &[1, 8]);
    home.copy("bundled/ray-tracer.c", "in/ray-tracer.c");
    check(&home, 2);
}

#[test]
fn sizes_of_stb_image_are_within_one_percent() {
    let home = Home::warm();
    home.add_stb_image("in");
    check(&home, 1);
}

/// Static initialisers share a section, so there `llvm-size` counts padding too.
#[test]
fn the_text_size_of_cxx_is_the_sum_of_its_functions() {
    let home = Home::warm();
    let measured = home.eval("fixtures/ledger.cpp --passes sroa --observe text-size -o state.bc");
    home.tool(LLC);
    let symbols = home.tool("llvm-objdump-22 --syms state.o");
    // An alias has its function's address and section.
    let functions = symbols.lines().filter(|line| line.contains(" F .text")).map(|line| {
        let [address, .., section, size, _] =
            Vec::from_iter(line.split_whitespace().filter(|word| *word != ".hidden"))[..]
        else {
            panic!("cannot read `{line}`")
        };
        ((address, section), u64::from_str_radix(size, 16).unwrap())
    });
    let text = BTreeMap::from_iter(functions).into_values().sum();
    let [_, data, bss] = llvm_size(&home, "state.o");
    assert_eq!(["text_size", "data_size", "bss_size"].map(|key| &measured[key]), [text, data, bss]);
}

#[test]
fn an_emitted_object_has_the_measured_size_and_links() {
    let home = Home::warm();
    let measured = home.eval("builtin/stack-vm --passes sroa --observe text-size --emit obj -o vm.o");
    let sizes = ["text_size", "data_size", "bss_size"].map(|key| measured[key].as_u64().unwrap());
    assert_eq!(sizes, llvm_size(&home, "vm.o"));
    home.tool("gcc vm.o -o emitted");
    home.tool("gcc bundled/stack-vm.c -o plain");
    assert_eq!(home.tool("./emitted"), home.tool("./plain"));
}

#[test]
fn one_programs_stack_alignment_does_not_reach_the_next() {
    let home = Home::warm();
    let body = "declare void @use(ptr)\ndefine void @f() {\n%slot = alloca i8\ncall void @use(ptr %slot)\nret void\n}\n";
    home.write("in/plain.ll", body);
    // Being the larger, it is evaluated first.
    let flag = "!llvm.module.flags = !{!0}\n!0 = !{i32 1, !\"override-stack-alignment\", i32 256}";
    home.write("in/aligned.ll", format!("{body}define void @g() {{\nret void\n}}\n{flag}"));
    home.ok("run in --episodes 1 --reward text-size --workers 1");
    for [program, cost] in home.sql("SELECT program, start_cost FROM run_programs") {
        assert_eq!(home.eval(&format!("in/{program}.ll --observe text-size"))["text_size"].to_string(), cost);
    }
}
