//! Runs an image of the Dockerfile with runc, as a kubelet or Docker would, but on this machine's network.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{list, prepared};
use crate::harness::Home;

/// What Docker's and containerd's default profiles deny beyond Podman's, to a process without capabilities.
const DENIED: &str = "clone clone3 fsconfig fsmount fsopen fspick keyctl mount mount_setattr move_mount open_tree \
                      pivot_root setns umount umount2 unshare";

const NEW_NAMESPACES: u64 = 0x7e02_0000;

/// Podman's default profile, which lists what is allowed, less every way to make a namespace.
fn seccomp() -> Value {
    let profile: Value =
        serde_json::from_slice(&fs::read("/usr/share/containers/seccomp.json").unwrap()).unwrap();
    let applies = |rule: &&Value| {
        let arches = list(&rule["includes"]["arches"]);
        rule["includes"]["caps"].is_null() && (arches.is_empty() || arches.contains(&json!("amd64")))
    };
    let mut rules: Vec<_> = list(&profile["syscalls"]).iter().filter(applies).cloned().collect();
    for rule in rules.iter_mut().filter(|rule| rule["action"] == "SCMP_ACT_ALLOW") {
        rule["names"].as_array_mut().unwrap().retain(|name| DENIED.split(' ').all(|denied| name != denied));
    }
    let plain = json!({"index": 0, "value": NEW_NAMESPACES, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"});
    rules.push(json!({"names": ["clone"], "action": "SCMP_ACT_ALLOW", "args": [plain]}));
    json!({"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": libc::ENOSYS, "syscalls": rules})
}

/// It has no capabilities, a read-only root, and the image's user.
pub struct Container {
    bundle: Home,
    spec: Value,
    entrypoint: Vec<Value>,
}

impl Container {
    pub fn new(target: &str) -> Self {
        let image = prepared("images").join(target);
        let settings: Value = serde_json::from_slice(&fs::read(image.join("image.json")).unwrap()).unwrap();
        let settings = &settings["OCIv1"]["config"];
        let (uid, gid) = settings["User"].as_str().unwrap().split_once(':').unwrap();
        let spec = json!({
            "ociVersion": "1.0.2",
            "root": {"path": image.join("root"), "readonly": true},
            "process": {
                "user": {"uid": uid.parse::<u32>().unwrap(), "gid": gid.parse::<u32>().unwrap()},
                "cwd": settings["WorkingDir"], "env": settings["Env"],
                "capabilities": {"bounding": []}, "noNewPrivileges": true,
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
                {"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]},
                {"destination": "/sys/fs/cgroup", "type": "cgroup", "source": "cgroup", "options": ["ro"]},
                {"destination": "/etc/hosts", "source": "/etc/hosts", "options": ["bind", "ro"]},
            ],
            "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}], "seccomp": seccomp()},
        });
        Self { bundle: Home::new(), spec, entrypoint: list(&settings["Entrypoint"]).to_vec() }
    }

    pub fn uid(&self) -> &Value {
        &self.spec["process"]["user"]["uid"]
    }

    pub fn set(&mut self, variable: &str, value: &str) {
        self.spec["process"]["env"].as_array_mut().unwrap().push(json!(format!("{variable}={value}")));
    }

    pub fn limit_cores(&mut self, cores: u64) {
        self.spec["linux"]["resources"]["cpu"] = json!({"period": 100_000, "quota": cores * 100_000});
    }

    /// Mounts a new folder that holds `files`. Nothing in it can be executed, as in Docker's tmpfs.
    pub fn mount(&mut self, destination: &str, mode: &str, files: &[(&str, &str)]) {
        let folder = self.bundle.path("volumes").join(Path::new(destination).file_name().unwrap());
        fs::create_dir_all(&folder).unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        files.iter().for_each(|(name, content)| fs::write(folder.join(name), content).unwrap());
        let mount =
            json!({"destination": destination, "source": folder, "options": ["bind", "noexec", mode]});
        self.spec["mounts"].as_array_mut().unwrap().push(mount);
    }

    /// Runs `command` in place of the image's entry point.
    pub fn exec(&self, command: &[Value]) -> Command {
        let (mut spec, name) = (self.spec.clone(), format!("phasemill-{:x}", rand::random::<u64>()));
        spec["process"]["args"] = json!(command);
        self.bundle.write(&format!("{name}/config.json"), spec.to_string());
        self.bundle.command("runc", &format!("--root state run --no-new-keyring --bundle {name} {name}"))
    }

    pub fn run(&self, arguments: &[Value]) -> Command {
        self.exec(&[&self.entrypoint, arguments].concat())
    }
}
