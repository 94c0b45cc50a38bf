//! skillpen's own cookies, and keeping them from sandboxes.

use std::time::Duration;

use axum::http::header::{COOKIE, HOST};
use axum::http::{HeaderMap, HeaderValue};

use crate::App;
use crate::origin::text;

const MARK: &str = "skillpen-";

pub(crate) struct Cookie {
    name: String,
    attributes: String,
}

impl Cookie {
    /// A browser shares cookies between a host's ports, so the name has the port in it.
    pub fn of_console(app: &App, asked: &HeaderMap, purpose: &str, same_site: &str) -> Self {
        let port = text(asked, HOST.as_str())
            .rsplit_once(':')
            .and_then(|(_, port)| port.parse::<u16>().ok());
        let (prefix, secure) = if app.names.base_url(asked).starts_with("https:") {
            ("__Host-", "; Secure")
        } else {
            ("", "")
        };
        Self {
            name: format!(
                "{prefix}{MARK}{purpose}{}",
                port.map(|port| format!("-{port}")).unwrap_or_default()
            ),
            attributes: format!("SameSite={same_site}{secure}"),
        }
    }

    pub fn of_preview() -> Self {
        Self { name: format!("__Host-{MARK}preview"), attributes: IN_A_FRAME.to_owned() }
    }

    pub fn value<'a>(&self, asked: &'a HeaderMap) -> Option<&'a str> {
        pairs(asked).find_map(|pair| {
            str::from_utf8(pair.strip_prefix(self.name.as_bytes())?.strip_prefix(b"=")?).ok()
        })
    }

    /// The value of a `Set-Cookie` header.
    pub fn set(&self, value: &str, span: Duration) -> String {
        format!(
            "{}={value}; Path=/; HttpOnly; Max-Age={}; {}",
            self.name,
            span.as_secs(),
            self.attributes
        )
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

pub(crate) fn remove_ours(asked: &mut HeaderMap) {
    let others = pairs(asked).filter(|pair| !is_ours(pair)).collect::<Vec<_>>().join(&b"; "[..]);
    asked.remove(COOKIE);
    asked.extend(
        HeaderValue::from_bytes(&others)
            .ok()
            .filter(|others| !others.is_empty())
            .map(|others| (COOKIE, others)),
    );
}

fn pairs(asked: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = asked.get_all(COOKIE).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';')).map(<[u8]>::trim_ascii)
}
