//! Runs a script for a model, and tells it what came of that.

use std::fmt::Write;
use std::io::Read;
use std::pin::pin;

use futures_util::StreamExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use skillpen_policy::Error;
use skillpen_runner::{Execution, FileKind, FileReport, Status};
use skillpen_runs::{Event, ExecutionRequest};

use super::content::{IMAGE_BYTES, as_text, image_block, media_type, text_block};
use super::{Tool, ToolCall, ToolResult, Tools};

pub const EXECUTION_FILES: &str = "skillpen://executions/";
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// Of each stream, in the text. The structured result has all that was kept.
const STREAM_BYTES: usize = 24 << 10;
const TEXT_FILE_BYTES: usize = 16 << 10;
const INLINE_FILES: usize = 4;
const LINKED_FILES: usize = 50;

pub(super) fn run_tool() -> Tool {
    let description = "Runs one of a skill's scripts in a sandbox, and returns its output and the files that it wrote. Load the skill first.";
    let mut tool = Tool::new::<ExecutionRequest>("skill_run_script", description);
    tool.input_schema["required"] = json!(["skill", "script"]);
    // Unlike a request, a call that names no session runs in the default one.
    tool.input_schema["properties"]["session"]["description"] =
        "A name for a separate workspace. Leave it out for the usual one".into();
    tool.without(&["wait", "package", "attestation"])
}

pub fn execution_file_uri(id: &str, path: &str) -> String {
    format!("{EXECUTION_FILES}{id}/files/{}", utf8_percent_encode(path, IN_PATH))
}

impl Tools {
    pub(super) async fn run_script(&self, call: ToolCall<'_>) -> Result<ToolResult, Error> {
        let request = self.place(call.parse()?);
        if request.package.is_some() || request.attestation.is_some() {
            return Err(Error::denied(
                "a model may name a script, and may not supply one",
                "Run a script of a stored skill.",
            ));
        }
        self.execute_and_report(request, call).await
    }

    pub(super) async fn execute(
        &self,
        request: ExecutionRequest,
        call: ToolCall<'_>,
    ) -> Result<Execution, Error> {
        if let Some(name) = &request.skill {
            self.open_for_model(name, request.revision.as_deref()).await?;
        }
        let request = ExecutionRequest { wait: None, ..request };
        let live =
            self.runs.executions.submit(&self.who, request, None, call.consent.clone()).await?;
        let following = async {
            let mut events = pin!(live.clone().events(0));
            while let Some((_, event)) = events.next().await {
                if let Event::Progress(line) = event {
                    call.caller.progress(&line);
                }
            }
        };
        tokio::join!(live.attend(), following).0
    }

    pub(super) async fn execute_and_report(
        &self,
        request: ExecutionRequest,
        call: ToolCall<'_>,
    ) -> Result<ToolResult, Error> {
        let is_in_project = request.project.is_some();
        let execution = &self.execute(request, call).await?;
        let mut text = match (execution.status, execution.exit_code) {
            (Status::Succeeded, _) if !execution.stdout.trim().is_empty() => String::new(),
            (Status::Failed, Some(code)) => format!("The script failed with exit code {code}.\n"),
            (status, _) => format!("Status: {status}.\n"),
        };
        for (name, stream, is_cut) in [
            ("stdout", &execution.stdout, execution.stdout_truncated),
            ("stderr", &execution.stderr, execution.stderr_truncated),
        ] {
            if !stream.is_empty() {
                let label = if text.is_empty() { String::new() } else { format!("{name}:\n") };
                let _ = writeln!(text, "{label}{}", abridged(stream.trim_end()));
            }
            if is_cut {
                let _ = writeln!(
                    text,
                    "[The rest of {name} was not kept. Have the script write to a file, or ask it for less.]"
                );
            }
        }
        if is_in_project && let Some(summary) = FileReport::summary(execution.applied_files()) {
            let _ = writeln!(text, "In the project, it {summary}.");
        }
        let notices = execution.notices.iter().filter(|it| Some(*it) != execution.hint.as_ref());
        text.extend(notices.map(|notice| format!("Note: {notice}\n")));
        match (&execution.hint, execution.status) {
            (Some(hint), _) => drop(writeln!(text, "Hint: {hint}\nYou cannot change a grant or a limit; if one is needed, tell the user.")),
            (None, Status::Failed) => text.push_str("Read the error, check the arguments against the skill's instructions or --help, and try again."),
            _ => {}
        }
        let mut content = vec![text_block(text.trim_end())];
        // The client reads a project's files with tools of its own.
        let files = self.files_of(execution).await.into_iter();
        content.extend(files.filter(|block| !is_in_project || block["type"] == "image"));
        let is_error = execution.status != Status::Succeeded;
        Ok(ToolResult { content, structured_content: None, is_error }.with(execution))
    }

    async fn files_of(&self, execution: &Execution) -> Vec<Value> {
        let (id, mut blocks, mut inline) = (&execution.execution_id, Vec::new(), 0);
        let written: Vec<_> = execution
            .files
            .iter()
            .filter(|file| file.sha256.is_some() && file.kind == FileKind::File)
            .filter_map(|file| Some((&file.path, file.size?)))
            .collect();
        for (path, size) in written.iter().take(LINKED_FILES) {
            blocks.push(json!({ "type": "resource_link", "uri": execution_file_uri(id, path), "name": path, "mimeType": media_type(path), "size": size }));
            let mut content = Vec::new();
            if inline < INLINE_FILES
                && *size <= IMAGE_BYTES
                && let Ok((mut file, _)) =
                    self.runs.executions.execution_file(&self.who, id, path).await
                && file.read_to_end(&mut content).is_ok()
            {
                let text = || {
                    as_text(&content)
                        .filter(|text| text.len() <= TEXT_FILE_BYTES)
                        .map(|text| text_block(format!("{path}:\n{text}")))
                };
                blocks.extend(image_block(&content).or_else(text).inspect(|_| inline += 1));
            }
        }
        if written.len() > LINKED_FILES {
            blocks.push(text_block(format!(
                "{} more files are at {EXECUTION_FILES}{id}/files/PATH.",
                written.len() - LINKED_FILES
            )));
        }
        blocks
    }
}

/// The start and the end, where an error usually is.
fn abridged(text: &str) -> String {
    if text.len() <= STREAM_BYTES {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(STREAM_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - STREAM_BYTES / 2);
    format!("{}\n[{} bytes are left out here.]\n{}", &text[..head], tail - head, &text[tail..])
}
