//! Python's lock files. They give versions and hashes, never addresses: a package never chooses the index.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use crate::needs::{Basis, Evidence, Limit, PYTHON_LOCKS, Requirement};
use crate::text::{excerpt, line_at};
use crate::{File, PackagePath, VersionRange};

const LARGEST: usize = 8 << 20;

pub type Pins = BTreeSet<Arc<Pin>>;

/// What a Python package has to be, if it is installed at all.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pin {
    /// Normalised.
    pub name: String,
    /// One PEP 508 line, without extras.
    pub constraint: String,
    /// The release that the hashes are of. Without it, they hold for any.
    pub version: Option<String>,
    /// Each as `sha256:HEX`.
    pub hashes: Vec<String>,
}

impl Pin {
    /// Fails if a hash is not safe to hand to an installer.
    pub(super) fn new(
        of: &Requirement,
        version: Option<String>,
        hashes: Vec<String>,
    ) -> Option<Arc<Self>> {
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_alphanumeric());
        let is_hash = |hash: &String| {
            hash.split_once(':').is_some_and(|(kind, digits)| is_word(kind) && is_word(digits))
        };
        let rest = of.spec.split_once(']').map_or(&of.spec[of.name.len()..], |(_, rest)| rest);
        let (name, constraint) = (of.name.clone(), format!("{}{rest}", of.name));
        hashes.iter().all(is_hash).then(|| Arc::new(Self { name, constraint, version, hashes }))
    }
}

#[derive(Default)]
pub(in crate::needs) struct Lock {
    pub pins: Pins,
    pub python: Option<Limit>,
    /// What had to be passed over, and why.
    pub unread: Vec<Evidence>,
}

/// uv's format and PEP 751's differ in little but their names.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Document {
    requires_python: Option<toml::Spanned<String>>,
    #[serde(default, alias = "package")]
    packages: Vec<Locked>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Locked {
    name: toml::Spanned<String>,
    version: Option<String>,
    marker: Option<String>,
    #[serde(default)]
    resolution_markers: Vec<String>,
    #[serde(default)]
    source: toml::Table,
    vcs: Option<toml::Table>,
    archive: Option<toml::Table>,
    sdist: Option<Download>,
    #[serde(default)]
    wheels: Vec<Download>,
}

#[derive(Deserialize)]
struct Download {
    hash: Option<String>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

impl Lock {
    pub fn is_one(path: &PackagePath) -> bool {
        PYTHON_LOCKS.contains(&path.name()) || path.name().ends_with(".py.lock")
    }

    pub fn read(path: &PackagePath, file: &File) -> Self {
        let text = file.text();
        let at = |offset, reason| Evidence::at(path, line_at(&text, offset), reason);
        let document = match text.len() > LARGEST {
            true => Err(at(0, format!("it is over {}", crate::format_size(LARGEST as u64)))),
            false => toml::from_str::<Document>(&text).map_err(|error| {
                let offset = error.span().map_or(0, |span| span.start);
                at(offset, format!("it is not a valid lock: {}", error.message()))
            }),
        };
        let Document { requires_python, packages } = match document {
            Ok(document) => document,
            Err(evidence) => return Self { unread: vec![evidence], ..Self::default() },
        };
        let python = requires_python.map(|text| {
            let range = VersionRange::parse(text.get_ref());
            (range, at(text.span().start, format!("asks for Python {range}")))
        });
        let mut lock = Self { python, ..Self::default() };
        for locked in packages.iter().filter(|locked| !locked.is_local()) {
            match locked.pin() {
                Some(pin) => drop(lock.pins.insert(pin)),
                None if lock.unread.len() < super::MOST => {
                    let name = excerpt(locked.name.get_ref());
                    let reason = format!("`{name}` is not locked to a release on a public index");
                    lock.unread.push(at(locked.name.span().start, reason));
                }
                None => {}
            }
        }
        lock
    }
}

impl Locked {
    fn is_remote(&self) -> bool {
        let in_source = ["git", "url"].iter().any(|kind| self.source.contains_key(*kind));
        in_source || self.vcs.is_some() || self.archive.is_some()
    }

    /// The project itself, or a folder beside it.
    fn is_local(&self) -> bool {
        !self.is_remote() && self.sdist.is_none() && self.wheels.is_empty()
    }

    fn pin(&self) -> Option<Arc<Pin>> {
        // A build such as `2.5+cpu` exists only on the index that its author used.
        let version = self.version.as_ref().filter(|it| !it.contains('+') && !self.is_remote())?;
        let markers = self.marker.iter().chain(&self.resolution_markers);
        // PEP 751's extras and groups choose packages, and not their versions.
        let markers =
            markers.filter(|it| !it.contains("extras") && !it.contains("dependency_groups"));
        let markers: Vec<_> = markers.map(|marker| format!("({marker})")).collect();
        let mut line = format!("{}=={version}", self.name.get_ref());
        if !markers.is_empty() {
            line += &format!(" ; {}", markers.join(" or "));
        }
        let requirement =
            Requirement::python_within(usize::MAX, &line, Basis::Declared, Evidence::default())?;
        let hashes = self.sdist.iter().chain(&self.wheels).filter_map(|file| {
            let sha256 = file.hashes.get("sha256").map(|digits| format!("sha256:{digits}"));
            file.hash.clone().or(sha256)
        });
        Pin::new(&requirement, Some(version.clone()), hashes.collect())
    }
}
