//! A cluster works with each process under its own Postgres role, and each role is refused the rest.

use crate::harness::{Background, Home, assert_contains, until};
use crate::servers::{DEPLOY, Servers};

#[track_caller]
fn assert_refused(machine: &Home, statement: &str) {
    let message = machine.error(&format!("sql {}", shlex::try_quote(statement).unwrap()));
    let refused =
        ["permission denied", "must be owner", "has no privileges"].iter().any(|it| message.contains(it));
    assert!(refused, "{statement}: {message}");
}

#[test]
fn a_cluster_runs_under_its_roles() {
    let servers = Servers::start("");
    servers.install("mill");
    let [coordinator, worker, client, reader] =
        ["coordinator", "worker", "client", "reader"].map(|role| servers.login("mill", role));
    client.ok("corpus add fixtures/word-count --name mine --license MIT");
    client.ok("corpus list mine");
    client.ok("run mine --name stopped --detach");
    client.ok("cancel stopped");
    client.ok("delete stopped");

    let processes = [coordinator.phasemill("coordinator"), worker.phasemill("worker")].map(Background::start);
    let run = "run builtin/max-flow --name first --episodes 6 --without gvn-sink";
    client.ok(run);
    // These take over stored episodes, and store timings.
    client.ok("run builtin/max-flow --name longer --episodes 8 --without gvn-sink");
    client.ok("config edit level=2");
    client.ok("run mine --name timed --episodes 1 --length 1 --reward runtime --preset jit");
    client.ok("findings");
    client.ok("verify first");
    client.ok("delete timed");
    client.ok("tune fixtures/word-count fixtures/hard/twin-structs.c --name tuned --reward ir-count --budget 60evals");
    client.ok("verify tuned --episodes 1");
    reader.ok("export tuned --best -o best");
    reader.ok("pick tuned");
    client.ok("delete tuned");

    let agent = servers.login("mill", "agent");
    client.ok("run builtin/n-body --name play --policy agent --length 2 --reward ir-count --observe profile");
    let example = format!("{DEPLOY}/../examples/agent.sql");
    agent.tool(&format!("psql -X -v ON_ERROR_STOP=1 {} -f '{example}'", servers.url("mill_agent", "mill")));
    // The second step waits for the first, so its job is the worker's to add.
    for (machine, name) in [(&agent, "agent"), (&client, "client")] {
        machine.column(&format!("SELECT agent.listen('{name}')"));
        let id = machine.number(&format!("SELECT agent.open('{name}', 'play', 'n-body', 'key')"));
        machine.column(&format!(
            "SELECT agent.submit_many('{name}', '{{{id},{id}}}', '{{1,2}}', '{{sroa,gvn}}')"
        ));
        let results = format!("SELECT count(profile) FROM agent.poll('{name}', 0)");
        until("the steps are answered", || machine.number(&results) == 3);
    }
    for view in reader.column("SELECT 'agent.' || viewname FROM pg_views WHERE schemaname = 'agent'") {
        for machine in [&agent, &reader] {
            assert!(machine.ok(&format!("sql 'SELECT * FROM {view} LIMIT 1'")).stdout.lines().count() > 1);
        }
    }
    // A worker's way to agents' episodes leads to no others.
    let touched =
        "WITH t AS (UPDATE store.agent_history SET detail = detail RETURNING 1) SELECT count(*) FROM t";
    assert_eq!(worker.number(touched), reader.number("SELECT count(*) FROM episodes WHERE run = 'play'"));
    client.ok("delete play");

    // A job that keeps failing is given back, parked, and taken up again.
    let owner = servers.login("mill", "owner");
    owner.column("ALTER TABLE store.episode ADD CONSTRAINT shut CHECK (false) NOT VALID");
    assert_contains(&client.error("run mine --name stuck --episodes 1 --length 1 --reward ir-count"), "shut");
    owner.column("ALTER TABLE store.episode DROP CONSTRAINT shut");
    client.ok("resume stuck");

    let local = Home::new();
    local.ok(run);
    reader.rows("first").assert_same(&local.rows("first"));

    for view in reader.column("SELECT viewname FROM pg_views WHERE schemaname = 'public'") {
        reader.ok(&format!("sql 'SELECT * FROM {view} LIMIT 1'"));
    }
    reader.ok(&format!("show {}", reader.column("SELECT id FROM states LIMIT 1")[0]));
    reader.ok("wait first");
    reader.ok("export first --programs --ir -o out");
    let import = format!("import '{}' --name imported", reader.path("out").display());
    assert_contains(&client.error(&import), "permission denied");
    owner.ok(&import);
    reader.ok("findings");
    for (machine, role) in
        [(&coordinator, "coordinator"), (&worker, "worker"), (&client, "client"), (&reader, "reader")]
    {
        machine.ok("status");
        let report = machine.ok("doctor").stdout;
        assert_contains(&report, &format!("the login has all that a {role} needs"));
        assert_eq!(report.contains("clang"), role == "client", "{report}");
    }

    // A backup, restored as the manual says under another name, is whole.
    servers.create_as(&servers.superuser, "restored");
    let [old, new] = ["mill", "restored"].map(|name| servers.url(&format!("{name}_owner"), name));
    local.tool(&format!("pg_dump --format custom --file dump {old}"));
    local.tool(&format!("pg_restore --no-owner --no-privileges --dbname {new} dump"));
    servers.machine(&new).ok("migrate");
    servers.login("restored", "reader").rows("first").assert_same(&local.rows("first"));

    // A statement that is refused may be merely logged.
    for process in processes {
        let log = process.interrupt(0);
        assert!(!log.contains("permission denied"), "{log}");
    }
}

