//! The Dockerfile, the Compose file and the Helm chart. The ignored tests need what deploy/test/prepare.sh
//! makes, and `./x test --full` runs both.

mod container;
mod kubernetes;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use container::Container;
use kubernetes::Kubernetes;
use serde_json::{Value, json};

use crate::harness::{Background, Home, assert_contains, binary, until};
use crate::servers::{DEPLOY, ROLES, Secured, Servers, free_port, get};

const RUN: &str = "run builtin/max-flow builtin/n-body --name first --episodes 10 --without gvn-sink";

fn prepared(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("deploy").join(name);
    assert!(path.exists(), "{} is missing: run `./x test --full`", path.display());
    path
}

fn tools() -> Home {
    let home = Home::new();
    let path = format!("{}:{}", prepared("tools/bin").display(), std::env::var("PATH").unwrap());
    let folder = home.path("").display().to_string();
    home.with("PATH", &path).with("HOME", &folder)
}

/// What is absent is an empty list.
fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn words(line: &str) -> Vec<Value> {
    shlex::split(line).unwrap().into_iter().map(Value::from).collect()
}

#[track_caller]
fn succeed(command: Command) -> String {
    Background::start(command).finish(0)
}

#[track_caller]
fn assert_rows_are_those_of_local_mode(reader: &Home) {
    assert!(reader.number("SELECT count(*) FROM states WHERE executed > 0 OR est_cycles > 0") > 10);
    let local = Home::new();
    local.ok(RUN);
    reader.rows("first").assert_same(&local.rows("first"));
}

#[test]
fn every_variable_that_a_deployment_sets_is_one_that_the_binary_reads() {
    let home = Home::new();
    let help = ["--help", "worker --help", "ui --help"].map(|line| home.ok(line).stdout).concat();
    let known: Vec<_> = help.split(|c: char| !c.is_ascii_uppercase() && c != '_').collect();
    let used = home.tool(&format!("grep -rhoE PHASEMILL_[A-Z_]+ '{DEPLOY}' '{DEPLOY}/../docs/deploy.md'"));
    for variable in used.lines() {
        assert!(known.contains(&variable), "{variable} is not in the help");
    }
}

#[test]
fn the_image_installs_every_library_that_the_binary_links() {
    let (home, dockerfile) = (Home::new(), include_str!("../../../../deploy/Dockerfile"));
    let runtime = dockerfile.split("\nFROM ").find(|stage| stage.contains("AS runtime")).unwrap();
    let dynamic = home.tool(&format!("readelf --dynamic '{}'", binary()));
    let needed: Vec<_> =
        dynamic.split("Shared library: [").skip(1).flat_map(|rest| rest.split(']').next()).collect();
    assert!(needed.contains(&"libc.so.6"), "{dynamic}");
    for library in needed {
        let owner = home.tool(&format!("dpkg --search */x86_64-linux-gnu/{library}"));
        let package = owner.split(':').next().unwrap();
        if !["libc6", "libgcc-s1"].contains(&package) {
            assert_contains(runtime, &format!(" {package} "));
        }
    }
}

