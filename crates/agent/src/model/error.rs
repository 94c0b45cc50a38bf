//! What went wrong with a request, and whether to try it again. The rules are the official SDKs'.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::HeaderMap;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::{Model, ollama};

const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// How Anthropic, OpenAI, vLLM, llama.cpp and Gemini say that a prompt does not fit.
const OVERFLOWS: [&str; 8] = [
    "prompt is too long",
    "context_length_exceeded",
    "context length",
    "context window",
    "context limit",
    "context size",
    "maximum number of tokens allowed",
    "request_too_large",
];
/// Providers give these the same statuses as a refusal of the content, which may speak of
/// permission, access or a credit card too.
const ABOUT_THE_ACCOUNT: [&str; 12] = [
    "credit balance",
    "credits",
    "billing",
    "quota",
    "usage limit",
    "api key",
    "insufficient permissions",
    "caller does not have permission",
    "permission denied on resource",
    "access to model",
    "access to the model",
    "access to this model",
];

#[derive(Debug, Clone, thiserror::Error)]
pub enum ModelError {
    #[error("{0}")]
    Setup(String),
    #[error("{0}")]
    Unreachable(String),
    /// `advice` is how long the provider asks us to wait.
    #[error("{message}")]
    Passing { message: String, advice: Option<Duration> },
    #[error("{message}")]
    Rejected { status: u16, message: String },
    #[error("{0}")]
    Overflow(String),
}

impl ModelError {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Setup(_) => {
                "Set the key's variable where skillpen starts, or correct the model's entry in the settings."
            }
            Self::Unreachable(_) => "Check the base URL, and that the server is up.",
            Self::Passing { .. } => "The conversation is kept. Try again later.",
            Self::Rejected { message, .. } if message.contains("/v1/responses") => {
                "This model needs OpenAI's Responses API. Set `api = \"openai-responses\"` in its entry in the settings."
            }
            Self::Overflow(message) if message.contains("Ollama's window") => ollama::HOW_TO_RAISE,
            Self::Rejected { status: 401 | 403, .. } => "Check the key.",
            Self::Rejected { status: 200..=399 | 404 | 405, .. } => {
                "Check the model's name, its API and its base URL."
            }
            Self::Rejected { .. } => {
                "Check the account and the model's entry in the settings. The conversation is kept."
            }
            Self::Overflow(_) => {
                "Send less, or enable fewer skills and servers: `skillpen context` shows what each costs."
            }
        }
    }

    /// Whether the request's content may be the cause, so that the same would be refused again.
    pub fn is_about_content(&self) -> bool {
        match self {
            Self::Rejected { status: 400 | 403 | 422, message } => {
                !ABOUT_THE_ACCOUNT.iter().any(|words| message.to_lowercase().contains(words))
            }
            other => matches!(other, Self::Overflow(_)),
        }
    }

    /// `None` if another try is of no use.
    pub(super) fn wait(&self, retries: u32) -> Option<Duration> {
        let jitter = 1.0 - f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 1024.0;
        let backoff = Duration::from_millis(500 << retries.min(4)).mul_f64(jitter);
        match self {
            Self::Passing { advice, .. } => {
                Some(advice.unwrap_or(backoff)).filter(|wait| *wait <= LONGEST_WAIT)
            }
            // Most often the address is wrong, so the user should hear of it soon.
            Self::Unreachable(_) if retries < 2 => Some(backoff),
            _ => None,
        }
    }
}

impl Model {
    pub(super) fn unreachable(&self, error: reqwest::Error) -> ModelError {
        if !error.is_connect() {
            return self.broken(&error.without_url());
        }
        let origin = self.endpoint.origin().ascii_serialization();
        ModelError::Unreachable(format!(
            "{origin} cannot be reached: {}",
            root_cause(&error.without_url())
        ))
    }

    pub(super) fn broken(&self, error: &dyn std::error::Error) -> ModelError {
        ModelError::Passing {
            message: format!("its reply broke off: {}", root_cause(error)),
            advice: None,
        }
    }

