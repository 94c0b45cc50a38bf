//! A session is a workspace that its caller names, with a sandbox and a HOME for each skill used in
//! it. The stored files are the truth, and any sandbox can be rebuilt from them.

mod files;
mod folders;
mod homes;
mod host_folder;
mod local;
mod mirror;
mod previews;
mod room;
mod rooms;
mod tree;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use skillpen_project::Selection;
use skillpen_store::{Quota, Role, TreeInfo, TreeName};
use utoipa::ToSchema;

pub use self::files::SessionFile;
pub(crate) use self::folders::KeptFolders;
pub use self::homes::KeptHome;
use self::host_folder::HostFolder;
pub use self::previews::{Preview, Visit};
pub(crate) use self::room::Room;
pub(crate) use self::rooms::Rooms;
pub(crate) use self::tree::Entries;
use self::tree::{Keeping, Tree};
use crate::cluster::name_for;
use crate::{Ability, Error, ErrorKind, Holdings, Principal, Service};

/// That of an MCP client which names none.
pub const DEFAULT_SESSION: &str = "default";

#[derive(Clone)]
pub(crate) struct Session {
    pub name: String,
    pub workspace: Tree,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SessionInfo {
    pub name: String,
    /// Files and folders in the workspace.
    pub entries: u64,
    /// With the skills' HOMEs.
    pub bytes: u64,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub used_at: Timestamp,
    /// Those that are live.
    pub sandboxes: Vec<SandboxInfo>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SandboxInfo {
    pub skill: String,
    /// `running`, `idle` or `frozen`.
    pub state: String,
}

impl Service {
    pub async fn sessions(
        &self,
        who: &Principal,
        elsewhere: Vec<Holdings>,
    ) -> Result<Vec<SessionInfo>, Error> {
        self.require_own(who, Ability::Read)?;
        let trees = self.store().await?.trees(&who.id).await?;
        let mut rooms = self.rooms.described_for(&who.id);
        rooms.extend(elsewhere.into_iter().flat_map(|holdings| holdings.rooms));
        let sessions = trees
            .chunk_by(|one, other| one.session == other.session)
            .filter(|trees| trees[0].skill.is_empty());
        let described = sessions.map(|trees| {
            let TreeInfo { id, session, entries, created_at, used_at, .. } = trees[0].clone();
            let sandboxes = rooms.iter().filter(|room| room.0 == id).map(|room| room.1.clone());
            SessionInfo {
                name: session,
                entries,
                bytes: trees.iter().map(|tree| tree.bytes).sum(),
                created_at,
                used_at,
                sandboxes: sandboxes.collect(),
            }
        });
        Ok(described.collect())
    }

    pub async fn session_info(&self, who: &Principal, name: &str) -> Result<SessionInfo, Error> {
        self.sessions(who, Vec::new())
            .await?
            .into_iter()
            .find(|session| session.name == name)
            .ok_or_else(|| no_session(name))
    }

    /// Ends its processes, and keeps its files.
    pub async fn stop_session(&self, who: &Principal, name: &str) -> Result<(), Error> {
        self.audited(who, "session.stop", name, json!({}), async {
            self.require_own(who, Ability::Run)?;
            self.stop_rooms(&self.find_session(who, name).await?).await;
            Ok(())
        })
        .await
    }

    /// A folder of the user's that served as its workspace is left as it is.
    pub async fn delete_session(&self, who: &Principal, name: &str) -> Result<(), Error> {
        self.audited(who, "session.delete", name, json!({}), async {
            self.require_own(who, Ability::Run)?;
            self.stop_rooms(&self.find_session(who, name).await?).await;
            let states = self.skill_states(who, None).into_iter();
            states
                .filter(|it| it.about.session.as_deref() == Some(name))
                .try_for_each(|it| self.clear_state(&it))?;
            let store = self.store().await?;
            let trees = store.trees(&who.id).await?.into_iter().filter(|tree| tree.session == name);
            Ok(store.delete_trees(&trees.map(|tree| tree.id).collect::<Vec<_>>()).await?)
        })
        .await
    }

    /// Makes it on first use.
    pub(crate) async fn open_session(&self, who: &Principal, name: &str) -> Result<Session, Error> {
        self.require_own(who, Ability::Run)?;
        if !crate::fits_in_a_url(name.trim()) || name.len() > 128 || name.contains(char::is_control)
        {
            return Err(Error::invalid(
                "a session's name is 1 to 128 bytes of text, and not only dots",
                "Choose a name such as q3-report.",
            ));
        }
        let most = self.config.limits.sessions;
        let tree = self
            .store()
            .await?
            .open_tree(TreeName { owner: &who.id, session: name, skill: "" }, most)
            .await?;
        let tree = tree.ok_or_else(|| {
            Error::new(
                ErrorKind::LimitExceeded,
                format!("you have {most} sessions already"),
                "Delete one, or raise limits.sessions in the settings.",
            )
        })?;
        self.session_of(who, tree).await
    }

    /// With all that its processes have written so far.
    pub(crate) async fn find_session(&self, who: &Principal, name: &str) -> Result<Session, Error> {
        self.require_own(who, Ability::Read)?;
        let tree = self
            .store()
            .await?
            .tree(TreeName { owner: &who.id, session: &name.replace('\0', "\u{1}"), skill: "" })
            .await?;
        let session = self.session_of(who, tree.ok_or_else(|| no_session(name))?).await?;
        self.settle(&session).await;
        Ok(session)
    }

    pub(crate) async fn settle(&self, session: &Session) {
        for room in self.rooms.of(&session.workspace.id) {
            room.settle().await;
        }
    }

    /// Callers without a token cannot be told apart, so they can own nothing.
    pub(crate) fn require_own(&self, who: &Principal, ability: Ability) -> Result<(), Error> {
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

    async fn stop_rooms(&self, session: &Session) {
        for room in self.rooms.take(|(id, _), _| *id == session.workspace.id) {
            room.evict().await;
        }
    }

    async fn session_of(&self, who: &Principal, tree: TreeInfo) -> Result<Session, Error> {
        let folder = self
            .config
            .workspace_folder
            .clone()
            .filter(|_| tree.session == DEFAULT_SESSION && who.is_admin());
        let keeping = folder.zip(self.own.upgrade()).map_or(Keeping::Plain, |(root, service)| {
            let selection = Selection::new(root, true, self.config.bounds());
            Keeping::OnHost(HostFolder { selection, service }.into())
        });
        let _lease = self.lease(&name_for("session", &[&who.id, &tree.session])).await?;
        Ok(Session {
            name: tree.session.clone(),
            workspace: Tree { _lease, ..self.tree(tree, keeping).await? },
        })
    }

    async fn tree(&self, info: TreeInfo, keeping: Keeping) -> Result<Tree, Error> {
        let limits = &self.config.limits;
        let quota = Quota {
            tree_entries: limits.session_files as u64,
            tree_bytes: limits.sandbox.scratch_bytes,
            owner_bytes: limits.session_bytes,
        };
        Ok(Tree {
            store: self.shared_store().await?.clone(),
            id: info.id,
            quota,
            keeping,
            _lease: None,
        })
    }
}

fn no_session(name: &str) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format!("you have no session called `{name}`"),
        "A session is made by the first run or upload that names it.",
    )
}
