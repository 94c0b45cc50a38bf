//! Decides where each change goes on the host, and takes it there.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use skillpen_sandbox::{Baseline, Change, Kind, ReturnLimits, Sandbox, SandboxError, WorkPath};
use utoipa::ToSchema;

use super::Handover;
use super::folder::{Occupant, Slot, Stamp};
use super::inputs::Input;
use crate::workspace::Returned;

const OUT: &str = "skillpen-out";
/// A sandbox must not hold its caller for ever by answering slowly.
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FileReport {
    /// In the workspace.
    pub path: String,
    pub change: FileChange,
    pub size: Option<u64>,
    pub sha256: Option<String>,
    /// From the command line: relative to the current folder, where it lies in it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub host_path: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileChange {
    Created,
    Modified,
    Deleted,
}

/// A place on the host.
struct Target {
    base: PathBuf,
    path: WorkPath,
}

/// A file that the sandbox has to give.
#[derive(Clone, Copy)]
struct Offer<'a> {
    sandbox: &'a dyn Sandbox,
    path: &'a WorkPath,
    size: u64,
    executable: bool,
}

impl Handover {
    pub(super) async fn take_back(&self, sandbox: &dyn Sandbox, baseline: &Baseline) -> Returned {
        let mut returned = Returned { hint: self.file_hint.clone(), ..Returned::default() };
        let copied =
            tokio::time::timeout(PATIENCE, self.apply_all(sandbox, baseline, &mut returned)).await;
        if let Err(error) = copied.unwrap_or(Err(SandboxError::Lost("it was too slow".into()))) {
            returned.lose(format!("the script's files did not all come back: {error}"));
        }
        returned
    }

