//! Which environments each script last ran with.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Entry, Environment, LocalStore, children, read_json, write_json};
use crate::recipe::{Recipe, digest};

/// The script for which an environment is kept.
#[derive(Debug, Clone, Copy)]
pub struct User<'a> {
    /// What stands for its skill, such as a folder's path.
    pub owner: &'a str,
    pub script: &'a str,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Use {
    pub owner: String,
    #[serde(default)]
    pub script: String,
    #[serde(default)]
    pub flavour: String,
    pub entries: Vec<Entry>,
}

fn folder_of(user: User<'_>) -> String {
    format!("uses/{}", digest([user.owner]))
}

impl LocalStore {
    pub fn record_use(&self, user: User<'_>, flavour: String, entries: &[Entry]) -> io::Result<()> {
        let (folder, name) = (folder_of(user), digest([user.script]));
        let path = self.top.join(&folder).join(&name);
        let now = Use {
            owner: user.owner.into(),
            script: user.script.into(),
            flavour,
            entries: entries.to_vec(),
        };
        if read_json(&path).as_ref() == Some(&now) {
            return File::open(path)?.set_modified(SystemTime::now());
        }
        write_json(&self.folder(&folder)?, &name, &now)
    }

    pub fn uses(&self) -> impl Iterator<Item = Use> + use<> {
        children(&self.top.join("uses"))
            .flat_map(|folder| children(&folder))
            .filter_map(|path| read_json(&path))
    }

    /// The environments that have all that is `essential`: the recipe's own, then larger ones that
    /// the same skill uses. Another skill's would bring packages that this one never asked for.
    pub fn candidates<'a>(
        &'a self,
        recipe: Recipe,
        essential: Vec<String>,
        user: Option<User<'a>>,
    ) -> impl Iterator<Item = (Entry, Arc<Environment>)> + 'a {
        let beside = user.into_iter().flat_map(|user| self.entries_beside(user));
        let (same, larger): (Vec<_>, Vec<_>) = beside
            .filter(|entry| entry.recipe.covers(&recipe))
            .partition(|entry| entry.recipe == recipe);
        // What it last ran with comes first, so that another user's update does not move it.
        same.into_iter()
            .chain(self.entry(&recipe))
            .chain(larger)
            .filter(move |entry| !entry.left_out.iter().any(|spec| essential.contains(spec)))
            .filter_map(|entry| self.open(&entry.key).map(|environment| (entry, environment)))
    }

    fn entries_beside(&self, user: User<'_>) -> impl Iterator<Item = Entry> + use<> {
        children(&self.top.join(folder_of(user)))
            .filter_map(|path| read_json::<Use>(&path))
            .flat_map(|used| used.entries)
    }
}
