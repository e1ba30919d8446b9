//! Servers as an administrator would set them up: with a login for each role, and with TLS.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::process::{Child, Command, Stdio};

use crate::harness::{Background, Home, until};

pub const DATABASE_URL: &str = "PHASEMILL_DATABASE_URL";
pub const AMQP_URL: &str = "PHASEMILL_AMQP_URL";
pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
pub const ROLES: [&str; 6] = ["owner", "coordinator", "worker", "client", "reader", "agent"];

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The status and the body, if anything listens.
pub fn get(address: &str, path: &str) -> Option<(u16, String)> {
    let (mut stream, mut reply) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut reply).ok()?;
    Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.to_owned()))
}

/// A server that is killed when dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(mut command: Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The private servers of a `phasemill up`, whose own processes serve only the database `postgres`.
pub struct Servers {
    pub up: Background,
    pub home: Home,
    pub superuser: String,
    /// Empty if there is none.
    pub broker: String,
}

impl Servers {
    pub fn start(arguments: &str) -> Self {
        let home = Home::new();
        let mut up = Background::start(home.phasemill(&format!("up --workers 1 {arguments}")));
        let superuser = up.wait_for(&format!("export {DATABASE_URL}="));
        let broker = (!arguments.contains("--local")).then(|| up.wait_for(&format!("export {AMQP_URL}=")));
        Self { up, home, superuser, broker: broker.unwrap_or_default() }
    }

    /// Postgres's host and port.
    pub fn address(&self) -> &str {
        self.superuser.split(['@', '/']).nth(3).unwrap()
    }

    pub fn url(&self, login: &str, database: &str) -> String {
        format!("postgres://{login}:secret-of-{login}@{}/{database}", self.address())
    }

    pub fn machine(&self, url: &str) -> Home {
        Home::new().with(DATABASE_URL, url).with(AMQP_URL, &self.broker)
    }

    /// A machine that logs in to `database` as one of its roles.
    pub fn login(&self, database: &str, role: &str) -> Home {
        self.machine(&self.url(&format!("{database}_{role}"), database))
    }

    #[track_caller]
    pub fn administer(&self, statement: &str) {
        self.home.column(statement);
    }

    /// Has `administrator` run deploy/database.sql.
    pub fn create_as(&self, administrator: &str, database: &str) {
        let shell = ROLES.iter().fold(Home::new(), |shell, role| {
            shell.with(&format!("{}_PASSWORD", role.to_uppercase()), &format!("secret-of-{database}_{role}"))
        });
        shell.tool(&format!("psql -X {administrator} -v database={database} -f '{DEPLOY}/database.sql'"));
    }

    /// A database that is ready for use.
    pub fn install(&self, database: &str) {
        self.create_as(&self.superuser, database);
        self.login(database, "owner").ok("migrate");
    }
}

/// Writes `NAME.crt` and `NAME.key`: a CA's, or with `issuer` those of the host `localhost`.
pub fn certify(home: &Home, name: &str, issuer: Option<&str>) {
    let signed = issuer.map_or_default(|ca| {
        format!("-CA {ca}.crt -CAkey {ca}.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE")
    });
    home.tool(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} \
         -keyout {name}.key -out {name}.crt {signed}"
    ));
}

/// Both servers, with certificates for `localhost` from `ca.crt`. They let roles in only through TLS.
pub struct Secured {
    _broker: [Daemon; 2],
    pub servers: Servers,
}

fn secure_postgres(Servers { home, .. }: &Servers) {
    let data = "home/postgres/files/data";
    let owner = fs::metadata(home.path(data)).unwrap();
    for file in ["server.crt", "server.key"] {
        let copy = home.path(data).join(file);
        fs::copy(home.path(file), &copy).unwrap();
        chown(copy, Some(owner.uid()), Some(owner.gid())).unwrap();
    }
    let rules = "host all phasemill all scram-sha-256\nhostssl all all all scram-sha-256\n";
    home.write(&format!("{data}/pg_hba.conf"), rules);
    home.column("ALTER SYSTEM SET ssl = on");
    home.column("SELECT pg_reload_conf()");
    until("Postgres has TLS", || home.column("SHOW ssl") == ["on"]);
}

fn secure_broker(home: &Home, port: u16) -> [Daemon; 2] {
    let [folder, mapper_port] = [home.path("").display().to_string(), free_port().to_string()];
    let config = format!(
        r#"[{{rabbit, [{{tcp_listeners, []}}, {{ssl_listeners, [{{"127.0.0.1", {port}}}]}},
            {{ssl_options, [{{certfile, "{folder}server.crt"}}, {{keyfile, "{folder}server.key"}}]}},
            {{default_user, <<"mill">>}}, {{default_pass, <<"secret-of-mill">>}}]}}]."#
    );
    home.write("broker/rabbitmq.config", config);
    let mapper = Daemon::start(home.command("epmd", &format!("-address 127.0.0.1 -port {mapper_port}")));
    until("epmd listens", || TcpStream::connect(format!("127.0.0.1:{mapper_port}")).is_ok());

    let mut broker = home.command("/usr/lib/rabbitmq/bin/rabbitmq-server", "");
    for (name, file) in [
        ("HOME", ""),
        ("RABBITMQ_CONFIG_FILE", "rabbitmq.config"),
        ("RABBITMQ_CONF_ENV_FILE", "absent"),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
        ("RABBITMQ_MNESIA_BASE", "data"),
        ("RABBITMQ_LOG_BASE", "log"),
    ] {
        broker.env(name, home.path("broker").join(file));
    }
    broker.stdout(Stdio::null()).envs([
        ("RABBITMQ_NODENAME", "secured@localhost"),
        ("RABBITMQ_DIST_PORT", &free_port().to_string()),
        // The script then becomes the VM, and killing it leaves nothing.
        ("RABBITMQ_ALLOW_INPUT", "true"),
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "-noinput +sbwt none +sbwtdcpu none +sbwtdio none"),
        ("RABBITMQ_SCHEDULER_BIND_TYPE", "u"),
        ("ERL_AFLAGS", "-kernel inet_dist_use_interface {127,0,0,1}"),
        ("ERL_EPMD_ADDRESS", "127.0.0.1"),
        ("ERL_EPMD_PORT", &mapper_port),
    ]);
    let broker = Daemon::start(broker);
    until("RabbitMQ listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    [broker, mapper]
}

impl Secured {
    pub fn start() -> Self {
        let (mut servers, port) = (Servers::start("--local"), free_port());
        certify(&servers.home, "ca", None);
        certify(&servers.home, "server", Some("ca"));
        let broker = secure_broker(&servers.home, port);
        secure_postgres(&servers);
        servers.broker = format!("amqps://mill:secret-of-mill@localhost:{port}/%2f");
        Self { _broker: broker, servers }
    }

    /// The URL of a role in the database `mill`, with the host's name that the certificate has.
    pub fn url(&self, role: &str) -> String {
        self.servers.url(&format!("mill_{role}"), "mill").replace("127.0.0.1", "localhost")
    }
}
