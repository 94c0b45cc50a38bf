//! `run` and `exec`.

mod detach;
pub mod hooked;
pub mod test;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use skillpen_policy::Error;
use skillpen_runner::{Consent, Execution, FileReport};
use skillpen_runs::{Background, HostFiles, RunRequest, SkillChoice, WorkspaceChoice};
use skillpen_sandbox::{Ending, Resource, Streams};
use skillpen_service::Service;

use self::hooked::Hooked;
use super::changes::current_folder;
use super::grant::in_place::installed_folder;
use super::stdio;
use crate::commands::flags::{Approval, GrantFlags};
use crate::context::Context;
use crate::output::{self, REFUSED};
use crate::terminal::Terminal;
use crate::{handoff, wiring};

const TIMED_OUT: u8 = 124;
const KILLED: u8 = 137;
const STATUSES: &str = "The exit status is the script's own, or 124 on a timeout, 137 at the memory limit, \
    and 125 when skillpen refuses or fails.";

#[derive(Args)]
#[command(after_help = STATUSES)]
pub struct Run {
    /// A skill's folder, a zip of it, a stored NAME[@REVISION], the name of an agent's skill, or sandbox-smoke or csv-report
    skill: PathBuf,
    /// The script's path in the skill
    script: String,
    /// The script's arguments
    #[arg(last = true, value_name = "ARG")]
    args: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Args)]
#[command(after_help = STATUSES)]
pub struct Exec {
    /// Give the command this skill's packages, modules and grant
    #[arg(long)]
    skill: Option<PathBuf>,
    /// A program and its arguments, or one line for bash in quotes
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Args)]
struct Flags {
    /// Use this folder as the project, even with a network [default: the git work tree around you]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Show only the files that arguments or --file name
    #[arg(long, conflicts_with = "workspace")]
    no_workspace: bool,
    /// Also give this secret file, or this file or folder from outside the project
    #[arg(long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Hold every change until `skillpen apply`
    #[arg(long)]
    hold: bool,
    /// Work on a copy of the project, in place of a copy-on-write view
    #[arg(long)]
    copy: bool,
    /// Keep the sandbox while it has processes, with its ports on 127.0.0.1. This counts as a network
    #[arg(long, conflicts_with = "timeout")]
    background: bool,
    /// Run in this session, where files and the skill's HOME stay for later runs
    #[arg(long, value_name = "NAME", conflicts_with_all = ["workspace", "hold", "copy", "background"])]
    session: Option<String>,
    #[command(flatten)]
    grant: GrantFlags,
    #[command(flatten)]
    approval: Approval,
    /// Install nothing, and run the script with what is here
    #[arg(long, conflicts_with = "yes")]
    no_install: bool,
    /// The kind of sandbox [default: auto]
    #[arg(long, value_name = "NAME")]
    driver: Option<String>,
}

/// One of the subcommands that run something.
#[derive(Clone, Copy)]
pub enum Running<'a> {
    Script(&'a Run),
    Command(&'a Exec),
    /// `is_exempt` is for the subcommand that runs outside an agent's own sandbox.
    Hooked {
        arguments: &'a Hooked,
        is_exempt: bool,
    },
}

pub struct Prepared<'a> {
    pub request: RunRequest,
    terminal: Terminal,
    /// Adds the way out to a refusal.
    amend: Box<dyn Fn(&mut Error) + 'a>,
}

impl<'a> Running<'a> {
    pub fn start(self, context: &'a Context) -> Result<ExitCode, Error> {
        let waiter = detach::Waiter::of_this_process();
        if self.flags().is_some_and(|flags| flags.background) && waiter.is_none() {
            context.discard_spare_jail();
            return detach::start_supervisor();
        }
        handoff::run(context, self, || {
            let service = context.service()?;
            self.prepare(context, &service)?.carry_out_here(&service, context, waiter)
        })
    }

    pub fn prepare(self, context: &'a Context, service: &Service) -> Result<Prepared<'a>, Error> {
        let request = match self {
            Self::Script(Run { skill, script, args, flags }) => RunRequest {
                script: Some(script.clone()),
                ..flags.request(context, Some(skill.clone()), args)?
            },
            Self::Command(Exec { skill, command, flags }) => {
                flags.request(context, skill.clone(), command)?
            }
            Self::Hooked { arguments, is_exempt } => {
                return arguments.prepare(context, service, is_exempt);
            }
        };
        Ok(Prepared::new(context, request))
    }

    /// The first words of what it runs. `None` if its sandbox outlasts it.
    #[cfg(target_os = "linux")]
    pub fn lead(self) -> Option<Vec<String>> {
        let words = match self {
            _ if self.flags().is_some_and(|it| it.background || it.session.is_some()) => {
                return None;
            }
            Self::Script(Run { script, .. }) => return Some(vec![script.clone()]),
            Self::Command(Exec { command, .. }) => command,
            Self::Hooked { arguments, .. } => arguments.command(),
        };
        match words {
            [line] => Some(shlex::Shlex::new(line.to_str()?).take(2).collect()),
            _ => words.iter().take(2).map(|word| word.to_str().map(Into::into)).collect(),
        }
    }

    #[cfg(target_os = "linux")]
    pub fn is_hooked(self) -> bool {
        self.flags().is_none()
    }

    fn flags(self) -> Option<&'a Flags> {
        match self {
            Self::Script(Run { flags, .. }) | Self::Command(Exec { flags, .. }) => Some(flags),
            Self::Hooked { .. } => None,
        }
    }
}

