//! Reports on shared skills and on users, the moderators' decisions, appeals, and flags that pass
//! between installations.

mod advice;
mod anonymity;
mod cases;
mod conduct;
mod decisions;
mod federation;
mod notices;
mod reports;
mod sanctions;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use skillpen_catalogue::Catalogue;
use skillpen_chat::Chat;
use skillpen_policy::{Ability, Error, Policy, Principal, skipped_by};
use skillpen_runner::Runner;
use skillpen_store::Role;
use url::Url;

pub use cases::{Case, CaseDetails, CasePage, CaseQuery};
pub use conduct::{Clause, ConductPolicy};
pub use decisions::{NewDecision, NewRuling};
pub use federation::{ACTIVITY_JSON, ACTOR_PATH, Forwarding, INBOX_PATH, LARGEST_ACTIVITY};
pub use notices::{NewAppeal, Notice};
pub use reports::{NewReport, Report, ReportPage, unnamed_reporter};

/// After a case is closed. It is longer than the time to appeal.
pub const EVIDENCE_KEPT_FOR: Duration = Duration::from_hours(30 * 24);
const PAGE: u32 = 100;

/// The `[moderation]` table of the settings.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModerationSettings {
    /// The members of this team are moderators. By default only admins are.
    pub team: Option<String>,
    /// This Markdown file holds the conduct policy. By default skillpen uses a short policy of its
    /// own.
    pub policy: Option<PathBuf>,
    /// Each user may send this many reports in an hour. The default is 10.
    pub reports_per_hour: u64,
    /// Reports may be passed to and from these installations or ActivityPub actors, each given by
    /// its URL. There are none by default.
    pub peers: Vec<Url>,
}

impl Default for ModerationSettings {
    fn default() -> Self {
        Self { team: None, policy: None, reports_per_hour: 10, peers: Vec::new() }
    }
}

pub struct Moderation {
    policy: Arc<Policy>,
    runner: Arc<Runner>,
    catalogue: Arc<Catalogue>,
    chat: Arc<Chat>,
    settings: ModerationSettings,
    /// Held from counting a reporter's reports until the next one is stored.
    reporting: tokio::sync::Mutex<()>,
    actors: federation::Actors,
}

impl Moderation {
    pub fn new(
        policy: &Arc<Policy>,
        runner: &Arc<Runner>,
        catalogue: &Arc<Catalogue>,
        chat: &Arc<Chat>,
        settings: ModerationSettings,
    ) -> Self {
        let (policy, runner, catalogue, chat) =
            (policy.clone(), runner.clone(), catalogue.clone(), chat.clone());
        let (reporting, actors) = Default::default();
        Self { policy, runner, catalogue, chat, settings, reporting, actors }
    }

    pub fn is_moderator(&self, who: &Principal) -> bool {
        self.require_moderator(who).is_ok()
    }

    fn require_moderator(&self, who: &Principal) -> Result<(), Error> {
        require_signed_in(who)?;
        // A chatbot's users have its teams, but nobody chose them as moderators.
        let is_in_team = self.settings.team.as_ref().is_some_and(|team| who.teams.contains(team))
            && who.scopes.is_empty()
            && who.chatbot().is_none();
        if !who.is_admin() && !is_in_team {
            let hint = "Moderators are the admins, and the team that moderation.team names in the settings.";
            return Err(Error::denied("only a moderator may do this", hint));
        }
        self.policy.check_standing(who, Ability::Administer)
    }
}

fn require_signed_in(who: &Principal) -> Result<(), Error> {
    match who.role {
        Role::Anonymous => Err(Error::new(
            skillpen_policy::ErrorKind::Unauthenticated,
            "this needs a token",
            "Send `Authorization: Bearer TOKEN`.",
        )),
        _ => Ok(()),
    }
}

/// The reason without the space around it.
fn checked_reason(given: &str, fewest: usize) -> Result<String, Error> {
    const MOST: usize = 4000;
    let reason = given.trim();
    if !(fewest..=MOST).contains(&reason.chars().count()) || reason.contains('\0') {
        let message = format!("a reason is {fewest} to {MOST} characters of text");
        return Err(Error::invalid(message, "Say in your own words what happened, or why."));
    }
    Ok(reason.to_owned())
}

/// How many to skip and to read. The one beyond a page shows that there is another page.
fn page_at(cursor: Option<&str>) -> Result<(u32, u32), Error> {
    Ok((skipped_by(cursor)?, PAGE + 1))
}

/// Cuts what was read to a page, and returns the next page's cursor.
fn end_page<T>(items: &mut Vec<T>, (skip, _): (u32, u32)) -> Option<String> {
    let has_more = items.len() > PAGE as usize;
    items.truncate(PAGE as usize);
    has_more.then(|| skip.saturating_add(PAGE).to_string())
}
