//! Characters that a model reads and a person cannot see.

use crate::Finding;
use crate::text::line_at;

pub(super) fn find(text: &str) -> Option<Finding> {
    let bytes = text.as_bytes();
    // In UTF-8, each character of interest starts with one of these bytes.
    let starts = memchr::memchr3_iter(0xE2, 0xEF, 0xF3, bytes)
        .chain(memchr::memchr2_iter(0xE1, 0xE3, bytes));
    let mut hidden = starts.filter(|&at| is_hidden(&text[..at], &text[at..]));
    let first = hidden.next()?;
    let (first, count) = hidden.fold((first, 1), |(first, count), at| (first.min(at), count + 1));
    let code = u32::from(text[first..].chars().next()?);
    let message =
        format!("{count} invisible character(s), the first U+{code:04X}, can hide or reorder text");
    Some(
        Finding::warning(
            "hidden-unicode",
            message,
            "Read the file in an editor that shows them, and remove them.",
        )
        .at_line(line_at(text, first)),
    )
}

fn is_hidden(before: &str, from_here: &str) -> bool {
    const BLACK_FLAG: char = '\u{1F3F4}';
    const LONGEST_FLAG: usize = 7;
    let is_tag = |c: &char| ('\u{E0000}'..='\u{E007F}').contains(c);
    let is_selector = |c: char| matches!(c, '\u{FE00}'..='\u{FE0F}' | '\u{E0100}'..='\u{E01EF}');
    let is_joiner = |c: char| matches!(c, '\u{200C}' | '\u{200D}');
    let previous = before.chars().next_back();
    match from_here.chars().next() {
        Some(
            '\u{200B}'
            | '\u{202A}'..='\u{202E}'
            | '\u{2060}'..='\u{2064}'
            | '\u{2066}'..='\u{2069}',
        ) => true,
        Some('\u{FEFF}' | '\u{115F}' | '\u{1160}' | '\u{180E}' | '\u{3164}' | '\u{FFA0}') => true,
        // Emoji, Persian and Indic text need single joiners; ASCII needs none.
        Some(c) if is_joiner(c) => previous.is_none_or(|c| c.is_ascii() || is_joiner(c)),
        // One selector picks a glyph. A run of them carries data.
        Some(c) if is_selector(c) => previous.is_some_and(is_selector),
        // The flags of Scotland and Wales are spelled with a few tags.
        Some(c) if is_tag(&c) => {
            before.chars().rev().take(LONGEST_FLAG).find(|c| !is_tag(c)) != Some(BLACK_FLAG)
        }
        _ => false,
    }
}
