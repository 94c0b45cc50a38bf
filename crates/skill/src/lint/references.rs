//! Scripts that the text names and the package lacks.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern;
use crate::text::excerpt;
use crate::{Finding, Package, PackagePath};

static EXTENSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.(?:py|sh|js|mjs|cjs|ts|rb)\b"));
const MOST: usize = 50;
const LONGEST_PATH: usize = 300;

pub(super) fn missing_scripts(package: &Package) -> Vec<Finding> {
    let text = package.files[&package.skill_file].text();
    let (mut named, mut findings) = (HashSet::new(), Vec::new());
    for (number, line) in (1..).zip(text.lines()) {
        for extension in EXTENSION.find_iter(line.as_bytes()) {
            let Some(path) = own_path(package, line, extension.end()) else { continue };
            if !package.files.contains_key(&path)
                && findings.len() < MOST
                && named.insert(path.clone())
            {
                let message = format!(
                    "the text names {}, which is not in the package",
                    excerpt(path.as_str())
                );
                let finding = Finding::warning(
                    "script-missing",
                    message,
                    "Add the script, or correct the path.",
                );
                findings.push(finding.in_file(&package.skill_file).at_line(number));
            }
        }
    }
    findings
}

/// The path that ends at `end`, if it is meant to be in the skill. Others are the user's own files.
fn own_path(package: &Package, line: &str, end: usize) -> Option<PackagePath> {
    let in_path = |c: &char| c.is_alphanumeric() || "_-./\\~${}<>%*".contains(*c);
    let length: usize =
        line[..end].chars().rev().take(LONGEST_PATH).take_while(in_path).map(char::len_utf8).sum();
    let word = line[end - length..end].trim_start_matches('*');
    let goes_on =
        line[end..].strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
    let plain = word.trim_start_matches("./");
    let path = package.after_own_folder(word).or(plain.starts_with("scripts/").then_some(plain))?;
    PackagePath::normalize(path).filter(|_| !goes_on && !path.contains(['*', '<', '{', '$']))
}
