//! The programs that a script calls.

use std::collections::HashSet;

use super::declared::{Ecosystem, Install};
use super::names::is_program_name;
use super::reachable::{ReachableCode, Seen};
use super::requirement::normalize;
use super::{Basis, ProgramNeed, Requirement, Survey, local, pypi};
use crate::facts::Certainty::{Always, Optional};
use crate::facts::Kind;
use crate::path::split;
use crate::tables::{EVERYWHERE, Words, conda_package_for};
use crate::{PackagePath, Runtime};

/// Programs of other systems, of a desktop or of an administrator. No sandbox has a use for them.
const ELSEWHERE: Words = Words(
    "apk apt apt-get brew choco dnf pacman port scoop snap winget yum zypper sudo su systemctl \
     launchctl open xdg-open start explorer osascript pbcopy pbpaste say afplay sips sw_vers sysctl \
     defaults mdfind screencapture system_profiler vm_stat xcrun xcode-select cmd cls where \
     powershell wmic taskkill tasklist cygpath wslpath py",
);
const MOST: usize = 200;

/// The runtime that brings a program, if one does.
pub(super) fn runtime_of(program: &str) -> Option<Runtime> {
    match (program, Runtime::of_program(program)) {
        ("pip" | "pip3", _) => Some(Runtime::Python),
        ("npm" | "npx", _) => Some(Runtime::Node),
        ("bunx", _) => Some(Runtime::Bun),
        (_, Runtime::Other(_) | Runtime::Bash) => None,
        (_, runtime) => Some(runtime),
    }
}

/// Each call of a program or test for one, by the program's name.
pub(super) fn calls<'s>(
    reachable: &'s ReachableCode<'s>,
) -> impl Iterator<Item = (&'s str, Seen<'s>)> {
    let in_shell = reachable.all(Kind::Define).filter(|seen| seen.code.runtime.is_shell());
    let functions: HashSet<_> = in_shell.map(|seen| seen.mention.name.as_str()).collect();
    reachable.mentions().filter(|seen| seen.certainty > Optional).filter_map(move |seen| {
        let written = seen.mention.name.as_str();
        let folders = ["/usr/bin/", "/bin/", "/usr/local/bin/"];
        let installed = folders.iter().find_map(|folder| written.strip_prefix(folder));
        let name = match seen.mention.kind {
            Kind::Call | Kind::Probe => installed.unwrap_or(written),
            Kind::Start => installed?,
            _ => return None,
        };
        (is_program_name(name) && !functions.contains(name)).then_some((name, seen))
    })
}

pub(super) fn calls_installer<'s>(reachable: &'s ReachableCode<'s>) -> bool {
    const INSTALLERS: Words = Words("npm pip pip3 pnpm poetry uv yarn");
    calls(reachable).any(|(name, _)| INSTALLERS.has(name))
        || reachable.imports().any(|seen| seen.mention.name == "pip")
}

fn package_of(
    survey: &Survey<'_>,
    near: &PackagePath,
    program: &str,
) -> Option<(Ecosystem, Requirement)> {
    let python = survey.python_files(near).into_iter().flat_map(|file| &file.general);
    let npm = survey.manifest(near).into_iter().flat_map(|manifest| &manifest.general);
    let declared =
        python.map(|it| (Ecosystem::Python, it)).chain(npm.map(|it| (Ecosystem::Npm, it)));
    let in_prose = survey.prose().iter().filter_map(|line| match line {
        Install::Package(ecosystem, package) => Some((*ecosystem, package)),
        Install::Program(_) => None,
    });
    let is_it = |package: &Requirement| normalize(split(&package.name).1) == normalize(program);
    let (ecosystem, package) = declared.chain(in_prose).find(|(_, package)| is_it(package))?;
    Some((ecosystem, package.clone()))
}

/// The program that a Python library is a front for.
fn behind(module: &str) -> Option<&'static str> {
    Some(match module.split('.').next()? {
        "pydub" | "ffmpeg" | "whisper" => "ffmpeg",
        "pdf2image" => "pdftoppm",
        "pytesseract" => "tesseract",
        "graphviz" | "pydot" | "diagrams" => "dot",
        "pypandoc" => "pandoc",
        "git" => "git",
        "tabula" => "java",
        _ => return None,
    })
}

pub(super) fn of<'s>(survey: &Survey<'_>, reachable: &'s ReachableCode<'s>) -> Vec<ProgramNeed> {
    let probed: HashSet<_> = reachable.all(Kind::Probe).map(|seen| &*seen.mention.name).collect();
    let python = reachable.imports().filter(|seen| seen.code.runtime == Runtime::Python);
    let fronted = python.filter_map(|seen| Some((behind(&seen.mention.name)?, seen)));
    // skillpen does the work of uv itself, unless the script calls it.
    let is_wanted = |need: &&ProgramNeed| runtime_of(&need.name).is_none() && need.name != "uv";
    let mut list: Vec<_> = survey.declared_programs().iter().filter(is_wanted).cloned().collect();
    // What these would fetch is installed ahead, and a stand-in starts it.
    let has_stand_ins = reachable.launches_python()
        && reachable.all(Kind::PythonLaunch).all(|seen| pypi::launched(seen).is_some());
    for (name, seen) in calls(reachable).chain(fronted) {
        if EVERYWHERE.has(name)
            || has_stand_ins && matches!(name, "uvx" | "pipx")
            || ELSEWHERE.has(name)
            || name.ends_with(".exe")
            || runtime_of(name).is_some()
            || local::started(survey, seen.code, name).is_some()
        {
            continue;
        }
        let (is_vital, reason) = match seen.mention.kind {
            Kind::Probe => (true, format!("looks for {name}")),
            Kind::Import => (false, format!("imports a library that runs {name}")),
            _ => (!probed.contains(name), format!("calls {name}")),
        };
        let essential = is_vital && seen.certainty == Always;
        if let Some(known) = list.iter_mut().find(|known| known.name == name) {
            known.essential |= essential;
        } else if list.len() < MOST {
            let conda_package = conda_package_for(name);
            let in_prose = || {
                let mut named = survey.prose().iter().filter_map(|line| line.program());
                named.any(|package| package == name || Some(package) == conda_package)
            };
            let basis = match survey.stated().mention_of(name) {
                Some(_) => Basis::Declared,
                None if in_prose() => Basis::Prose,
                None => Basis::Guessed,
            };
            let (name, evidence) = (name.to_owned(), seen.evidence(reason));
            list.push(ProgramNeed {
                name,
                conda_package,
                package: None,
                essential,
                basis,
                evidence,
            });
        }
    }
    if let Some(code) = reachable.code.first() {
        list.iter_mut().for_each(|need| need.package = package_of(survey, code.entry, &need.name));
    }
    list
}
