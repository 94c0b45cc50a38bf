//! What belongs to a source and is not in it: a submodule, or the content of a file in Git LFS.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use skillpen_policy::Error;
use skillpen_skill::{Finding, PackageLimits, PackagePath, Source};

use crate::check::Checked;
use crate::paths::{contains, folder_of, join, overlap};
use crate::{LocalSource, RefusedSkill};

/// The rule of a finding about a gap within a skill.
pub(crate) const NOT_FETCHED: &str = "not-fetched";
const MOST_SUBMODULES: usize = 1000;

#[derive(Debug, Clone)]
pub struct Gap {
    pub path: String,
    pub error: Error,
    pub is_submodule: bool,
}

impl Gap {
    pub(crate) fn submodule(path: String, error: Error) -> Self {
        Self { path, error: error.context("this submodule is missing"), is_submodule: true }
    }

    pub(crate) fn large_file(path: String, error: Error) -> Self {
        Self { path, error: error.context("this is only a Git LFS pointer"), is_submodule: false }
    }
}

/// A gap in a skill becomes a finding. Any other may have hidden a skill, and so is a refusal.
pub(crate) fn report<T>(
    local: &LocalSource,
    source: &Source,
    limits: PackageLimits,
    checked: &mut Checked<T>,
) {
    let mut gaps = local.gaps.clone();
    for path in empty_submodules(local, source, limits) {
        if !local.gaps.iter().any(|gap| gap.path == path) {
            let hint =
                "Run `git submodule update --init --recursive`, or add the repository by its URL.";
            gaps.push(Gap::submodule(path, Error::not_found("its folder is empty", hint)));
        }
    }
    for Gap { path, error, .. } in gaps.into_iter().filter(|gap| overlap(&gap.path, &local.below)) {
        let skills = checked.skills.iter_mut().map(|(skill, _)| skill);
        let holders: Vec<_> =
            skills.filter(|skill| contains(folder_of(&skill.path), &path)).collect();
        if holders.is_empty() {
            checked.refused.push(RefusedSkill::because(
                if path.is_empty() { ".".into() } else { path },
                error,
            ));
            continue;
        }
        for skill in holders {
            let file = path[folder_of(&skill.path).len()..].trim_start_matches('/');
            skill.findings.retain(|finding| finding.rule != "lfs-pointer" || finding.file != file);
            skill.findings.push(
                Finding::warning(NOT_FETCHED, &error.message, error.hint.to_string()).in_file(file),
            );
        }
    }
}

/// The URL of each submodule that a folder's `.gitmodules` names, by its path from there.
pub(crate) fn declared_submodules(source: &Source, folder: &str) -> BTreeMap<String, String> {
    let content = source.file(&join(folder, ".gitmodules"), 1 << 20).and_then(Result::ok);
    let text = format!("\n{}", String::from_utf8_lossy(&content.unwrap_or_default()));
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let sections = lines.split(|line| line.starts_with('[')).filter_map(|section| {
        let value = |wanted: &str| {
            let mut pairs = section.iter().filter_map(|line| line.split_once('='));
            let (_, value) = pairs.rfind(|(key, _)| key.trim().eq_ignore_ascii_case(wanted))?;
            Some(match value.trim().strip_prefix('"') {
                Some(quoted) => quoted.split('"').next()?,
                None => value.split(['#', ';']).next()?.trim(),
            })
        };
        Some((
            PackagePath::normalize(value("path")?)?.to_string(),
            value("url").unwrap_or_default().to_owned(),
        ))
    });
    sections.collect()
}

/// A clone without `--recursive` leaves them, and so does a forge's "Download ZIP".
fn empty_submodules(local: &LocalSource, source: &Source, limits: PackageLimits) -> Vec<String> {
    let in_checkout = || {
        let real = local.path.canonicalize().ok().filter(|real| real.is_dir())?;
        let top = real.ancestors().find(|folder| folder.join(".git").exists())?;
        let (found, below) =
            (search(&Source::open(top, limits).ok()?), real.strip_prefix(top).ok()?);
        let inside = found.iter().filter_map(|path| Path::new(path).strip_prefix(below).ok());
        Some(inside.map(|path| path.to_string_lossy().into_owned()).collect())
    };
    in_checkout().unwrap_or_else(|| search(source))
}

fn search(source: &Source) -> Vec<String> {
    // A forge's zip has all in one folder.
    let wrapper = source.names_in("").filter(|names| names.len() == 1).unwrap_or_default();
    let (mut waiting, mut seen, mut empty) =
        ([vec![String::new()], wrapper].concat(), BTreeSet::new(), Vec::new());
    while let Some(folder) = waiting.pop() {
        for path in
            declared_submodules(source, &folder).into_keys().map(|path| join(&folder, &path))
        {
            if seen.len() == MOST_SUBMODULES {
                return empty;
            }
            match seen.insert(path.clone()).then(|| source.names_in(&path)).flatten() {
                Some(names) if names.is_empty() => empty.push(path),
                Some(_) => waiting.push(path),
                None => {}
            }
        }
    }
    empty
}
