//! Keeps a folder in a sandbox and its tree alike, copying only what changed. Nothing that the
//! sandbox says is taken on trust.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use skillpen_egress::Mask;
use skillpen_policy::{Error, Reservation, listed};
use skillpen_project::Secrets;
use skillpen_runner::{FileChange, FileReport, Returned};
use skillpen_sandbox::{
    FileAttributes, Kind, Listed, Sandbox, SandboxError, Survey, WORKSPACE, WorkPath, give_file_at,
};
use skillpen_store::{Applied, Edit, Entry, bytes_of_file};

use super::tree::Tree;
use crate::returned::{masked_notice, secret_name_notice};

const IN_FLIGHT: usize = 16;
/// A sandbox must not hold its caller for ever by always having more to tell.
const MOST_ROUNDS: usize = 16;

static SECRETS: LazyLock<Secrets> = LazyLock::new(|| Secrets::new(&[]));

pub(super) struct Mirror {
    pub tree: Tree,
    root: &'static str,
    /// The sandbox's secrets.
    mask: Mask,
    version: i64,
    /// What the sandbox holds.
    known: BTreeMap<WorkPath, (Entry, Stamp)>,
}

/// A file's fingerprint, and when it was last written by the sandbox's clock.
#[derive(Clone, Copy, Default)]
struct Stamp(Option<u128>, Option<SystemTime>);

/// One change that a survey showed.
struct Found {
    path: WorkPath,
    after: Option<Entry>,
    stamp: Stamp,
    was_masked: bool,
}

impl Mirror {
    pub fn new(tree: Tree, root: &'static str, mask: Mask) -> Self {
        Self { tree, root, mask, version: 0, known: BTreeMap::new() }
    }

    async fn updates(&mut self) -> Result<Vec<(WorkPath, Option<Entry>)>, Error> {
        let mut updates = self.tree.updates(&mut self.version).await?;
        updates.retain(|(path, entry)| match (self.known.get(path), entry) {
            (Some((known, _)), Some(entry)) => !known.matches(entry),
            (known, entry) => known.is_some() || entry.is_some(),
        });
        Ok(updates)
    }

    /// Takes the sandbox to hold only what was stored, so that the next save tries the rest again.
    pub async fn start_over(&mut self) -> Result<(), Error> {
        (self.version, self.known) = (0, BTreeMap::new());
        let stored = self.updates().await?.into_iter();
        self.known =
            stored.filter_map(|(path, entry)| Some((path, (entry?, Stamp::default())))).collect();
        Ok(())
    }

    /// Brings the tree's changes into the sandbox.
    pub async fn load(&mut self, sandbox: &dyn Sandbox) -> Result<(), SandboxError> {
        let updates = self
            .updates()
            .await
            .map_err(|error| SandboxError::Host(std::io::Error::other(error)))?;
        for (path, entry) in &updates {
            if self.known.contains_key(path) || matches!(entry, Some(Entry::Link { .. })) {
                sandbox.remove(self.inside(path).as_ref()).await?;
                self.forget(path);
            }
        }
        let copies: Vec<_> = updates
            .into_iter()
            .filter_map(|(path, entry)| Some(self.give(sandbox, path, entry?)))
            .collect();
        let given: Vec<_> = stream::iter(copies).buffered(IN_FLIGHT).collect().await;
        for given in given {
            self.known.extend([given?]);
        }
        Ok(())
    }

    /// Takes the sandbox's changes into the tree.
    pub async fn save(
        &mut self,
        sandbox: &dyn Sandbox,
        returned: &mut Returned,
    ) -> Result<(), Error> {
        let mut room = self.tree.quota.tree_bytes;
        for _ in 0..MOST_ROUNDS {
            let survey = sandbox.survey(self.root, self.tree.largest_file()).await?;
            let has_more = survey.has_more;
            if survey.has_gaps {
                returned.notices.push(format!(
                    "some of {} is too deep or cannot be read, and was not saved",
                    self.root
                ));
            }
            if !survey.present.is_empty() || !survey.gone.is_empty() {
                let reservation = self.tree.reserve().await?;
                let found =
                    self.fetch(sandbox, survey, (&mut room, &reservation), returned).await?;
                self.commit(found, returned).await?;
            }
            if !has_more {
                return Ok(());
            }
        }
        returned.lose(format!("not all files were saved: {}", self.tree.quota_in_words()));
        Ok(())
    }

