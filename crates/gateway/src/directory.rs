//! Which servers a principal has, and on what terms.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;
use skillpen_catalogue::{PackagedServer, SkillQuery, packaged_servers};
use skillpen_egress::{NetworkPolicy, Secret};
use skillpen_policy::{Ability, Error, ErrorKind, Grant, OPERATOR, Principal, Variable, owner_for};
use skillpen_store::Role;
use utoipa::ToSchema;

use crate::records::{Choice, Deployment, RecordCache};
use crate::spec::plain_name;
use crate::{ServerSpec, Servers, digest};

/// One server, as one principal has it.
#[derive(Clone)]
pub struct Server {
    pub(crate) name: String,
    /// What its records are kept under.
    pub(crate) id: String,
    pub(crate) spec: Arc<ServerSpec>,
    pub(crate) source: Source,
    /// Whose secrets its entry names.
    pub(crate) secrets_of: String,
    pub(crate) choice: Arc<Choice>,
    /// Whose secrets the choice names.
    pub(crate) chooser: String,
    pub(crate) deployment: Arc<Deployment>,
    /// Whose credentials it runs with. Its tools may depend on them.
    pub(crate) account: String,
    /// Whose process it is. Nobody's, if it is shared.
    pub(crate) holder: String,
    /// Differs whenever it would be started differently.
    pub(crate) fingerprint: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Settings,
    /// By an import, or by an admin.
    Stored,
    Personal,
    Skill,
}

impl Server {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn new(
        cached: &RecordCache,
        who: &Principal,
        (name, id): (&str, String),
        spec: ServerSpec,
        source: Source,
        secrets_of: &str,
    ) -> Self {
        let choice = cached.choices.get(&id, &who.id).unwrap_or_default();
        let deployment = cached.deployments.get(&id, OPERATOR).unwrap_or_default();
        let is_own = !choice.secrets.is_empty() || choice.signed_in || secrets_of != OPERATOR;
        let account = if is_own { who.id.as_str() } else { OPERATOR };
        let Deployment { number, restarts, .. } = *deployment;
        Self {
            fingerprint: digest(&(&spec, &choice.secrets, choice.signed_in, number, restarts)),
            name: name.to_owned(),
            holder: if spec.shared { account } else { &who.id }.to_owned(),
            account: account.to_owned(),
            secrets_of: secrets_of.to_owned(),
            chooser: owner_for(who).to_owned(),
            spec: Arc::new(spec),
            id,
            source,
            choice,
            deployment,
        }
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.choice.enabled.unwrap_or(!self.spec.opt_in)
    }

    pub(crate) fn is_for(&self, who: &Principal) -> bool {
        self.spec.min_role.is_none_or(|least| who.role >= least)
    }
}

impl Servers {
    /// The caller's servers, by name. The operator's servers keep their names from a user's.
    pub(crate) async fn visible_to(&self, who: &Principal) -> Result<Vec<Server>, Error> {
        self.catch_up().await?;
        let mut names: BTreeSet<_> = self.configured.keys().cloned().collect();
        for owner in [OPERATOR, &who.id] {
            names.extend(self.cached().declared.owned_by(owner).map(|server| server.name.clone()));
        }
        let mut servers: Vec<_> =
            names.iter().filter_map(|name| self.declared(who, name)).collect();
        let packaged = self.servers_of_skills(who).await?;
        servers.extend(packaged.into_iter().filter(|server| names.insert(server.name.clone())));
        servers.retain(|server| server.is_for(who));
        servers.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(servers)
    }

    /// One of the caller's servers, enabled or not.
    pub(crate) async fn server_called(&self, who: &Principal, name: &str) -> Result<Server, Error> {
        self.policy.require(who, Ability::Run)?;
        self.catch_up().await?;
        let found = match self.declared(who, name) {
            Some(server) => Some(server),
            None => {
                self.servers_of_skills(who).await?.into_iter().find(|server| server.name == name)
            }
        };
        match found {
            Some(server) if server.is_for(who) => Ok(server),
            Some(_) => Err(Error::denied(
                format!("your role may not use the server `{name}`"),
                "The operator sets who may, with the server's min_role.",
            )),
            None => Err(Error::not_found(
                format!("there is no server called `{name}`"),
                "`skillpen mcp list` and /api/v1/servers show the names.",
            )),
        }
    }

    pub(crate) async fn server_to_choose(
        &self,
        who: &Principal,
        name: &str,
    ) -> Result<Server, Error> {
        if who.role == Role::Anonymous || !who.scopes.is_empty() {
            self.policy.require(who, Ability::Upload)?;
        }
        self.server_called(who, name).await
    }

