//! Turns a draft into changes, and decides which of them are held.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use crate::content::{Content, digest};
use crate::draft::{Basis, Draft, Edit};
use crate::git;
use crate::git_changes::{check_incoming, sort_changes};
use crate::held::Rules;
use crate::history::WriteBack;
use crate::host::{Found, Host};
use crate::node::{Node, is_folder};
use crate::record::{Change, GitPart, Risk, State};
use crate::secrets::placeholder;
use crate::shares::Shares;
use crate::write::CHANGED_MEANWHILE;

const UNSEEN: &str = "you have a file there that the script was not shown";
const INCOMPLETE: &str = "not all of the script's files came back";
const WITH_GIT: &str = "the run changed git's history or index, and is held as a whole";
const TOO_LARGE: &str = "the original is too large to keep for undo (limits.undo_size)";
/// Of a file that may have a placeholder in it.
const LARGEST_SECRET: u64 = 1 << 20;

/// `earlier` are the same run's changes so far, and `room` is for the originals.
pub(crate) fn decide(
    mut draft: Draft,
    shares: &Shares,
    earlier: &[Change],
    hold: Option<&str>,
    room: u64,
) -> io::Result<WriteBack> {
    draft.add_missing_folders();
    let (content, hold) = (&draft.content, hold.or((!draft.gaps.is_empty()).then_some(INCOMPLETE)));
    let (mut changes, hard_linked) = compare(&draft.edits, shares)?;
    let repositories = sort_changes(&mut changes, shares, content)?;
    drop_blocked_removals(&mut changes);
    if changes.is_empty() {
        return Ok(WriteBack::default());
    }
    let rules = Rules::new(shares, &draft.edits, content);
    let earlier_at: HashMap<_, _> = earlier.iter().map(|it| (&it.path, it)).collect();
    for change in changes.iter_mut().filter(|change| change.git.is_none()) {
        // A rule says more about a change than a conflict does.
        if let Some(reason) = rules.reason(&change.path, change.after.as_ref()) {
            change.state = State::Held(reason.to_owned());
        }
        if let Some(Change { state: State::Held(reason), risk, .. }) = earlier_at.get(&change.path)
        {
            change.hold(reason);
            change.risk = change.risk.or(*risk);
        }
    }
    restore_secrets(&mut changes, shares, content)?;
    check_incoming(&mut changes, &repositories, &rules, content);
    let of_agent = shares.agent_limits.judge();
    for change in &mut changes {
        hold.or_else(|| of_agent(&change.path)).into_iter().for_each(|reason| change.hold(reason));
    }
    spread_holds(&mut changes);
    keep_originals(&mut changes, content, room);
    spread_holds(&mut changes);
    let is_replaced = |it: &&Change| hard_linked.contains(&it.path) && !it.is_held();
    let unlinked = changes.iter().filter(is_replaced).map(|change| change.path.clone()).collect();
    Ok(WriteBack { changes, unlinked, dropped: Vec::new() })
}

/// Returns the edits that differ from the host, and the files among them that have other names.
fn compare(
    edits: &BTreeMap<PathBuf, Edit>,
    shares: &Shares,
) -> io::Result<(Vec<Change>, HashSet<PathBuf>)> {
    let (mut host, mut changes, mut hard_linked) = (Host::default(), Vec::new(), HashSet::new());
    let mut kept = HashSet::new();
    for (path, Edit { after, basis }) in edits {
        // The path may lie in a folder that the script was kept from. Writing it then fails.
        let found = host.look(path).unwrap_or(None);
        let is_unseen_folder = matches!(basis, Basis::Copy(None))
            && is_folder(after)
            && found.as_ref().is_some_and(|found| found.node.is_folder());
        if is_unseen_folder || host.holds(path, found.as_ref(), after.as_ref()) {
            kept.extend(found.filter(|it| it.names == 1 || it.node.is_folder()).map(|it| it.inode));
            continue;
        }
        let conflict = match (basis, &found) {
            // What was only lent has gone.
            (Basis::Copy(None), Some(_)) if after.is_none() => continue,
            (Basis::Copy(None), Some(now)) if now.changed < shares.began => Some(UNSEEN),
            _ => has_changed(&mut host, path, basis, found.as_ref(), after)
                .then_some(CHANGED_MEANWHILE),
        };
        if found.as_ref().is_some_and(|it| it.names > 1 && it.node.size().is_some())
            && after.is_some()
        {
            hard_linked.insert(path.clone());
        }
        let state = conflict.map_or(State::Applied, |reason| State::Held(reason.to_owned()));
        let risk = (conflict == Some(CHANGED_MEANWHILE)).then_some(Risk::Edit);
        let (inode, before) = found.map(|found| (found.inode, found.node)).unzip();
        changes.push((
            inode,
            Change { path: path.clone(), before, after: after.clone(), state, git: None, risk },
        ));
    }
    // Where case does not count, a file that was renamed from `a` to `A` has both names.
    let lower = |path: &Path| path.as_os_str().to_ascii_lowercase();
    let standing = edits.iter().filter(|(_, edit)| edit.after.is_some());
    let standing: HashSet<_> = standing.map(|(path, _)| lower(path)).collect();
    changes.retain(|(inode, change)| {
        change.after.is_some()
            || !inode.is_some_and(|inode| kept.contains(&inode))
            || !standing.contains(&lower(&change.path))
    });
    Ok((changes.into_iter().map(|(_, change)| change).collect(), hard_linked))
}

