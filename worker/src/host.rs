//! What the machine allows a worker.

use std::path::Path;

/// The lowest memory limit on this process's cgroup and those above it, in either version of cgroups.
pub fn memory_limit_mib() -> Option<u64> {
    let groups = procfs::process::Process::myself().ok()?.cgroups().ok()?.0;
    let limits = groups.iter().flat_map(|group| {
        let (mount, file) = match group.controllers.iter().any(|controller| controller == "memory") {
            true => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            false => ("/sys/fs/cgroup", "memory.max"),
        };
        Path::new(group.pathname.trim_start_matches('/')).ancestors().filter_map(move |group| {
            std::fs::read_to_string(Path::new(mount).join(group).join(file)).ok()?.trim().parse::<u64>().ok()
        })
    });
    limits.min().map(|bytes| bytes >> 20)
}
