use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Args;
use skillpen_catalogue::{
    AddOptions, AddReport, AddedSkill, GitSource, PrepareRequest, RefusedSkill, SkillQuery, Upload,
};
use skillpen_policy::{Error, ErrorKind, Grant, Principal};
use skillpen_runner::{Consent, Readiness};
use skillpen_service::Service;

use super::check;
use super::skills::short;
use crate::cli::{Approval, Common};
use crate::output;
use crate::terminal::{self, Terminal};
use crate::wiring::{self, Early};

#[derive(Args)]
pub struct Add {
    /// A folder, a zip, a git URL, OWNER/REPO on GitHub, or - for a SKILL.md on stdin
    source: PathBuf,
    /// The repository's branch, tag or commit
    #[arg(long = "ref", value_name = "REF")]
    reference: Option<String>,
    /// The folder in the repository to take skills from
    #[arg(long, value_name = "FOLDER")]
    path: Option<String>,
    /// A stored secret that a private repository takes as the password
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// global, personal or team:NAME [default: global]
    #[arg(long)]
    scope: Option<String>,
    #[command(flatten)]
    after: After,
}

#[derive(Args)]
pub struct Update {
    /// The skills' names [default: every skill that has a source]
    skills: Vec<String>,
    #[command(flatten)]
    after: After,
}

#[derive(Args)]
struct After {
    /// Store the revision, and leave the published one as it is
    #[arg(long)]
    no_publish: bool,
    #[command(flatten)]
    approval: Approval,
}

pub fn add(common: &Common, arguments: &Add, early: Early) -> Result<ExitCode, Error> {
    wiring::as_operator(common, early, async |service, who| {
        let upload = arguments.upload(service.policy.limits().package.file_bytes)?;
        let options = AddOptions {
            scope: arguments.scope.clone(),
            unpublished: arguments.after.no_publish,
            scanned: None,
        };
        let report = service.catalogue.add(who, upload, options, &Terminal::default()).await?;
        Ok(conclude(service, who, &report, &arguments.after, common.json).await)
    })
}

pub fn update(common: &Common, arguments: &Update, early: Early) -> Result<ExitCode, Error> {
    wiring::as_operator(common, early, async |service, who| {
        let names = if arguments.skills.is_empty() {
            with_sources(service, who).await?
        } else {
            arguments.skills.clone()
        };
        let mut whole = AddReport { skills: Vec::new(), refused: Vec::new(), archives: Vec::new() };
        for name in &names {
            match service
                .catalogue
                .update(who, name, !arguments.after.no_publish, &Terminal::default())
                .await
            {
                Ok(report) => {
                    whole.skills.extend(report.skills);
                    whole.refused.extend(
                        report
                            .refused
                            .into_iter()
                            .map(|refused| RefusedSkill { path: name.clone(), ..refused }),
                    );
                }
                Err(error) if arguments.skills.len() == 1 || error.kind == ErrorKind::Internal => {
                    return Err(error);
                }
                Err(error) => whole.refused.push(RefusedSkill::because(name.clone(), error)),
            }
        }
        Ok(conclude(service, who, &whole, &arguments.after, common.json).await)
    })
}

impl Add {
    fn upload(&self, most: u64) -> Result<Upload, Error> {
        let (Self { source, reference, path, secret, .. }, text) =
            (self, self.source.to_string_lossy());
        let git = |url: String| {
            Ok(Upload::Git(GitSource {
                url,
                reference: reference.clone(),
                path: path.clone(),
                secret: secret.clone(),
            }))
        };
        if text == "-" {
            if io::stdin().is_terminal() {
                output::say("paste the SKILL.md, then press Ctrl-D");
            }
            let mut bytes = Vec::new();
            io::stdin().take(most + 1).read_to_end(&mut bytes).map_err(Error::internal)?;
            return Ok(Upload::Markdown(bytes.into()));
        }
        let is_mistyped_path = source.parent().is_some_and(|folder| folder.is_dir());
        match source.canonicalize() {
            Ok(folder) if reference.is_some() => git(format!("file://{}", folder.display())),
            Ok(_) => {
                Ok(Upload::Path(path.as_ref().map_or(source.clone(), |below| source.join(below))))
            }
            Err(_) if GitSource::is_meant_by(&text) && !is_mistyped_path => git(text.into_owned()),
            Err(error) => Err(Error::new(
                ErrorKind::SkillNotFound,
                format!("{text}: {error}"),
                "Give a folder, a zip, a git URL, or - for a SKILL.md on stdin.",
            )),
        }
    }
}

