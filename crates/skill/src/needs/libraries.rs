//! The libraries of the languages other than Python and JavaScript.

use super::reachable::ReachableCode;
use super::{Evidence, Requirement};
use crate::Runtime;
use crate::facts::Certainty::Always;
use crate::tables::{RUBY_STANDARD, Words};

const R_STANDARD: Words = Words(
    "base compiler datasets grDevices graphics grid methods parallel splines stats stats4 tcltk tools utils",
);
const MOST: usize = 200;

/// By their names on conda-forge.
pub(super) fn for_r<'s>(reachable: &'s ReachableCode<'s>) -> Vec<Requirement> {
    let mut packages = Vec::new();
    let imports = reachable.imports().filter(|seen| seen.code.runtime == Runtime::R);
    for seen in imports.filter(|seen| !R_STANDARD.has(&seen.mention.name)).take(MOST) {
        let name = seen.mention.name.as_str();
        if let Some(package) = Requirement::r(name, seen.evidence(format!("loads {name}"))) {
            package.add_to(&mut packages, Some(name), seen.certainty == Always);
        }
    }
    packages
}

/// Those that skillpen has no installer for, each named as in "the Ruby gem rake".
pub(super) fn uninstallable<'s>(reachable: &'s ReachableCode<'s>) -> Vec<(String, Evidence)> {
    let mut found: Vec<(String, Evidence)> = Vec::new();
    for seen in reachable.imports() {
        let name = seen.mention.name.as_str();
        let first = name.split('/').next().unwrap_or(name);
        let (kind, name) = match seen.code.runtime {
            Runtime::Ruby if !RUBY_STANDARD.has(first) => ("the Ruby gem", first),
            Runtime::PowerShell if !name.starts_with("Microsoft.PowerShell.") => {
                ("the PowerShell module", name)
            }
            Runtime::Deno if matches!(first, "https:" | "http:") || first.starts_with("jsr:") => {
                ("the remote module", name)
            }
            _ => continue,
        };
        let described = format!("{kind} {}", crate::text::excerpt(name));
        if found.len() < MOST && found.iter().all(|(known, _)| *known != described) {
            found.push((described, seen.evidence("loads it".into())));
        }
    }
    found
}
