//! `doctor` passes where all is well, and names each fault with its remedy.

use std::collections::BTreeMap;
use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::harness::{Home, assert_contains};
use crate::servers::{AMQP_URL, Servers};

/// `expected` has, for each problem in order, its subject and a part of it or of its remedy.
#[track_caller]
fn check(home: &Home, arguments: &str, expected: &[(&str, &str)]) {
    let output = home.phasemill(&format!("doctor {arguments}")).output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    let problems = report.split("PROBLEM  ").skip(1).filter_map(|rest| rest.split("\nok ").next());
    let problems: Vec<_> = problems.map(|problem| problem.split_once(": ").unwrap()).collect();
    assert_eq!(problems.len(), expected.len(), "{report}");
    for ((subject, text), (wanted, part)) in problems.into_iter().zip(expected) {
        assert_eq!(subject, *wanted, "{report}");
        assert_contains(text, part);
    }
    assert_eq!(output.status.code(), Some(i32::from(!expected.is_empty())), "{report}");
}

#[test]
fn a_sound_machine_passes_in_local_mode() {
    let home = Home::new();
    let report = home.ok("doctor").stdout;
    for subject in ["postgres", "schema", "privileges", "runs", "clang", "scratch", "sandbox"] {
        assert_contains(&report, &format!("ok       {subject}: "));
    }
    home.assert_nothing_is_left();
}

#[test]
fn faults_of_the_machine_are_named() {
    let servers = Servers::start("--local");
    let machine = || servers.machine(&servers.superuser);
    check(&machine(), "", &[]);
    check(&machine().with("PATH", "/nowhere"), "", &[("clang", "apt install clang-22")]);
    check(
        &machine().with("TMPDIR", "/nowhere"),
        "--role worker",
        &[("rabbitmq", AMQP_URL), ("scratch", "TMPDIR")],
    );

    for (calls, reason) in [
        ([libc::SYS_landlock_create_ruleset, libc::SYS_landlock_restrict_self], "offers no Landlock"),
        ([libc::SYS_seccomp; 2], "needs seccomp"),
    ] {
        let (calls, absent) =
            (calls.map(|call| (call, Vec::new())), SeccompAction::Errno(libc::ENOSYS as u32));
        let filter =
            SeccompFilter::new(BTreeMap::from(calls), SeccompAction::Allow, absent, TargetArch::x86_64);
        let machine = machine();
        // A filter binds the thread that applies it, and what that thread starts.
        let confined = move || {
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            let report = String::from_utf8(machine.phasemill("doctor").output().unwrap().stdout).unwrap();
            assert_contains(report.split_once("PROBLEM  sandbox: ").expect(&report).1, reason);
        };
        thread::spawn(confined).join().unwrap();
    }
}

#[test]
fn faults_of_the_cluster_are_named() {
    let servers = Servers::start("--local");
    let idle = ("processes", "Start `phasemill coordinator`");
    check(&servers.login("mill", "owner"), "--role reader", &[("postgres", "PHASEMILL_DATABASE_URL")]);
    servers.create_as(&servers.superuser, "mill");
    let [owner, client, reader] = ["owner", "client", "reader"].map(|role| servers.login("mill", role));
    check(&owner, "--role reader", &[("schema", "phasemill migrate")]);
    owner.ok("migrate");
    check(&reader, "", &[idle]);
    check(&reader, "--role client", &[("privileges", "Log in as mill_client"), idle]);
    owner.column("REVOKE SELECT ON steps FROM mill_reader");
    check(&reader, "", &[("privileges", "lacks SELECT on steps\n         Have the database's owner"), idle]);
    owner.ok("migrate");

    // This is Postgres's port, so no broker answers.
    let misled =
        servers.login("mill", "coordinator").with(AMQP_URL, &format!("amqp://{}", servers.address()));
    check(&misled, "", &[("rabbitmq", "cannot connect to RabbitMQ"), idle]);

    // The only worker is of another toolchain than the run.
    client.ok("run fixtures/identity.ll --name 'my run' --reward ir-count --detach");
    owner.column(
        "INSERT INTO store.process (id, role, toolchain, cores, alive_until)
         SELECT 1, 'coordinator', toolchain, 0, now() + '1 day' FROM store.run
         UNION ALL SELECT 2, 'worker', 'llvm-21', 8, now() + '1 day'",
    );
    check(&reader, "", &[("processes", "Start `phasemill worker`")]);
    owner.column(
        "INSERT INTO store.job (run, position, first_episode, episodes, due_at, parked, error)
         SELECT key, 0, 0, 1, now(), true, 'it kills workers' FROM store.run",
    );
    check(&reader, "", &[("processes", "worker"), ("runs", "has parked jobs: identity: it kills workers")]);
    owner.column("UPDATE store.run SET status = 'parked', error = 'libgmp is missing'");
    check(
        &reader,
        "",
        &[("runs", "libgmp is missing\n         Mend that, and run `phasemill resume 'my run'`")],
    );

    owner.column("INSERT INTO _sqlx_migrations VALUES (9999, 'later', now(), true, '', 0)");
    check(&reader, "--role reader", &[("schema", "a later version")]);
}
