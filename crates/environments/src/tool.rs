//! Where a runtime or a program comes from: the host if it can, and otherwise conda-forge.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use skillpen_sandbox::Mount;
use skillpen_skill::{Requirement, Runtime, Version, VersionRange, conda_package_for};

use crate::local_store::{Entry, Environment};
use crate::recipe::{Ecosystem, Recipe};
use crate::{Environments, Inventory, Program};

/// Best first. A Python that is a little behind the newest has the most wheels.
pub(crate) const PYTHONS: [u32; 8] = [12, 13, 11, 14, 10, 15, 9, 8];
const NODES: [u32; 5] = [24, 22, 26, 20, 18];
/// The first with flat indexes and `pylock.toml` as they are used here.
const OLDEST_UV: Version = Version(0, 8);

#[derive(Debug, Clone)]
pub(crate) struct Tool {
    /// As a sandbox sees it.
    pub path: String,
    pub version: Option<Version>,
    pub host_paths: Vec<PathBuf>,
    pub installed: Option<(Entry, Arc<Environment>)>,
    pub image: Option<Arc<Inventory>>,
}

#[derive(Debug, Clone)]
pub(crate) struct CondaRequest {
    pub spec: String,
    /// Further packages for the same environment, and whether each is essential.
    pub libraries: BTreeMap<String, bool>,
    pub program: String,
    pub version: Option<Version>,
    pub flavour: String,
}

#[derive(Debug, Clone)]
pub(crate) enum ToolSource {
    Available(Tool),
    Missing(CondaRequest),
}

impl From<Program> for Tool {
    fn from(Program { path, version, host_paths, image }: Program) -> Self {
        Self {
            path: path.to_string_lossy().into_owned(),
            version,
            host_paths,
            installed: None,
            image,
        }
    }
}

impl Tool {
    pub fn installed(request: &CondaRequest, entry: Entry, environment: Arc<Environment>) -> Self {
        Self {
            path: format!("{}/bin/{}", environment.inside(), request.program),
            version: request.version,
            host_paths: Vec::new(),
            installed: Some((entry, environment)),
            image: None,
        }
    }

    pub fn key(&self) -> Option<&str> {
        self.installed.as_ref().map(|(_, environment)| environment.key.as_str())
    }

    pub fn mounts(&self) -> impl Iterator<Item = Mount> {
        let installed = self.installed.iter().map(|(_, environment)| environment.mount());
        self.host_paths.iter().cloned().map(Mount::in_place).chain(installed)
    }

    /// Its folder, if the programs beside it are in view too.
    pub fn folder(&self) -> Option<&str> {
        let folder = Path::new(&self.path).parent()?;
        let is_shown =
            self.installed.is_some() || self.host_paths.iter().any(|path| path == folder);
        folder.to_str().filter(|_| is_shown)
    }

    /// Whether a part of its prefix is there.
    pub fn has(&self, part: &Path) -> bool {
        self.installed.is_some()
            || self.image.as_ref().map_or_else(|| part.exists(), |image| image.has(part))
    }

    pub fn prefix(&self) -> &Path {
        Path::new(&self.path).ancestors().nth(2).unwrap_or(Path::new("/"))
    }
}

impl ToolSource {
    pub fn version(&self) -> Option<Version> {
        match self {
            Self::Available(tool) => tool.version,
            Self::Missing(request) => request.version,
        }
    }

    /// The same before and after it is installed.
    pub fn identity(&self) -> String {
        match self {
            Self::Available(Tool { installed: Some((entry, _)), .. }) => {
                entry.recipe.specs.iter().chain([&entry.recipe.setting]).cloned().collect()
            }
            Self::Available(tool) => format!(
                "{} {:?}{}",
                tool.path,
                tool.version.map(|Version(major, minor)| [major, minor]),
                tool.image.as_ref().map(|image| image.flavour()).unwrap_or_default()
            ),
            Self::Missing(request) => format!("{}{}", request.spec, request.flavour),
        }
    }
}

impl CondaRequest {
    pub fn new(spec: &str, program: &str) -> Self {
        let (libraries, version, flavour) = Default::default();
        Self { spec: spec.into(), libraries, program: program.into(), version, flavour }
    }

