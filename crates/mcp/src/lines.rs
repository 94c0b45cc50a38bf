use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub(crate) enum Line {
    Text(Vec<u8>),
    /// It has been skipped, so the next one can be read.
    TooLong,
    End,
}

pub(crate) async fn read_line(
    input: &mut (impl AsyncBufRead + Unpin),
    most: usize,
) -> io::Result<Line> {
    let mut line = Vec::new();
    if (&mut *input).take(most as u64 + 1).read_until(b'\n', &mut line).await? == 0 {
        return Ok(Line::End);
    }
    if line.len() <= most || line.ends_with(b"\n") {
        return Ok(Line::Text(line));
    }
    while !line.is_empty() && !line.ends_with(b"\n") {
        line.clear();
        (&mut *input).take(1 << 16).read_until(b'\n', &mut line).await?;
    }
    Ok(Line::TooLong)
}
