//! A child's stdin and stdout, one message to a line.

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::multiplexer::{Multiplexer, Outgoing};
use crate::{Line, read_line};

pub(super) fn attach(
    multiplexer: Arc<Multiplexer>,
    mut outgoing: mpsc::Receiver<Outgoing>,
    mut stdin: Box<dyn AsyncWrite + Send + Unpin>,
    stdout: Box<dyn AsyncRead + Send + Unpin>,
) {
    let writer = multiplexer.clone();
    tokio::spawn(multiplexer.closed.clone().run_until_cancelled_owned(async move {
        let mut batch = Vec::new();
        while outgoing.recv_many(&mut batch, 32).await > 0 {
            let lines: String = batch.drain(..).map(|next| next.message.to_line() + "\n").collect();
            if stdin.write_all(lines.as_bytes()).await.is_err() || stdin.flush().await.is_err() {
                return writer.close();
            }
        }
    }));
    tokio::spawn(async move {
        let mut stdout = BufReader::with_capacity(1 << 16, stdout);
        loop {
            match read_line(&mut stdout, multiplexer.message_bytes).await {
                Ok(Line::Text(line)) => multiplexer.receive(line, None),
                Ok(Line::TooLong(skipped)) => multiplexer.skipped(skipped),
                Ok(Line::End) | Err(_) => return multiplexer.close(),
            }
            // A server that never pauses must not keep the thread.
            tokio::task::consume_budget().await;
        }
    });
}
