use std::collections::HashMap;
use std::sync::OnceLock;

use super::declared::{self, Declarations, Install, Lock, Manifest, Stated};
use super::{
    Basis, Evidence, Needs, ProgramNeed, VariableNeed, libraries, npm, programs, pypi, reachable,
    runtimes, variables,
};
use crate::facts::Facts;
use crate::{Package, PackagePath, Runtime, Script};

/// A package with all that has been learnt of it. Each file is read when it is first wanted.
pub struct Survey<'a> {
    pub(crate) package: &'a Package,
    files: OnceLock<HashMap<&'a PackagePath, FileCache>>,
    by_name: OnceLock<HashMap<&'a str, Vec<&'a PackagePath>>>,
    stated: OnceLock<Stated>,
    python_files: OnceLock<Vec<Declarations>>,
    prose: OnceLock<Vec<Install>>,
}

#[derive(Default)]
struct FileCache {
    facts: OnceLock<Box<Facts>>,
    inline: OnceLock<Option<Box<Declarations>>>,
    manifest: OnceLock<Box<Manifest>>,
    lock: OnceLock<Box<Lock>>,
}

impl<'a> Survey<'a> {
    pub fn new(package: &'a Package) -> Self {
        Self {
            package,
            files: OnceLock::new(),
            by_name: OnceLock::new(),
            stated: OnceLock::new(),
            python_files: OnceLock::new(),
            prose: OnceLock::new(),
        }
    }

    pub fn needs(&self, script: &Script<'_>) -> Needs {
        let reachable = reachable::from(self, script);
        let mut python = pypi::requirements(self, &reachable);
        let python_pins = pypi::pins(self, &reachable, &python);
        for guess in python.iter_mut().filter(|wanted| wanted.basis == Basis::Guessed) {
            if python_pins.iter().any(|pin| pin.name == guess.name) {
                guess.basis = Basis::Declared;
            }
        }
        let (runtime, companions) = runtimes::of(self, script, &reachable, !python.is_empty());
        let npm = npm::project(self, &reachable);
        let is_pinned = python.iter().all(|it| python_pins.iter().any(|pin| pin.name == it.name));
        Needs {
            unread_locks: self.unread_locks(&reachable, &python, is_pinned, npm.as_ref()),
            npm,
            programs: programs::of(self, &reachable),
            variables: variables::of(self, &reachable),
            r: libraries::for_r(&reachable),
            uninstallable: libraries::uninstallable(&reachable),
            launches_python: reachable.launches_python(),
            calls_installer: programs::calls_installer(&reachable),
            syntax_error: reachable.syntax_error(),
            imports_from_outside: reachable.path_outside().is_some(),
            python_pins,
            takes_prereleases: false,
            runtime,
            companions,
            python,
        }
    }

    /// What `uv run` would install for a Python script: all that is declared, and nothing else.
    pub fn declared_needs(&self, script: &Script<'_>) -> Needs {
        let block = self.inline(script.path).filter(|block| block.is_complete);
        let declared = block.or_else(|| self.python_files(script.path).into_iter().next());
        let lock = self.lock_for(script.path);
        let limits = declared.and_then(|it| it.python.clone()).into_iter();
        let limits = limits.chain(lock.and_then(|lock| lock.python.clone())).collect();
        Needs {
            python: declared.map(|it| it.general.clone()).unwrap_or_default(),
            python_pins: lock.map(|lock| lock.pins.clone()).unwrap_or_default(),
            unread_locks: lock.map(|lock| lock.unread.clone()).unwrap_or_default(),
            ..Needs::of(runtimes::narrowed(super::RuntimeNeed::any(Runtime::Python), limits))
        }
    }

    /// What the header asks for on behalf of the whole skill, which may have no script.
    pub fn declared_programs(&self) -> &[ProgramNeed] {
        &self.stated().programs
    }

    pub fn declared_variables(&self) -> &[VariableNeed] {
        &self.stated().variables
    }

    /// A Python script's need of a version above the lowest that it claims to run on.
    pub(crate) fn unstated_python(&self, script: &Script<'_>) -> Option<super::RuntimeNeed> {
        runtimes::unstated_python(self, script)
    }

    /// The parts of its declarations that no script's needs can take into account.
    pub(crate) fn unread(&self) -> Vec<&Evidence> {
        let files = self.python_files(&self.package.skill_file).into_iter();
        let scripts = self.package.scripts().filter(|script| script.runtime == Runtime::Python);
        let blocks = scripts.filter_map(|script| self.inline(script.path));
        let manifests = self.package.files.keys().filter(|path| path.name() == "package.json");
        let manifests = manifests.filter_map(|path| self.manifest(path));
        let python = files.chain(blocks).flat_map(|declarations| &declarations.unread);
        python.chain(manifests.flat_map(|manifest| &manifest.unread)).collect()
    }

