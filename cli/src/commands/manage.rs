//! `cancel` and `delete`.

use anyhow::ensure;

use crate::progress::Bar;
use crate::site::Site;
use crate::{interruptible, interruptible_with};

pub async fn cancel(name: &str, site: &mut Site) -> anyhow::Result<()> {
    let store = site.store().await?;
    store.cancel(store.progress(name).await?.key).await?;
    let run = store.progress(name).await?;
    ensure!(run.status == "cancelled", "that run is {}, so there is nothing to cancel", run.status);
    let (done, all, quoted) = (run.episodes_done, run.episodes, shlex::try_quote(name)?);
    eprintln!(
        "Cancelled after {done} of {all} episodes, which are kept. `phasemill resume {quoted}` goes on."
    );
    Ok(())
}

pub async fn delete(name: &str, site: &mut Site) -> anyhow::Result<()> {
    let store = site.store().await?;
    let run = store.progress(name).await?;
    let bar = Bar::new("deleting", "episodes", run.episodes_done as u64);
    let advice = format!("; `phasemill delete {}` deletes the rest", shlex::try_quote(name)?);
    interruptible_with(&advice, store.delete(run.key, |episodes| bar.advance(episodes))).await?;
    if !site.is_cluster() {
        interruptible(store.vacuum()).await?;
    }
    Ok(())
}
