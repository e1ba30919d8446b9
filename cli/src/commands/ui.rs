//! `ui`: serves the pages until it is told to stop.

use anyhow::Context;
use phasemill_ui::Access;
use tokio::net::TcpListener;

use crate::output::print_line;
use crate::site::{Site, variable};
use crate::until_interrupted;

/// It is not an option, since other users can read a command line.
const TOKEN: &str = "PHASEMILL_UI_TOKEN";

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen. Any address but a loopback one needs PHASEMILL_UI_TOKEN, the pages' password
    #[arg(long, env = "PHASEMILL_UI_LISTEN", default_value = "127.0.0.1:8640", value_name = "ADDR")]
    listen: String,
}

pub async fn run(Args { listen }: Args, site: &mut Site) -> anyhow::Result<()> {
    let cannot =
        || format!("cannot listen on `{listen}`; --listen takes a free address, such as 127.0.0.1:8641");
    let addresses = Vec::from_iter(tokio::net::lookup_host(listen.trim()).await.with_context(cannot)?);
    let access = Access::new(&addresses, variable(TOKEN))
        .with_context(|| format!("set {TOKEN} to a secret, such as the output of `openssl rand -hex 16`"))?;
    let listener = TcpListener::bind(&addresses[..]).await.with_context(cannot)?;
    let serve = async {
        let store = site.store().await?;
        print_line(&format!("http://{}/", listener.local_addr()?))?;
        phasemill_ui::serve(listener, store, access).await
    };
    until_interrupted(serve).await
}
