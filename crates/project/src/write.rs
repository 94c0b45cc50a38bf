//! Changes the host's files. Doing it again after a crash completes it.
//!
//! All new content is first written under temporary names, so a full disk stops it before anything
//! has changed. Then new names are put in place, and old ones are removed last.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, Gid, Mode, OFlags, Uid, XattrFlags, chownat, fgetxattr, flistxattr, fsetxattr,
    mkdirat, openat, renameat, symlinkat, unlinkat,
};

use crate::content::Content;
use crate::host::{Found, Host, flush};
use crate::node::{Node, is_folder};

pub(crate) const CHANGED_MEANWHILE: &str = "it changed on the host meanwhile";
pub(crate) const UNWRITTEN: &str = "it could not be written";

pub(crate) struct Step {
    pub path: PathBuf,
    pub from: Option<Node>,
    pub to: Option<Node>,
}

/// A step that is still to be done.
struct Task<'a> {
    number: usize,
    step: &'a Step,
    now: Option<Found>,
    staged: Option<PathBuf>,
}

/// Marks a moment at which the tests stop, as a crash would.
pub(crate) fn crash_point() {
    #[cfg(test)]
    crate::tests::crash_if_due();
}

/// `steps` have each folder before what is in it. Returns those that were not done, and why.
/// With `is_durable`, what was done has reached the disk.
pub(crate) fn perform(
    steps: &[Step],
    content: &Content,
    tag: &str,
    is_durable: bool,
) -> BTreeMap<usize, String> {
    let (mut host, mut tasks, mut failures) = (Host::default(), Vec::new(), BTreeMap::new());
    for (number, step) in steps.iter().enumerate() {
        match host.look(&step.path) {
            Ok(now) if host.holds(&step.path, now.as_ref(), step.to.as_ref()) => {}
            Ok(now) if is_under_way(&mut host, step, now.as_ref()) => {
                tasks.push(Task { number, step, now, staged: None })
            }
            Ok(_) => drop(failures.insert(number, CHANGED_MEANWHILE.to_owned())),
            Err(error) => drop(failures.insert(number, unwritten(&error))),
        }
    }
    match stage_all(&mut tasks, content, tag, is_durable) {
        Ok(()) => put_in_place(&tasks, &mut failures),
        Err(error) => failures.extend(tasks.iter().map(|task| (task.number, unwritten(&error)))),
    }
    for task in tasks.iter().rev() {
        let is_done = !failures.contains_key(&task.number);
        if let Some(staged) = task.staged.as_ref().filter(|_| !is_done) {
            let _ = remove(&mut Host::default(), staged, false);
        }
        if let Some(Node::Folder { mode }) = if is_done { &task.step.to } else { &task.step.from } {
            crash_point();
            let _ = set_folder_mode(&mut host, &task.step.path, *mode);
        }
    }
    if is_durable {
        let folders: BTreeSet<_> =
            tasks.iter().filter_map(|task| task.step.path.parent()).collect();
        // The changes are made, and the record still has both versions of each.
        let _ = flush(&folders.into_iter().map(Path::to_owned).collect::<Vec<_>>());
    }
    failures
}

/// Removes the temporary files that a crash left.
pub(crate) fn sweep(steps: &[Step], tag: &str) {
    let (mut host, prefix) = (Host::default(), format!(".skillpen-{tag}-"));
    let folders: BTreeSet<_> =
        steps.iter().flat_map(|step| step.path.ancestors().skip(1)).collect();
    for folder in folders {
        let names = host.children(folder).unwrap_or_default().into_iter();
        for name in names.filter(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            let _ = remove(&mut host, &folder.join(name), false);
        }
    }
}

/// Whether a path is as the step expects it, or as a crash in the middle of the step leaves it.
fn is_under_way(host: &mut Host, Step { path, from, to }: &Step, now: Option<&Found>) -> bool {
    match now.map(|found| &found.node) {
        Some(Node::Folder { .. }) => is_folder(from) || is_folder(to),
        None if from.is_some() && to.is_some() => is_folder(from) != is_folder(to),
        _ => host.holds(path, now, from.as_ref()),
    }
}

fn stage_all(
    tasks: &mut [Task<'_>],
    content: &Content,
    tag: &str,
    is_durable: bool,
) -> io::Result<()> {
    let mut host = Host::default();
    for task in tasks.iter_mut() {
        crash_point();
        let Step { path, to, .. } = task.step;
        if let Some(Found { node: Node::Folder { mode }, .. }) = task.now {
            set_folder_mode(&mut host, path, mode | 0o700)?;
        }
        let Some(node) = to.as_ref().filter(|node| !node.is_folder()) else { continue };
        let mut above = path.ancestors().skip(1);
        let nearest = above.find_map(|folder| {
            Some((folder, host.look(folder).ok()?.filter(|found| found.node.is_folder())?))
        });
        let (folder, found) = nearest.ok_or(io::ErrorKind::NotFound)?;
        let staged = task.staged.insert(folder.join(format!(".skillpen-{tag}-{}", task.number)));
        let owner = task.now.as_ref().map(|old| old.owner).or(inherited_owner(&found));
        let old =
            task.now.as_ref().and_then(|old| old.node.size()).and_then(|_| host.open(path).ok());
        stage(&mut host, staged, node, content, owner, old)?;
    }
    let staged: Vec<_> = tasks.iter().filter_map(|task| task.staged.clone()).collect();
    if is_durable { flush(&staged) } else { Ok(()) }
}

/// A file that is replaced passes on its owner and extended attributes, as far as that is allowed.
fn stage(
    host: &mut Host,
    path: &Path,
    node: &Node,
    content: &Content,
    owner: Option<(u32, u32)>,
    old: Option<File>,
) -> io::Result<()> {
    let (folder, name) = host.slot(path)?;
    match node {
        Node::Link { target } => symlinkat(target, folder, name)?,
        Node::File { mode, modified, .. } => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
            crash_point();
            io::copy(&mut content.open(node)?, &mut file)?;
            let _ = owner.map(|(user, group)| fchown(&file, Some(user), Some(group)));
            let _ = old.map(|old| copy_attributes(&old, &file));
            // Some file systems have neither modes nor times to set.
            let _ = file.set_permissions(Permissions::from_mode(*mode));
            let _ = modified.to_owned().try_into().map(|time| file.set_modified(time));
            return Ok(());
        }
        _ => return Err(io::ErrorKind::Unsupported.into()),
    }
    give_to(host, path, owner);
    Ok(())
}

