//! Adopts the servers of a client's config.

mod dialects;
mod entry;
mod proposals;
mod variables;

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use skillpen_policy::{Ability, Error, ErrorKind, Principal};
use skillpen_store::SecretTerms;

use self::entry::Draft;
pub use self::proposals::{NetworkNeed, Proposal};
use crate::spec::plain_name;
use crate::{ServerMount, Servers};

#[derive(Debug, Clone, Copy, Default)]
pub struct ImportOptions {
    /// Stores nothing.
    pub dry_run: bool,
    /// For the folders that arguments name.
    pub writable: bool,
    /// Of stored servers with the same names.
    pub replace: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct ImportReport {
    pub servers: Vec<Imported>,
    /// These stay in the client's config.
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, Serialize)]
pub struct Imported {
    pub name: String,
    pub isolation: &'static str,
    pub mounts: Vec<ServerMount>,
    /// The names under which its keys are stored.
    pub secrets: Vec<String>,
    pub network: NetworkNeed,
    /// What was not carried over, and what is left to do.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Skipped {
    pub name: String,
    pub reason: String,
}

impl Servers {
    /// The file is left as it is.
    pub async fn import_servers(
        &self,
        who: &Principal,
        file: &Path,
        options: ImportOptions,
    ) -> Result<ImportReport, Error> {
        self.policy.require(who, Ability::Administer)?;
        let (mut report, mut names) = (ImportReport::default(), BTreeSet::new());
        for found in dialects::read(file)? {
            let name = Some(plain_name(&found.name)).filter(|name| !name.is_empty());
            let name =
                name.unwrap_or_else(|| format!("server-{}", &super::digest(&found.name)[..6]));
            let adopting = async {
                let mut draft = Draft::read(&name, &found)?;
                if name != found.name {
                    draft.notes.push(format!("It was called `{}`.", found.name));
                }
                draft.propose_mounts(&found.project, options.writable, &self.policy.own_paths());
                let warnings = draft.spec.mounts.iter().filter_map(ServerMount::warning_for_root);
                draft.notes.extend(warnings);
                self.check_declaration(who, &name, &draft.spec).await?;
                if !names.insert(name.clone()) {
                    return Err(Error::invalid(
                        "another server of this file has its name",
                        "Rename one.",
                    ));
                }
                if self.declared(who, &name).is_some() {
                    if !options.replace {
                        let hint = "Add --replace to overwrite it.";
                        return Err(Error::conflict("a server of this name is here already", hint));
                    }
                    let note = "It replaces the earlier entry, and all that was granted to that.";
                    draft.notes.push(note.into());
                }
                self.adopt(who, name, draft, options).await
            };
            match adopting.await {
                Ok(imported) => report.servers.push(imported),
                Err(error) if error.kind == ErrorKind::Internal => return Err(error),
                Err(error) => {
                    report.skipped.push(Skipped { name: found.name, reason: error.in_full() })
                }
            }
        }
        Ok(report)
    }

    async fn adopt(
        &self,
        who: &Principal,
        name: String,
        mut draft: Draft,
        options: ImportOptions,
    ) -> Result<Imported, Error> {
        let network = draft.note_network(&name);
        let Draft { spec, secrets, notes, .. } = draft;
        let imported = Imported {
            isolation: spec.isolation_word(),
            mounts: spec.mounts.clone(),
            secrets: secrets.keys().cloned().collect(),
            name,
            network,
            notes,
        };
        if !options.dry_run {
            for (secret, value) in secrets {
                self.policy.set_secret(who, &secret, SecretTerms::default(), value).await?;
            }
            self.declare_server(who, &imported.name, spec).await?;
        }
        Ok(imported)
    }
}
