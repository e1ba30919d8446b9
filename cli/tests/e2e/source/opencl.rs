//! Kernels on PoCL, through pyopencl, with and without the preload library.

use std::process::Command;

use super::O3;
use crate::harness::{Home, assert_contains, binary, preload_library};

const KERNELS: &str = "fixtures/source/kernels.cl";

fn host(home: &Home, file: &str) -> Command {
    // Debian's pyopencl is for Debian's Python.
    let mut command = home.command("/usr/bin/python3", &format!("fixtures/source/host.py {file}"));
    command
        .env("XDG_CACHE_HOME", home.path("cache"))
        .env("PYOPENCL_CTX", "portable")
        .env("PYOPENCL_NO_CACHE", "1");
    command
}

fn preloaded(home: &Home, file: &str, passes: &str) -> Command {
    let mut command = host(home, file);
    command
        .env("LD_PRELOAD", preload_library())
        .env("PHASEMILL_BINARY", binary())
        .env("PHASEMILL_PASSES", passes);
    command
}

/// The digest of each kernel's buffers, where all come from `origin`, and what was logged.
#[track_caller]
fn run(command: &mut Command, origin: &str) -> (Vec<String>, String) {
    let output = command.output().unwrap();
    let [printed, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{printed}{log}");
    let digests =
        printed.lines().map(|line| line.strip_suffix(origin).unwrap_or_else(|| panic!("{line}\n{log}")));
    (digests.map(str::to_owned).collect(), log)
}

#[test]
fn kernels_fill_the_same_buffers_before_and_after() {
    let home = Home::warm();
    let (expected, _) = run(&mut host(&home, KERNELS), "original");
    assert_eq!(expected.len(), 10);
    home.ok(&format!("eval {KERNELS} --cflags=-DGROUP=16 -o start.cl"));
    assert_eq!(run(&mut host(&home, "start.cl"), "ours").0, expected);

    let (found, log) = run(preloaded(&home, KERNELS, O3).env("PHASEMILL_CAPTURE", "saved"), "ours");
    assert_eq!(found, expected);
    assert_contains(&log, "using the source after `default<O3>`");
    home.ok("run saved --reward ir-count --episodes 2 --length 3");
    assert_eq!(home.sql("SELECT language, target, runnable FROM programs"), [["opencl", "spir64", "f"]]);
    assert_eq!(home.column("SELECT DISTINCT status FROM episodes"), ["ok"]);

    let (found, log) = run(&mut preloaded(&home, KERNELS, "no-such-pass"), "original");
    assert_eq!(found, expected);
    assert_contains(&log, "using the original: ");
    assert_contains(&log, "no-such-pass");
    // `echo` succeeds, and gives a source that the driver refuses.
    for (binary, reason) in
        [("./absent", "cannot run ./absent"), ("echo", "the driver does not build the new source")]
    {
        let (found, log) = run(preloaded(&home, KERNELS, O3).env("PHASEMILL_BINARY", binary), "original");
        assert_eq!(found, expected);
        assert_contains(&log, reason);
    }
}

#[test]
fn each_barrier_is_written_once_and_the_source_is_valid_opencl() {
    let home = Home::warm();
    let others = "kernel void shade(read_only image2d_t from, write_only image2d_t to, global half *more, local int *spare) {
        const sampler_t nearest = CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
        int2 at = (int2)(get_global_id(0), get_image_width(from));
        event_t copied = async_work_group_copy(spare, (global int *)more, 4, 0);
        wait_group_events(1, &copied);
        write_imagef(to, at, read_imagef(from, nearest, at) * vload_half(spare[1], more));
        printf(\"%d\\n\", at.x);
    }
    // The loop has two ways in, and a copy of either half would have a barrier.
    kernel void tangled(global int *cells, int n) {
        if (n & 1) goto middle;
        while (n-- > 0) { barrier(CLK_LOCAL_MEM_FENCE); middle: cells[n]++; barrier(CLK_GLOBAL_MEM_FENCE); }
    }";
    home.write("all.cl", home.read(KERNELS) + others);
    for passes in ["", "sroa,ipsccp,jump-threading,loop-rotate,loop-reduce,simplifycfg", O3] {
        let written = |format| {
            home.ok(&format!("eval all.cl --cflags=-DGROUP=16 --passes '{passes}' --emit {format}")).stdout
        };
        let (source, ir) = (written("opencl"), written("ll"));
        let calls = ir.lines().filter(|line| line.contains("call ") && line.contains("@_Z7barrier")).count();
        assert!(calls >= 12 && !source.contains("goto"));
        assert_eq!(source.matches("barrier(").count(), calls, "after `{passes}`");
        home.write("state.cl", source);
        home.tool("clang-22 --target=spir64 -fsyntax-only -Werror state.cl");
    }
    assert_eq!(
        home.eval("all.cl --cflags=-DGROUP=16 --observe text-size")["detail"],
        "there is no code generator for spir64"
    );
}
