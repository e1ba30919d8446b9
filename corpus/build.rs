//! The bundled programs are embedded, so adding one has to rebuild the crate.

fn main() {
    println!("cargo::rerun-if-changed=programs");
}
