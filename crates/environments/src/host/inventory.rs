//! The programs of an image, which take the place of the host's.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillpen_skill::{Runtime, Version};

use super::Program;

#[derive(Debug, Default)]
pub struct Inventory {
    pub(crate) architecture: String,
    pub(crate) glibc: Option<String>,
    programs: HashMap<String, (PathBuf, Option<Version>)>,
    parts: HashSet<PathBuf>,
}

impl Inventory {
    /// For `sh`, inside a sandbox.
    pub const SCRIPT: &str = include_str!("inventory.sh");

    /// `None` unless the script ran to its end.
    pub fn parse(text: &str) -> Option<Self> {
        let mut found = Self::default();
        for (kind, rest) in
            text.strip_suffix("done\n")?.lines().filter_map(|line| line.split_once(' '))
        {
            match (kind, rest.splitn(3, ' ').collect::<Vec<_>>().as_slice()) {
                ("architecture", _) => found.architecture = rest.into(),
                ("glibc", _) => found.glibc = Some(rest.into()),
                ("part", _) => drop(found.parts.insert(rest.into())),
                ("program", _) => drop(
                    found
                        .programs
                        .entry(rest.rsplit('/').next()?.into())
                        .or_insert((rest.into(), None)),
                ),
                ("version", [name, version, path]) => drop(
                    found.programs.insert((*name).into(), (path.into(), Version::parse(version))),
                ),
                _ => {}
            }
        }
        Some(found)
    }

    /// Of an emulated shell.
    pub fn of_commands(names: &[String]) -> Self {
        let names = names.iter().map(String::as_str).chain(["bash", "sh"]);
        let programs =
            names.map(|name| (name.to_owned(), (Path::new("/usr/bin").join(name), None)));
        Self { architecture: "emulated".into(), programs: programs.collect(), ..Self::default() }
    }

    /// What compiled code depends on. Images that agree in this share environments.
    pub(crate) fn flavour(&self) -> String {
        format!(" on {} {}", self.architecture, self.glibc.as_deref().unwrap_or("without glibc"))
    }

    pub(crate) fn has(&self, part: &Path) -> bool {
        self.parts.contains(part)
    }

    pub(super) fn program(self: &Arc<Self>, name: &str) -> Option<Program> {
        let (path, version) = self.programs.get(name)?.clone();
        let needs_version =
            matches!(Runtime::of_program(name), Runtime::Python | Runtime::Node | Runtime::Ruby);
        (version.is_some() || !needs_version).then(|| Program {
            path,
            version,
            host_paths: Vec::new(),
            image: Some(self.clone()),
        })
    }
}
