//! From Python imports to distributions, by the most trusted source that names each.

use std::collections::HashSet;

use super::declared::{Declarations, Ecosystem};
use super::reachable::{ReachableCode, Seen};
use super::requirement::normalize;
use super::{Basis, Pins, Requirement, Survey};
use crate::Runtime;
use crate::facts::Certainty::{Always, Optional};
use crate::facts::Kind;
use crate::tables::{
    PYTHON_STANDARD, Words, is_well_known_python, python_distributions, python_package_for,
    python_root,
};

/// Modules that are the user's own, a host program's or another system's, and so never guessed.
const NO_PACKAGE: Words = Words(
    "app bin common config conftest constants core helpers lib libs main models pip scripts settings \
     shared src tests tools util utils uno unohelper bmesh mathutils FreeCAD win32api win32com \
     win32con win32gui pythoncom pywintypes AppKit Foundation Quartz objc",
);
const MOST: usize = 200;

pub(super) fn requirements<'s>(
    survey: &Survey<'_>,
    reachable: &'s ReachableCode<'s>,
) -> Vec<Requirement> {
    let mut list = Vec::new();
    let mut entries = HashSet::new();
    let python = reachable.code.iter().filter(|code| code.runtime == Runtime::Python);
    for code in python.filter(|code| code.certainty > Optional && entries.insert(code.entry)) {
        for declared in survey.inline(code.entry).iter().flat_map(|block| &block.general) {
            declared.add_to(&mut list, None, code.certainty == Always);
        }
    }
    for seen in
        reachable.all(Kind::PythonLaunch).filter(|seen| seen.certainty > Optional).take(MOST)
    {
        launched(seen).iter().for_each(|it| it.add_to(&mut list, None, seen.certainty == Always));
    }
    let imports = imports(reachable);
    let Some((_, first)) = imports.first() else { return list };
    let hints = reachable.hints(Ecosystem::Python);
    let outside = reachable.path_outside();
    let mut wants_files = false;
    for (module, seen) in &imports {
        let root = python_root(module);
        let block = survey.inline(seen.code.entry).filter(|block| block.is_complete);
        let files = block.map_or_else(|| survey.python_files(seen.code.entry), |it| vec![it]);
        let mut found = declared_for(module, files);
        if block.is_none() && found.is_empty() {
            let is_trusted = |it: &Requirement| {
                it.basis != Basis::Guessed
                    || !outside.is_some_and(|path| may_lie_on(&path, module, seen))
            };
            found.extend(undeclared(survey, &hints, module, seen).filter(is_trusted));
        }
        wants_files |= block.is_none() && !found.is_empty();
        if block.is_none() && !found.is_empty() {
            found.extend(native_part(survey, &hints, root, seen));
        }
        found.iter().for_each(|it| it.add_to(&mut list, Some(root), seen.certainty == Always));
    }
    if wants_files {
        // Libraries load some of their own dependencies only if someone else has installed them.
        let folders: Vec<_> = survey.package.folders_above(first.code.entry).collect();
        let files = survey.python_files(first.code.entry);
        let nearest = files.iter().find(|file| folders.contains(&file.folder));
        let header = survey.stated().packages(Ecosystem::Python);
        // It is pinned for a library that imports `pkg_resources`, which newer releases lack.
        let prose = survey.prose().iter().filter_map(|line| line.package(Ecosystem::Python));
        let setuptools = prose.filter(|it| it.name == "setuptools" && it.is_specific()).take(1);
        for declared in
            nearest.iter().flat_map(|file| &file.general).chain(header).chain(setuptools)
        {
            declared.add_to(&mut list, None, false);
        }
    }
    list
}

/// uv writes a tool's version as in `ruff@0.5`.
pub(super) fn launched(seen: Seen<'_>) -> Option<Requirement> {
    let word = seen.mention.name.trim_end_matches("@latest");
    let pinned =
        word.split_once('@').filter(|(_, rest)| !rest.contains('/') && !word.contains("://"));
    let spec = pinned.map_or(word.to_owned(), |(name, version)| format!("{name}=={version}"));
    Requirement::python(&spec, Basis::Prose, seen.evidence("fetches it to run it".into()))
        .filter(|_| !word.ends_with(".py") && word != "python")
}

/// The lock of the first Python script, and the hashes of each file that one of `wanted` is from.
pub(super) fn pins(
    survey: &Survey<'_>,
    reachable: &ReachableCode<'_>,
    wanted: &[Requirement],
) -> Pins {
    let Some(entry) = super::lock_files::first_python(reachable).filter(|_| !wanted.is_empty())
    else {
        return Pins::new();
    };
    let is_wanted = |listed: &Requirement| wanted.iter().any(|it| it.evidence == listed.evidence);
    let files = survey.python_files(entry).into_iter().filter(|file| {
        !file.pins.is_empty() && file.general.iter().chain(&file.on_request).any(is_wanted)
    });
    let locked = survey.lock_for(entry).into_iter().flat_map(|lock| &lock.pins);
    files.flat_map(|file| &file.pins).chain(locked).cloned().collect()
}

