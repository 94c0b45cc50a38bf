//! JSON-RPC messages and errors.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Object;

pub type Raw = Box<RawValue>;

#[derive(Debug, Clone)]
pub enum Message {
    Request { id: Raw, method: String, params: Object },
    Notification { method: String, params: Object },
    Response { id: Raw, outcome: Result<Raw, RpcError> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Raw>,
}

pub fn raw(value: &(impl Serialize + ?Sized)) -> Raw {
    serde_json::value::to_raw_value(value).expect("our maps have only strings for keys")
}

pub(crate) fn is_id(json: &RawValue) -> bool {
    json.get().starts_with(|first: char| first == '"' || first == '-' || first.is_ascii_digit())
}

impl RpcError {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const NO_METHOD: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    /// In the legacy era. The modern one says `INVALID_PARAMS`.
    pub const NO_RESOURCE: i64 = -32002;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;

    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn with(self, data: &impl Serialize) -> Self {
        Self { data: Some(raw(data)), ..self }
    }

    pub fn no_method(method: &str) -> Self {
        Self::new(Self::NO_METHOD, format!("there is no method `{method}`"))
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }
}

impl Message {
    /// The error is the answer to send.
    pub fn parse(bytes: &[u8]) -> Result<Self, Box<Self>> {
        let refusal = |id: Option<Raw>, code, message: &str| {
            Box::new(Self::failure(id, RpcError::new(code, message)))
        };
        let bytes = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes);
        let mut fields: Object =
            serde_json::from_slice(bytes).map_err(|error| match error.is_data() {
                true => refusal(
                    None,
                    RpcError::INVALID_REQUEST,
                    "a message is one JSON object; batches are not taken",
                ),
                false => {
                    refusal(None, RpcError::PARSE, &format!("the message is not JSON: {error}"))
                }
            })?;
        let has_id = fields.raw("id").is_some();
        let id = fields.take("id").filter(|id| is_id(id));
        let invalid = |id, message| refusal(id, RpcError::INVALID_REQUEST, message);
        if fields.get::<String>("jsonrpc").as_deref() != Some("2.0") {
            return Err(invalid(id, "`jsonrpc` must be \"2.0\""));
        }
        let Some(method) = fields.get::<String>("method") else {
            let outcome = fields.get("error").map(Err).or_else(|| fields.take("result").map(Ok));
            // It still ends its call. A refusal would pass for the answer to a request of that id.
            let malformed = || {
                let error = RpcError::new(RpcError::INTERNAL, "the answer is a malformed error");
                Some(Err(RpcError {
                    data: Some(fields.take("error").filter(|_| has_id)?),
                    ..error
                }))
            };
            let Some(outcome) = outcome.or_else(malformed) else {
                return Err(invalid(id, "a message needs a method, a result or an error"));
            };
            return Ok(Self::Response { id: id.unwrap_or_default(), outcome });
        };
        let params = fields
            .take("params")
            .filter(|params| params.get() != "null")
            .map_or(Some(Object::default()), |params| Object::parse(&params));
        match (id, params) {
            (id, None) => Err(refusal(id, RpcError::INVALID_PARAMS, "`params` must be an object")),
            (Some(id), Some(params)) => Ok(Self::Request { id, method, params }),
            (None, _) if has_id => Err(invalid(None, "an id is a string or a number")),
            (None, Some(params)) => Ok(Self::Notification { method, params }),
        }
    }

    pub fn failure(id: Option<Raw>, error: RpcError) -> Self {
        Self::Response { id: id.unwrap_or_default(), outcome: Err(error) }
    }

    /// On one line, as stdio and event streams need it.
    pub fn to_line(&self) -> String {
        let line = self.to_string();
        // In JSON, a raw line break can only be spacing.
        if line.contains(['\n', '\r']) { line.replace(['\n', '\r'], " ") } else { line }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"{"jsonrpc":"2.0","#)?;
        match self {
            Self::Request { id, method, params } => write!(
                formatter,
                r#""id":{id},"method":{},"params":{}}}"#,
                raw(method),
                raw(params)
            ),
            Self::Notification { method, params } => {
                write!(formatter, r#""method":{},"params":{}}}"#, raw(method), raw(params))
            }
            Self::Response { id, outcome: Ok(result) } => {
                write!(formatter, r#""id":{id},"result":{result}}}"#)
            }
            Self::Response { id, outcome: Err(error) } => {
                write!(formatter, r#""id":{id},"error":{}}}"#, raw(error))
            }
        }
    }
}
