//! What uv answers with, which is a `pylock.toml`, and what an environment's own lock says.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use skillpen_skill::Pins;

use super::uv::quoted;
use crate::InstallError;

#[derive(Deserialize)]
struct PyLock {
    #[serde(default)]
    packages: Vec<Locked>,
}

/// A release, with the files of it that fit this machine.
#[derive(Deserialize)]
pub(super) struct Locked {
    pub name: String,
    #[serde(default)]
    pub version: String,
    pub sdist: Option<Download>,
    #[serde(default)]
    pub wheels: Vec<Download>,
}

/// A source archive or a wheel.
#[derive(Deserialize)]
pub(super) struct Download {
    pub url: Option<String>,
    pub path: Option<String>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

/// What is to be installed of one package.
pub(super) struct Wheel {
    pub name: String,
    pub version: String,
    /// The file must have one of them.
    pub hashes: BTreeSet<String>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Locked>, InstallError> {
    let lock = toml::from_str::<PyLock>(text);
    Ok(lock.map_err(|error| InstallError::failed("the Python packages", error.message()))?.packages)
}

/// An earlier answer, whose versions uv keeps where they fit.
pub(super) fn preferring(pins: &Pins) -> String {
    let packages = pins.iter().filter_map(|pin| {
        let (name, version) = (quoted(&pin.name), quoted(pin.version.as_ref()?));
        Some(format!("[[packages]]\nname = {name}\nversion = {version}\n"))
    });
    format!("lock-version = '1.0'\ncreated-by = 'skillpen'\n{}", String::from_iter(packages))
}

impl Locked {
    pub fn spec(&self) -> String {
        format!("{}=={}", self.name, self.version)
    }
}

impl Download {
    pub fn hash(&self) -> Option<String> {
        self.hashes.get("sha256").map(|digits| format!("sha256:{digits}"))
    }
}

impl Wheel {
    /// As a requirements file has it, with `gap` before each hash.
    pub fn requirement(&self, gap: &str) -> String {
        let hashes: String = self.hashes.iter().flat_map(|hash| [gap, "--hash=", hash]).collect();
        format!("{}=={}{hashes}", self.name, self.version)
    }

    pub fn write_all(wheels: &[Self]) -> String {
        wheels.iter().map(|wheel| wheel.requirement(" \\\n    ") + "\n").collect()
    }

    pub fn read_all(text: &str) -> Vec<Self> {
        let read = |line: &str| {
            let mut words = line.split_whitespace();
            let (name, version) = words.next()?.split_once("==")?;
            let hashes = words.filter_map(|word| Some(word.strip_prefix("--hash=")?.to_owned()));
            Some(Self { name: name.into(), version: version.into(), hashes: hashes.collect() })
        };
        text.replace("\\\n", " ").lines().filter_map(read).collect()
    }
}
