//! `chat`: one message and its answer, or a prompt that takes many.

mod choices;
mod context;
mod prompt;
mod questions;
mod stored;
mod view;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use futures_util::StreamExt;
use skillpen_chat::{Sending, Turn, TurnStatus};
use skillpen_policy::{Error, Principal};
use skillpen_runner::Consent;
use skillpen_runs::SessionFile;
use skillpen_service::Service;

pub use self::choices::Choices;
pub use self::context::context;
pub use self::stored::{Stored, stored};
use self::view::View;
use super::session;
use crate::context::Context;
use crate::output;
use crate::terminal::Terminal;
use crate::wiring;

const OUT: &str = "skillpen-out";
const LONGEST_MESSAGE: u64 = 16 << 20;

#[derive(Args)]
#[command(
    after_help = "The exit status is 0 for an answer, 1 when a bound or a refusal stopped the turn, 125 when skillpen or the model fails, and 130 when Ctrl-C stops the answer to MESSAGE."
)]
pub struct Chat {
    /// Answer this and exit. - reads it from stdin
    message: Vec<String>,
    #[command(flatten)]
    choices: Choices,
    /// Send the conversation's last message again, or the given one in its place
    #[arg(long, requires = "conversation")]
    retry: bool,
    /// Attach this file or folder
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Approve whatever skills need installed, guesses included
    #[arg(long, short)]
    yes: bool,
}

/// One conversation, at this terminal.
struct ActiveChat<'a> {
    service: Arc<Service>,
    who: Principal,
    name: String,
    /// For the next message.
    uploaded: Vec<String>,
    arguments: &'a Chat,
    as_json: bool,
    terminal: Terminal,
}

pub fn chat(context: &Context, arguments: &Chat) -> Result<ExitCode, Error> {
    let message = match &arguments.message[..] {
        [] if arguments.retry => Some(String::new()),
        [] if context.json => {
            return Err(Error::invalid(
                "--json needs a message",
                "Give one, or - to read it from stdin.",
            ));
        }
        [] => None,
        [dash] if dash == "-" => Some(read_message()?),
        words => Some(words.join(" ")),
    };
    let service = arguments.choices.service(context)?;
    with_maintenance(&service, async {
        let (who, choices) = (wiring::operator(), &arguments.choices);
        let (name, is_new) = choices.open(&service, &who).await?;
        let mut chat = ActiveChat {
            service: service.clone(),
            who: who.clone(),
            name: name.clone(),
            uploaded: Vec::new(),
            arguments,
            as_json: context.json,
            terminal: Terminal::default(),
        };
        let outcome = chat.run(message).await;
        if is_new && service.chat.conversation(&who, &name).await.is_ok_and(|it| it.last_event == 0)
        {
            let _ = service.chat.delete_conversation(&who, &name).await;
        }
        outcome
    })
}

/// Runs a server's periodic tasks beside `work`, and ends all sandboxes afterwards.
fn with_maintenance<T>(
    service: &Service,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    wiring::serve_on_threads(async {
        let maintenance = async {
            loop {
                tokio::time::sleep(Duration::from_millis(500)).await;
                let _ = service.runs.sessions.tend().await;
            }
        };
        let outcome =
            tokio::select! { outcome = Box::pin(work) => outcome, never = maintenance => never };
        service.drain(Duration::from_secs(2)).await;
        // The records are safe in the journal if this fails.
        let _ = service.policy.chain_audit().await;
        outcome
    })
}

