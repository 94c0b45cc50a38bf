//! A conversation's files: what the model is told of them, what is attached, and what a turn changed.

use std::collections::BTreeMap;
use std::io::BufReader;

use skillpen_agent::{Message, abridged};
use skillpen_catalogue::SentFile;
use skillpen_policy::{Error, ErrorKind};
use skillpen_runs::{DEFAULT_SESSION, Entries, work_path};
use skillpen_sandbox::FileAttributes;
use skillpen_skill::format_size;
use skillpen_store::{Entry, KeptFile};

use super::prompt::{Announced, Item};
use super::record::ChangedFile;
use super::turn_tools::TurnTools;
use crate::tools::text_lines;

const LISTING: &str = "listing";
const LISTED: usize = 100;
const GUIDE: &str = "AGENTS.md";
const GUIDE_BYTES: u64 = 32 << 10;

impl TurnTools {
    pub fn session(&self) -> &str {
        self.tools.session.as_deref().unwrap_or_default()
    }

    /// None, for a session that nothing has used yet.
    pub async fn entries(&self) -> Result<Entries, Error> {
        let (sessions, who) = (&self.tools.runs.sessions, &self.tools.who);
        // The user's folder has files before its session's first use.
        if self.tools.policy.settings.workspace_folder.is_some() {
            sessions.open_session(who, self.session()).await?;
        }
        match sessions.find_session(who, self.session()).await {
            Ok(session) => session.below("").await,
            Err(error) if error.kind == ErrorKind::NotFound => Ok(Entries::new()),
            Err(error) => Err(error),
        }
    }

    pub async fn workspace_items(&self) -> Result<Vec<Item>, Error> {
        let entries = self.entries().await?;
        // The listing is told once for each workspace. The model's own tools show what happens there.
        let folder = &self.tools.policy.settings.workspace_folder;
        let listing = Item {
            version: skillpen_agent::digest(&(self.session(), folder)),
            ..Item::new(LISTING, "workspace", listing(&entries))
        };
        let guide = entries.iter().find(|(path, entry)| {
            path.as_str().eq_ignore_ascii_case(GUIDE) && !matches!(entry, Entry::Folder)
        });
        let Some((path, entry)) = guide else { return Ok(vec![listing]) };
        // It is often a link to another agent's file.
        let file = if let Entry::Link { target } = entry {
            target.trim_start_matches("./")
        } else {
            path.as_str()
        };
        let is_there = entries
            .iter()
            .any(|(path, entry)| path.as_str() == file && matches!(entry, Entry::File { .. }));
        let Some((text, is_whole)) = (if is_there { self.start_of(file).await? } else { None })
        else {
            let notice = format!(
                "{path} is left out. It must be UTF-8 text, or a link to such a file in the workspace."
            );
            return Ok(vec![Item { notice: Some(notice), ..listing }]);
        };
        let notice = match (text.contains(char::REPLACEMENT_CHARACTER), is_whole) {
            (true, _) => {
                Some(format!("{path} is not UTF-8, so some characters are lost. Save it as UTF-8."))
            }
            (_, false) => Some(format!(
                "{path} is long, so the model is told only its first {}.",
                format_size(text.len() as u64)
            )),
            _ => None,
        };
        let rest = if is_whole { "" } else { "\n[Read the file for the rest.]\n" };
        let text = format!("{path} in /workspace says how to work there:\n{text}{rest}");
        Ok(vec![listing, Item { notice, ..Item::new("file", GUIDE, text) }])
    }

    /// Up to about an eighth of the window, and whether that is all. `None` if it is not text.
    async fn start_of(&self, path: &str) -> Result<Option<(String, bool)>, Error> {
        let (content, _) =
            self.tools.runs.sessions.session_file(&self.tools.who, self.session(), path).await?;
        let Some(lines) = text_lines(BufReader::new(content)).map_err(Error::internal)? else {
            return Ok(None);
        };
        let (mut text, most) = (String::new(), GUIDE_BYTES.min(self.window / 2) as usize);
        for line in lines {
            text += &(line.map_err(Error::internal)? + "\n");
            if text.len() > most {
                text.truncate(text.floor_char_boundary(most));
                return Ok(Some((text, false)));
            }
        }
        Ok(Some((text, true)))
    }

