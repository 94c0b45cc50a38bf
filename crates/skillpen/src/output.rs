//! skillpen's own words. They quote strangers' text, which must not steer a terminal.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use serde::Serialize;
use skillpen_service::Error;

pub const REFUSED: u8 = 125;

pub fn json(document: &impl Serialize) {
    let mut out = BufWriter::new(io::stdout().lock());
    // The reader may have gone, as `head` does.
    let _ = serde_json::to_writer(&mut out, document)
        .map_err(io::Error::from)
        .and_then(|()| writeln!(out));
}

pub fn lines(lines: impl IntoIterator<Item = String>) {
    let mut out = BufWriter::new(io::stdout().lock());
    let _ = lines.into_iter().try_for_each(|line| writeln!(out, "{}", printable(&line)));
}

/// One line on stderr.
pub fn say(text: &str) {
    let _ = io::stderr().write_all(format!("skillpen: {}\n", printable(text)).as_bytes());
}

pub fn refuse(error: &Error, as_json: bool) -> ExitCode {
    if as_json {
        json(&serde_json::json!({ "error": error }));
    } else {
        say(&format!("{}: {}", error.kind, error.message));
        say(&error.hint);
    }
    ExitCode::from(REFUSED)
}

fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control()
            || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
        {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
