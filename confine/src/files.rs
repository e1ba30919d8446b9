//! The files that a process may open.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::Context;
use landlock::{ABI, Access as _, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use landlock::{RulesetCreatedAttr, path_beneath_rules};

/// What the dynamic loader needs.
pub const LIBRARIES: [&str; 6] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"];

/// What may be done with a file, or with everything below a folder.
#[derive(Clone, Copy)]
pub enum Access {
    Read,
    /// Reading and executing.
    Run,
    /// Reading, and making, changing and removing ordinary files.
    Own,
}

/// A Landlock ruleset, which can bind any number of processes.
pub struct Files(pub(crate) OwnedFd);

impl Files {
    /// `/dev/null` is always allowed. Paths that do not exist are passed over, and links are followed.
    pub fn new<'a>(allowed: impl IntoIterator<Item = (&'a Path, Access)>) -> anyhow::Result<Self> {
        let absent = "this kernel offers no Landlock, which needs Linux 5.13 or later";
        let mut rules = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(ABI::V1))
            .context(absent)?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_all(ABI::V3))?
            .scope(Scope::Signal)?
            .create()?
            .add_rules(path_beneath_rules(["/dev/null"], AccessFs::ReadFile | AccessFs::WriteFile))?;
        for (path, access) in allowed {
            let rights = match access {
                Access::Read => AccessFs::ReadFile | AccessFs::ReadDir,
                Access::Run => AccessFs::from_read(ABI::V3),
                Access::Own => {
                    AccessFs::from_all(ABI::V3)
                        & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::Execute)
                }
            };
            rules = rules.add_rules(path_beneath_rules([path], rights))?;
        }
        Option::from(rules).map(Self).context(absent)
    }
}
