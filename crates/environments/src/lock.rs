//! Locks for a skill to carry, in the ecosystems' own formats.

use std::collections::BTreeSet;

use skillpen_skill::{Package, Pins, PythonLockFile, Requirement, Script, Survey};

use crate::install::Job;
use crate::{Ecosystem, Environments, InstallContext, InstallError, Planned, Provision};

/// One lock of a skill, and the scripts that it is to hold for.
pub struct LockRequest {
    pub scripts: Vec<String>,
    kind: Kind,
}

enum Kind {
    Python(PythonLockRequest),
    Npm(NpmLockRequest),
}

pub(crate) struct PythonLockRequest {
    pub file: PythonLockFile,
    pub requirements: Vec<Requirement>,
    pub pins: Pins,
}

pub(crate) struct NpmLockRequest {
    pub path: String,
    pub manifest_path: String,
    /// The texts of the two files, where the skill has them.
    pub lock: Option<String>,
    pub manifest: Option<String>,
    pub requirements: Vec<Requirement>,
}

#[derive(Default)]
pub struct NewLock {
    /// The lock, and a package.json that had to grow for it. None if the skill's own lock stands.
    pub files: Vec<LockFile>,
    /// Each release, as its installer writes it.
    pub packages: BTreeSet<String>,
    pub notices: Vec<String>,
}

pub struct LockFile {
    /// In the skill.
    pub path: String,
    pub text: String,
}

impl LockRequest {
    /// Those that cover the packages of these scripts.
    pub fn for_scripts(package: &Package, scripts: &[Script<'_>]) -> Vec<Self> {
        let (survey, mut requests) = (Survey::new(package), Vec::<Self>::new());
        let text = |path: &str| package.files.get(path).map(|file| file.text().into_owned());
        for script in scripts {
            let needs = survey.needs(script);
            let python = survey.python_lock_file(script).filter(|_| !needs.python.is_empty());
            let python = python.map(|file| {
                let requirements = file.own_list.clone().unwrap_or(needs.python);
                Kind::Python(PythonLockRequest { file, requirements, pins: needs.python_pins })
            });
            let npm = needs.npm.map(|project| {
                let (path, manifest_path) = (project.lock_path(), project.manifest_path());
                let (lock, manifest) = (text(&path), text(&manifest_path));
                let requirements = project.packages;
                Kind::Npm(NpmLockRequest { path, manifest_path, lock, manifest, requirements })
            });
            for kind in python.into_iter().chain(npm) {
                let new = Self { scripts: vec![script.path.to_string()], kind };
                match requests.iter_mut().find(|request| request.path() == new.path()) {
                    Some(request) => request.merge(new),
                    None => requests.push(new),
                }
            }
        }
        requests.sort_by(|one, other| one.path().cmp(other.path()));
        requests
    }

    /// In the skill.
    pub fn path(&self) -> &str {
        match &self.kind {
            Kind::Python(request) => &request.file.path,
            Kind::Npm(request) => &request.path,
        }
    }

    /// The file that gains the packages that it does not list.
    pub fn manifest(&self) -> Option<&str> {
        match &self.kind {
            Kind::Python(_) => None,
            Kind::Npm(request) => Some(&request.manifest_path),
        }
    }

    /// What the scripts ask for by name.
    pub fn packages(&self, environments: &Environments) -> Vec<Planned> {
        let (requirements, source) = match &self.kind {
            Kind::Python(request) => (&request.requirements, environments.python_source()),
            Kind::Npm(request) => (&request.requirements, environments.npm_source()),
        };
        let mut seen = BTreeSet::new();
        let planned = requirements.iter().map(|it| Planned::package(it, self.ecosystem(), source));
        planned.filter(|planned| seen.insert(planned.spec.clone())).collect()
    }

    fn ecosystem(&self) -> Ecosystem {
        match self.kind {
            Kind::Python(_) => Ecosystem::Python,
            Kind::Npm(_) => Ecosystem::Npm,
        }
    }

    fn merge(&mut self, other: Self) {
        self.scripts.extend(other.scripts);
        match (&mut self.kind, other.kind) {
            (Kind::Python(own), Kind::Python(other)) => {
                own.requirements.extend(other.requirements);
                own.pins.extend(other.pins);
            }
            (Kind::Npm(own), Kind::Npm(other)) => own.requirements.extend(other.requirements),
            _ => {}
        }
    }
}

impl Environments {
    /// `provisions` are those of the request's scripts. The lock keeps their versions.
    pub async fn lock(
        &self,
        request: &LockRequest,
        provisions: &[Provision],
        context: &dyn InstallContext,
    ) -> Result<NewLock, InstallError> {
        let entries = provisions.iter().flat_map(|provision| &provision.entries);
        let entries =
            Vec::from_iter(entries.filter(|it| it.recipe.ecosystem == request.ecosystem()));
        let left_out = Vec::from_iter(entries.iter().flat_map(|entry| &entry.left_out));
        let held = Vec::from_iter(entries.iter().filter_map(|entry| self.store.open(&entry.key)));
        let (installed, job) =
            (Vec::from_iter(held.iter().map(|it| &**it)), Job::new(self, context));
        match &request.kind {
            Kind::Python(request) => job.lock_python(request, &installed, &left_out).await,
            Kind::Npm(request) => job.lock_npm(request, &installed, &left_out).await,
        }
    }
}
