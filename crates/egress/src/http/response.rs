//! Masks secrets in a response as it streams.

use std::io::{self, Write};
use std::mem::take;

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, TRANSFER_ENCODING};
use hyper::{Response, StatusCode};

use super::{Body, websocket, whole};
use crate::secrets::{Mask, Masking};

/// Deflate expands a thousandfold at most, so this bounds what is held at once.
const COMPRESSED_STEP: usize = 1024;

/// Fails for a response that cannot be read, since it could hold a value.
pub(super) fn masked(response: Response<Incoming>, mask: &Mask) -> io::Result<Response<Body>> {
    let (mut head, body) = response.into_parts();
    if head.status == StatusCode::SWITCHING_PROTOCOLS && !websocket::is_readable(&head.headers) {
        return Err(unreadable("a protocol other than plain WebSocket"));
    }
    let body = if body.is_end_stream() {
        whole(Bytes::new())
    } else {
        let decoder = Decoder::take_from(&mut head.headers)?;
        let reader = Reader { body, undecoded: Bytes::new(), decoder, masking: mask.stream() };
        StreamBody::new(futures_util::stream::try_unfold(Some(reader), Reader::step)).boxed_unsync()
    };

    if let Some(reason) = head.extensions.remove::<ReasonPhrase>()
        && let Ok(reason) = ReasonPhrase::try_from(mask.bytes(reason.as_bytes()))
    {
        head.extensions.insert(reason);
    }
    for (name, value) in &take(&mut head.headers) {
        // A length is the framing's own, and says nothing that the body's size does not.
        let shown = if name == CONTENT_LENGTH {
            value.as_bytes().into()
        } else {
            mask.bytes(value.as_bytes())
        };
        if mask.text(name.as_str()) == name.as_str() {
            head.headers.append(name, HeaderValue::from_bytes(&shown).map_err(io::Error::other)?);
        }
    }
    Ok(Response::from_parts(head, body))
}

fn unreadable(what: &str) -> io::Error {
    io::Error::other(format!("it answered in {what}, in which secrets cannot be masked"))
}

enum Decoder {
    Identity,
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

impl Decoder {
    /// Some servers compress though they were asked not to. The headers then lose their mention of it.
    fn take_from(headers: &mut HeaderMap) -> io::Result<Self> {
        let values = [CONTENT_ENCODING, TRANSFER_ENCODING].map(|name| headers.get_all(name));
        let codings: Vec<_> = values
            .iter()
            .flatten()
            .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
            .map(|coding| coding.trim_ascii().to_ascii_lowercase())
            .filter(|coding| !matches!(&coding[..], b"" | b"identity" | b"chunked"))
            .collect();
        let decoder = match &codings.join(&b',')[..] {
            b"" => return Ok(Self::Identity),
            b"gzip" | b"x-gzip" => Self::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            b"deflate" => Self::Deflate(Box::new(ZlibDecoder::new(Vec::new()))),
            _ => return Err(unreadable("an encoding other than gzip or deflate")),
        };
        for name in [CONTENT_ENCODING, TRANSFER_ENCODING, CONTENT_LENGTH] {
            headers.remove(name);
        }
        Ok(decoder)
    }

    /// Takes some bytes off the front of `input`, and gives all that they stand for.
    fn decode(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        let step = &input[..input.len().min(COMPRESSED_STEP)];
        let output = match self {
            Self::Identity => return Ok(take(input)),
            Self::Gzip(decoder) => {
                decoder.write_all(step).and_then(|()| decoder.flush()).map(|()| decoder.get_mut())
            }
            Self::Deflate(decoder) => {
                decoder.write_all(step).and_then(|()| decoder.flush()).map(|()| decoder.get_mut())
            }
        };
        input.advance(step.len());
        Ok(take(output?).into())
    }

    /// Fails if the compressed stream was cut short or is damaged.
    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Identity => Ok(Vec::new()),
            Self::Gzip(decoder) => decoder.finish(),
            Self::Deflate(decoder) => decoder.finish(),
        }
    }
}

struct Reader {
    body: Incoming,
    undecoded: Bytes,
    decoder: Decoder,
    masking: Masking,
}

impl Reader {
    async fn step(reader: Option<Self>) -> io::Result<Option<(Frame<Bytes>, Option<Self>)>> {
        let Some(mut reader) = reader else { return Ok(None) };
        while reader.undecoded.is_empty() {
            let Some(frame) = reader.body.frame().await else {
                let last =
                    [reader.masking.push(&reader.decoder.finish()?), reader.masking.finish()];
                return Ok(Some((Frame::data(last.concat().into()), None)));
            };
            // Trailers are left out.
            reader.undecoded = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        }
        let shown = reader.masking.push(&reader.decoder.decode(&mut reader.undecoded)?);
        Ok(Some((Frame::data(shown.into()), Some(reader))))
    }
}
