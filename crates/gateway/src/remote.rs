//! Requests to a remote server, with its headers and the token of its sign-in.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use skillpen_egress::Mask;
use skillpen_mcp::{Fault, HttpBody, HttpSender};
use skillpen_policy::{Error, ErrorKind, Variable};
use url::Url;

use crate::http_client::{HttpClient, is_private};
use crate::{Server, Servers};

pub(crate) struct Remote {
    pub url: Url,
    http: HttpClient,
    headers: HeaderMap,
    servers: Weak<Servers>,
    server: Server,
    /// The access token of a sign-in.
    token: Mutex<Option<String>>,
}

impl Servers {
    pub(crate) async fn remote_for(self: &Arc<Self>, server: &Server) -> Result<Remote, Error> {
        let (entry, secrets) = (&server.spec, self.secrets_for(server).await?);
        let token = self.access_token(server, None).await?;
        if !is_private(&entry.address()?) && (!secrets.is_empty() || token.is_some()) {
            return Err(Error::denied(
                format!("the secrets of `{}` would cross the network in the clear", server.name),
                "Use an https:// URL.",
            ));
        }
        let is_bare_token = secrets.iter().any(|secret| {
            secret.variable.eq_ignore_ascii_case("authorization")
                && !secret.value.expose_secret().trim().contains(' ')
        });
        let http =
            HttpClient::new(self.runner.workloads.egress(self.network_of(server)?, secrets)?);
        let mut values = entry.grant().plain_variables();
        values.extend(http.egress().secret_variables());
        let mut headers = HeaderMap::new();
        for (name, written) in &entry.headers {
            let name_sent = HeaderName::try_from(name).map_err(Error::internal)?;
            let text = match (written, values.get(name).map_or("", |value| value.trim())) {
                (Variable::Plain(text), _) => entry.expand(text, &values),
                (_, secret) if is_bare_token && name_sent == AUTHORIZATION => {
                    format!("Bearer {secret}")
                }
                (_, secret) => secret.to_owned(),
            };
            let value = HeaderValue::try_from(text.trim()).map_err(|_| {
                Error::invalid(
                    format!("the header {name} has a line break or a control character"),
                    "Remove it.",
                )
            })?;
            headers.insert(name_sent, value);
        }
        let url =
            Url::parse(entry.expand(entry.url.as_deref().unwrap_or_default(), &values).trim());
        let hint = "Check the values of the variables in the server's `url`.";
        let url = url.map_err(|error| {
            Error::caused(ErrorKind::InvalidRequest, error, hint)
                .context(format!("the URL of `{}` is not valid", server.name))
        })?;
        let (servers, token) = (Arc::downgrade(self), Mutex::new(token));
        Ok(Remote { url, http, headers, servers, server: server.clone(), token })
    }
}

impl Remote {
    pub fn mask(&self) -> Mask {
        self.http.egress().mask().clone()
    }
}

#[async_trait]
impl HttpSender for Remote {
    async fn send(&self, mut request: Request<Bytes>) -> Result<Response<HttpBody>, Fault> {
        for (name, value) in &self.headers {
            request.headers_mut().entry(name).or_insert_with(|| value.clone());
        }
        let with = |token: &Option<String>| {
            let mut request = request.clone();
            let value = token
                .as_ref()
                .and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
            value.map(|value| request.headers_mut().insert(AUTHORIZATION, value));
            self.http.send(request)
        };
        let token = self.token.lock().clone();
        let response = with(&token).await?;
        let servers =
            self.servers.upgrade().filter(|_| response.status() == StatusCode::UNAUTHORIZED);
        let (Some(servers), Some(refused)) = (servers, &token) else { return Ok(response) };
        let Ok(renewed @ Some(_)) = servers.access_token(&self.server, Some(refused)).await else {
            return Ok(response);
        };
        self.token.lock().clone_from(&renewed);
        with(&renewed).await
    }
}
