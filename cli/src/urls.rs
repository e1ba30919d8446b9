//! Checks the servers' URLs before a driver sees them.
//!
//! A driver reads a mistyped URL as best it can, and a part of the password then becomes the host, the port or
//! the database, which errors name. Such a URL is refused here, by a message that quotes none of it.

use anyhow::{bail, ensure};

use crate::site::{AMQP_URL, DATABASE_URL};

/// The parameters whose values may hold anything.
const FREE_TEXT: [&str; 9] = [
    "user",
    "password",
    "sslpassword",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "application_name",
    "options",
    "host",
];

/// Returns the URL's parameters.
fn check<'a>(variable: &str, url: &'a str, schemes: [&str; 2]) -> anyhow::Result<Vec<(&'a str, &'a str)>> {
    let known = |(scheme, _): &(&str, &str)| schemes.iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let Some((_, rest)) = url.split_once("://").filter(known) else {
        bail!("{variable} is malformed: it has to begin with {}:// or {}://", schemes[0], schemes[1])
    };
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = place.split_once('/').unwrap_or((place, ""));
    let parameters: Vec<_> =
        query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();

    let values = parameters.iter().filter(|(name, _)| !FREE_TEXT.contains(name)).map(|(_, value)| *value);
    let mut plain = parameters.iter().map(|(name, _)| *name).chain(values).chain([path]);
    ensure!(
        !rest.contains('#') && !plain.any(|part| part.contains('@')),
        "{variable} is malformed: in a password, write / as %2F, ? as %3F and # as %23"
    );
    let host = authority.rsplit('@').next().unwrap_or_default();
    let values = parameters.iter().filter(|(name, _)| *name != "password").map(|(_, value)| *value);
    ensure!(
        !values.chain([host, path]).any(|part| part.to_ascii_lowercase().contains("password=")),
        "{variable} is malformed: its first parameter follows a ?, and each other one an &"
    );
    Ok(parameters)
}

/// sqlx ignores a CA's certificate unless the mode asks for it. Whoever names one wants it checked.
pub fn database(url: String) -> anyhow::Result<String> {
    let parameters = check(DATABASE_URL, &url, ["postgres", "postgresql"])?;
    let setting = |names: &[&str], variable| {
        let given = parameters.iter().rfind(|(name, _)| names.contains(name));
        given.map(|(_, value)| value.to_string()).or_else(|| std::env::var(variable).ok())
    };
    let authority = setting(&["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT");
    let mode = match (authority, setting(&["sslmode", "ssl-mode"], "PGSSLMODE").as_deref()) {
        (Some(_), None) => "verify-full",
        // As in libpq.
        (Some(_), Some("require")) => "verify-ca",
        _ => return Ok(url),
    };
    Ok(format!("{url}{}sslmode={mode}", if url.contains('?') { '&' } else { '?' }))
}

pub fn amqp(url: String) -> anyhow::Result<String> {
    let parameters = check(AMQP_URL, &url, ["amqp", "amqps"])?;
    ensure!(
        parameters.iter().all(|(name, _)| *name != "cacertfile"),
        "{AMQP_URL} takes no cacertfile: use amqps://, and name the CA's certificate in SSL_CERT_FILE"
    );
    Ok(url)
}
