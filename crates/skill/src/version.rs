use std::fmt;

use serde::{Deserialize, Serialize};

/// A runtime's major and minor version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u32, pub u32);

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers =
            text.trim().trim_start_matches('v').split('.').map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    }

    fn next_major(self) -> Self {
        Self(self.0.saturating_add(1), 0)
    }

    fn next_minor(self) -> Self {
        Self(self.0, self.1.saturating_add(1))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

/// The default holds every version.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VersionRange {
    pub from: Option<Version>,
    pub below: Option<Version>,
}

impl VersionRange {
    pub fn at_least(version: Version) -> Self {
        Self { from: Some(version), below: None }
    }

    pub fn before(version: Version) -> Self {
        Self { from: None, below: Some(version) }
    }

    pub fn contains(self, version: Version) -> bool {
        self.from.is_none_or(|from| from <= version)
            && self.below.is_none_or(|below| version < below)
    }

    pub fn intersect(self, other: Self) -> Self {
        Self {
            from: self.from.max(other.from),
            below: self.below.into_iter().chain(other.below).min(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.from.zip(self.below).is_some_and(|(from, below)| from >= below)
    }

    /// Reads the ranges of Python, Poetry and npm. Alternatives give the one range that spans them.
    pub(crate) fn parse(text: &str) -> Self {
        let span = |a: Self, b: Self| Self {
            from: a.from.min(b.from),
            below: a.below.zip(b.below).map(|(a, b)| a.max(b)),
        };
        text.split("||").map(Self::of_clauses).reduce(span).unwrap_or_default()
    }

    fn of_clauses(mut text: &str) -> Self {
        let mut range = Self::default();
        while let Some(start) = text.find(|c: char| c.is_ascii_digit()) {
            let (operator, rest) = text.split_at(start);
            let end = rest.find([',', ' ', '<', '>']).unwrap_or(rest.len());
            let operator = operator.trim_matches([',', ' ', 'v']);
            text = &rest[end..];
            let operator = if text.starts_with(" - ") { ">=" } else { operator };
            range = range.intersect(Self::of_clause(operator, &rest[..end]).unwrap_or_default());
        }
        range
    }

    fn of_clause(operator: &str, number: &str) -> Option<Self> {
        let version = Version::parse(number)?;
        let parts: Vec<u32> = number.split('.').map_while(|part| part.parse().ok()).collect();
        let next = if parts.len() == 1 { version.next_major() } else { version.next_minor() };
        let up_to = |below| Self { from: Some(version), below: Some(below) };
        Some(match operator {
            ">=" | ">" => Self::at_least(version),
            "<" if parts.get(2).is_none_or(|patch| *patch == 0) => Self::before(version),
            "<" | "<=" | "-" => Self::before(next),
            "^" => up_to(version.next_major()),
            "~=" if parts.len() < 3 => up_to(version.next_major()),
            "" | "=" | "==" | "===" | "~" | "~=" => up_to(next),
            _ => return None,
        })
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.from, self.below) {
            (Some(from), Some(below)) => write!(formatter, ">={from},<{below}"),
            (Some(from), None) => write!(formatter, ">={from}"),
            (None, Some(below)) => write!(formatter, "<{below}"),
            (None, None) => Ok(()),
        }
    }
}
