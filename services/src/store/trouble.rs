//! Tells the errors of Postgres that pass by themselves from those that need a person.

use std::time::Duration;

/// A connection can go silent without closing, so no call waits for ever.
const DEADLINE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(250);

/// Whether Postgres answered with an SQLSTATE that starts with one of `codes`.
pub(super) fn has_code(error: &anyhow::Error, codes: &[&str]) -> bool {
    let code = error.downcast_ref::<sqlx::Error>().and_then(|error| error.as_database_error()?.code());
    code.is_some_and(|code| codes.iter().any(|start| code.starts_with(start)))
}

pub fn is_disk_full(error: &anyhow::Error) -> bool {
    has_code(error, &["53100"])
}

/// A lost connection, a restart, a failover, too many clients or a deadlock.
pub fn is_passing(error: &anyhow::Error) -> bool {
    use sqlx::Error::{Io, PoolTimedOut, Protocol, Tls};
    matches!(error.downcast_ref(), Some(Io(_) | PoolTimedOut | Protocol(_) | Tls(_)))
        || has_code(error, &["08", "25006", "25P03", "40", "53300", "57"])
}

/// Repeats `call` until Postgres has answered it.
pub async fn persistently<T>(mut call: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    loop {
        match tokio::time::timeout(DEADLINE, call()).await {
            Ok(Err(error)) if is_passing(&error) => {
                tracing::warn!("lost Postgres, and will try again: {error}")
            }
            Ok(result) => return result,
            Err(_) => tracing::warn!("Postgres did not answer, and will be asked again"),
        }
        tokio::time::sleep(PAUSE).await;
    }
}
