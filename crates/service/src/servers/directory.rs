//! Which servers a principal has, and on what terms.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;
use skillpen_egress::{Policy, Secret};
use utoipa::ToSchema;

use super::records::{Book, Choice, Edition};
use super::{ServerSpec, digest};
use crate::secrets::{OPERATOR, owner_for};
use crate::{Ability, Error, ErrorKind, Grant, Principal, Service, Variable};

/// One server, as one principal has it.
#[derive(Clone)]
pub struct Server {
    pub(super) name: String,
    /// What its records are kept under.
    pub(super) id: String,
    pub(super) spec: Arc<ServerSpec>,
    pub(super) source: Source,
    /// Whose secrets its entry names.
    pub(super) secrets_of: String,
    pub(super) choice: Arc<Choice>,
    /// Whose secrets the choice names.
    pub(super) chooser: String,
    pub(super) edition: Arc<Edition>,
    /// Whose credentials it runs with. Its tools may depend on them.
    pub(super) account: String,
    /// Whose process it is. Nobody's, if it is shared.
    pub(super) holder: String,
    /// Differs whenever it would be started differently.
    pub(super) fingerprint: String,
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

    pub(super) fn new(
        book: &Book,
        who: &Principal,
        (name, id): (&str, String),
        spec: ServerSpec,
        source: Source,
        secrets_of: &str,
    ) -> Self {
        let choice = book.choices.get(&id, &who.id).unwrap_or_default();
        let edition = book.editions.get(&id, OPERATOR).unwrap_or_default();
        let is_own = !choice.secrets.is_empty() || choice.signed_in || secrets_of != OPERATOR;
        let account = if is_own { who.id.as_str() } else { OPERATOR };
        Self {
            fingerprint: digest(&(
                &spec,
                &choice.secrets,
                choice.signed_in,
                edition.number,
                edition.restarts,
            )),
            name: name.to_owned(),
            holder: if spec.shared { account } else { &who.id }.to_owned(),
            account: account.to_owned(),
            secrets_of: secrets_of.to_owned(),
            chooser: owner_for(who).to_owned(),
            spec: Arc::new(spec),
            id,
            source,
            choice,
            edition,
        }
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.choice.enabled.unwrap_or(!self.spec.opt_in)
    }

    pub(super) fn is_for(&self, who: &Principal) -> bool {
        self.spec.min_role.is_none_or(|least| who.role >= least)
    }
}

impl Service {
    /// The caller's catalogue, by name. The operator's servers keep their names from a user's.
    pub(super) async fn servers_of(&self, who: &Principal) -> Result<Vec<Server>, Error> {
        self.catch_up().await?;
        let mut names: BTreeSet<_> = self.config.servers.keys().cloned().collect();
        for owner in [OPERATOR, &who.id] {
            names.extend(self.book().declared.owned_by(owner).map(|server| server.name.clone()));
        }
        let mut servers: Vec<_> =
            names.iter().filter_map(|name| self.declared(who, name)).collect();
        let packaged = self.servers_of_skills(who).await?;
        servers.extend(packaged.into_iter().filter(|server| names.insert(server.name.clone())));
        servers.retain(|server| server.is_for(who));
        servers.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(servers)
    }

    /// One of the caller's catalogue, enabled or not.
    pub(super) async fn server_called(&self, who: &Principal, name: &str) -> Result<Server, Error> {
        self.require(who, Ability::Run)?;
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
            None => Err(Error::new(
                ErrorKind::NotFound,
                format!("there is no server called `{name}`"),
                "`skillpen mcp list` and /api/v1/servers show the names.",
            )),
        }
    }

    /// The one rule for lists and for calls. Only a refusal needs the very latest records.
    pub async fn usable_server(&self, who: &Principal, name: &str) -> Result<Server, Error> {
        self.require(who, Ability::Run)?;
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

    pub(super) fn declared(&self, who: &Principal, name: &str) -> Option<Server> {
        let book = self.book();
        let stored = |owner, source| {
            let declared = book.declared.get(&id_of(owner, name), owner)?;
            Some((declared.spec.clone(), source, owner))
        };
        let written =
            self.config.servers.get(name).map(|spec| (spec.clone(), Source::Settings, OPERATOR));
        let (spec, source, owner) = written
            .or_else(|| stored(OPERATOR, Source::Stored))
            .or_else(|| stored(&who.id, Source::Personal))?;
        Some(Server::new(&book, who, (name, id_of(owner, name)), spec, source, owner))
    }

    /// Where requests for a remote server may go, those of its sign-in too.
    pub(super) fn reach_of(&self, server: &Server) -> Result<Policy, Error> {
        let (url, granted) = (server.spec.address()?, server.spec.network.clone());
        Ok(match server.source {
            Source::Personal => self.config.ceiling.network.clone(),
            Source::Skill => granted.unwrap_or_default(),
            Source::Settings | Source::Stored => {
                let mut policy = granted.unwrap_or_else(Policy::public);
                let (host, port) = (url.host_str(), url.port_or_known_default());
                let allowed = policy.allow(host.unwrap_or_default(), port.unwrap_or_default());
                allowed.map_err(|error| Error::invalid(error.to_string(), "Correct the URL."))?;
                policy
            }
        })
    }

    /// Those of its variables and of its headers.
    pub(super) async fn secrets_for(&self, server: &Server) -> Result<Vec<Secret>, Error> {
        let (mut entrys, mut own) = (Grant::default(), Grant::default());
        for (place, value) in server.spec.env.iter().chain(&server.spec.headers) {
            match (value, server.choice.secrets.get(place).cloned()) {
                (Variable::Plain(_), _) => None,
                (_, Some(secret)) => own.env.insert(place.clone(), Variable::Secret { secret }),
                (_, None) => entrys.env.insert(place.clone(), value.clone()),
            };
        }
        let mut secrets = self.granted_secrets(&entrys, &server.secrets_of).await?;
        secrets.extend(self.granted_secrets(&own, &server.chooser).await?);
        Ok(secrets)
    }
}

pub(super) fn id_of(owner: &str, name: &str) -> String {
    if owner == OPERATOR { name.to_owned() } else { format!("personal:{name}:{owner}") }
}

/// Whether a connection to this server's address could be permitted.
pub(super) fn is_within(spec: &ServerSpec, policy: &Policy) -> bool {
    let wanted = host_entry(spec).and_then(|entry| entry.parse::<Policy>().ok());
    wanted.is_some_and(|wanted| !wanted.under(policy).is_none())
}

/// The entry of a grant that reaches a remote server.
pub(super) fn host_entry(spec: &ServerSpec) -> Option<String> {
    let url = spec.address().ok()?;
    Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
}
