//! Serves one client, one message to a line.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::lines::{Line, Skipped, read_line};
use crate::link::Link;
use crate::{Handler, Message, Peer, RpcError};

const MOST_IN_FLIGHT: usize = 1024;

/// Returns once the input has ended and what was asked before that has been answered.
pub async fn serve_stdio(
    handler: Arc<dyn Handler>,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
    message_bytes: usize,
) -> io::Result<()> {
    let (outbox, mut outgoing) = mpsc::channel::<Message>(64);
    let writing = async {
        while let Some(message) = outgoing.recv().await {
            output.write_all((message.to_line() + "\n").as_bytes()).await?;
            output.flush().await?;
        }
        Ok(())
    };
    tokio::try_join!(read(handler, BufReader::new(input), outbox, message_bytes), writing).map(drop)
}

async fn read(
    handler: Arc<dyn Handler>,
    mut input: BufReader<impl AsyncRead + Unpin>,
    outbox: mpsc::Sender<Message>,
    most: usize,
) -> io::Result<()> {
    let (link, mut requests, mut listeners) =
        (Arc::<Link>::default(), JoinSet::new(), JoinSet::new());
    let mut is_watched = false;
    loop {
        let refusal = |id, message: String| {
            Message::failure(id, RpcError::new(RpcError::INVALID_REQUEST, message))
        };
        let message = match read_line(&mut input, most).await? {
            Line::End => break,
            Line::TooLong(skipped) => {
                let why =
                    format!("the message is past the limit of {most} bytes (limits.mcp_message)");
                match skipped {
                    Skipped::Request(id) => Err(Box::new(refusal(Some(id), why))),
                    Skipped::Response(id) => Ok(refusal(Some(id), why)),
                    Skipped::Other => Err(Box::new(refusal(None, why))),
                }
            }
            Line::Text(line) if line.trim_ascii().is_empty() => continue,
            Line::Text(line) => Message::parse(&line),
        };
        while requests.try_join_next().or_else(|| listeners.try_join_next()).is_some() {}
        match message {
            Err(answer) => drop(outbox.send(*answer).await),
            Ok(Message::Request { id, .. })
                if requests.len() + listeners.len() >= MOST_IN_FLIGHT =>
            {
                let _ =
                    outbox.send(refusal(Some(id), "too many requests are under way".into())).await;
            }
            Ok(Message::Request { id, method, params }) => {
                let tasks =
                    if method == "subscriptions/listen" { &mut listeners } else { &mut requests };
                let (answer, outbox) = (
                    link.answer(handler.clone(), id, method, params, outbox.clone()),
                    outbox.clone(),
                );
                tasks.spawn(async move {
                    if let Some(response) = answer.await {
                        let _ = outbox.send(response).await;
                    }
                });
            }
            Ok(Message::Notification { method, .. })
                if method == "notifications/initialized"
                    && !std::mem::replace(&mut is_watched, true) =>
            {
                let (handler, peer) =
                    (handler.clone(), Peer { outbox: outbox.clone(), link: link.clone() });
                listeners.spawn(async move { handler.watch(peer).await });
            }
            Ok(other) => link.hear(&*handler, other),
        }
    }
    listeners.shutdown().await;
    link.hang_up();
    while requests.join_next().await.is_some() {}
    Ok(())
}