#[test]
#[ignore = "needs deploy/test/prepare.sh"]
fn the_chart_is_admitted_under_the_restricted_standard_with_warnings_as_errors() {
    let cluster = Kubernetes::start();
    cluster.apply("plain", "");
    for (component, count) in [("migrate", 1), ("coordinator", 1), ("worker", 2)] {
        cluster.pods("plain", component, count);
    }
    until("the budget covers the workers", || {
        cluster.get("pdb plain-phasemill-worker")["status"]["expectedPods"] == 2
    });
    assert_eq!(cluster.get("scaledobjects,secrets,services")["items"], json!([]));
    let policy = cluster.get("networkpolicy plain-phasemill-network");
    let labels = policy["spec"]["podSelector"]["matchLabels"].as_object().unwrap();
    let selector = Vec::from_iter(labels.iter().map(|(label, value)| format!("{label}={}", text(value))));
    assert_eq!(list(&cluster.get(&format!("pods -l {}", selector.join(",")))["items"]).len(), 4);

    // The same check fails a pod that breaks the standard.
    let loose = cluster.home.read("rendered.yaml").replace("runAsNonRoot: true", "runAsNonRoot: false");
    cluster.home.write("loose.yaml", loose.replace("plain", "loose"));
    let apply = cluster.home.command("kubectl", "apply --warnings-as-errors --dry-run=server -f loose.yaml");
    assert_contains(&Background::start(apply).finish(1), "would violate PodSecurity");

    let release = "a-release-whose-name-is-as-long-as-helm-lets-it-be-53";
    cluster.apply(release, &format!("--values '{DEPLOY}/test/everything.yaml'"));
    cluster.pods(release, "client", 1);
    let ui = cluster.pods(release, "ui", 1).remove(0);
    let (service, container) = (&cluster.get("services")["items"][0], &ui["spec"]["containers"][0]);
    let policy = cluster.get(&format!("networkpolicy {}", text(&service["metadata"]["name"])));
    for selector in [&service["spec"]["selector"], &policy["spec"]["podSelector"]["matchLabels"]] {
        assert_eq!(selector["app.kubernetes.io/component"], "ui");
        assert!(
            selector
                .as_object()
                .unwrap()
                .iter()
                .all(|(label, value)| ui["metadata"]["labels"][label] == *value)
        );
    }
    assert_eq!(service["spec"]["ports"][0]["targetPort"], container["ports"][0]["name"]);
    assert_eq!(policy["spec"]["ingress"][0]["ports"][0]["port"], container["ports"][0]["containerPort"]);
    let secrets =
        list(&container["env"]).iter().filter_map(|it| it["valueFrom"]["secretKeyRef"]["key"].as_str());
    assert_eq!(Vec::from_iter(secrets), ["reader-url", "ui-token"]);
    let scaled = &cluster.get("scaledobjects")["items"][0]["spec"];
    let workers = cluster.get(&format!("deployment {}", text(&scaled["scaleTargetRef"]["name"])));
    let limits = &workers["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"];
    assert_eq!(scaled["triggers"][0]["metadata"]["targetQueryValue"], limits["cpu"]);
    cluster
        .get(&format!("triggerauthentication {}", text(&scaled["triggers"][0]["authenticationRef"]["name"])));

    // No node would run the hook.
    let chart = format!("'{DEPLOY}/chart' --no-hooks --set image.repository=phasemill");
    cluster.home.tool(&format!("helm install phasemill {chart}"));
    cluster.home.tool(&format!("helm upgrade phasemill {chart} --set worker.replicas=3"));
    cluster.pods("phasemill", "worker", 3);
    for (settings, complaint) in
        [("--set worker.core=8", "core"), ("--set image.repository=", "image.repository")]
    {
        let template = cluster.home.command("helm", &format!("template {chart} {settings}"));
        assert_contains(&Background::start(template).finish(1), complaint);
    }
}

/// Does a kubelet's part, and returns the pod's container with its arguments.
fn realise(pod: &Value, secret: &BTreeMap<String, String>) -> (Container, Vec<Value>) {
    let ([spec], volumes) = (list(&pod["spec"]["containers"]), list(&pod["spec"]["volumes"])) else {
        panic!("{pod}")
    };
    let mut container =
        Container::new(if text(&spec["image"]).contains("-client:") { "client" } else { "server" });
    assert_eq!(&pod["spec"]["securityContext"]["runAsUser"], container.uid());
    assert_eq!(spec["securityContext"]["readOnlyRootFilesystem"], true);
    for variable in list(&spec["env"]) {
        let value = variable["value"].as_str();
        let value = value.unwrap_or_else(|| &secret[text(&variable["valueFrom"]["secretKeyRef"]["key"])]);
        container.set(text(&variable["name"]), value);
    }
    for mount in list(&spec["volumeMounts"]) {
        let volume = volumes.iter().find(|volume| volume["name"] == mount["name"]).unwrap();
        let items = list(&volume["secret"]["items"]).iter();
        let files: Vec<_> = items.map(|item| (text(&item["path"]), &*secret[text(&item["key"])])).collect();
        container.mount(
            text(&mount["mountPath"]),
            if mount["readOnly"] == true { "ro" } else { "rw" },
            &files,
        );
    }
    if let Some(cores) = spec["resources"]["limits"]["cpu"].as_str() {
        container.limit_cores(cores.parse().unwrap());
    }
    (container, list(&spec["args"]).to_vec())
}

