//! Shows moderators the cases, and the evidence in each.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use skillpen_policy::{Error, Principal};
use skillpen_skill::Finding;
use skillpen_store::{
    Advice, Appeal, AuditFilter, CaseState, Decision, ReportedSkill, Ruling, StoredCase,
    StoredReport,
};
use utoipa::{IntoParams, ToSchema};

use crate::sanctions::warnings_in;
use crate::{Clause, Moderation, end_page, page_at};

pub(crate) const REPORTS_SHOWN: u32 = 500;
const RUNS_SEARCHED: usize = 1000;
const NOT_KEPT: &str = "the reported revision was deleted, and this case does not keep it";
const WHEN_KEPT: &str =
    "A case keeps a revision until 30 days after it is closed, if a reporter had room for it.";

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CaseQuery {
    #[param(inline)]
    pub state: Option<CaseState>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CasePage {
    pub cases: Vec<Case>,
    pub next_cursor: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Case {
    pub id: String,
    /// Null for a case about a user.
    pub skill: Option<ReportedSkill>,
    /// The user, or whoever added the reported revision.
    pub owner: String,
    pub state: CaseState,
    /// `decision`, `ruling` or null.
    pub awaits: Option<&'static str>,
    /// The number of reporters.
    pub priority: u64,
    /// The owner's third warning calls for this review.
    pub for_warnings: bool,
    pub opened_at: Timestamp,
    pub advice: Option<Advice>,
    pub decision: Option<Decision>,
    pub appeal: Option<Appeal>,
    pub ruling: Option<Ruling>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CaseDetails {
    #[serde(flatten)]
    pub case: Case,
    /// The first 500.
    pub reports: Vec<StoredReport>,
    /// Of the conduct policy when the case was opened.
    pub clauses: Vec<Clause>,
    pub findings: Vec<Finding>,
    /// In the skill's last 1000 runs.
    pub refused_hosts: BTreeSet<String>,
    /// The other cases about the owner, newest first.
    pub history: Vec<Case>,
    /// The owner's, of the last year.
    pub warnings: usize,
    /// Whether a model can be asked for advice.
    pub has_model: bool,
    /// Those that it can be passed on to.
    pub peers: Vec<String>,
}

impl Moderation {
    /// Without those about the caller.
    pub async fn cases(&self, who: &Principal, query: &CaseQuery) -> Result<CasePage, Error> {
        self.require_moderator(who)?;
        let page = page_at(query.cursor.as_deref())?;
        let mut found = self.policy.store().await?.cases(query.state, &who.id, page).await?;
        let next_cursor = end_page(&mut found, page);
        Ok(CasePage { cases: found.into_iter().map(Case::from).collect(), next_cursor })
    }

    pub async fn case(&self, who: &Principal, id: &str) -> Result<CaseDetails, Error> {
        let (case, store) = (self.find_case(who, id).await?, self.policy.store().await?);
        let (mut findings, mut refused_hosts) = Default::default();
        if let Some(skill) = &case.skill {
            let package = store.reported_package(&skill.revision_id).await?.map(Arc::new);
            let name = package.as_ref().map_or(skill.name.clone(), |it| it.id.to_string());
            refused_hosts = self.refused_hosts(skill, &name).await?;
            // A skill that is gone, or too much to read, must still be open to a decision.
            findings = match package {
                Some(package) => {
                    self.catalogue.findings_in(who, package).await.unwrap_or_else(|error| {
                        let hint = "Download the revision, and read it yourself.";
                        vec![Finding::warning("not-read", error.message, hint)]
                    })
                }
                None => vec![Finding::warning("not-read", NOT_KEPT, WHEN_KEPT)],
            };
        }
        let all = store.cases_about(&case.owner).await?;
        Ok(CaseDetails {
            reports: store.reports_in(id, REPORTS_SHOWN).await?,
            clauses: self.clauses_at(&case.policy).await?,
            findings,
            refused_hosts,
            warnings: warnings_in(&all),
            history: all
                .into_iter()
                .filter(|other| other.id != id && !other.is_about(&who.id))
                .map(Case::from)
                .collect(),
            has_model: self.chat.has_default_model(who),
            peers: self.peers().map(String::from).collect(),
            case: case.into(),
        })
    }

    /// A zip of a revision that was reported in this case, and its file name.
    pub async fn export_case(
        &self,
        who: &Principal,
        id: &str,
        revision: Option<&str>,
    ) -> Result<(String, Vec<u8>), Error> {
        let store = self.policy.store().await?;
        let reports = store.reports_in(&self.find_case(who, id).await?.id, REPORTS_SHOWN).await?;
        let mut digests = reports.into_iter().filter_map(|report| report.revision_id);
        let digest = digests
            .find(|digest| revision.is_none_or(|wanted| wanted == digest))
            .ok_or_else(|| {
                Error::not_found(
                    "this case has no such revision",
                    "Give the revision_id of one of its reports.",
                )
            })?;
        let package = store.reported_package(&digest).await?;
        let package = package.ok_or_else(|| Error::not_found(NOT_KEPT, WHEN_KEPT))?;
        self.policy.record(who, "case.export", id, "succeeded", json!({}));
        Ok((format!("{}.zip", package.id), self.catalogue.zip_of(who, package).await?))
    }

    /// One that the caller may work on.
    pub(crate) async fn find_case(&self, who: &Principal, id: &str) -> Result<StoredCase, Error> {
        self.require_moderator(who)?;
        let case = self.policy.store().await?.case(id).await?;
        // Even that there is such a case would tell its owner of a report.
        case.filter(|case| !case.is_about(&who.id)).ok_or_else(no_case)
    }

    pub(crate) async fn change_case(
        &self,
        id: &str,
        change: impl FnOnce(&mut StoredCase) -> Result<(), Error>,
    ) -> Result<StoredCase, Error> {
        self.policy.store().await?.change_case(id, change).await?.ok_or_else(no_case)
    }

    /// `name` is what the audit log calls it, which other skills may be called too.
    async fn refused_hosts(
        &self,
        skill: &ReportedSkill,
        name: &str,
    ) -> Result<BTreeSet<String>, Error> {
        self.policy.chain_audit().await?;
        let store = self.policy.store().await?;
        let revisions =
            store.revisions(&skill.skill_id, "").await?.into_iter().map(|revision| revision.digest);
        let digests: Vec<_> = revisions.chain([skill.revision_id.clone()]).collect();
        let filter = AuditFilter {
            action: Some("run".into()),
            target: Some(name.to_owned()),
            ..AuditFilter::default()
        };
        let runs = store.audit(&filter, RUNS_SEARCHED).await?;
        let details = runs.iter().map(|record| &record.event.details);
        let own = details
            .filter(|details| digests.iter().any(|digest| details["revision_id"] == **digest));
        let hosts =
            own.filter_map(|details| details["isolation"]["refused_hosts"].as_array()).flatten();
        Ok(hosts.filter_map(|host| Some(host.as_str()?.to_owned())).collect())
    }
}

impl From<StoredCase> for Case {
    fn from(case: StoredCase) -> Self {
        let (awaits, priority, for_warnings) =
            (case.awaits(), case.reporters, case.is_for_warnings);
        let StoredCase {
            id, owner, skill, state, opened_at, advice, decision, appeal, ruling, ..
        } = case;
        Self {
            id,
            skill,
            owner,
            state,
            awaits,
            priority,
            for_warnings,
            opened_at,
            advice,
            decision,
            appeal,
            ruling,
        }
    }
}

fn no_case() -> Error {
    Error::not_found("there is no such case", "GET /api/v1/cases lists them.")
}
