//! What the header's keys mean, and where they depart from the spec.

use serde_json::{Map, Value};

use super::{Field, Header};
use crate::text::excerpt;
use crate::{Finding, Refusal};

const SPEC_KEYS: [&str; 6] =
    ["name", "description", "license", "compatibility", "metadata", "allowed-tools"];

pub(super) fn interpret(
    fields: Vec<Field>,
    folder: Option<&str>,
    fallback_name: &str,
    findings: &mut Vec<Finding>,
) -> Result<Header, Refusal> {
    let mut header = collect(fields, findings);
    let mut fault = |header: &Header, key: &str, finding: Finding| {
        findings.push(finding.at_line(header.line_of(key)))
    };

    header.description = text(&header, "description").ok_or_else(|| {
        let state =
            if header.fields.contains_key("description") { "is empty" } else { "is missing" };
        let fix = "Add `description: What it does and when to use it.` to the header.";
        Refusal::new(format!("the description in SKILL.md {state}"), fix)
    })?;
    header.name = text(&header, "name").unwrap_or_else(|| {
        let name = folder.unwrap_or(fallback_name);
        fault(
            &header,
            "name",
            Finding::spec(
                "name-missing",
                format!("there is no name, so `{name}` is used"),
                "Add a `name:` line.",
            ),
        );
        name.to_owned()
    });
    for finding in name_faults(&header.name, folder) {
        fault(&header, "name", finding);
    }
    for (key, rule, most) in [
        ("name", "name-length", 64),
        ("description", "description-length", 1024),
        ("compatibility", "compatibility-length", 500),
    ] {
        let length = text(&header, key).map_or(0, |text| text.chars().count());
        if length > most {
            let message = format!("the {key} has {length} characters, and the spec allows {most}");
            fault(&header, key, Finding::spec(rule, message, "Shorten it."));
        }
    }
    for key in ["license", "compatibility", "allowed-tools"] {
        if header.fields.get(key).is_some_and(|value| value.is_array() || value.is_object()) {
            let finding = Finding::spec(
                "field-type",
                format!("`{key}` is not a string"),
                "Write it on one line, without brackets.",
            );
            fault(&header, key, finding);
        }
    }
    let fix = "Write it as indented `key: \"text\"` lines.";
    match header.fields.get("metadata") {
        None | Some(Value::Null) => {}
        Some(Value::Object(entries)) if entries.values().all(Value::is_string) => {}
        Some(Value::Object(_)) => fault(
            &header,
            "metadata",
            Finding::letter("field-type", "`metadata` has values that are not strings", fix),
        ),
        Some(_) => fault(
            &header,
            "metadata",
            Finding::spec("field-type", "`metadata` is not a table of keys", fix),
        ),
    }
    let unknown: Vec<_> =
        header.fields.keys().map(String::as_str).filter(|key| !SPEC_KEYS.contains(key)).collect();
    if let Some(first) = unknown.first() {
        let message = format!(
            "these keys are not in the spec, and were kept: {}",
            excerpt(&unknown.join(", "))
        );
        fault(
            &header,
            first,
            Finding::spec(
                "unknown-key",
                message,
                "Move them under `metadata`, unless a client reads them here, as skillpen does `disable-model-invocation`, `user-invocable` and `tools`.",
            ),
        );
    }
    header.allowed_tools = match header.fields.get("allowed-tools") {
        Some(Value::Array(tools)) => {
            tools.iter().filter_map(Value::as_str).map(str::to_owned).collect()
        }
        Some(Value::String(tools)) => split_tools(tools),
        _ => Vec::new(),
    };
    Ok(header)
}

fn collect(fields: Vec<Field>, findings: &mut Vec<Finding>) -> Header {
    let (mut values, mut lines) = (Map::new(), Vec::new());
    for Field { mut key, value, line } in fields {
        let spelling = key.to_lowercase().replace('_', "-");
        if spelling != key && SPEC_KEYS.contains(&spelling.as_str()) {
            findings.push(
                Finding::spec(
                    "key-spelling",
                    format!("`{key}` was read as `{spelling}`"),
                    format!("Write `{spelling}`."),
                )
                .at_line(line),
            );
            key = spelling;
        }
        if values.insert(key.clone(), value).is_some() {
            let message =
                format!("`{}` is given more than once; the last one counts", excerpt(&key));
            findings
                .push(Finding::spec("duplicate-key", message, "Remove the others.").at_line(line));
        }
        lines.push((key, line));
    }
    lines.reverse();
    Header {
        name: String::new(),
        description: String::new(),
        allowed_tools: Vec::new(),
        fields: values,
        lines,
    }
}

/// A scalar as trimmed text, unless it is empty.
fn text(header: &Header, key: &str) -> Option<String> {
    match header.fields.get(key)? {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        scalar @ (Value::Number(_) | Value::Bool(_)) => Some(scalar.to_string()),
        _ => None,
    }
}

fn name_faults(name: &str, folder: Option<&str>) -> Vec<Finding> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase())
    };
    let mut faults = Vec::new();
    if !name.split('-').all(is_word) {
        let message = format!(
            "the name `{}` is not lower-case letters and digits with single hyphens",
            excerpt(name)
        );
        faults.push(Finding::spec("name-format", message, "Write it like `my-skill`."));
    }
    if let Some(folder) = folder.filter(|folder| *folder != name) {
        let message = format!("the name `{}` differs from the folder's, `{folder}`", excerpt(name));
        faults.push(Finding::spec("name-folder", message, "Rename one of them."));
    }
    faults
}

/// Splits at spaces and commas, but not inside `Bash(git log:*)`.
fn split_tools(tools: &str) -> Vec<String> {
    let mut depth = 0;
    let separates = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth <= 0 && (c == ',' || c.is_whitespace())
    };
    tools.split(separates).filter(|tool| !tool.is_empty()).map(str::to_owned).collect()
}