fn copy_attributes(old: &File, new: &File) -> io::Result<()> {
    let (mut names, mut value) = (vec![0; 4096], vec![0; 4096]);
    let length = flistxattr(old, &mut names[..])?;
    // Capabilities belong to the old content.
    let names = names[..length].split(|byte| *byte == 0);
    for name in names.filter(|name| !name.is_empty() && *name != b"security.capability") {
        let length = fgetxattr(old, name, &mut value[..])?;
        let _ = fsetxattr(new, name, &value[..length], XattrFlags::empty());
    }
    Ok(())
}

fn put_in_place(tasks: &[Task<'_>], failures: &mut BTreeMap<usize, String>) {
    let is_late = |task: &&Task<'_>| {
        let was_folder = task.now.as_ref().is_some_and(|now| now.node.is_folder());
        task.step.to.is_none() || was_folder && !is_folder(&task.step.to)
    };
    let (mut host, mut stage_host, mut setback) = (Host::default(), Host::default(), None);
    for task in tasks.iter().filter(|task| !is_late(task)) {
        if let Err(error) = finish(&mut host, &mut stage_host, task) {
            failures.insert(task.number, setback.insert(unwritten(&error)).clone());
        }
    }
    // What is to be removed may have been moved to a name that could not be written.
    for task in tasks.iter().rev().filter(is_late) {
        let finished = || finish(&mut host, &mut stage_host, task).err().map(|it| unwritten(&it));
        failures.extend(setback.clone().or_else(finished).map(|reason| (task.number, reason)));
    }
}

fn finish(host: &mut Host, stage_host: &mut Host, task: &Task<'_>) -> io::Result<()> {
    let Step { path, to, .. } = task.step;
    crash_point();
    let now = host.node(path);
    let was = task.now.as_ref().map(|found| &found.node);
    if now.as_ref() != was && !(is_folder(&now) && was.is_some_and(Node::is_folder)) {
        return Err(io::Error::other(CHANGED_MEANWHILE));
    }
    if now.is_some() && (to.is_none() || is_folder(&now) != is_folder(to)) {
        remove(host, path, is_folder(&now))?;
        crash_point();
    }
    if let Some(staged) = &task.staged {
        let ((from, old_name), (into, name)) = (stage_host.slot(staged)?, host.slot(path)?);
        renameat(from, old_name, into, name)?;
    } else if is_folder(to) && !is_folder(&now) {
        let above = path.parent().and_then(|above| host.look(above).ok()?);
        let (folder, name) = host.slot(path)?;
        mkdirat(folder, name, Mode::RWXU)?;
        give_to(host, path, above.as_ref().and_then(inherited_owner));
    }
    Ok(())
}

/// What root makes in a user's project is that user's.
fn inherited_owner(folder: &Found) -> Option<(u32, u32)> {
    rustix::process::geteuid().is_root().then_some(folder.owner)
}

fn give_to(host: &mut Host, path: &Path, owner: Option<(u32, u32)>) {
    if let (Some((user, group)), Ok((folder, name))) = (owner, host.slot(path)) {
        let (user, group) = (Uid::from_raw(user), Gid::from_raw(group));
        let _ = chownat(folder, name, Some(user), Some(group), AtFlags::SYMLINK_NOFOLLOW);
    }
}

fn remove(host: &mut Host, path: &Path, is_folder: bool) -> io::Result<()> {
    let (folder, name) = host.slot(path)?;
    Ok(unlinkat(folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?)
}

fn set_folder_mode(host: &mut Host, path: &Path, mode: u32) -> io::Result<()> {
    let (above, name) = host.slot(path)?;
    let now = rustix::fs::statat(above, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode;
    let wanted = now & !0o777 | mode as rustix::fs::RawMode;
    if wanted != now && rustix::fs::FileType::from_raw_mode(now).is_dir() {
        rustix::fs::chmodat(above, name, Mode::from_raw_mode(wanted), AtFlags::empty())?;
    }
    Ok(())
}

fn unwritten(error: &io::Error) -> String {
    match error.to_string() {
        reason if reason == CHANGED_MEANWHILE => reason,
        reason => format!("{UNWRITTEN}: {reason}"),
    }
}