    pub(super) fn refusal(&self, status: u16, headers: &HeaderMap, body: &str) -> ModelError {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        let what = if status < 300 {
            "it sent no event stream".to_owned()
        } else {
            format!("it answered {status}")
        };
        let (mut message, lower) =
            (format!("{what}: {}", self.words_in(body)), body.to_lowercase());
        let is_passing = match header("x-should-retry") {
            Some("true") => true,
            Some("false") => false,
            _ => matches!(status, 408 | 409 | 429 | 500..) && !lower.contains("insufficient_quota"),
        };
        if status == 413 || status != 429 && OVERFLOWS.iter().any(|words| lower.contains(words)) {
            return ModelError::Overflow(message);
        }
        if !is_passing {
            return ModelError::Rejected { status, message };
        }
        let advice =
            advice(header("retry-after-ms"), header("retry-after")).or_else(|| retry_info(body));
        if let Some(wait) = advice.filter(|wait| *wait > LONGEST_WAIT) {
            message += &format!(" (it asks for a wait of {} s)", wait.as_secs());
        }
        ModelError::Passing { message, advice }
    }

    /// The status has been sent by then, so the error's own kind must tell.
    pub(super) fn refusal_in_stream(&self, error: &Value) -> ModelError {
        let kinds = ["code", "type"].map(|key| error[key].as_str().unwrap_or_default());
        let has =
            |words: &[&str]| kinds.iter().any(|kind| words.iter().any(|word| kind.contains(word)));
        let status = match error["code"].as_u64() {
            Some(code @ 400..600) => code as u16,
            _ if has(&["rate_limit"]) => 429,
            _ if has(&["overloaded"]) => 529,
            _ if has(&["invalid", "policy", "image"]) => 400,
            _ => 500,
        };
        self.refusal(status, &HeaderMap::new(), &json!({ "error": error }).to_string())
    }

    /// Some providers repeat the key in their complaint.
    fn words_in(&self, body: &str) -> String {
        let json: Value = body.parse().unwrap_or_default();
        let places = ["/error/message", "/0/error/message", "/error", "/message", "/detail"];
        let words = places.iter().find_map(|place| json.pointer(place)?.as_str()).unwrap_or(body);
        let words = &*about_page(words).unwrap_or_else(|| words.to_owned());
        let words = match self.key.as_ref().map(ExposeSecret::expose_secret) {
            Some(key) if key.len() >= 8 => words.replace(key, "[key]"),
            _ => words.to_owned(),
        };
        words[..words.floor_char_boundary(600)].split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

/// The error that an event of a stream reports, in any of the protocols.
pub(super) fn in_event(event: &Value) -> Option<&Value> {
    let nested = [&event["error"], &event["response"]["error"]];
    nested
        .into_iter()
        .find(|error| !error.is_null())
        .or((event["type"] == "error").then_some(event))
}

/// A proxy in front of the model answers with HTML.
fn about_page(body: &str) -> Option<String> {
    let lower = body.to_ascii_lowercase();
    ["<html", "<!doctype html", "<body"].iter().find(|tag| lower.contains(**tag))?;
    let title = lower.find("<title>").and_then(|start| body[start + 7..].split('<').next());
    Some(
        title
            .map_or("a web page".into(), |title| format!("a web page called \"{}\"", title.trim())),
    )
}

/// Gemini's advice, which is in the body. Its endpoint for Chat Completions wraps that in a list.
fn retry_info(body: &str) -> Option<Duration> {
    let json: Value = body.parse().ok()?;
    let details = json.get(0).unwrap_or(&json)["error"]["details"].as_array()?;
    let delay = details.iter().find_map(|detail| detail["retryDelay"].as_str())?;
    advice(None, delay.strip_suffix('s'))
}

fn advice(milliseconds: Option<&str>, after: Option<&str>) -> Option<Duration> {
    let number = |text: Option<&str>| text?.parse::<f64>().ok();
    let until = || {
        Some(
            Timestamp::now()
                .duration_until(DateTimeParser::new().parse_timestamp(after?).ok()?)
                .as_secs_f64(),
        )
    };
    let seconds =
        number(milliseconds).map(|count| count / 1000.0).or(number(after)).or_else(until)?;
    Duration::try_from_secs_f64(seconds).ok().filter(|wait| !wait.is_zero())
}

/// The outer errors of an HTTP client say little, so this is the innermost.
pub(super) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_comes_in_milliseconds_seconds_or_as_a_date() {
        assert_eq!(advice(Some("250"), Some("9")), Some(Duration::from_millis(250)));
        assert_eq!(advice(None, Some("1.5")), Some(Duration::from_millis(1500)));
        assert!(advice(None, Some("Fri, 01 Jan 2100 00:00:00 GMT")).unwrap() > LONGEST_WAIT);
        for useless in ["-1", "0", "NaN", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"] {
            assert_eq!(advice(None, Some(useless)), None);
        }
    }
}
