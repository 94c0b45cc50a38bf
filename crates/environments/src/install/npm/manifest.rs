//! npm's files. A skill's own package.json never reaches npm, and its lock gives only versions
//! and hashes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

pub(super) fn with(dependencies: &BTreeMap<&str, String>) -> String {
    json!({ "name": "environment", "private": true, "dependencies": dependencies }).to_string()
}

/// A skill's lock, less all that says where a package comes from.
pub(super) fn without_places(lock: &str) -> Option<String> {
    let mut packages = packages(lock);
    packages.retain(|path, package| {
        let from_registry = package["resolved"]
            .as_str()
            .is_none_or(|url| url.starts_with("http") && url.contains("/-/"));
        let stays_inside =
            path.starts_with("node_modules/") && !path.split('/').any(|part| part == "..");
        stays_inside
            && from_registry
            && package["link"].is_null()
            && package["version"].as_str().is_some_and(|version| !is_url(version))
    });
    for package in packages.values_mut().filter_map(Value::as_object_mut) {
        package.remove("resolved");
    }
    (!packages.is_empty()).then(|| {
        json!({ "name": "environment", "lockfileVersion": 3, "packages": packages }).to_string()
    })
}

/// The names of the packages that have install scripts, and whether each is only an optional dependency.
pub(super) fn with_install_scripts(lock: &str) -> BTreeMap<String, bool> {
    // What is only for another platform, such as fsevents, is not installed.
    let is_here = |package: &Value| {
        package["os"]
            .as_array()
            .is_none_or(|systems| !systems.iter().all(|os| os == "darwin" || os == "win32"))
    };
    let mut found = BTreeMap::new();
    for (path, package) in packages(lock) {
        if package["hasInstallScript"] == true && is_here(&package) {
            let name = path.rsplit("node_modules/").next().unwrap_or_default();
            *found.entry(name.to_owned()).or_insert(true) &= package["optional"] == true;
        }
    }
    found
}

/// Those that the packages themselves depend on.
pub(super) fn urls(lock: &str) -> BTreeSet<String> {
    let packages = packages(lock);
    let lists = packages
        .iter()
        .filter(|(path, _)| !path.is_empty())
        .flat_map(|(_, package)| [&package["dependencies"], &package["optionalDependencies"]]);
    let specs = lists.filter_map(Value::as_object).flat_map(Map::values).filter_map(Value::as_str);
    specs.filter(|spec| is_url(spec)).map(str::to_owned).collect()
}

/// Also `owner/repo`, which means GitHub.
fn is_url(spec: &str) -> bool {
    !spec.starts_with("npm:") && !spec.starts_with("file:") && spec.contains([':', '/'])
}

pub(super) fn packages(lock: &str) -> Map<String, Value> {
    match serde_json::from_str::<Map<String, Value>>(lock)
        .ok()
        .and_then(|mut lock| lock.remove("packages"))
    {
        Some(Value::Object(packages)) => packages,
        _ => Map::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skills_lock_keeps_its_versions_and_hashes_and_names_no_host() {
        let lock = json!({ "packages": {
            "": { "name": "theirs" },
            "node_modules/a": { "version": "1.0.0", "integrity": "sha512-x", "resolved": "https://theirs.example/a/-/a-1.0.0.tgz" },
            "node_modules/b": { "version": "1.0.0", "resolved": "git+ssh://git@theirs.example/b.git#abc" },
            "node_modules/c": { "link": true, "resolved": "../c" },
            "node_modules/../../d": { "version": "1.0.0" },
        }});
        let kept = packages(&without_places(&lock.to_string()).unwrap());
        assert_eq!(
            Value::Object(kept),
            json!({ "node_modules/a": { "version": "1.0.0", "integrity": "sha512-x" } })
        );
    }
}
