//! Logs are JSON when asked, name the run and the job, and never hold a password.

use serde_json::Value;

use crate::harness::{Background, Home, assert_contains};
use crate::servers::{AMQP_URL, DATABASE_URL, Servers};

fn events(log: &str) -> Vec<Value> {
    log.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

#[track_caller]
fn assert_hidden(log: &str, password: &str) {
    let as_bytes = format!("{:?}", password.as_bytes());
    for form in [password, as_bytes.trim_matches(['[', ']'])] {
        assert_eq!(log.lines().find(|line| line.contains(form)), None, "{password} was logged");
    }
}

#[test]
fn json_logs_name_the_run_and_the_job_and_no_password_at_any_level() {
    let servers = Servers::start("");
    servers.install("mill");
    let machine = |role| {
        servers.login("mill", role).with("PHASEMILL_LOG", "trace").with("PHASEMILL_LOG_FORMAT", "json")
    };
    let [coordinator, worker, client] = ["coordinator", "worker", "client"].map(machine);
    let processes = [coordinator.phasemill("coordinator"), worker.phasemill("worker")].map(Background::start);
    let name = "a \"quoted\" name";
    let run = client.ok(&format!("run builtin/max-flow --name '{name}' --episodes 2 --reward ir-count"));
    let doctor = worker.ok("doctor");
    let [coordinator_log, worker_log] = processes.map(|process| process.interrupt(0));

    for log in [&coordinator_log, &worker_log] {
        let events = events(log);
        assert!(events.iter().any(|event| event["level"] == "TRACE"));
        assert!(events.iter().all(|event| event["timestamp"].is_string()));
    }
    let of_job = |event: &Value| event["span"]["run"] == name && event["span"]["job"].is_i64();
    assert!([&coordinator_log, &worker_log].iter().all(|log| events(log).iter().any(of_job)));

    let wrong = |variable, url: &str| machine("worker").with(variable, url).error("worker");
    let broker_password = servers.broker.split([':', '@']).nth(2).unwrap();
    let url = servers.url("mill_worker", "mill");
    let refusals = [
        wrong(DATABASE_URL, &url.replace("secret-of", "secret-of-not")),
        wrong(AMQP_URL, &servers.broker.replace(broker_password, "secret-of-nobody")),
    ];
    for (log, server) in refusals.iter().zip(["Postgres", "RabbitMQ"]) {
        let fatal = events(log).into_iter().find(|event| event["target"] == "phasemill::fatal").unwrap();
        assert_contains(fatal["message"].as_str().unwrap(), &format!("cannot connect to {server}"));
    }

    // The driver would quote a parameter that it does not know, and a bad line of the password file.
    let careless = machine("worker").with(DATABASE_URL, &format!("{url}?pasword=secret-of-typo"));
    let filed = machine("worker").with(DATABASE_URL, &url.replace(":secret-of-mill_worker", ""));
    filed.write("pgpass", "secret-of-file\n*:*:*:*:secret-of-mill_worker\n");
    filed.tool("chmod 600 pgpass");
    let others = [careless.ok("status"), filed.with("PGPASSFILE", "pgpass").ok("status"), doctor, run];
    let others = others.map(|printed| printed.stdout + &printed.stderr);
    for log in [coordinator_log, worker_log].iter().chain(&refusals).chain(&others) {
        assert_hidden(log, "secret-of");
        assert_hidden(log, broker_password);
    }
}

#[test]
fn a_malformed_url_is_refused_without_a_word_of_it() {
    // Were one of these taken, it would lead only to this listener.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (place, port) = listener.local_addr().map(|place| (place, place.port())).unwrap();
    for (variable, scheme) in [(DATABASE_URL, "postgres"), (AMQP_URL, "amqp")] {
        for url in [
            format!("{scheme}://localhost:{port}/hunter2@{place}/db"),
            format!("{scheme}://localhost:{port}?hunter2@{place}/db"),
            format!("{scheme}://localhost:{port}#hunter2@{place}/db"),
            format!("{scheme}://user:hunter2@{place}/hunter2@{place}/db"),
            format!("{scheme}://{place}/db&password=hunter2"),
            format!("{scheme}://{place}/db?sslmode=require?password=hunter2"),
            format!("{scheme}://{place}/db?user=me;password=hunter2"),
            format!("\"{scheme}://user:hunter2@{place}/db\""),
            format!("user:hunter2@{place}/db?port={port}"),
            format!("host=localhost port={port} password=hunter2"),
        ] {
            let home = Home::new().with(DATABASE_URL, &format!("postgres://{place}/db")).with(variable, &url);
            let message = home.with("PHASEMILL_LOG", "trace").error("worker");
            assert_contains(&message, &format!("{variable} is malformed"));
            assert_hidden(&message, "hunter2");
            assert_hidden(&message, &format!(":{port}"));
        }
    }
    let home = Home::new().with(DATABASE_URL, "postgres://user:hunter2/db").with("PHASEMILL_LOG", "trace");
    assert_hidden(&home.error("status"), "hunter2");
}

#[test]
fn passwords_with_any_characters_work_when_written_as_the_manual_says() {
    let servers = Servers::start("--local");
    servers.administer("CREATE ROLE \"ada@lab\" LOGIN PASSWORD 'a@b/c?d#e:f' IN ROLE postgres_reader");
    let place = servers.address();
    for url in [
        format!("postgresql://ada%40lab:a@b%2Fc%3Fd%23e:f@{place}/postgres"),
        format!(" postgres://{place}/postgres?user=ada@lab&password=a@b/c?d%23e:f\r\n"),
    ] {
        assert_eq!(servers.machine(&url).column("SELECT current_user"), ["ada@lab"]);
    }
}

#[test]
fn the_last_error_is_json_whatever_the_filter_and_a_bad_filter_is_one() {
    let home = Home::new().with("PHASEMILL_LOG", "off");
    let [event] = &events(&home.error("worker --log-format json"))[..] else { panic!("not one event") };
    assert_eq!(event["level"], "ERROR");
    assert_contains(event["message"].as_str().unwrap(), DATABASE_URL);
    assert_contains(
        &home.with("PHASEMILL_LOG", "phasemill=loud").error("actions"),
        "PHASEMILL_LOG is malformed",
    );
}
