//! What an assessment asks to have installed.

use std::path::PathBuf;
use std::sync::Arc;

use skillpen_skill::{Requirement, VersionRange};

use crate::recipe::{Ecosystem, Recipe, digest};
use crate::shelf::{About, Entry, Environment, Shelf};
use crate::tool::{CondaOrder, Supply, Tool};
use crate::{Environments, User};

#[derive(Debug)]
pub(crate) enum Order {
    Tool { supply: Supply, optional: bool },
    Python(Box<PythonOrder>),
    Npm(Box<NpmOrder>),
}

#[derive(Debug)]
pub(crate) struct PythonOrder {
    pub requirements: Vec<Requirement>,
    pub versions: VersionRange,
    pub base: Supply,
    /// For a requirement that is a git URL.
    pub git: Option<Supply>,
}

impl PythonOrder {
    pub fn recipe(&self) -> Recipe {
        let specs = self.requirements.iter().map(|requirement| requirement.spec.clone()).collect();
        Recipe { ecosystem: Ecosystem::Python, setting: self.base.identity(), specs }
    }

    /// An environment that serves: its own, or a larger one of the same skill.
    pub fn find(&self, shelf: &Shelf, user: Option<User<'_>>) -> Option<(Entry, Arc<Environment>)> {
        let essential = self
            .requirements
            .iter()
            .filter(|wanted| wanted.essential)
            .map(|wanted| wanted.spec.clone());
        shelf.candidates(self.recipe(), essential.collect(), user).find(|(_, environment)| {
            let About { python, base, .. } = &environment.about;
            python.is_some_and(|version| self.versions.contains(version))
                && base.as_ref().is_none_or(|base| shelf.open(base).is_some())
        })
    }
}

#[derive(Debug)]
pub(crate) struct NpmOrder {
    pub requirements: Vec<Requirement>,
    /// The text of the skill's own lock.
    pub lock: Option<String>,
    pub node: Supply,
    pub git: Option<Supply>,
    pub flavour: String,
}

impl NpmOrder {
    pub fn recipe(&self) -> Recipe {
        // Compiled addons work with one major version of Node.
        let node = self.node.version().map_or(0, |version| version.0);
        let setting = format!("node {node} {}{}", digest(self.lock.as_deref()), self.flavour);
        Recipe {
            ecosystem: Ecosystem::Npm,
            setting,
            specs: self.requirements.iter().map(spec_of).collect(),
        }
    }

    /// An environment that serves: its own, or a larger one of the same skill.
    pub fn find(&self, shelf: &Shelf, user: Option<User<'_>>) -> Option<(Entry, Arc<Environment>)> {
        let essential: Vec<_> =
            self.requirements.iter().filter(|wanted| wanted.essential).map(spec_of).collect();
        shelf.candidates(self.recipe(), essential, user).next()
    }

    /// The Node that installs: the script's own, unless that came without npm.
    pub fn installer(&self, environments: &Environments) -> Supply {
        match &self.node {
            Supply::Here(node) if npm_of(node).is_none() => environments
                .conda(CondaOrder::node(node.version.map_or(0, |version| version.0).max(20))),
            node => node.clone(),
        }
    }
}

pub(crate) fn spec_of(requirement: &Requirement) -> String {
    format!("{}@{}", requirement.name, requirement.spec)
}

pub(crate) fn npm_of(node: &Tool) -> Option<PathBuf> {
    let mut places = ["lib/node_modules/npm/bin/npm-cli.js", "share/nodejs/npm/bin/npm-cli.js"]
        .map(|place| node.prefix().join(place))
        .into_iter();
    places.find(|path| node.has(path))
}
