//! Takes one message after another, and the commands that start with a slash.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::json;
use skillpen_catalogue::SkillQuery;
use skillpen_chat::{Change, Turn, TurnStatus};
use skillpen_policy::Error;

use super::ActiveChat;
use crate::commands::mcp::existing;
use crate::output;

const HELP: [&str; 12] = [
    "@NAME          in a message, enables a skill and has it loaded",
    "/skills        lists the skills",
    "/skill NAME    enables one",
    "/drop NAME     drops one",
    "/attach PATH   attaches a file or a folder",
    "/retry         sends the last message again",
    "/edit [TEXT]   changes the last message, and sends that",
    "/remove        removes the last message and its answer",
    "/title TEXT    renames the conversation",
    "/model NAME    changes the model",
    "/context       shows what each part costs",
    "/exit          ends, as Ctrl-D does. Ctrl-C cancels a turn",
];
const TERMINATED: u8 = 143;

impl ActiveChat<'_> {
    pub(super) async fn prompt(&mut self) -> Result<ExitCode, Error> {
        let (mut editor, mut status) = (DefaultEditor::new().map_err(Error::internal)?, 0);
        let is_typed = io::stdin().is_terminal();
        if is_typed {
            output::say(&format!(
                "This is conversation {}. @NAME enables a skill, and /help lists the commands.",
                self.name
            ));
        }
        // The last message, while it is being edited.
        let mut draft = None::<String>;
        loop {
            let (is_edit, start) = (draft.is_some(), draft.take().unwrap_or_default());
            let reading = tokio::task::spawn_blocking(move || {
                (
                    editor.readline_with_initial(if is_typed { "> " } else { "" }, (&start, "")),
                    editor,
                )
            });
            let read;
            (read, editor) = tokio::select! {
                read = reading => read.map_err(Error::internal)?,
                () = self.terminal.interrupted() => return Ok(self.terminal.status_after_signal().unwrap_or(0).into()),
            };
            let line = match read {
                Ok(line) => line.trim_start_matches('\u{FEFF}').trim().to_owned(),
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => break,
                Err(error) => {
                    return Err(Error::invalid(
                        format!("stdin cannot be read: {error}"),
                        "Send UTF-8 text.",
                    ));
                }
            };
            let _ = editor.add_history_entry(&line);
            let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((&line, ""));
            let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_lowercase());
            let is_command = word.strip_prefix('/').is_some_and(is_name);
            let is_failed =
                |turn: Option<Turn>| turn.is_some_and(|turn| turn.status == TurnStatus::Failed);
            let has_failed = match (word, rest.trim()) {
                ("", _) => continue,
                ("/exit" | "/quit", _) => break,
                ("/edit", "") => {
                    let last = self.service.chat.last_turn(&self.who, &self.name).await;
                    last.map(|last| draft.replace(last.text).is_some())
                }
                ("/retry" | "/edit", text) => self.say(text.to_owned(), true).await.map(is_failed),
                (_, rest) if is_command => self.command(word, rest).await.map(|()| false),
                _ => self.say(line.clone(), is_edit).await.map(is_failed),
            };
            if has_failed.inspect_err(output::explain).unwrap_or(true) && !is_typed {
                status = output::REFUSED;
            }
            if let Some(status) = self.terminal.status_after_signal()
                && (status == TERMINATED || !is_typed)
            {
                return Ok(status.into());
            }
        }
        Ok(status.into())
    }

    async fn command(&mut self, word: &str, rest: &str) -> Result<(), Error> {
        let (service, who, name) = (&self.service, &self.who, &self.name);
        let change = async |key: &str, value| {
            let change = Change([(key.to_owned(), value)].into_iter().collect());
            let conversation = service.chat.change_conversation(who, name, change).await?;
            let skills = conversation.setup.skills.unwrap_or_default();
            output::say(&match key {
                "title" => format!("The title is now {}.", conversation.title),
                "model" => format!("The model is now {rest}."),
                _ if skills.is_empty() => "No skill is enabled.".to_owned(),
                _ => format!("Enabled: {}", skills.join(", ")),
            });
            Ok::<_, Error>(())
        };
        match (word, rest.trim_start_matches('@')) {
            ("/skill", skill) if !skill.is_empty() => change("add_skills", json!([skill])).await?,
            ("/drop", skill) if !skill.is_empty() => change("drop_skills", json!([skill])).await?,
            ("/model", model) if !model.is_empty() => {
                change("model", json!(model)).await?;
                if let Ok(Some(notice)) = service.chat.check_model(who, name).await {
                    output::say(&notice);
                }
            }
            ("/title", _) if !rest.is_empty() => change("title", json!(rest)).await?,
            ("/remove", "") => {
                let last = service.chat.last_turn(who, name).await?;
                service.chat.remove_turn(who, name, last.turn).await?;
                output::say(&format!("Removed: {}", last.text.lines().next().unwrap_or_default()));
            }
            ("/remove", _) => {
                let hint = format!(
                    "To remove an earlier one, run `skillpen conversation remove {name} TURN`."
                );
                return Err(Error::invalid(
                    "/remove takes no argument, and removes the last message",
                    hint,
                ));
            }
            ("/attach", path) if !path.is_empty() => {
                // A terminal quotes a file that is dragged into it.
                let path = rest.trim_matches(['\'', '"']);
                self.attach(&[existing("/attach", path.as_ref())?]).await?;
                output::say("It goes with your next message.");
            }
            ("/context", _) => output::lines(super::context::lines(
                &service.chat.context_cost(who, Some(name), Change::default()).await?,
            )),
            ("/skills" | "/skill", words) => {
                let query = SkillQuery { query: Some(words.to_owned()), ..SkillQuery::default() };
                let enabled =
                    service.chat.conversation(who, name).await?.setup.skills.unwrap_or_default();
                let page = service.catalogue.list_skills(who, &query).await?;
                let rows = page.skills.into_iter().map(|skill| {
                    let is_on = enabled.iter().any(|name| *name == skill.name || name == "*");
                    let mark = if is_on { "yes" } else { "" };
                    [skill.name, mark.to_owned(), skill.description.chars().take(70).collect()]
                });
                output::lines(output::table(["NAME", "ENABLED", "DESCRIPTION"], rows));
            }
            _ => output::lines(HELP.map(str::to_owned)),
        }
        Ok(())
    }
}
