//! Finds a server's authorization server (RFC 9728 and 8414), registers with it, and asks it for
//! tokens.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hyper::Request;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use hyper::http::request::Builder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillpen_mcp::read_body;
use skillpen_policy::{Error, ErrorKind, quoted};
use tokio::time::timeout;
use url::{Url, form_urlencoded};

use crate::ServerSpec;
use crate::http_client::{HttpClient, is_private};

const TIMEOUT: Duration = Duration::from_secs(30);

/// skillpen, as one issuer knows it.
#[derive(Serialize, Deserialize)]
pub(super) struct Client {
    pub id: String,
    secret: Option<String>,
    /// The secret goes in the form, and not in a header.
    posts_secret: bool,
    pub issuer: String,
    /// The issuer has promised an `iss` parameter (RFC 9207).
    pub names_issuer: bool,
    token_endpoint: String,
    pub resource: String,
}

impl Client {
    /// With the issuer's page, which has the scopes in its query.
    pub async fn find(
        http: &HttpClient,
        spec: &ServerSpec,
        secret: Option<String>,
        redirect_uri: &str,
        accepted_issuer: Option<&str>,
    ) -> Result<(Self, Url), Error> {
        let mut url = spec.address()?;
        url.set_query(None);
        url.set_fragment(None);
        let challenge = challenge_of(http, &url).await?;
        let named = parameter(&challenge, "resource_metadata").and_then(|named| named.parse().ok());
        let places = named
            .into_iter()
            .chain([url.path(), ""].map(|path| well_known(&url, "oauth-protected-resource", path)));
        let protected = first_document(http, places).await.unwrap_or_default();
        let resource = protected["resource"].as_str().unwrap_or(url.as_str());
        let covers = |resource: Url| {
            let above = format!("{}/", resource.path().trim_end_matches('/'));
            resource.origin() == url.origin() && format!("{}/", url.path()).starts_with(&above)
        };
        if !resource.parse().is_ok_and(covers) {
            let what = format!("the server asks for a token that is meant for {resource}");
            return Err(problem(what));
        }

        let origin = url.origin().ascii_serialization();
        let issuer = protected["authorization_servers"][0].as_str().unwrap_or(&origin);
        let metadata = metadata_of(http, issuer, accepted_issuer).await?;
        let endpoint = |key: &str| {
            let endpoint = metadata[key].as_str().and_then(|endpoint| endpoint.parse().ok());
            endpoint
                .filter(is_private)
                .ok_or_else(|| problem(format!("{issuer} has no https:// {key}")))
        };
        let has = |key: &str, wanted: &str| {
            metadata[key].as_array().is_some_and(|all| all.contains(&wanted.into()))
        };
        // Entra ID takes PKCE and lists no methods.
        let methods = "code_challenge_methods_supported";
        if !metadata[methods].is_null() && !has(methods, "S256") {
            return Err(problem(format!("{issuer} does not take PKCE with S256")));
        }
        let mut scopes = match (&spec.oauth.scopes[..], parameter(&challenge, "scope")) {
            ([], Some(asked)) => vec![asked.to_owned()],
            ([], None) => {
                serde_json::from_value(protected["scopes_supported"].clone()).unwrap_or_default()
            }
            (chosen, _) => chosen.to_vec(),
        };
        if !scopes.is_empty()
            && has("scopes_supported", "offline_access")
            && !scopes.join(" ").contains("offline_access")
        {
            scopes.push("offline_access".into());
        }
        let mut page: Url = endpoint("authorization_endpoint")?;
        if !scopes.is_empty() {
            page.query_pairs_mut().append_pair("scope", &scopes.join(" "));
        }

        let methods = ["none", "client_secret_basic", "client_secret_post"];
        let mut methods = methods.into_iter().skip(secret.is_some().into());
        let method = methods.find(|method| has("token_endpoint_auth_methods_supported", method));
        let registration = match &spec.oauth.client_id {
            Some(id) => json!({ "client_id": id, "client_secret": secret }),
            None => {
                let place = endpoint("registration_endpoint").map_err(|error| error.with_hint(format!("Register a client with the redirect URI {redirect_uri}, and set oauth.client_id in the server's entry.")))?;
                register(http, &place, redirect_uri, method.unwrap_or("none")).await?
            }
        };
        let text = |key: &str| registration[key].as_str().map(str::to_owned);
        let client = Self {
            id: text("client_id").ok_or_else(|| problem(format!("{issuer} gave no client id")))?,
            secret: text("client_secret"),
            posts_secret: text("token_endpoint_auth_method").as_deref().or(method)
                == Some("client_secret_post"),
            issuer: metadata["issuer"].as_str().unwrap_or_default().to_owned(),
            names_issuer: metadata["authorization_response_iss_parameter_supported"] == true,
            token_endpoint: endpoint("token_endpoint")?.into(),
            resource: resource.to_owned(),
        };
        Ok((client, page))
    }