#[test]
fn each_role_is_refused_what_it_does_not_need() {
    let servers = Servers::start("--local");
    servers.install("mill");
    let nobody = [
        "UPDATE store.episode SET costs = '{}'",
        "UPDATE store.run SET config = '{}'",
        "UPDATE store.content SET bitcode = ''",
        "TRUNCATE store.episode",
        "DROP VIEW steps",
        "CREATE TABLE store.mine ()",
        "DELETE FROM _sqlx_migrations",
        "DELETE FROM store.privilege",
        "CREATE ROLE mine",
    ];
    let [results, erase, start, import, publish] = [
        "INSERT INTO store.episode SELECT * FROM store.episode",
        "DELETE FROM store.episode",
        "INSERT INTO store.run (name) VALUES ('mine')",
        "INSERT INTO store.content (id) VALUES (NULL)",
        "INSERT INTO store.job (run) VALUES (1)",
    ];
    let (steps, code) = ("SELECT FROM steps", "SELECT bitcode FROM store.content");
    let (act, enqueue) = ("SELECT agent.listen('me')", "SELECT store.add_agent_jobs('{}')");
    for (role, statements) in [
        ("agent", &[results, erase, start, import, publish, steps, code, enqueue, "SELECT FROM runs"][..]),
        ("reader", &[results, erase, start, import, publish, act, enqueue, "UPDATE runs SET error = 'mine'"]),
        ("client", &[results, publish, enqueue, "DELETE FROM store.process"]),
        ("coordinator", &[results, erase, start, import, steps, code, act, "SELECT FROM store.state"]),
        (
            "worker",
            &[
                erase,
                start,
                import,
                publish,
                act,
                "DELETE FROM store.state",
                "UPDATE store.state SET step = 0",
            ],
        ),
    ] {
        let machine = servers.login("mill", role);
        nobody.iter().chain(statements).for_each(|statement| assert_refused(&machine, statement));
        assert_contains(&machine.error("migrate"), "owner");
    }

    // What was added to a role by hand goes at the next migration. Other grants stay.
    let owner = servers.login("mill", "owner");
    servers.administer("CREATE ROLE guest");
    owner.column("GRANT DELETE ON store.episode TO mill_worker, guest");
    owner.ok("migrate");
    assert_refused(&servers.login("mill", "worker"), erase);
    assert_eq!(owner.column("SELECT has_table_privilege('guest', 'store.episode', 'DELETE')"), ["t"]);
}

#[test]
fn roles_open_no_other_database() {
    let servers = Servers::start("--local");
    servers.administer("CREATE ROLE admin LOGIN CREATEDB CREATEROLE PASSWORD 'secret-of-admin'");
    servers.create_as(&servers.url("admin", "postgres"), "mill");
    servers.login("mill", "owner").ok("migrate");
    servers.install("other");

    // Anybody may connect to these two, and the copy starts with the grants of the original.
    servers.administer("CREATE DATABASE copy TEMPLATE mill");
    let copy = servers.machine(&format!("{}?dbname=copy", servers.superuser));
    copy.ok("migrate");
    for login in ["mill_coordinator", "mill_worker", "mill_client", "mill_reader", "mill_agent"] {
        servers.machine(&servers.url(login, "mill")).ok("sql 'SELECT 1'");
        for database in ["other", "postgres", "copy"] {
            assert_refused(&servers.machine(&servers.url(login, database)), "SELECT FROM runs");
        }
        let open = format!(
            "SELECT count(*) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname IN ('public', 'store', 'agent') AND relkind IN ('r', 'v')
               AND (has_any_column_privilege('{login}', c.oid, 'SELECT, INSERT, UPDATE')
                    OR has_table_privilege('{login}', c.oid, 'DELETE'))"
        );
        let definers = format!(
            "SELECT count(*) FROM pg_proc WHERE prosecdef AND has_function_privilege('{login}', oid, 'EXECUTE')
             AND has_schema_privilege('{login}', pronamespace, 'USAGE')"
        );
        assert_eq!([copy.number(&open), copy.number(&definers)], [0, 0], "{login}");
    }
}

#[test]
fn migrate_makes_the_roles_if_it_may_and_works_without_them() {
    let servers = Servers::start("--local");
    servers.administer("CREATE ROLE plain LOGIN PASSWORD 'secret-of-plain'");
    servers.administer("CREATE DATABASE \"Odd-name\" OWNER plain");
    let owner = servers.machine(&servers.url("plain", "Odd-name"));
    for migration in [(); 3].map(|()| Background::start(owner.phasemill("migrate"))) {
        migration.finish(0);
    }
    let made =
        "SELECT count(*) FROM pg_roles WHERE rolname = current_database() || '_reader' AND NOT rolcanlogin";
    assert_eq!([owner.number(made), servers.home.number(made)], [0, 1]);

    servers.administer("CREATE ROLE \"Odd-name_reader\"");
    servers.administer("CREATE ROLE ada LOGIN PASSWORD 'secret-of-ada' IN ROLE \"Odd-name_reader\"");
    let ada = servers.machine(&servers.url("ada", "Odd-name"));
    assert_contains(&ada.error("status"), "Odd-name_reader");
    owner.ok("migrate");
    assert_eq!(ada.number("SELECT count(*) FROM steps"), 0);

    // Cut to Postgres's 63 bytes, the names of all its roles would be the same.
    let long = "x".repeat(62);
    servers.administer(&format!("CREATE DATABASE {long}"));
    servers.machine(&format!("{}?dbname={long}", servers.superuser)).ok("migrate");
    assert_eq!(servers.home.number("SELECT count(*) FROM pg_roles WHERE rolname LIKE 'xxx%'"), 0);
}