    async fn apply_all(
        &self,
        sandbox: &dyn Sandbox,
        baseline: &Baseline,
        returned: &mut Returned,
    ) -> Result<(), SandboxError> {
        let limits =
            ReturnLimits { entries: self.limits.files, bytes: self.limits.sandbox.scratch_bytes };
        let found = baseline.changes(sandbox, limits).await?;
        if found.incomplete {
            returned.lose(format!("only some of the script's files came back: they are too deep, or more than {} (limits.files)", limits.entries));
        }
        let is_git = |path: &str| path.split('/').any(|part| part.eq_ignore_ascii_case(".git"));
        for skipped in found.skipped.iter().filter(|skipped| !is_git(&skipped.path)) {
            returned
                .notices
                .push(format!("{} did not come back: {}", skipped.path, skipped.reason));
        }
        let (in_git, changes): (Vec<_>, Vec<_>) =
            found.changes.iter().partition(|(path, _)| is_git(path.as_str()));
        if !in_git.is_empty() {
            returned.notices.push(format!("{} change(s) under .git did not come back: a hook or setting there would run outside the sandbox", in_git.len()));
        }
        let parents: BTreeSet<_> = changes.iter().filter_map(|(path, _)| path.parent()).collect();
        for (path, change) in changes {
            let applied = match change {
                Change::File { size, executable, created } => {
                    let change = if *created { FileChange::Created } else { FileChange::Modified };
                    self.save(
                        Offer { sandbox, path, size: *size, executable: *executable },
                        change,
                        returned,
                    )
                    .await
                }
                // One that has contents is made with them, wherever they go.
                Change::NewFolder if parents.contains(path) => Ok(()),
                Change::NewFolder => self.make_folder(path, returned).map_err(SandboxError::from),
                Change::Deleted(kind) => {
                    if let Err(error) = self.delete(path, kind, returned) {
                        returned
                            .notices
                            .push(format!("{path} was deleted by the script, and kept: {error}"));
                    }
                    Ok(())
                }
            };
            match applied {
                Err(lost @ SandboxError::Lost(_)) => return Err(lost),
                Err(error) => returned.lose(format!("{path} could not be saved: {error}")),
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Where a path goes back in place, if it may.
    fn own_place(&self, path: &WorkPath) -> Option<Target> {
        let has_dot =
            |path: &Path| path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
        if let Some((place, visitor)) =
            path.ancestors().find_map(|path| self.visitors.get_key_value(&path))
        {
            let (base, name) = (visitor.parent()?, visitor.file_name()?.to_str()?);
            let path =
                WorkPath::parse(&format!("{name}{}", &path.as_str()[place.as_str().len()..]))?;
            let shared = self.current_folder.ancestors().find(|folder| base.starts_with(folder))?;
            let is_plain = !has_dot(base.join(path.as_str()).strip_prefix(shared).ok()?);
            return is_plain.then(|| Target { base: base.to_owned(), path });
        }
        let was_chosen =
            self.stamp(path).is_some() || path.ancestors().any(|path| self.named.contains(&path));
        (self.is_whole || was_chosen && !has_dot(path.as_str().as_ref()))
            .then(|| Target { base: self.root.clone(), path: path.clone() })
    }

    fn stamp(&self, path: &WorkPath) -> Option<Stamp> {
        match self.inputs.get(path)? {
            Input::File { stamp, .. } | Input::Link { stamp, .. } => Some(*stamp),
            Input::Folder | Input::FromSkill(_) => None,
        }
    }

    fn aside(&self, path: &str) -> io::Result<Target> {
        let path =
            WorkPath::parse(&format!("{OUT}/{path}")).ok_or(io::ErrorKind::InvalidFilename)?;
        Ok(Target { base: self.root.clone(), path })
    }

    async fn save(
        &self,
        offer: Offer<'_>,
        change: FileChange,
        returned: &mut Returned,
    ) -> Result<(), SandboxError> {
        let report = |target: &Target, sha256| FileReport {
            path: offer.path.to_string(),
            change,
            size: Some(offer.size),
            sha256: Some(sha256),
            host_path: self.shown(target),
        };
        if let Some(target) = self.own_place(offer.path) {
            let is_as_given = |occupant: &Occupant| match occupant.kind() {
                FileType::Symlink => Err("it is a link on the host"),
                _ if Some(occupant.stamp()) != self.stamp(offer.path) => {
                    Err("it changed on the host meanwhile")
                }
                _ if occupant.is_read_only() => Err("it is read-only on the host"),
                _ => Ok(()),
            };
            match download(offer, &target, is_as_given).await {
                Ok(sha256) => {
                    returned.files.push(report(&target, sha256));
                    return Ok(());
                }
                Err(SandboxError::Host(reason)) => returned
                    .notices
                    .push(format!("{} was not written in place: {reason}", self.shown(&target))),
                Err(error) => return Err(error),
            }
        }
        // An earlier run's file makes way. Anything newer keeps its name.
        let began = self.began.duration_since(UNIX_EPOCH).unwrap_or_default();
        let is_stale = |occupant: &Occupant| {
            let is_older =
                occupant.stamp().changed < (began.as_secs() as i64, began.subsec_nanos().into());
            if occupant.kind().is_file() && is_older { Ok(()) } else { Err("its name is taken") }
        };
        let mut target = self.aside(offer.path.as_str())?;
        let mut saved = download(offer, &target, is_stale).await;
        if matches!(saved, Err(SandboxError::Host(_))) {
            target = self.aside(&format!(
                "run-{}-{}/{}",
                began.as_secs(),
                std::process::id(),
                offer.path
            ))?;
            saved = download(offer, &target, is_stale).await;
        }
        returned.files.push(report(&target, saved?));
        Ok(())
    }

    fn make_folder(&self, path: &WorkPath, returned: &mut Returned) -> io::Result<()> {
        let target = self.own_place(path).map_or_else(|| self.aside(path.as_str()), Ok)?;
        Slot::open(&target.base, &target.path, true)?.make_folder()?;
        returned.notices.push(format!("created the empty folder {}/", self.shown(&target)));
        Ok(())
    }

    fn delete(&self, path: &WorkPath, kind: &Kind, returned: &mut Returned) -> io::Result<()> {
        let is_folder = *kind == Kind::Folder;
        let Some(target) =
            self.own_place(path).filter(|target| self.is_whole && target.base == self.root)
        else {
            let was_real = self.stamp(path).is_some();
            return if was_real {
                Err(io::Error::other("only --workspace passes deletions on"))
            } else {
                Ok(())
            };
        };
        let slot = Slot::open(&target.base, &target.path, false)?;
        match slot.occupant()? {
            None => return Ok(()),
            Some(occupant) if !is_folder && Some(occupant.stamp()) != self.stamp(path) => {
                return Err(io::Error::other("it changed on the host meanwhile"));
            }
            Some(_) => slot.remove(is_folder)?,
        }
        let report = FileReport {
            path: path.to_string(),
            change: FileChange::Deleted,
            size: None,
            sha256: None,
            host_path: self.shown(&target),
        };
        returned.files.extend((!is_folder).then_some(report));
        Ok(())
    }

    fn shown(&self, target: &Target) -> String {
        let path = target.base.join(target.path.as_str());
        path.strip_prefix(&self.current_folder).unwrap_or(&path).display().to_string()
    }
}

impl Returned {
    pub(crate) fn lose(&mut self, notice: String) {
        self.lost_files = true;
        self.notices.push(notice);
    }
}

/// Returns the file's SHA-256. `may_replace` judges what is at the target, if anything is.
async fn download(
    offer: Offer<'_>,
    target: &Target,
    may_replace: impl Fn(&Occupant) -> Result<(), &'static str>,
) -> Result<String, SandboxError> {
    let slot = Slot::open(&target.base, &target.path, true)?;
    let check = || slot.occupant()?.as_ref().map_or(Ok(()), &may_replace).map_err(io::Error::other);
    check()?;
    let draft = slot.draft(offer.executable)?;
    let mut sink = Hashing { inner: &draft.file, hasher: Sha256::new() };
    offer.sandbox.read_file(&offer.path.inside(), offer.size, &mut sink).await?;
    let sha256 = hex::encode(sink.hasher.finalize());
    check()?;
    draft.publish()?;
    Ok(sha256)
}

struct Hashing<W> {
    inner: W,
    hasher: Sha256,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl std::fmt::Display for FileChange {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}
