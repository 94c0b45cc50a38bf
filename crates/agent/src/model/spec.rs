//! A model's entry in the settings, and what stands in for one on the command line.

use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::{Host, Url};

use super::ModelError;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelSpec {
    /// This is the protocol, which is `"anthropic"`, `"openai-responses"` or `"openai"` for Chat
    /// Completions. The key is required.
    pub(super) api: Api,
    /// Requests go to this address, and redirects are not followed. The default is Anthropic's or
    /// OpenAI's own address, according to `api`.
    base_url: Option<String>,
    /// This is what the provider calls the model. The key is required.
    pub(super) name: String,
    /// This variable holds the API key. By default skillpen reads a known provider's usual variable
    /// for that provider's own address, and sends no key to any other.
    api_key_env: Option<String>,
    /// The model's context window holds this many tokens. The default is 200000 for `anthropic` and
    /// 128000 otherwise, and skillpen lowers it when the provider refuses a request as too long.
    pub(super) context_tokens: Option<u64>,
    /// One reply may have this many tokens. The default is 16384 for `anthropic`, and otherwise the
    /// provider decides.
    pub(super) max_output_tokens: Option<u64>,
    /// The model is asked for this effort, such as `"low"` or `"high"`, which with `anthropic` also
    /// turns on adaptive thinking. By default none is sent.
    pub(super) reasoning_effort: Option<String>,
    /// If this is true, the images in tool results are sent to the model. By default it is true
    /// only at the addresses of Anthropic, OpenAI and Gemini.
    images: Option<bool>,
    /// A failed request is retried up to this many times. The default is 5.
    pub(super) retries: Option<u32>,
    /// The model may stay silent for this many seconds. The default is 600.
    pub(super) timeout_seconds: Option<u32>,
    /// These fields are added to each request or replace its own, as in `{ temperature = 0 }`.
    /// There are none by default.
    #[serde(default)]
    pub(super) body: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Api {
    Anthropic,
    #[default]
    OpenAi,
    #[serde(rename = "openai-responses")]
    Responses,
}

struct Provider {
    name: &'static str,
    api: Api,
    base_url: &'static str,
    /// Its models' names start with this.
    family: Option<&'static str>,
    takes_images: bool,
}

const PROVIDERS: [Provider; 5] = [
    Provider {
        name: "openai",
        api: Api::OpenAi,
        base_url: "https://api.openai.com/v1",
        family: None,
        takes_images: true,
    },
    Provider {
        name: "anthropic",
        api: Api::Anthropic,
        base_url: "https://api.anthropic.com",
        family: Some("claude"),
        takes_images: true,
    },
    Provider {
        name: "gemini",
        api: Api::OpenAi,
        base_url: "https://generativelanguage.googleapis.com/v1beta/openai",
        family: Some("gemini"),
        takes_images: true,
    },
    Provider {
        name: "openrouter",
        api: Api::OpenAi,
        base_url: "https://openrouter.ai/api/v1",
        family: None,
        takes_images: false,
    },
    Provider {
        name: "ollama",
        api: Api::OpenAi,
        base_url: "http://127.0.0.1:11434/v1",
        family: None,
        takes_images: false,
    },
];

impl Provider {
    fn variable(&self, suffix: &str) -> String {
        format!("{}_{suffix}", self.name.to_uppercase())
    }

    fn is_set_up(&self) -> bool {
        ["API_KEY", "AUTH_TOKEN", "BASE_URL"]
            .iter()
            .any(|suffix| variable(&self.variable(suffix)).is_some())
    }
}

/// With the name that it knows the model by.
fn implied_provider(given: &str) -> Option<(&'static Provider, &str)> {
    let called = |name: &str| PROVIDERS.iter().find(|provider| provider.name == name);
    let named = given.split_once('/').and_then(|(provider, name)| Some((called(provider)?, name)));
    let kin = PROVIDERS.iter().find(|it| it.family.is_some_and(|family| given.starts_with(family)));
    let is_openai = ["gpt-", "o1", "o3", "o4"].iter().any(|family| given.starts_with(family));
    named.or(kin.or(is_openai.then_some(&PROVIDERS[0])).map(|provider| (provider, given)))
}

fn guessed_provider() -> &'static Provider {
    PROVIDERS.iter().find(|provider| provider.is_set_up()).unwrap_or(&PROVIDERS[0])
}

impl ModelSpec {
    /// Says which provider [`Self::from_environment`] takes, if the name leaves that open.
    pub fn guess_notice(given: &str) -> Option<String> {
        implied_provider(given).is_none().then(|| {
            let provider = guessed_provider().name;
            format!("The name `{given}` implies no provider, so {provider} is used. To choose one, write PROVIDER/{given}.")
        })
    }

    /// From `PROVIDER/NAME` or a bare name, and the provider's usual variables.
    pub fn from_environment(given: &str) -> Self {
        let (provider, name) =
            implied_provider(given).unwrap_or_else(|| (guessed_provider(), given));
        let base_url = variable(&provider.variable("BASE_URL"));
        Self::at(provider, name, base_url.unwrap_or(provider.base_url.into()))
    }

