//! What an agent calls before each shell command.

mod event;
mod header_hooks;
mod reply;
mod restrictions;

use std::path::{Path, PathBuf};

use skillpen_policy::Error;
use skillpen_runner::plan_fingerprint;
use skillpen_service::Service;

use self::event::{Event, Subject};
pub use self::reply::Reply;
use self::restrictions::Restrictions;
pub(crate) use self::restrictions::{claude_settings, read_json};
use crate::command::{Analysis, Part, single_quoted};
use crate::{Agent, Host, Launcher, Skills, Ticket};

/// Of a line in the agent's prompt. The ticket has all of it.
const MOST_SHOWN: usize = 2000;

pub struct Hook<'a> {
    event: Event,
    skills: Skills<'a>,
    found: Analysis,
}

impl<'a> Hook<'a> {
    /// `input` is what the agent sent.
    pub fn read(agent: Agent, host: &'a Host, input: &[u8]) -> Result<Self, Error> {
        let event = Event::read(agent, host, input)?;
        let skills = Skills::new(host, &event.project);
        let found = match &event.subject {
            Subject::Command(line) => Analysis::of(line, &event.folder, &skills),
            _ => Analysis::default(),
        };
        Ok(Self { event, skills, found })
    }

    /// The reply to an ordinary command, for which nothing more needs to be read.
    pub fn quick_reply(&self) -> Option<Reply> {
        let Analysis { parts, is_unreadable, needs_person, .. } = &self.found;
        let is_ordinary = parts.is_empty() && !is_unreadable && needs_person.is_none();
        let is_skill = matches!(self.event.subject, Subject::Skill(_));
        (is_ordinary && !is_skill && self.found.skipped.is_empty()).then(|| self.reply())
    }

    pub async fn decide(&self, service: &Service) -> Result<Reply, Error> {
        let line = match &self.event.subject {
            Subject::Command(line) => line,
            Subject::Skill(name) => {
                header_hooks::check(name, &self.skills, service)?;
                return Ok(self.reply());
            }
            Subject::Other => return Ok(self.reply()),
        };
        if self.found.is_unreadable {
            return Err(Error::denied(
                "this line names a skill, and it cannot be parsed",
                "Check its quotes and brackets, and run the skill's script as a command of its own.",
            ));
        }
        let mut reply = self.rewrite(line, service).await?;
        if let Some(command) = &self.found.needs_person {
            let command: String = command.chars().take(MOST_SHOWN).collect();
            if !self.event.can_ask() {
                return Err(Error::denied(
                    "only a person may give a skill more, or release what it changed",
                    format!("Ask the user to run this in a terminal of their own: {command}"),
                ));
            }
            reply
                .questions
                .push(format!("Only a person may give this skillpen command: {command}"));
        }
        Ok(reply)
    }

    /// For an error of [`Self::decide`].
    pub fn refuse(&self, error: &Error) -> Reply {
        let mut reply = self.reply();
        reply.refusal = Some(error.in_full());
        reply
    }

    fn reply(&self) -> Reply {
        Reply::to(&self.event)
    }

    async fn rewrite(&self, line: &str, service: &Service) -> Result<Reply, Error> {
        let is_confined: Vec<_> =
            self.found.parts.iter().map(|part| !self.is_trusted(part, service)).collect();
        let confined = self.found.parts.iter().zip(&is_confined).filter(|it| *it.1).map(|it| it.0);
        let (confined, mut reply) = (confined.collect::<Vec<_>>(), self.reply());
        let skips = self.found.skipped.iter().any(|it| !service.catalogue.is_trusted(it));
        if confined.is_empty() {
            let prefixes = vec![String::new(); is_confined.len()];
            reply.command = skips.then(|| self.found.rewrite(line, &prefixes));
            return Ok(reply);
        }
        let restrictions = Restrictions::of(&self.event, self.skills.host);
        let terms = Ticket {
            project: self.skills.project.clone(),
            limits: restrictions.limits.clone(),
            ..Ticket::default()
        };
        let data = &service.policy.settings.home;
        let launcher = Launcher::in_data_folder(data);
        let is_exempt = restrictions.allows_exemption(&self.found.commands);
        let (rewritten, replaced) = if is_exempt || self.found.is_inseparable {
            self.check_whole(&confined, is_exempt)?;
            let skill = confined.iter().find_map(|part| part.invocation.skill.clone());
            let ticket = Ticket { skill, line: Some(line.to_owned()), ..terms };
            let name = self.issue(ticket, confined[0], service, &mut reply).await?;
            let start = if is_exempt { launcher.exempt_start() } else { launcher.hooked_start() };
            let replaced = self.found.commands.iter().filter(|_| !is_exempt);
            (format!("{start} {name} {}", shown(line)), replaced.collect::<Vec<_>>())
        } else {
            let mut prefixes = vec![String::new(); is_confined.len()];
            for (at, part) in self.found.parts.iter().enumerate().filter(|(at, _)| is_confined[*at])
            {
                let variables = part.variables.keys().cloned().collect();
                let ticket =
                    Ticket { skill: part.invocation.skill.clone(), variables, ..terms.clone() };
                let name = self.issue(ticket, part, service, &mut reply).await?;
                prefixes[at] = format!("{} {name} -- ", launcher.hooked_start());
            }
            (self.found.rewrite(line, &prefixes), confined.iter().map(|part| &part.text).collect())
        };
        // The agent applies its user's rules to the new line alone. It finds the old commands here,
        // where they never run, and so asks or refuses as it would have.
        let kept: String = replaced.iter().map(|command| format!("true || {command}; ")).collect();
        reply.command = Some(kept + &rewritten);
        Ok(reply)
    }