    /// What is passed over in the locks that are read.
    pub(crate) fn unread_in_locks(&self) -> impl Iterator<Item = Evidence> {
        let locks = self.package.files.keys().filter(|path| Lock::is_one(path));
        let npm = self.package.files.keys().filter(|path| super::NPM_LOCKS.contains(&path.name()));
        let python = locks.flat_map(|path| self.lock(path).unread.clone());
        python.chain(npm.filter_map(|path| self.unread_npm_lock(path)))
    }

    /// The lock that holds for a Python script.
    pub(super) fn lock_for(&self, script: &PackagePath) -> Option<&Lock> {
        self.lock_path_for(script).map(|path| self.lock(path))
    }

    pub(super) fn lock_path_for(&self, script: &PackagePath) -> Option<&'a PackagePath> {
        match self.inline(script).is_some_and(|block| block.is_complete) {
            true => self.file("", &format!("{script}.lock")),
            false => self.package.folders_above(script).find_map(|folder| {
                super::PYTHON_LOCKS.iter().find_map(|name| self.file(&folder, name))
            }),
        }
    }

    fn lock(&self, path: &PackagePath) -> &Lock {
        self.cache(path).lock.get_or_init(|| Box::new(Lock::read(path, &self.package.files[path])))
    }

    fn cache(&self, path: &PackagePath) -> &FileCache {
        let paths = self.package.files.keys();
        &self.files.get_or_init(|| paths.map(|path| (path, FileCache::default())).collect())[path]
    }

    pub(super) fn facts(&self, path: &PackagePath, runtime: &Runtime) -> &Facts {
        self.cache(path).facts.get_or_init(|| {
            Box::new(Facts::of(runtime, path.extension(), &self.package.files[path].text()))
        })
    }

    /// A script's PEP 723 block.
    pub(super) fn inline(&self, path: &PackagePath) -> Option<&Declarations> {
        let read = || declared::inline(path, &self.package.files[path].text()).map(Box::new);
        self.cache(path).inline.get_or_init(read).as_deref()
    }

    /// The package.json that is nearest to a file.
    pub(super) fn manifest(&self, near: &PackagePath) -> Option<&Manifest> {
        let mut folders = self.package.folders_above(near);
        let path = folders.find_map(|folder| self.file(&folder, "package.json"))?;
        let read = || Box::new(Manifest::read(path, &self.package.files[path].text()));
        Some(self.cache(path).manifest.get_or_init(read))
    }

    pub(super) fn stated(&self) -> &Stated {
        self.stated.get_or_init(|| Stated::read(self.package))
    }

    /// Every requirements file and pyproject.toml, those in the nearest folder first.
    pub(super) fn python_files(&self, near: &PackagePath) -> Vec<&Declarations> {
        let all = self.python_files.get_or_init(|| declared::python_files(self.package));
        let mut files: Vec<_> = all.iter().collect();
        files.sort_by_key(|file| {
            let distance = self.package.folders_above(near).position(|it| it == file.folder);
            (distance.unwrap_or(usize::MAX), file.general.is_empty())
        });
        files
    }

    pub(super) fn prose(&self) -> &[Install] {
        self.prose.get_or_init(|| declared::prose(self.package))
    }

    pub(super) fn file(&self, folder: &str, relative: &str) -> Option<&'a PackagePath> {
        let path = crate::path::join(folder, relative);
        let found = match relative.contains("./") {
            true => self.package.files.get_key_value(&self.package.normalize(&path)?),
            false => self.package.files.get_key_value(path.as_str()),
        };
        found.map(|(path, _)| path)
    }

    /// A file in one of the shared folders that are on Python's import path.
    pub(super) fn file_on_import_path(&self, relative: &str) -> Option<&'a PackagePath> {
        self.package.layout.as_ref()?.import_path.iter().find_map(|folder| {
            let path = self.package.path_from_top(&crate::path::join(folder, relative))?;
            self.file("", path.as_str())
        })
    }

    /// A file in any folder whose path ends with these parts.
    pub(super) fn file_anywhere(&self, ending: &str) -> Option<&'a PackagePath> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = HashMap::<_, Vec<_>>::new();
            for path in self.package.files.keys() {
                by_name.entry(path.name()).or_default().push(path);
            }
            by_name
        });
        by_name.get(crate::path::split(ending).1)?.iter().take(100).copied().find(|path| {
            let start = path.as_str().strip_suffix(ending);
            start.is_some_and(|start| start.is_empty() || start.ends_with('/'))
        })
    }
}
