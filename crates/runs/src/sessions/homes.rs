//! A skill's HOME belongs to one session, unless the caller has chosen to keep it across them.

use serde::Serialize;
use serde_json::json;
use skillpen_policy::{Ability, Error, Principal};
use skillpen_store::{TreeInfo, TreeName};
use utoipa::ToSchema;

use super::tree::{Backing, Tree};
use super::{Session, Sessions};

#[derive(Debug, Serialize, ToSchema)]
pub struct KeptHome {
    /// A skill's id or name, or a folder's path.
    pub skill: String,
    pub entries: u64,
    pub bytes: u64,
}

impl Sessions {
    pub async fn kept_homes(&self, who: &Principal) -> Result<Vec<KeptHome>, Error> {
        self.policy.require_own(who, Ability::Read)?;
        let kept = self.kept_trees(who).await?.map(|TreeInfo { skill, entries, bytes, .. }| {
            KeptHome { skill: shown(&skill).to_owned(), entries, bytes }
        });
        Ok(kept.collect())
    }

    /// It starts empty.
    pub async fn keep_home(&self, who: &Principal, reference: &str) -> Result<(), Error> {
        self.policy
            .audited(who, "home.keep", reference, json!({}), async {
                self.policy.require_own(who, Ability::Run)?;
                let skill = &self.catalogue.locate(who, reference.as_ref(), "").await?.0.tenant();
                let name = TreeName { owner: &who.id, session: "", skill };
                self.policy.store().await?.open_tree(name, 0).await?;
                Ok(())
            })
            .await
    }

    /// It works for a skill that has gone too, by what the list shows.
    pub async fn forget_home(&self, who: &Principal, reference: &str) -> Result<(), Error> {
        self.policy
            .audited(who, "home.forget", reference, json!({}), async {
                self.policy.require_own(who, Ability::Run)?;
                let found = self.catalogue.locate(who, reference.as_ref(), "").await;
                let tenant = found.ok().map(|(skill, _)| skill.tenant());
                let is_meant =
                    |skill: &str| tenant.as_deref() == Some(skill) || shown(skill) == reference;
                let tree = self.kept_trees(who).await?.find(|tree| is_meant(&tree.skill));
                let tree = tree.ok_or_else(|| {
                    Error::not_found(
                        format!("you keep no HOME for `{reference}`"),
                        "List the kept ones to see their names.",
                    )
                })?;
                for sandbox in self.pool.take(|(_, skill), sandbox| {
                    *skill == tree.skill && sandbox.terms.who.id == who.id
                }) {
                    sandbox.evict().await;
                }
                Ok(self.policy.store().await?.delete_trees(&[tree.id]).await?)
            })
            .await
    }

    async fn kept_trees(&self, who: &Principal) -> Result<impl Iterator<Item = TreeInfo>, Error> {
        let trees = self.policy.store().await?.trees(&who.id).await?;
        Ok(trees.into_iter().filter(|tree| tree.session.is_empty()))
    }

    pub(super) async fn home_tree(
        &self,
        who: &Principal,
        session: &Session,
        skill: &str,
    ) -> Result<Tree, Error> {
        let (store, kept) =
            (self.policy.store().await?, TreeName { owner: &who.id, session: "", skill });
        let tree = match store.tree(kept).await? {
            Some(kept) => Some(kept),
            None => {
                // What a skill learnt in one project stays there.
                let skill = &match &session.workspace.backing {
                    Backing::OnHost(folder) => {
                        format!("{skill} in {}", folder.selection.root.display())
                    }
                    _ => skill.to_owned(),
                };
                store.open_tree(TreeName { session: &session.name, skill, ..kept }, 0).await?
            }
        };
        Tree::new(
            &self.policy,
            tree.ok_or_else(|| super::no_session(&session.name))?,
            Backing::Sealed,
        )
        .await
    }
}

fn shown(tenant: &str) -> &str {
    tenant.split_once(':').map_or(tenant, |(_, name)| name)
}
