//! Spares tests that are not about the private Postgres its `initdb`, and its start and stop at each command.
//! Those take about a CPU-second, and a fifth of one.

use std::sync::LazyLock;

use phasemill_services::private::{Membership, Server, join};

use super::{Home, binary};

/// An archive of a home whose database has been made, and not yet migrated.
static SEED: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let home = Home::new();
    drop(home.join(Server::Postgres));
    let packed = home.command("tar", "--create --exclude=port home").output().unwrap();
    assert!(packed.status.success(), "{packed:?}");
    packed.stdout
});

impl Home {
    /// Starts one of its private servers, as a command does.
    pub fn join(&self, server: Server) -> Membership {
        let mut keeper = self.command(binary(), &format!("keep {server}"));
        keeper.arg(self.path("home"));
        join(server, &self.path("home"), keeper).unwrap()
    }

    /// Starts its Postgres from a copy of an empty one.
    pub fn join_seeded(&self) -> Membership {
        self.write("seed.tar", &*SEED);
        self.tool("tar --extract --file=seed.tar");
        std::fs::remove_file(self.path("seed.tar")).unwrap();
        self.join(Server::Postgres)
    }
}
