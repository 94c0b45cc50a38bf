use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use skillpen_catalogue::SkillInfo;
use skillpen_policy::Error;

use super::skills::short;
use crate::cli::Common;
use crate::output;
use crate::wiring::{self, Early};

#[derive(Args)]
pub struct Publish {
    /// NAME[@REVISION], by default the latest. It brings back an archived skill too
    skill: String,
    /// A revision's number, or the start of its digest
    revision: Option<String>,
}

#[derive(Args)]
pub struct Rollback {
    skill: String,
}

#[derive(Args)]
pub struct Block {
    /// NAME[@REVISION], by default the current one
    skill: String,
    /// Shown to whoever tries to use it
    #[arg(long, required_unless_present = "lift")]
    reason: Option<String>,
    /// Take the block away
    #[arg(long, conflicts_with = "reason")]
    lift: bool,
}

#[derive(Args)]
pub struct Remove {
    skill: String,
    /// Delete it with all revisions and its grant, for good
    #[arg(long)]
    purge: bool,
}

pub fn publish(common: &Common, arguments: &Publish, early: Early) -> Result<ExitCode, Error> {
    let skill = wiring::as_operator(common, early, async |service, who| {
        service.catalogue.publish(who, &arguments.skill, arguments.revision.as_deref()).await
    })?;
    Ok(now_runs(common, &skill))
}

pub fn roll_back(common: &Common, arguments: &Rollback, early: Early) -> Result<ExitCode, Error> {
    Ok(now_runs(
        common,
        &wiring::as_operator(common, early, async |service, who| {
            service.catalogue.roll_back(who, &arguments.skill).await
        })?,
    ))
}

pub fn block(
    common: &Common,
    Block { skill, reason, .. }: &Block,
    early: Early,
) -> Result<ExitCode, Error> {
    let digest = wiring::as_operator(common, early, async |service, who| {
        service.catalogue.block(who, skill, None, reason.as_deref()).await
    })?;
    let state = if reason.is_some() { "is blocked" } else { "is not blocked" };
    Ok(output::show(common.json, &json!({ "revision_id": digest, "blocked": reason }), || {
        [format!("The revision {} {state}.", short(&digest))]
    }))
}

pub fn remove(
    common: &Common,
    Remove { skill, purge }: &Remove,
    early: Early,
) -> Result<ExitCode, Error> {
    let removed = wiring::as_operator(common, early, async |service, who| {
        if *purge {
            service.catalogue.purge(who, skill).await
        } else {
            service.catalogue.archive(who, skill).await
        }
    })?;
    let line = if *purge {
        format!("Deleted {skill}.")
    } else {
        format!(
            "Archived {0}. `skillpen publish {0}` brings it back, and --purge deletes it.",
            removed.name
        )
    };
    Ok(output::show(common.json, &removed, || [line]))
}

fn now_runs(common: &Common, skill: &SkillInfo) -> ExitCode {
    let blocked = if skill.blocked { ", which is blocked" } else { "" };
    output::show(common.json, skill, || {
        [format!("{} is now at revision {}{blocked}.", skill.name, short(&skill.revision_id))]
    })
}