    /// A folder of the user's has no stored files to keep.
    pub fn to_keep<'a>(
        &self,
        entries: &Entries,
        paths: impl Iterator<Item = &'a String>,
    ) -> Vec<KeptFile> {
        let is_stored = self.tools.policy.settings.workspace_folder.is_none()
            || self.session() != DEFAULT_SESSION;
        let kept = paths.filter(|_| is_stored).filter_map(|path| {
            match entries.get(&work_path(path).ok()?)? {
                Entry::File { blob, size, .. } => {
                    Some(KeptFile { path: path.clone(), blob: blob.clone(), size: *size })
                }
                _ => None,
            }
        });
        kept.collect()
    }

    /// Returns their paths.
    pub async fn attach(&self, files: Vec<SentFile>) -> Result<Vec<String>, Error> {
        let (sessions, mut paths) = (&self.tools.runs.sessions, Vec::new());
        let files: Vec<_> = files.into_iter().map(SentFile::decode).collect::<Result<_, _>>()?;
        let limits = self.tools.policy.limits();
        if files.len() > limits.files {
            return Err(Error::past_limit(
                format!("a message has up to {} files", limits.files),
                "files",
            ));
        }
        if files.iter().map(|(_, content)| content.len() as u64).sum::<u64>() > limits.input_bytes {
            return Err(Error::past_limit(
                format!("the files are past the limit of {}", format_size(limits.input_bytes)),
                "input_size",
            ));
        }
        files.iter().try_for_each(|(path, _)| work_path(path).map(drop))?;
        for (path, content) in files {
            let (who, attributes) = (&self.tools.who, FileAttributes::default());
            let uploading = sessions.upload(
                who,
                self.session(),
                &path,
                (&content[..], content.len() as u64),
                attributes,
            );
            paths.push(uploading.await?.path);
        }
        Ok(paths)
    }
}

/// Has the listing told again, for when the calls that showed what changed have left the history.
pub(super) fn forget_listing(announced: &mut Announced) {
    announced.retain(|key, _| !key.starts_with(LISTING));
}

/// The top level, with the count of what each folder holds.
fn listing(entries: &Entries) -> String {
    let mut top: BTreeMap<&str, (Option<u64>, usize)> = BTreeMap::new();
    for (path, entry) in entries {
        match (path.as_str().split_once('/'), entry) {
            (Some((folder, _)), _) => top.entry(folder).or_default().1 += 1,
            (None, Entry::Folder) => drop(top.entry(path.as_str()).or_default()),
            (None, _) => top.entry(path.as_str()).or_default().0 = Some(entry.size()),
        }
    }
    if top.is_empty() {
        return "/workspace is empty so far.\n".into();
    }
    let lines = top.iter().take(LISTED).map(|(name, (size, inside))| match size {
        Some(size) => format!("- {} ({})\n", quoted(name), format_size(*size)),
        None => format!("- {} ({inside} inside)\n", quoted(&format!("{name}/"))),
    });
    let more = top.len().checked_sub(LISTED + 1).map(|more| format!("and {} more\n", more + 1));
    format!("/workspace holds:\n{}", lines.chain(more).collect::<String>())
}

pub(super) fn attachment_note(paths: &[String]) -> Message {
    let names: Vec<_> = paths.iter().map(|path| quoted(path)).collect();
    Message::attachment_note(&abridged(&names.join(", "), 4 << 10))
}

/// A name with a line break in it must not pass for a note.
fn quoted(name: &str) -> String {
    if name.contains(char::is_control) { format!("{name:?}") } else { name.to_owned() }
}

pub(super) fn changes(before: &Entries, after: &Entries) -> Vec<ChangedFile> {
    let file = |entries: &'_ Entries, path| {
        entries.get(path).filter(|entry| matches!(entry, Entry::File { .. })).cloned()
    };
    let paths = after.keys().chain(before.keys().filter(|path| !after.contains_key(*path)));
    let changed = paths.filter_map(|path| {
        let (change, size) = match (file(before, path), file(after, path)) {
            (old, new) if old == new => return None,
            (None, Some(new)) => ("created", Some(new.size())),
            (_, Some(new)) => ("modified", Some(new.size())),
            (_, None) => ("deleted", None),
        };
        Some(ChangedFile { path: path.to_string(), change, size })
    });
    changed.collect()
}
