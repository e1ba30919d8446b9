//! The Debian package has a working binary, and the files that go with it.

use crate::harness::{Home, assert_contains, preload_library};

#[test]
fn the_package_holds_all_that_a_user_needs() {
    let (home, library) = (Home::new(), preload_library());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/package.sh");
    let package =
        home.tool(&format!("{script} '{}' '{}' dist", env!("CARGO_BIN_EXE_phasemill"), library.display()));
    assert_eq!(home.tool(&format!("dpkg-deb --field {package} Version")).trim(), env!("CARGO_PKG_VERSION"));
    home.tool(&format!("dpkg-deb --extract {package} root"));

    let eval = "eval builtin/n-body --passes sroa --observe executed --json";
    assert_eq!(home.tool(&format!("env root/usr/bin/phasemill {eval}")), home.ok(eval).stdout);
    assert_contains(&home.tool("llvm-nm-22 -D root/usr/lib/libphasemill_preload.so"), "clBuildProgram");
    assert_contains(&home.read("root/usr/share/bash-completion/completions/phasemill"), "--episodes");
    assert_contains(&home.read("root/usr/share/doc/phasemill/docs/runs.md"), "phasemill run");
}
