//! Python's declarations in TOML: pyproject.toml, and the PEP 723 block of a script.

use std::cell::RefCell;

use toml::{Table, Value};

use super::{Declarations, MOST, passed_over};
use crate::needs::{Basis, Evidence, Requirement};
use crate::text::{line_at, lines};
use crate::{PackagePath, VersionRange};

const LARGEST: usize = 64 << 10;

struct Document<'a> {
    path: &'a PackagePath,
    text: &'a str,
    lines_above: usize,
    unread: RefCell<Vec<Evidence>>,
}

pub(in crate::needs) fn inline(path: &PackagePath, source: &str) -> Option<Declarations> {
    const OPENING: &str = "# /// script";
    let mut starts = memchr::memmem::find_iter(source.as_bytes(), OPENING);
    let start = starts.find(|at| *at == 0 || b"\r\n".contains(&source.as_bytes()[at - 1]))?;
    let comments = lines(&source[start..]).skip(1).map_while(|line| line.strip_prefix('#'));
    let lines: Vec<_> = comments.take(2 * MOST).collect();
    let end = lines.iter().position(|line| line.trim() == "///");
    let text = lines[..end.unwrap_or(0)].join("\n");
    let document = Document::new(path, &text, line_at(source, start));
    if end.is_none() {
        document.pass_over(0, "no `# ///` line ends the block before its comments end".into());
    }
    let table = document.parse();
    let dependencies = table.get("dependencies");
    Some(Declarations {
        general: document.list(dependencies),
        is_complete: dependencies.is_some(),
        python: document.python(table.get("requires-python")),
        requires_python: table.get("requires-python").and_then(Value::as_str).map(str::to_owned),
        unread: document.unread.take(),
        ..Declarations::default()
    })
}

pub(super) fn project(path: &PackagePath, text: &str) -> Declarations {
    let document = Document::new(path, text, 0);
    let root = document.parse();
    let at = |keys: &str| keys.split('.').try_fold(&root, |value, key| value.get(key));
    let values = |keys| at(keys).and_then(Value::as_table).into_iter().flat_map(Table::values);
    let mut general = document.list(at("project.dependencies"));
    general.extend(document.poetry(at("tool.poetry.dependencies")));
    let extras = values("project.optional-dependencies").chain(values("dependency-groups"));
    let groups = values("tool.poetry.group").map(|group| group.get("dependencies"));
    let on_request = (extras.flat_map(|list| document.list(Some(list))))
        .chain(groups.flat_map(|table| document.poetry(table)));
    Declarations {
        folder: path.folder().to_owned(),
        general,
        on_request: on_request.take(MOST).collect(),
        python: document
            .python(at("project.requires-python").or(at("tool.poetry.dependencies.python"))),
        unread: document.unread.take(),
        ..Declarations::default()
    }
}

impl<'a> Document<'a> {
    fn new(path: &'a PackagePath, text: &'a str, lines_above: usize) -> Self {
        Self { path, text, lines_above, unread: RefCell::default() }
    }

    /// Empty if it cannot be read.
    fn parse(&self) -> Value {
        if self.text.len() > LARGEST {
            self.pass_over(0, format!("it is over {}", crate::format_size(LARGEST as u64)));
            return Value::Table(Table::new());
        }
        Value::Table(self.text.parse().unwrap_or_else(|error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            self.pass_over(offset, format!("it is not valid TOML: {}", error.message()));
            Table::new()
        }))
    }

    fn pass_over(&self, offset: usize, reason: String) {
        let line = self.lines_above + line_at(self.text, offset);
        self.unread.borrow_mut().push(Evidence::at(self.path, line, reason));
    }

    fn evidence(&self, written: &str, reason: String) -> Evidence {
        let quoted =
            ['"', '\''].into_iter().find_map(|it| self.text.find(&format!("{it}{written}")));
        let offset = quoted.or_else(|| self.text.find(written)).unwrap_or(0);
        Evidence::at(self.path, self.lines_above + line_at(self.text, offset), reason)
    }

    fn requirement(&self, text: &str, written: &str) -> Option<Requirement> {
        let evidence = self.evidence(written, "lists it".into());
        Requirement::python(text, Basis::Declared, evidence).or_else(|| {
            self.unread.borrow_mut().push(self.evidence(written, passed_over(text)));
            None
        })
    }

    fn list(&self, list: Option<&Value>) -> Vec<Requirement> {
        if list.is_some_and(|list| !list.is_array()) {
            let reason = "the dependencies are not a list in square brackets";
            self.unread.borrow_mut().push(self.evidence("dependencies", reason.into()));
        }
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
