//! A site's `/.well-known/agent-skills/index.json`.

use serde_json::Value;
use skillpen_policy::Error;
use skillpen_skill::PackagePath;

use super::{Base, EntryKind, Location, Target, faulty, field};

const SCHEMA: &str = "https://schemas.agentskills.io/discovery/0.2.0/schema.json";

/// The specification has clients leave an index of an unknown version alone.
pub(super) fn check_schema(index: &Value) -> Result<(), Error> {
    match &index["$schema"] {
        schema if schema.is_null() || schema == SCHEMA => Ok(()),
        other => Err(Error::invalid(
            format!("the index has the unknown schema {:.200}", other.to_string()),
            "Update skillpen, or add each skill by its own URL.",
        )),
    }
}

pub(super) fn target(index: &Value, skill: &Value, base: Base<'_>) -> Result<Target, Error> {
    let location = match skill["files"].as_array() {
        // Version 0.1 has no schema and no digests, and lists each file.
        Some(files) if index["$schema"].is_null() && skill["url"].is_null() => {
            let path = |file: &Value| {
                let path = file.as_str().and_then(PackagePath::normalize);
                path.ok_or_else(|| {
                    faulty(format!("its file {:.200} does not lie in the skill", file.to_string()))
                })
            };
            let folder = base.url(&format!("./{}/", field(skill, "name")?))?;
            Location::Files { folder, paths: files.iter().map(path).collect::<Result<_, _>>()? }
        }
        _ => {
            let kind = field(skill, "type")?;
            if !["skill-md", "archive"].contains(&kind) {
                return Err(faulty(format!(
                    "its type `{kind:.200}` is neither skill-md nor archive"
                )));
            }
            let sha256 =
                field(skill, "digest")?.strip_prefix("sha256:").filter(|hex| hex.len() == 64);
            let sha256 = sha256.ok_or_else(|| faulty("its digest is not a SHA-256".into()))?;
            Location::Verified { url: base.url(field(skill, "url")?)?, sha256: sha256.to_owned() }
        }
    };
    Ok(Target { location, folder: String::new(), kind: EntryKind::Skill { hash: None } })
}
