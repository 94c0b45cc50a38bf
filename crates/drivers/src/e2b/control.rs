//! The provider's control plane, by the routes that every version of it has.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillpen_sandbox::SandboxError;

use super::settings::{Address, E2bSettings};
use crate::Owner;

/// A sandbox whose skillpen has died lives this much longer.
pub(super) const LEASE: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// For work that nobody should wait long for.
const TIDYING: Duration = Duration::from_secs(5);
const LONGEST_ANSWER: usize = 4 << 20;
const LONGEST_REASON: usize = 300;
pub(super) const NOT_YET: [u16; 3] = [429, 502, 503];

pub(super) struct Provider {
    pub client: Client,
    pub address: Address,
    pub patience: Duration,
    owner: Owner,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SandboxAccess {
    #[serde(rename = "sandboxID")]
    pub id: String,
    pub envd_access_token: Option<String>,
    pub traffic_access_token: Option<String>,
    pub domain: Option<String>,
    metadata: Option<HashMap<String, String>>,
}

#[derive(Debug)]
pub(super) struct Refusal {
    pub status: Option<StatusCode>,
    pub message: String,
}

impl Provider {
    pub fn new(
        address: Address,
        settings: &E2bSettings,
        owner: Owner,
    ) -> Result<Self, SandboxError> {
        let patience = Duration::from_secs(settings.request_seconds.max(1).into());
        // A redirect would take the key along.
        let client = Client::builder()
            .user_agent("skillpen")
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(patience);
        let client = client.build().map_err(|error| Refusal::from(error).of("be reached"))?;
        Ok(Self { client, address, patience, owner })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.address.api));
        self.address
            .key
            .iter()
            .fold(request, |request, key| request.header("X-API-KEY", key.expose_secret()))
    }

    async fn post(&self, path: &str, body: Value, passing: &[u16]) -> Result<Response, Refusal> {
        persist(self.patience, passing, || {
            self.request(Method::POST, path).json(&body).timeout(self.patience)
        })
        .await
    }

    pub async fn create(&self) -> Result<SandboxAccess, SandboxError> {
        let payload = json!({
            "templateID": self.address.template,
            "timeout": LEASE.as_secs(),
            "metadata": self.owner.labels(),
            "secure": true,
            "allow_internet_access": false,
            "network": { "denyOut": ["0.0.0.0/0"] },
        });
        let creating = async {
            parsed::<SandboxAccess>(self.post("/sandboxes", payload, &NOT_YET).await?).await
        };
        let access = creating.await.map_err(|refusal| refusal.of("make a sandbox"))?;
        if access.id.is_empty()
            || !access.id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Err(Refusal { status: None, message: "its id is malformed".into() }
                .of("make a sandbox"));
        }
        Ok(access)
    }

    /// Whether the provider says that it has left the network open.
    pub async fn is_open(&self, id: &str) -> Result<bool, Refusal> {
        let asking =
            || self.request(Method::GET, &format!("/sandboxes/{id}")).timeout(self.patience);
        let detail: Value = parsed(persist(self.patience, &NOT_YET, asking).await?).await?;
        Ok(detail["allowInternetAccess"] == true)
    }

    pub async fn renew(&self, id: &str) {
        let body = json!({ "timeout": LEASE.as_secs() });
        let _ = self.post(&format!("/sandboxes/{id}/timeout"), body, &NOT_YET).await;
    }

    /// Whatever it answers, and it is 409 if a pause is under way, the sandbox may now be paused.
    pub async fn pause(&self, id: &str) {
        let _ = self.post(&format!("/sandboxes/{id}/pause"), json!({}), &[]).await;
    }

    /// It answers 409 while the pause is still under way.
    pub async fn resume(&self, id: &str) -> Result<SandboxAccess, Refusal> {
        let (path, passing) = (format!("/sandboxes/{id}/connect"), [&NOT_YET[..], &[409]].concat());
        parsed(self.post(&path, json!({ "timeout": LEASE.as_secs() }), &passing).await?).await
    }

    pub async fn delete(&self, id: &str) {
        let deleting =
            || self.request(Method::DELETE, &format!("/sandboxes/{id}")).timeout(TIDYING);
        match persist(TIDYING, &[409, 429], deleting).await {
            Err(refusal) if refusal.status != Some(StatusCode::NOT_FOUND) => {
                tracing::warn!(
                    sandbox = id,
                    reason = refusal.message,
                    "the provider did not delete a sandbox, which will expire"
                )
            }
            _ => {}
        }
    }

    /// A paused sandbox has no lease that could run out.
    pub async fn sweep(&self) {
        let filter = [("metadata", format!("{}={}", Owner::LABEL, self.owner.0))];
        let asking = || self.request(Method::GET, "/v2/sandboxes").query(&filter).timeout(TIDYING);
        let listed = async {
            parsed::<Vec<SandboxAccess>>(persist(Duration::ZERO, &[], asking).await?).await
        };
        for sandbox in listed.await.unwrap_or_default() {
            if sandbox.metadata.is_some_and(|labels| self.owner.has_left(&labels)) {
                self.delete(&sandbox.id).await;
            }
        }
    }
}

/// Asks again, ever more slowly, while the status is one of those that are `passing`.
pub(super) async fn persist(
    patience: Duration,
    passing: &[u16],
    request: impl Fn() -> RequestBuilder,
) -> Result<Response, Refusal> {
    let (deadline, mut pause) = (Instant::now() + patience, FIRST_PAUSE);
    loop {
        let response = request().send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let advised = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|seconds| seconds.to_str().ok()?.parse::<u16>().ok());
        let wait = advised.map_or(pause, |seconds| pause.max(Duration::from_secs(seconds.into())));
        if !passing.contains(&status.as_u16()) || Instant::now() + wait > deadline {
            let body = body_of(response).await.unwrap_or_default();
            let said = serde_json::from_slice::<Value>(&body)
                .ok()
                .and_then(|body| Some(body["message"].as_str()?.to_owned()));
            let said = said.unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned());
            let said =
                said[..said.floor_char_boundary(LONGEST_REASON)].replace(char::is_control, " ");
            return Err(Refusal {
                status: Some(status),
                message: format!("{status}: {}", said.trim()),
            });
        }
        tokio::time::sleep(wait).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn body_of(mut response: Response) -> Result<Vec<u8>, Refusal> {
    let mut body = Vec::new();
    while body.len() < LONGEST_ANSWER
        && let Some(piece) = response.chunk().await?
    {
        body.extend_from_slice(&piece);
    }
    Ok(body)
}

async fn parsed<T: DeserializeOwned>(response: Response) -> Result<T, Refusal> {
    serde_json::from_slice(&body_of(response).await?).map_err(|error| Refusal {
        status: None,
        message: format!("its answer is malformed: {error}"),
    })
}

impl From<reqwest::Error> for Refusal {
    fn from(error: reqwest::Error) -> Self {
        Self { status: None, message: crate::causes(&error) }
    }
}

impl Refusal {
    pub fn of(self, what: &str) -> SandboxError {
        let hint = match self.status.map(|status| status.as_u16()) {
            Some(401 | 403) => "Check the API key.",
            Some(400 | 404) => "Check the template's name, and the provider's URL.",
            _ => "Check that the provider is up, and its url and proxy in [sandbox.e2b].",
        };
        SandboxError::unavailable(
            format!("the sandbox provider could not {what}: {}", self.message),
            hint,
        )
    }
}
