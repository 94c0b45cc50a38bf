//! What the header of a SKILL.md asks for: `requires`, `install` and `compatibility`.

use serde_json::{Map, Value};

use super::Ecosystem;
use crate::needs::names::{is_program_name, is_variable_name};
use crate::needs::{Basis, Evidence, Limit, ProgramNeed, Requirement, VariableNeed};
use crate::tables::conda_package_for;
use crate::{Package, Runtime, VersionRange};

const MOST: usize = 100;

#[derive(Debug, Default)]
pub(in crate::needs) struct Stated {
    pub programs: Vec<ProgramNeed>,
    pub variables: Vec<VariableNeed>,
    packages: Vec<(Ecosystem, Requirement)>,
    /// In lower case.
    compatibility: String,
    compatibility_at: Evidence,
}

impl Stated {
    pub fn read(package: &Package) -> Self {
        let header = &package.header;
        let at = |key, reason| Evidence::at(&package.skill_file, header.line_of(key), reason);
        let compatibility = header.fields.get("compatibility").and_then(Value::as_str);
        let compatibility = compatibility.unwrap_or_default().chars().take(2000);
        let mut stated = Self {
            compatibility: compatibility.collect::<String>().to_ascii_lowercase(),
            compatibility_at: at("compatibility", "names it under compatibility"),
            ..Self::default()
        };
        stated.section(&header.fields, &at("requires", "requires it"));
        if let Some(metadata) = header.fields.get("metadata").and_then(table) {
            let evidence = at("metadata", "requires it");
            stated.section(&metadata, &evidence);
            // Each client keeps its keys under its own name.
            for section in metadata.values().take(MOST).filter_map(table) {
                stated.section(&section, &evidence);
            }
        }
        stated
    }

    fn section(&mut self, section: &Map<String, Value>, evidence: &Evidence) {
        let requires = Value::Object(section.get("requires").and_then(table).unwrap_or_default());
        for (key, essential) in [("bins", true), ("anyBins", false)] {
            words(&requires[key]).for_each(|name| self.program(name, essential, evidence));
        }
        words(&requires["env"]).for_each(|name| self.variable(name, true, evidence));
        for (key, ecosystem) in [("pip", Ecosystem::Python), ("npm", Ecosystem::Npm)] {
            words(&requires[key]).for_each(|text| self.package(ecosystem, text, evidence));
        }
        let items =
            |key| section.get(key).and_then(Value::as_array).into_iter().flatten().take(MOST);
        for entry in items("envVars") {
            words(&entry["name"])
                .for_each(|it| self.variable(it, entry["required"] == true, evidence));
        }
        let primary = section.get("primaryEnv").into_iter().flat_map(words);
        primary.for_each(|name| self.variable(name, false, evidence));
        for step in items("install") {
            words(&step["bins"]).for_each(|name| self.program(name, false, evidence));
            let ecosystem = match step["kind"].as_str() {
                Some("uv" | "pip") => Ecosystem::Python,
                Some("node" | "npm") => Ecosystem::Npm,
                _ => continue,
            };
            let packages = words(&step["package"]).chain(words(&step["packages"]));
            packages.for_each(|text| self.package(ecosystem, text, evidence));
        }
    }

    fn program(&mut self, name: &str, essential: bool, evidence: &Evidence) {
        let is_new = self.programs.len() < MOST && self.programs.iter().all(|it| it.name != name);
        if is_new && is_program_name(name) {
            self.programs.push(ProgramNeed {
                name: name.to_owned(),
                conda_package: conda_package_for(name),
                package: None,
                essential,
                basis: Basis::Declared,
                evidence: evidence.clone(),
            });
        }
    }

    fn variable(&mut self, name: &str, required: bool, evidence: &Evidence) {
        let is_new = self.variables.len() < MOST && self.variables.iter().all(|it| it.name != name);
        if is_new && is_variable_name(name) {
            let (name, evidence) = (name.to_owned(), evidence.clone());
            self.variables.push(VariableNeed { name, required, evidence });
        }
    }

    fn package(&mut self, ecosystem: Ecosystem, text: &str, evidence: &Evidence) {
        let package = ecosystem.requirement(text, Basis::Declared, evidence.clone());
        self.packages
            .extend(package.filter(|_| self.packages.len() < MOST).map(|it| (ecosystem, it)));
    }

    pub fn packages(&self, ecosystem: Ecosystem) -> impl Iterator<Item = &Requirement> {
        self.packages.iter().filter(move |(it, _)| *it == ecosystem).map(|(_, package)| package)
    }

    /// What follows each use of a name as a word in `compatibility`.
    fn after<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let in_word = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let text = &self.compatibility;
        let sides = text.match_indices(name).map(|(at, _)| (&text[..at], &text[at + name.len()..]));
        let words = sides.filter(move |(a, b)| !a.ends_with(in_word) && !b.starts_with(in_word));
        words.map(|(_, after)| after)
    }

    pub fn mention_of(&self, name: &str) -> Option<Evidence> {
        self.after(name).next().map(|_| self.compatibility_at.clone())
    }

    pub fn versions_of(&self, runtime: &Runtime) -> Option<Limit> {
        let is_versioned = matches!(runtime, Runtime::Python | Runtime::Node | Runtime::Ruby);
        let range = self.after(runtime.name()).filter(|_| is_versioned).find_map(range_in_words)?;
        let reason = format!("asks for {runtime} {range}");
        Some((range, Evidence { reason, ..self.compatibility_at.clone() }))
    }
}

/// Reads "3.10+", ">=3.10,<3.14" or "3.9 to 3.12". A lone version is taken for the lowest.
fn range_in_words(text: &str) -> Option<VersionRange> {
    let number = |text: &str| {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        text[..end].trim_end_matches('.').to_owned()
    };
    let text = text.trim_start_matches(".js").trim_start_matches([' ', '(', '`', 'v', '≥']);
    if text.starts_with(['>', '<', '=']) {
        let end = text.find(|c: char| !c.is_ascii_digit() && !" .,<>=".contains(c));
        let clauses = text[..end.unwrap_or(text.len())].split(". ").next()?;
        let bounds = clauses.split(',').take_while(|it| it.trim().starts_with(['>', '<', '=']));
        return Some(VersionRange::parse(&bounds.collect::<Vec<_>>().join(",")));
    }
    let lowest = Some(number(text)).filter(|it| it.starts_with(|c: char| c.is_ascii_digit()))?;
    let rest = text[lowest.len()..].trim_start();
    let links = ["-", "–", "to ", "through "];
    let highest = links.iter().find_map(|link| rest.strip_prefix(link)).map(str::trim_start);
    Some(VersionRange::parse(&format!(">={lowest},<={}", highest.map(number).unwrap_or_default())))
}

/// A table, also where it is written as a string of JSON because the spec allows only strings.
fn table(value: &Value) -> Option<Map<String, Value>> {
    match value {
        Value::Object(table) => Some(table.clone()),
        Value::String(text) => serde_json::from_str(text).ok(),
        _ => None,
    }
}

/// The strings of a list, or the words of a string.
fn words(value: &Value) -> impl Iterator<Item = &str> {
    let listed = value.as_array().into_iter().flatten().filter_map(Value::as_str);
    let written = value.as_str().into_iter().flat_map(|text| text.split([' ', ',']));
    listed.chain(written).filter(|word| !word.is_empty()).take(MOST)
}
