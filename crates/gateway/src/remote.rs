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
    servers: Weak<Servers>,
    server: Server,
    /// The access token of a sign-in.
    token: Mutex<Option<String>>,
}

impl Servers {
    pub(crate) async fn remote_for(self: &Arc<Self>, server: &Server) -> Result<Remote, Error> {
        let (http, token) =
            (self.client_for(server).await?, self.access_token(server, None).await?);
        token.iter().try_for_each(|_| check_private(server))?;
        let (url, servers, token) = (http.url.clone(), Arc::downgrade(self), Mutex::new(token));
        Ok(Remote { url, http, servers, server: server.clone(), token })
    }

    /// With the entry's headers.
    pub(crate) async fn client_for(&self, server: &Server) -> Result<HttpClient, Error> {
        let (entry, secrets) = (&server.spec, self.secrets_for(server).await?);
        secrets.first().map_or(Ok(()), |_| check_private(server))?;
        let is_bare_token = secrets.iter().any(|secret| {
            secret.variable.eq_ignore_ascii_case("authorization")
                && !secret.value.expose_secret().trim().contains(' ')
        });
        let egress = self.runner.workloads.egress(self.network_of(server)?, secrets)?;
        let mut values = entry.grant().plain_variables();
        values.extend(egress.secret_variables());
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
        Ok(HttpClient::new(egress, url, headers))
    }
}

fn check_private(server: &Server) -> Result<(), Error> {
    if is_private(&server.spec.address()?) {
        return Ok(());
    }
    Err(Error::denied(
        format!("the secrets of `{}` would cross the network in the clear", server.name),
        "Use an https:// URL.",
    ))
}

impl Remote {
    pub fn mask(&self) -> Mask {
        self.http.egress().mask().clone()
    }
}

#[async_trait]
impl HttpSender for Remote {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<HttpBody>, Fault> {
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
