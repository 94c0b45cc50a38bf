//! Reads a header that may not be valid YAML.
//!
//! If the whole does not parse, each top-level key is parsed alone, so that one fault costs one
//! value at most. A value that still does not parse is taken as the text that its author typed.

use serde_json::Value;

use super::fence::{Block, indent_of};
use super::{Field, yaml};
use crate::Finding;
use crate::text::excerpt;

pub(super) fn parse(block: &Block<'_>, findings: &mut Vec<Finding>) -> Vec<Field> {
    let entries = entries(block);
    let mut fields = match yaml::parse(&(block.lines.join("\n") + "\n")) {
        Some(fields) => fields
            .into_iter()
            .map(|field| Field { line: field.line + block.first_line - 1, ..field })
            .collect(),
        None => parse_apart(&entries, block.first_line, findings),
    };
    for field in fields.iter_mut().filter(|field| field.key.eq_ignore_ascii_case("description")) {
        if let Some(entry) = entries.iter().find(|entry| entry.line == field.line) {
            keep_prose(field, entry, findings);
        }
    }
    fields
}

/// A key and all the lines that belong to it.
struct Entry<'a> {
    key: &'a str,
    /// What follows the colon, then the further lines.
    value: Vec<&'a str>,
    line: usize,
}

/// The key that starts a line, and the rest of the line.
pub(super) fn key_of(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.split_once([':', '：'])?;
    let key = key.trim_end().trim_matches(['"', '\'', '*']);
    let is_word = key.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && key.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '.'));
    (is_word && !rest.starts_with("//")).then_some((key, rest))
}

fn entries<'a>(block: &Block<'a>) -> Vec<Entry<'a>> {
    let margin =
        block.lines.iter().find(|line| !line.trim().is_empty()).map_or(0, |line| indent_of(line));
    let mut entries: Vec<Entry<'a>> = Vec::new();
    for (line, text) in (block.first_line..).zip(&block.lines) {
        let text = &text[indent_of(text).min(margin)..];
        // A stray space must not bury the one key that a skill cannot do without.
        let is_buried =
            |last: &Entry<'_>| last.key == "name" && text.trim_start().starts_with("description:");
        let text = if entries.last().is_some_and(is_buried) { text.trim_start() } else { text };
        match (key_of(text), entries.last_mut()) {
            (Some((key, rest)), _) => entries.push(Entry { key, value: vec![rest.trim()], line }),
            (None, Some(last)) if !text.starts_with('#') => last.value.push(text),
            (None, _) => {}
        }
    }
    entries
}

fn parse_apart(
    entries: &[Entry<'_>],
    first_line: usize,
    findings: &mut Vec<Finding>,
) -> Vec<Field> {
    let known = findings.len();
    let mut fields = Vec::new();
    for entry in entries {
        let parse = |lines: &[String]| {
            Some(yaml::parse(&format!("key: {}\n", lines.join("\n")))?.pop()?.value)
        };
        let spaced: Vec<_> = entry.value.iter().map(|line| with_plain_indent(line)).collect();
        let at_margin =
            spaced[1..].iter().any(|line| !line.is_empty() && !line.starts_with([' ', '-']));
        let value = (!at_margin).then(|| parse(&spaced)).flatten().unwrap_or_else(|| {
            let message = format!(
                "the value of `{}` is not valid YAML, and was read as plain text",
                excerpt(entry.key)
            );
            let fix = "Put the value in double quotes, or on indented lines below `>-`.";
            findings.push(Finding::spec("header-yaml", message, fix).at_line(entry.line));
            let nested = spaced[0].is_empty() && !entry.key.eq_ignore_ascii_case("description");
            let quoted = || spaced.iter().map(|line| with_quoted_value(line)).collect::<Vec<_>>();
            (nested && !at_margin)
                .then(|| parse(&quoted()))
                .flatten()
                .unwrap_or_else(|| as_typed(entry).into())
        });
        fields.push(Field { key: entry.key.to_owned(), value, line: entry.line });
    }
    if findings.len() == known && !fields.is_empty() {
        let fix =
            "Write each key once, as `key: value` at the start of a line, and indent with spaces.";
        findings.push(
            Finding::spec(
                "header-yaml",
                "the header is not valid YAML, and was read key by key",
                fix,
            )
            .at_line(first_line),
        );
    }
    fields
}

/// YAML indents with spaces only; people also use tabs, and web pages no-break spaces.
fn with_plain_indent(line: &str) -> String {
    let text = line.trim_start();
    line[..line.len() - text.len()]
        .chars()
        .map(|c| if c == '\t' { "  " } else { " " })
        .chain([text])
        .collect()
}

fn with_quoted_value(line: &str) -> String {
    match key_of(line.trim_start()) {
        Some((key, rest)) if yaml::parse(line).is_none() => {
            format!("{}{key}: {}", &line[..indent_of(line)], Value::from(rest.trim()))
        }
        _ => line.to_owned(),
    }
}

fn as_typed(entry: &Entry<'_>) -> String {
    let is_block_mark = |line: &str| {
        line.starts_with(['|', '>']) && line[1..].chars().all(|c| matches!(c, '-' | '+'))
    };
    let lines = entry.value.iter().skip(usize::from(is_block_mark(entry.value[0])));
    let text =
        lines.map(|line| line.trim()).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    let unquoted =
        ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    unquoted.unwrap_or(&text).to_owned()
}

/// Valid YAML can still mean something other than the sentence that was typed.
fn keep_prose(field: &mut Field, entry: &Entry<'_>, findings: &mut Vec<Finding>) {
    let typed = as_typed(entry);
    let is_plain = !entry.value[0].starts_with(['"', '\'', '|', '>', '*']);
    let reason = match &field.value {
        Value::Array(_) | Value::Object(_) => "as a list or a table",
        // `#12` is prose, while `# note` is a comment.
        Value::String(read)
            if is_plain
                && typed
                    .strip_prefix(read.as_str())
                    .is_some_and(|rest| rest.starts_with(" #") && !rest.starts_with(" # ")) =>
        {
            "as ending at the `#`"
        }
        Value::String(read) if is_plain && typed.starts_with(['!', '&']) && *read != typed => {
            "without its first word"
        }
        _ => return,
    };
    let message = format!("YAML reads the description {reason}; it was kept as typed");
    findings.push(
        Finding::spec("header-yaml", message, "Put the value in double quotes.")
            .at_line(field.line),
    );
    field.value = typed.into();
}
