//! Runs a subagent. Its kit is its parent's with things taken away, so it has no right of its own.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use serde_json::json;
use skillpen_agent::{
    Agent, Ending, Message, Model, Outcome, Part, Subagent, TASK, TaskRequest, ToolCall,
};

use super::kit::Kit;
use super::log::Thread;
use super::record::Task;
use super::toolbox::Workbench;
use super::turn::last_words;
use super::{lock, models};
use crate::locate::listed;
use crate::tools::Enabled;
use crate::{Error, ErrorKind};

const MOST_TASKS: usize = 1000;
const AS_A_SUBAGENT: &str = "You work on a task for another assistant, who gets only your last message. Make that a full report.";

/// A task has one runner at a time.
struct Busy<'a>(&'a Mutex<HashSet<String>>, String);

impl Workbench<'_> {
    pub async fn delegate(&self, call: &ToolCall) -> Result<Outcome, Error> {
        let request: TaskRequest = serde_json::from_str(&call.arguments).map_err(|error| {
            Error::invalid(
                format!("the arguments do not fit {TASK}: {error}"),
                "Follow the tool's input schema.",
            )
        })?;
        if request.prompt.trim().is_empty() {
            return Err(Error::invalid("the prompt is empty", "Describe the task."));
        }
        let (busy, subagent) = self.claim(&request, &call.id)?;
        let (id, log, tools) = (&busy.1, &*self.shared.log, &self.kit.tools);
        log.tell(
            id,
            &json!({ "type": "task_started", "call": call.id, "subagent": subagent.name }),
        );
        let details = json!({ "conversation": log.stored.name, "task": id });
        let running = self.run_task(id, subagent, request.prompt);
        let (ending, text) = tools
            .service
            .audited(&tools.who, "conversation.task", &subagent.name, details, running)
            .await
            .map_err(|error| Error {
                hint: format!("{} To go on with it, give task_id {id}.", error.hint),
                ..error
            })?;
        let state = match ending {
            Ending::Answered => "",
            Ending::MaxSteps => "It ran out of steps. ",
            Ending::MaxTokens => "The turn's tokens are spent. ",
            Ending::MaxOutput => "Its message was cut off. ",
            Ending::Refused => "Its model refused. ",
        };
        Ok(Outcome {
            is_error: ending != Ending::Answered,
            ..Outcome::text(format!("{text}\n\n[{state}task_id: {id}]"))
        })
    }

    fn claim(&self, request: &TaskRequest, call: &str) -> Result<(Busy<'_>, &Subagent), Error> {
        let (mut record, subagents) = (lock(&self.shared.log.record), &self.kit.subagents);
        let given = |word: &Option<String>| {
            word.as_deref().map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned)
        };
        let (id, name) = match given(&request.task_id) {
            Some(id) => {
                let unknown = || {
                    Error::new(
                        ErrorKind::NotFound,
                        format!("there is no task `{id}`"),
                        "Leave out task_id to start one.",
                    )
                };
                let name = record.tasks.get(&id).ok_or_else(unknown)?.subagent.clone();
                (id, name)
            }
            None if record.tasks.len() >= MOST_TASKS => {
                return Err(Error::new(
                    ErrorKind::LimitExceeded,
                    format!("a conversation has up to {MOST_TASKS} tasks"),
                    "Do it yourself.",
                ));
            }
            None => (
                format!("task-{}", record.tasks.len() + 1),
                given(&request.subagent).unwrap_or_else(|| Subagent::GENERAL.into()),
            ),
        };
        let subagent = subagents.get(&name).ok_or_else(|| {
            let hint = if subagents.is_empty() {
                "Do it yourself.".into()
            } else {
                format!("The subagents are {}.", listed(subagents.keys()))
            };
            Error::invalid(format!("the subagent `{name}` is not enabled"), hint)
        })?;
        if !lock(&self.shared.busy_tasks).insert(id.clone()) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("`{id}` is running already"),
                "Wait for its result.",
            ));
        }
        let fresh = Task { subagent: name, call: String::new(), announced: Default::default() };
        record.tasks.entry(id.clone()).or_insert(fresh).call = call.to_owned();
        Ok((Busy(&self.shared.busy_tasks, id), subagent))
    }

    async fn run_task(
        &self,
        id: &str,
        subagent: &Subagent,
        prompt: String,
    ) -> Result<(Ending, String), Error> {
        let (shared, log) = (self.shared, &*self.shared.log);
        let (kit, model) = (self.kit.narrowed_to(subagent).await?, self.model_for(id, subagent)?);
        kit.notices.iter().for_each(|notice| log.notice(id, notice));
        // Another model need not know the parent's word for an effort.
        let usual = if Arc::ptr_eq(&model, self.model) {
            self.reasoning_effort
        } else {
            model.reasoning_effort()
        };
        let reasoning_effort = subagent.reasoning_effort.as_deref().or(usual);

        let (thread, briefing) = (Thread { log, task: id }, kit.briefing().await?);
        let mut history = thread.mended_history().await?;
        let before = lock(&log.record)
            .tasks
            .get_mut(id)
            .map(|task| std::mem::replace(&mut task.announced, briefing.announced()));
        let news = briefing.news(&before.unwrap_or_default()).map(Message::Note);
        let opening: Vec<_> =
            news.into_iter().chain([Message::User(vec![Part::Text(prompt)])]).collect();
        log.save(id, &opening).await?;
        history.extend(opening);

        let agent = Agent {
            model: &model,
            reasoning_effort,
            system: &kit.system(Some(&format!("{}\n\n{AS_A_SUBAGENT}", subagent.instructions))),
            active_notes: &briefing.whole(),
            toolbox: &Workbench { shared, kit: &kit, model: &model, reasoning_effort, task: id },
            journal: &thread,
            budget: &shared.budget,
            forced_loads: Vec::new(),
        };
        let ending = agent
            .run(&mut history)
            .await
            .map_err(|failure| models::failed(model.name(), failure))?;
        Ok((ending, last_words(&history)))
    }

    /// Files that were written for other agents name models such as `sonnet`.
    fn model_for(&self, id: &str, subagent: &Subagent) -> Result<Arc<Model>, Error> {
        let (tools, Some(name)) = (&self.kit.tools, subagent.model.as_deref()) else {
            return Ok(self.model.clone());
        };
        if tools.service.model_spec(&tools.who, Some(name)).is_ok() {
            return tools.service.model(&tools.who, Some(name));
        }
        let text = format!(
            "`{}` uses the conversation's model, since the settings have no [models.{name}].",
            subagent.name
        );
        self.shared.log.notice(id, &text);
        Ok(self.model.clone())
    }
}