/// Each foreign module once, where it is most surely needed.
fn imports<'s>(reachable: &'s ReachableCode<'s>) -> Vec<(String, Seen<'s>)> {
    let mut found: Vec<(String, Seen<'s>)> = Vec::new();
    for seen in reachable.imports().filter(|seen| seen.code.runtime == Runtime::Python) {
        let name = &seen.mention.name;
        if PYTHON_STANDARD.has(name.split('.').next().unwrap_or(name)) {
            continue;
        }
        // In `from google import genai`, the member is the distribution.
        let members = seen.mention.members.iter().map(|member| format!("{name}.{member}"));
        let deeper: Vec<_> = members.filter(|it| python_root(it).len() > name.len()).collect();
        let modules = if deeper.is_empty() { vec![name.clone()] } else { deeper };
        for module in modules {
            match found.iter().position(|(other, _)| python_root(other) == python_root(&module)) {
                Some(at) if found[at].1.certainty < seen.certainty => found[at] = (module, seen),
                None if found.len() < MOST => found.push((module, seen)),
                _ => {}
            }
        }
    }
    for seen in reachable.mentions().filter(|seen| seen.certainty > Optional) {
        let has = |wanted: &str| found.iter().any(|(module, _)| python_root(module) == wanted);
        if let Kind::Implied { library, .. } = seen.mention.kind
            && has(library)
            && !has(&seen.mention.name)
        {
            found.push((seen.mention.name.clone(), seen));
        }
    }
    found
}

fn declared_for(module: &str, files: Vec<&Declarations>) -> Vec<Requirement> {
    let names = Names::of(module);
    let mut groups = files.into_iter().flat_map(|file| [&file.general, &file.on_request]);
    let found = groups.find_map(|group| {
        let best = names.best(group.iter())?;
        Some(group.iter().filter(|it| it.name == best.name).cloned().collect())
    });
    found.unwrap_or_default()
}

fn undeclared(
    survey: &Survey<'_>,
    hints: &[Requirement],
    module: &str,
    seen: &Seen<'_>,
) -> Option<Requirement> {
    let (names, root) = (Names::of(module), python_root(module));
    let prose = survey.prose().iter().filter_map(|line| line.package(Ecosystem::Python));
    let stated = survey.stated();
    let named = names.best(stated.packages(Ecosystem::Python));
    let named = named.or_else(|| names.best(hints.iter().chain(prose)));
    named.cloned().or_else(|| {
        let name = python_package_for(module);
        if let Some(evidence) = stated.mention_of(&name) {
            return Requirement::python(&name, Basis::Prose, evidence);
        }
        let reason = match seen.mention.kind {
            Kind::Implied { library, feature } => format!("uses {library} for {feature}"),
            _ => format!("imports {root}"),
        };
        let is_private = root.starts_with('_') && python_distributions(module).is_none();
        Requirement::python(&name, Basis::Guessed, seen.evidence(reason))
            .filter(|guess| !is_private && !NO_PACKAGE.has(root) && guess.spec == name)
    })
}

/// A module in its author's other folders has a name that anyone may have registered.
fn may_lie_on(path: &Seen<'_>, module: &str, import: &Seen<'_>) -> bool {
    let comes_before =
        import.code.path == path.code.path && import.mention.line < path.mention.line;
    !comes_before && import.mention.kind == Kind::Import && !is_well_known_python(module)
}

/// The wheel with the C library that a binding loads and does not depend on.
fn native_part(
    survey: &Survey<'_>,
    hints: &[Requirement],
    root: &str,
    seen: &Seen<'_>,
) -> Option<Requirement> {
    let module = match root {
        "openslide" => "openslide_bin",
        "psycopg" => "psycopg_binary",
        "pyvips" => "pyvips_binary",
        _ => return None,
    };
    let declared = declared_for(module, survey.python_files(seen.code.entry)).pop();
    let mut part = declared.or_else(|| undeclared(survey, hints, module, seen))?;
    if part.basis == Basis::Guessed {
        part.evidence = seen.evidence(format!("imports {root}"));
    }
    Some(part)
}

/// What the distribution that holds a module may be called.
struct Names {
    exact: Vec<String>,
    /// Where no table knows better, a name that differs only by the customary affixes will do.
    stem: Option<String>,
}

impl Names {
    fn of(module: &str) -> Self {
        let root = python_root(module);
        match python_distributions(module).filter(|(known, _)| *known == root) {
            Some((_, names)) => {
                Self { exact: names.split(' ').map(normalize).collect(), stem: None }
            }
            None => {
                let two_parts = module.split('.').take(2).collect::<Vec<_>>().join(".");
                let exact = vec![normalize(root), normalize(&two_parts)];
                Self { stem: Some(stem(&exact[0])), exact }
            }
        }
    }

    /// An exact name beats a likely one, the index beats a URL, and a version beats none.
    fn best<'r>(&self, all: impl Iterator<Item = &'r Requirement>) -> Option<&'r Requirement> {
        let ranked = all.filter_map(|candidate| {
            let exact = self.exact.contains(&candidate.name);
            let fits = exact || self.stem.as_ref().is_some_and(|it| *it == stem(&candidate.name));
            fits.then_some(((!exact, candidate.is_url, !candidate.is_specific()), candidate))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, candidate)| candidate)
    }
}

fn stem(name: &str) -> String {
    let is_affix = |word: &&str| {
        matches!(*word, "py" | "python" | "sdk" | "client" | "core" | "binary" | "cpu" | "lib")
    };
    let joined: String = name.split('-').filter(|word| !is_affix(word)).collect();
    let stem = joined.trim_start_matches("py").trim_end_matches("py");
    if stem.len() < 3 { name.to_owned() } else { stem.to_owned() }
}
