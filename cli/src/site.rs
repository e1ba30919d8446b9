//! Where the servers are: in a cluster that the environment names, or private ones under a home folder.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use phasemill_schema::Toolchain;
use phasemill_services::private::{self, Membership, Server};
use phasemill_services::queue::Broker;
use phasemill_services::store::Store;

pub const DATABASE_URL: &str = "PHASEMILL_DATABASE_URL";
pub const AMQP_URL: &str = "PHASEMILL_AMQP_URL";

pub struct Site {
    database_url: Option<String>,
    amqp_url: Option<String>,
    /// The private servers that this command keeps alive.
    memberships: Vec<Membership>,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn toolchain() -> Toolchain {
    Toolchain { llvm_version: phasemill_engine::llvm_version() }
}

impl Site {
    pub fn from_environment() -> anyhow::Result<Self> {
        let site = Self {
            database_url: variable(DATABASE_URL).map(crate::urls::database).transpose()?,
            amqp_url: variable(AMQP_URL).map(crate::urls::amqp).transpose()?,
            memberships: Vec::new(),
        };
        ensure!(
            site.database_url.is_some() || site.amqp_url.is_none(),
            "{AMQP_URL} is set, but {DATABASE_URL} is not"
        );
        Ok(site)
    }

    pub fn is_cluster(&self) -> bool {
        self.database_url.is_some()
    }

    pub fn has_broker(&self) -> bool {
        self.amqp_url.is_some()
    }

    /// Starts or joins a private server, and returns its URL.
    pub fn join(&mut self, server: Server) -> anyhow::Result<String> {
        let home = std::env::var_os("PHASEMILL_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
        let home = home
            .or_else(|| Some(dirs::data_dir()?.join("phasemill")))
            .context("there is no home folder; set PHASEMILL_HOME")?;
        let home = std::path::absolute(home)?;
        let mut keeper = Command::new(std::env::current_exe()?);
        keeper.arg("keep").arg(server.to_string()).arg(&home);
        let membership = private::join(server, &home, keeper)?;
        let url = membership.url().to_owned();
        self.memberships.push(membership);
        Ok(url)
    }

    /// The database as it is.
    pub async fn connect(&mut self) -> anyhow::Result<Store> {
        phasemill_worker::sweep();
        let url = self.database_url.clone().map_or_else(|| self.join(Server::Postgres), Ok)?;
        Store::connect(&url, toolchain()).await
    }

    /// The database, ready for use. Only a private one is migrated unasked.
    pub async fn store(&mut self) -> anyhow::Result<Store> {
        let store = self.connect().await?;
        if !store.is_migrated().await? {
            ensure!(
                !self.is_cluster(),
                "the database is not set up for this version; run `phasemill migrate`"
            );
            store.migrate().await?;
        }
        Ok(store)
    }

    /// The servers of the cluster.
    pub async fn cluster(&mut self) -> anyhow::Result<(Store, Broker)> {
        let url = self.amqp_url.clone();
        let url = url.with_context(|| {
            format!("set {DATABASE_URL} and {AMQP_URL}; `phasemill up` starts a cluster and prints them")
        })?;
        let store = self.store().await?;
        let broker = Broker::connect(&url, store.queue_name().await?).await?;
        Ok((store, broker))
    }
}
