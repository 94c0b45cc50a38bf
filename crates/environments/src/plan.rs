//! What an install would fetch, in words for whoever has to approve it.

use std::fmt;

use serde::Serialize;
use skillpen_skill::{Basis, Evidence, Requirement};
use utoipa::ToSchema;

use crate::Ecosystem;

#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Planned {
    pub name: String,
    /// As the installer is given it.
    pub spec: String,
    pub ecosystem: Ecosystem,
    pub source: String,
    /// The name comes only from an import, so it may be a squatter's.
    pub guess: bool,
    /// It comes from git or a URL.
    pub url: bool,
    /// The script can start without it.
    pub optional: bool,
    /// `None` for an installer.
    pub evidence: Option<Evidence>,
}

/// Something that a script needs, and that skillpen cannot install.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Lack {
    pub name: String,
    pub evidence: Evidence,
}

impl Planned {
    pub(crate) fn package(requirement: &Requirement, ecosystem: Ecosystem, registry: &str) -> Self {
        let Requirement { name, spec, is_url, basis, evidence, .. } = requirement;
        Self {
            name: name.clone(),
            spec: match ecosystem {
                Ecosystem::Npm if spec == "*" => name.clone(),
                Ecosystem::Npm => format!("{name}@{spec}"),
                _ => spec.clone(),
            },
            ecosystem,
            source: if *is_url { "a URL".into() } else { registry.into() },
            guess: *basis == Basis::Guessed,
            url: *is_url,
            optional: false,
            evidence: Some(evidence.clone()),
        }
    }
}

/// Such as `scripts/plot.py:3 imports yaml`.
pub fn describe(Evidence { file, line, reason }: &Evidence) -> String {
    let line = line.map(|line| format!(":{line}")).unwrap_or_default();
    format!("{file}{line} {reason}").trim().to_owned()
}

impl fmt::Display for Planned {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = self.evidence.as_ref().map_or("installs the packages".into(), describe);
        write!(formatter, "{}, from {} ({why})", self.spec, self.source)?;
        let marks = [
            (self.guess, " [GUESS: nothing declares this name]"),
            (self.url, " [URL: no registry has seen this code]"),
            (self.optional, " [optional]"),
        ];
        marks
            .into_iter()
            .filter(|(applies, _)| *applies)
            .try_for_each(|(_, mark)| formatter.write_str(mark))
    }
}