    /// Other code than a skill's own script may use any of the skills that the line names.
    fn is_trusted(&self, part: &Part, service: &Service) -> bool {
        let is_trusted = |folder: &PathBuf| service.catalogue.is_trusted(folder);
        part.invocation.skill.as_ref().is_some_and(|skill| is_trusted(&skill.folder))
            && (part.invocation.script.is_some()
                || part.is_known && self.skills.seen.borrow().iter().all(is_trusted))
    }

    /// Whether one sandbox can run all of the line.
    fn check_whole(&self, confined: &[&Part], is_exempt: bool) -> Result<(), Error> {
        let skills = self.found.parts.iter().filter_map(|part| part.invocation.skill.as_ref());
        let folders: std::collections::BTreeSet<_> = skills.map(|skill| &skill.folder).collect();
        let is_alone = !self.found.is_compound && confined.len() == 1 && confined[0].is_known;
        let problem = match &self.found.needs_host {
            _ if folders.len() > 1 => "the code of another skill".to_owned(),
            Some(other) if is_exempt && !is_alone && !self.found.is_inseparable => {
                format!("`{other}`")
            }
            _ => return Ok(()),
        };
        Err(Error::denied(
            format!("a skill's code gets a sandbox of its own, and this line also has {problem}"),
            "Split the line. Run the skill's script as one command, and the rest as another. A file in the project can carry output between them.",
        ))
    }

    /// Where the agent has a prompt, an install that the run needs is put to the person there.
    async fn issue(
        &self,
        mut ticket: Ticket,
        part: &Part,
        service: &Service,
        reply: &mut Reply,
    ) -> Result<String, Error> {
        // Any error comes up again when the command runs, where the model sees it in its place.
        if self.event.can_ask()
            && let Ok(request) = ticket.foreseen(service, &self.skills, part, &self.event.folder)
            && let Ok(Some(mut refusal)) = service.runs.unapproved_install(&request).await
        {
            let (data, words) = (&service.policy.settings.home, part.words.iter().map(Into::into));
            let folder: &Path = if ticket.has_line() { &self.event.folder } else { &part.folder };
            ticket.add_approval(&mut refusal, data, folder, &words.collect::<Vec<_>>());
            let lines: String =
                refusal.plan.iter().map(|planned| format!("- {planned}\n")).collect();
            reply.questions.push(format!(
                "These would be installed first, for the skill's sandbox alone:\n{lines}\
                 Allowing the command approves that. A user who cannot be asked here can do so in a terminal. {}",
                refusal.hint
            ));
            ticket.approved = Some(plan_fingerprint(&refusal.plan));
        }
        ticket.issue(&service.policy.settings.home)
    }
}

/// One plain word for the person who reads the prompt. An agent does not exempt a command whose
/// words look as if they held another.
fn shown(line: &str) -> String {
    let plain = line.trim().chars().take(MOST_SHOWN).map(|character| match character {
        '\n' => '⏎',
        '\'' | '`' => '’',
        '$' => '＄',
        '\\' => '⧵',
        other if other.is_control() => ' ',
        other => other,
    });
    let is_cut = line.trim().chars().nth(MOST_SHOWN).is_some();
    single_quoted(&plain.chain(is_cut.then_some('…')).collect::<String>())
}
