//! Files that list skills which lie elsewhere: a site's index, a plugin marketplace and a project's
//! `skills-lock.json`. Each is read into the same entries, and a faulty entry never hides another.

mod index;
mod lock;
mod marketplace;

use std::io;
use std::path::Path;

use serde_json::Value;
use skillpen_policy::{Error, ErrorKind};
use skillpen_skill::{PackagePath, Source};
use url::Url;

pub(crate) use self::lock::differs_from_lock;
use crate::LocalSource;
use crate::paths::{join, parent};
use crate::remote::Address;

pub(crate) const MARKETPLACE: &str = ".claude-plugin/marketplace.json";
const LONGEST_LIST: u64 = 8 << 20;
const MOST_ENTRIES: usize = 5000;

#[derive(Clone)]
pub(crate) struct Entry {
    pub name: String,
    pub target: Result<Target, Error>,
}

#[derive(Clone)]
pub(crate) struct Target {
    pub location: Location,
    /// In the tree that lies there.
    pub folder: String,
    pub kind: EntryKind,
}

#[derive(Clone)]
pub(crate) enum Location {
    Address(Address),
    Verified {
        url: Url,
        sha256: String,
    },
    Files {
        folder: Url,
        paths: Vec<PackagePath>,
    },
    /// The tree that holds the list.
    Beside(LocalSource),
}

#[derive(Clone)]
pub(crate) enum EntryKind {
    /// The skill in the folder, or else the one of the entry's name. A lock has a hash of its files.
    Skill { hash: Option<String> },
    /// The skills in these folders.
    Plugin { folders: Vec<String> },
}

/// Where a list lies, which its relative addresses start from.
#[derive(Clone, Copy)]
enum Base<'a> {
    Url(&'a Url),
    Folder(&'a LocalSource, &'a str),
}

/// `None` if the file is no list.
pub(crate) fn read_downloaded(file: &Path, url: &Url) -> Result<Option<Vec<Entry>>, Error> {
    let content = std::fs::metadata(file).and_then(|metadata| match metadata.len() {
        ..=LONGEST_LIST => std::fs::read(file),
        _ => Err(io::ErrorKind::FileTooLarge.into()),
    });
    entries(&parse(content, url.as_str())?, Base::Url(url))
}

/// The list that `tree.below` names, if that is a file.
pub(crate) fn read_named(tree: &LocalSource, source: &Source) -> Result<Option<Vec<Entry>>, Error> {
    let path = &tree.below;
    let Some(content) = source.file(path, LONGEST_LIST).filter(|_| path.ends_with(".json")) else {
        return Ok(None);
    };
    let entries = entries(&parse(content, path)?, Base::Folder(tree, parent(path)))?;
    let hint = "Give a skills-lock.json, a marketplace.json or a site's index.json.";
    entries
        .map(Some)
        .ok_or_else(|| Error::invalid(format!("`{path}` is not a list of skills"), hint))
}

/// The plugins of the marketplace in the folder `tree.below`, if there is one.
pub(crate) fn read_marketplace(
    tree: &LocalSource,
    source: &Source,
    own_url: Option<&Url>,
) -> Result<Vec<Entry>, Error> {
    let Some(content) = source.file(&join(&tree.below, MARKETPLACE), LONGEST_LIST) else {
        return Ok(Vec::new());
    };
    let list = parse(content, "the marketplace")?;
    let mut plugins = entries(&list, Base::Folder(tree, &tree.below))?.unwrap_or_default();
    // Many a plugin is its own marketplace, and names itself by its URL.
    let manifest = source.file(&join(&tree.below, ".claude-plugin/plugin.json"), LONGEST_LIST);
    let manifest = manifest.and_then(|content| parse(content, "").ok()).unwrap_or_default();
    let plain =
        |url: &Url| url.as_str().trim_end_matches('/').trim_end_matches(".git").to_lowercase();
    for Entry { name, target } in &mut plugins {
        if let Ok(target) = target
            && let Location::Address(address) = &target.location
            && (manifest["name"] == *name || own_url.map(plain) == Some(plain(&address.url)))
        {
            target.location = Location::Beside(tree.clone());
        }
    }
    Ok(plugins)
}

