//! Takes reports, and shows reporters their own.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use skillpen_policy::{Ability, Error, Principal, Via};
use skillpen_store::{CaseState, ReportedSkill, Role, StoredCase, StoredReport, StoredSkill};
use utoipa::ToSchema;

use crate::{Moderation, checked_reason, end_page, page_at, require_signed_in};

pub(crate) const SHORTEST_REASON: usize = 10;
/// A peer, or all of a chatbot's users together, may send as many reports as so many people.
pub(crate) const CROWD: u64 = 10;

/// It names a skill or a user.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReport {
    /// A name or an id, perhaps followed by `@REVISION`.
    pub skill: Option<String>,
    /// A token's name, or a principal.
    pub user: Option<String>,
    pub reason: String,
}

/// All that its reporter learns.
#[derive(Debug, Serialize, ToSchema)]
pub struct Report {
    pub id: String,
    pub skill: Option<String>,
    pub user: Option<String>,
    pub reason: String,
    pub revision_id: Option<String>,
    /// The digest of the conduct policy at that time.
    pub policy: String,
    pub created_at: Timestamp,
    pub state: CaseState,
    pub action_taken: bool,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct ReportPage {
    pub reports: Vec<Report>,
    pub next_cursor: Option<String>,
}

pub(crate) struct Target {
    pub owner: String,
    pub skill: Option<ReportedSkill>,
}

/// Stands for every reporter in the logs, which a reported admin can read.
pub fn unnamed_reporter(via: Via) -> Principal {
    Principal::new("reporter".into(), Role::User, via)
}

impl Moderation {
    pub async fn report(&self, who: &Principal, report: NewReport) -> Result<Report, Error> {
        require_signed_in(who)?;
        self.policy.check_standing(who, Ability::Upload)?;
        let reason = checked_reason(&report.reason, SHORTEST_REASON)?;
        let target = match (&report.skill, &report.user) {
            (Some(skill), None) => {
                let (skill, revision) = self.catalogue.shared_skill(who, skill).await?;
                Target::of_skill(&skill, revision.digest, revision.created_by)
            }
            (None, Some(user)) => {
                Target { owner: self.principal_called(user.trim()).await?, skill: None }
            }
            _ => {
                return Err(Error::invalid(
                    "a report names one skill or one user",
                    "Send `skill` or `user`, and `reason`.",
                ));
            }
        };
        // The report's state would tell the owner of the others' reports.
        if target.owner == who.id && who.via != Via::Cli {
            return Err(Error::invalid(
                "you cannot report yourself, or a skill that you added",
                "Archive the skill instead.",
            ));
        }
        let _turn = self.reporting.lock().await;
        self.check_rate(&who.id, if who.may_delegate { CROWD } else { 1 }).await?;
        if let Some(chatbot) = who.chatbot() {
            self.check_rate(chatbot, CROWD).await?;
        }
        Ok(Report::new(self.file_report(&who.id, who.via, target, reason).await?))
    }

    pub async fn reports(
        &self,
        who: &Principal,
        cursor: Option<&str>,
    ) -> Result<ReportPage, Error> {
        require_signed_in(who)?;
        let page = page_at(cursor)?;
        let mut found = self.policy.store().await?.reports_by(&who.id, page).await?;
        let next_cursor = end_page(&mut found, page);
        Ok(ReportPage { reports: found.into_iter().map(Report::new).collect(), next_cursor })
    }

    pub(crate) async fn check_rate(&self, reporter: &str, people: u64) -> Result<(), Error> {
        let most = self.settings.reports_per_hour.saturating_mul(people);
        let since = Timestamp::now() - SignedDuration::from_hours(1);
        match self.policy.store().await?.count_reports(reporter, since).await? < most {
            true => Ok(()),
            false => Err(Error::busy(
                format!("you may send {most} reports in an hour"),
                "Try again later. The operator sets this with moderation.reports_per_hour.",
            )),
        }
    }

    pub(crate) async fn file_report(
        &self,
        reporter: &str,
        via: Via,
        target: Target,
        reason: String,
    ) -> Result<(StoredReport, StoredCase), Error> {
        let conduct = self.conduct_policy()?;
        let report = StoredReport {
            id: uuid::Uuid::new_v4().to_string(),
            reporter: reporter.to_owned(),
            reason,
            revision_id: target.skill.as_ref().map(|skill| skill.revision_id.clone()),
            policy: conduct.digest.clone(),
            created_at: Timestamp::now(),
        };
        let (store, opening) = (self.policy.store().await?, target.new_case(conduct.digest));
        let bytes = match &opening.skill {
            Some(skill) => store.reported_bytes(skill).await?,
            None => None,
        };
        // A reporter without room is still heard, but then only the skill keeps the revision.
        let kept_bytes = match bytes {
            Some(bytes) => self.policy.reserve(reporter).await?.take(bytes).ok().map(|()| bytes),
            None => None,
        };
        let case = store.open_case(opening, Some(&report), kept_bytes, &conduct.markdown).await?;
        // Only a moderator can tell from the id who reported what.
        self.policy.record(
            &unnamed_reporter(via),
            "report.create",
            &report.id,
            "succeeded",
            json!({}),
        );
        Ok((report, case))
    }

    async fn principal_called(&self, name: &str) -> Result<String, Error> {
        let tokens = self.policy.store().await?.tokens().await?;
        let (holder, user) = name.split_at(name.find('/').unwrap_or(name.len()));
        let token = tokens.iter().find(|token| {
            (token.principal == holder || token.name == holder)
                && (user.is_empty() || token.delegate)
        });
        let found = token.map(|token| format!("{}{user}", token.principal));
        let found = found.or(name.starts_with("oidc:").then(|| name.to_owned()));
        found.filter(|id| id.len() <= 400 && !id.contains(char::is_control)).ok_or_else(|| {
            let hint = "Give the name as a skill's list of revisions shows it, such as token:NAME or oidc:SUBJECT.";
            Error::not_found("there is no such user", hint)
        })
    }
}

impl Target {
    pub fn of_skill(skill: &StoredSkill, revision_id: String, author: String) -> Self {
        let (skill_id, name, subject) = (skill.id.clone(), skill.name.clone(), skill.subject());
        Self { owner: author, skill: Some(ReportedSkill { skill_id, name, revision_id, subject }) }
    }

    pub fn new_case(self, policy: String) -> StoredCase {
        StoredCase {
            // The owner sees it, so it must not tell when the first report came.
            id: uuid::Uuid::new_v4().to_string(),
            owner: self.owner,
            authors: Default::default(),
            skill: self.skill,
            state: CaseState::Pending,
            reporters: 0,
            opened_at: Timestamp::now(),
            policy,
            is_for_warnings: false,
            advice: None,
            decision: None,
            appeal: None,
            ruling: None,
            restrictions: Vec::new(),
        }
    }
}

impl Report {
    fn new((report, case): (StoredReport, StoredCase)) -> Self {
        let StoredReport { id, reason, revision_id, policy, created_at, .. } = report;
        let (state, action_taken) = (case.state, case.state == CaseState::Resolved);
        let (user, skill) =
            (case.skill.is_none().then_some(case.owner), case.skill.map(|skill| skill.name));
        Self { id, skill, user, reason, revision_id, policy, created_at, state, action_taken }
    }
}
