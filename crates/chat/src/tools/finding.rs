//! `glob` and `grep`, on the session's workspace.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::io::BufReader;
use std::time::{Duration, Instant};

use globset::GlobBuilder;
use regex::RegexBuilder;
use serde::Deserialize;
use skillpen_policy::{Error, ErrorKind, listed};
use skillpen_runs::{Session, work_path};
use skillpen_sandbox::WorkPath;
use skillpen_store::Entry;
use utoipa::ToSchema;

use super::files::{ANSWER_BYTES, cut, text_lines};
use super::{Tool, ToolResult, Tools};

const USUAL_RESULTS: usize = 200;
const LONGEST_LINE: usize = 500;
const TIMEOUT: Duration = Duration::from_secs(20);
/// Searched only where the pattern or the path names them.
const SKIPPED_FOLDERS: [&str; 4] = [".git", "node_modules", "__pycache__", ".venv"];

#[derive(Deserialize, ToSchema)]
pub(super) struct Globbing {
    /// Such as **/*.csv. Without a slash, it matches names at any depth
    pattern: String,
    /// Look only below this path
    path: Option<String>,
    /// A name for a separate workspace. Leave it out for the usual one
    session: Option<String>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct Grepping {
    /// A regular expression, matched against each line
    pattern: String,
    /// Look only below this path
    path: Option<String>,
    /// Look only in files that match this
    #[serde(alias = "include")]
    glob: Option<String>,
    #[serde(default, alias = "-i", alias = "case_insensitive")]
    ignore_case: bool,
    /// Lines to show around each match
    #[serde(default, alias = "-C")]
    context: usize,
    #[serde(default)]
    #[schema(inline)]
    output_mode: Mode,
    /// Lines of output, 200 by default
    #[serde(alias = "head_limit")]
    limit: Option<usize>,
    /// A name for a separate workspace. Leave it out for the usual one
    session: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Mode {
    #[default]
    Content,
    FilesWithMatches,
    Count,
}

pub(super) fn tools() -> [Tool; 2] {
    let lists = "Lists the workspace's files that match a pattern, newest first.";
    let searches = "Searches the text of the workspace's files.";
    [Tool::new::<Globbing>("glob", lists), Tool::new::<Grepping>("grep", searches)]
        .map(Tool::read_only)
}

impl Tools {
    pub(super) async fn glob(
        &self,
        Globbing { pattern, path, session }: Globbing,
    ) -> Result<ToolResult, Error> {
        let (path, pattern) =
            (path.map(|path| self.in_workspace(&path)), self.in_workspace(&pattern));
        let mut files =
            matching(&self.session_to_read(session).await?, path.as_deref(), &pattern).await?;
        files.sort_by_key(|(_, entry)| {
            Reverse(if let Entry::File { modified, .. } = entry { Some(*modified) } else { None })
        });
        let mut answer = Answer::new(USUAL_RESULTS);
        files.iter().all(|(path, _)| answer.add(path.to_string()));
        Ok(answer.finish("No file matches."))
    }

    pub(super) async fn grep(&self, grepping: Grepping) -> Result<ToolResult, Error> {
        let Grepping { pattern, path, glob, ignore_case, context, output_mode, limit, session } =
            grepping;
        let pattern = RegexBuilder::new(&pattern).case_insensitive(ignore_case).build();
        let pattern = pattern.map_err(|error| {
            let hint = "Put a backslash before any of ()[]{}.*+?|^$ that is meant as itself.";
            Error::caused(ErrorKind::InvalidRequest, error, hint)
        })?;
        let (session, path) =
            (self.session_to_read(session).await?, path.map(|path| self.in_workspace(&path)));
        let files = matching(&session, path.as_deref(), glob.as_deref().unwrap_or("*")).await?;
        let searching = tokio::task::spawn_blocking(move || {
            let mut answer = Answer::new(limit.filter(|limit| *limit > 0).unwrap_or(USUAL_RESULTS));
            let context = context.min(50);
            let mut withheld = Vec::new();
            for (path, entry) in files {
                let Entry::File { blob, .. } = entry else { continue };
                let opened = tokio::runtime::Handle::current()
                    .block_on(session.workspace.open(&path, &blob));
                if opened.as_ref().is_err_and(|error| error.kind == ErrorKind::AccessDenied) {
                    withheld.push(path.to_string());
                }
                let Some(lines) =
                    opened.ok().and_then(|content| text_lines(BufReader::new(content)).ok()?)
                else {
                    continue;
                };
                let lines = lines.map_while(Result::ok).map(|line| (pattern.is_match(&line), line));
                let has_room = match output_mode {
                    Mode::Content => {
                        with_context(&path, lines, context).all(|line| answer.add(line))
                    }
                    Mode::FilesWithMatches => {
                        lines.into_iter().all(|(is_match, _)| !is_match)
                            || answer.add(path.to_string())
                    }
                    Mode::Count => Some(lines.filter(|(is_match, _)| *is_match).count())
                        .filter(|count| *count > 0)
                        .is_none_or(|count| answer.add(format!("{path}:{count}"))),
                };
                if !has_room || !answer.has_time() {
                    break;
                }
            }
            let mut result = answer.finish("No line matches.");
            result.content.extend((!withheld.is_empty()).then(|| {
                let paths = listed(withheld);
                super::content::text_block(format!(
                    "These files may hold secrets, and were not searched: {paths}"
                ))
            }));
            result
        });
        searching.await.map_err(Error::internal)
    }
}

async fn matching(
    session: &Session,
    below: Option<&str>,
    pattern: &str,
) -> Result<Vec<(WorkPath, Entry)>, Error> {
    let below = below.unwrap_or_default();
    let pattern = pattern.trim_start_matches("/workspace/").trim_start_matches("./");
    let whole = if pattern.contains('/') { pattern.to_owned() } else { format!("**/{pattern}") };
    let hint = "Write a pattern such as src/**/*.py.";
    let glob = GlobBuilder::new(&whole).literal_separator(true).build();
    let glob = glob.map_err(|error| Error::caused(ErrorKind::InvalidRequest, error, hint))?;
    let glob = glob.compile_matcher();
    let top = work_path(below).map_or(String::new(), |top| format!("{top}/"));
    let is_skipped = |part: &str| {
        SKIPPED_FOLDERS.contains(&part) && !pattern.contains(part) && !below.contains(part)
    };
    let entries = session.below(below).await?.into_iter().filter(|(path, entry)| {
        let is_match = glob.is_match(path.as_str())
            || path.as_str().strip_prefix(&top).is_some_and(|rest| glob.is_match(rest));
        *entry != Entry::Folder && is_match && !path.parts().any(is_skipped)
    });
    Ok(entries.collect())
}

/// As grep prints them: `path:number:text` for a match, and with dashes for a line beside one.
fn with_context(
    path: &WorkPath,
    lines: impl Iterator<Item = (bool, String)>,
    context: usize,
) -> impl Iterator<Item = String> {
    let (mut before, mut still_to_show) = (VecDeque::new(), 0);
    (1_usize..).zip(lines).flat_map(move |(number, (is_match, line))| {
        let mark = if is_match { ':' } else { '-' };
        if is_match || context > 0 {
            before.push_back(format!("{path}{mark}{number}{mark}{}", cut(&line, LONGEST_LINE)));
        }
        if !is_match && still_to_show == 0 {
            before.drain(..before.len().saturating_sub(context));
            return VecDeque::new();
        }
        still_to_show = if is_match { context } else { still_to_show - 1 };
        std::mem::take(&mut before)
    })
}

/// Lines within a budget of count, size and time.
struct Answer {
    text: String,
    room: usize,
    began: Instant,
    is_cut: bool,
}

impl Answer {
    fn new(room: usize) -> Self {
        Self { text: String::new(), room, began: Instant::now(), is_cut: false }
    }

    fn add(&mut self, line: String) -> bool {
        self.is_cut |= self.room == 0 || self.text.len() > ANSWER_BYTES;
        if !self.is_cut {
            self.room -= 1;
            self.text.extend([&line, "\n"]);
        }
        !self.is_cut
    }

    fn has_time(&mut self) -> bool {
        self.is_cut |= self.began.elapsed() > TIMEOUT;
        !self.is_cut
    }

    fn finish(self, if_empty: &str) -> ToolResult {
        ToolResult::text(match self {
            Self { is_cut: true, text, .. } => {
                text + "[There may be more. Narrow the pattern or the path.]"
            }
            Self { text, .. } if text.is_empty() => if_empty.to_owned(),
            Self { text, .. } => text.trim_end().to_owned(),
        })
    }
}
