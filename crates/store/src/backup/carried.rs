//! What a restore must not undo: revocations, blocks and moderators' sanctions.

use std::collections::HashSet;

use sqlx::AnyConnection;

use crate::moderation::{StoredCase, parsed, reinstate};
use crate::{Result, Token, tokens};

pub(super) struct Carried {
    /// Each with its hash.
    tokens: Vec<(String, Token)>,
    /// Each digest with its reason.
    blocks: Vec<(String, String)>,
    cases: Vec<CarriedCase>,
}

/// Without its case, a sanction could be neither explained nor appealed.
struct CarriedCase {
    case: StoredCase,
    policy: String,
    reports: Vec<(String, String, i64, String)>,
    revisions: Vec<(String, String, i64, String)>,
}

impl Carried {
    pub async fn read(connection: &mut AnyConnection) -> Result<Self> {
        let blocks = sqlx::query_as("SELECT digest, reason FROM blocks");
        let blocks = blocks.fetch_all(&mut *connection).await?;
        let records = sqlx::query_scalar(
            "SELECT record FROM cases WHERE id IN (SELECT case_id FROM restrictions)",
        );
        let (records, mut cases) = (records.fetch_all(&mut *connection).await?, Vec::new());
        for case in parsed::<StoredCase>(records)? {
            cases.push(CarriedCase::read(connection, case).await?);
        }
        Ok(Self { tokens: tokens::with_hashes(connection).await?, blocks, cases })
    }

    /// Applies it to the restored data, and returns what the operator should know.
    pub async fn apply(
        self,
        connection: &mut AnyConnection,
        was_in_use: bool,
    ) -> Result<Vec<String>> {
        let restored = tokens::with_hashes(connection).await?;
        let (mut known, mut notices) = (HashSet::new(), Vec::new());
        for (hash, token) in &self.tokens {
            let Some((_, old)) = restored.iter().find(|(other, _)| other == hash) else { continue };
            known.insert(token.principal.as_str());
            if let (Some(at), None) = (token.revoked_at, old.revoked_at) {
                let revoking = sqlx::query("UPDATE tokens SET revoked_at = $1 WHERE hash = $2");
                revoking.bind(at.as_millisecond()).bind(hash).execute(&mut *connection).await?;
                notices.push(format!("The token `{}` of the backup stays revoked.", token.name));
            }
        }
        for (digest, reason) in &self.blocks {
            let blocking = sqlx::query("INSERT INTO blocks VALUES ($1, $2) ON CONFLICT DO NOTHING");
            if blocking.bind(digest).bind(reason).execute(&mut *connection).await?.rows_affected()
                > 0
            {
                notices.push(format!("The revision {digest} stays blocked."));
            }
        }
        for carried in &self.cases {
            // Whoever gets that name next would inherit the sanction.
            let owner = &carried.case.owner;
            let is_gone = self.tokens.iter().map(|(_, token)| token.principal.as_str()).any(|it| {
                !known.contains(it) && (owner == it || owner.starts_with(&format!("{it}/")))
            });
            match is_gone {
                true => notices.push(format!(
                    "A sanction against {owner} is dropped, since the backup does not have that user."
                )),
                false => carried.apply(connection).await?,
            }
        }
        if known.is_empty() && (!was_in_use || !restored.is_empty()) {
            notices.push(
                "This installation cannot know what was revoked, blocked, hidden or banned after the backup was made. Do that again."
                    .to_owned(),
            );
        }
        Ok(notices)
    }
}

impl CarriedCase {
    async fn read(connection: &mut AnyConnection, case: StoredCase) -> Result<Self> {
        let policy = sqlx::query_scalar("SELECT markdown FROM conduct_policies WHERE digest = $1");
        let policy = policy.bind(&case.policy).fetch_one(&mut *connection).await?;
        let reports = sqlx::query_as(
            "SELECT id, reporter, created_at, record FROM reports WHERE case_id = $1",
        );
        let reports = reports.bind(&case.id).fetch_all(&mut *connection).await?;
        let revisions = sqlx::query_as(
            "SELECT digest, reporter, bytes, manifest FROM reported_revisions WHERE case_id = $1",
        );
        let revisions = revisions.bind(&case.id).fetch_all(connection).await?;
        Ok(Self { case, policy, reports, revisions })
    }

    async fn apply(&self, connection: &mut AnyConnection) -> Result<()> {
        let policy =
            sqlx::query("INSERT INTO conduct_policies VALUES ($1, $2) ON CONFLICT DO NOTHING");
        policy.bind(&self.case.policy).bind(&self.policy).execute(&mut *connection).await?;
        for (insertion, rows) in [
            (
                "INSERT INTO reports VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
                &self.reports,
            ),
            (
                "INSERT INTO reported_revisions VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
                &self.revisions,
            ),
        ] {
            for (key, reporter, number, record) in rows {
                let query = sqlx::query(insertion).bind(key).bind(&self.case.id).bind(reporter);
                query.bind(*number).bind(record).execute(&mut *connection).await?;
            }
        }
        reinstate(connection, &self.case).await
    }
}
