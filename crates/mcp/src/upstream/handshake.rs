//! Finds a server's era, and opens the conversation in it.

use std::pin::pin;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Fault, Upstream, notification, object};
use crate::era::{LEGACY, MODERN, SERVER_KEY};
use crate::{Era, Raw};

/// Some legacy servers ignore what they do not know. A slow modern one may still answer later.
const SILENCE: Duration = Duration::from_secs(1);

/// What a server says of itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Introduction {
    pub version: String,
    pub info: Value,
    pub capabilities: Value,
    pub instructions: Option<String>,
}

/// Whatever any caller might offer. Each question is then judged against the one who called.
pub(super) fn capabilities() -> Value {
    json!({ "sampling": {}, "elicitation": { "form": {}, "url": {} }, "roots": {} })
}

impl Upstream {
    pub(super) async fn handshake(&mut self, is_legacy: bool) -> Result<(), Fault> {
        self.introduction = if is_legacy { self.initialize().await? } else { self.probe().await? };
        let offers = &self.introduction.capabilities;
        if self.era() == Era::Legacy {
            self.multiplexer.post(notification("notifications/initialized", &json!({})));
            if offers["logging"].is_object() {
                // Each caller's own level is applied here.
                self.multiplexer.tell("logging/setLevel", object(&json!({ "level": "debug" })));
            }
            return Ok(());
        }
        let changing = ["tools", "prompts", "resources"].into_iter();
        let changing: serde_json::Map<_, _> = changing
            .filter(|list| offers[list]["listChanged"] == true)
            .map(|list| (format!("{list}ListChanged"), true.into()))
            .collect();
        if !changing.is_empty() {
            let exchange = self.listen(changing.into()).await?;
            self.listening.lock().insert(None, exchange);
        }
        Ok(())
    }

    async fn probe(&self) -> Result<Introduction, Fault> {
        let mut discovery = pin!(self.discover());
        match timeout(SILENCE, &mut discovery).await {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => return self.initialize().await,
            Err(_) => {}
        }
        let mut handshake = pin!(self.initialize());
        tokio::select! {
            biased;
            found = &mut discovery => match found {
                Some(found) => Ok(found),
                None => handshake.await,
            },
            shaken = &mut handshake => match shaken {
                Err(fault) => timeout(SILENCE, discovery).await.ok().flatten().ok_or(fault),
                shaken => shaken,
            },
        }
    }

    async fn discover(&self) -> Option<Introduction> {
        let found =
            parsed(&self.request_in(Era::Modern, "server/discover", &json!({})).await.ok()?);
        let is_served = found["supportedVersions"].as_array()?.contains(&MODERN.into());
        is_served.then(|| introduction(MODERN, &found["_meta"][SERVER_KEY], &found))
    }

    async fn initialize(&self) -> Result<Introduction, Fault> {
        let mut capabilities = capabilities();
        capabilities["roots"]["listChanged"] = true.into();
        let params = json!({ "protocolVersion": LEGACY[0], "capabilities": capabilities, "clientInfo": self.info });
        let found = parsed(&self.request_in(Era::Legacy, "initialize", &params).await?);
        let version = &found["protocolVersion"];
        let known = LEGACY.into_iter().find(|known| version == known).ok_or_else(|| {
            Fault::Other(format!("speaks the protocol version {version}, which is not known here"))
        })?;
        let _ = self.multiplexer.legacy_version.set(known);
        Ok(introduction(known, &found["serverInfo"], &found))
    }
}

fn parsed(result: &Raw) -> Value {
    serde_json::from_str(result.get()).unwrap_or_default()
}

fn introduction(version: &str, info: &Value, result: &Value) -> Introduction {
    Introduction {
        version: version.to_owned(),
        info: info.clone(),
        capabilities: result["capabilities"].as_object().cloned().unwrap_or_default().into(),
        instructions: result["instructions"].as_str().map(str::to_owned),
    }
}
