//! A modern request repeats parts of its body in headers, for the sake of proxies. The two must
//! agree, or a proxy's rules would be about another request than the one that runs.

use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::era::VERSION_KEY;
use crate::{Client, Object, RpcError};

pub(super) const VERSION: &str = "mcp-protocol-version";
pub(super) const SESSION: &str = "mcp-session-id";

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

pub(super) fn check_modern(
    headers: &HeaderMap,
    method: &str,
    params: &Object,
) -> Result<(), RpcError> {
    if let Some(version) = params.meta().get::<String>(VERSION_KEY) {
        expect(headers, VERSION, &version)?;
    }
    Client::of_modern(params)?;
    expect(headers, "mcp-method", method)?;
    let name = match method {
        "tools/call" | "prompts/get" => params.get::<String>("name"),
        "resources/read" => params.get("uri"),
        _ => None,
    };
    name.map_or(Ok(()), |name| expect(headers, "mcp-name", &name))
}

fn expect(headers: &HeaderMap, name: &str, in_body: &str) -> Result<(), RpcError> {
    let sent = text(headers, name).and_then(|value| {
        match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
            Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
            None => Some(value.into()),
        }
    });
    if sent.as_deref() == Some(in_body.as_bytes()) && headers.get_all(name).iter().count() == 1 {
        return Ok(());
    }
    Err(RpcError::new(
        RpcError::HEADER_MISMATCH,
        format!("the header {name} is absent, or differs from the body"),
    ))
}
