//! R, line by line: the packages that it loads, and the files that it sources.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::Certainty::{Always, Sometimes};
use super::{Facts, Kind};
use crate::lint::pattern;

/// Each has the name in its group. A test for a package mostly comes before a stop or an install.
static SIGNS: LazyLock<[(Kind, Regex); 5]> = LazyLock::new(|| {
    [
        (Kind::Import, r#"\b(?:library|require)\(\s*['"]?([A-Za-z][\w.]*)['"]?\s*[,)]"#),
        (Kind::Import, r#"\b(?:requireNamespace|loadNamespace)\(\s*['"]([A-Za-z][\w.]*)['"]"#),
        (Kind::Import, r#"'[^']*'|"[^"]*"|\b([A-Za-z][\w.]*):::?\w"#),
        (Kind::Read, r#"\bSys\.getenv\(\s*['"](\w+)"#),
        (Kind::Call, r#"\bsystem2?\(\s*['"]([\w.-]+)"#),
    ]
    .map(|(kind, source)| (kind, pattern(source)))
});

pub(super) fn facts(source: &str) -> Facts {
    let (mut facts, mut is_suppressed) = (Facts::default(), false);
    for (whole, number) in source.lines().zip(1..) {
        let line = whole.split('#').next().unwrap_or_default();
        // Scripts wrap their calls of `library` in a block that keeps them quiet.
        is_suppressed = line.starts_with("suppress") && line.contains('{')
            || is_suppressed && !line.starts_with('}');
        let is_plain = is_suppressed || !line.starts_with(char::is_whitespace);
        for (kind, sign) in SIGNS.iter().filter(|_| !line.contains("character.only")) {
            let is_certain = is_plain && *kind == Kind::Import && line.contains("library(");
            for found in sign.captures_iter(line.as_bytes()).filter_map(|groups| groups.get(1)) {
                facts.note(
                    *kind,
                    &line[found.range()],
                    number,
                    if is_certain { Always } else { Sometimes },
                );
            }
        }
        for text in line.split(['"', '\'']).skip(1).step_by(2) {
            facts.note_path(text, number, if is_plain { Always } else { Sometimes });
        }
    }
    facts
}