async fn with_sources(service: &Service, who: &Principal) -> Result<Vec<String>, Error> {
    let (mut query, mut names) = (SkillQuery::default(), Vec::new());
    loop {
        let page = service.catalogue.list_skills(who, &query).await?;
        names.extend(
            page.skills.into_iter().filter(|skill| skill.has_source).map(|skill| skill.name),
        );
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return Ok(names);
        }
    }
}

async fn conclude(
    service: &Arc<Service>,
    who: &Principal,
    report: &AddReport,
    after: &After,
    as_json: bool,
) -> ExitCode {
    output::show(as_json, report, || {
        report.skills.iter().flat_map(describe).chain(check::leftovers(
            &report.refused,
            &report.archives,
            ".",
        ))
    });
    let terminal = Terminal::default();
    let is_prepared = tokio::select! {
        is_prepared = offer_to_prepare(service, who, report, after.approval.consent(), &terminal) => is_prepared,
        () = terminal.interrupted() => false,
    };
    match terminal.status_after_signal() {
        Some(status) => status.into(),
        None if report.refused.is_empty() && is_prepared => ExitCode::SUCCESS,
        None => ExitCode::FAILURE,
    }
}

/// `false` if an install that was approved beforehand failed.
async fn offer_to_prepare(
    service: &Service,
    who: &Principal,
    report: &AddReport,
    consent: Consent,
    terminal: &Terminal,
) -> bool {
    let unready: Vec<_> = report
        .skills
        .iter()
        .filter(|skill| {
            skill.report.scripts.iter().any(|script| script.readiness == Readiness::Installable)
        })
        .collect();
    let Some(first) = unready.first() else { return true };
    if consent == Consent::Ask
        && !terminal::confirm(&format!(
            "Prepare {} skill(s) now? You will see each plan first.",
            unready.len()
        ))
        .await
    {
        output::say(&format!(
            "{} skill(s) need an install before they run, as with: skillpen prepare {}",
            unready.len(),
            first.stored_as
        ));
        return true;
    }
    let mut errors = Vec::new();
    for skill in unready {
        let skill = format!("{}@{}", skill.stored_as, short(&skill.revision_id)).into();
        let request = PrepareRequest {
            skill,
            scripts: Vec::new(),
            grant: Grant::default(),
            consent: consent.clone(),
            driver: None,
        };
        match service.catalogue.prepare(who, request, terminal).await {
            Ok(prepared) => {
                errors.extend(prepared.scripts.into_iter().filter_map(|script| script.error))
            }
            Err(error) => errors.push(error),
        }
    }
    // A plan in an error is one that the user has just declined.
    errors.iter().filter(|error| error.plan.is_empty()).for_each(output::explain);
    errors.is_empty() || consent == Consent::Ask
}

fn describe(skill: &AddedSkill) -> Vec<String> {
    let verb = match &skill.previous_revision_id {
        None => "added",
        Some(previous) if *previous == skill.revision_id => "unchanged",
        Some(_) => "updated",
    };
    let mut lines = vec![format!(
        "{verb} {}  {}{}",
        skill.stored_as,
        short(&skill.revision_id),
        if skill.published { "" } else { "  unpublished" }
    )];
    if verb != "unchanged" {
        lines.extend(
            skill
                .changes
                .iter()
                .map(|file| format!("  {:<11} {}", file.change.to_string(), file.path)),
        );
        lines.extend(skill.report.findings.iter().flat_map(check::finding));
        lines.extend(skill.report.scripts.iter().flat_map(check::script));
    }
    lines
}
