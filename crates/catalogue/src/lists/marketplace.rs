//! The `marketplace.json` of Claude Code's plugins.

use serde_json::Value;
use skillpen_policy::Error;

use super::{Base, EntryKind, Location, Target, field, repository};
use crate::paths::{contains, join};
use crate::remote::{Address, Kind, folder_in_source};

pub(super) fn target(marketplace: &Value, plugin: &Value, base: Base<'_>) -> Result<Target, Error> {
    let (location, folder) = match &plugin["source"] {
        Value::String(path) if path.starts_with('.') => base.beside(path)?,
        Value::String(name) => base.beside(&join(
            marketplace["metadata"]["pluginRoot"].as_str().unwrap_or_default(),
            name,
        ))?,
        source => elsewhere(source)?,
    };
    let listed = match &plugin["skills"] {
        Value::Array(paths) => paths.iter().filter_map(Value::as_str).collect(),
        path => Vec::from_iter(path.as_str()),
    };
    let mut folders = listed.into_iter().map(folder_in_source).collect::<Result<Vec<_>, _>>()?;
    if folders.is_empty() {
        folders.push(String::new());
    } else if !folders.iter().any(|listed| contains("skills", listed)) {
        // A list adds to the usual folder, unless it picks from it.
        folders.push("skills".into());
    }
    let folders = folders.iter().map(|listed| join(&folder, listed)).collect();
    Ok(Target { location, folder, kind: EntryKind::Plugin { folders } })
}

fn elsewhere(source: &Value) -> Result<(Location, String), Error> {
    let reference = source["sha"].as_str().or(source["ref"].as_str()).unwrap_or("HEAD");
    let (location, folder) = match field(source, "source")? {
        "github" => repository(field(source, "repo")?, Some(reference))?,
        "url" | "git-subdir" => repository(field(source, "url")?, Some(reference))?,
        "archive" => {
            let url = crate::RemoteSource::at(field(source, "url")?).address()?.url;
            let location = match source["sha256"].as_str() {
                Some(sha256) => Location::Verified { url, sha256: sha256.to_owned() },
                None => Location::Address(Address::of(url, &[Kind::File])),
            };
            (location, String::new())
        }
        other => {
            let message = format!("a plugin whose source is `{other:.200}` is not fetched");
            return Err(Error::invalid(
                message,
                "Install it with its own tool, and add its folder.",
            ));
        }
    };
    Ok((location, source["path"].as_str().map_or(Ok(folder), folder_in_source)?))
}
