//! Who may see the pages, and what a browser may do with them.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::ensure;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

const SHORTEST_TOKEN: usize = 16;

/// Even if some text escaped its quoting, it could neither run nor load anything.
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Access {
    /// Without one, the server listens on loopback.
    token: Option<String>,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A bearer token, or the password of any user.
fn offered(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, secret) = text(headers, "authorization")?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(secret.trim().into());
    }
    let login =
        BASE64_STANDARD.decode(secret.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    login.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from)
}

/// Any other name may be another site's, which has pointed it at this machine to read the pages as its own.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

impl Access {
    /// For a server that listens on one of `addresses`.
    pub fn new(addresses: &[SocketAddr], token: Option<String>) -> anyhow::Result<Self> {
        match (&token, addresses.iter().find(|address| !address.ip().is_loopback())) {
            (None, Some(open)) => anyhow::bail!("other machines can reach {open}, so the pages need a token"),
            (None, None) => {}
            (Some(token), _) => {
                ensure!(token.len() >= SHORTEST_TOKEN, "a token has at least {SHORTEST_TOKEN} characters")
            }
        }
        Ok(Self { token })
    }

    fn refusal(&self, headers: &HeaderMap) -> Option<Response> {
        // Another site may link to a page, but not have the browser load it unseen, which can start an engine.
        let is_foreign = matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"));
        if is_foreign && text(headers, "sec-fetch-dest") != Some("document") {
            return Some(
                (StatusCode::FORBIDDEN, "Other sites may only link to these pages.\n").into_response(),
            );
        }
        let Some(token) = &self.token else {
            let advice = "Open this server as localhost. To use another name, set PHASEMILL_UI_TOKEN.\n";
            let is_local = text(headers, "host").is_some_and(is_loopback);
            return (!is_local).then(|| (StatusCode::FORBIDDEN, advice).into_response());
        };
        let knows = offered(headers).is_some_and(|offered| offered.ct_eq(token.as_bytes()).into());
        let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Phasemill\", charset=\"UTF-8\"")];
        let advice = "Give the token as the password, with any user name.\n";
        (!knows).then(|| (StatusCode::UNAUTHORIZED, challenge, advice).into_response())
    }
}

pub async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let response = match access.refusal(request.headers()) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    (headers, response).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_a_token() {
        let allows = |address: &str, token: Option<&str>| {
            Access::new(&[address.parse().unwrap()], token.map(str::to_owned)).is_ok()
        };
        assert!(allows("127.0.0.1:1", None) && allows("[::1]:1", None));
        assert!(!allows("0.0.0.0:1", None) && !allows("[::]:1", None) && !allows("192.0.2.1:1", None));
        assert!(allows("0.0.0.0:1", Some("0123456789abcdef")) && !allows("0.0.0.0:1", Some("short")));
    }

    #[test]
    fn a_host_is_loopback_only_by_its_whole_name() {
        assert!(["localhost", "LocalHost:80", "127.0.0.1:8640", "[::1]:8640"].into_iter().all(is_loopback));
        let others = ["", "localhost.example", "127.0.0.1.example:80", "localhost@site.example", "0.0.0.0"];
        assert!(!others.into_iter().any(is_loopback));
    }
}