    async fn give(
        &self,
        sandbox: &dyn Sandbox,
        path: WorkPath,
        entry: Entry,
    ) -> Result<(WorkPath, (Entry, Stamp)), SandboxError> {
        let inside = self.inside(&path);
        let stamp = match &entry {
            Entry::Folder => {
                sandbox.make_folder(inside.as_ref()).await.map(|()| Stamp::default())?
            }
            Entry::Link { target } => sandbox
                .make_link(inside.as_ref(), target.as_ref())
                .await
                .map(|()| Stamp::default())?,
            Entry::File { blob, executable, modified, .. } => {
                let content = self
                    .tree
                    .open_for(&self.mask, &path, blob)
                    .await
                    .map_err(std::io::Error::other)?;
                let attributes = FileAttributes {
                    executable: *executable,
                    modified: Some(
                        UNIX_EPOCH + modified.as_duration().try_into().unwrap_or(Duration::ZERO),
                    ),
                };
                let written = attributes.modified;
                let given = give_file_at(sandbox, inside.as_ref(), attributes, content).await?;
                // A tree keeps no modes, and ssh and others refuse a key that others can read.
                if SECRETS.may_be_secret(inside.as_ref()) {
                    let mode = if *executable { 0o700 } else { 0o600 };
                    sandbox.set_mode(inside.as_ref(), mode).await?;
                }
                Stamp(given.fingerprint, written)
            }
        };
        Ok((path, (entry, stamp)))
    }

    /// Deletions come first, deepest first.
    async fn fetch(
        &self,
        sandbox: &dyn Sandbox,
        survey: Survey,
        (room, reservation): (&mut u64, &Reservation),
        returned: &mut Returned,
    ) -> Result<Vec<Found>, SandboxError> {
        let parse = |path: &[u8]| str::from_utf8(path).ok().and_then(WorkPath::parse);
        let mut gone: Vec<_> = survey.gone.iter().filter_map(|path| parse(path)).collect();
        let mut wanted = Vec::new();
        for (Listed { path, kind, modified, .. }, fingerprint) in survey.present {
            let Some(path) = parse(&path) else {
                returned.notices.push(format!(
                    "{} was not saved: its name is not a plain UTF-8 path",
                    String::from_utf8_lossy(&path)
                ));
                continue;
            };
            let has_secret = self.mask.is_in(path.as_str().as_bytes())
                || matches!(&kind, Kind::Link { target } if self.mask.is_in(target.as_encoded_bytes()));
            match (kind, self.known.get(&path)) {
                (_, None) if has_secret => {
                    returned.notices.push(secret_name_notice(path.as_str(), &self.mask))
                }
                (Kind::Link { .. }, _) if has_secret => gone.push(path),
                (Kind::Special, _) => gone.push(path),
                (Kind::Folder, Some((Entry::Folder, _))) => {}
                (Kind::Link { target }, Some((Entry::Link { target: known }, _)))
                    if target == **known => {}
                // A file that is written again is a result of this run, even if it is the same as before.
                (
                    Kind::File { size, executable },
                    Some((
                        Entry::File { size: known_size, executable: was_executable, .. },
                        Stamp(known, written),
                    )),
                ) if (size, executable, fingerprint) == (*known_size, *was_executable, *known)
                    && (modified <= *written || self.root != WORKSPACE) => {}
                (Kind::File { size, .. }, _) if size > self.tree.largest_file().min(*room) => {
                    returned.lose(format!("{} was not saved: it is too large", self.inside(&path)));
                }
                (Kind::File { size, .. }, _)
                    if let Err(error) = reservation.take(bytes_of_file(size)) =>
                {
                    returned.lose(format!("{} was not saved: {error}", self.inside(&path)));
                }
                (kind, _) => {
                    *room -= if let Kind::File { size, .. } = kind { size } else { 0 };
                    wanted.push(self.fetch_one(
                        sandbox,
                        path,
                        kind,
                        Stamp(fingerprint, modified),
                        reservation,
                    ));
                }
            }
        }
        gone.sort_unstable_by(|one, other| other.cmp(one));
        let deletions = gone.into_iter().filter(|path| self.known.contains_key(path)).map(|path| {
            Ok(Some(Found { path, after: None, stamp: Stamp::default(), was_masked: false }))
        });
        let fetched: Vec<_> = stream::iter(wanted).buffered(IN_FLIGHT).collect().await;
        deletions.chain(fetched).filter_map(Result::transpose).collect()
    }