    pub async fn fetch_tokens(
        &self,
        http: &HttpClient,
        fields: &[(&str, &str)],
    ) -> Result<Value, Error> {
        let mut request = Request::post(&self.token_endpoint)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut fields =
            [fields, &[("resource", &self.resource), ("client_id", &self.id)]].concat();
        match &self.secret {
            Some(secret) if self.posts_secret => fields.push(("client_secret", secret)),
            Some(secret) => {
                let pair = [&self.id, secret].map(|part| {
                    form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>()
                });
                let credentials = BASE64_STANDARD.encode(pair.join(":"));
                request = request.header(AUTHORIZATION, format!("Basic {credentials}"));
            }
            None => {}
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        document(http, request, form).await
    }
}

/// The `WWW-Authenticate` that a request without a token gets.
async fn challenge_of(http: &HttpClient, url: &Url) -> Result<String, Error> {
    let request = Request::post(url.as_str())
        .header(CONTENT_TYPE, "application/json")
        .header(ACCEPT, "application/json, text/event-stream")
        .body(Bytes::from_static(br#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#));
    let response = timeout(TIMEOUT, http.send(request.map_err(problem)?)).await.map_err(problem)?;
    let response = response.map_err(|fault| problem(format!("the server {fault}")))?;
    let values = response.headers().get_all(WWW_AUTHENTICATE).iter();
    Ok(values.filter_map(|value| value.to_str().ok()).collect::<Vec<_>>().join(", "))
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = [' ', ',']
        .into_iter()
        .find_map(|before| challenge.split_once(&format!("{before}{name}=")))?;
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split([',', ' ']).next(),
    }
}

async fn metadata_of(
    http: &HttpClient,
    issuer: &str,
    accepted: Option<&str>,
) -> Result<Value, Error> {
    let url = issuer.parse().ok().filter(is_private);
    let url: Url =
        url.ok_or_else(|| problem(format!("the issuer {issuer} is not an https:// URL")))?;
    let mut appended = url.clone();
    let path = url.path().trim_end_matches('/');
    appended.set_path(&format!("{path}/.well-known/openid-configuration"));
    let inserted = ["oauth-authorization-server", "openid-configuration"]
        .map(|kind| well_known(&url, kind, url.path()));
    let metadata = first_document(http, inserted.into_iter().chain([appended])).await?;
    let named = metadata["issuer"].as_str().unwrap_or_default();
    let is_named = |expected: &str| expected.trim_end_matches('/') == named.trim_end_matches('/');
    if !is_named(issuer) && !accepted.is_some_and(is_named) {
        let hint = format!(
            "Some services are set up that way, but so is a false sign-in. If both addresses belong to the service, run the command again with: --issuer {}",
            quoted(named)
        );
        return Err(problem(format!("the metadata of {issuer} is that of {}", metadata["issuer"]))
            .with_hint(hint));
    }
    Ok(metadata)
}

async fn register(
    http: &HttpClient,
    place: &Url,
    redirect_uri: &str,
    method: &str,
) -> Result<Value, Error> {
    let metadata = json!({
        "client_name": "skillpen",
        "application_type": if redirect_uri.starts_with("https:") { "web" } else { "native" },
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    });
    let request = Request::post(place.as_str()).header(CONTENT_TYPE, "application/json");
    document(http, request, metadata.to_string()).await
}

fn well_known(url: &Url, kind: &str, path: &str) -> Url {
    let mut place = url.clone();
    place.set_path(&format!("/.well-known/{kind}{}", path.trim_end_matches('/')));
    place
}

async fn first_document(
    http: &HttpClient,
    places: impl Iterator<Item = Url>,
) -> Result<Value, Error> {
    let mut first_failure = None;
    for place in places {
        match document(http, Request::get(place.as_str()), String::new()).await {
            Ok(found) => return Ok(found),
            Err(error) => drop(first_failure.get_or_insert(error)),
        }
    }
    Err(first_failure.unwrap_or_else(|| problem("there is no metadata")))
}

async fn document(http: &HttpClient, request: Builder, body: String) -> Result<Value, Error> {
    let request = request.header(ACCEPT, "application/json").body(body.into()).map_err(problem)?;
    let place = request.uri().to_string();
    let fetching = async {
        let (head, body) = http.send(request).await?.into_parts();
        Ok::<_, skillpen_mcp::Fault>((head.status, read_body(body, 1 << 20).await?))
    };
    let fetched = timeout(TIMEOUT, fetching).await.unwrap_or(Err(skillpen_mcp::Fault::TimedOut));
    let (status, body) = fetched.map_err(|fault| problem(format!("{place} {fault}")))?;
    match serde_json::from_slice::<Value>(&body) {
        Ok(found) if status.is_success() && found.is_object() => Ok(found),
        _ if status.is_success() => {
            Err(problem(format!("{place} did not answer with a JSON object")))
        }
        _ => {
            let reason = String::from_utf8_lossy(&body[..body.len().min(300)]);
            Err(problem(format!("{place} answered {status}: {}", reason.trim())))
        }
    }
}

pub(super) fn problem(what: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::ServerUnavailable,
        format!("the sign-in failed: {what}"),
        "docs/servers.md says what a server and its issuer must offer.",
    )
}
