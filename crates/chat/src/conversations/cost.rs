//! What each part of a setup adds to every request.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use skillpen_agent::{TASK, tokens_in};
use skillpen_catalogue::SkillQuery;
use skillpen_policy::{Ability, Error, Principal};
use utoipa::ToSchema;

use super::Change;
use super::log::read_history;
use super::prompt::skill_item;
use super::record::Record;
use super::turn_tools::TurnTools;
use crate::Chat;

/// Estimates, since each provider has a tokenizer of its own.
#[derive(Debug, Serialize, ToSchema)]
pub struct CostReport {
    pub items: Vec<Cost>,
    /// Of the items that are enabled.
    pub total_tokens: u64,
    /// A conversation's messages so far, with the notes that announce skills, subagents and files.
    pub history_tokens: u64,
    pub notices: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Cost {
    /// `prompt`, `tools`, `server`, `skill`, `subagent` or `workspace`.
    pub kind: &'static str,
    pub name: String,
    pub tokens: u64,
    pub tools: usize,
    /// For a skill that is not, `tokens` is what its line would cost.
    pub enabled: bool,
}

impl Chat {
    /// For a conversation or a new one, as it would be after `change`. No model is asked.
    pub async fn context_cost(
        self: &Arc<Self>,
        who: &Principal,
        conversation: Option<&str>,
        change: Change,
    ) -> Result<CostReport, Error> {
        self.policy.require_own(who, Ability::Chat)?;
        let (mut record, mut history_tokens) =
            (Record { session: "chat-".into(), ..Record::default() }, 0);
        if let Some(name) = conversation {
            let stored = self.settled_conversation(who, name).await?;
            let history = read_history(self.policy.store().await?, &stored.id, "").await?;
            history_tokens = history.iter().map(|message| message.tokens()).sum();
            record = Record::of(&stored)?;
        }
        let record = self.changed(who, conversation.unwrap_or_default(), record, change).await?;
        let setup = self.setup_of(&record)?;
        let turn_tools = self.turn_tools(who, &record, &setup).await?;

        let mut costs: BTreeMap<(&'static str, String), (u64, usize)> = BTreeMap::new();
        let system = turn_tools.system(setup.instructions.as_deref());
        costs.insert(("prompt", "system".into()), (tokens_in(&system), 0));
        let declarers = turn_tools.tools.declarers().await?;
        for tool in &turn_tools.specs {
            let owner = declarers.get(&tool.name).map_or_else(
                || owner_of(&turn_tools, &tool.name),
                |skill| ("skill", skill.clone()),
            );
            let cost = costs.entry(owner).or_default();
            *cost = (cost.0 + tool.tokens(), cost.1 + 1);
        }
        for item in turn_tools.prompt().await?.0 {
            let key = match item.kind {
                "date" => ("prompt", "system".into()),
                "listing" => ("workspace", "listing".into()),
                "file" => ("workspace", item.name),
                kind => (kind, item.name),
            };
            costs.entry(key).or_default().0 += tokens_in(&item.text);
        }
        let costs = costs.into_iter().map(|((kind, name), (tokens, tools))| Cost {
            kind,
            name,
            tokens,
            tools,
            enabled: true,
        });
        let mut items: Vec<_> = costs.collect();
        items.sort_by_key(|cost| std::cmp::Reverse(cost.tokens));
        let total_tokens = items.iter().map(|cost| cost.tokens).sum();

        let (enabled, query) =
            (turn_tools.enabled(), SkillQuery { for_models: true, ..SkillQuery::default() });
        let skills = self.catalogue.list_skills(who, &query).await?.skills;
        let others = skills.into_iter().filter(|skill| !enabled.has(&skill.skill_id));
        items.extend(others.map(|skill| Cost {
            kind: "skill",
            tokens: tokens_in(&skill_item(&skill).text),
            name: skill.name,
            tools: 0,
            enabled: false,
        }));
        Ok(CostReport { items, total_tokens, history_tokens, notices: turn_tools.notices })
    }
}

fn owner_of(turn_tools: &TurnTools, tool: &str) -> (&'static str, String) {
    let set = match tool {
        _ if let Some((server, _)) = turn_tools.of_servers.get(tool) => {
            return ("server", server.name().to_owned());
        }
        TASK => "subagents",
        "bash" => "shell",
        "skill_save" => "authoring",
        _ if tool.starts_with("skill") => "skills",
        _ => "files",
    };
    ("tools", set.to_owned())
}
