//! Downloads one URL to a file.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HeaderValue, LOCATION, USER_AGENT};
use hyper::{Request, Response};
use sha2::{Digest, Sha256};
use skillpen_egress::EgressClient;
use skillpen_policy::{Error, ErrorKind, owner_for};
use skillpen_skill::format_size;
use tokio::io::AsyncWriteExt;
use url::Url;

use super::{Fetcher, NamedBy, USUAL_USER};

const MOST_REDIRECTS: usize = 10;

/// How the caller's secret is sent, if there is one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Login {
    None,
    /// As a bearer token, unless the caller gave a user name.
    Token,
    /// As git sends it.
    Password,
}

pub(super) struct Download {
    pub path: PathBuf,
    /// After any redirects.
    pub url: Url,
    sha256: String,
}

impl Download {
    pub fn verify(&self, expected: &str) -> Result<(), Error> {
        if self.sha256.eq_ignore_ascii_case(expected) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::InvalidPackage,
            format!(
                "the download has the digest sha256:{}, but sha256:{expected} was promised",
                self.sha256
            ),
            "It is damaged or was changed. Try again later, or tell its publisher.",
        ))
    }
}

impl Fetcher<'_> {
    pub(super) async fn get(
        &mut self,
        url: &Url,
        login: Login,
        by: NamedBy,
        most: u64,
    ) -> Result<Download, Error> {
        self.download(url, Request::default(), login, by, most).await
    }

    pub(super) async fn download(
        &mut self,
        url: &Url,
        request: Request<Bytes>,
        login: Login,
        by: NamedBy,
        most: u64,
    ) -> Result<Download, Error> {
        // The query of a link that a server made often holds a signature.
        let mut shown = url.clone();
        shown.set_query(None);
        let _slot = self.catalogue.runner.queue.join(self.who)?.await;
        let (time, path) = (self.time_left()?, self.new_path()?);
        let downloading = async {
            let (url, mut body) = self
                .respond(url.clone(), request, login)
                .await?
                .map_err(|cause| by.failure(&shown, &cause))?;
            let mut file = tokio::fs::File::create(&path).await.map_err(Error::internal)?;
            let (mut hash, mut size) = (Sha256::new(), 0);
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| by.failure(&shown, &error.to_string()))?;
                let Some(data) = frame.data_ref() else { continue };
                size += data.len() as u64;
                if size > most {
                    let message = format!("{shown} is larger than {}", format_size(most));
                    return Err(Error::too_much(message, "Tell its publisher."));
                }
                self.spend(data.len() as u64, &shown)?;
                hash.update(data);
                file.write_all(data).await.map_err(Error::internal)?;
            }
            file.flush().await.map_err(Error::internal)?;
            Ok(Download { path, url, sha256: hex::encode(hash.finalize()) })
        };
        let late = |_| by.failure(&shown, &format!("it took more than {} s", time.as_secs()));
        tokio::time::timeout(time, downloading).await.map_err(late)?
    }

    /// Follows redirects to a body. The inner error is why there is none.
    async fn respond(
        &self,
        mut url: Url,
        mut request: Request<Bytes>,
        mut login: Login,
    ) -> Result<Result<(Url, Incoming), String>, Error> {
        for _ in 0..=MOST_REDIRECTS {
            url.set_fragment(None);
            match url.as_str().parse() {
                Ok(uri) if url.scheme().starts_with("http") => *request.uri_mut() = uri,
                _ => return Ok(Err("only http:// and https:// are downloaded".into())),
            }
            let (client, sent) = self.client_for(request.clone(), login).await?;
            let response = match client.send(sent).await {
                Ok(response) if response.status().is_success() => {
                    return Ok(Ok((url, response.into_body())));
                }
                Ok(response) => response,
                Err(error) => return Ok(Err(error.to_string())),
            };
            let location =
                response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok())
            else {
                return Ok(Err(cause_of(response, client.egress.problems()).await));
            };
            if url.scheme() == "https" && next.scheme() != "https" {
                return Ok(Err("it redirects to an address without HTTPS".into()));
            }
            if next.origin() != url.origin() {
                login = Login::None;
                request.headers_mut().remove(AUTHORIZATION);
            }
            url = next;
        }
        Ok(Err("it redirects too often".into()))
    }

    async fn client_for(
        &self,
        mut request: Request<Bytes>,
        login: Login,
    ) -> Result<(EgressClient, Request<Bytes>), Error> {
        let grant = self.grant(login != Login::None);
        let secrets = self.catalogue.policy.granted_secrets(&grant, owner_for(self.who)).await?;
        let egress = self.catalogue.runner.workloads.egress(self.network.clone(), secrets)?;
        if let Some((_, secret)) = egress.secret_variables().next() {
            let value =
                match self.user.as_deref().or((login == Login::Password).then_some(USUAL_USER)) {
                    Some(user) => {
                        format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}")))
                    }
                    None => format!("Bearer {}", secret.trim()),
                };
            let unusable =
                |_| Error::invalid("the secret has a control character", "Set it again.");
            request.headers_mut().insert(AUTHORIZATION, value.try_into().map_err(unusable)?);
        }
        let agent = HeaderValue::from_static(concat!("skillpen/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);
        Ok((EgressClient::new(egress), request))
    }
}

/// Where the egress itself answered, its sentence says more than the status.
async fn cause_of(response: Response<Incoming>, problems: Vec<String>) -> String {
    let status = response.status();
    let body = http_body_util::Limited::new(response.into_body(), 1024).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    match body.strip_prefix(b"skillpen: ") {
        Some(_) if !problems.is_empty() => problems.join(" "),
        Some(sentence) => String::from_utf8_lossy(sentence)
            .trim()
            .replace("is not granted to this sandbox", "is not a public address"),
        None => [format!("the server answered {status}.")]
            .into_iter()
            .chain(problems)
            .collect::<Vec<_>>()
            .join(" "),
    }
}