    /// conda-forge builds R's packages for its own R, so they come together.
    pub fn r(packages: &[Requirement]) -> Self {
        let libraries = packages.iter().map(|it| (it.spec.clone(), it.essential)).collect();
        Self { libraries, ..Self::new("r-base", Runtime::R.name()) }
    }

    pub fn recipe(&self) -> Recipe {
        let specs = [&self.spec].into_iter().chain(self.libraries.keys()).cloned().collect();
        Recipe { ecosystem: Ecosystem::Conda, setting: self.flavour.clone(), specs }
    }

    pub fn python(version: Version) -> Self {
        Self { version: Some(version), ..Self::new(&format!("python {version}.*"), "python") }
    }

    pub fn node(major: u32) -> Self {
        // The last release of the series is the one that gets installed.
        Self {
            version: Some(Version(major, 99)),
            ..Self::new(&format!("nodejs {major}.*"), "node")
        }
    }
}

impl Environments {
    /// `named` is the program in the script's shebang.
    pub(crate) fn runtime(
        &self,
        runtime: &Runtime,
        versions: VersionRange,
        named: Option<&str>,
    ) -> Option<ToolSource> {
        if let Some(program) = self.host_runtime(runtime, versions, named) {
            return Some(ToolSource::Available(program.into()));
        }
        let choices = match runtime {
            Runtime::Python => {
                PYTHONS.map(|minor| CondaRequest::python(Version(3, minor))).to_vec()
            }
            Runtime::Node => NODES.map(CondaRequest::node).to_vec(),
            Runtime::Bun | Runtime::Ruby | Runtime::Bash => {
                vec![CondaRequest::new(runtime.name(), runtime.name())]
            }
            other => vec![CondaRequest::new(conda_package_for(other.name())?, other.name())],
        };
        let fitting = choices
            .into_iter()
            .filter(|request| request.version.is_none_or(|version| versions.contains(version)));
        // The best that is installed already, or else the best.
        fitting
            .map(|request| self.conda(request))
            .min_by_key(|source| matches!(source, ToolSource::Missing(_)))
    }

    pub(crate) fn host_runtime(
        &self,
        runtime: &Runtime,
        versions: VersionRange,
        named: Option<&str>,
    ) -> Option<Program> {
        let fits = |program: &Program| {
            program.version.is_none_or(|version| versions.contains(version))
                && (*runtime != Runtime::Python || program.version >= Some(Version(3, 0)))
        };
        let usual = if *runtime == Runtime::Python {
            vec!["python3", "python"]
        } else {
            vec![runtime.name()]
        };
        let named =
            named.filter(|name| !usual.contains(name) && Runtime::of_program(name) == *runtime);
        self.programs.find(&named.into_iter().chain(usual).collect::<Vec<_>>(), fits)
    }

    pub(crate) fn program(&self, name: &str, package: Option<&str>) -> Option<ToolSource> {
        match self.programs.find(&[name], |_| true) {
            None if (name, package) == ("uv", Some("uv")) => Some(find_uv(self)),
            Some(program) => Some(ToolSource::Available(program.into())),
            None => Some(self.conda(CondaRequest::new(package?, name))),
        }
    }

    pub(crate) fn conda(&self, request: CondaRequest) -> ToolSource {
        let request = CondaRequest { flavour: self.flavour(), ..request };
        let entry = self.store.entry(&request.recipe());
        match entry.and_then(|entry| Some((self.store.open(&entry.key)?, entry))) {
            Some((environment, entry)) => {
                ToolSource::Available(Tool::installed(&request, entry, environment))
            }
            None => ToolSource::Missing(request),
        }
    }
}

pub(crate) fn find_uv(environments: &Environments) -> ToolSource {
    let on_host = environments.host_uv.get_or_init(|| {
        environments.programs.find(&["uv"], |uv| {
            if uv.image.is_some() {
                return uv.version >= Some(OLDEST_UV);
            }
            let output = Command::new(&uv.path)
                .arg("--version")
                .current_dir("/")
                .stdin(Stdio::null())
                .output();
            output.is_ok_and(|output| {
                String::from_utf8_lossy(&output.stdout)
                    .split_whitespace()
                    .nth(1)
                    .and_then(Version::parse)
                    >= Some(OLDEST_UV)
            })
        })
    });
    match on_host {
        Some(uv) => ToolSource::Available(uv.clone().into()),
        None => environments.conda(CondaRequest::new(&format!("uv >={OLDEST_UV}"), "uv")),
    }
}
