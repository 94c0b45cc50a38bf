//! envd's `/files`: uploads and downloads, streamed, and their signed URLs.

use std::io::Write;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, BodyDataStream};
use axum::extract::{Query, Request};
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use bytes::Bytes;
use flate2::write::GzDecoder;
use futures_util::stream::Fuse;
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use skillpen_runs::e2b::{E2bInstance, Labels, same_secret, unsupported};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::error::{Answer, E2bError};
use super::{absolute, check_user, describe};
use crate::origin::text;

/// The parser keeps whatever it cannot yet tell from a boundary or a part's header.
const MOST_UNPARSED: usize = 8 << 20;
const REST_OF_BODY: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct FileQuery {
    path: String,
    username: String,
    signature: Option<String>,
    signature_expiration: Option<i64>,
    #[serde(skip)]
    operation: &'static str,
}

impl FileQuery {
    pub fn of(method: &Method, uri: &Uri) -> Result<Self, E2bError> {
        let Query::<Self>(query) = Query::try_from_uri(uri).map_err(E2bError::invalid)?;
        if query.signature_expiration.is_some_and(|last| last < jiff::Timestamp::now().as_second())
        {
            return Err(E2bError::new(StatusCode::UNAUTHORIZED, "signature is already expired"));
        }
        let operation = match *method {
            Method::GET => "read",
            Method::POST => "write",
            ref other => return Err(unsupported(&format!("{other} /files")).into()),
        };
        Ok(Self { operation, ..query })
    }

    pub fn is_signed_for(&self, access_token: &str) -> bool {
        let Self { path, username, signature: Some(signature), operation, .. } = self else {
            return false;
        };
        let last = self.signature_expiration.map(|last| format!(":{last}")).unwrap_or_default();
        let digest = Sha256::digest(format!("{path}:{operation}:{username}:{access_token}{last}"));
        let expected = format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(digest));
        // A `+` that was not escaped has been read as a space.
        same_secret(&signature.replace(' ', "+"), &expected)
    }
}

pub(super) async fn serve(instance: &E2bInstance, query: FileQuery, request: Request) -> Answer {
    if query.operation == "read" {
        check_user(&query.username)?;
        return download(instance, &absolute(&query.path)).await;
    }
    let (parts, body) = request.into_parts();
    let mut body = body.into_data_stream().fuse();
    let answer = receive(instance, query, &parts.headers, &mut body).await;
    // A client that is still sending would see a broken pipe in place of the reason.
    let rest = async { while let Some(Ok(_)) = body.next().await {} };
    let _ = tokio::time::timeout(REST_OF_BODY, rest).await;
    answer
}

async fn receive(
    instance: &E2bInstance,
    query: FileQuery,
    headers: &HeaderMap,
    body: &mut Fuse<BodyDataStream>,
) -> Answer {
    check_user(&query.username)?;
    let upload = Upload::new(instance, headers)?;
    let Ok(boundary) = multer::parse_boundary(text(headers, "content-type")) else {
        return Ok(Json([upload.file(&query.path, body.map_err(E2bError::invalid)).await?])
            .into_response());
    };
    if upload.is_gzipped {
        return Err(unsupported("gzip on a multipart upload").into());
    }
    let unparsed = AtomicUsize::new(0);
    let body = body.map_err(std::io::Error::other).and_then(async |chunk| {
        // The parser reads for as long as anything is ready, so it must be made to stop.
        tokio::task::yield_now().await;
        let fits = unparsed.fetch_add(chunk.len(), Relaxed) < MOST_UNPARSED;
        fits.then_some(chunk).ok_or_else(|| std::io::Error::other("a part's header is too long"))
    });
    // It also takes a body for cut short if its first bytes and its end come at once.
    let pause = futures_util::stream::once(tokio::task::yield_now()).filter_map(async |()| None);
    let body = body.chain(pause);
    let (mut form, mut written) = (multer::Multipart::new(body, boundary), Vec::new());
    while let Some(part) = form.next_field().await.map_err(E2bError::invalid)? {
        if part.name() == Some("file") {
            // A URL that was signed for one path must write no other.
            let own = part.file_name().filter(|_| query.path.is_empty());
            let path = own.map_or(query.path.clone(), |name| name.replace("%22", "\""));
            let content = part.map_err(E2bError::invalid).inspect(|_| unparsed.store(0, Relaxed));
            written.push(upload.file(&path, content).await?);
        }
        unparsed.store(0, Relaxed);
    }
    Ok(Json(written).into_response())
}

async fn download(instance: &E2bInstance, path: &str) -> Answer {
    let (inside, failed) = (instance.inside(), E2bError::of(path));
    let (status, content) =
        tokio::try_join!(inside.status(path), inside.open(path)).map_err(failed)?;
    // The files of /proc claim to be empty.
    let most = if status.size == 0 { u64::MAX } else { status.size };
    let body = Body::from_stream(ReaderStream::with_capacity(content.take(most), 64 << 10));
    let mut response = crate::reply::download(path, status.size, body);
    if status.size == 0 && path.starts_with("/proc/") {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    Ok(response)
}

struct Upload<'a> {
    instance: &'a E2bInstance,
    labels: Labels,
    is_gzipped: bool,
}

impl<'a> Upload<'a> {
    fn new(instance: &'a E2bInstance, headers: &HeaderMap) -> Result<Self, E2bError> {
        let labels = headers.keys().filter_map(|name| {
            let key = name.as_str().strip_prefix("x-metadata-")?;
            Some((format!("{}{key}", describe::METADATA), text(headers, name.as_str()).to_owned()))
        });
        let is_gzipped = match text(headers, "content-encoding") {
            "" | "identity" => false,
            "gzip" => true,
            other => return Err(unsupported(&format!("the encoding `{other}`")).into()),
        };
        Ok(Self { instance, labels: labels.collect(), is_gzipped })
    }

    async fn file(
        &self,
        path: &str,
        mut content: impl Stream<Item = Result<Bytes, E2bError>> + Unpin,
    ) -> Result<Value, E2bError> {
        /// Gzip makes at most about a thousand bytes of one.
        const PACKED_AT_ONCE: usize = 4096;
        let (inside, path) = (self.instance.inside(), absolute(path));
        let failed = E2bError::of(&path);
        inside.create(&path, &self.labels).await.map_err(&failed)?;
        let append = |bytes| inside.append(&path, bytes).map_err(&failed);
        let mut unpacker = self.is_gzipped.then(|| GzDecoder::new(Vec::new()));
        while let Some(chunk) = content.try_next().await? {
            let Some(unpacker) = &mut unpacker else {
                append(chunk).await?;
                continue;
            };
            for packed in chunk.chunks(PACKED_AT_ONCE) {
                unpacker.write_all(packed).map_err(E2bError::invalid)?;
                append(std::mem::take(unpacker.get_mut()).into()).await?;
            }
        }
        if let Some(unpacker) = unpacker {
            append(unpacker.finish().map_err(E2bError::invalid)?.into()).await?;
        }
        let mut written = json!({ "name": describe::name(&path), "type": "file", "path": path });
        if !self.labels.is_empty() {
            written["metadata"] = describe::metadata(&self.labels);
        }
        Ok(written)
    }
}
