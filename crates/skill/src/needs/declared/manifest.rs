//! npm's package.json.

use serde_json::Value;

use super::{MOST, passed_over};
use crate::facts::LARGEST;
use crate::needs::{Basis, Evidence, Limit, Requirement};
use crate::text::line_at;
use crate::{PackagePath, VersionRange};

#[derive(Debug)]
pub(in crate::needs) struct Manifest {
    pub folder: String,
    /// By which its own files can import it.
    pub name: String,
    pub general: Vec<Requirement>,
    /// These count only for a script that imports them.
    pub on_request: Vec<Requirement>,
    pub node: Option<Limit>,
    /// What had to be passed over, and why.
    pub unread: Vec<Evidence>,
}

impl Manifest {
    pub fn read(path: &PackagePath, text: &str) -> Self {
        let text = if text.len() <= LARGEST { text } else { "" };
        let mut unread = Vec::new();
        let root: Value = serde_json::from_str(text).unwrap_or_else(|error| {
            let reason = format!("it is not valid JSON: {error}");
            unread.push(Evidence::at(path, error.line().max(1), reason));
            Value::Null
        });
        let evidence = |key: &str, reason: String| {
            Evidence::at(
                path,
                line_at(text, text.find(&format!("\"{key}\":")).unwrap_or(0)),
                reason,
            )
        };
        let mut table = |key: &str| -> Vec<_> {
            let entries = root[key].as_object().into_iter().flatten().take(MOST);
            let read = |(name, spec): (&String, &Value)| {
                let entry = format!("{name}@{}", spec.as_str().unwrap_or("?"));
                let listed = evidence(name, "lists it".into());
                Requirement::npm(&entry, Basis::Declared, listed).or_else(|| {
                    unread.push(evidence(name, passed_over(&entry)));
                    None
                })
            };
            entries.filter_map(read).collect()
        };
        let others = ["devDependencies", "optionalDependencies", "peerDependencies"];
        let node = root["engines"]["node"].as_str().map(VersionRange::parse);
        let name = root["name"].as_str().filter(|_| !root["exports"].is_null());
        Self {
            folder: path.folder().to_owned(),
            name: name.unwrap_or_default().to_owned(),
            general: table("dependencies"),
            on_request: others.into_iter().flat_map(table).collect(),
            node: node.map(|range| (range, evidence("node", format!("asks for Node {range}")))),
            unread,
        }
    }
}
