use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::message::is_id;
use crate::{Object, Raw};

pub enum Line {
    Text(Vec<u8>),
    /// It has been skipped, so the next one can be read.
    TooLong(Skipped),
    End,
}

/// Each side numbers its own requests, so an id means nothing without its kind.
pub enum Skipped {
    Request(Raw),
    Response(Raw),
    Other,
}

/// The top level of a JSON object that is too large to keep. The id may come first or last.
#[derive(Default)]
struct Outline {
    kept: Vec<u8>,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

pub async fn read_line(input: &mut (impl AsyncBufRead + Unpin), most: usize) -> io::Result<Line> {
    let mut line = Vec::new();
    if (&mut *input).take(most as u64 + 1).read_until(b'\n', &mut line).await? == 0 {
        return Ok(Line::End);
    }
    if line.len() <= most || line.ends_with(b"\n") {
        return Ok(Line::Text(line));
    }
    let mut outline = Outline::default();
    loop {
        line.iter().for_each(|byte| outline.push(*byte));
        if line.is_empty() || line.ends_with(b"\n") {
            return Ok(Line::TooLong(outline.skipped()));
        }
        line.clear();
        (&mut *input).take(1 << 16).read_until(b'\n', &mut line).await?;
    }
}

impl Outline {
    const MOST: usize = 4096;

    fn push(&mut self, byte: u8) {
        let before = self.depth;
        match byte {
            _ if std::mem::take(&mut self.is_escaped) => {}
            b'\\' if self.is_in_string => self.is_escaped = true,
            b'"' => self.is_in_string = !self.is_in_string,
            b'{' | b'[' if !self.is_in_string => self.depth += 1,
            b'}' | b']' if !self.is_in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        // An event stream puts `data:` before the object.
        let is_inside = before.max(self.depth) > 0;
        if is_inside && before.min(self.depth) <= 1 && self.kept.len() < Self::MOST {
            self.kept.push(byte);
        }
    }

    fn skipped(&self) -> Skipped {
        let mut fields: Object = serde_json::from_slice(&self.kept).unwrap_or_default();
        match (fields.take("id").filter(|id| is_id(id)), fields.raw("method")) {
            (Some(id), Some(_)) => Skipped::Request(id),
            (Some(id), None) => Skipped::Response(id),
            (None, _) => Skipped::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_line_past_the_limit_gives_its_own_id_and_spares_the_next() {
        let result = r#""result":{"id":1,"text":"\"}] \\","more":[{"id":2}]}"#;
        for line in [format!(r#"{{"id":7,{result}}}"#), format!(r#"data: {{{result}, "id": 7}}"#)] {
            let input = format!("{line}\nnext\n");
            let mut input = input.as_bytes();
            let line = read_line(&mut input, 10).await.unwrap();
            assert!(matches!(line, Line::TooLong(Skipped::Response(id)) if id.get() == "7"));
            assert!(
                matches!(read_line(&mut input, 10).await, Ok(Line::Text(text)) if text == b"next\n")
            );
        }
    }
}
