//! The flags that `chat` and `context` share.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use serde_json::{Value, json};
use skillpen_catalogue::SkillQuery;
use skillpen_chat::Change;
use skillpen_policy::{Error, ErrorKind, Principal};
use skillpen_service::Service;
use skillpen_store::Role;

use crate::commands::mcp::{existing, workspace_folder};
use crate::commands::skills::all_pages;
use crate::context::Context;

#[derive(Args)]
pub struct Choices {
    /// Go on with this conversation, or start one of this name
    #[arg(long, short, value_name = "NAME")]
    pub(super) conversation: Option<String>,
    /// An agent of the settings
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// A model of the settings, or a provider's, such as claude-sonnet-5-6 or ollama/qwen3
    #[arg(long, short, value_name = "NAME")]
    model: Option<String>,
    /// How hard the model thinks, in its provider's words: low, medium, high
    #[arg(long, value_name = "LEVEL")]
    reasoning_effort: Option<String>,
    /// The system prompt
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// Enable a stored skill, '*' for all, or those in a folder or a zip
    #[arg(long, short, value_name = "NAME")]
    skill: Vec<String>,
    /// Use only this MCP server, and others that are named
    #[arg(long, value_name = "NAME")]
    server: Vec<String>,
    /// Read subagents from this folder too
    #[arg(long, value_name = "DIR")]
    subagents: Vec<PathBuf>,
    /// Offer only these sets of tools, such as skills,files, or none
    #[arg(long, value_name = "SETS", value_delimiter = ',')]
    tools: Vec<String>,
    /// Let the model run commands of its own in the sandbox
    #[arg(long)]
    shell: bool,
    /// Work in this session, in place of the conversation's own
    #[arg(long, value_name = "NAME", conflicts_with = "workspace")]
    session: Option<String>,
    /// Let the tools and scripts read and change this folder
    #[arg(long, value_name = "DIR")]
    pub(super) workspace: Option<PathBuf>,
    /// The most requests to the model in one turn
    #[arg(long, value_name = "COUNT")]
    max_steps: Option<u32>,
    /// The most tokens in one turn
    #[arg(long, value_name = "COUNT")]
    max_tokens: Option<u64>,
}

impl Choices {
    pub(super) fn service(&self, context: &Context) -> Result<Arc<Service>, Error> {
        let mut settings = context.settings()?;
        let config = &mut settings.service;
        config.catalogue.skills_folder =
            match self.skill.iter().filter(|skill| is_a_path(skill)).collect::<Vec<_>>()[..] {
                [] => None,
                [path] => Some(existing("--skill", path.as_ref())?),
                _ => {
                    return Err(Error::invalid(
                        "only one --skill can be a path",
                        "Give a folder that holds them all, or store them with `skillpen add`.",
                    ));
                }
            };
        config.policy.workspace_folder =
            self.workspace.as_deref().map(|it| workspace_folder(it, config)).transpose()?;
        for folder in &self.subagents {
            let folder = existing("--subagents", folder)?;
            if !folder.is_dir() {
                let hint = "Give the folder that holds the Markdown files.";
                return Err(Error::invalid("--subagents is not a folder", hint));
            }
            config.chat.subagent_folders.push(folder);
        }
        if self.shell {
            config.policy.access.shell.get_or_insert(Role::Admin);
        }
        // Whoever gives these flags is the operator.
        config.policy.limits.turn_steps = self.max_steps.unwrap_or(config.policy.limits.turn_steps);
        config.policy.limits.turn_tokens =
            self.max_tokens.unwrap_or(config.policy.limits.turn_tokens);
        Ok(context.long_lived_service(settings))
    }

    /// Returns the conversation's name, and whether it is new.
    pub(super) async fn open(
        &self,
        service: &Service,
        who: &Principal,
    ) -> Result<(String, bool), Error> {
        let mut change = self.change(service, who).await?;
        if let Some(name) = &self.conversation {
            match service.chat.conversation(who, name).await {
                Ok(_) if change.0.is_empty() => return Ok((name.clone(), false)),
                Ok(_) => {
                    let changed = service.chat.change_conversation(who, name, change).await?;
                    return Ok((changed.name, false));
                }
                Err(error) if error.kind == ErrorKind::NotFound => {
                    change.0.insert("name".into(), json!(name))
                }
                Err(error) => return Err(error),
            };
        }
        Ok((service.chat.create_conversation(who, change).await?.name, true))
    }

    pub(super) async fn change(&self, service: &Service, who: &Principal) -> Result<Change, Error> {
        let list = |names: &[String]| {
            let named = names.iter().filter(|name| !["", "none"].contains(&name.as_str()));
            (!names.is_empty()).then(|| named.cloned().collect::<Vec<_>>())
        };
        let mut skills = Vec::new();
        for given in &self.skill {
            skills.extend(if is_a_path(given) {
                skills_in_folder(service, who, given).await?
            } else {
                vec![given.clone()]
            });
        }
        let fields = json!({
            "agent": self.agent, "model": self.model, "reasoning_effort": self.reasoning_effort, "instructions": self.instructions,
            "add_skills": list(&skills), "servers": list(&self.server), "tools": list(&self.tools), "session": self.session,
            "max_steps": self.max_steps, "max_tokens": self.max_tokens,
        });
        let given =
            fields.as_object().into_iter().flatten().filter(|(_, value)| **value != Value::Null);
        Ok(Change(given.map(|(key, value)| (key.clone(), value.clone())).collect()))
    }
}

fn is_a_path(given: &str) -> bool {
    given.contains('/')
        || [".", ".."].contains(&given)
        || given.ends_with(".zip")
        || Path::new(given).join("SKILL.md").exists()
}

async fn skills_in_folder(
    service: &Service,
    who: &Principal,
    given: &str,
) -> Result<Vec<String>, Error> {
    let query = SkillQuery { limit: Some(1000), ..SkillQuery::default() };
    let mut skills = all_pages(service, who, query).await?;
    skills.retain(|skill| skill.scope == "folder");
    if skills.is_empty() {
        let message = format!("{given} holds no skill that loads");
        let hint = format!("See why with: skillpen check {given}");
        return Err(Error::new(ErrorKind::SkillNotFound, message, hint));
    }
    Ok(skills.into_iter().map(|skill| skill.name).collect())
}