    async fn fetch_one(
        &self,
        sandbox: &dyn Sandbox,
        path: WorkPath,
        kind: Kind,
        stamp: Stamp,
        room: &Reservation,
    ) -> Result<Option<Found>, SandboxError> {
        let mut was_masked = false;
        let after = match kind {
            Kind::File { size, executable } => {
                match self.tree.fetch(sandbox, (&self.inside(&path), size), &self.mask, room).await
                {
                    Ok((blob, has_secret)) => {
                        was_masked = has_secret;
                        Entry::File { blob, size, executable, modified: Timestamp::now() }
                    }
                    // Another process is changing it, so the next survey tells of it again.
                    Err(SandboxError::Failed(_)) => return Ok(None),
                    Err(error) => return Err(error),
                }
            }
            Kind::Link { target } => Entry::Link { target: target.to_string_lossy().into_owned() },
            Kind::Folder | Kind::Special => Entry::Folder,
        };
        Ok(Some(Found { path, after: Some(after), stamp, was_masked }))
    }

    async fn commit(&mut self, found: Vec<Found>, returned: &mut Returned) -> Result<(), Error> {
        if found.is_empty() {
            return Ok(());
        }
        let masked = found.iter().filter(|found| found.was_masked);
        returned.notices.extend(masked.map(|found| masked_notice(found.path.as_str())));
        let edit = |Found { path, after, .. }: &Found| Edit {
            path: path.to_string(),
            before: self.known.get(path).map(|(entry, _)| entry.clone()),
            after: after.clone(),
        };
        let edits: Vec<_> = found.iter().map(edit).collect();
        let (outcomes, mut refusals) =
            (self.tree.edit(&edits).await?, BTreeMap::<String, Vec<_>>::new());
        for ((Found { path, stamp, .. }, edit), (applied, stored)) in
            found.into_iter().zip(edits).zip(outcomes)
        {
            let held = if applied == Applied::Done { stored } else { edit.after.clone() };
            match applied {
                Applied::Done => returned.files.extend(report(&edit)),
                Applied::Conflict => self.keep_both(edit, returned).await?,
                Applied::OverQuota => {
                    returned.lost_files = true;
                    refusals.entry(self.tree.quota_in_words()).or_default().push(edit.path);
                }
                Applied::Refused(reason) => refusals.entry(reason).or_default().push(edit.path),
            }
            match held {
                Some(entry) => self.known.insert(path, (entry, stamp)),
                None => self.known.remove(&path),
            };
        }
        returned.notices.extend(refusals.into_iter().map(|(reason, paths)| {
            format!("the changes to {} were not saved: {reason}", listed(paths))
        }));
        Ok(())
    }

    /// The first writer keeps the name. The next load brings its version into this sandbox.
    async fn keep_both(&self, edit: Edit, returned: &mut Returned) -> Result<(), Error> {
        if !matches!(edit.after, Some(Entry::File { .. })) {
            return Ok(());
        }
        let mark = format!(".conflict-{}", &uuid::Uuid::new_v4().simple().to_string()[..8]);
        let (folder, name) = edit.path.split_at(edit.path.rfind('/').map_or(0, |slash| slash + 1));
        let name = &name[..name.floor_char_boundary(200)];
        for path in [format!("{folder}{name}{mark}"), format!("{name}{mark}")] {
            let copy = [Edit { path, before: None, after: edit.after.clone() }];
            if matches!(self.tree.edit(&copy).await?[..], [(Applied::Done, _)]) {
                returned.notices.push(format!(
                    "{} was changed by another meanwhile, so this run's version is {}",
                    edit.path, copy[0].path
                ));
                returned.files.extend(report(&copy[0]));
                return Ok(());
            }
        }
        returned.lose(format!(
            "{} was changed by another meanwhile, and there is no room for this run's version",
            edit.path
        ));
        Ok(())
    }

    fn forget(&mut self, path: &WorkPath) {
        if matches!(self.known.remove(path), Some((Entry::Folder, _))) {
            let prefix = format!("{path}/");
            let later = self
                .known
                .range(path..)
                .map(|(other, _)| other)
                .take_while(|other| other.as_str().starts_with(path.as_str()));
            let below: Vec<_> =
                later.filter(|other| other.as_str().starts_with(&prefix)).cloned().collect();
            below.iter().for_each(|other| drop(self.known.remove(other)));
        }
    }

    fn inside(&self, path: &WorkPath) -> String {
        format!("{}/{path}", self.root)
    }
}

fn report(Edit { path, before, after }: &Edit) -> Option<FileReport> {
    let (change, size, sha256) = match (before, after) {
        (Some(Entry::File { .. }), Some(Entry::File { blob, size, .. })) => {
            (FileChange::Modified, Some(*size), Some(blob.clone()))
        }
        (_, Some(Entry::File { blob, size, .. })) => {
            (FileChange::Created, Some(*size), Some(blob.clone()))
        }
        (Some(Entry::File { .. }), _) => (FileChange::Deleted, None, None),
        _ => return None,
    };
    Some(FileReport::stored(path.clone(), change, size, sha256))
}
