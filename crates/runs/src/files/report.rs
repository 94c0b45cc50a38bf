//! Reports the changes that a run made to a folder of the host.

use std::path::Path;

use skillpen_policy::listed;
use skillpen_project::{Change, GitPart, Node, State};
use skillpen_runner::{FileChange, FileKind, FileReport, FileState};

pub(super) struct Reporter<'a> {
    pub root: &'a Path,
    pub here: &'a Path,
}

impl Reporter<'_> {
    /// Leaves out git's objects, and the folders that come and go with their files.
    pub fn files(&self, changes: &[Change]) -> Vec<FileReport> {
        let is_told = |at: usize| {
            let (change, next) = (&changes[at], changes.get(at + 1));
            let is_folder =
                [&change.before, &change.after].into_iter().flatten().all(Node::is_folder);
            let is_implied = (change.before.is_none() || change.after.is_none())
                && next.is_some_and(|next| next.path.starts_with(&change.path));
            change.git != Some(GitPart::Object) && !(is_folder && is_implied)
        };
        (0..changes.len()).filter(|at| is_told(*at)).map(|at| self.file(&changes[at])).collect()
    }

    fn file(&self, Change { path, before, after, state, git, .. }: &Change) -> FileReport {
        let (state, reason) = match state {
            State::Applied => (FileState::Applied, None),
            State::Held(reason) => (FileState::Held, Some(reason.clone())),
            State::Undone => (FileState::Undone, None),
        };
        FileReport {
            path: path.strip_prefix(self.root).unwrap_or(path).to_string_lossy().into_owned(),
            change: match (before, after) {
                (None, _) => FileChange::Created,
                (_, None) => FileChange::Deleted,
                _ => FileChange::Modified,
            },
            size: after.as_ref().and_then(Node::size),
            // A held file may have a secret in it.
            sha256: after
                .as_ref()
                .and_then(Node::sha256)
                .filter(|_| reason.is_none())
                .map(str::to_owned),
            host_path: self.shown(path),
            kind: match after.as_ref().or(before.as_ref()) {
                _ if git.is_some() => FileKind::Git,
                Some(Node::Folder { .. }) => FileKind::Folder,
                Some(Node::Link { .. }) => FileKind::Link,
                _ => FileKind::File,
            },
            state,
            reason,
        }
    }

    pub fn shown(&self, path: &Path) -> String {
        if path.starts_with(self.root) {
            relative(path, self.here)
        } else {
            path.to_string_lossy().into_owned()
        }
    }
}

/// As the user would type it in this folder.
pub(super) fn relative(path: &Path, here: &Path) -> String {
    let shared = here.ancestors().enumerate().find(|(_, above)| path.starts_with(above));
    let typed = shared.filter(|(steps, above)| *steps == 0 || above.components().count() > 2).map(
        |(steps, above)| {
            let below = path.strip_prefix(above).unwrap_or(path).to_string_lossy();
            format!("{}{below}", "../".repeat(steps))
        },
    );
    match typed {
        Some(typed) if typed.is_empty() => ".".into(),
        Some(typed) => typed,
        None => path.to_string_lossy().into_owned(),
    }
}

/// The end of a run's id is enough to name it. Its start is the time.
pub(crate) fn short_id(id: &str) -> &str {
    &id[id.floor_char_boundary(id.len().saturating_sub(8))..]
}

pub(super) fn dropped_notice(ids: &[String]) -> Option<String> {
    (!ids.is_empty()).then(|| {
        format!(
            "The undo data passed limits.undo_size, so the oldest runs can no longer be undone: {}. To keep more, raise that setting.",
            listed(ids.iter().map(|id| short_id(id)))
        )
    })
}

/// One for each reason, and one that says what to do.
pub(super) fn held_notices(id: &str, files: &[FileReport]) -> Vec<String> {
    const MOST: usize = 12;
    let mut groups = Vec::<(&str, Vec<&str>)>::new();
    for (reason, file) in files.iter().filter_map(|file| Some((file.reason.as_deref()?, file))) {
        match groups.iter().position(|(known, _)| *known == reason) {
            Some(at) => groups[at].1.push(&file.host_path),
            None if groups.len() < MOST => groups.push((reason, vec![&file.host_path])),
            None => {}
        }
    }
    let id = short_id(id);
    let advice = groups.first().map(|_| {
        format!("Review the held changes with `skillpen changes {id} --diff`, and release them with `skillpen apply {id}`.")
    });
    let notices =
        groups.iter().map(|(reason, paths)| format!("held {}, because {reason}", listed(paths)));
    notices.chain(advice).collect()
}
