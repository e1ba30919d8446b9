//! A control plane on loopback. It admits objects and makes their pods, which no node then runs.

use std::fs::File;

use serde_json::Value;

use super::{list, tools};
use crate::harness::{Home, until};
use crate::servers::{DEPLOY, Daemon, certify, free_port};

pub struct Kubernetes {
    _daemons: Vec<Daemon>,
    /// Its `kubectl` and `helm` work in a namespace that is held to the restricted Pod Security Standard.
    pub home: Home,
}

impl Kubernetes {
    pub fn start() -> Self {
        let home = tools().with("KUBECONFIG", "kubeconfig");
        let ([store, peer, port], token) = ([(); 3].map(|()| free_port()), rand::random::<u128>());
        certify(&home, "ca", None);
        certify(&home, "server", Some("ca"));
        home.write("tokens.csv", format!("t{token},admin,1,system:masters\n"));
        for setting in [
            &format!("set-cluster test --server https://localhost:{port} --certificate-authority ca.crt"),
            &format!("set-credentials admin --token t{token}"),
            "set-context test --cluster test --user admin --namespace mill",
            "use-context test",
        ] {
            home.tool(&format!("kubectl config {setting}"));
        }

        let daemon = |program: &str, arguments: &str| {
            let mut command = home.command(program, arguments);
            command.stderr(File::create(home.path(&format!("{program}.log"))).unwrap());
            Daemon::start(command)
        };
        let [store, peer] = [store, peer].map(|port| format!("http://127.0.0.1:{port}"));
        let etcd = format!(
            "--unsafe-no-fsync --listen-client-urls {store} --advertise-client-urls {store} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        );
        let api = format!(
            "--etcd-servers {store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port} \
             --endpoint-reconciler-type none --tls-cert-file server.crt --tls-private-key-file server.key \
             --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
             --service-account-issuer test --service-account-key-file server.crt \
             --service-account-signing-key-file server.key"
        );
        let mut daemons = vec![daemon("etcd", &etcd), daemon("kube-apiserver", &api)];
        until("the API server is ready", || {
            home.command("kubectl", "get --raw /readyz").output().unwrap().status.success()
        });

        home.tool("kubectl create namespace mill");
        let standard = "pod-security.kubernetes.io";
        home.tool(&format!(
            "kubectl label namespace mill {standard}/enforce=restricted {standard}/warn=restricted"
        ));
        home.tool("kubectl create serviceaccount default");
        home.tool(&format!("kubectl apply -f '{DEPLOY}/test/keda.yaml'"));
        home.tool("kubectl wait crd --all --for condition=Established --timeout 180s");
        let controllers = "--kubeconfig kubeconfig --secure-port 0 --leader-elect=false \
                           --controllers deployment,replicaset,job,disruption";
        daemons.push(daemon("kube-controller-manager", controllers));
        daemons.reverse();
        Self { _daemons: daemons, home }
    }

    /// Applies the whole chart, with its hook. A warning or an unknown field is an error.
    pub fn apply(&self, release: &str, settings: &str) {
        let chart = format!("'{DEPLOY}/chart' --namespace mill --set image.repository=phasemill {settings}");
        self.home.tool(&format!("helm lint --strict {chart}"));
        self.home.write("rendered.yaml", self.home.tool(&format!("helm template {release} {chart}")));
        self.home.tool("kubectl apply --warnings-as-errors --validate=strict -f rendered.yaml");
    }

    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.home.tool(&format!("kubectl get {what} -o json"))).unwrap()
    }

    /// Waits for the component's pods, which exist only if they were admitted.
    pub fn pods(&self, release: &str, component: &str, count: usize) -> Vec<Value> {
        let query =
            format!("pods -l app.kubernetes.io/instance={release},app.kubernetes.io/component={component}");
        let pods = || list(&self.get(&query)["items"]).to_vec();
        until(&format!("{component} has {count} pods"), || pods().len() == count);
        pods()
    }
}
