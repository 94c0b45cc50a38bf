//! Makes the lock of a skill's package.json, with the versions that are installed here.

use serde_json::{Map, Value, json};
use skillpen_skill::{Basis, Evidence, Requirement, Runtime, VersionRange};

use super::{LOCK, Npm, manifest};
use crate::InstallError;
use crate::install::Job;
use crate::install::step::UNNAMED;
use crate::local_store::{Environment, Staging};
use crate::lock::{LockFile, NewLock, NpmLockRequest};
use crate::request::{NpmRequest, spec_of};

const LISTS: [&str; 4] =
    ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];
/// The other fields that npm copies into a lock. None of them says where a package comes from.
const COPIED: [&str; 5] = ["name", "version", "license", "engines", "peerDependenciesMeta"];
/// An install by skillpen does not follow these, so no lock would suit both it and npm.
const UNFOLLOWED: [&str; 2] = ["overrides", "workspaces"];

type Object = Map<String, Value>;

impl Job<'_> {
    pub(crate) async fn lock_npm(
        &self,
        request: &NpmLockRequest,
        installed: &[&Environment],
        left_out: &[&String],
    ) -> Result<NewLock, InstallError> {
        let unfit =
            |reason: String| InstallError::Unlockable { path: request.path.clone(), reason };
        let mut packages = manifest::packages(request.lock.as_deref().unwrap_or_default());
        // Of two environments, the first is the larger, and so has the last word.
        for environment in installed.iter().rev() {
            packages.extend(manifest::packages(&environment.lock()?));
        }
        let text = request.manifest.as_deref().unwrap_or(r#"{"private": true}"#);
        let mut own: Object = serde_json::from_str(text)
            .map_err(|error| unfit(format!("package.json is not valid: {error}")))?;
        let wanted = request.requirements.iter().filter(|it| !left_out.contains(&&spec_of(it)));
        let has_grown = declare(&mut own, wanted, &packages);
        let for_npm = safe_part(&own).map_err(unfit)?;

        let node = self.environments.runtime(&Runtime::Node, VersionRange::default(), None);
        let node = node.ok_or_else(|| unfit("Node is gone".into()))?;
        let (requirements, lock, git, flavour) = Default::default();
        let node =
            NpmRequest { requirements, lock, node, git, flavour }.installer(self.environments);
        let (node, settings) = (self.tool(&node).await?, self.environments.npm_settings());
        let staging = self.environments.store.staging()?;
        let npm = Npm { job: self, staging: &staging, settings: &settings, node, git: None };
        Staging::write(&staging.root().join("package.json"), &json!(for_npm).to_string())?;
        if let Some(preferred) =
            manifest::without_places(&json!({ "packages": packages }).to_string())
        {
            Staging::write(&staging.root().join(LOCK), &preferred)?;
        }
        let words = ["install", "--package-lock-only", "--ignore-scripts"];
        npm.run(&npm.download_step(UNNAMED), &words).await?.map_err(|it| unfit(it.reason()))?;

        let text = Staging::read(&staging.root().join(LOCK))?;
        let releases = manifest::packages(&text).into_iter().filter_map(|(path, package)| {
            Some(format!(
                "{}@{}",
                path.rsplit_once("node_modules/")?.1,
                package["version"].as_str()?
            ))
        });
        let packages = releases.collect();
        let mut lock: Object = serde_json::from_str(&text).map_err(std::io::Error::from)?;
        if !own.contains_key("name") {
            // npm has made one up, from the name of the folder that it ran in.
            lock.shift_remove("name");
        }
        let file = |path: &String, object| LockFile {
            path: path.clone(),
            text: format!("{:#}\n", Value::Object(object)),
        };
        let grown = has_grown.then(|| file(&request.manifest_path, own));
        let files = grown.into_iter().chain([file(&request.path, lock)]).collect();
        Ok(NewLock { files, packages, notices: Vec::new() })
    }
}

/// Adds what package.json does not list, as `npm install NAME` would, since a lock holds nothing else.
/// Returns whether there was any.
fn declare<'a>(
    own: &mut Object,
    wanted: impl Iterator<Item = &'a Requirement>,
    installed: &Object,
) -> bool {
    let mut has_grown = false;
    for Requirement { name, spec, .. } in wanted {
        if LISTS.iter().any(|list| own.get(*list).is_some_and(|list| list.get(name).is_some())) {
            continue;
        }
        let version =
            installed.get(&format!("node_modules/{name}")).and_then(|it| it["version"].as_str());
        let spec = version.filter(|_| spec == "*").map_or(spec.clone(), |it| format!("^{it}"));
        if let Value::Object(list) = own.entry(LISTS[0]).or_insert_with(|| json!({})) {
            list.insert(name.clone(), spec.into());
            has_grown = true;
        }
    }
    has_grown
}

/// What npm may see of a package.json while it has the registries' logins.
fn safe_part(own: &Object) -> Result<Object, String> {
    let refuse =
        |what: String| Err(format!("{what}; `npm install --package-lock-only` can lock that"));
    if let Some(field) = UNFOLLOWED.iter().find(|field| own.contains_key(**field)) {
        return refuse(format!("package.json has `{field}`"));
    }
    for (name, spec) in LISTS.iter().filter_map(|list| own.get(*list)?.as_object()).flatten() {
        let entry = format!("{name}@{}", spec.as_str().unwrap_or("?"));
        let read = Requirement::npm(&entry, Basis::Declared, Evidence::default());
        if read.is_none_or(|read| read.is_url || read.name != *name) {
            return refuse(format!("`{entry}` is not from a registry"));
        }
    }
    let is_kept = |(key, value): &(&String, &Value)| {
        COPIED.contains(&key.as_str()) || LISTS.contains(&key.as_str()) && value.is_object()
    };
    Ok(own.iter().filter(is_kept).map(|(key, value)| (key.clone(), value.clone())).collect())
}
