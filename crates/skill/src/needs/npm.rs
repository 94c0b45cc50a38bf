//! From JavaScript imports to npm packages, by the most trusted source that names each.

use super::declared::Ecosystem;
use super::reachable::{ReachableCode, Seen};
use super::{Basis, NpmProject, Requirement, Survey};
use crate::facts::Certainty::{Always, Optional};
use crate::facts::Kind;
use crate::tables::npm_package_for;

const MOST: usize = 200;

pub(super) fn project<'s>(
    survey: &Survey<'_>,
    reachable: &'s ReachableCode<'s>,
) -> Option<NpmProject> {
    let imports = reachable.imports().filter(|seen| seen.code.is_javascript());
    let imports = imports.filter_map(|seen| Some((npm_package_for(&seen.mention.name)?, seen)));
    let launches = reachable.all(Kind::Launch).filter(|seen| seen.certainty > Optional);
    let launches = launches.filter_map(|seen| Some((launched(seen)?.name, seen)));
    let mut imports = imports.chain(launches).peekable();
    let manifest = survey.manifest(imports.peek()?.1.code.entry);
    let hints = reachable.hints(Ecosystem::Npm);
    let mut packages = Vec::new();
    for (name, seen) in imports.take(MOST) {
        let manifests = || survey.manifest(seen.code.path).into_iter().chain(manifest);
        if manifests().any(|manifest| manifest.name == name) {
            continue;
        }
        let is_it = |candidate: &&Requirement| candidate.name == name;
        let declared = manifests().flat_map(|it| it.general.iter().chain(&it.on_request));
        let mut declared = declared.chain(survey.stated().packages(Ecosystem::Npm));
        let named = declared.find(is_it).or_else(|| {
            let prose = survey.prose().iter().filter_map(|line| line.package(Ecosystem::Npm));
            hints.iter().chain(prose).filter(is_it).min_by_key(|it| (it.is_url, !it.is_specific()))
        });
        let is_import = seen.mention.kind == Kind::Import;
        // Deno's imports name the registry, and may give a version.
        let written = seen.mention.name.strip_prefix("npm:").map(|rest| {
            let version = rest[name.len()..].split('/').next().unwrap_or_default();
            Requirement::npm(
                &format!("{name}{version}"),
                Basis::Declared,
                seen.evidence(format!("imports {name}")),
            )
        });
        let named = written
            .as_ref()
            .and_then(Option::as_ref)
            .filter(|it| it.is_specific() || named.is_none())
            .or(named);
        let guess = || match is_import {
            true => {
                Requirement::npm(&name, Basis::Guessed, seen.evidence(format!("imports {name}")))
            }
            false => launched(seen),
        };
        if let Some(package) = named.cloned().or_else(guess) {
            let module = is_import.then_some(seen.mention.name.as_str());
            package.add_to(&mut packages, module, is_import && seen.certainty == Always);
        }
    }
    for declared in manifest.iter().flat_map(|manifest| &manifest.general) {
        declared.add_to(&mut packages, None, false);
    }
    let folder = manifest.map(|manifest| manifest.folder.as_str());
    let lock = super::NPM_LOCKS.into_iter().find_map(|lock| survey.file(folder?, lock)).cloned();
    let folder = folder.unwrap_or_default().to_owned();
    (!packages.is_empty()).then_some(NpmProject { folder, lock, packages })
}

/// A guess, since the word may be a program of the user's own project, or of another package.
fn launched(seen: Seen<'_>) -> Option<Requirement> {
    let package = match seen.mention.name.trim_end_matches("@latest") {
        "tsc" => "typescript",
        package => package,
    };
    Requirement::npm(package, Basis::Guessed, seen.evidence("runs it with npx".into()))
}