    fn at(provider: &Provider, name: &str, base_url: String) -> Self {
        let keys = ["API_KEY", "AUTH_TOKEN"].map(|suffix| provider.variable(suffix));
        // Most of the servers that stand in for OpenAI have only Chat Completions.
        let owner = Url::parse(&base_url).ok().and_then(|url| provider_at(&url));
        let is_at_openai =
            provider.api == Api::OpenAi && owner.is_some_and(|it| it.name == "openai");
        Self {
            api: if is_at_openai { Api::Responses } else { provider.api },
            base_url: Some(base_url),
            name: name.to_owned(),
            api_key_env: keys.iter().find(|key| variable(key).is_some()).or(keys.first()).cloned(),
            ..Self::default()
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn check(&self) -> Result<(), String> {
        let is_a_name = |name: &String| {
            name.len() < 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        if self.name.trim().is_empty() {
            return Err("`name` is what the provider calls the model, and cannot be empty".into());
        }
        if !self.api_key_env.as_ref().is_none_or(is_a_name) {
            return Err(
                "`api_key_env` is the name of a variable, such as OPENAI_API_KEY, and not the key"
                    .into(),
            );
        }
        if self.context_tokens.is_some_and(|tokens| tokens < 1024) {
            return Err(
                "`context_tokens` is the model's window in tokens, and at least 1024".into()
            );
        }
        if self.max_output_tokens == Some(0) || self.timeout_seconds == Some(0) {
            return Err("`max_output_tokens` and `timeout_seconds` must be above 0".into());
        }
        self.endpoint().map(drop)
    }

    /// People write the base with and without `/v1`, or paste the whole endpoint.
    pub(super) fn endpoint(&self) -> Result<Url, String> {
        let official = PROVIDERS[usize::from(self.api == Api::Anthropic)].base_url;
        let url = Url::parse(self.base_url.as_deref().unwrap_or(official).trim()).ok();
        let url =
            url.filter(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none());
        let mut url =
            url.ok_or("the base URL starts with https:// or http://, and holds no password")?;
        let base = url.path().trim_end_matches('/');
        let path = match self.api {
            Api::Anthropic => format!(
                "{}/v1/messages",
                base.trim_end_matches("/messages").trim_end_matches("/v1")
            ),
            api => {
                let base =
                    base.trim_end_matches("/chat/completions").trim_end_matches("/responses");
                let route = if api == Api::Responses { "responses" } else { "chat/completions" };
                format!("{}/{route}", if base.is_empty() { "/v1" } else { base })
            }
        };
        url.set_path(&path);
        Ok(url)
    }

    /// A provider's usual variable goes to that provider alone, unless the entry names it.
    pub(super) fn key(&self, endpoint: &Url) -> Result<Option<SecretString>, ModelError> {
        let usual = || Some(provider_at(endpoint)?.variable("API_KEY"));
        let Some(name) = self.api_key_env.clone().or_else(usual) else { return Ok(None) };
        match variable(&name) {
            Some(key) if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(key.into())),
            Some(_) => Err(ModelError::Setup(format!(
                "{name} holds a space or a character that no key has"
            ))),
            None if is_local(endpoint) => Ok(None),
            None => Err(ModelError::Setup(format!("{name} is not set"))),
        }
    }

    pub(super) fn window(&self) -> u64 {
        self.context_tokens.unwrap_or(if self.api == Api::Anthropic { 200_000 } else { 128_000 })
    }

    pub(super) fn is_hosted(&self, endpoint: &Url) -> bool {
        provider_at(endpoint).is_some_and(|provider| provider.name != "ollama")
    }

    /// A server that takes none would refuse every later request too.
    pub(super) fn takes_images(&self, endpoint: &Url) -> bool {
        self.images
            .unwrap_or_else(|| provider_at(endpoint).is_some_and(|provider| provider.takes_images))
    }
}

fn provider_at(endpoint: &Url) -> Option<&'static Provider> {
    PROVIDERS.iter().find(|provider| {
        Url::parse(provider.base_url).is_ok_and(|base| base.origin() == endpoint.origin())
    })
}

pub(super) fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_may_be_written_in_any_of_the_usual_ways() {
        let endpoint = |api, base: &str| {
            ModelSpec { api, base_url: Some(base.into()), ..ModelSpec::default() }
                .endpoint()
                .map(String::from)
        };
        for base in ["http://h", "http://h/", " http://h/v1/", "http://h/v1/chat/completions"] {
            assert_eq!(endpoint(Api::OpenAi, base).unwrap(), "http://h/v1/chat/completions");
        }
        for base in ["http://h/a", "http://h/a/v1", "http://h/a/v1/messages/"] {
            assert_eq!(endpoint(Api::Anthropic, base).unwrap(), "http://h/a/v1/messages");
        }
        assert_eq!(
            endpoint(Api::OpenAi, "https://h/d?v=1").unwrap(),
            "https://h/d/chat/completions?v=1"
        );
        for base in ["http://h", "http://h/v1/chat/completions", "http://h/v1/responses"] {
            assert_eq!(endpoint(Api::Responses, base).unwrap(), "http://h/v1/responses");
        }
        assert!(endpoint(Api::OpenAi, "localhost:8080").is_err());
    }

    #[test]
    fn a_model_that_is_named_at_openais_own_address_gets_the_responses_api() {
        let at =
            |name, base: &str| ModelSpec::at(&PROVIDERS[0], name, base.into()).endpoint().unwrap();
        assert_eq!(
            at("gpt-6", PROVIDERS[0].base_url).as_str(),
            "https://api.openai.com/v1/responses"
        );
        assert_eq!(at("gpt-6", "http://localhost:1/v1").path(), "/v1/chat/completions");
    }
}
