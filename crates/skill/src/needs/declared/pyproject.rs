//! Python's declarations in TOML: pyproject.toml, and the PEP 723 block of a script.

use toml::{Table, Value};

use super::{Declarations, MOST};
use crate::needs::{Basis, Evidence, Requirement};
use crate::text::line_at;
use crate::{PackagePath, VersionRange};

const LARGEST: usize = 64 << 10;

struct Document<'a> {
    path: &'a PackagePath,
    text: &'a str,
    lines_above: usize,
}

pub(in crate::needs) fn inline(path: &PackagePath, source: &str) -> Option<Declarations> {
    const OPENING: &str = "# /// script";
    let mut starts = memchr::memmem::find_iter(source.as_bytes(), OPENING);
    let start = starts.find(|at| *at == 0 || source.as_bytes()[at - 1] == b'\n')?;
    let comments = source[start..].lines().skip(1).map_while(|line| line.strip_prefix('#'));
    let lines: Vec<_> = comments.take(2 * MOST).collect();
    let text = lines[..lines.iter().position(|line| line.trim() == "///")?].join("\n");
    let document = Document { path, text: &text, lines_above: line_at(source, start) };
    let table = document.parse()?;
    let dependencies = table.get("dependencies");
    Some(Declarations {
        general: document.list(dependencies),
        is_complete: dependencies.is_some(),
        python: document.python(table.get("requires-python")),
        ..Declarations::default()
    })
}

pub(super) fn project(path: &PackagePath, text: &str) -> Option<Declarations> {
    let document = Document { path, text, lines_above: 0 };
    let root = document.parse()?;
    let at = |keys: &str| keys.split('.').try_fold(&root, |value, key| value.get(key));
    let values = |keys| at(keys).and_then(Value::as_table).into_iter().flat_map(Table::values);
    let mut general = document.list(at("project.dependencies"));
    general.extend(document.poetry(at("tool.poetry.dependencies")));
    let extras = values("project.optional-dependencies").chain(values("dependency-groups"));
    let groups = values("tool.poetry.group").map(|group| group.get("dependencies"));
    let on_request = (extras.flat_map(|list| document.list(Some(list))))
        .chain(groups.flat_map(|table| document.poetry(table)));
    Some(Declarations {
        folder: path.folder().to_owned(),
        general,
        on_request: on_request.take(MOST).collect(),
        is_complete: false,
        python: document
            .python(at("project.requires-python").or(at("tool.poetry.dependencies.python"))),
    })
}

impl Document<'_> {
    fn parse(&self) -> Option<Value> {
        (self.text.len() <= LARGEST).then(|| self.text.parse().ok().map(Value::Table))?
    }

    fn evidence(&self, written: &str, reason: String) -> Evidence {
        let quoted =
            ['"', '\''].into_iter().find_map(|it| self.text.find(&format!("{it}{written}")));
        let offset = quoted.or_else(|| self.text.find(written)).unwrap_or(0);
        Evidence::at(self.path, self.lines_above + line_at(self.text, offset), reason)
    }

    fn requirement(&self, text: &str, written: &str) -> Option<Requirement> {
        Requirement::python(text, Basis::Declared, self.evidence(written, "lists it".into()))
    }

    fn list(&self, list: Option<&Value>) -> Vec<Requirement> {
        let items = list.and_then(Value::as_array).into_iter().flatten().take(MOST);
        items.filter_map(Value::as_str).filter_map(|text| self.requirement(text, text)).collect()
    }

    fn python(&self, range: Option<&Value>) -> Option<(VersionRange, Evidence)> {
        let text = range?.as_str()?;
        let range = VersionRange::parse(text);
        Some((range, self.evidence(text, format!("asks for Python {range}"))))
    }

    fn poetry(&self, table: Option<&Value>) -> Vec<Requirement> {
        let entries = table.and_then(Value::as_table).into_iter().flatten().take(MOST);
        let entries = entries.filter(|(name, _)| *name != "python");
        entries.filter_map(|(name, it)| self.requirement(&poetry_line(name, it)?, name)).collect()
    }
}

/// A dependency of Poetry's as PEP 508 has it.
fn poetry_line(name: &str, entry: &Value) -> Option<String> {
    let field = |key| entry.get(key).and_then(Value::as_str);
    if field("path").is_some() || entry.get("optional").and_then(Value::as_bool) == Some(true) {
        return None;
    }
    let extras = entry.get("extras").and_then(Value::as_array).into_iter().flatten();
    let extras: Vec<_> = extras.filter_map(Value::as_str).collect();
    let extras = if extras.is_empty() { String::new() } else { format!("[{}]", extras.join(",")) };
    let revision = field("rev").or(field("tag")).or(field("branch"));
    let source = match (field("git"), field("url")) {
        (Some(git), _) => {
            format!(" @ git+{git}{}", revision.map_or(String::new(), |it| format!("@{it}")))
        }
        (_, Some(url)) => format!(" @ {url}"),
        _ => poetry_versions(entry.as_str().or(field("version")).unwrap_or("*")),
    };
    Some(format!("{name}{extras}{source}"))
}

fn poetry_versions(range: &str) -> String {
    let version = range.trim_start_matches(['^', '~']).trim();
    let parts: Vec<u64> = version.split('.').map_while(|part| part.parse().ok()).collect();
    let up_to = |index: usize| {
        let kept: String = parts[..index].iter().map(|part| format!("{part}.")).collect();
        format!(">={version},<{kept}{}", parts[index].saturating_add(1))
    };
    match range.chars().next() {
        Some('^') if !parts.is_empty() => {
            up_to(parts.iter().position(|part| *part > 0).unwrap_or(parts.len() - 1))
        }
        Some('~') if !parts.is_empty() => up_to(parts.len().min(2) - 1),
        Some('0'..='9') => format!("=={range}"),
        Some('<' | '>' | '=' | '!' | '~') if !range.contains('|') => range.to_owned(),
        _ => String::new(),
    }
}