#[test]
#[ignore = "needs deploy/test/prepare.sh"]
fn the_charts_pods_complete_an_executed_run_while_confined() {
    let (cluster, secured) = (Kubernetes::start(), Secured::start());
    let servers = &secured.servers;
    servers.create_as(&servers.superuser, "mill");
    let mut secret = BTreeMap::from(ROLES.map(|role| (format!("{role}-url"), secured.url(role))));
    secret.insert("amqp-url".to_owned(), servers.broker.clone());
    secret.insert("ca.crt".to_owned(), servers.home.read("ca.crt"));
    secret.insert("ui-token".to_owned(), "a-token-of-the-test".to_owned());

    // The containers share this machine's network, so each server's pod comes from a release with its own port.
    let settings =
        "--set client.enabled=true,autoscaling.enabled=true,worker.cores=1,secrets.ca.name=phasemill";
    let (ports, ui_port) = ([("coordinator", free_port()), ("worker", free_port())], free_port());
    let settings = format!("{settings},ui.enabled=true,ui.port={ui_port}");
    for (release, port) in ports {
        cluster.apply(release, &format!("{settings} --set monitor.host=127.0.0.1,monitor.port={port}"));
    }
    let pod = |release, component| cluster.pods(release, component, 1).remove(0);
    let (migrate, arguments) = realise(&pod("worker", "migrate"), &secret);
    succeed(migrate.run(&arguments));

    let (client, _) = realise(&pod("worker", "client"), &secret);
    succeed(client.exec(&words(&format!("phasemill {RUN} --detach"))));
    let reader = servers.machine(&secret["reader-url"]);
    let scaled = cluster.get("scaledobject worker-phasemill-worker");
    let backlog = || reader.column(text(&scaled["spec"]["triggers"][0]["metadata"]["query"])).concat();
    assert!(backlog().parse::<f64>().unwrap() > 0.0, "with no worker running, KEDA has to start one");

    let [(_coordinator_container, coordinator), (worker_container, worker)] =
        ports.map(|(component, port)| {
            let pod = pod(component, component);
            let (container, arguments) = realise(&pod, &secret);
            let process = Background::start(container.run(&arguments));
            for probe in ["livenessProbe", "readinessProbe"] {
                let path = text(&pod["spec"]["containers"][0][probe]["httpGet"]["path"]);
                until(probe, || {
                    get(&format!("127.0.0.1:{port}"), path).is_some_and(|(status, _)| status == 200)
                });
            }
            (container, process)
        });
    assert_contains(&succeed(client.exec(&words("phasemill wait first"))), "Failures: none");
    assert_rows_are_those_of_local_mode(&reader);
    assert_eq!(backlog(), "0");
    succeed(client.exec(&words("phasemill doctor")));
    succeed(client.exec(&words("phasemill eval builtin/n-body --observe runtime")));
    let report = succeed(worker_container.exec(&words("phasemill doctor")));
    assert_contains(&report, "workers: 1, cores: 1,");

    let (ui_container, arguments) = realise(&pod("worker", "ui"), &secret);
    let mut ui = Background::start(ui_container.run(&arguments));
    ui.wait_for("http://");
    let address = format!("127.0.0.1:{ui_port}");
    assert_eq!(["/healthz", "/"].map(|path| get(&address, path).unwrap().0), [200, 401]);
    let hot = format!("http://{address}/episode?run=first&program=n-body&episode=0&view=hot");
    until("the pages' pod has run a program", || {
        reader
            .tool(&format!("curl -fsS --noproxy '*' --oauth2-bearer {} {hot}", secret["ui-token"]))
            .contains("Estimated cycles")
    });

    let inspect =
        "grep -E 'Uid|CapBnd|NoNewPrivs|Seccomp:' /proc/self/status; touch /var/tmp/x; unshare --user true";
    let seen =
        Background::start(worker_container.exec(&[json!("sh"), json!("-c"), json!(inspect)])).finish(1);
    let confinement = ["Uid:\t10001", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"];
    for part in confinement.into_iter().chain(["Read-only file system", "unshare failed"]) {
        assert_contains(&seen, part);
    }

    for process in [worker, coordinator] {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(process.id()), nix::sys::signal::SIGTERM).unwrap();
        for line in process.finish(0).lines() {
            assert_eq!(serde_json::from_str::<Value>(line).unwrap()["level"], "INFO", "{line}");
        }
    }
}

