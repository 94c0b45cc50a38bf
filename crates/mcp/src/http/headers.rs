//! A modern request repeats parts of its body in headers, for the sake of proxies. The two must
//! agree, or a proxy's rules would be about another request than the one that runs.

use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::era::VERSION_KEY;
use crate::mirrored::Mirrored;
use crate::{Client, Handler, Object, RpcError};

pub(crate) const VERSION: &str = "mcp-protocol-version";
pub(crate) const SESSION: &str = "mcp-session-id";

pub(crate) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

pub(super) fn check_modern(
    handler: &dyn Handler,
    headers: &HeaderMap,
    method: &str,
    params: &Object,
) -> Result<(), RpcError> {
    if let Some(version) = params.meta().get::<String>(VERSION_KEY) {
        expect(headers, VERSION, &version)?;
    }
    Client::of_modern(params)?;
    expect(headers, "mcp-method", method)?;
    let Some(name) = name_in(method, params) else { return Ok(()) };
    expect(headers, "mcp-name", &name)?;
    let tool = (method == "tools/call").then(|| handler.definition(&name)).flatten();
    tool.iter().flat_map(Mirrored::all_of).try_for_each(|mirrored| match mirrored.value(params) {
        None if !headers.contains_key(&mirrored.header) => Ok(()),
        value => expect(headers, &mirrored.header, &value.unwrap_or_default()),
    })
}

/// What `Mcp-Name` repeats.
pub(crate) fn name_in(method: &str, params: &Object) -> Option<String> {
    match method {
        "tools/call" | "prompts/get" => params.get("name"),
        "resources/read" => params.get("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => params.get("taskId"),
        _ => None,
    }
}

/// The text as a header can hold it.
pub(crate) fn wrapped(text: &str) -> String {
    let is_fit = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !text.starts_with("=?base64?");
    if is_fit { text.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) }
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
