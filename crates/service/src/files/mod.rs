//! Hands files on the host to a run, and takes back what it changed. A script sees only what it
//! was given, and cannot plant a file in its user's project.

mod arguments;
mod folder;
mod inputs;
mod outputs;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use async_trait::async_trait;
use skillpen_sandbox::{Baseline, FileAttributes, Sandbox, SandboxError, WorkPath};

pub(crate) use self::folder::Slot;
use self::inputs::Input;
pub(crate) use self::outputs::PATIENCE;
pub use self::outputs::{FileChange, FileReport};
use crate::workspace::{Returned, Workspace};
use crate::{Error, Limits};

/// The files on the host that a caller chose.
#[derive(Debug, Clone, Default)]
pub struct HostFiles {
    pub current_folder: PathBuf,
    /// A folder that is handed over whole.
    pub workspace: Option<PathBuf>,
    pub paths: Vec<PathBuf>,
}

pub(crate) struct Handover {
    current_folder: PathBuf,
    /// The host's folder that the workspace stands for.
    root: PathBuf,
    is_whole: bool,
    inputs: BTreeMap<WorkPath, Input>,
    input_bytes: u64,
    /// Paths that the caller gave or named. What lies at or below them goes back in place.
    named: BTreeSet<WorkPath>,
    by_flag: BTreeSet<WorkPath>,
    /// What was given from outside the root, by its place in the workspace.
    visitors: BTreeMap<WorkPath, PathBuf>,
    /// Given, but not there: each is an output if an argument names it, and otherwise a mistake.
    absent: BTreeMap<PathBuf, Error>,
    private: Vec<PathBuf>,
    limits: Limits,
    began: SystemTime,
    pub notices: Vec<String>,
    /// For a run that fails after an argument named a file that it was not given.
    pub file_hint: Option<String>,
}

impl Handover {
    /// `private` paths are left out of any folder that holds them.
    pub fn new(files: &HostFiles, private: Vec<PathBuf>, limits: Limits) -> Result<Self, Error> {
        let root = match &files.workspace {
            Some(folder) => files
                .current_folder
                .join(folder)
                .canonicalize()
                .ok()
                .filter(|real| real.is_dir())
                .ok_or_else(|| {
                    Error::invalid(
                        format!("the workspace `{}` is not a folder", folder.display()),
                        "Make the folder, or correct --workspace.",
                    )
                })?,
            None => files.current_folder.clone(),
        };
        let mut handover = Self {
            current_folder: files.current_folder.clone(),
            root: root.clone(),
            is_whole: files.workspace.is_some(),
            inputs: BTreeMap::new(),
            input_bytes: 0,
            named: BTreeSet::new(),
            by_flag: BTreeSet::new(),
            visitors: BTreeMap::new(),
            absent: BTreeMap::new(),
            private,
            limits,
            began: SystemTime::now(),
            notices: Vec::new(),
            file_hint: None,
        };
        if handover.is_whole {
            handover.add_contents(&root, None, true)?;
        }
        files.paths.iter().try_for_each(|path| handover.give(path))?;
        if !files.paths.is_empty() {
            handover.by_flag = handover.inputs.keys().cloned().collect();
        }
        Ok(handover)
    }

    /// Each file of the host that is handed over, and whether `--file` gave it.
    pub fn host_files(&self) -> impl Iterator<Item = (&WorkPath, &Path, FileAttributes, bool)> {
        self.inputs.iter().filter_map(|(path, input)| match input {
            Input::File { host, attributes, .. } => {
                Some((path, host.as_path(), *attributes, self.by_flag.contains(path)))
            }
            _ => None,
        })
    }

    /// `--file`: under its own name if it lies in the root, and otherwise under its last part.
    fn give(&mut self, given: &Path) -> Result<(), Error> {
        let host = self.on_host(given);
        if let Err(error) = host.metadata() {
            let refusal = Error::invalid(
                format!("--file {}: {error}", given.display()),
                "Correct the path. A new file must be in a folder that exists, and be named in an argument too.",
            );
            let is_new = error.kind() == std::io::ErrorKind::NotFound && !host.is_symlink();
            if !is_new || !host.parent().is_some_and(Path::is_dir) {
                return Err(refusal);
            }
            self.absent.insert(host.clone(), refusal);
        }
        if host == self.root {
            return self.add_contents(&host, None, false);
        }
        let in_current_folder =
            below(&self.current_folder, &host).filter(|_| !self.is_whole || given.is_relative());
        let path = match self.inside(&host) {
            Some(path) => path,
            None => {
                let name =
                    in_current_folder.or_else(|| WorkPath::parse(host.file_name()?.to_str()?));
                let name = name.ok_or_else(|| {
                    Error::invalid(
                        format!("--file {} has no usable name", given.display()),
                        "Give a file or folder with a UTF-8 name.",
                    )
                })?;
                let path = self.free_place(&name);
                self.visitors.insert(path.clone(), host.clone());
                path
            }
        };
        self.named.insert(path.clone());
        if self.absent.contains_key(&host) {
            self.inputs.extend(path.parent().map(|parent| (parent, Input::Folder)));
            return Ok(());
        }
        self.add(&host, &path)
    }

    /// Comes after the last argument.
    pub fn check_absent(&mut self) -> Result<(), Error> {
        self.absent.pop_first().map_or(Ok(()), |(_, refusal)| Err(refusal))
    }

    fn free_place(&self, name: &WorkPath) -> WorkPath {
        let numbered =
            (2..).filter_map(|number| WorkPath::parse(&format!("given-{number}/{name}")));
        let is_free =
            |path: &WorkPath| !self.inputs.contains_key(path) && !self.named.contains(path);
        [name.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_else(|| name.clone())
    }

    /// An absolute path without `.` or `..`. Links are kept, except those that lead to the root.
    fn on_host(&self, given: &Path) -> PathBuf {
        let mut path = PathBuf::new();
        for part in self.current_folder.join(given).components() {
            if part != std::path::Component::ParentDir {
                path.push(part);
                continue;
            }
            path = path.canonicalize().unwrap_or(path);
            path.pop();
        }
        if path.starts_with(&self.root) {
            return path;
        }
        let alias = path
            .ancestors()
            .find(|folder| folder.canonicalize().is_ok_and(|real| real == self.root));
        alias
            .and_then(|alias| path.strip_prefix(alias).ok())
            .map_or(path.clone(), |rest| self.root.join(rest))
    }

    /// The place in the workspace of a host path that lies in the root or in a visitor.
    fn inside(&self, host: &Path) -> Option<WorkPath> {
        below(&self.root, host).or_else(|| {
            let (place, visitor) =
                self.visitors.iter().find(|(_, visitor)| host.starts_with(visitor))?;
            Some(below(visitor, host).map_or(place.clone(), |rest| place.join(&rest)))
        })
    }
}

#[async_trait]
impl Workspace for Handover {
    async fn copy_in(&mut self, sandbox: &dyn Sandbox) -> Result<Baseline, SandboxError> {
        self.hand_in(sandbox).await
    }

    async fn copy_out(&mut self, sandbox: &dyn Sandbox, baseline: &Baseline) -> Returned {
        self.take_back(sandbox, baseline).await
    }
}

fn below(folder: &Path, path: &Path) -> Option<WorkPath> {
    WorkPath::parse(path.strip_prefix(folder).ok()?.to_str()?)
}
