//! `read`, `write` and `edit`, on the session's workspace.

use std::io::{BufRead, BufReader, Read};

use serde::Deserialize;
use skillpen_catalogue::SentFile;
use skillpen_policy::{Error, ErrorKind};
use skillpen_runs::{new_file, work_path};
use skillpen_sandbox::FileAttributes;
use skillpen_skill::format_size;
use skillpen_store::{Edit, Entry};
use utoipa::ToSchema;

use super::content::{image_type, read_image};
use super::{Tool, ToolResult, Tools};

const USUAL_LINES: usize = 2000;
pub(super) const LONGEST_LINE: usize = 2000;
pub(super) const ANSWER_BYTES: usize = 50 << 10;
const LARGEST_IMAGE: u64 = 32 << 20;
const LARGEST_EDIT: u64 = 16 << 20;

#[derive(Deserialize, ToSchema)]
pub(super) struct Reading {
    /// From the top of the workspace
    #[serde(alias = "file_path")]
    path: String,
    /// The first line, from 1
    offset: Option<usize>,
    /// How many lines, 2000 by default
    limit: Option<usize>,
    /// A name for a separate workspace. Leave it out for the usual one
    session: Option<String>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct Writing {
    /// From the top of the workspace
    #[serde(alias = "file_path")]
    path: String,
    content: String,
    /// `utf8`, the default, or `base64`.
    encoding: Option<String>,
    /// A name for a separate workspace. Leave it out for the usual one
    session: Option<String>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct Editing {
    /// From the top of the workspace
    #[serde(alias = "file_path")]
    path: String,
    /// The exact text, without line numbers
    #[serde(alias = "old_text", alias = "old_str")]
    old_string: String,
    #[serde(alias = "new_text", alias = "new_str")]
    new_string: String,
    /// Without it, old_string must occur once
    #[serde(default)]
    replace_all: bool,
    /// A name for a separate workspace. Leave it out for the usual one
    session: Option<String>,
}

pub(super) fn tools() -> [Tool; 3] {
    let reads = "Reads a file of the workspace: text with line numbers, or an image.";
    let writes = "Makes or replaces a file in the workspace, and any missing folder.";
    [
        Tool::new::<Reading>("read", reads).read_only(),
        Tool::new::<Writing>("write", writes),
        Tool::new::<Editing>("edit", "Replaces text in a file of the workspace."),
    ]
}

impl Tools {
    /// Coding agents write the user's own folder out in full.
    pub(super) fn in_workspace(&self, given: &str) -> String {
        let folder = self.policy.settings.workspace_folder.as_deref();
        let below = folder
            .and_then(|folder| std::path::Path::new(given).strip_prefix(folder).ok()?.to_str());
        below.unwrap_or(given).to_owned()
    }

    pub(super) async fn read_file(
        &self,
        Reading { path, offset, limit, session }: Reading,
    ) -> Result<ToolResult, Error> {
        let session = self.session_to_read(session).await?;
        let (content, entry) = session.file(&work_path(&self.in_workspace(&path))?).await?;
        let mut content = BufReader::new(content);
        let is_image = image_type(content.fill_buf().map_err(Error::internal)?).is_some();
        if is_image && entry.size() <= LARGEST_IMAGE {
            return read_image(content).await;
        }
        let (first, most) = (offset.unwrap_or(1).max(1), limit.unwrap_or(USUAL_LINES).max(1));
        let reading = tokio::task::spawn_blocking(move || {
            Ok(ToolResult::text(match text_lines(content)? {
                Some(lines) => numbered(lines, first, most)?,
                None => format!(
                    "{path} is a binary file of {}. Pass it to a script that can read it.",
                    format_size(entry.size())
                ),
            }))
        });
        let read: std::io::Result<_> = reading.await.map_err(Error::internal)?;
        read.map_err(Error::internal)
    }

    pub(super) async fn write_file(
        &self,
        Writing { path, content, encoding, session }: Writing,
    ) -> Result<ToolResult, Error> {
        let (path, content) =
            SentFile { path: self.in_workspace(&path), content, encoding }.decode()?;
        let (session, attributes) = (self.session_name(session), FileAttributes::default());
        let file = self
            .runs
            .sessions
            .upload(&self.who, &session, &path, (&content[..], content.len() as u64), attributes)
            .await?;
        let size = format_size(content.len() as u64);
        let apart = self.project.as_ref().map(|_| {
            format!(" It is not in the user's project. A script sees it only with \"session\": {session:?}.")
        });
        Ok(ToolResult::text(format!("Wrote {} ({size}).{}", file.path, apart.unwrap_or_default())))
    }

    pub(super) async fn edit_file(&self, editing: Editing) -> Result<ToolResult, Error> {
        /// A model may send several edits of one file at once.
        const TRIES: usize = 20;
        let session = self.session_to_read(editing.session.clone()).await?;
        let path = work_path(&self.in_workspace(&editing.path))?;
        for tries_left in (0..TRIES).rev() {
            let ((mut content, entry), mut bytes) = (session.file(&path).await?, Vec::new());
            if entry.size() > LARGEST_EDIT {
                return Err(Error::too_much(
                    format!("`{path}` is larger than {}", format_size(LARGEST_EDIT)),
                    "Change it with a script.",
                ));
            }
            content.read_to_end(&mut bytes).map_err(Error::internal)?;
            let text = String::from_utf8(bytes).map_err(|_| {
                Error::invalid(
                    format!("`{path}` is not UTF-8 text"),
                    "Write the whole file, or change it with a script.",
                )
            })?;
            let (edited, count) = editing.apply_to(&text)?;
            let attributes = FileAttributes {
                executable: matches!(entry, Entry::File { executable: true, .. }),
                modified: None,
            };
            let (content, room) =
                ((edited.as_bytes(), edited.len() as u64), session.workspace.reserve().await?);
            let edit = Edit {
                path: path.to_string(),
                before: Some(entry),
                after: Some(new_file(&room, content, attributes)?),
            };
            match session.workspace.apply(&[edit]).await {
                Err(error) if error.kind == ErrorKind::Conflict && tries_left > 0 => {}
                Err(error) => return Err(error),
                Ok(()) => {
                    return Ok(ToolResult::text(format!(
                        "Replaced {count} occurrence(s) in {path}."
                    )));
                }
            }
        }
        unreachable!("the last try returns")
    }
}

impl Editing {
    fn apply_to(&self, text: &str) -> Result<(String, usize), Error> {
        // `read` shows lines without their endings, so a model writes LF whatever the file has.
        let has_crlf =
            text.contains("\r\n") && text.matches("\r\n").count() == text.matches('\n').count();
        let in_file = |given: &str| {
            if has_crlf {
                given.replace("\r\n", "\n").replace('\n', "\r\n")
            } else {
                given.to_owned()
            }
        };
        let (old, new) = (in_file(&self.old_string), in_file(&self.new_string));
        let refusal = match text.matches(&old).count() {
            _ if old.is_empty() => ("old_string is empty".to_owned(), "Use write to make a file."),
            _ if old == new => {
                ("old_string and new_string are the same".to_owned(), "Nothing needs doing.")
            }
            0 => (
                format!("old_string is not in `{}`", self.path),
                "Read the file, and copy the text exactly, spaces included.",
            ),
            count @ 2.. if !self.replace_all => (
                format!("old_string occurs {count} times in `{}`", self.path),
                "Add some of the text around it, or set replace_all.",
            ),
            count if count.saturating_mul(new.len()) as u64 > LARGEST_EDIT => {
                ("the result would be too large".to_owned(), "Change it with a script.")
            }
            count => return Ok((text.replace(&old, &new), count)),
        };
        Err(Error::invalid(refusal.0, refusal.1))
    }
}

/// Each line without its ending, and at most a megabyte of it. `None` for a binary file.
pub(crate) fn text_lines(
    mut content: impl BufRead + 'static,
) -> std::io::Result<Option<impl Iterator<Item = std::io::Result<String>>>> {
    const KEPT: u64 = 1 << 20;
    let head = content.fill_buf()?;
    let (mark, is_binary) =
        (encoding_rs::Encoding::for_bom(head), head[..head.len().min(8192)].contains(&0));
    let mut content: Box<dyn BufRead> = match mark {
        Some((encoding, length)) if encoding == encoding_rs::UTF_8 => {
            content.consume(length);
            Box::new(content)
        }
        Some((encoding, _)) => {
            let mut bytes = Vec::new();
            content.take(LARGEST_EDIT).read_to_end(&mut bytes)?;
            Box::new(std::io::Cursor::new(encoding.decode(&bytes).0.into_owned()))
        }
        None if is_binary => return Ok(None),
        None => Box::new(content),
    };
    Ok(Some(std::iter::from_fn(move || {
        let mut line = Vec::new();
        let read = (&mut content)
            .take(KEPT)
            .read_until(b'\n', &mut line)
            .and_then(|_| if line.ends_with(b"\n") { Ok(0) } else { content.skip_until(b'\n') });
        (read.is_err() || !line.is_empty()).then(|| {
            read.map(|_| String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']).to_owned())
        })
    })))
}

pub(super) fn cut(line: &str, longest: usize) -> String {
    if line.len() <= longest {
        line.to_owned()
    } else {
        format!("{} [the line goes on]", &line[..line.floor_char_boundary(longest)])
    }
}

fn numbered(
    lines: impl Iterator<Item = std::io::Result<String>>,
    first: usize,
    most: usize,
) -> std::io::Result<String> {
    let (mut text, mut last) = (String::new(), 0);
    for (number, line) in (1..).zip(lines) {
        if number >= first.saturating_add(most) || text.len() > ANSWER_BYTES {
            return Ok(format!("{text}[There is more. Go on with offset {number}.]"));
        }
        if number >= first {
            text += &format!("{number:>6}\t{}\n", cut(&line?, LONGEST_LINE));
        }
        last = number;
    }
    Ok(match last {
        0 => "The file is empty.".to_owned(),
        _ if text.is_empty() => format!("The file has only {last} line(s)."),
        _ => text,
    })
}
