//! From JavaScript imports to npm packages, by the most trusted source that names each.

use super::declared::{self, Ecosystem};
use super::reach::Reach;
use super::{Basis, NpmProject, Requirement, Survey};
use crate::facts::Certainty::Always;
use crate::tables::npm_package_for;

const MOST: usize = 200;

pub(super) fn project<'s>(survey: &Survey<'_>, reach: &'s Reach<'s>) -> Option<NpmProject> {
    let imports = reach.imports().filter(|seen| seen.code.is_javascript());
    let mut imports =
        imports.filter_map(|seen| Some((npm_package_for(&seen.mention.name)?, seen))).peekable();
    let manifest = survey.manifest(imports.peek()?.1.code.entry);
    let hints = declared::hints(reach, Ecosystem::Npm);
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
        let guess =
            || Requirement::npm(&name, Basis::Guessed, seen.evidence(format!("imports {name}")));
        if let Some(package) = named.cloned().or_else(guess) {
            package.add_to(&mut packages, Some(&seen.mention.name), seen.certainty == Always);
        }
    }
    for declared in manifest.iter().flat_map(|manifest| &manifest.general) {
        declared.add_to(&mut packages, None, false);
    }
    let folder = manifest.map(|manifest| manifest.folder.as_str());
    let locks = ["npm-shrinkwrap.json", "package-lock.json"];
    let lock = locks.into_iter().find_map(|lock| survey.file(folder?, lock)).cloned();
    let folder = folder.unwrap_or_default().to_owned();
    (!packages.is_empty()).then_some(NpmProject { folder, lock, packages })
}
