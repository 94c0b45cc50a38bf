//! Who is calling, and what each role may do.

use serde::{Deserialize, Deserializer};
use skillpen_egress::NetworkPolicy;
use skillpen_store::{Identity, Role, Scope, Token, TokenScope, Trust};

use crate::{Error, ErrorKind, Policy};

/// The id of the user of this machine.
pub const LOCAL: &str = "local";

#[derive(Debug, Clone, PartialEq)]
pub struct Principal {
    /// `local`, `anonymous`, `token:NAME` or `oidc:SUBJECT`, and then `/USER` for a chatbot's user.
    pub id: String,
    pub role: Role,
    pub teams: Vec<String>,
    /// None means all that the role may do.
    pub scopes: Vec<TokenScope>,
    pub may_delegate: bool,
    pub via: Via,
    pub request_id: Option<String>,
}

/// The interface that a request came through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    Cli,
    /// A coding agent's shell, through the hook that `protect` installs.
    Hook,
    Rest,
    Console,
    Mcp,
    E2b,
    /// A model in a conversation, with the rights of the conversation's owner.
    Chat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ability {
    Read,
    Run,
    Upload,
    Install,
    Authoring,
    Shell,
    E2b,
    Chat,
    Administer,
}

/// The least role for each ability. `None` is off.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// This role may list and read skills, as may anyone who can run them. The default is `"user"`.
    #[serde(deserialize_with = "any_role")]
    pub read: Option<Role>,
    /// This role may run scripts and use MCP servers. The default is `"user"`.
    #[serde(deserialize_with = "any_role")]
    pub run: Option<Role>,
    /// This role may add, scan and change skills, and store secrets. The default is `"user"`.
    #[serde(deserialize_with = "signed_in_role")]
    pub upload: Option<Role>,
    /// This role may approve an install. The default is `"admin"`.
    #[serde(deserialize_with = "signed_in_role")]
    pub install: Option<Role>,
    /// This role may have a model save skills. The default is `"off"`.
    #[serde(deserialize_with = "signed_in_role")]
    pub authoring: Option<Role>,
    /// This role may have a model run commands, with the grant in `[shell]`. The default is
    /// `"off"`.
    #[serde(deserialize_with = "signed_in_role")]
    pub shell: Option<Role>,
    /// This role may run any code through the E2B API. The default is `"off"`.
    #[serde(deserialize_with = "signed_in_role")]
    pub e2b: Option<Role>,
    /// This role may hold conversations, which spend the operator's model tokens. The default is
    /// `"user"`.
    #[serde(deserialize_with = "signed_in_role")]
    pub chat: Option<Role>,
}

/// The most that a user may grant to something of its own.
#[derive(Debug, Clone, Default)]
pub struct Ceiling {
    pub network: NetworkPolicy,
    /// Without these, the limits of every run.
    pub timeout: Option<std::time::Duration>,
    pub memory_bytes: Option<u64>,
}

impl Default for Access {
    fn default() -> Self {
        let user = Some(Role::User);
        Self {
            read: user,
            run: user,
            upload: user,
            install: Some(Role::Admin),
            authoring: None,
            shell: None,
            e2b: None,
            chat: user,
        }
    }
}

impl Principal {
    /// Whoever can run skillpen on this data folder.
    pub fn local(via: Via) -> Self {
        Self::new(LOCAL.into(), Role::Admin, via)
    }

    pub fn anonymous(via: Via) -> Self {
        Self::new("anonymous".into(), Role::Anonymous, via)
    }

    pub fn new(id: String, role: Role, via: Via) -> Self {
        Self {
            id,
            role,
            teams: Vec::new(),
            scopes: Vec::new(),
            may_delegate: false,
            via,
            request_id: None,
        }
    }

    pub fn of_token(token: Token, via: Via) -> Self {
        let Token { principal, role, teams, scopes, delegate, .. } = token;
        Self { teams, scopes, may_delegate: delegate, ..Self::new(principal, role, via) }
    }

    pub fn of_sign_in(Identity { id, role, teams, scopes, .. }: Identity) -> Self {
        Self { teams, scopes, ..Self::new(id, role, Via::Console) }
    }

    /// A chatbot's user. It is never an admin, whatever the chatbot is.
    pub fn on_behalf_of(self, user: &str) -> Result<Self, Error> {
        if !self.may_delegate {
            return Err(Error::denied(
                "this token may not act for other users",
                "Leave out Skillpen-User, or make a token with --delegate.",
            ));
        }
        if user.is_empty() || user.len() > 256 || user.contains(char::is_control) {
            return Err(Error::invalid(
                "Skillpen-User is not a usable id",
                "Send 1 to 256 bytes of text.",
            ));
        }
        Ok(Self {
            id: format!("{}/{user}", self.id),
            role: self.role.min(Role::User),
            may_delegate: false,
            ..self
        })
    }

