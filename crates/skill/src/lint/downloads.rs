//! A download that is run unseen.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern;
use crate::Finding;
use crate::text::line_at;

static DOWNLOADER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"curl|wget|iwr |irm |Invoke-WebRequest|Invoke-RestMethod"));

static RUN: LazyLock<Regex> = LazyLock::new(|| {
    let get = r"(?:curl|wget|iwr|irm|Invoke-WebRequest|Invoke-RestMethod)\s";
    let shell = r"(?:ba|z|da|k|fi)?sh";
    let before = r"(?:(?:sudo|env)\s+(?:-\S+\s+)*|\w+=\S*\s+)*(?:[\w/]*/)?";
    // `python -m json.tool` reads data; a bare interpreter reads a program.
    let reader = format!(
        r#"(?:{shell}|iex|Invoke-Expression)\b|(?:python3?|node|perl|ruby)(?:\s+-)?[ \t]*(?:$|[\r\n`"')])"#
    );
    pattern(&format!(
        r#"\b{get}(?:[^\n;`]|\\\r?\n)*?[^|]\|\s*(?:\\\s*)?{before}(?:{reader})|\b(?:{shell}|source|eval)\s+(?:-\w+\s+)*["']?[<$]\(\s*{get}"#
    ))
});

pub(super) fn find(text: &str) -> Option<Finding> {
    // The full pattern is slow to skip text, so it sees only what is near a downloader's name.
    const NEAR: usize = 600;
    let bytes = text.as_bytes();
    let mut searched = 0;
    let at = DOWNLOADER.find_iter(bytes).find_map(|name| {
        if name.start() + NEAR <= searched {
            return None;
        }
        searched = name.start() + 2 * NEAR;
        let found =
            RUN.find_at(&bytes[..searched.min(bytes.len())], name.start().saturating_sub(40))?;
        Some(found.start())
    })?;
    let message =
        "a download is piped to a shell, so whoever controls that address chooses what runs";
    Some(
        Finding::warning(
            "download-to-shell",
            message,
            "Ship the script in the skill, or declare a package.",
        )
        .at_line(line_at(text, at)),
    )
}