    /// The one rule for lists and for calls. Only a refusal needs the very latest records.
    pub async fn usable_server(&self, who: &Principal, name: &str) -> Result<Server, Error> {
        self.policy.require(who, Ability::Run)?;
        self.catch_up_if_due().await?;
        let at_hand =
            self.declared(who, name).filter(|found| found.is_for(who) && found.is_enabled());
        let server = match at_hand {
            Some(server) => server,
            None => Box::pin(self.server_called(who, name)).await?,
        };
        if !server.is_enabled() {
            return Err(Error::denied(
                format!("you have not enabled the server `{name}`"),
                format!("Send {{\"enabled\": true}} to PUT /api/v1/servers/{name}/choice."),
            ));
        }
        Ok(server)
    }

    pub(crate) fn declared(&self, who: &Principal, name: &str) -> Option<Server> {
        let cached = self.cached();
        let stored = |owner, source| {
            let declared = cached.declared.get(&id_of(owner, name), owner)?;
            Some((declared.spec.clone(), source, owner))
        };
        let written =
            self.configured.get(name).map(|spec| (spec.clone(), Source::Settings, OPERATOR));
        let (spec, source, owner) = written
            .or_else(|| stored(OPERATOR, Source::Stored))
            .or_else(|| stored(&who.id, Source::Personal))?;
        Some(Server::new(&cached, who, (name, id_of(owner, name)), spec, source, owner))
    }

    /// Each needs its host in its skill's grant, and has that grant's variables and secrets.
    async fn servers_of_skills(&self, who: &Principal) -> Result<Vec<Server>, Error> {
        let query = SkillQuery { limit: Some(1000), with_servers: true, ..SkillQuery::default() };
        let mut servers = Vec::new();
        for skill in self.catalogue.list_skills(who, &query).await?.skills {
            let Ok(resolved) = self.catalogue.open_skill(who, &skill.skill_id, None).await else {
                continue;
            };
            let Some(network) = &resolved.grant.network else { continue };
            for (key, PackagedServer { url, headers }) in packaged_servers(resolved.package()).0 {
                let mut spec = ServerSpec { url: Some(url), headers, ..ServerSpec::default() };
                if spec.is_within(network) {
                    (spec.env, spec.network) = (resolved.grant.env.clone(), Some(network.clone()));
                    let name = plain_name(&format!("{}-{key}", skill.name));
                    let names = (name.as_str(), format!("skill:{}:{key}", skill.skill_id));
                    let (cached, owner) = (self.cached(), &resolved.secrets_of);
                    servers.push(Server::new(&cached, who, names, spec, Source::Skill, owner));
                }
            }
        }
        Ok(servers)
    }

    /// Where requests for a remote server may go, those of its sign-in too.
    pub(crate) fn network_of(&self, server: &Server) -> Result<NetworkPolicy, Error> {
        let (url, granted) = (server.spec.address()?, server.spec.network.clone());
        Ok(match server.source {
            Source::Personal => self.policy.settings.ceiling.network.clone(),
            Source::Skill => granted.unwrap_or_default(),
            Source::Settings | Source::Stored => {
                let mut policy = granted.unwrap_or_else(NetworkPolicy::public);
                let (host, port) = (url.host_str(), url.port_or_known_default());
                let allowed = policy.allow(host.unwrap_or_default(), port.unwrap_or_default());
                allowed.map_err(|error| {
                    Error::caused(ErrorKind::InvalidRequest, error, "Correct the URL.")
                })?;
                policy
            }
        })
    }

    /// Those of its variables and of its headers.
    pub(crate) async fn secrets_for(&self, server: &Server) -> Result<Vec<Secret>, Error> {
        let (mut declared, mut own) = (Grant::default(), Grant::default());
        for (place, value) in server.spec.env.iter().chain(&server.spec.headers) {
            match (value, server.choice.secrets.get(place).cloned()) {
                (Variable::Plain(_), _) => None,
                (_, Some(secret)) => own.env.insert(place.clone(), Variable::Secret { secret }),
                (_, None) => declared.env.insert(place.clone(), value.clone()),
            };
        }
        let mut secrets = self.policy.granted_secrets(&declared, &server.secrets_of).await?;
        secrets.extend(self.policy.granted_secrets(&own, &server.chooser).await?);
        Ok(secrets)
    }
}

pub(crate) fn id_of(owner: &str, name: &str) -> String {
    if owner == OPERATOR { name.to_owned() } else { format!("personal:{name}:{owner}") }
}