impl ActiveChat<'_> {
    async fn run(&mut self, message: Option<String>) -> Result<ExitCode, Error> {
        if let Some(notice) = self.service.chat.check_model(&self.who, &self.name).await? {
            output::say(&notice);
        }
        self.attach(&self.arguments.file).await?;
        let Some(message) = message else { return self.prompt().await };
        let turn = self.say(message, self.arguments.retry).await?;
        let status = match turn.as_ref().map(|turn| turn.status) {
            Some(TurnStatus::Completed) => 0,
            Some(TurnStatus::Stopped) => 1,
            _ => self.terminal.status_after_signal().unwrap_or(output::REFUSED),
        };
        turn.filter(|_| self.as_json).inspect(output::json);
        Ok(status.into())
    }

    async fn attach(&mut self, paths: &[PathBuf]) -> Result<(), Error> {
        let session = self.service.chat.conversation(&self.who, &self.name).await?.session;
        let files = session::upload(&self.service, &self.who, &session, paths, None).await?;
        self.uploaded.extend(files.into_iter().map(|file| file.path));
        Ok(())
    }

    /// `None` if it was interrupted before its turn began. A retry takes the last turn's place.
    async fn say(&mut self, text: String, is_retry: bool) -> Result<Option<Turn>, Error> {
        let replaces = match is_retry {
            true => Some(self.service.chat.last_turn(&self.who, &self.name).await?.turn),
            false => None,
        };
        let consent = if self.arguments.yes { Consent::Given } else { Consent::Ask };
        let uploaded = self.uploaded.clone();
        let sending =
            Sending { text, stream: true, replaces, uploaded, consent, ..Sending::default() };
        let mut interrupted = pin!(self.terminal.interrupted());
        let begun = tokio::select! {
            biased;
            () = &mut interrupted => return Ok(None),
            begun = self.service.chat.send(&self.who, &self.name, sending) => begun?,
        };
        self.uploaded.clear();
        let (mut events, mut view) = (pin!(begun.events().await?), View::new(!self.as_json));
        let mut is_cancelled = false;
        loop {
            let event = tokio::select! {
                event = events.next() => event,
                () = &mut interrupted, if !is_cancelled => {
                    is_cancelled = true;
                    begun.cancel();
                    continue;
                }
            };
            let Some(event) = event else { break };
            view.show(&event.fields());
            if let ("question", Ok(question)) = (&*event.kind, serde_json::from_str(&event.json)) {
                let response = questions::put(&question).await;
                let Self { service, who, name, .. } = &*self;
                // It may have been withdrawn meanwhile.
                let _ = service.chat.answer_question(who, name, &question.question, response).await;
            }
        }
        let turn = begun.end().await;
        self.save_files(&turn).await?;
        Ok(Some(turn))
    }

    async fn save_files(&self, turn: &Turn) -> Result<(), Error> {
        if self.arguments.choices.workspace.is_some() || turn.files.is_empty() {
            turn.files
                .iter()
                .for_each(|file| output::say(&format!("{} {}", file.change, file.path)));
            return Ok(());
        }
        let changed: std::collections::HashSet<_> =
            turn.files.iter().map(|file| &file.path).collect();
        let mut files =
            self.service.runs.sessions.session_files(&self.who, &turn.session, "").await?;
        files.retain(|file| file.kind != "folder" && changed.contains(&file.path));
        let Self { service, who, .. } = self;
        for file in files {
            let name = self.name_for(turn, &file).await;
            match session::save_as(service, who, &turn.session, file, Path::new(OUT), &name).await {
                Ok(Some(saved)) => output::say(&format!("saved {}", saved.path)),
                Ok(None) => {}
                Err(error) => {
                    output::say(&format!(
                        "{error}. The files are kept: skillpen session download {}",
                        turn.session
                    ));
                    break;
                }
            }
        }
        Ok(())
    }

    /// The first name that is free, or that holds the file as this turn or the one before left it.
    async fn name_for(&self, turn: &Turn, file: &SessionFile) -> String {
        let (mut name, mut number) = (file.path.clone(), 1);
        while let Ok(taken) = Path::new(OUT).join(&name).symlink_metadata() {
            for after in [turn.turn.saturating_sub(1), turn.turn] {
                let ours =
                    self.service.chat.turn_file(&self.who, &self.name, after, &file.path, false);
                if let Ok((ours, size)) = ours.await
                    && taken.is_file()
                    && taken.len() == size
                    && File::open(Path::new(OUT).join(&name))
                        .is_ok_and(|it| bytes(it).eq(bytes(ours)))
                {
                    return name;
                }
            }
            number += 1;
            name = file.numbered_path(number);
        }
        name
    }
}

fn bytes(content: impl Read) -> impl Iterator<Item = u8> {
    BufReader::new(content).bytes().map_while(Result::ok)
}

fn read_message() -> Result<String, Error> {
    let mut bytes = Vec::new();
    io::stdin().take(LONGEST_MESSAGE + 1).read_to_end(&mut bytes).map_err(Error::internal)?;
    if bytes.len() as u64 > LONGEST_MESSAGE {
        return Err(Error::too_much(
            "the message is past the limit of 16 MiB",
            "Attach it with --file.",
        ));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
