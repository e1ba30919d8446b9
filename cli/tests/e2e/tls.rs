//! Both servers are reached through TLS, and only if they prove who they are.

use crate::harness::{Background, assert_contains};
use crate::servers::{AMQP_URL, Secured, certify};

#[test]
fn a_run_crosses_tls_and_a_wrong_authority_or_host_name_is_refused() {
    let secured = Secured::start();
    let servers = &secured.servers;
    servers.install("mill");
    certify(&servers.home, "stranger", None);
    let [ca, stranger] = ["ca.crt", "stranger.crt"].map(|file| servers.home.path(file).display().to_string());

    let machine = |role| {
        servers.machine(&format!("{}?sslmode=verify-full", secured.url(role))).with("SSL_CERT_FILE", &ca)
    };
    let [coordinator, worker, client] = ["coordinator", "worker", "client"].map(machine);
    let _processes =
        [coordinator.phasemill("coordinator"), worker.phasemill("worker")].map(Background::start);
    assert_contains(
        &client.ok("run builtin/max-flow --episodes 4 --reward ir-count").stdout,
        "Failures: none",
    );
    assert_contains(&worker.ok("doctor").stdout, "with TLS");

    let (url, unknown, misnamed) = (secured.url("worker"), "UnknownIssuer", "not valid for name");
    let by_address = url.replace("localhost", "127.0.0.1");
    for (url, reason) in [
        (format!("{url}?sslmode=disable"), "no encryption"),
        (format!("{url}?sslmode=verify-full"), unknown),
        (format!("{url}?sslmode=verify-full&sslrootcert={stranger}"), unknown),
        (format!("{by_address}?sslmode=verify-full&sslrootcert={ca}"), misnamed),
        // Naming a CA is enough to have it checked.
        (format!("{url}?sslrootcert={stranger}"), unknown),
        (format!("{url}?sslmode=require&sslrootcert={stranger}"), unknown),
        (format!("{by_address}?sslrootcert={ca}"), misnamed),
    ] {
        let message = servers.machine(&url).error("status");
        assert_contains(&message, "cannot connect to Postgres");
        assert_contains(&message, reason);
    }
    assert_contains(&servers.machine(&url).with("PGSSLROOTCERT", &stranger).error("status"), unknown);
    servers.machine(&format!("{by_address}?sslmode=verify-ca&sslrootcert={ca}")).ok("status");

    for (host, authority, reason) in [("localhost", &stranger, unknown), ("127.0.0.1", &ca, misnamed)] {
        let machine = servers.machine(&format!("{url}?sslrootcert={ca}")).with("SSL_CERT_FILE", authority);
        let message = machine.with(AMQP_URL, &servers.broker.replace("localhost", host)).error("worker");
        assert_contains(&message, "cannot connect to RabbitMQ");
        assert_contains(&message, reason);
    }
    let with_file = machine("worker").with(AMQP_URL, &format!("{}?cacertfile={ca}", servers.broker));
    assert_contains(&with_file.error("worker"), "SSL_CERT_FILE");
}