fn has_changed(
    host: &mut Host,
    path: &Path,
    basis: &Basis,
    now: Option<&Found>,
    after: &Option<Node>,
) -> bool {
    match (basis, now) {
        (Basis::Copy(then), now) => match (then, now) {
            (Some(then), Some(now)) => !then.is_still(now),
            (then, now) => then.is_some() != now.is_some(),
        },
        // What is in a folder is judged for itself.
        (Basis::View { .. }, Some(now)) if now.node.is_folder() && !is_folder(after) => false,
        (Basis::View { since, .. }, Some(now)) => now.changed >= *since,
        // It may have been deleted meanwhile, or the script may have renamed another file to it.
        (Basis::View { since, was_copied_up }, None) => {
            let above =
                path.parent().filter(|_| *was_copied_up).and_then(|it| host.look(it).ok()?);
            above.is_some_and(|folder| folder.changed >= *since)
        }
    }
}

/// A folder stays if it has something that the script never saw, such as what a copy left out.
fn drop_blocked_removals(changes: &mut Vec<Change>) {
    let (mut host, mut removed) = (Host::default(), HashSet::new());
    let mut blocked = HashSet::new();
    for change in changes.iter_mut().rev() {
        let is_emptied = !change.removes_folder()
            || host.children(&change.path).is_ok_and(|names| {
                names.iter().all(|name| removed.contains(&change.path.join(name)))
            });
        match (&change.after, is_emptied) {
            (None, true) => drop(removed.insert(change.path.clone())),
            (None, false) => drop(blocked.insert(change.path.clone())),
            (Some(_), false) => change.hold(UNSEEN),
            (Some(_), true) => {}
        }
    }
    changes.retain(|change| !blocked.contains(&change.path));
}

/// A script that adds to a secret file, or moves one, does so to its placeholder. The held change
/// gets the real text in its place, so that applying it loses no secret.
fn restore_secrets(changes: &mut [Change], shares: &Shares, content: &Content) -> io::Result<()> {
    let (mut host, base) = (Host::default(), shares.selection.base());
    let touched: HashSet<_> = changes.iter().map(|change| change.path.clone()).collect();
    let withheld: Vec<_> = shares.withheld.iter().filter(|_| !touched.is_empty()).collect();
    let mut restored = HashSet::new();
    for change in changes.iter_mut().filter(|_| !withheld.is_empty()) {
        let is_withheld = shares.withheld.contains(&change.path);
        let has_old_name = withheld
            .iter()
            .any(|it| it.file_name() == change.path.file_name() && touched.contains(*it));
        let is_secret = || {
            let (Some(folder), Some(name)) = (change.path.parent(), change.path.file_name()) else {
                return false;
            };
            let name = name.to_ascii_lowercase();
            shares.secrets.covers(&base, folder)
                || shares.secrets.is_secret_file(folder, name.as_encoded_bytes(), || true)
        };
        let Some(file) =
            change.after.clone().filter(|_| is_withheld || has_old_name || is_secret())
        else {
            continue;
        };
        let Some(given) = content.read(&file, LARGEST_SECRET) else { continue };
        let mut text = given.clone();
        for path in &withheld {
            let mark = placeholder(path);
            if let Some(at) = memchr::memmem::find(&text, &mark) {
                let mut real = host.read(path)?;
                real.extend(
                    (at + mark.len() < text.len() && !real.ends_with(b"\n")).then_some(b'\n'),
                );
                text.splice(at..at + mark.len(), real);
                restored.insert((*path).clone());
            }
        }
        if is_withheld && text == given && git::is_config(&change.path) {
            text = git::unredact(&text, &host.read(&change.path)?);
            restored.extend((text != given).then(|| change.path.clone()));
        }
        if text != given {
            change.after = Some(content.put(&text[..], file)?);
            change.hold("it would get the content of a withheld file");
        }
    }
    let is_lost =
        |it: &&mut Change| shares.withheld.contains(&it.path) && !restored.contains(&it.path);
    changes.iter_mut().filter(is_lost).for_each(|change| change.risk = Some(Risk::Secret));
    Ok(())
}

