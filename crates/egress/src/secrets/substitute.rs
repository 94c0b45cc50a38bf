//! Puts a secret's value in its placeholder's place, in the head of a request.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use secrecy::ExposeSecret;

use super::Bound;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) fn for_query(value: &str) -> String {
    utf8_percent_encode(value, ESCAPED).to_string()
}

impl Bound {
    pub fn put_in(&self, head: &mut Parts) {
        for (name, value) in &mut head.headers {
            if Some(name) == self.binding.header.as_ref()
                && let Some(filled) = self.filled_header(value)
            {
                *value = filled;
            }
        }
        if let Some(query) = head.uri.query().filter(|query| query.contains(&self.placeholder)) {
            let pairs: Vec<_> = query.split('&').map(|pair| self.filled_pair(pair)).collect();
            if let Ok(uri) = format!("{}?{}", head.uri.path(), pairs.join("&")).try_into() {
                head.uri = uri;
            }
        }
    }

    /// The flag that would bind the secret to a place where its placeholder still stands.
    pub fn left_in(&self, head: &Parts) -> Option<String> {
        let in_header = head.headers.iter().find(|(_, value)| self.filled_header(value).is_some());
        let mut pairs = head.uri.query().unwrap_or_default().split('&');
        let in_query = pairs.find_map(|pair| {
            pair.split_once('=').filter(|(_, value)| value.contains(&self.placeholder))
        });
        let header_flag = in_header.map(|(name, _)| format!("--header {name}"));
        header_flag.or(in_query.map(|(name, _)| format!("--query {name}")))
    }

    fn filled_header(&self, header: &HeaderValue) -> Option<HeaderValue> {
        let fill = |text: &str| {
            let value = self.secret.value.expose_secret();
            text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, value))
        };
        let text = str::from_utf8(header.as_bytes()).ok()?;
        let filled = fill(text).or_else(|| {
            let (scheme, encoded) =
                text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let credentials =
                String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
            Some(format!("{scheme} {}", BASE64_STANDARD.encode(fill(&credentials)?)))
        })?;
        HeaderValue::from_bytes(filled.as_bytes()).ok()
    }

    fn filled_pair(&self, pair: &str) -> String {
        let is_declared = |name| {
            percent_decode_str(name).decode_utf8().ok().as_deref() == self.binding.query.as_deref()
        };
        match pair.split_once('=') {
            // Some servers start another parameter at a semicolon.
            Some((name, text))
                if self.binding.query.is_some() && is_declared(name) && !text.contains(';') =>
            {
                let value = for_query(self.secret.value.expose_secret());
                format!("{name}={}", text.replace(&self.placeholder, &value))
            }
            _ => pair.to_owned(),
        }
    }
}
