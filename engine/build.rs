//! Links LLVM 22 statically, compiles the bindings that its C API lacks, and builds the runner that the
//! sandbox embeds.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const COMPONENTS: &str = "executionengine passes irreader bitwriter linker x86codegen x86asmparser aarch64codegen \
                          aarch64asmparser riscvcodegen riscvasmparser webassemblycodegen webassemblyasmparser";

fn llvm_config(args: &[&str]) -> String {
    let program = match env::var_os("LLVM_SYS_221_PREFIX") {
        Some(prefix) => PathBuf::from(prefix).join("bin/llvm-config"),
        None => "llvm-config-22".into(),
    };
    let output = Command::new(&program).args(args).output().unwrap_or_else(|error| {
        panic!("cannot run {} ({error}): install llvm-22-dev, or set LLVM_SYS_221_PREFIX", program.display())
    });
    assert!(output.status.success(), "llvm-config: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

fn link_llvm() {
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .define("NDEBUG", None)
        .flag("-fno-exceptions")
        .flag("-fno-rtti")
        .flag(format!("-isystem{}", llvm_config(&["--includedir"])))
        .files(["src/llvm/ir.cpp", "src/llvm/pipelines.cpp", "src/llvm/utilities.cpp"])
        .compile("phasemill_bindings");
    println!("cargo::rustc-link-search=native={}", llvm_config(&["--libdir"]));
    let libraries =
        llvm_config(&Vec::from_iter(["--link-static", "--libs"].into_iter().chain(COMPONENTS.split(' '))));
    println!("cargo::metadata=libraries={libraries}");
    for library in libraries.split_whitespace().filter_map(|flag| flag.strip_prefix("-l")) {
        println!("cargo::rustc-link-lib=static:-bundle={library}");
    }
    for library in ["z", "zstd"] {
        println!("cargo::rustc-link-lib={library}");
    }
}

fn build_runner() {
    let variable = |name| env::var_os(name).expect("cargo sets it");
    let status = Command::new(variable("RUSTC"))
        .args(["runner/main.rs", "--edition=2024", "-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"])
        // Exporting its `malloc` and clocks puts them before the C library's, for libraries too. It is at a
        // fixed address so that pointers to them are the same in every run.
        .args(["-Clink-arg=-Wl,--export-dynamic", "-Crelocation-model=static", "-o"])
        .arg(PathBuf::from(variable("OUT_DIR")).join("runner"))
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the runner did not compile");
}

fn main() {
    for path in ["src/llvm/ir.cpp", "src/llvm/pipelines.cpp", "src/llvm/utilities.cpp", "runner"] {
        println!("cargo::rerun-if-changed={path}");
    }
    println!("cargo::rerun-if-env-changed=LLVM_SYS_221_PREFIX");
    link_llvm();
    build_runner();
}
