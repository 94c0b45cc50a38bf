//! skillpen's own cookies, and keeping them from sandboxes.

use std::time::Duration;

use axum::http::header::{COOKIE, HOST};
use axum::http::{HeaderMap, HeaderValue};

use crate::origin::{ServerNames, text};

const MARK: &str = "skillpen-";

pub(crate) struct Cookie {
    name: String,
    attributes: String,
}

impl Cookie {
    /// A browser shares cookies between a host's ports, so the name has the port in it.
    pub fn of_console(
        names: &ServerNames,
        headers: &HeaderMap,
        purpose: &str,
        same_site: &str,
    ) -> Self {
        let port = text(headers, HOST.as_str())
            .rsplit_once(':')
            .and_then(|(_, port)| port.parse::<u16>().ok());
        let (prefix, secure) = if names.base_url(headers).starts_with("https:") {
            ("__Host-", "; Secure")
        } else {
            ("", "")
        };
        let port = port.map(|port| format!("-{port}")).unwrap_or_default();
        let name = format!("{prefix}{MARK}{purpose}{port}");
        Self { name, attributes: format!("SameSite={same_site}{secure}") }
    }

    pub fn of_preview() -> Self {
        Self { name: format!("__Host-{MARK}preview"), attributes: IN_A_FRAME.to_owned() }
    }

    pub fn value<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        pairs(headers).find_map(|pair| {
            str::from_utf8(pair.strip_prefix(self.name.as_bytes())?.strip_prefix(b"=")?).ok()
        })
    }

    /// The value of a `Set-Cookie` header.
    pub fn set(&self, value: &str, span: Duration) -> String {
        let (Self { name, attributes }, seconds) = (self, span.as_secs());
        format!("{name}={value}; Path=/; HttpOnly; Max-Age={seconds}; {attributes}")
    }
}

/// What a cookie needs for a browser to keep it in another site's frame.
pub(crate) const IN_A_FRAME: &str = "SameSite=None; Secure; Partitioned";

/// For a pair, or a whole `Set-Cookie`. One without a name is sent back as its value alone.
pub(crate) fn is_ours(cookie: &[u8]) -> bool {
    let cookie = cookie.trim_ascii_start();
    let cookie = cookie.strip_prefix(b"=").unwrap_or(cookie).trim_ascii_start();
    cookie.strip_prefix(b"__Host-").unwrap_or(cookie).starts_with(MARK.as_bytes())
}

pub(crate) fn remove_ours(headers: &mut HeaderMap) {
    let others = pairs(headers).filter(|pair| !is_ours(pair)).collect::<Vec<_>>().join(&b"; "[..]);
    headers.remove(COOKIE);
    if let Ok(others) = HeaderValue::from_bytes(&others)
        && !others.is_empty()
    {
        headers.insert(COOKIE, others);
    }
}

fn pairs(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(COOKIE).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';')).map(<[u8]>::trim_ascii)
}
