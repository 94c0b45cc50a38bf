//! Gathers what a model has for one turn: its skills, tools, servers and subagents.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use skillpen_agent::{Subagent, ToolSpec, digest, task_tool};
use skillpen_mcp::Object;

use super::record::Record;
use super::setup::{ALL, Setup, is_chosen, named};
use crate::servers::Server;
use crate::tools::{Enabled, ToolSet, Tools};
use crate::{Ability, DEFAULT_SESSION, Error, ErrorKind, Principal, Service, SkillInfo, Via};

/// For an optional server. It goes on starting meanwhile.
const SERVER_PATIENCE: Duration = Duration::from_secs(15);
const LONGEST_NAME: usize = 64;

#[derive(Clone)]
pub(super) struct Kit {
    pub tools: Tools,
    pub specs: Vec<ToolSpec>,
    /// Those that are enabled by name.
    pub skills: Vec<SkillInfo>,
    /// By the name that the model calls a tool: its server, and its name at the gateway.
    pub hosted: BTreeMap<String, (Arc<Server>, String)>,
    pub subagents: BTreeMap<String, Subagent>,
    /// What was left out, and why.
    pub notices: Vec<String>,
    /// The model's, in tokens.
    pub window: u64,
}

impl Service {
    /// An error means that a required server is down.
    pub(super) async fn kit(
        self: &Arc<Self>,
        who: &Principal,
        record: &Record,
        setup: &Setup,
    ) -> Result<Kit, Error> {
        let tools = Tools {
            service: self.clone(),
            // The command line's own rights, such as naming a path on the host, are not a model's.
            who: Principal { via: Via::Chat, ..who.clone() },
            sets: setup.sets(),
            session: Some(self.session_for(who, record).to_owned()),
            enabled: None,
        };
        let mut kit = Kit {
            tools,
            specs: Vec::new(),
            skills: Vec::new(),
            hosted: BTreeMap::new(),
            subagents: BTreeMap::new(),
            notices: Vec::new(),
            window: self
                .model(who, setup.model.as_deref())
                .map_or(u64::MAX, |model| model.window()),
        };
        kit.enable_skills(record, setup).await?;
        kit.specs = kit.own_specs().await?;
        for (set, ability) in
            [(ToolSet::Shell, Ability::Shell), (ToolSet::Authoring, Ability::Authoring)]
        {
            if let (Err(error), true) =
                (self.require(&kit.tools.who, ability), setup.tools.is_some() && kit.tools.has(set))
            {
                kit.leave_out("A set of tools", &error);
            }
        }
        if setup.delegates() {
            kit.add_subagents(setup);
        }
        kit.add_servers(setup).await?;
        Ok(kit)
    }

    /// A folder that the operator has handed over takes the place of the conversation's own session.
    pub(super) fn session_for<'a>(&self, who: &Principal, record: &'a Record) -> &'a str {
        if self.config.workspace_folder.is_some() && who.is_admin() {
            DEFAULT_SESSION
        } else {
            &record.session
        }
    }

    /// One that may be enabled now.
    pub(super) async fn usable_skill(
        &self,
        who: &Principal,
        name: &str,
    ) -> Result<SkillInfo, Error> {
        if name.contains('@') {
            return Err(Error::invalid(
                format!("`{name}` pins a revision"),
                "A conversation uses the published one. Give the name alone.",
            ));
        }
        let skill = self.skill_called(who, name).await?;
        if skill.archived || skill.blocked {
            self.open_skill(who, name, None).await?;
        }
        Ok(skill)
    }
}

impl Kit {
    pub fn enabled(&self) -> Arc<Enabled> {
        self.tools.enabled.clone().unwrap_or_default()
    }

    pub fn has(&self, tool: &str) -> bool {
        self.specs.iter().any(|spec| spec.name == tool)
    }

    pub fn has_workspace(&self) -> bool {
        ["read", "write", "edit", "glob", "grep", "bash"].into_iter().any(|tool| self.has(tool))
    }

    pub async fn own_specs(&self) -> Result<Vec<ToolSpec>, Error> {
        let specs = self.tools.own().await?.into_iter().map(|tool| ToolSpec {
            // Models often write a file and use it, or edit one twice, in a single reply.
            is_ordered: ["write", "edit"].contains(&&*tool.name),
            ..ToolSpec::new(tool.name, tool.description, tool.input_schema)
        });
        Ok(specs.collect())
    }

