//! What skills keep between runs.

use std::process::ExitCode;

use clap::Subcommand;
use serde_json::json;
use skillpen_policy::Error;
use skillpen_runs::SkillState;
use skillpen_skill::format_size;

use crate::context::Context;
use crate::wiring;
use crate::{output, terminal};

#[derive(Subcommand)]
pub enum State {
    /// List each skill's state, for each project
    List {
        /// A skill's name or folder [default: all]
        skill: Option<String>,
    },
    /// Delete a skill's state
    Clear {
        /// A skill's name or folder
        #[arg(required_unless_present = "all")]
        skill: Option<String>,
        /// Clear the state of every skill
        #[arg(long, conflicts_with = "skill")]
        all: bool,
        /// Clear only the state in this project
        #[arg(long, value_name = "DIR")]
        project: Option<std::path::PathBuf>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

pub fn state(context: &Context, command: &State) -> Result<ExitCode, Error> {
    let service = context.service()?;
    let (State::List { skill } | State::Clear { skill, .. }) = command;
    let mut states = service.runs.projects.skill_states(&wiring::operator(), skill.as_deref());
    let State::Clear { project, yes, .. } = command else {
        return Ok(context.show(&json!({ "states": states }), table(&states)));
    };
    if let Some(folder) =
        project.as_ref().map(|given| given.canonicalize().unwrap_or(given.clone()))
    {
        states.retain(|state| state.about.project.as_deref() == folder.to_str());
    }
    if states.is_empty() && skill.is_some() {
        return Err(Error::not_found(
            "there is no such state",
            "`skillpen state list` shows what is kept.",
        ));
    }
    if !yes && !states.is_empty() {
        table(&states).iter().for_each(|line| output::say(line));
        terminal::require_consent("Delete this state?")?;
    }
    states.iter().try_for_each(|state| service.runs.projects.clear_state(state))?;
    let bytes = format_size(states.iter().map(|state| state.bytes).sum());
    Ok(context.show(&json!({ "cleared": states }), [format!("Cleared {bytes} of state.")]))
}

fn table(states: &[SkillState]) -> Vec<String> {
    let row = |SkillState { about, folder, files, bytes }: &SkillState| {
        let session = about.session.as_ref().map(|name| format!("(session {name})"));
        let place = about.project.clone().or(session).unwrap_or("(none)".into());
        [about.skill.clone(), place, files.to_string(), format_size(*bytes), folder.clone()]
    };
    output::table(["SKILL", "PROJECT", "FILES", "SIZE", "FOLDER"], states.iter().map(row))
}
