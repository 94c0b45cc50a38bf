//! The patterns of the tables. They need no compiling, which would slow every run.

use std::path::Path;

/// Matches the end of a path, in any case. `*` stands for any part of one name.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    /// Each name's pieces between its stars, the last name first.
    names: Vec<Vec<String>>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let text = text.trim_start_matches("**/").trim_end_matches("/**").to_ascii_lowercase();
        let names = text.rsplit('/').filter(|name| !matches!(*name, "" | "."));
        Self { names: names.map(|name| name.split('*').map(str::to_owned).collect()).collect() }
    }

    /// From patterns that spaces separate.
    pub fn list(text: &str) -> Vec<Self> {
        text.split_whitespace().map(Self::new).collect()
    }

    /// `name` is in lower case.
    pub fn matches_in(&self, folder: &Path, name: &[u8]) -> bool {
        let [last, above @ ..] = &self.names[..] else { return false };
        fits(last, name) && {
            let mut names = folder.iter().rev().map(|name| name.to_ascii_lowercase());
            above.iter().all(|pieces| {
                names.next().is_some_and(|name| fits(pieces, name.as_encoded_bytes()))
            })
        }
    }
}

pub(crate) fn any_matches(patterns: &[Pattern], path: &Path) -> bool {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return false };
    let name = name.to_ascii_lowercase();
    patterns.iter().any(|pattern| pattern.matches_in(folder, name.as_encoded_bytes()))
}

fn fits(pieces: &[String], name: &[u8]) -> bool {
    let [first, middle @ .., last] = pieces else { return pieces[0].as_bytes() == name };
    let between =
        name.strip_suffix(last.as_bytes()).and_then(|it| it.strip_prefix(first.as_bytes()));
    let after = |rest: &'_ [u8], piece: &String| {
        memchr::memmem::find(rest, piece.as_bytes()).map(|at| at + piece.len())
    };
    between.is_some_and(|rest| {
        middle.iter().try_fold(0, |at, piece| Some(at + after(&rest[at..], piece)?)).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_at_the_end_of_a_path() {
        for (pattern, path, expected) in [
            (".env", "a/b/.ENV", true),
            (".env", "a/x.env", false),
            (".env.*", ".env.local", true),
            ("a*a", "a", false),
            ("*-sdk-*.json", "app-sdk-1.json", true),
            ("*-sdk-*.json", "app-sdk.json", false),
            (".kube/config", "deep/.kube/config", true),
            (".kube/config", "config", false),
            ("**/private/", "a/private", true),
            ("", "a", false),
        ] {
            let found = any_matches(&Pattern::list(pattern), path.as_ref());
            assert_eq!(found, expected, "{pattern} on {path}");
        }
    }
}
