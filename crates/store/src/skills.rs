//! A skill's identity, and what may change about it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::AnyConnection;

use crate::moderation::{hidden_owner, parsed};
use crate::{Result, Store, StoreError, Summary};

pub(crate) const SUBJECT: &str = "skills";
/// Of a declared name that can be looked up. PostgreSQL indexes no long text.
const LONGEST_NAME: usize = 2000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Global,
    Team(String),
    Personal(String),
}

/// Who has vouched for a revision by publishing it, or by making a grant while it was current.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    Nobody = 0,
    Owner = 1,
    Admin = 2,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredGrant {
    pub terms: Value,
    pub made_by: Trust,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredSkill {
    pub id: String,
    pub scope: Scope,
    pub name: String,
    pub latest: String,
    /// The last is in force, and those before it are where a rollback leads.
    pub published: Vec<String>,
    pub archived: bool,
    /// While a moderator has it hidden, the principal that can still read it.
    #[serde(default)]
    pub hidden_owner: Option<String>,
    pub source: Option<Value>,
    pub grant: Option<StoredGrant>,
    /// Counts the changes of its grant.
    #[serde(default)]
    pub grant_version: u64,
    /// Of the current revision.
    pub summary: Summary,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Clock {
    pub generation: i64,
    pub deletions: i64,
    pub restores: i64,
}

impl Scope {
    /// What a decision knows the skill of this name by.
    pub fn subject(&self, name: &str) -> String {
        format!("{}/{name}", self.key())
    }

    fn key(&self) -> String {
        match self {
            Self::Global => "global".to_owned(),
            Self::Team(team) => format!("team:{team}"),
            Self::Personal(owner) => format!("personal:{owner}"),
        }
    }
}

impl StoredSkill {
    /// The revision that runs when none is pinned.
    pub fn current(&self) -> &str {
        self.published.last().unwrap_or(&self.latest)
    }

    /// Its scope and name.
    pub fn subject(&self) -> String {
        self.scope.subject(&self.name)
    }

    pub fn publish(&mut self, digest: &str) {
        const REMEMBERED: usize = 50;
        if self.published.last().is_none_or(|last| last != digest) {
            self.published.push(digest.to_owned());
            self.published.drain(..self.published.len().saturating_sub(REMEMBERED));
        }
        self.archived = false;
    }
}

impl Store {
    /// Those of any scope whose id, name or declared name this is.
    pub async fn skills_called(&self, name: &str) -> Result<Vec<StoredSkill>> {
        let query = sqlx::query_scalar(
            "SELECT record FROM skills WHERE id = $1 OR name = $1 OR declared_name = $1",
        );
        parsed(query.bind(name).fetch_all(&self.database.pool).await?)
    }

    pub async fn clock(&self) -> Result<Clock> {
        let query = sqlx::query_as("SELECT generation, deletions, restores FROM clock");
        let (generation, deletions, restores) = query.fetch_one(&self.database.pool).await?;
        Ok(Clock { generation, deletions, restores })
    }

    pub async fn skills_changed_since(&self, generation: i64) -> Result<Vec<StoredSkill>> {
        let query = sqlx::query_scalar("SELECT record FROM skills WHERE generation > $1");
        parsed(query.bind(generation).fetch_all(&self.database.pool).await?)
    }

    /// Applies `change` to the skill as it is now. `vouch` raises the trust in the revision that
    /// is current afterwards.
    pub async fn change_skill<E: From<StoreError>>(
        &self,
        id: &str,
        vouch: Trust,
        change: impl FnOnce(&mut StoredSkill) -> std::result::Result<(), E>,
    ) -> std::result::Result<Option<StoredSkill>, E> {
        let mut transaction = self.write(SUBJECT).await?;
        let query = sqlx::query_scalar("SELECT record FROM skills WHERE id = $1").bind(id);
        let found = query.fetch_all(&mut *transaction).await.map_err(StoreError::from)?;
        let Some(mut skill) = parsed(found)?.pop() else { return Ok(None) };
        change(&mut skill)?;
        save(&mut transaction, &mut skill, vouch).await?;
        transaction.commit().await.map_err(StoreError::from)?;
        Ok(Some(skill))
    }

    pub async fn delete_skill(&self, id: &str) -> Result<()> {
        let mut transaction = self.write(SUBJECT).await?;
        for statement in [
            "DELETE FROM skills WHERE id = $1",
            "DELETE FROM revisions WHERE skill_id = $1",
            "DELETE FROM environments WHERE owner = 'skill:' || $1",
        ] {
            sqlx::query(statement).bind(id).execute(&mut *transaction).await?;
        }
        sqlx::query("UPDATE clock SET deletions = deletions + 1")
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        self.note_deletion();
        Ok(())
    }
}

pub(crate) async fn find(
    connection: &mut AnyConnection,
    scope: &Scope,
    name: &str,
) -> Result<Option<StoredSkill>> {
    let query = sqlx::query_scalar("SELECT record FROM skills WHERE name = $1 AND scope = $2");
    Ok(parsed::<StoredSkill>(query.bind(name).bind(scope.key()).fetch_all(connection).await?)?
        .pop())
}

pub(crate) async fn save(
    connection: &mut AnyConnection,
    skill: &mut StoredSkill,
    vouch: Trust,
) -> Result<()> {
    let manifest: String = sqlx::query_scalar(
        "UPDATE revisions SET trust = CASE WHEN trust > $3 THEN trust ELSE $3 END \
         WHERE skill_id = $1 AND digest = $2 RETURNING manifest",
    )
    .bind(&skill.id)
    .bind(skill.current())
    .bind(vouch as i64)
    .fetch_one(&mut *connection)
    .await?;
    skill.summary = serde_json::from_str::<crate::Manifest>(&manifest)?.summary;
    skill.hidden_owner = hidden_owner(connection, skill).await?;
    skill.updated_at = Timestamp::now();
    let tick =
        sqlx::query_scalar("UPDATE clock SET generation = generation + 1 RETURNING generation");
    let generation: i64 = tick.fetch_one(&mut *connection).await?;
    let declared = &skill.summary.declared_name;
    sqlx::query(
        "INSERT INTO skills VALUES ($1, $2, $3, $4, $5, $6) \
         ON CONFLICT (id) DO UPDATE SET declared_name = $4, generation = $5, record = $6",
    )
    .bind(&skill.id)
    .bind(skill.scope.key())
    .bind(&skill.name)
    .bind(declared[..declared.floor_char_boundary(LONGEST_NAME)].replace('\0', ""))
    .bind(generation)
    .bind(serde_json::to_string(skill)?)
    .execute(connection)
    .await?;
    Ok(())
}
