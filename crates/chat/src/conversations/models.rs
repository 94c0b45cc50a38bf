//! Finds a model by its name in the settings.

use std::sync::Arc;
use std::time::Duration;

use skillpen_agent::{Budget, Message, Model, ModelSpec, Part, Request, TurnError, digest};
use skillpen_policy::{Error, ErrorKind, Principal, Via, listed};
use tokio_util::sync::CancellationToken;

use super::DEFAULT;
use super::record::Record;
use crate::Chat;

const PROBE_FRESH_FOR: Duration = Duration::from_hours(7 * 24);

impl Chat {
    /// Only the command line may name one that the settings lack, since the keys are the operator's.
    pub(super) fn model_spec(
        &self,
        who: &Principal,
        name: Option<&str>,
    ) -> Result<(String, ModelSpec), Error> {
        let models = &self.settings.models;
        let sole = models.keys().next().filter(|_| models.len() == 1);
        let key = name.or(sole.map(String::as_str)).unwrap_or(DEFAULT);
        let by_own_name = || models.iter().find(|(_, spec)| spec.name() == key);
        match (models.get_key_value(key).or_else(by_own_name), name) {
            (Some((key, spec)), _) => Ok((key.clone(), spec.clone())),
            (None, Some(name)) if who.via == Via::Cli && !name.trim().is_empty() => {
                Ok((name.to_owned(), ModelSpec::from_environment(name.trim())))
            }
            (None, _) if models.is_empty() => Err(Error::invalid(
                "no model is set up",
                "Start skillpen with --model NAME and the provider's key, such as ANTHROPIC_API_KEY or OPENAI_API_KEY, or add [models.default] to the settings.",
            )),
            (None, _) => Err(Error::invalid(
                format!("there is no model called `{key}`"),
                format!("Choose one of {}.", listed(models.keys())),
            )),
        }
    }

    pub(super) fn model(&self, who: &Principal, name: Option<&str>) -> Result<Arc<Model>, Error> {
        let (key, spec) = self.model_spec(who, name)?;
        let mut models = self.models.lock();
        if let Some(model) = models.get(&key) {
            return Ok(model.clone());
        }
        let own_name = spec.name().to_owned();
        let model = Model::new(spec).map_err(|error| failed(&own_name, error.into()))?;
        Ok(models.entry(key).or_insert(model.into()).clone())
    }

    /// Whether the conversation has a model, with its key. The provider is not asked.
    /// Returns a notice if the provider is a guess.
    pub async fn check_model(
        &self,
        who: &Principal,
        conversation: &str,
    ) -> Result<Option<String>, Error> {
        let record = Record::of(&self.find_conversation(who, conversation).await?)?;
        let name = self.setup_of(&record)?.model;
        self.model(who, name.as_deref())?;
        let (key, _) = self.model_spec(who, name.as_deref())?;
        Ok(ModelSpec::guess_notice(key.trim()).filter(|_| !self.settings.models.contains_key(&key)))
    }

    pub fn has_default_model(&self, who: &Principal) -> bool {
        self.model_spec(who, None).is_ok()
    }

    /// Asks the default model once, without tools, on the caller's quota. Returns its name and its answer.
    pub async fn ask_model(
        &self,
        who: &Principal,
        system: &str,
        text: String,
    ) -> Result<(String, String), Error> {
        let (model, messages) = (self.model(who, None)?, [Message::User(vec![Part::Text(text)])]);
        let daily = self.policy.daily_tokens(who).await?;
        let budget = Budget::new(1, u64::MAX).within(daily.used, daily.most);
        let (policy, who, system) = (self.policy.clone(), who.clone(), system.to_owned());
        let cancel = CancellationToken::new();
        let _cancel_on_drop = cancel.clone().drop_guard();
        // In a task of its own, so that the request is counted if the caller leaves.
        let asking = tokio::spawn(async move {
            let request = Request { system: &system, messages: &messages, ..Request::default() };
            let reply = cancel.run_until_cancelled(model.ask(&request, &budget, &drop)).await;
            policy.count_model_tokens(&who, budget.charged()).await?;
            let reply =
                reply.ok_or_else(|| Error::busy("the request was cancelled", "Try again."))?;
            let reply = reply.map_err(|error| failed(model.name(), error.into()))?;
            Ok((model.name().to_owned(), reply.said.text))
        });
        asking.await.map_err(Error::internal)?
    }

    /// A probe that fails says no for now, and is not kept.
    pub(super) async fn can_be_forced(
        &self,
        model: &Model,
        effort: Option<&str>,
        budget: &Budget,
    ) -> bool {
        let (key, Ok(store)) = (digest(&(model.identity(), effort)), self.policy.store().await)
        else {
            return false;
        };
        if let Ok(Some(known)) = store.probe(&key, PROBE_FRESH_FOR).await {
            return known;
        }
        let Some(honours) = model.honours_tool_choice(effort, budget).await else { return false };
        let _ = store.put_probe(&key, honours).await;
        honours
    }
}

pub(super) fn failed(model: &str, failure: TurnError) -> Error {
    match failure {
        TurnError::Model(error) => {
            let hint = error.hint().to_owned();
            Error::caused(ErrorKind::ModelUnavailable, error, hint)
                .context(format!("the model `{model}` failed"))
        }
        TurnError::Journal(_) => Error::internal(failure),
    }
}
