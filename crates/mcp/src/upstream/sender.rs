//! What the HTTP transports need of the network. Whoever provides it decides where it may lead.

use std::io;

use async_trait::async_trait;
use axum::http::{Request, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use super::Fault;

pub type HttpBody = BoxStream<'static, io::Result<Bytes>>;

#[async_trait]
pub trait HttpSender: Send + Sync {
    /// Dropping the future or the body closes the connection.
    async fn send(&self, request: Request<Bytes>) -> Result<Response<HttpBody>, Fault>;
}

pub async fn read_body(mut body: HttpBody, most: usize) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.next().await {
        bytes.extend_from_slice(&chunk.map_err(|_| Fault::Closed)?);
        if bytes.len() > most {
            return Err(Fault::TooLarge(most));
        }
    }
    Ok(bytes)
}

pub(super) fn build(
    request: axum::http::request::Builder,
    body: String,
) -> Result<Request<Bytes>, Fault> {
    request.body(body.into()).map_err(|error| Fault::Other(format!("cannot be sent this: {error}")))
}

pub(super) fn status_fault(status: u16, body: &str) -> Fault {
    Fault::Status(status, body[..body.floor_char_boundary(300)].trim().to_owned())
}
