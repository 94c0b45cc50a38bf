//! What each part of a setup adds to every request.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use skillpen_agent::{TASK, tokens_in};
use utoipa::ToSchema;

use super::Change;
use super::briefing::skill_item;
use super::kit::Kit;
use super::log::read_history;
use super::record::Record;
use crate::{Ability, Error, Principal, Service, SkillQuery};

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

impl Service {
    /// For a conversation or a new one, as it would be after `change`. No model is asked.
    pub async fn context_cost(
        self: &Arc<Self>,
        who: &Principal,
        conversation: Option<&str>,
        change: Change,
    ) -> Result<CostReport, Error> {
        self.require_own(who, Ability::Chat)?;
        let (mut record, mut history_tokens) =
            (Record { session: "chat-".into(), ..Record::default() }, 0);
        if let Some(name) = conversation {
            let stored = self.settled_conversation(who, name).await?;
            history_tokens = read_history(self.store().await?, &stored.id, "")
                .await?
                .iter()
                .map(|message| message.tokens())
                .sum();
            record = Record::of(&stored)?;
        }
        let record = self.changed(who, conversation.unwrap_or_default(), record, change).await?;
        let setup = self.setup_of(&record)?;
        let kit = self.kit(who, &record, &setup).await?;

        let mut costs: BTreeMap<(&'static str, String), (u64, usize)> = BTreeMap::new();
        costs.insert(
            ("prompt", "system".into()),
            (tokens_in(&kit.system(setup.instructions.as_deref())), 0),
        );
        let declarers = kit.tools.declarers().await?;
        for tool in &kit.specs {
            let owner = declarers
                .get(&tool.name)
                .map_or_else(|| owner_of(&kit, &tool.name), |skill| ("skill", skill.clone()));
            let cost = costs.entry(owner).or_default();
            *cost = (cost.0 + tool.tokens(), cost.1 + 1);
        }
        for item in kit.briefing().await?.0 {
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
            (kit.enabled(), SkillQuery { for_models: true, ..SkillQuery::default() });
        let others = self
            .list_skills(who, &query)
            .await?
            .skills
            .into_iter()
            .filter(|skill| !enabled.has(&skill.skill_id));
        items.extend(others.map(|skill| Cost {
            kind: "skill",
            tokens: tokens_in(&skill_item(&skill).text),
            name: skill.name,
            tools: 0,
            enabled: false,
        }));
        Ok(CostReport { items, total_tokens, history_tokens, notices: kit.notices })
    }
}

fn owner_of(kit: &Kit, tool: &str) -> (&'static str, String) {
    let set = match tool {
        _ if let Some((server, _)) = kit.hosted.get(tool) => {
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
