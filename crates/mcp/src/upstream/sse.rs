//! The older HTTP transport: one stream brings everything, and names the URL to post to.

use std::sync::Arc;

use axum::http::Request;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use tokio::sync::mpsc;
use url::Url;

use super::events::{Events, Sent};
use super::multiplexer::{Multiplexer, Outgoing, number};
use super::sender::{build, read_body, status_fault};
use super::{Fault, HttpBody, HttpSender};
use crate::Message;

pub(super) async fn attach(
    multiplexer: Arc<Multiplexer>,
    mut outgoing: mpsc::Receiver<Outgoing>,
    http: Arc<dyn HttpSender>,
    url: Url,
) -> Result<(), Fault> {
    let request = Request::get(url.as_str()).header(ACCEPT, "text/event-stream");
    let body = accepted(&multiplexer, &*http, request, String::new()).await?;
    let mut events = Events::new(body, multiplexer.message_bytes);
    let endpoint = match events.next().await {
        Some(Sent::Event { name, data }) if name == "endpoint" => {
            url.join(String::from_utf8_lossy(&data).trim()).ok()
        }
        _ => None,
    };
    // Anywhere else would get the server's credentials.
    let endpoint =
        endpoint.filter(|endpoint| endpoint.origin() == url.origin()).ok_or_else(|| {
            Fault::Other("did not name an MCP endpoint at its own address".to_owned())
        })?;
    tokio::spawn(multiplexer.closed.clone().run_until_cancelled_owned(async move {
        let reading = async {
            while let Some(sent) = events.next().await {
                match sent {
                    Sent::Event { data, .. } => multiplexer.receive(data, None),
                    Sent::TooLarge(skipped) => multiplexer.skipped(skipped),
                }
            }
        };
        let writing = async {
            while let Some(Outgoing { message, .. }) = outgoing.recv().await {
                let request =
                    Request::post(endpoint.as_str()).header(CONTENT_TYPE, "application/json");
                let sent = accepted(&multiplexer, &*http, request, message.to_string()).await;
                if let (Err(fault), Message::Request { id, .. }) = (sent, message) {
                    let is_over = matches!(fault, Fault::Status(404, _));
                    let id = number(&id).unwrap_or_default();
                    multiplexer.finish(id, Err(if is_over { Fault::Expired } else { fault }));
                }
            }
        };
        tokio::select! {
            () = reading => {}
            () = writing => {}
        }
        multiplexer.close();
    }));
    Ok(())
}

async fn accepted(
    multiplexer: &Multiplexer,
    http: &dyn HttpSender,
    request: axum::http::request::Builder,
    body: String,
) -> Result<HttpBody, Fault> {
    let (head, body) = http.send(build(request, body)?).await?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let body = read_body(body, 1 << 16).await.unwrap_or_default();
    Err(status_fault(head.status.as_u16(), &multiplexer.text(body)))
}
