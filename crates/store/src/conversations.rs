//! Conversations, their histories and their events. The records are JSON that the store does not read.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::{Any, AssertSqlSafe, Transaction};

use crate::database::{now, time};
use crate::{KeptFile, Result, Store, TurnSpan, turns};

const MOST_SEARCHED_WORDS: usize = 8;

#[derive(Debug, Clone)]
pub struct StoredConversation {
    pub id: String,
    pub name: String,
    pub created_at: Timestamp,
    pub used_at: Timestamp,
    pub bytes: u64,
    pub last_event: u64,
    pub record: String,
}

/// Written whole or not at all, by whoever has the conversation's [`crate::Hold`].
#[derive(Default)]
pub struct Addition {
    pub record: Option<String>,
    /// Whose history the messages are for.
    pub task: String,
    pub messages: Vec<String>,
    pub replaces_history: bool,
    /// With the id of the last.
    pub events: Option<(u64, String)>,
    /// Texts to find it by, each with its turn.
    pub words: Vec<(u32, String)>,
    pub files: Vec<(u32, KeptFile)>,
    pub removed_turns: Vec<TurnSpan>,
    /// Whose daily count of model tokens grows, and by how many.
    pub model_tokens: Option<(String, u64)>,
}

type Row = (String, String, i64, i64, i64, i64, String);

impl Store {
    /// Whether it was made. It is not if the name is taken.
    pub async fn create_conversation(
        &self,
        owner: &str,
        name: &str,
        (record, words): (&str, &str),
    ) -> Result<bool> {
        let id = uuid::Uuid::now_v7().to_string();
        let mut transaction = self.write(&id).await?;
        let query = sqlx::query(
            "INSERT INTO conversations VALUES ($1, $2, $3, $4, $4, 0, 0, $5) ON CONFLICT DO NOTHING",
        );
        let query = query.bind(&id).bind(owner).bind(name).bind(now()).bind(record);
        if query.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(false);
        }
        turns::add_words(&mut transaction, &id, 0, words).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn conversation(
        &self,
        owner: &str,
        name: &str,
    ) -> Result<Option<StoredConversation>> {
        let query = sqlx::query_as(
            "SELECT id, name, created_at, used_at, bytes, last_event, record FROM conversations WHERE owner = $1 AND name = $2",
        );
        Ok(query.bind(owner).bind(name).fetch_optional(&self.database.pool).await?.map(from_row))
    }

