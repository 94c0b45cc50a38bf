//! Finds the header's lines between the two rows of dashes.

use super::recover::key_of;
use crate::{Finding, Refusal};

const LONGEST: usize = 64 << 10;
const HOW_TO_ADD: &str = "Start the file with these four lines: `---`, `name: my-skill`, `description: What it does and when to use it.`, `---`.";

pub(super) struct Block<'a> {
    pub lines: Vec<&'a str>,
    /// The number in the file of `lines[0]`.
    pub first_line: usize,
}

pub(super) fn find<'a>(text: &'a str, findings: &mut Vec<Finding>) -> Result<Block<'a>, Refusal> {
    let start = &text[..text.floor_char_boundary(LONGEST)];
    let lines: Vec<_> = crate::text::lines(start).collect();
    let mut fault = |line: usize, message: &str, fix: &str| {
        findings.push(Finding::spec("header-fence", message, fix).at_line(line + 1))
    };

    let Some(open) = opening(&lines) else {
        if start.starts_with("name:")
            && let Some(close) = lines.iter().position(|line| is_dashes(line))
        {
            fault(0, "the header has no opening `---`", "Add `---` above its first key.");
            return Ok(Block { lines: lines[..close].to_vec(), first_line: 1 });
        }
        return Err(match () {
            () if start.contains('\0') => {
                Refusal::new("SKILL.md is not UTF-8 text", "Save it as UTF-8.")
            }
            () if lines.len() == 1 && lines[0].ends_with(".md") && lines[0].contains('/') => {
                Refusal::new(
                    "SKILL.md holds only a path, as git leaves a link where it cannot make one",
                    "Put the file that it names in its place.",
                )
            }
            () => {
                Refusal::new("SKILL.md has no header, so the skill has no description", HOW_TO_ADD)
            }
        });
    };
    if open > 0 {
        fault(open, "the header does not start on the first line", "Remove what comes before it.");
    }
    let rest = &lines[open + 1..];
    let indent = indent_of(lines[open]);
    let closes =
        |line: &&str| indent_of(line) <= indent && (is_dashes(line) || line.trim() == "...");
    let close =
        rest.iter().position(closes).or_else(|| rest.iter().position(|line| is_dashes(line)));
    let length = match close {
        Some(length) => length,
        None if start.len() < text.len() && !rest.iter().any(|line| line.trim().is_empty()) => {
            return Err(Refusal::new(
                "the header is past the limit of 64 KiB",
                "Move the long text below the closing `---`.",
            ));
        }
        None => {
            fault(
                open,
                "the header has no closing `---`, so it was read up to the first empty line",
                "Add `---` after its last key.",
            );
            rest.iter()
                .position(|line| line.trim().is_empty() || line.starts_with('#'))
                .unwrap_or(rest.len())
        }
    };
    for at in [Some(open), close.map(|length| open + 1 + length)].into_iter().flatten() {
        if lines[at].trim_end() != "---" {
            fault(at, "this row is not exactly three hyphens", "Write `---`.");
        }
    }
    Ok(Block { lines: rest[..length].to_vec(), first_line: open + 2 })
}

/// Chat windows and licence tools put things before the header. A rule further down is no header.
fn opening(lines: &[&str]) -> Option<usize> {
    let mut in_comment = false;
    let open = lines.iter().position(|line| {
        let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let commented = in_comment || line.starts_with("<!--");
        in_comment = commented && !line.contains("-->");
        !(commented || line.is_empty() || line.starts_with("```") || line.starts_with('#'))
    })?;
    let has_a_key = || {
        lines[open + 1..]
            .iter()
            .find(|line| !line.trim().is_empty())
            .is_some_and(|line| key_of(line.trim()).is_some())
    };
    (is_dashes(lines[open]) && (open == 0 || has_a_key())).then_some(open)
}

/// Word processors turn three hyphens into a dash.
fn is_dashes(line: &str) -> bool {
    let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    line.chars().all(|c| matches!(c, '-' | '–' | '—')) && line.len() >= 3
}

pub(super) fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}
