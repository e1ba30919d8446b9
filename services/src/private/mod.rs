//! Private Postgres and RabbitMQ servers, shared by all the commands that use one home.
//!
//! A command [`join`]s a server and holds a [`Membership`]. The first to join spawns a detached keeper,
//! which runs the server until no member is left. Who is alive is told by `flock` alone, never by a
//! process id, so any process may be killed at any time and leave nothing that misleads the next.
//! `directory.rs` gives the locks and their order.

mod directory;
mod keeper;
mod membership;
mod postgres;
mod process;
mod rabbitmq;

use std::fmt;
use std::str::FromStr;

use anyhow::bail;

pub use keeper::keep;
pub use membership::{Membership, join};

/// The only account on either server.
const USER: &str = "phasemill";

/// A kind of private server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Postgres,
    RabbitMq,
}

impl Server {
    fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::RabbitMq => "rabbitmq",
        }
    }

    fn url(self, password: &str, port: u16) -> String {
        match self {
            Self::Postgres => format!("postgres://{USER}:{password}@127.0.0.1:{port}/postgres"),
            Self::RabbitMq => format!("amqp://{USER}:{password}@127.0.0.1:{port}/%2f"),
        }
    }

    /// Whether a server of this kind on `port` is letting clients log in.
    fn answers(self, port: u16) -> bool {
        match self {
            Self::Postgres => postgres::answers(port),
            Self::RabbitMq => rabbitmq::answers(port),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Server {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        match [Self::Postgres, Self::RabbitMq].into_iter().find(|server| server.name() == name) {
            Some(server) => Ok(server),
            None => bail!("unknown server `{name}`: expected postgres or rabbitmq"),
        }
    }
}
