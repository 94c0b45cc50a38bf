//! The tables under `[servers]`.

use std::path::Path;

use skillpen_gateway::{ServerSpec, check_name};

use super::tables::text_of;
use crate::units;

/// Relative paths start at `folder`.
pub(super) fn server(
    name: &str,
    mut table: toml::Table,
    folder: &Path,
) -> Result<ServerSpec, String> {
    let sizes = [("memory", units::memory as fn(&str) -> _), ("scratch", units::size)];
    for (key, parse) in sizes {
        let Some(value) = table.remove(key) else { continue };
        let bytes = parse(&text_of(&value)?).map_err(|problem| format!("{key}: {problem}"))?;
        table.insert(format!("{key}_bytes"), (bytes as i64).into());
    }
    let mounts = table.get_mut("mounts").and_then(toml::Value::as_array_mut);
    for mount in mounts.into_iter().flatten().filter(|mount| mount.is_str()) {
        *mount = toml::Table::from_iter([("path".to_owned(), mount.clone())]).into();
    }
    let mut spec: ServerSpec = table
        .try_into()
        .map_err(|error: toml::de::Error| error.to_string().trim().replace('\n', " "))?;
    spec.anchor(folder);
    let checked = check_name(name).and_then(|()| spec.check());
    checked.map(|()| spec).map_err(|error| error.in_full())
}
