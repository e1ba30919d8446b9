//! Names LLVM's libraries once more, last on the linker's command line. GNU ld searches each only where it is
//! named, and the engine names them before inkwell, which needs them too.

fn main() {
    let libraries = std::env::var("DEP_PHASEMILL_LLVM_LIBRARIES").expect("the engine's build script sets it");
    libraries.split_whitespace().for_each(|flag| println!("cargo::rustc-link-arg={flag}"));
    // deploy/optimise.sh needs them to move code. They are never loaded, and `strip` removes them.
    println!("cargo::rustc-link-arg-bins=-Wl,--emit-relocs");
    println!("cargo::rerun-if-changed=build.rs");
}
