//! `constprop`, which LLVM no longer has. Each `NAME.ll` has to become the `NAME.after` beside it,
//! which it then leaves alone.

use crate::harness::{Home, assert_same_lines, fixtures};

#[test]
fn constprop_gives_the_expected_modules() {
    let home = Home::new();
    let text = |arguments: &str| home.ok(&format!("eval {arguments} --emit ll")).stdout;
    for file in fixtures("constprop", ".ll") {
        home.copy(&file.replace(".ll", ".after"), "after.ll");
        for input in [&file, "after.ll"] {
            assert_same_lines(&text(&format!("{input} --passes constprop")), &text("after.ll"), &file);
        }
    }
}
