//! `text-size` for the targets that are not run, against `llc` and `llvm-size`.

use crate::harness::{Home, assert_contains};

const SOURCE: &str = "
    struct pair { int low, high; };
    static const short weights[] = {3, 1, 4, 1, 5, 9, 2, 6};
    int seen[100];
    struct pair bounds(const int *items, int count);
    double mean(const int *items, int count) {
        double sum = 0;
        for (int i = 0; i < count; i++) sum += items[i] * weights[i % 8], seen[items[i]]++;
        return sum / count;
    }
    int main(void) {
        struct pair pair = bounds(seen, 100);
        switch (pair.low) { case 1: return 7; case 2: return mean(seen, 3); case 5: return 2; }
        return pair.high / 3;
    }";

#[test]
fn sizes_are_those_of_llc_and_a_run_gives_what_the_reference_path_does() {
    let home = Home::warm();
    home.write("mean.c", SOURCE);
    let mut sizes = Vec::new();
    for (target, options) in
        [("aarch64", ""), ("riscv64", ""), ("wasm32", "-mattr=+multivalue -target-abi=experimental-mv")]
    {
        let measured = home.eval(&format!(
            "mean.c --target {target} --passes 'default<O2>' --observe text-size -o state.bc"
        ));
        let pic = if target == "wasm32" { "" } else { "-relocation-model=pic" };
        home.tool(&format!(
            "llc-22 -O2 -function-sections -filetype=obj {pic} {options} state.bc -o state.o"
        ));
        let sections = home.tool("llvm-size-22 -A state.o");
        let code = sections.lines().filter(|line| line.starts_with(".text") || line.starts_with("CODE"));
        let code: u64 =
            code.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum();
        // WebAssembly's section also has the number of functions, and the length of each of the three.
        let (size, framing) =
            (measured["text_size"].as_u64().unwrap(), if target == "wasm32" { 6 } else { 0 });
        assert_eq!(size + framing, code, "{target}");
        assert!(measured["data_size"].as_u64().unwrap() >= 16 && measured["bss_size"] == 400, "{measured}");
        sizes.push(size);

        let run = format!(
            "run mean.c --target {target} --reward text-size --episodes 4 --length 4 --without gvn-sink"
        );
        home.ok(&format!("{run} --name {target}"));
        home.ok(&format!("{run} --name plain-{target} --no-reuse"));
        home.rows(target).assert_same(&home.rows(&format!("plain-{target}")));
        assert_contains(
            &home.error(&format!("eval mean.c --target {target} --observe executed")),
            "only x86-64 code is run",
        );
    }
    assert!(sizes[0] != sizes[1] && sizes[1] != sizes[2], "{sizes:?}");
}

#[test]
fn a_program_is_never_measured_for_another_target_than_its_own() {
    let home = Home::warm();
    home.write("mean.c", SOURCE);
    home.ok("eval mean.c -o mean.bc");
    assert_contains(&home.error("eval mean.bc --target aarch64"), "it is for x86-64, and not for aarch64");
    home.ok("corpus add mean.bc");
    assert_contains(&home.error("run mean --reward text-size --target riscv64"), "imported for x86-64");
    assert_contains(&home.error("eval mean.c --target aarch64 --edit cpu=skylake"), "are for x86-64");
}