    /// Those that hold each of the words, the last used first, and how many of them there are.
    pub async fn conversations(
        &self,
        owner: &str,
        words: &str,
        (skip, most): (u32, u32),
    ) -> Result<(Vec<StoredConversation>, u64)> {
        let escaped =
            turns::searchable(words).replace('!', "!!").replace('%', "!%").replace('_', "!_");
        let patterns =
            escaped.split_whitespace().take(MOST_SEARCHED_WORDS).map(|word| format!("%{word}%"));
        let values: Vec<_> = [owner.to_owned()].into_iter().chain(patterns).collect();
        let tests = (2..=values.len()).map(|place| {
            format!(" AND EXISTS (SELECT 1 FROM conversation_words WHERE conversation = id AND words LIKE ${place} ESCAPE '!')")
        });
        let source = format!("FROM conversations WHERE owner = $1{}", tests.collect::<String>());
        let page = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT id, name, created_at, used_at, bytes, last_event, record {source} \
             ORDER BY used_at DESC, id DESC LIMIT {most} OFFSET {skip}"
        )));
        let rows = values
            .iter()
            .fold(page, |query, value| query.bind(value))
            .fetch_all(&self.database.pool)
            .await?;
        let count =
            sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!("SELECT COUNT(*) {source}")));
        let total = values
            .iter()
            .fold(count, |query, value| query.bind(value))
            .fetch_one(&self.database.pool)
            .await?;
        Ok((rows.into_iter().map(from_row).collect(), total as u64))
    }

    pub async fn count_conversations(&self, owner: &str) -> Result<u64> {
        let query =
            sqlx::query_scalar::<_, i64>("SELECT COUNT(*) FROM conversations WHERE owner = $1");
        Ok(query.bind(owner).fetch_one(&self.database.pool).await? as u64)
    }

    pub async fn history(&self, conversation: &str, task: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT record FROM conversation_messages WHERE conversation = $1 AND task = $2 ORDER BY number",
        );
        Ok(query.bind(conversation).bind(task).fetch_all(&self.database.pool).await?)
    }

    /// The next few runs of events that reach past `after`.
    pub async fn events(&self, conversation: &str, after: u64) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT lines FROM conversation_events WHERE conversation = $1 AND last > $2 ORDER BY last LIMIT 32",
        );
        let after = i64::try_from(after).unwrap_or(i64::MAX);
        Ok(query.bind(conversation).bind(after).fetch_all(&self.database.pool).await?)
    }

    pub async fn add_to_conversation(&self, id: &str, addition: &Addition) -> Result<()> {
        let Addition {
            record,
            task,
            messages,
            replaces_history,
            events,
            words,
            files,
            removed_turns,
            model_tokens,
        } = addition;
        let mut transaction = self.write(id).await?;
        for span in removed_turns {
            turns::remove(&mut transaction, id, span).await?;
        }
        for (turn, text) in words {
            turns::add_words(&mut transaction, id, *turn, text).await?;
        }
        for (turn, file) in files {
            turns::keep_file(&mut transaction, id, *turn, file).await?;
        }
        if *replaces_history {
            let deletion = sqlx::query(
                "DELETE FROM conversation_messages WHERE conversation = $1 AND task = $2",
            );
            deletion.bind(id).bind(task).execute(&mut *transaction).await?;
        }
        for message in messages {
            let insertion = sqlx::query(
                "INSERT INTO conversation_messages SELECT $1, $2, COALESCE(MAX(number), 0) + 1, $3 \
                 FROM conversation_messages WHERE conversation = $1 AND task = $2",
            );
            insertion.bind(id).bind(task).bind(message).execute(&mut *transaction).await?;
        }
        if let Some((owner, tokens)) = model_tokens {
            crate::usage::add_model_tokens(&mut *transaction, owner, *tokens).await?;
        }
        if let Some((last, lines)) = events {
            let insertion = sqlx::query("INSERT INTO conversation_events VALUES ($1, $2, $3)");
            insertion.bind(id).bind(*last as i64).bind(lines).execute(&mut *transaction).await?;
        }
        let added = messages.iter().chain(events.iter().map(|(_, lines)| lines));
        let mut bytes = added.map(String::len).sum::<usize>() as i64;
        if *replaces_history {
            let measuring = sqlx::query_scalar(
                "SELECT CAST((SELECT COALESCE(SUM(OCTET_LENGTH(record)), 0) FROM conversation_messages WHERE conversation = $1) \
                 + (SELECT COALESCE(SUM(OCTET_LENGTH(lines)), 0) FROM conversation_events WHERE conversation = $1) \
                 - bytes AS BIGINT) FROM conversations WHERE id = $1",
            );
            bytes = measuring.bind(id).fetch_optional(&mut *transaction).await?.unwrap_or(0);
        }
        sqlx::query(
            "UPDATE conversations SET used_at = $2, bytes = bytes + $3, \
             last_event = COALESCE($4, last_event), record = COALESCE($5, record) WHERE id = $1",
        )
        .bind(id)
        .bind(now())
        .bind(bytes)
        .bind(events.as_ref().map(|(last, _)| *last as i64))
        .bind(record)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    pub async fn delete_conversation(&self, id: &str) -> Result<()> {
        let mut transaction = self.write(id).await?;
        delete(&mut transaction, id).await?;
        self.note_deletion();
        Ok(transaction.commit().await?)
    }

    pub async fn forget_conversations(&self, unused_for: Duration) -> Result<()> {
        let mut transaction = self.write("conversations").await?;
        let unused =
            sqlx::query_scalar::<_, String>("SELECT id FROM conversations WHERE used_at < $1");
        let oldest = now().saturating_sub(unused_for.as_millis() as i64);
        for id in unused.bind(oldest).fetch_all(&mut *transaction).await? {
            delete(&mut transaction, &id).await?;
        }
        Ok(transaction.commit().await?)
    }
}

async fn delete(transaction: &mut Transaction<'static, Any>, id: &str) -> Result<()> {
    for statement in [
        "DELETE FROM conversations WHERE id = $1",
        "DELETE FROM conversation_messages WHERE conversation = $1",
        "DELETE FROM conversation_events WHERE conversation = $1",
        "DELETE FROM conversation_words WHERE conversation = $1",
        "DELETE FROM conversation_files WHERE conversation = $1",
    ] {
        sqlx::query(statement).bind(id).execute(&mut **transaction).await?;
    }
    Ok(())
}

fn from_row((id, name, created_at, used_at, bytes, last_event, record): Row) -> StoredConversation {
    let (created_at, used_at) = (time(created_at), time(used_at));
    StoredConversation {
        id,
        name,
        created_at,
        used_at,
        bytes: bytes as u64,
        last_event: last_event as u64,
        record,
    }
}
