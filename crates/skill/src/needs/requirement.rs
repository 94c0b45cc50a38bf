//! A stranger's text to a package that is safe to hand to an installer.

use serde::Serialize;

use super::{Basis, Evidence};
use crate::tables::is_npm_name;

const LONGEST: usize = 500;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Requirement {
    /// Normalised.
    pub name: String,
    /// For Python one PEP 508 line, and for npm a range or a URL. Never an option or a local path.
    pub spec: String,
    /// From a URL or git, and not from the index.
    pub is_url: bool,
    pub basis: Basis,
    /// False where the script can start without it.
    pub essential: bool,
    /// The imports that it serves.
    pub modules: Vec<String>,
    pub evidence: Evidence,
}

impl Requirement {
    /// Reads a PEP 508 line, or a URL that shows its package's name.
    pub fn python(text: &str, basis: Basis, evidence: Evidence) -> Option<Self> {
        Self::python_within(LONGEST, text, basis, evidence)
    }

    pub(super) fn python_within(
        longest: usize,
        text: &str,
        basis: Basis,
        evidence: Evidence,
    ) -> Option<Self> {
        let text = Some(text.trim()).filter(|text| text.len() <= longest)?;
        let (text, marker) = match text.split_once(';') {
            Some((text, marker)) => (text.trim(), format!(" ; {}", checked_marker(marker)?)),
            None => (text, String::new()),
        };
        let (name, rest) = match is_remote(text) {
            true => (name_in_url(text)?, format!("@{text}")),
            false => {
                let (name, rest) = text.split_at(text.find(|c| !in_name(c)).unwrap_or(text.len()));
                (name, rest.to_owned())
            }
        };
        let (extras, rest) = match rest.trim_start().strip_prefix('[') {
            Some(rest) => rest.split_once(']').and_then(|(extras, rest)| {
                let extras: Vec<_> = extras.split(',').map(str::trim).collect();
                let are_names = extras.iter().all(|extra| is_python_name(extra));
                are_names.then(|| (format!("[{}]", extras.join(",")), rest))
            })?,
            None => (String::new(), rest.as_str()),
        };
        let url = rest.trim_start().strip_prefix('@').map(str::trim);
        let source = match url {
            Some(url) => is_remote(url).then(|| format!(" @ {url}"))?,
            None => checked_versions(rest)?,
        };
        let name = (is_python_name(name) && !is_archive(name)).then(|| normalize(name))?;
        let spec = format!("{name}{extras}{source}{marker}");
        Some(Self::new(name, spec, url.is_some(), basis, evidence))
    }

    /// Reads `name` or `name@range`.
    pub fn npm(text: &str, basis: Basis, evidence: Evidence) -> Option<Self> {
        let (name, spec) = split_npm(Some(text.trim()).filter(|text| text.len() <= LONGEST)?);
        let is_url = is_remote(spec) || is_hosted_repository(spec);
        let is_alias = |alias| {
            let (name, range) = split_npm(alias);
            is_npm_name(name) && !is_archive(name) && is_npm_range(range)
        };
        let fits = is_url || is_npm_range(spec) || spec.strip_prefix("npm:").is_some_and(is_alias);
        (fits && is_npm_name(name) && !is_archive(name))
            .then(|| Self::new(name.to_owned(), spec.to_owned(), is_url, basis, evidence))
    }

    /// An R package, as conda-forge calls it. Its name is the one that the script loads.
    pub fn r(name: &str, evidence: Evidence) -> Option<Self> {
        let package = format!("r-{}", name.to_ascii_lowercase());
        is_python_name(name)
            .then(|| Self::new(package.clone(), package, false, Basis::Prose, evidence))
    }

    fn new(name: String, spec: String, is_url: bool, basis: Basis, evidence: Evidence) -> Self {
        Self { name, spec, is_url, basis, essential: true, modules: Vec::new(), evidence }
    }

    /// Whether it says more than a name.
    pub(super) fn is_specific(&self) -> bool {
        self.spec != self.name && self.spec != "*"
    }

    /// Puts a package on a list once, with every import that it serves.
    pub(super) fn add_to(&self, list: &mut Vec<Self>, module: Option<&str>, essential: bool) {
        // One file may name a package twice, for different platforms.
        let is_same = |other: &Self| {
            other.name == self.name
                && (other.spec == self.spec
                    || !other.spec.contains(';')
                    || !self.spec.contains(';'))
        };
        let index = list.iter().position(is_same).unwrap_or_else(|| {
            list.push(Self { essential, ..self.clone() });
            list.len() - 1
        });
        let entry = &mut list[index];
        entry.essential |= essential;
        if let Some(module) = module.filter(|module| !entry.modules.iter().any(|m| m == module)) {
            entry.modules.push(module.to_owned());
        }
    }
}

