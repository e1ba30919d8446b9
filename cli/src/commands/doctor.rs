//! `doctor`: tries what the other commands will need, and says how to mend what fails.

use std::io::Write;

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use phasemill_schema::config::Limits;
use phasemill_schema::program::Draft;
use phasemill_services::store::{Piece, Store};
use phasemill_worker::Engine;

use crate::output::print_line;
use crate::site::{AMQP_URL, DATABASE_URL, Site, toolchain};

/// Room for the largest program's inputs, and for what it may write.
const SCRATCH_MIB: u64 = 512;

/// Its exit code is 0 only if it can neither open the root folder (Landlock) nor ask for its parent (seccomp).
const CONFINED: &str = r#"
@root = constant [2 x i8] c"/\00"
declare i32 @open(ptr, i32, ...)
declare i64 @syscall(i64, ...)
define i32 @main() {
  %folder = call i32 (ptr, i32, ...) @open(ptr @root, i32 0)
  %parent = call i64 (i64, ...) @syscall(i64 110)
  %opened = icmp sge i32 %folder, 0
  %asked = icmp sge i64 %parent, 0
  %free = or i1 %opened, %asked
  %code = zext i1 %free to i32
  ret i32 %code
}"#;

const LOGIN: &str = "SELECT current_user, current_database(), split_part(current_setting('server_version'), ' ', 1), \
                     (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid())";

/// Each toolchain that has a live process or a running run.
const TOOLCHAINS: &str = "SELECT toolchain, count(*) FILTER (WHERE role = 'coordinator'), \
                          count(*) FILTER (WHERE role = 'worker'), sum(cores), count(*) FILTER (WHERE role = 'run') \
                          FROM (SELECT toolchain, role, cores FROM store.process WHERE alive_until > now() UNION ALL \
                                SELECT toolchain, 'run', 0 FROM store.run WHERE status = 'running') AS live \
                          GROUP BY 1 ORDER BY 1";

const PARKED: &str = "SELECT name, 'is parked: ' || error FROM runs WHERE status = 'parked' UNION ALL \
                      SELECT run, 'has parked jobs: ' || min(program || ': ' || reason) FROM parked_jobs \
                      JOIN runs ON name = run WHERE status = 'running' GROUP BY run ORDER BY 1";

#[derive(Clone, Copy, PartialEq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Role {
    Client,
    Coordinator,
    Worker,
    Reader,
}

#[derive(Args)]
pub struct Doctor {
    /// What this machine is for [default: the login's roles, or else client]
    #[arg(long = "role", value_delimiter = ',', value_name = "ROLE")]
    roles: Vec<Role>,
}

/// Prints each result as it comes.
#[derive(Default)]
struct Report {
    problems: usize,
}

impl Report {
    /// Returns whether the check passed.
    fn add(&mut self, subject: &str, result: anyhow::Result<String>, remedy: &str) -> bool {
        let line = match &result {
            Ok(detail) => format!("ok       {subject}: {detail}"),
            Err(error) => format!("PROBLEM  {subject}: {error:#}\n         {remedy}"),
        };
        // The exit code gives the verdict even if nobody reads this.
        let _ = print_line(&line);
        self.problems += usize::from(result.is_err());
        result.is_ok()
    }
}

async fn rows<const N: usize>(store: &Store, query: &str) -> anyhow::Result<Vec<[String; N]>> {
    let mut rows = Vec::new();
    let take = |piece: Piece| {
        if let Piece::Row(cells) = piece {
            rows.push(std::array::from_fn(|index| cells[index].unwrap_or_default().to_owned()));
        }
        Ok(())
    };
    store.query(query, take).await?;
    Ok(rows)
}

async fn clang() -> anyhow::Result<String> {
    let source = phasemill_corpus::builtin(None)?.remove(0);
    source.prepare(&Default::default()).await?;
    Ok(format!("it compiles {}", source.place))
}

fn scratch() -> anyhow::Result<String> {
    let folder = std::env::temp_dir();
    let place = folder.display();
    tempfile::tempfile()
        .and_then(|mut file| file.write_all(b"x"))
        .with_context(|| format!("cannot write in {place}"))?;
    let space = nix::sys::statvfs::statvfs(&folder)?;
    let mib = (space.blocks_available() * space.fragment_size()) >> 20;
    ensure!(mib >= SCRATCH_MIB, "{place} has only {mib} MiB free");
    Ok(format!("{place} has {mib} MiB free"))
}

async fn sandbox() -> anyhow::Result<String> {
    let (mut engine, limits) = (Engine::default(), Limits::default());
    let mut draft = Draft {
        modules: vec![("doctor.ll".to_owned(), CONFINED.as_bytes().to_vec().into())],
        ..Draft::default()
    };
    let mut program = engine.load(&mut draft, &toolchain(), &limits).await?;
    engine.trial(&mut program, draft, limits, true).await?;
    engine.stop().await;
    match program.standing.obstacle() {
        Some(reason) => bail!("a test program did not run confined: {reason}"),
        None => Ok("a test program ran, and Landlock and seccomp confined it".to_owned()),
    }
}

