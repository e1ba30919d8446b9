//! The corpus inside the binary.

use crate::harness::Home;

#[test]
fn every_bundled_program_is_substantial_and_prints_what_it_does_under_gcc() {
    let home = Home::warm();
    let programs = home.table::<9>("corpus list builtin");
    assert!(programs.len() >= 20);
    for [name, _, runnable, _, _, reason, ..] in &programs {
        assert_eq!(runnable, "t", "{name}: {reason}");
        assert!(home.read(&format!("bundled/{name}.c")).lines().count() >= 100, "{name} is too short");
        home.tool(&format!("gcc bundled/{name}.c -lm -o native"));
        let expected = home.tool("./native");
        assert!(!expected.is_empty(), "{name} prints nothing");
        home.write(&format!("gcc/{name}/expected"), expected);
        let manifest = format!("sources = '../../bundled/{name}.c'\nexpected_output = 'expected'");
        home.write(&format!("gcc/{name}/program.toml"), manifest);
    }
    home.ok("corpus add gcc");
    let summary = |corpus| {
        home.sql::<4>(&format!(
            "SELECT name, reason, ir_count, noisy FROM programs WHERE '{corpus}' = ANY (corpora) ORDER BY 1"
        ))
    };
    assert_eq!(summary("gcc"), summary("builtin"));
    assert_eq!(home.number("SELECT count(*) FROM programs WHERE noisy"), 0);
}
