//! skillpen's own words. They quote strangers' text, which must not steer a terminal.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use serde::Serialize;
use skillpen_policy::Error;
use unicode_width::UnicodeWidthStr;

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

/// A piece of a model's text, on stdout at once.
pub fn stream(text: &str) {
    let pieces =
        text.split_inclusive(['\n', '\t']).map(|piece| match piece.strip_suffix(['\n', '\t']) {
            Some(words) => printable(words.trim_end_matches('\r')) + &piece[words.len()..],
            None => printable(piece),
        });
    let mut out = io::stdout().lock();
    let _ = out.write_all(pieces.collect::<String>().as_bytes()).and_then(|()| out.flush());
}

/// One line on stderr.
pub fn say(text: &str) {
    let _ = io::stderr().write_all(format!("skillpen: {}\n", printable(text)).as_bytes());
}

pub fn refuse(error: &Error, as_json: bool) -> ExitCode {
    if as_json {
        json(&serde_json::json!({ "error": error }));
    } else {
        explain(error);
    }
    ExitCode::from(REFUSED)
}

pub fn explain(error: &Error) {
    // An installer's reason has several lines. The indent keeps them from passing for ours.
    let mut lines = error.message.lines();
    say(&format!("{}: {}", error.kind, lines.next().unwrap_or_default()));
    lines.for_each(|line| say(&format!("  {line}")));
    error.plan.iter().for_each(|planned| say(&format!("  {planned}")));
    say(&error.hint.to_string());
}

/// Pads each column but the last to its widest cell, as a terminal shows it.
pub fn table<const COLUMNS: usize>(
    heads: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> Vec<String> {
    let rows: Vec<_> = [heads.map(str::to_owned)].into_iter().chain(rows).collect();
    let width = |cell: &str| printable(cell).width();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| width(&row[column])).max().unwrap_or(0));
    let pad = |(cell, to): (&String, usize)| format!("{cell}{}", " ".repeat(to - width(cell)));
    let line = |row: &[String; COLUMNS]| {
        row.iter().zip(widths).map(pad).collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn printable(text: &str) -> String {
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

#[test]
fn columns_line_up_after_wide_combining_and_escaped_characters() {
    let rows = ["日本語", "cafe\u{301}", "a\tb"].map(|name| [name.to_owned(), "x".to_owned()]);
    let shown: Vec<_> = table(["NAME", "N"], rows).iter().map(|line| printable(line)).collect();
    assert_eq!(shown, ["NAME    N", "日本語  x", "cafe\u{301}    x", r"a\tb    x"]);
}