#[test]
#[ignore = "needs deploy/test/prepare.sh"]
fn the_compose_files_services_complete_an_executed_run() {
    let (servers, home) = (Servers::start(""), tools());
    let (_, broker) = servers.broker.split_once("phasemill:").unwrap();
    let (password, broker) = broker.trim_end_matches("/%2f").split_once('@').unwrap();
    let config =
        format!("--file '{DEPLOY}/compose.yaml' --env-file env --profile client config --format json");
    home.write("env", "");
    assert_contains(&Background::start(home.command("docker-compose", &config)).finish(1), "_PASSWORD");
    let passwords = ROLES.map(|role| format!("{}_PASSWORD=secret-of-{role}\n", role.to_uppercase())).concat();
    home.write("env", format!("{passwords}POSTGRES_PASSWORD=unused\nRABBITMQ_PASSWORD={password}\n"));
    let project: Value = serde_json::from_str(&home.tool(&format!("docker-compose {config}"))).unwrap();
    let services = &project["services"];
    let environment = |service: &str| {
        services[service]["environment"].as_object().unwrap().iter().map(|(name, value)| (name, text(value)))
    };
    let mut ports = services.as_object().unwrap().values().flat_map(|service| list(&service["ports"]));
    assert!(ports.all(|port| port["host_ip"] == "127.0.0.1"));

    // This machine's servers stand in for the two images, of which Postgres's runs this script at its first start.
    let is_script = |volume: &&Value| text(&volume["target"]).starts_with("/docker-entrypoint-initdb.d/");
    let script = text(&list(&services["postgres"]["volumes"]).iter().find(is_script).unwrap()["source"]);
    let mut psql = home.command("psql", &format!("-X {} -f '{script}'", servers.superuser));
    psql.envs(environment("postgres"));
    succeed(psql);

    let [migrate, coordinator, worker, client] = ["migrate", "coordinator", "worker", "client"].map(|name| {
        let is_built_by =
            |other: &&Value| other["image"] == services[name]["image"] && other["build"].is_object();
        let builder = services.as_object().unwrap().values().find(is_built_by).unwrap();
        let mut container = Container::new(text(&builder["build"]["target"]));
        for (variable, value) in environment(name) {
            container.set(
                variable,
                &value.replace("postgres:5432", servers.address()).replace("rabbitmq:5672", broker),
            );
        }
        for tmpfs in list(&services[name]["tmpfs"]) {
            container.mount(text(tmpfs).split(':').next().unwrap(), "rw", &[]);
        }
        (container, list(&services[name]["command"]))
    });
    succeed(migrate.0.run(migrate.1));
    let _processes =
        [&coordinator, &worker].map(|(container, command)| Background::start(container.run(command)));
    assert_contains(&succeed(client.0.run(&words(RUN))), "Failures: none");
    let reader = format!("postgres://phasemill_reader:secret-of-reader@{}/phasemill", servers.address());
    assert_rows_are_those_of_local_mode(&servers.machine(&reader));
}
