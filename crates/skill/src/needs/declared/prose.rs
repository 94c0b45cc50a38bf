//! Installers' commands in text that was written for a reader.

use crate::facts::install_lines;
use crate::needs::{Basis, Evidence, Requirement};
use crate::tables::Words;
use crate::{Package, PackagePath};

const MOST: usize = 2000;
const MOST_BYTES: usize = 4 << 20;

/// Options whose next word is not a package.
const TAKES_A_VALUE: Words = Words(
    "-r -c -i -f -t -n -p --requirement --constraint --index --index-url --extra-index-url \
     --find-links --target --python --prefix --registry --group --extra --channel --name",
);
/// Words that show that a command has ended and its sentence goes on.
const PROSE: Words = Words("and or to then if for in with is the a on from first before when");

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub enum Ecosystem {
    Python,
    Npm,
}

impl Ecosystem {
    pub fn requirement(self, text: &str, basis: Basis, evidence: Evidence) -> Option<Requirement> {
        match self {
            Self::Python => Requirement::python(text, basis, evidence),
            Self::Npm => Requirement::npm(text, basis, evidence),
        }
    }
}

#[derive(Debug)]
pub(in crate::needs) enum Install {
    Package(Ecosystem, Requirement),
    /// From a system's package manager.
    Program(String),
}

impl Install {
    pub fn package(&self, wanted: Ecosystem) -> Option<&Requirement> {
        match self {
            Self::Package(ecosystem, package) if *ecosystem == wanted => Some(package),
            _ => None,
        }
    }

    pub fn program(&self) -> Option<&str> {
        match self {
            Self::Program(name) => Some(name),
            Self::Package(..) => None,
        }
    }
}

/// All that a skill's Markdown installs, that of SKILL.md first.
pub(in crate::needs) fn prose(package: &Package) -> Vec<Install> {
    let others = package.files.keys().filter(|it| it.extension() == Some("md"));
    let others = others.filter(|path| **path != package.skill_file);
    let (mut found, mut bytes) = (Vec::new(), 0);
    for path in [&package.skill_file].into_iter().chain(others) {
        let file = &package.files[path];
        bytes += file.content.len();
        if bytes > MOST_BYTES {
            break;
        }
        // Tutorials and migration notes pin versions that are not the scripts'.
        let pins = *path == package.skill_file || path.name() == "README.md";
        for (number, line) in install_lines(&file.text()) {
            if found.len() < MOST {
                found.extend(installs(path, number, line, pins && !line.contains("legacy")));
            }
        }
    }
    found
}

pub(in crate::needs) fn installs(
    path: &PackagePath,
    number: usize,
    line: &str,
    pins: bool,
) -> Vec<Install> {
    let line = line[..line.floor_char_boundary(2000)].replace("\\\"", "\"").replace("\\n", "`");
    let mut found = Vec::new();
    for span in line.split('`') {
        for (ecosystem, text) in operands(&span.split_whitespace().collect::<Vec<_>>()) {
            let Some(ecosystem) = ecosystem else {
                found.push(Install::Program(text));
                continue;
            };
            let read = |text: &str| {
                let evidence = Evidence::at(path, number, "says to install it");
                ecosystem.requirement(text, Basis::Prose, evidence)
            };
            let package = read(&text).and_then(|package| match pins {
                true => Some(package),
                false => read(&package.name).filter(|_| !package.is_url),
            });
            found.extend(package.map(|package| Install::Package(ecosystem, package)));
        }
    }
    found
}

/// What each command in a run of words installs, and whether as a package or as a program.
fn operands(words: &[&str]) -> Vec<(Option<Ecosystem>, String)> {
    let mut found = Vec::new();
    for (index, pair) in words.windows(2).enumerate() {
        let tool = pair[0].rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '-').next();
        let ecosystem = match (tool.unwrap_or_default(), pair[1]) {
            ("pip" | "pip3" | "pipenv" | "pipx", "install") | ("uv" | "poetry" | "pdm", "add") => {
                Some(Ecosystem::Python)
            }
            ("tool", "install") if words[..index].last().is_some_and(|it| it.ends_with("uv")) => {
                Some(Ecosystem::Python)
            }
            ("npm" | "pnpm" | "bun" | "yarn", "install" | "add" | "i") => Some(Ecosystem::Npm),
            ("brew" | "apt" | "apt-get" | "dnf" | "yum" | "conda" | "mamba", "install") => None,
            ("--with", list) => {
                let list = bare(list);
                let is_one = list.contains(['[', '<', '>']);
                let names = list.split(|c| c == ',' && !is_one);
                found.extend(names.map(|name| (Some(Ecosystem::Python), name.to_owned())));
                continue;
            }
            _ => continue,
        };
        let mut rest = words[index + 2..].iter().take(50);
        while let Some(word) = rest.next() {
            if word.starts_with(['#', '&', '|', '(', '>', ';']) || PROSE.has(word) {
                break;
            } else if TAKES_A_VALUE.has(word) {
                rest.next();
            } else if rest.clone().next() == Some(&"@") {
                let url = rest.nth(1).unwrap_or(&"");
                found.push((ecosystem, format!("{} @ {}", bare(word), bare(url))));
            } else if !word.starts_with(['-', '\\']) {
                found.push((ecosystem, bare(word).to_owned()));
                let closes_a_string = !word.starts_with(['"', '\'']) && word.contains(['"', '\'']);
                if closes_a_string || word.ends_with(['.', ')', ';']) {
                    break;
                }
            }
        }
    }
    found
}

/// A word without the quotes and punctuation of the code or sentence around it.
fn bare(word: &str) -> &str {
    let word = word.trim_start_matches(['"', '\'']);
    word.split(['"', '\'']).next().unwrap_or(word).trim_end_matches(['.', ',', ')', ';', ':'])
}
