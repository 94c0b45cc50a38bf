//! Reads server-sent events.

use std::time::Duration;

use tokio_util::io::StreamReader;

use super::HttpBody;
use crate::{Line, Skipped, read_line};

pub(super) struct Events {
    input: StreamReader<HttpBody, bytes::Bytes>,
    most: usize,
    /// Where a broken stream can be taken up again.
    pub last_id: Option<String>,
    pub retry: Duration,
}

pub(super) enum Sent {
    Event { name: String, data: Vec<u8> },
    TooLarge(Skipped),
}

impl Events {
    pub fn new(body: HttpBody, most: usize) -> Self {
        Self { input: StreamReader::new(body), most, last_id: None, retry: Duration::from_secs(1) }
    }

    pub async fn next(&mut self) -> Option<Sent> {
        let (mut name, mut data) = (String::new(), Vec::new());
        loop {
            let line = match read_line(&mut self.input, self.most).await.ok()? {
                Line::Text(line) => line,
                Line::TooLong(skipped) => return Some(Sent::TooLarge(skipped)),
                Line::End => return None,
            };
            let mut parts = line.trim_ascii_end().splitn(2, |byte| *byte == b':');
            let (field, value) = (parts.next()?, parts.next().map(<[u8]>::trim_ascii_start));
            let text = || String::from_utf8_lossy(value.unwrap_or_default()).into_owned();
            match (field, value) {
                (b"", None) if data.trim_ascii().is_empty() => name.clear(),
                (b"", None) => return Some(Sent::Event { name, data }),
                (b"data", Some(value)) => data.extend(value.iter().chain(b"\n")),
                (b"event", _) => name = text(),
                (b"id", _) => self.last_id = Some(text()),
                (b"retry", _) => {
                    let millis = text().parse::<u64>().map(|millis| millis.clamp(100, 30_000));
                    self.retry = millis.map_or(self.retry, Duration::from_millis);
                }
                _ => {}
            }
            if data.len() > self.most {
                return Some(Sent::TooLarge(Skipped::Other));
            }
        }
    }
}