/// The database, if it can be used.
async fn database(report: &mut Report, site: &mut Site) -> anyhow::Result<Option<Store>> {
    let store = match site.connect().await {
        Ok(store) => store,
        Err(error) => {
            let remedy = match site.is_cluster() {
                true => format!("Check {DATABASE_URL}, and that the server is running and can be reached."),
                false => {
                    format!("Check PHASEMILL_HOME and that Postgres is installed, or set {DATABASE_URL}.")
                }
            };
            report.add("postgres", Err(error), &remedy);
            return Ok(None);
        }
    };
    let [login, name, version, tls] = rows(&store, LOGIN).await?.remove(0);
    let way = match (site.is_cluster(), &*tls) {
        (false, _) => "private",
        (true, "t") => "with TLS",
        (true, _) => "without TLS",
    };
    report.add("postgres", Ok(format!("version {version}, {way}, as {login} in {name}")), "");

    let schema = match store.is_migrated().await {
        Ok(false) if site.is_cluster() => Err(anyhow!("the database is not set up for this version")),
        Ok(false) => store.migrate().await,
        other => other.map(drop),
    };
    let remedy = "Have the database's owner run `phasemill migrate`, with the version that you use.";
    let usable = report.add("schema", schema.map(|()| "it is this version's".to_owned()), remedy);
    Ok(usable.then_some(store))
}

/// Checks the login for `wanted`, or else for the roles that it is in, and returns those that were checked.
async fn privileges(report: &mut Report, store: &Store, mut wanted: Vec<Role>) -> anyhow::Result<Vec<Role>> {
    let all = store.roles().await.context("this login may not look at the cluster; use another role")?;
    // An owner has every privilege, and shows no purpose by that.
    if wanted.is_empty() && !all.iter().all(|role| role.lacking.is_empty()) {
        let own = all.iter().filter(|role| role.is_member);
        wanted.extend(own.filter_map(|role| Role::from_str(&role.role, false).ok()));
    }
    if wanted.is_empty() {
        wanted.push(Role::Client);
    }
    for role in all.iter().filter(|role| wanted.iter().any(|wanted| wanted.to_string() == role.role)) {
        let result = match &role.lacking[..] {
            [] => Ok(format!("the login has all that a {} needs", role.role)),
            lacking => Err(anyhow!("as a {}, the login lacks {}", role.role, lacking.join(", "))),
        };
        let remedy = match (role.exists, role.is_member) {
            (false, _) => format!("Create the role {}, run `phasemill migrate`, and use it.", role.grantee),
            (true, false) => format!("Log in as {}, or as a member of it.", role.grantee),
            (true, true) => "Have the database's owner run `phasemill migrate`.".to_owned(),
        };
        report.add("privileges", result, &remedy);
    }
    Ok(wanted)
}

async fn processes(report: &mut Report, store: &Store) -> anyhow::Result<()> {
    let (ours, mut toolchains) = (store.toolchain().to_string(), rows::<5>(store, TOOLCHAINS).await?);
    if toolchains.iter().all(|[toolchain, ..]| *toolchain != ours) {
        toolchains.push([&ours, "0", "0", "0", "0"].map(str::to_owned));
    }
    for [toolchain, coordinators, workers, cores, runs] in toolchains {
        let detail = format!(
            "{toolchain} has coordinators: {coordinators}, workers: {workers}, cores: {cores}, running runs: {runs}"
        );
        // Workers may be scaled to none while there is no work.
        let missing = match (&*coordinators, &*workers, runs != "0") {
            ("0", _, has_work) if has_work || toolchain == ours => Some("coordinator"),
            (_, "0", true) => Some("worker"),
            _ => None,
        };
        let remedy = format!("Start `phasemill {}` with that toolchain.", missing.unwrap_or_default());
        report.add("processes", if missing.is_some() { Err(anyhow!(detail)) } else { Ok(detail) }, &remedy);
    }
    Ok(())
}

async fn parked_runs(report: &mut Report, store: &Store) -> anyhow::Result<()> {
    let parked = rows(store, PARKED).await?;
    if parked.is_empty() {
        report.add("runs", Ok("none is parked".to_owned()), "");
    }
    for [name, trouble] in parked {
        let remedy = format!("Mend that, and run `phasemill resume {}`.", shlex::try_quote(&name)?);
        report.add("runs", Err(anyhow!("`{name}` {trouble}")), &remedy);
    }
    Ok(())
}

impl Doctor {
    pub async fn run(self, site: &mut Site) -> anyhow::Result<()> {
        let report = &mut Report::default();
        let store = database(report, site).await?;
        let roles = match &store {
            Some(store) => privileges(report, store, self.roles).await?,
            None if self.roles.is_empty() => vec![Role::Client],
            None => self.roles,
        };
        let is = |role| roles.contains(&role);

        if let Some(store) = &store {
            if site.is_cluster() && (site.has_broker() || is(Role::Coordinator) || is(Role::Worker)) {
                let result = site.cluster().await.map(|_| "the queue can be used".to_owned());
                let remedy = format!("Check {AMQP_URL}, and that the server is running and can be reached.");
                report.add("rabbitmq", result, &remedy);
            }
            if site.is_cluster() {
                processes(report, store).await?;
            }
            parked_runs(report, store).await?;
        }
        if is(Role::Client) {
            report.add("clang", clang().await, "Run `apt install clang-22`. Only C and C++ sources need it.");
        }
        let remedy = format!("Set TMPDIR to a writable folder with {SCRATCH_MIB} MiB or more free.");
        if (is(Role::Client) || is(Role::Worker)) && report.add("scratch", scratch(), &remedy) {
            let remedy = "Use Linux 5.13 or later with `landlock` in /sys/kernel/security/lsm, under a seccomp \
                          profile that allows Landlock and seccomp.";
            report.add("sandbox", sandbox().await, remedy);
        }
        ensure!(report.problems == 0, "problems found: {}", report.problems);
        Ok(())
    }
}
