//! Frames on the stream: a length of four bytes, then that many bytes of postcard.

use bytes::{Buf, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) const MAX_FRAME: usize = 8 << 20;
const HEADER: usize = size_of::<u32>();

#[derive(Debug, thiserror::Error)]
pub(crate) enum FrameError {
    #[error("a frame of {0} bytes is past the limit")]
    TooLarge(usize),
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] postcard::Error),
}

pub(crate) fn encode(frame: &impl Serialize) -> Result<Vec<u8>, FrameError> {
    let mut bytes = postcard::to_extend(frame, vec![0; HEADER])?;
    let length = within_limit(bytes.len() - HEADER)?;
    bytes[..HEADER].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(bytes)
}

/// Takes the first frame out of `buffer`, once all of it has arrived.
pub(crate) fn decode<T: DeserializeOwned>(buffer: &mut BytesMut) -> Result<Option<T>, FrameError> {
    let Some((header, rest)) = buffer.split_first_chunk::<HEADER>() else { return Ok(None) };
    let length = within_limit(u32::from_le_bytes(*header) as usize)?;
    let Some(body) = rest.get(..length) else { return Ok(None) };
    let frame = postcard::from_bytes(body)?;
    buffer.advance(HEADER + length);
    Ok(Some(frame))
}

fn within_limit(length: usize) -> Result<usize, FrameError> {
    if length > MAX_FRAME { Err(FrameError::TooLarge(length)) } else { Ok(length) }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::protocol::{CallError, Flow, GuestFrame, Reply};

    fn frame() -> impl Strategy<Value = GuestFrame> {
        let bytes = || vec(any::<u8>(), 0..300);
        prop_oneof![
            (any::<u64>(), bytes())
                .prop_map(|(id, data)| GuestFrame::Flow(id, Flow::Data(data.into()))),
            any::<(u64, u32)>().prop_map(|(id, count)| GuestFrame::Flow(id, Flow::Credit(count))),
            (any::<u64>(), bytes())
                .prop_map(|(id, data)| GuestFrame::Reply(id, Ok(Reply::Bytes(data.into())))),
            any::<(u64, String, bool)>().prop_map(|(id, message, full)| GuestFrame::Reply(
                id,
                Err(CallError { message, full })
            )),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn frames_arrive_whole_however_the_stream_is_cut(frames in vec(frame(), 0..8), step in 1..64usize) {
            let stream: Vec<u8> = frames.iter().flat_map(|frame| encode(frame).unwrap()).collect();
            let (mut buffer, mut arrived) = (BytesMut::new(), Vec::new());
            for piece in stream.chunks(step) {
                buffer.extend_from_slice(piece);
                while let Some(frame) = decode::<GuestFrame>(&mut buffer).unwrap() {
                    arrived.push(frame);
                }
            }
            prop_assert_eq!(arrived, frames);
            prop_assert!(buffer.is_empty());
        }

        #[test]
        fn a_body_of_noise_is_an_error_or_one_frame(body in vec(prop_oneof![0..5u8, any::<u8>()], 0..40)) {
            let mut buffer = BytesMut::from(&(body.len() as u32).to_le_bytes()[..]);
            buffer.extend_from_slice(&body);
            if let Ok(frame) = decode::<GuestFrame>(&mut buffer) {
                prop_assert!(frame.is_some() && buffer.is_empty());
            }
        }

        #[test]
        fn an_oversized_frame_is_refused_from_its_header(length in MAX_FRAME as u32 + 1..) {
            let mut buffer = BytesMut::from(&length.to_le_bytes()[..]);
            prop_assert!(matches!(decode::<GuestFrame>(&mut buffer), Err(FrameError::TooLarge(_))));
        }
    }
}
