//! What a person does with a run afterwards: takes it back, or deals with what is held.

use std::io;
use std::path::PathBuf;

use crate::git;
use crate::history::History;
use crate::host::Host;
use crate::journal::Journal;
use crate::node::is_folder;
use crate::record::{Change, GitPart, Record, Risk, State};

const EDITED: &str = "it was changed after the run";
const GIT_MOVED: &str = "git's history or index has changed since the run began";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Action {
    Undo,
    Apply,
    Discard,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// The paths that are left as they are, and why.
    pub skipped: Vec<(PathBuf, String)>,
}

impl History {
    /// With no `paths`, it covers the whole run.
    pub fn plan(&self, id: &str, action: Action, paths: &[PathBuf]) -> io::Result<Plan> {
        let record = self.load(id)?;
        let (chosen, skipped) = self.choose(&record, action, paths);
        Ok(Plan {
            changes: chosen.into_iter().map(|at| record.changes[at].clone()).collect(),
            skipped,
        })
    }

    /// Plans anew, carries that out, and returns what was done.
    pub fn carry_out(&self, id: &str, action: Action, paths: &[PathBuf]) -> io::Result<Plan> {
        let (_lock, content, mut host) = (self.lock()?, self.content(id), Host::default());
        let mut record = self.load(id)?;
        let (chosen, mut skipped) = self.choose(&record, action, paths);
        if action == Action::Discard {
            let changes = {
                let mut positions = 0..;
                let is_chosen = |_: &mut Change| {
                    positions.next().is_some_and(|at| chosen.binary_search(&at).is_ok())
                };
                record.changes.extract_if(.., is_chosen).collect()
            };
            if record.changes.is_empty() {
                self.remove(id)?;
            } else {
                self.commit(Journal::new(record, Vec::new(), false))?;
            }
            return Ok(Plan { changes, skipped });
        }
        // Whatever is there now is kept, so that this can be taken back too.
        for at in &chosen {
            let Change { path, before, after, git, .. } = &mut record.changes[*at];
            if action == Action::Apply || *git == Some(GitPart::Index) {
                let kept = host.look(path)?.map(|now| content.keep(&mut host, path, now.node));
                let kept = kept.transpose().map_err(|error| {
                    io::Error::other(format!("{} could not be kept: {error}", path.display()))
                })?;
                *(if action == Action::Apply { before } else { after }) = kept;
            }
        }
        let mut changes: Vec<_> = chosen.iter().map(|at| record.changes[*at].clone()).collect();
        let failures = self.commit(Journal::new(record, chosen, action == Action::Undo))?.failures;
        let failed: std::collections::HashSet<_> = failures.iter().map(|(path, _)| path).collect();
        changes.retain(|change| !failed.contains(&change.path));
        let state = if action == Action::Undo { State::Undone } else { State::Applied };
        changes.iter_mut().for_each(|change| change.state = state.clone());
        skipped.extend(failures);
        Ok(Plan { changes, skipped })
    }

    fn choose(
        &self,
        record: &Record,
        action: Action,
        paths: &[PathBuf],
    ) -> (Vec<usize>, Vec<(PathBuf, String)>) {
        let is_named = |change: &Change| paths.iter().any(|path| change.path.starts_with(path));
        let is_needed = |it: &Change| {
            action == Action::Apply
                && (it.makes_folder() && paths.iter().any(|path| path.starts_with(&it.path))
                    || it.git == Some(GitPart::Object)
                        && record.changes.iter().any(|it| it.git.is_some() && is_named(it)))
        };
        let is_due = |change: &Change| match action {
            Action::Undo => change.state == State::Applied && change.git != Some(GitPart::Object),
            // A run with nothing held can be done again.
            Action::Apply if record.about.held == 0 => change.state == State::Undone,
            Action::Apply | Action::Discard => change.is_held(),
        };
        let (mut host, mut chosen, mut skipped) = (Host::default(), Vec::new(), Vec::new());
        let mut has_git_moved = false;
        for (at, change) in record.changes.iter().enumerate().filter(|(_, change)| is_due(change)) {
            if !paths.is_empty() && !is_named(change) && !is_needed(change) {
                continue;
            }
            // Only a path that is named for itself may replace a later edit.
            let is_forced = action == Action::Discard
                || action == Action::Apply && paths.contains(&change.path);
            let objection = match change.risk.filter(|_| change.is_held()) {
                _ if is_forced => None,
                Some(Risk::Edit) => Some("you changed it while the script ran"),
                Some(Risk::Secret) => Some("its secret content would be lost"),
                None => (!self.is_untouched(&mut host, &record.about.id, change, action))
                    .then_some(EDITED),
            };
            has_git_moved |= objection.is_some() && change.git.is_some();
            match objection {
                Some(reason) => skipped.push((change.path.clone(), reason.to_owned())),
                None => chosen.push(at),
            }
        }
        // Refs, logs and the index make sense only together. Work that was stashed needs them too.
        let is_tied = |at: &mut usize| {
            record.changes[*at].git.is_some() || action == Action::Apply && paths.is_empty()
        };
        for at in chosen.extract_if(.., |at| has_git_moved && is_tied(at)) {
            let change = &record.changes[at];
            skipped.extend(
                (change.git != Some(GitPart::Object))
                    .then(|| (change.path.clone(), GIT_MOVED.to_owned())),
            );
        }
        let stays =
            |folder: &Change| skipped.iter().any(|(path, _)| path.starts_with(&folder.path));
        let is_removed = |it: &Change| {
            if action == Action::Undo {
                it.makes_folder() && it.before.is_none()
            } else {
                it.removes_folder() && it.after.is_none()
            }
        };
        chosen.retain(|at| !(is_removed(&record.changes[*at]) && stays(&record.changes[*at])));
        (chosen, skipped)
    }

    /// Whether a path is as the run left it, or is already as it is to become.
    fn is_untouched(&self, host: &mut Host, id: &str, change: &Change, action: Action) -> bool {
        let Change { path, before, after, git, .. } = change;
        let Ok(now) = host.look(path) else { return false };
        let left = if action == Action::Undo { after } else { before };
        // `git status` rewrites the index.
        let has_same_entries = |host: &mut Host| {
            let kept = left.as_ref().and_then(|file| self.content(id).read(file, u64::MAX));
            kept.zip(host.read(path).ok()).is_some_and(|(kept, now)| git::same_entries(&kept, &now))
        };
        is_folder(left) && now.as_ref().is_some_and(|now| now.node.is_folder())
            || [before, after].iter().any(|node| host.holds(path, now.as_ref(), node.as_ref()))
            || *git == Some(GitPart::Index) && has_same_entries(host)
    }
}
