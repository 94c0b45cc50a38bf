//! Runs a subagent. Its tools are its parent's with things taken away, so it has no right of its own.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use skillpen_agent::{
    Agent, Ending, Message, Model, Outcome, Part, Subagent, TASK, TaskRequest, ToolCall,
};
use skillpen_gateway::parse_arguments;
use skillpen_policy::{Error, listed};

use super::executor::ToolExecutor;
use super::log::Thread;
use super::models;
use super::record::Task;
use super::run::last_answer;
use super::tool_search::Offer;
use super::turn_tools::TurnTools;
use crate::tools::Enabled;

const MOST_TASKS: usize = 1000;
const AS_A_SUBAGENT: &str = "You work on a task for another assistant, who gets only your last message. Make that a full report.";

/// A task has one runner at a time.
struct Busy<'a>(&'a Mutex<HashSet<String>>, String);

impl ToolExecutor<'_> {
    pub async fn delegate(&self, call: &ToolCall) -> Result<Outcome, Error> {
        let request: TaskRequest = parse_arguments(TASK, &call.arguments)?;
        if request.prompt.trim().is_empty() {
            return Err(Error::invalid("the prompt is empty", "Describe the task."));
        }
        let (busy, subagent) = self.claim(&request, &call.id)?;
        let (id, log, tools) = (&busy.1, &*self.shared.log, &self.turn_tools.tools);
        let event = json!({ "type": "task_started", "call": call.id, "subagent": subagent.name });
        log.tell(id, &event);
        let details = json!({ "conversation": log.stored.name, "task": id });
        let running = self.run_task(id, subagent, request.prompt);
        let running =
            tools.policy.audited(&tools.who, "conversation.task", &subagent.name, details, running);
        let (ending, text) = running.await.map_err(|error| Error {
            hint: error.hint.and(&format!("To go on with it, give task_id {id}.")),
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
        let (mut record, subagents) = (self.shared.log.record.lock(), &self.turn_tools.subagents);
        let given = |word: &Option<String>| {
            word.as_deref().map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned)
        };
        let (id, name) = match given(&request.task_id) {
            Some(id) => {
                let Some(task) = record.tasks.get(&id).filter(|task| !task.is_removed) else {
                    let hint = "Leave out task_id to start one.";
                    return Err(Error::not_found(format!("there is no task `{id}`"), hint));
                };
                (id, task.subagent.clone())
            }
            None if record.tasks.len() >= MOST_TASKS => {
                return Err(Error::too_much(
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
        if !self.shared.busy_tasks.lock().insert(id.clone()) {
            return Err(Error::conflict(
                format!("`{id}` is running already"),
                "Wait for its result.",
            ));
        }
        let turn = record.turns;
        let fresh = Task { subagent: name, first_turn: turn, ..Task::default() };
        let task = record.tasks.entry(id.clone()).or_insert(fresh);
        (task.call, task.last_turn) = (call.to_owned(), turn);
        Ok((Busy(&self.shared.busy_tasks, id), subagent))
    }

    async fn run_task(
        &self,
        id: &str,
        subagent: &Subagent,
        text: String,
    ) -> Result<(Ending, String), Error> {
        let (shared, log) = (self.shared, &*self.shared.log);
        let (turn_tools, model) =
            (self.turn_tools.narrowed_to(subagent).await?, self.model_for(id, subagent)?);
        turn_tools.notices.iter().for_each(|notice| log.notice(id, notice));
        if !Arc::ptr_eq(&model, self.model)
            && let Some(notice) = model.learn_window().await
        {
            log.notice(id, &notice);
        }
        // Another model need not know the parent's word for an effort.
        let usual = if Arc::ptr_eq(&model, self.model) {
            self.reasoning_effort
        } else {
            model.reasoning_effort()
        };
        let reasoning_effort = subagent.reasoning_effort.as_deref().or(usual);

        let (thread, prompt) = (Thread { log, task: id }, turn_tools.prompt().await?);
        let mut history = thread.repaired_history().await?;
        let announce = |task: &mut Task| std::mem::replace(&mut task.announced, prompt.announced());
        let before = log.record.lock().tasks.get_mut(id).map(announce);
        let update = prompt.update(&before.unwrap_or_default()).map(Message::Note);
        let opening: Vec<_> =
            update.into_iter().chain([Message::User(vec![Part::Text(text)])]).collect();
        log.save(id, &opening).await?;
        history.extend(opening);

        let instructions = format!("{}\n\n{AS_A_SUBAGENT}", subagent.instructions);
        let (turn_tools, model) = (&turn_tools, &model);
        let agent = Agent {
            model,
            reasoning_effort,
            system: &turn_tools.system(Some(&instructions)),
            active_notes: &prompt.whole(),
            toolbox: &Offer::new(ToolExecutor {
                shared,
                turn_tools,
                model,
                reasoning_effort,
                task: id,
            }),
            journal: &thread,
            budget: &shared.budget,
            forced_loads: Vec::new(),
        };
        let ending = agent.run(&mut history).await;
        let ending = ending.map_err(|failure| models::failed(model.name(), failure))?;
        Ok((ending, last_answer(&history)))
    }

    /// Files that were written for other agents name models such as `sonnet`.
    fn model_for(&self, id: &str, subagent: &Subagent) -> Result<Arc<Model>, Error> {
        let (tools, Some(name)) = (&self.turn_tools.tools, subagent.model.as_deref()) else {
            return Ok(self.model.clone());
        };
        if self.turn_tools.chat.model_spec(&tools.who, Some(name)).is_ok() {
            return self.turn_tools.chat.model(&tools.who, Some(name));
        }
        let text = format!(
            "`{}` uses the conversation's model, since the settings have no [models.{name}].",
            subagent.name
        );
        self.shared.log.notice(id, &text);
        Ok(self.model.clone())
    }
}

impl TurnTools {
    async fn narrowed_to(&self, subagent: &Subagent) -> Result<Self, Error> {
        let mut turn_tools =
            Self { subagents: Default::default(), notices: Vec::new(), ..self.clone() };
        if let Some(names) = &subagent.skills
            && names.iter().all(|name| name != super::setup::ALL)
        {
            let parents = self.enabled();
            let mut enabled = Enabled {
                invoked: parents.invoked.clone(),
                is_narrowed: true,
                ..Enabled::default()
            };
            turn_tools.skills.clear();
            for name in names {
                match self.chat.usable_skill(&self.tools.who, name).await {
                    Ok(skill) if parents.has(&skill.skill_id) && (skill.for_models || parents.invoked.contains(&skill.skill_id)) => {
                        enabled.ids.insert(skill.skill_id.clone());
                        turn_tools.skills.push(skill);
                    }
                    _ => turn_tools.notices.push(format!("`{}` does without the skill `{name}`, which this conversation has not enabled.", subagent.name)),
                }
            }
            turn_tools
                .of_servers
                .retain(|_, (server, _)| server.skill_id().is_none_or(|id| enabled.has(id)));
            turn_tools.tools.enabled = Some(enabled.into());
            let own = turn_tools.own_specs().await?;
            turn_tools.specs.retain(|spec| {
                turn_tools.of_servers.contains_key(&spec.name)
                    || own.iter().any(|own| own.name == spec.name)
            });
        }
        let offered: Vec<_> = self.specs.iter().map(|spec| spec.name.as_str()).collect();
        let unknown = subagent.unknown_tools(&offered);
        if !unknown.is_empty() {
            turn_tools.notices.push(format!(
                "`{}` names tools that this conversation does not have: {}.",
                subagent.name,
                listed(unknown.iter())
            ));
        }
        turn_tools.specs.retain(|spec| subagent.keeps(&spec.name));
        Ok(turn_tools)
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}
