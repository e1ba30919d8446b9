//! The migrations are embedded, so a change to them has to rebuild the crate.

fn main() {
    println!("cargo::rerun-if-changed=../migrations");
}
