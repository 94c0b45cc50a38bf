//! Puts a question to the user in the middle of a turn. The answer comes by a way that no model can write to.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillpen_policy::{Ability, Error, Principal};
use tokio::sync::oneshot;
use utoipa::ToSchema;

use super::executor::ToolExecutor;
use super::log::Log;
use crate::Chat;

const TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Question {
    /// What its answer is sent to.
    pub question: String,
    /// `install`, or a server's `form` or `url`.
    pub kind: String,
    pub server: Option<String>,
    pub message: String,
    /// Of a form, in JSON Schema.
    pub schema: Option<Value>,
    pub url: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Response {
    Accept {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[schema(value_type = Option<Object>)]
        content: Option<serde_json::Map<String, Value>>,
    },
    Decline,
    Cancel,
}

pub(super) struct Pending {
    pub question: Question,
    answer: oneshot::Sender<Response>,
}

/// Withdraws the question when its call is dropped.
struct Asked<'a>(&'a Log, String);

impl ToolExecutor<'_> {
    pub async fn ask(&self, mut question: Question) -> Response {
        let (log, task) = (&*self.shared.log, self.task);
        if !self.shared.is_attended {
            log.notice(task, &format!("Nobody was there to answer this: {}", question.message));
            return Response::Cancel;
        }
        question.question = uuid::Uuid::new_v4().simple().to_string();
        let ((answer, answered), asked) =
            (oneshot::channel(), Asked(log, question.question.clone()));
        let mut event = json!(question);
        event["type"] = "question".into();
        log.questions.lock().insert(asked.1.clone(), Pending { question, answer });
        log.tell(task, &event);
        let answered = tokio::time::timeout(TIMEOUT, answered).await;
        let response = answered.ok().and_then(Result::ok).unwrap_or(Response::Cancel);
        // What was typed into a form is for the server alone.
        log.tell(task, &json!({ "type": "answered", "question": asked.1, "action": json!(response)["action"] }));
        response
    }
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        self.0.questions.lock().remove(&self.1);
    }
}

impl Chat {
    pub async fn answer_question(
        &self,
        who: &Principal,
        name: &str,
        id: &str,
        response: Response,
    ) -> Result<(), Error> {
        let details = json!({ "action": json!(response)["action"] });
        let answering = async {
            self.policy.require_own(who, Ability::Chat)?;
            let log = self.live(&self.find_conversation(who, name).await?.id);
            let pending = log.and_then(|log| log.questions.lock().remove(id));
            pending.and_then(|pending| pending.answer.send(response).ok()).ok_or_else(|| {
                Error::not_found(
                    "that question is not open",
                    "The conversation's `questions` are those that are.",
                )
            })
        };
        self.policy.audited(who, "conversation.answer", name, details, answering).await
    }
}
