//! The Debian package has a working binary, and the files that go with it. Its binary can be optimised.

use std::collections::BTreeSet;

use crate::harness::{Home, assert_contains, binary, preload_library};

#[test]
fn the_package_holds_all_that_a_user_needs() {
    let (home, library) = (Home::new(), preload_library());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/package.sh");
    let package = home.tool(&format!("{script} '{}' '{}' dist", binary(), library.display()));
    assert_eq!(home.tool(&format!("dpkg-deb --field {package} Version")).trim(), env!("CARGO_PKG_VERSION"));
    home.tool(&format!("dpkg-deb --extract {package} root"));

    let eval = "eval builtin/n-body --passes sroa --observe executed --json";
    assert_eq!(home.tool(&format!("env root/usr/bin/phasemill {eval}")), home.ok(eval).stdout);
    assert_contains(&home.tool("llvm-nm-22 -D root/usr/lib/libphasemill_preload.so"), "clBuildProgram");
    assert_contains(&home.read("root/usr/share/bash-completion/completions/phasemill"), "--episodes");
    assert_contains(&home.read("root/usr/share/doc/phasemill/docs/runs.md"), "phasemill run");
}

/// `deploy/optimise.sh` goes by these hashes. `./x test --full` runs it, and then every test on what it makes.
#[test]
fn an_exercise_repeats_itself_and_notices_another_result() {
    let home = Home::new();
    // The second has computed gotos, so it takes the reference path.
    home.ok("eval builtin/n-body --observe ir-count --emit bc -o fast.bc");
    home.ok("eval builtin/regex-match --observe ir-count --emit bc -o whole.bc");
    home.ok("eval builtin/n-body --observe ir-count --passes sroa --emit bc -o other.bc");

    let first = home.ok("exercise fast.bc whole.bc other.bc").stdout;
    let hashes = BTreeSet::from_iter(first.lines().filter_map(|line| line.split(' ').next()));
    assert_eq!(hashes.len(), 3, "{first}");
    assert!(first.starts_with(&home.ok("exercise fast.bc whole.bc").stdout), "{first}");
}

#[test]
fn the_built_binary_keeps_the_relocations_that_bolt_needs() {
    assert_contains(
        &Home::new().tool(&format!("readelf --sections --wide '{}'", env!("CARGO_BIN_EXE_phasemill"))),
        ".rela.text",
    );
}
