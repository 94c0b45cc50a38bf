//! The older HTTP transport: one stream brings everything, and names the URL to post to.

use std::sync::Arc;

use axum::http::Request;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use tokio::sync::mpsc;
use url::Url;

use super::events::{Events, Sent};
use super::switchboard::{Outgoing, Switchboard, number};
use super::web::{build, read_body, status_fault};
use super::{Fault, Web, WebBody};
use crate::Message;

pub(super) async fn attach(
    board: Arc<Switchboard>,
    mut outgoing: mpsc::Receiver<Outgoing>,
    web: Arc<dyn Web>,
    url: Url,
) -> Result<(), Fault> {
    let request = Request::get(url.as_str()).header(ACCEPT, "text/event-stream");
    let body = accepted(&board, &*web, request, String::new()).await?;
    let mut events = Events::new(body, board.message_bytes);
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
    tokio::spawn(board.closed.clone().run_until_cancelled_owned(async move {
        let reading = async {
            while let Some(sent) = events.next().await {
                match sent {
                    Sent::Event { data, .. } => board.receive(data, None),
                    Sent::TooLarge(skipped) => board.skipped(skipped),
                }
            }
        };
        let writing = async {
            while let Some(Outgoing { message, .. }) = outgoing.recv().await {
                let request =
                    Request::post(endpoint.as_str()).header(CONTENT_TYPE, "application/json");
                let sent = accepted(&board, &*web, request, message.to_string()).await;
                if let (Err(fault), Message::Request { id, .. }) = (sent, message) {
                    let is_over = matches!(fault, Fault::Status(404, _));
                    let id = number(&id).unwrap_or_default();
                    board.finish(id, Err(if is_over { Fault::Expired } else { fault }));
                }
            }
        };
        tokio::select! {
            () = reading => {}
            () = writing => {}
        }
        board.close();
    }));
    Ok(())
}

async fn accepted(
    board: &Switchboard,
    web: &dyn Web,
    request: axum::http::request::Builder,
    body: String,
) -> Result<WebBody, Fault> {
    let (head, body) = web.send(build(request, body)?).await?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let body = read_body(body, 1 << 16).await.unwrap_or_default();
    Err(status_fault(head.status.as_u16(), &board.text(body)))
}
