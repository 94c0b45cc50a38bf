//! Files that a script says it wrote, in places from which nothing comes back.

use std::collections::BTreeSet;

use skillpen_sandbox::{HOME, Sandbox};

const MOST: usize = 8;

/// Only paths in its output count, since caches and temporary files are left in these places too.
pub(super) async fn notices(sandbox: &dyn Sandbox, last_words: &str) -> Vec<String> {
    let words =
        last_words.split(|c: char| c.is_whitespace() || c.is_control() || "\"'`(),=".contains(c));
    let is_below =
        |word: &str, folder| word.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'));
    let paths: BTreeSet<_> = words
        .map(|word| word.trim_end_matches(['.', ':', '/']))
        .filter(|word| is_below(word, "/tmp") || is_below(word, HOME))
        .take(MOST)
        .collect();
    let mut notices = Vec::new();
    for path in paths {
        if sandbox.status(path).await.is_ok() {
            notices.push(format!(
                "{path} stayed in the sandbox. To keep it, have the script write it to its working directory."
            ));
        }
    }
    notices
}
