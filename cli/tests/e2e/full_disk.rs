//! A full disk gives a clear error and no wrong result, and the run can be resumed.

use crate::harness::{Background, Database, Disk, Home, assert_contains};

const RUN: &str = "run copies --episodes 300 --reward ir-count --without gvn-sink";

/// Fills the disk of a private Postgres under a run, and then has the server do `deed`. Returns what the run printed.
fn fill_postgres(deed: &str) -> String {
    let home = Home::new();
    let disk = Disk::mount(&home, &home.path("home"), 200);
    let ok = |arguments: &str| Background::start(disk.phasemill(&home, arguments)).finish(0);
    let mut up = Background::start(disk.phasemill(&home, "up --local --workers 1 --grace-seconds 0"));
    let url = up.wait_for("export PHASEMILL_DATABASE_URL=");
    let (database, client) = (Database::new(&url), Home::new().with("PHASEMILL_DATABASE_URL", &url));
    client.add_copies(4);
    client.ok(&format!("{RUN} --name calm"));
    let calm = client.rows("calm");
    // The next run is to take nothing over from it.
    database.column("UPDATE store.run SET toolchain = 'other'");

    database.column("BEGIN; LOCK store.episode");
    let run = Background::start(disk.phasemill(&home, &format!("{RUN} --name full --workers 1")));
    database.wait_until("EXISTS (SELECT FROM pg_locks WHERE NOT granted)");
    drop(up);
    disk.fill(0);
    database.attempt(&format!("{deed}; COMMIT"));
    let printed = run.finish(1);
    assert_contains(&printed, "phasemill resume full");

    disk.make_room();
    assert_contains(&ok("resume full"), "Failures: none");
    let mut up = Background::start(disk.phasemill(&home, "up --local"));
    let client = client.with("PHASEMILL_DATABASE_URL", &up.wait_for("export PHASEMILL_DATABASE_URL="));
    client.rows("full").assert_same(&calm);
    printed
}

#[test]
fn when_postgres_cannot_grow_a_table_the_run_is_parked() {
    assert_contains(&fill_postgres("SELECT 1"), "the disk of Postgres is full");
}

#[test]
fn when_postgres_cannot_write_its_log_the_command_says_so() {
    let new_segment = "SELECT pg_switch_wal(); CREATE TEMPORARY TABLE spare ()";
    assert_contains(&fill_postgres(new_segment), "No space left on device");
}

#[test]
fn a_full_scratch_folder_stops_the_worker_and_is_never_blamed_on_a_pass() {
    let home = Home::new();
    let disk = Disk::mount(&home, &home.path("tmp"), 80);
    home.write(
        "writer.c",
        r#"#include <stdio.h>
           static char block[1 << 20];
           int main(void) {
               FILE *file = fopen("out", "w");
               return fwrite(block, sizeof block, 1, file) != 1 || fclose(file);
           }"#,
    );
    let phasemill = |arguments: &str, code| Background::start(disk.phasemill(&home, arguments)).finish(code);
    phasemill("corpus add writer.c --name writer", 0);

    // First there is no room for an engine, and then none for the program's file.
    disk.fill(0);
    for (command, kib) in
        [("run writer --episodes 3 --length 2 --name cramped", 256), ("resume cramped", 70 << 10)]
    {
        let printed = phasemill(command, 1);
        assert_contains(&printed, &format!("the scratch folder {} is full", home.path("tmp").display()));
        assert_contains(&printed, "phasemill resume cramped");
        disk.fill(kib);
    }
    assert_contains(&phasemill("resume cramped", 0), "Failures: none");
}
