//! Takes a case from its review to a decision, and an appeal to its ruling.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use skillpen_policy::{Error, Principal, Via};
use skillpen_store::{
    CaseAction, CaseState, Decision, Ruling, RulingOutcome, Sanction, StoredCase,
};
use utoipa::ToSchema;

use crate::reports::Target;
use crate::{Case, Moderation, checked_reason, sanctions};

/// So many warnings mark a user for review.
const TOO_MANY_WARNINGS: usize = 3;

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDecision {
    pub action: CaseAction,
    /// The owner reads it.
    pub reason: String,
    /// Of a suspension, from 1 to 90.
    pub days: Option<u32>,
    /// The numbers of the conduct policy's clauses that apply.
    #[serde(default)]
    pub clauses: Vec<usize>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRuling {
    pub outcome: RulingOutcome,
    /// The owner reads it.
    pub reason: String,
    /// The new sanction. Without it and `days`, `reduce` and `increase` move it by one step.
    pub action: Option<CaseAction>,
    pub days: Option<u32>,
}

impl Moderation {
    /// Shows the other moderators and the reporters that someone has taken it up.
    pub async fn review(&self, who: &Principal, id: &str) -> Result<Case, Error> {
        self.policy
            .audited(who, "case.review", id, json!({}), async {
                self.find_case(who, id).await?;
                let reviewing = |case: &mut StoredCase| {
                    check_awaits(case, "decision")?;
                    case.state = CaseState::Reviewing;
                    Ok(())
                };
                Ok(self.change_case(id, reviewing).await?.into())
            })
            .await
    }

    pub async fn decide(
        &self,
        who: &Principal,
        id: &str,
        given: NewDecision,
    ) -> Result<Case, Error> {
        let case = self.find_case(who, id).await?;
        let NewDecision { action, reason, days, mut clauses } = given;
        let sanction = sanctions::checked(&case, action, days)?;
        let reason = match action {
            CaseAction::Dismiss => checked_reason(&reason, 1)?,
            _ => self.message_for_outsiders(id, &reason).await?,
        };
        let known = 1..=self.clauses_at(&case.policy).await?.len();
        if !clauses.iter().all(|number| known.contains(number)) {
            let message = format!("the conduct policy has the clauses 1 to {}", known.end());
            return Err(Error::invalid(message, "Showing the case lists them."));
        }
        clauses.sort_unstable();
        clauses.dedup();
        let decision =
            Decision { sanction, clauses, reason, moderator: who.id.clone(), at: Timestamp::now() };
        self.settle(who, "case.decide", &case, |case| {
            check_awaits(case, "decision")?;
            case.decision = Some(decision);
            Ok(())
        })
        .await
    }

    pub async fn rule(&self, who: &Principal, id: &str, given: NewRuling) -> Result<Case, Error> {
        let case = self.find_case(who, id).await?;
        check_awaits(&case, "ruling")?;
        let decision =
            case.decision.as_ref().ok_or_else(|| Error::internal("an appeal has no decision"))?;
        if decision.moderator == who.id && self.has_another_moderator(who, &case).await? {
            return Err(Error::denied(
                "you made this decision",
                "Another moderator must rule on the appeal.",
            ));
        }
        let NewRuling { outcome, reason, action, days } = given;
        let sanction = sanctions::ruled(&case, decision.sanction, outcome, (action, days))?;
        let reason = self.message_for_outsiders(id, &reason).await?;
        let ruling =
            Ruling { outcome, sanction, reason, moderator: who.id.clone(), at: Timestamp::now() };
        self.settle(who, "case.rule", &case, |case| {
            check_awaits(case, "ruling")?;
            case.ruling = Some(ruling);
            Ok(())
        })
        .await
    }

    /// Applies `change`, and puts the sanction that results in force.
    async fn settle(
        &self,
        who: &Principal,
        step: &str,
        case: &StoredCase,
        change: impl FnOnce(&mut StoredCase) -> Result<(), Error>,
    ) -> Result<Case, Error> {
        let revisions = self.policy.store().await?.shared_revisions(&case.owner).await?;
        let current = revisions.iter().filter(|(skill, digest, _)| skill.current() == digest);
        let shared = current.map(|(skill, ..)| skill.subject()).collect();
        let (before, settling) = (case.sanction(), |case: &mut StoredCase| {
            change(case)?;
            let is_dismissed = case.sanction().is_some_and(|it| it.action == CaseAction::Dismiss);
            case.state = if is_dismissed { CaseState::Dismissed } else { CaseState::Resolved };
            case.restrictions = sanctions::restrictions(case, shared);
            Ok(())
        });
        let case = self.change_case(&case.id, settling).await?;
        let mut details = json!({ "sanction": case.sanction(), "outcome": case.ruling.as_ref().map(|it| it.outcome) });
        // An admin who was reported is never told of a case that was dismissed.
        if case.state == CaseState::Resolved || case.appeal.is_some() {
            (details["owner"], details["skill"]) =
                (json!(case.owner), json!(case.skill.as_ref().map(|it| &it.name)));
        }
        self.policy.record(who, step, &case.id, "succeeded", details);
        if case.sanction() != before
            && matches!(case.sanction(), Some(Sanction { action: CaseAction::Warn, .. }))
        {
            self.mark_if_warned_often(who, &case.owner).await?;
        }
        Ok(case.into())
    }

    async fn mark_if_warned_often(&self, who: &Principal, owner: &str) -> Result<(), Error> {
        let store = self.policy.store().await?;
        if sanctions::warnings_in(&store.cases_about(owner).await?) >= TOO_MANY_WARNINGS {
            let (conduct, user) =
                (self.conduct_policy()?, Target { owner: owner.to_owned(), skill: None });
            let opening = StoredCase { is_for_warnings: true, ..user.new_case(conduct.digest) };
            let case = store.open_case(opening, None, None, &conduct.markdown).await?;
            self.policy.record(who, "case.mark", &case.id, "succeeded", json!({}));
        }
        Ok(())
    }

    /// Of an identity provider's users, only those who are signed in are known.
    async fn has_another_moderator(
        &self,
        who: &Principal,
        case: &StoredCase,
    ) -> Result<bool, Error> {
        let store = self.policy.store().await?;
        let tokens = store.tokens().await?.into_iter().filter(|token| token.is_live());
        let people = store.signed_in_without_token().await?.into_iter().map(Principal::of_sign_in);
        let mut all = tokens.map(|token| Principal::of_token(token, Via::Rest)).chain(people);
        Ok(all.any(|other| {
            other.id != who.id && !case.is_about(&other.id) && self.is_moderator(&other)
        }))
    }
}

fn check_awaits(case: &StoredCase, step: &str) -> Result<(), Error> {
    match case.awaits() == Some(step) {
        true => Ok(()),
        false => Err(Error::conflict(
            format!("this case does not await a {step}"),
            "Show it again, to see where it stands.",
        )),
    }
}
