//! Sorts the changes in a git folder into those that come back, those that mean nothing, and the
//! rest, which the rules hold.

mod incoming;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use self::incoming::check_incoming;
use crate::content::Content;
use crate::git::index::{self, Index};
use crate::git::{common_folder, is_git_folder};
use crate::host::Host;
use crate::node::{Node, is_folder};
use crate::record::{Change, GitPart, Risk, State};
use crate::shares::Shares;
use crate::write::CHANGED_MEANWHILE;

const LARGEST_INDEX: u64 = 256 << 20;

/// The path, mode and object of a file in an index or a commit.
pub(crate) type Tracked = (PathBuf, u32, String);

enum Class {
    Part(GitPart),
    /// A cache, a lock or a message.
    Disposable,
    Other,
}

/// Returns each repository that has changes, by the git folder of its objects, with the new entries
/// of its indexes.
pub(crate) fn sort_changes(
    changes: &mut Vec<Change>,
    shares: &Shares,
    content: &Content,
) -> io::Result<BTreeMap<PathBuf, Vec<Tracked>>> {
    let (mut incoming, mut known) = (BTreeMap::<_, Vec<_>>::new(), HashMap::new());
    for mut change in std::mem::take(changes) {
        let mut above = change.path.ancestors().skip(1);
        let folder = above.find(|folder| {
            *known.entry(folder.to_path_buf()).or_insert_with(|| is_git_folder(folder))
        });
        let Some(folder) = folder.map(Path::to_owned) else {
            changes.push(change);
            continue;
        };
        let mut staged = Vec::new();
        change.git =
            match classify(change.path.strip_prefix(&folder).unwrap_or(&change.path), &change) {
                Class::Disposable => continue,
                Class::Other => None,
                Class::Part(GitPart::Index)
                    if !rewrite_index(&mut change, shares, content, &mut staged)? =>
                {
                    continue;
                }
                Class::Part(part) => Some(part),
            };
        if change.git.is_some() {
            incoming.entry(common_folder(&folder)).or_default().extend(staged);
        }
        changes.push(change);
    }
    Ok(incoming)
}

fn classify(path: &Path, change: &Change) -> Class {
    let Some(text) = path.to_str() else { return Class::Other };
    let parts: Vec<_> = text.split('/').collect();
    let is_hex = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_new = change.before.is_none();
    match parts[..] {
        _ if matches!(change.after, Some(Node::Link { .. })) => Class::Other,
        _ if text.ends_with(".lock") => Class::Disposable,
        // Git makes them as it needs them, and removes them when they are empty.
        ["objects" | "refs" | "logs" | "lfs", ..]
            if is_folder(&change.before) && !matches!(change.after, Some(Node::File { .. })) =>
        {
            Class::Disposable
        }
        ["objects", "info", "alternates" | "http-alternates"] | ["refs", "replace", ..] => {
            Class::Other
        }
        ["objects", fan] | ["objects", fan, _]
            if is_new && fan.len() == 2 && parts[1..].iter().all(|it| is_hex(it)) =>
        {
            Class::Part(GitPart::Object)
        }
        ["objects", "pack", name]
            if is_new && (name.ends_with(".pack") || name.ends_with(".idx")) =>
        {
            Class::Part(GitPart::Object)
        }
        ["objects", "pack"] | ["lfs"] | ["lfs", "objects", ..] if is_new => {
            Class::Part(GitPart::Object)
        }
        ["objects" | "lfs", ..] | ["info", "refs"] => Class::Disposable,
        [
            "COMMIT_EDITMSG" | "TAG_EDITMSG" | "MERGE_MSG" | "SQUASH_MSG" | "AUTO_MERGE" | "gc.log"
            | "gc.pid",
        ] => Class::Disposable,
        ["HEAD" | "index"] if change.after.as_ref().and_then(Node::size).is_none() => Class::Other,
        ["index"] => Class::Part(GitPart::Index),
        ["refs" | "logs", ..] | ["HEAD" | "packed-refs" | "MERGE_MODE"] => {
            Class::Part(GitPart::Ref)
        }
        [name] if name.ends_with("_HEAD") => Class::Part(GitPart::Ref),
        _ => Class::Other,
    }
}

/// Tells whether the index has really changed. If so, the change gets one that we wrote.
fn rewrite_index(
    change: &mut Change,
    shares: &Shares,
    content: &Content,
    staged: &mut Vec<Tracked>,
) -> io::Result<bool> {
    let Some(mut file) = change.after.clone() else { return Ok(false) };
    let new_bytes = content.read(&file, LARGEST_INDEX).unwrap_or_default();
    let seen_bytes = shares.indexes.get(&change.path).and_then(index::read);
    let now_bytes = Host::default().read(&change.path).ok();
    let [seen, now] =
        [&seen_bytes, &now_bytes].map(|bytes| bytes.as_deref().and_then(Index::parse));
    let Some(new) = Index::parse(&new_bytes).filter(Index::is_sound) else {
        change.hold("skillpen cannot check this kind of git index");
        return Ok(true);
    };
    if seen.as_ref().map_or(new.entries.is_empty(), |seen| seen.has_same_entries(&new)) {
        return Ok(false);
    }
    // An editor's `git status` rewrites it all the time.
    change.state = match (&seen, &now) {
        (Some(seen), Some(now)) if seen.has_same_entries(now) => State::Applied,
        (None, None) if now_bytes.is_none() => State::Applied,
        _ => State::Held(CHANGED_MEANWHILE.into()),
    };
    change.risk = change.is_held().then_some(Risk::Edit);
    let (bytes, added) = new.write_over(now.as_ref());
    staged.extend(added.iter().map(|it| (it.path().to_owned(), it.mode(), hex::encode(it.object))));
    // Git doubts the entries that are as new as their index, and must go on doubting them.
    if let (Node::File { modified, .. }, Some(Node::File { modified: old, .. })) =
        (&mut file, &change.before)
    {
        *modified = *old;
    }
    change.after = Some(content.put(&bytes[..], file)?);
    Ok(true)
}
