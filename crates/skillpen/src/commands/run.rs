use std::io;
use std::process::ExitCode;

use skillpen_sandbox::{Ending, Resource, Streams};
use skillpen_service::{Consent, Error, Execution, HostFiles, RunRequest};
use skillpen_skill::format_size;
use tokio::io::AsyncWrite;

use super::stdio;
use crate::cli::{Common, Run};
use crate::output::{self, REFUSED};
use crate::terminal::Terminal;
use crate::wiring::{self, Early};

const TIMED_OUT: u8 = 124;
const KILLED: u8 = 137;

pub fn run(common: &Common, arguments: &Run, early: Early) -> Result<ExitCode, Error> {
    let service = wiring::service(common, early)?;
    let current_folder = std::env::current_dir().map_err(|error| {
        Error::invalid(
            format!("the current folder cannot be used: {error}"),
            "Change to one that exists.",
        )
    })?;
    let request = RunRequest {
        skill: arguments.skill.clone(),
        script: arguments.script.clone(),
        args: arguments.args.clone(),
        grant: arguments.grant.grant()?,
        consent: if arguments.no_install {
            Consent::Withheld
        } else {
            arguments.approval.consent()
        },
        files: HostFiles {
            current_folder,
            workspace: arguments.workspace.clone(),
            paths: arguments.file.clone(),
        },

        session: arguments.session.clone(),
        driver: arguments.driver.clone(),
        merge_output: !common.json && stdio::outputs_are_one(),
    };
    let is_emulated = arguments.driver.as_deref().or(service.driver()) == Some("virtual");
    let terminal = Terminal::default();
    let execution = wiring::block_on(async {
        let (mut stdout, mut stderr): (
            Box<dyn AsyncWrite + Send + Unpin>,
            Box<dyn AsyncWrite + Send + Unpin>,
        ) = if common.json {
            (Box::new(tokio::io::sink()), Box::new(tokio::io::sink()))
        } else {
            (
                stdio::writer(io::stdout()).map_err(wiring::internal)?,
                stdio::writer(io::stderr()).map_err(wiring::internal)?,
            )
        };
        let streams = Streams {
            stdin: &mut stdio::stdin(is_emulated),
            stdout: &mut stdout,
            stderr: &mut stderr,
        };
        service.run(request, streams, &terminal, terminal.interrupted()).await
    });
    let execution = match (execution, terminal.status_after_signal()) {
        (Err(error), Some(status)) => {
            output::refuse(&error, common.json);
            return Ok(status.into());
        }
        (Err(mut error), None) => {
            common.repeat_in_hint(&mut error, arguments.driver.as_deref());
            return Err(error);
        }
        (Ok(execution), _) => execution,
    };

    execution.notices.iter().skip(terminal.notices_shown()).for_each(|notice| output::say(notice));
    execution.files.iter().for_each(|file| {
        let size = file.size.map(|size| format!(" ({})", format_size(size))).unwrap_or_default();
        match &execution.session {
            Some(session) => output::say(&format!(
                "{} {}{size} in the session {session}",
                file.change, file.path
            )),
            None => output::say(&format!("{} {}{size}", file.change, file.host_path)),
        }
    });
    if common.json {
        output::json(&execution);
    } else if let Some(hint) =
        execution.hint.as_ref().filter(|hint| !execution.notices.contains(hint))
    {
        hint.lines().for_each(output::say);
    }
    Ok(exit_status(&execution, &terminal).into())
}

fn exit_status(execution: &Execution, terminal: &Terminal) -> u8 {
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
