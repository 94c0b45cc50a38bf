//! Masks secrets in the messages that a WebSocket server sends.

use std::io;

use hyper::header::{HeaderMap, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::Mask;
use crate::dial::Stream;

const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0F;
const CONTINUATION: u8 = 0;
/// A longer frame is passed on in fragments.
const PIECE: u64 = 256 << 10;

pub(super) fn is_named_by(upgrade: &HeaderValue) -> bool {
    upgrade.as_bytes().eq_ignore_ascii_case(b"websocket")
}

/// Whether a response switches to WebSocket, without an extension such as compression.
pub(super) fn is_readable(headers: &HeaderMap) -> bool {
    headers.get(UPGRADE).is_some_and(is_named_by) && !headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
}

pub(super) async fn carry(client: Stream, server: Stream, mask: &Mask) {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (from_server, mut to_server) = tokio::io::split(server);
    let outward = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let inward = copy_frames(BufReader::new(from_server), &mut to_client, mask);
    // The server's end, however it comes, is an error of `inward`.
    let _ = tokio::try_join!(outward, inward);
    let _ = to_client.shutdown().await;
}

/// Goes by messages, so that a value is found across fragments and no message's end is held back.
async fn copy_frames(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
    mask: &Mask,
) -> io::Result<()> {
    let mut message = mask.stream();
    loop {
        let first = from.read_u8().await?;
        let is_control = first & CONTROL != 0;
        let mut left = match from.read_u8().await? {
            _ if first & RESERVED != 0 => return Err(io::ErrorKind::InvalidData.into()),
            short @ ..126 => short.into(),
            126 if !is_control => from.read_u16().await?.into(),
            127 if !is_control => from.read_u64().await?,
            // A server may not scramble its frames as a client does.
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let mut opcode = first & OPCODE;
        loop {
            let mut piece = vec![0; left.min(PIECE) as usize];
            left -= from.read_exact(&mut piece).await? as u64;
            let last = if left == 0 { first & FINAL } else { 0 };
            let shown = match last {
                _ if is_control => mask.bytes(&piece),
                FINAL => [message.push(&piece), message.finish()].concat(),
                _ => message.push(&piece),
            };
            to.write_all(&frame(last | opcode, &shown)).await?;
            to.flush().await?;
            opcode = CONTINUATION;
            if left == 0 {
                break;
            }
        }
    }
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    match payload.len() {
        short @ ..126 => [&[first, short as u8], payload].concat(),
        medium @ ..=0xFFFF => [&[first, 126], &(medium as u16).to_be_bytes(), payload].concat(),
        long => [&[first, 127][..], &(long as u64).to_be_bytes(), payload].concat(),
    }
}