impl Kit {
    async fn narrowed_to(&self, subagent: &Subagent) -> Result<Self, Error> {
        let mut kit = Self { subagents: Default::default(), notices: Vec::new(), ..self.clone() };
        if let Some(names) = subagent
            .skills
            .as_ref()
            .filter(|names| names.iter().all(|name| name != super::setup::ALL))
        {
            let parents = self.enabled();
            let mut enabled = Enabled {
                invoked: parents.invoked.clone(),
                is_narrowed: true,
                ..Enabled::default()
            };
            kit.skills.clear();
            for name in names {
                match self.tools.service.usable_skill(&self.tools.who, name).await {
                    Ok(skill) if parents.has(&skill.skill_id) && (skill.for_models || parents.invoked.contains(&skill.skill_id)) => {
                        enabled.ids.insert(skill.skill_id.clone());
                        kit.skills.push(skill);
                    }
                    _ => kit.notices.push(format!("`{}` does without the skill `{name}`, which this conversation has not enabled.", subagent.name)),
                }
            }
            kit.hosted.retain(|_, (server, _)| server.skill_id().is_none_or(|id| enabled.has(id)));
            kit.tools.enabled = Some(enabled.into());
            let own = kit.own_specs().await?;
            kit.specs.retain(|spec| {
                kit.hosted.contains_key(&spec.name) || own.iter().any(|own| own.name == spec.name)
            });
        }
        let unknown = subagent
            .unknown_tools(&Vec::from_iter(self.specs.iter().map(|spec| spec.name.as_str())));
        if !unknown.is_empty() {
            kit.notices.push(format!(
                "`{}` names tools that this conversation does not have: {}.",
                subagent.name,
                listed(unknown.iter())
            ));
        }
        kit.specs.retain(|spec| subagent.keeps(&spec.name));
        Ok(kit)
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        lock(self.0).remove(&self.1);
    }
}