    /// The token's own principal, if this is one of a chatbot's users.
    pub fn chatbot(&self) -> Option<&str> {
        chatbot_of(&self.id)
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin && self.scopes.is_empty()
    }

    pub fn trust(&self) -> Trust {
        if self.is_admin() { Trust::Admin } else { Trust::Owner }
    }

    pub fn belongs_to(&self, scope: &Scope) -> bool {
        match scope {
            Scope::Global => true,
            Scope::Team(team) => self.teams.contains(team),
            Scope::Personal(owner) => *owner == self.id,
        }
    }

    pub fn owns(&self, scope: &Scope) -> bool {
        self.is_admin() || *scope != Scope::Global && self.belongs_to(scope)
    }
}

/// The token's own principal, if `id` is one of a chatbot's users.
pub(crate) fn chatbot_of(id: &str) -> Option<&str> {
    id.split_once('/').map(|(token, _)| token).filter(|id| id.starts_with("token:"))
}

/// Limits go by this where a chatbot could otherwise name any number of users.
pub fn token_of(id: &str) -> &str {
    chatbot_of(id).unwrap_or(id)
}

impl Policy {
    pub fn may(&self, who: &Principal, ability: Ability) -> bool {
        self.require(who, ability).is_ok()
    }

    /// Callers without a token cannot be told apart, so they can own nothing.
    pub fn require_own(&self, who: &Principal, ability: Ability) -> Result<(), Error> {
        self.require(who, ability)?;
        if who.role == Role::Anonymous {
            return Err(Error::new(
                ErrorKind::Unauthenticated,
                "sessions need a token",
                "Send `Authorization: Bearer TOKEN`, or run without a session.",
            ));
        }
        Ok(())
    }

    pub fn require(&self, who: &Principal, ability: Ability) -> Result<(), Error> {
        let access = &self.settings.access;
        let (least, setting, deed) = match ability {
            Ability::Read => {
                (access.read.into_iter().chain(access.run).min(), "read", "read skills")
            }
            Ability::Run => (access.run, "run", "run scripts"),
            Ability::Upload => (access.upload, "upload", "add or change skills"),
            Ability::Install => (access.install, "install", "approve installs"),
            Ability::Authoring => (access.authoring, "authoring", "save skills that a model wrote"),
            Ability::Shell => (access.shell, "shell", "run shell commands"),
            Ability::E2b => (access.e2b, "e2b", "use the E2B API"),
            Ability::Chat => (access.chat, "chat", "chat"),
            Ability::Administer => (Some(Role::Admin), "", "do this"),
        };
        let is_in_scope = who.scopes.is_empty()
            || ability == Ability::Read
            || matches!(ability, Ability::Run | Ability::Shell | Ability::E2b | Ability::Chat)
                && who.scopes.contains(&TokenScope::Run);
        let is_operator =
            who.via == Via::Cli && !matches!(ability, Ability::Authoring | Ability::Shell);
        match least {
            _ if is_operator => Ok(()),
            Some(least) if who.role >= least && is_in_scope => self.check_standing(who, ability),
            _ if who.role == Role::Anonymous => Err(Error::new(
                ErrorKind::Unauthenticated,
                "this needs a token",
                "Send `Authorization: Bearer TOKEN`. `skillpen token create NAME --role user` makes one.",
            )),
            Some(least) if who.role >= least => Err(Error::denied(
                format!("this token's scopes do not let it {deed}"),
                "Use a token without scopes.",
            )),
            _ if setting.is_empty() => {
                Err(Error::denied("only an admin may do this", "Ask an admin."))
            }
            _ => Err(Error::denied(
                format!("you may not {deed} here"),
                format!("The operator sets who may, with access.{setting} in the settings."),
            )),
        }
    }
}

fn any_role<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Role>, D::Error> {
    match String::deserialize(deserializer)?.as_str() {
        "off" => Ok(None),
        "anonymous" => Ok(Some(Role::Anonymous)),
        "user" => Ok(Some(Role::User)),
        "admin" => Ok(Some(Role::Admin)),
        other => {
            Err(serde::de::Error::unknown_variant(other, &["off", "anonymous", "user", "admin"]))
        }
    }
}

fn signed_in_role<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Role>, D::Error> {
    match any_role(deserializer)? {
        Some(Role::Anonymous) => Err(serde::de::Error::custom(
            "callers without a token cannot have this ability; write \"user\"",
        )),
        role => Ok(role),
    }
}