    fn leave_out(&mut self, what: &str, error: &Error) {
        self.notices.push(format!(
            "{what} is left out: {}. {}",
            error.message.trim_end_matches('.'),
            error.hint
        ));
    }

    async fn enable_skills(&mut self, record: &Record, setup: &Setup) -> Result<(), Error> {
        let is_all = setup.skills.iter().flatten().any(|name| name == ALL);
        let mut enabled = Enabled { is_all, ..Enabled::default() };
        for name in named(&setup.skills) {
            let skill = match self.tools.service.usable_skill(&self.tools.who, name).await {
                Ok(skill) => skill,
                Err(error) if error.kind == ErrorKind::Internal => return Err(error),
                Err(error) => {
                    self.leave_out("A skill", &error);
                    continue;
                }
            };
            if record.mentioned.contains(name) {
                enabled.invoked.insert(skill.skill_id.clone());
            } else if !skill.for_models {
                self.notices
                    .push(format!("Only a person may invoke `{name}`. Write @{name} to do so."));
                continue;
            }
            if enabled.ids.insert(skill.skill_id.clone()) {
                self.skills.push(skill);
            }
        }
        self.tools.enabled = Some(enabled.into());
        Ok(())
    }

    fn add_subagents(&mut self, setup: &Setup) {
        let (mut subagents, problems) = self.tools.service.subagents();
        let missing = named(&setup.subagents).filter(|name| !subagents.contains_key(*name));
        self.notices.extend(
            missing.map(|name| format!("There is no subagent called `{name}`.")).chain(problems),
        );
        subagents.retain(|name, _| is_chosen(&setup.subagents, name));
        self.subagents = subagents;
        self.specs.push(task_tool());
    }

    async fn add_servers(&mut self, setup: &Setup) -> Result<(), Error> {
        if !self.tools.has(ToolSet::Servers) {
            return Ok(());
        }
        let (gateway, enabled) = (self.tools.gateway(), self.enabled());
        let is_demanded =
            |name: &str| named(&setup.required_servers).any(|required| required == name);
        let mut servers = gateway.enabled_servers().await?;
        for name in named(&setup.servers).chain(named(&setup.required_servers)) {
            if servers.iter().all(|server| server.name() != name)
                && let Err(error) = gateway.service.usable_server(&gateway.who, name).await
            {
                if is_demanded(name) {
                    return Err(error);
                }
                self.leave_out("A server", &error);
            }
        }
        servers.retain(|server| {
            (is_chosen(&setup.servers, server.name()) || is_demanded(server.name()))
                && server.skill_id().is_none_or(|id| enabled.has(id))
        });
        let is_required = |server: &Server| server.is_required() || is_demanded(server.name());
        let mut listings = Vec::new();
        for server in &servers {
            let patience = if is_required(server) { Duration::MAX } else { SERVER_PATIENCE };
            listings.push(tokio::time::timeout(patience, gateway.live_tools(server)));
        }
        let listings = join_all(listings).await;
        for (server, listing) in servers.into_iter().zip(listings) {
            let what = format!("The server `{}`", server.name());
            match listing {
                Ok(Ok(tools)) => self.add_hosted(server.into(), tools),
                Ok(Err(error)) if is_required(&server) => {
                    let message = format!("`{}` is required, and {}", server.name(), error.message);
                    return Err(Error::new(ErrorKind::ServerUnavailable, message, error.hint));
                }
                Ok(Err(error)) => self.leave_out(&what, &error),
                Err(_) => self.notices.push(format!("{what} is left out until it has started.")),
            }
        }
        Ok(())
    }

    fn add_hosted(&mut self, server: Arc<Server>, tools: Vec<Object>) {
        for tool in tools {
            let merged: String = tool.get("name").unwrap_or_default();
            let mut name = format!("mcp__{merged}");
            if name.len() > LONGEST_NAME {
                name = format!("{}_{}", &name[..LONGEST_NAME - 9], &digest(&merged)[..8]);
            }
            let (description, schema) = (tool.get("description"), tool.get("inputSchema"));
            if self.hosted.insert(name.clone(), (server.clone(), merged)).is_none() {
                self.specs.push(ToolSpec::new(
                    name,
                    description.unwrap_or_default(),
                    schema.unwrap_or_default(),
                ));
            }
        }
    }
}