impl Flags {
    fn request(
        &self,
        context: &Context,
        skill: Option<PathBuf>,
        args: &[OsString],
    ) -> Result<RunRequest, Error> {
        let workspace = match &self.workspace {
            Some(folder) => WorkspaceChoice::Folder(folder.clone()),
            None if self.no_workspace => WorkspaceChoice::None,
            None => WorkspaceChoice::Project,
        };
        let (paths, hold, copy) = (self.file.clone(), self.hold, self.copy);
        Ok(RunRequest {
            skill: skill.map_or(SkillChoice::None, |source| SkillChoice::Named {
                source,
                fallback: installed_folder,
            }),
            script: None,
            args: args.to_vec(),
            grant: self.grant.grant()?,
            consent: if self.no_install { Consent::Withheld } else { self.approval.consent() },
            files: HostFiles {
                current_folder: current_folder()?,
                workspace,
                paths,
                hold,
                copy,
                ..HostFiles::default()
            },
            session: self.session.clone(),
            background: self.background,
            driver: self.driver.clone(),
            stdio: context.stdio(),
        })
    }
}

impl<'a> Prepared<'a> {
    fn new(context: &'a Context, request: RunRequest) -> Self {
        let driver = request.driver.clone();
        let amend =
            Box::new(move |error: &mut Error| context.repeat_in_hint(error, driver.as_deref()));
        Self { request, terminal: Terminal::default(), amend }
    }

    fn carry_out_here(
        self,
        service: &Service,
        context: &Context,
        waiter: Option<detach::Waiter>,
    ) -> Result<u8, Error> {
        wiring::block_on(async {
            let status = self.carry_out(service, context, waiter, |_| true).await;
            service.drain(Duration::MAX).await;
            Ok(status.unwrap_or(REFUSED))
        })
    }

    /// Returns the exit status, or `None` after a refusal that `is_shown` has turned down.
    pub async fn carry_out(
        self,
        service: &Service,
        context: &Context,
        waiter: Option<detach::Waiter>,
        is_shown: impl FnOnce(&Error) -> bool,
    ) -> Option<u8> {
        let Self { request, terminal, amend } = self;
        let mut interrupted = Box::pin(terminal.interrupted());
        match execute(service, request, &terminal, context.json, &mut interrupted).await {
            Ok((execution, background)) => {
                let status = report(&execution, &terminal, context.json);
                if let Some((background, waiter)) = background.zip(waiter) {
                    waiter.leave(status);
                    background.keep(&service.runs, &mut interrupted).await;
                }
                Some(status)
            }
            Err(mut error) => is_shown(&error).then(|| {
                amend(&mut error);
                output::refuse(&error, context.json);
                terminal.status_after_signal().unwrap_or(REFUSED)
            }),
        }
    }
}

async fn execute(
    service: &Service,
    mut request: RunRequest,
    terminal: &Terminal,
    as_json: bool,
    cancel: impl Future<Output = ()> + Send,
) -> Result<(Execution, Option<Background>), Error> {
    let is_emulated =
        request.driver.as_deref().or(service.runner.backends.driver()) == Some("virtual");
    let writers = match as_json {
        true => [(); 2].map(|()| Ok(Box::new(tokio::io::sink()) as _)),
        false => [stdio::writer(io::stdout()), stdio::writer(io::stderr())],
    };
    let [stdout, stderr] = writers.map(|writer| writer.map_err(Error::internal));
    request.stdio.has_keyboard &= !is_emulated && !request.background;
    let stdin = &mut stdio::stdin(request.stdio.has_keyboard);
    let streams = Streams { stdin, stdout: &mut stdout?, stderr: &mut stderr? };
    service.runs.run(request, streams, terminal, cancel).await
}

/// Returns the exit status.
fn report(execution: &Execution, terminal: &Terminal, as_json: bool) -> u8 {
    if let Some(summary) = FileReport::summary(execution.applied_files()) {
        output::say(&match &execution.session {
            Some(session) => format!("{summary} in the session {session}"),
            None => format!("{summary}. To take that back, run: skillpen undo"),
        });
    }
    execution.notices.iter().skip(terminal.notices_shown()).for_each(|notice| output::say(notice));
    if as_json {
        output::json(execution);
    } else if let Some(hint) =
        execution.hint.as_ref().filter(|hint| !execution.notices.contains(hint))
    {
        hint.lines().for_each(output::say);
    }
    let Some(ending) = &execution.ending else { return REFUSED };
    match *ending {
        Ending::Exited(0) if execution.lost_files => REFUSED,
        Ending::Exhausted(Resource::Memory, _) | Ending::Exhausted(_, None) => KILLED,
        Ending::Exited(status) | Ending::Exhausted(_, Some(status)) => status,
        Ending::TimedOut => TIMED_OUT,
        Ending::Cancelled => terminal.status_after_signal().unwrap_or(REFUSED),
        Ending::Lost(_) => REFUSED,
    }
}