/// As PEP 503 has it.
pub(super) fn normalize(name: &str) -> String {
    let words: Vec<_> = name.split(['-', '_', '.']).filter(|word| !word.is_empty()).collect();
    words.join("-").to_ascii_lowercase()
}

fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

fn is_python_name(name: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    name.starts_with(is_edge) && name.ends_with(is_edge) && name.chars().all(in_name)
}

/// Installers take such a name for a local file.
fn is_archive(name: &str) -> bool {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase());
    matches!(extension.as_deref(), Some("whl" | "zip" | "gz" | "tgz" | "tar" | "bz2" | "txt"))
}

/// `$` is left out, since installers would expand it to a variable's value.
fn is_remote(url: &str) -> bool {
    let schemes = ["https", "http", "git+https", "git+http", "git+ssh", "git"];
    url.split_once("://").is_some_and(|(scheme, rest)| {
        schemes.contains(&scheme)
            && rest.starts_with(|c: char| c.is_ascii_alphanumeric())
            && rest.chars().all(|c| in_name(c) || "/:@#=&?%+~".contains(c))
    })
}

fn name_in_url(url: &str) -> Option<&str> {
    if let Some((_, egg)) = url.split_once("egg=") {
        return egg.split('&').next();
    }
    let path = url.split(['#', '?']).next()?.split_once("://")?.1.split_once('/')?.1;
    let file = path.split('@').next()?.trim_end_matches('/').rsplit('/').next()?;
    match file.strip_suffix(".whl") {
        Some(wheel) => wheel.split('-').next(),
        None => url.starts_with("git").then(|| file.trim_end_matches(".git")),
    }
}

fn checked_versions(text: &str) -> Option<String> {
    let text = text.trim().trim_start_matches('(').trim_end_matches(')');
    let clauses = text.split(',').map(str::trim).filter(|clause| !clause.is_empty());
    let clauses = clauses.map(|clause| {
        let operators = ["===", "==", "~=", "!=", ">=", "<=", ">", "<"];
        let operator = operators.into_iter().find(|operator| clause.starts_with(operator))?;
        let version = clause[operator.len()..].trim().trim_start_matches('v');
        is_python_version(version, matches!(operator, "==" | "!="))
            .then(|| format!("{operator}{version}"))
    });
    Some(clauses.collect::<Option<Vec<_>>>()?.join(","))
}

fn is_python_version(version: &str, may_be_open: bool) -> bool {
    let version = version.strip_suffix(".*").filter(|_| may_be_open).unwrap_or(version);
    let (public, local) = version.split_once('+').unwrap_or((version, ""));
    let stages = ["", "a", "b", "c", "rc", "alpha", "beta", "pre", "post", "dev"];
    public.starts_with(|c: char| c.is_ascii_digit())
        && !public.ends_with('.')
        && public
            .split(|c: char| c.is_ascii_digit() || ".!-".contains(c))
            .all(|s| stages.contains(&s))
        && local.chars().all(in_name)
}

fn checked_marker(marker: &str) -> Option<&str> {
    let is_plain = marker.chars().all(|c| in_name(c) || " '\"()<>=!~*".contains(c));
    let has_option = marker.split(' ').any(|word| word.starts_with('-'));
    (is_plain && !has_option && marker.contains(['\'', '"'])).then(|| marker.trim())
}

fn split_npm(text: &str) -> (&str, &str) {
    match text.match_indices('@').find(|(at, _)| *at > 0) {
        Some((at, _)) if at + 1 < text.len() => (&text[..at], text[at + 1..].trim()),
        Some((at, _)) => (&text[..at], "*"),
        None => (text, "*"),
    }
}

fn is_npm_range(range: &str) -> bool {
    !range.starts_with(['.', '-'])
        && !is_archive(range)
        && range.chars().all(|c| in_name(c) || " ^~<>=|*+".contains(c))
}

/// npm's short forms, such as `github:owner/name#tag` and `owner/name`.
fn is_hosted_repository(spec: &str) -> bool {
    let hosts = ["github:", "gitlab:", "bitbucket:"];
    let path = hosts.iter().find_map(|host| spec.strip_prefix(host)).unwrap_or(spec);
    let (path, revision) = path.split_once('#').unwrap_or((path, "HEAD"));
    path.split_once('/').is_some_and(|(owner, name)| is_python_name(owner) && is_python_name(name))
        && !is_archive(path)
        && is_python_name(revision)
}
