//! Grants and trust for a skill that stays in its folder.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use skillpen_catalogue::InPlaceTerms;
use skillpen_policy::{Error, ErrorKind, Grant, Principal, listed, quoted};
use skillpen_protect::{Host, Skills};
use skillpen_service::Service;

use super::{Arguments, asked, check_granted, parts_of};
use crate::commands::changes::current_folder;
use crate::context::Context;
use crate::{output, terminal};

#[derive(Args)]
#[group(id = "in-place")]
#[command(next_help_heading = "For a skill in a folder")]
pub struct Flags {
    /// Show how it has changed, and let its grant and trust hold for the new content
    #[arg(long)]
    renew: bool,
    /// Give the grant also to code that a model wrote against the skill
    #[arg(long)]
    any_code: bool,
    /// Take that back
    #[arg(long, conflicts_with = "any_code")]
    no_any_code: bool,
}

#[derive(Args)]
pub struct Trust {
    /// The name of a skill that an agent has, or its folder
    skill: String,
    /// Confine it again
    #[arg(long)]
    remove: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Flags {
    fn is_change(&self) -> bool {
        self.renew || self.any_code || self.no_any_code
    }

    pub(super) fn refuse_any(&self) -> Result<(), Error> {
        match self.is_change() {
            true => Err(Error::invalid(
                "that flag is for a skill in a folder, and this is a stored skill's name",
                "Give the folder's path.",
            )),
            false => Ok(()),
        }
    }
}

pub(super) fn is_path(name: &str) -> bool {
    (name.contains('/') || matches!(name, "." | "..")) && Path::new(name).is_dir()
}

pub(super) fn is_installed(name: &str) -> Result<bool, Error> {
    Ok(!installed_as(name)?.is_empty())
}

/// The folder of an agent's skill of this name, unless the name means something else.
pub async fn or_installed(service: &Service, given: &Path) -> Result<PathBuf, Error> {
    let found = match given.exists() {
        true => return Ok(given.to_owned()),
        false => service.catalogue.locate(&crate::wiring::operator(), given, "").await,
    };
    let installed = match found {
        Err(error) if error.kind == ErrorKind::SkillNotFound => installed_folder(given)?,
        _ => None,
    };
    Ok(installed.unwrap_or_else(|| given.to_owned()))
}

/// `None` unless the agents have exactly one skill of this name.
pub fn installed_folder(name: &Path) -> Result<Option<PathBuf>, Error> {
    let mut folders = installed_as(&name.to_string_lossy())?;
    Ok(folders.pop().filter(|_| folders.is_empty()))
}

fn installed_as(name: &str) -> Result<Vec<PathBuf>, Error> {
    let Ok(host) = Host::current() else { return Ok(Vec::new()) };
    let skills = Skills::new(&host, &current_folder()?);
    let named = skills.installed().iter().filter(|skill| skill.names.contains(name));
    Ok(named.map(|skill| skill.folder.clone()).collect())
}

fn terms_of(service: &Service, name: &str) -> Result<InPlaceTerms, Error> {
    let folders = if is_path(name) {
        vec![skillpen_runs::real_path(name.as_ref())]
    } else {
        installed_as(name)?
    };
    match &folders[..] {
        [folder] => service.catalogue.terms_of(folder),
        [] => Err(Error::new(
            ErrorKind::SkillNotFound,
            format!("no agent has a skill called `{name}`"),
            "Give a name from `skillpen status`, or the path of a skill's folder.",
        )),
        several => Err(Error::invalid(
            format!("`{name}` may mean {}", listed(several.iter().map(|folder| folder.display()))),
            "Give the folder.",
        )),
    }
}

/// `added` is what the flags of any grant give, if there were any.
pub(super) async fn grant(
    context: &Context,
    service: &Service,
    who: &Principal,
    arguments: &Arguments,
    added: Option<Grant>,
) -> Result<ExitCode, Error> {
    let (flags, mut terms) = (&arguments.in_place, terms_of(service, &arguments.skill)?);
    if added.is_none() && !arguments.asked && !flags.is_change() {
        return Ok(context.show(&terms, describe(&terms)));
    }
    if !terms.in_force && !flags.renew && !arguments.clear {
        return Err(has_lapsed(&terms));
    }
    check_granted(&terms.grant, &arguments.unset)?;
    let (asked, secrets) = match arguments.asked {
        true => asked::grant_for(&terms.asks, service, who).await?,
        false => Default::default(),
    };
    terms.grant = arguments.revise(terms.grant, asked.with(added.unwrap_or_default()));
    terms.any_code = flags.any_code || terms.any_code && !flags.no_any_code && !arguments.clear;
    terms.trusted &= terms.in_force || flags.renew;
    if arguments.asked || flags.renew && !terms.in_force {
        for change in terms.changes.iter().filter(|_| !context.json) {
            output::lines([format!("{} {}", change.change, change.path)]);
            change.diff.iter().for_each(|diff| output::stream(diff));
        }
        if !arguments.yes {
            asked::confirm(&parts(&terms)).await?;
        }
    }
    secrets.store(service, who).await?;
    let changes = std::mem::take(&mut terms.changes);
    let mut terms = service.catalogue.set_terms(who, terms)?;
    terms.changes = changes;
    Ok(context.show(&terms, describe(&terms)))
}

pub fn trust(context: &Context, Trust { skill, remove, yes }: &Trust) -> Result<ExitCode, Error> {
    context.as_operator(async |service, who| {
        let mut terms = terms_of(service, skill)?;
        if !remove {
            // Trust must not renew a grant in passing.
            if !terms.in_force && terms.grant != Grant::default() {
                return Err(has_lapsed(&terms));
            }
            if !yes {
                output::say(&format!(
                    "Agents will run {} unconfined, with all that you can reach, until its content changes.",
                    terms.folder.display()
                ));
                terminal::consent("Do you trust it?").await?;
            }
        }
        terms.trusted = true;
        let terms = match remove {
            true => service.catalogue.withdraw_trust(who, &terms.folder)?,
            false => service.catalogue.set_terms(who, terms)?,
        };
        let state = if terms.trusted { "unconfined, until its content changes" } else { "confined" };
        Ok(context.show(&terms, [format!("{} runs {state}.", terms.folder.display())]))
    })
}

fn has_lapsed(terms: &InPlaceTerms) -> Error {
    let folder = quoted(&terms.folder.to_string_lossy());
    Error::conflict(
        "the skill has changed since it was given its grant",
        format!(
            "Review that first with `skillpen grant {folder} --renew`, or drop the old grant with --clear."
        ),
    )
}

fn parts(terms: &InPlaceTerms) -> Vec<String> {
    let any_code = terms.any_code.then(|| "code     a model's code gets this grant too".to_owned());
    let trusted = terms.trusted.then(|| "trusted  agents run it unconfined".to_owned());
    parts_of(&terms.grant).into_iter().chain(any_code).chain(trusted).collect()
}

fn describe(terms: &InPlaceTerms) -> Vec<String> {
    let (folder, mut lines) = (quoted(&terms.folder.to_string_lossy()), parts(terms));
    if !terms.in_force {
        lines.push(format!("The skill has changed, so none of this holds until you run: skillpen grant {folder} --renew"));
    } else if terms.grant.has_network() && !terms.grant.workspace {
        lines.push(format!("With a network it sees only the files that are named, unless you run: skillpen grant {folder} --workspace"));
    }
    lines
}
