//! A legacy client opens with `initialize`. A modern one says who it is in every request.

use serde_json::{Value, json};

use crate::{Object, Raw, RpcError, raw};

pub(crate) const MODERN: &str = "2026-07-28";
/// Newest first.
pub(crate) const LEGACY: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
pub(crate) const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const INFO_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub(crate) const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub(crate) const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub(crate) const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

/// Least severe first.
pub(crate) const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

const CACHEABLE: [&str; 8] = [
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "skills/list",
    "skills/get",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Era {
    Legacy,
    Modern,
}

#[derive(Debug, Clone)]
pub struct Client {
    pub era: Era,
    pub version: &'static str,
    pub capabilities: Value,
    pub info: Value,
}

impl Client {
    pub(crate) fn of_initialize(params: &Object) -> Self {
        let wanted: String = params.get("protocolVersion").unwrap_or_default();
        Self {
            era: Era::Legacy,
            version: LEGACY.into_iter().find(|version| *version == wanted).unwrap_or(LEGACY[0]),
            capabilities: params.get("capabilities").unwrap_or_default(),
            info: params.get("clientInfo").unwrap_or_default(),
        }
    }

    /// A legacy client that has not said who it is.
    pub(crate) fn unknown(version: Option<&str>) -> Self {
        let version = LEGACY.into_iter().find(|known| Some(*known) == version).unwrap_or(LEGACY[2]);
        Self { era: Era::Legacy, version, capabilities: Value::Null, info: Value::Null }
    }

    pub(crate) fn of_modern(params: &Object) -> Result<Self, RpcError> {
        let meta = params.meta();
        let missing = |key| RpcError::invalid_params(format!("`_meta` lacks {key}"));
        let version: String = meta.get(VERSION_KEY).ok_or_else(|| missing(VERSION_KEY))?;
        if version != MODERN {
            return Err(unsupported(&version));
        }
        let capabilities = meta
            .get(CAPABILITIES_KEY)
            .filter(Value::is_object)
            .ok_or_else(|| missing(CAPABILITIES_KEY))?;
        Ok(Self {
            era: Era::Modern,
            version: MODERN,
            capabilities,
            info: meta.get(INFO_KEY).unwrap_or_default(),
        })
    }

    /// Whether it can show a person a form.
    pub fn takes_forms(&self) -> bool {
        self.capabilities["elicitation"]
            .as_object()
            .is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url"))
    }

    /// What it would have to declare before it may be asked this, as a capabilities object.
    pub fn lacks(&self, method: &str, params: &Object) -> Option<Value> {
        let has = |pointer| self.capabilities.pointer(pointer).is_some_and(Value::is_object);
        let (is_able, needed) = match method {
            "elicitation/create" if params.get::<String>("mode").as_deref() == Some("url") => {
                (has("/elicitation/url"), json!({ "elicitation": { "url": {} } }))
            }
            "elicitation/create" => (self.takes_forms(), json!({ "elicitation": {} })),
            "sampling/createMessage" => (has("/sampling"), json!({ "sampling": {} })),
            "roots/list" => (has("/roots"), json!({ "roots": {} })),
            _ => (false, json!({})),
        };
        (!is_able).then_some(needed)
    }

    /// Whether it knows the content type `resource_link`.
    pub fn takes_links(&self) -> bool {
        self.version >= "2025-06-18"
    }
}

pub(crate) fn is_modern(method: &str, params: &Object) -> bool {
    method == "server/discover"
        || method != "initialize" && params.meta().raw(VERSION_KEY).is_some()
}

/// Whether a log notification is at least as severe as `least`.
pub(crate) fn is_severe(log: &Object, least: &str) -> bool {
    let rank = |level: &str| LOG_LEVELS.iter().position(|known| *known == level);
    rank(&log.get::<String>("level").unwrap_or_default()) >= rank(least)
}

pub(crate) fn supported() -> Vec<&'static str> {
    [MODERN].into_iter().chain(LEGACY).collect()
}

pub(crate) fn unsupported(version: &str) -> RpcError {
    RpcError::new(RpcError::UNSUPPORTED_VERSION, "that protocol version is not served")
        .with(&json!({ "supported": supported(), "requested": version }))
}

/// Adds what every result of its kind must have. Ours depend on the caller, so they are private.
pub(crate) fn complete(era: Era, method: &str, result: Raw, server: &Value) -> Raw {
    let is_due = era == Era::Modern || method.starts_with("skills/");
    let Some(mut fields) = is_due.then(|| Object::parse(&result)).flatten() else { return result };
    fields.set_if_absent("resultType", "complete");
    if CACHEABLE.contains(&method)
        && fields.get::<String>("resultType").as_deref() == Some("complete")
    {
        fields.set_if_absent("ttlMs", &0);
        fields.set("cacheScope", "private");
    }
    if era == Era::Modern {
        fields.set_meta(SERVER_KEY, server);
    }
    raw(&fields)
}