/// Holds what makes no sense without a change that is held.
fn spread_holds(changes: &mut [Change]) {
    let reason_of = |change: &Change| match &change.state {
        State::Held(reason) => Some(reason.clone()),
        _ => None,
    };
    if changes.iter().all(Change::is_held) || !changes.iter().any(Change::is_held) {
        return;
    }
    if changes.iter().any(|change| change.git.is_some()) {
        return changes.iter_mut().for_each(|change| change.hold(WITH_GIT));
    }
    hold_whole_folders(changes, reason_of);
    // A file that was moved to a held path stays where it was.
    let mut arrivals = HashMap::<u64, HashMap<String, String>>::new();
    for (change, reason) in changes.iter().filter_map(|it| Some((it, reason_of(it)?))) {
        if let Some(Node::File { sha256: Some(sha256), size: size @ 1.., .. }) = &change.after {
            arrivals.entry(*size).or_default().insert(sha256.clone(), reason);
        }
    }
    let mut host = Host::default();
    for change in changes.iter_mut().filter(|change| change.after.is_none() && !change.is_held()) {
        let alike = change.before.as_ref().and_then(|node| arrivals.get(&node.size()?));
        if alike.is_some_and(|it| {
            host.open(&change.path).and_then(digest).is_ok_and(|sha256| it.contains_key(&sha256))
        }) {
            change.hold("it was moved to a path that is held");
        }
    }
    hold_whole_folders(changes, reason_of);
}

fn hold_whole_folders(changes: &mut [Change], reason_of: impl Fn(&Change) -> Option<String>) {
    // Deepest first, so that each folder knows of all that is in it.
    for at in (0..changes.len()).rev() {
        let (change, later) = changes[at..].split_first_mut().expect("it is in range");
        if !change.makes_folder() && !change.removes_folder() {
            continue;
        }
        let count = later.partition_point(|other| other.path.starts_with(&change.path));
        let within = &mut later[..count];
        let inherited = within.iter().find_map(&reason_of);
        // A new folder is wanted as long as anything in it is.
        if let Some(reason) =
            inherited.filter(|_| change.removes_folder() || within.iter().all(Change::is_held))
        {
            change.hold(&reason);
        }
        if change.is_held() {
            let reason = match change.removes_folder() {
                true => "its folder has another change that is held",
                false => "its folder is held",
            };
            within.iter_mut().for_each(|other| other.hold(reason));
        }
    }
}

fn keep_originals(changes: &mut [Change], content: &Content, mut room: u64) {
    let mut host = Host::default();
    // An index is compared by its entries later, so it is kept even when it is held.
    for change in changes.iter_mut().filter(|it| !it.is_held() || it.git == Some(GitPart::Index)) {
        let Some(before) = change.before.clone() else { continue };
        let Some(left) = room.checked_sub(before.size().unwrap_or(0)) else {
            change.hold(TOO_LARGE);
            continue;
        };
        match content.keep(&mut host, &change.path, before.clone()) {
            Ok(_) if host.node(&change.path) != Some(before) => {
                change.hold(CHANGED_MEANWHILE);
                change.risk = Some(Risk::Edit);
            }
            Ok(kept) => (room, change.before) = (left, Some(kept)),
            Err(error) => change.hold(&format!("the original could not be kept: {error}")),
        }
    }
}
