//! A small file system in a mount namespace of its own, which any user may make.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Background, Home, binary};

pub struct Disk {
    holder: Background,
    /// Where it is for processes outside the namespace.
    pub path: PathBuf,
}

impl Disk {
    /// Mounts `mib` over `place`.
    pub fn mount(home: &Home, place: &Path, mib: u32) -> Self {
        fs::create_dir_all(place).unwrap();
        // Postgres refuses to run as root, so the one user inside is another, which every Debian has.
        let mut unshare =
            home.command("unshare", "--map-user=daemon --map-group=daemon --keep-caps --mount sh -ec");
        unshare
            .arg(format!("mount -t tmpfs -o size={mib}m disk \"$0\"; echo mounted; cd /; exec sleep 3600"))
            .arg(place);
        let mut holder = Background::start(unshare);
        holder.wait_for("mounted");
        Self { path: format!("/proc/{}/root{}", holder.id(), place.display()).into(), holder }
    }

    /// A `phasemill` command that sees it.
    pub fn phasemill(&self, home: &Home, arguments: &str) -> Command {
        let mut nsenter = home
            .command("nsenter", &format!("-t {} --user --mount --preserve-credentials", self.holder.id()));
        nsenter.args(["env", "-C"]).arg(home.path("")).arg(binary());
        nsenter.args(shlex::split(arguments).unwrap());
        nsenter
    }

    /// Leaves `kib` free.
    pub fn fill(&self, kib: u64) {
        let mut ballast = File::create(self.path.join("ballast")).unwrap();
        let error = io::copy(&mut io::repeat(0), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        ballast.set_len(ballast.metadata().unwrap().len() - (kib << 10)).unwrap();
    }

    pub fn make_room(&self) {
        fs::remove_file(self.path.join("ballast")).unwrap();
    }
}