fn parse(content: io::Result<Vec<u8>>, what: &str) -> Result<Value, Error> {
    let parsed = content.and_then(|content| {
        Ok(serde_json::from_slice(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content))?)
    });
    parsed.map_err(|error| {
        Error::caused(ErrorKind::InvalidPackage, error, "It must be JSON, of at most 8 MiB.")
            .context(format!("{what} cannot be read"))
    })
}

fn entries(list: &Value, base: Base<'_>) -> Result<Option<Vec<Entry>>, Error> {
    let size = |key: &str| {
        list[key].as_array().map(Vec::len).or(list[key].as_object().map(|map| map.len()))
    };
    if size("plugins").max(size("skills")) > Some(MOST_ENTRIES) {
        let message = format!("the list has more than {MOST_ENTRIES} entries");
        return Err(Error::too_much(
            message,
            "Add the skills that you want by their own addresses.",
        ));
    }
    Ok(match (&list["plugins"], &list["skills"]) {
        (Value::Array(plugins), _) => {
            Some(named(plugins, |plugin| marketplace::target(list, plugin, base)))
        }
        (_, Value::Array(skills)) => {
            index::check_schema(list)?;
            Some(named(skills, |skill| index::target(list, skill, base)))
        }
        (_, Value::Object(skills)) => {
            let entry = |(name, skill): (&String, _)| Entry::new(name, lock::target(skill, base));
            Some(skills.iter().map(entry).collect())
        }
        _ => None,
    })
}

fn named(items: &[Value], target: impl Fn(&Value) -> Result<Target, Error>) -> Vec<Entry> {
    let entry = |(at, item): (usize, &Value)| match field(item, "name") {
        Ok(name) => Entry::new(name, target(item)),
        Err(error) => Entry { name: format!("entry {}", at + 1), target: Err(error) },
    };
    items.iter().enumerate().map(entry).collect()
}

fn field<'a>(entry: &'a Value, key: &str) -> Result<&'a str, Error> {
    entry[key]
        .as_str()
        .filter(|text| !text.is_empty())
        .ok_or_else(|| faulty(format!("its entry has no `{key}`")))
}

fn faulty(message: String) -> Error {
    Error::new(ErrorKind::InvalidPackage, message, "Correct the list, or tell its publisher.")
}

impl Entry {
    /// The name is stored and logged, so it is kept short and printable.
    fn new(name: &str, target: Result<Target, Error>) -> Self {
        Self { name: name.chars().filter(|c| !c.is_control()).take(200).collect(), target }
    }
}

impl Base<'_> {
    fn url(self, written: &str) -> Result<Url, Error> {
        let base = if let Self::Url(base) = self { Some(base) } else { None };
        let url = Url::options().base_url(base).parse(written);
        url.map_err(|error| faulty(format!("`{written:.200}` is not a URL: {error}")))
    }

    /// A folder that the list names by its path, which must not lead out of the list's own.
    fn beside(self, written: &str) -> Result<(Location, String), Error> {
        let Self::Folder(tree, folder) = self else {
            let message =
                format!("it lies at `{written:.200}` beside the list, which was downloaded alone");
            return Err(Error::not_found(message, "Give the repository that holds the list."));
        };
        let path =
            crate::remote::folder_in_source(written).ok().filter(|_| !written.starts_with('/'));
        let outside = || {
            Error::invalid(
                format!("`{written:.200}` is outside the list's folder"),
                "Add it by its own path.",
            )
        };
        Ok((Location::Beside(tree.clone()), join(folder, &path.ok_or_else(outside)?)))
    }
}

/// The address that a list gives for a repository, and the folder in it.
fn repository(url: &str, reference: Option<&str>) -> Result<(Location, String), Error> {
    let source = crate::RemoteSource {
        reference: reference.map(str::to_owned),
        ..crate::RemoteSource::at(url)
    };
    let mut address = source.address()?;
    // The whole tree is kept for other entries, so none of them narrows it.
    let folders = address.selections.iter_mut().map(|one| std::mem::take(&mut one.folder));
    let folder = folders.collect::<Vec<_>>().pop().unwrap_or_default();
    Ok((Location::Address(address), folder))
}
