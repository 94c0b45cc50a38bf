//! Makes a lock for all platforms, with the versions that are installed here.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use skillpen_skill::{Runtime, Version, VersionRange};
use toml_edit::DocumentMut;

use super::metadata::installed_in;
use super::pylock::Wheel;
use super::uv::{Uv, metadata_table, quoted};
use crate::InstallError;
use crate::install::Job;
use crate::install::step::UNNAMED;
use crate::local_store::{Environment, Staging};
use crate::lock::{LockFile, NewLock, PythonLockRequest};
use crate::tool::find_uv;

/// uv locks only for a script or a project, so one is made up with the requirements alone.
const SCRIPT: &str = "script.py";

impl Job<'_> {
    pub(crate) async fn lock_python(
        &self,
        request: &PythonLockRequest,
        installed: &[&Environment],
        left_out: &[&String],
    ) -> Result<NewLock, InstallError> {
        let path = &request.file.path;
        let unfit = |reason: String| InstallError::Unlockable { path: path.clone(), reason };
        if let Some(name) = installed.iter().flat_map(|it| &it.about.from_conda).next() {
            return Err(unfit(format!("{name} is from conda-forge, which this format cannot say")));
        }
        let mut wheels = Vec::new();
        for environment in installed {
            wheels.extend(Wheel::read_all(&environment.lock()?));
        }
        let (specs, mut notices) = lockable(request, left_out);
        if path.ends_with("uv.lock") {
            let is_held = |wheel: &&Wheel| {
                request.pins.iter().any(|pin| {
                    pin.name == wheel.name && pin.version.as_ref() == Some(&wheel.version)
                })
            };
            return match wheels.iter().find(|wheel| !is_held(wheel)) {
                Some(Wheel { name, version, .. }) => Err(unfit(format!(
                    "it lacks {name} {version}, and only `uv add` or `uv lock` can update a project's lock"
                ))),
                None => Ok(NewLock { notices, ..NewLock::default() }),
            };
        }

        let oldest = installed.iter().filter_map(|it| it.about.python).min();
        let oldest @ Version(major, minor) =
            oldest.ok_or_else(|| unfit("no Python is installed".into()))?;
        let series = VersionRange { from: Some(oldest), below: Some(Version(major, minor + 1)) };
        let python = self.environments.runtime(&Runtime::Python, series, None);
        let python = python.ok_or_else(|| unfit(format!("Python {oldest} is gone")))?;
        let settings = self.environments.host().python_settings()?;
        let (program, python) =
            (self.tool(&find_uv(self.environments)).await?, self.tool(&python).await?);
        let (staging, no_pins) = (self.environments.store.staging()?, BTreeSet::new());
        let uv = Uv::new(self, &staging, &settings, program, python, &no_pins)?;

        let requires_python = request.file.requires_python.clone().unwrap_or(format!(">={oldest}"));
        let script = format!(
            "# /// script\n# requires-python = {}\n# dependencies = {}\n# ///\n",
            quoted(&requires_python),
            Value::from_iter(specs)
        );
        Staging::write(&staging.work().join(SCRIPT), &script)?;
        let preferred = preferences(request, &wheels, &requires_python);
        Staging::write(&staging.work().join(format!("{SCRIPT}.lock")), &preferred)?;
        let sources = uv.metadata_of_sources(&wheels, installed).await?;
        let mut lock = uv.lock_script(&sources).await?.map_err(unfit)?;

        let packages = releases(&lock);
        let is_missed = |wheel: &&Wheel| {
            packages.iter().any(|(name, _)| *name == wheel.name)
                && !packages.contains(&(wheel.name.clone(), wheel.version.clone()))
        };
        notices.extend(wheels.iter().filter(is_missed).map(|Wheel { name, version, .. }| {
            format!("{name} {version} is installed, but the lock needs another release")
        }));
        let text = match request.file.own_list {
            Some(_) => {
                // The author's uv has no such setting, and would take the lock for outdated.
                lock.get_mut("manifest")
                    .and_then(|it| it.as_table_mut())
                    .map(|manifest| manifest.remove("dependency-metadata"));
                lock.to_string()
            }
            None => uv.export_pylock().await?.map_err(unfit)?,
        };
        let packages =
            packages.iter().map(|(name, version)| format!("{name}=={version}")).collect();
        Ok(NewLock { files: vec![LockFile { path: path.clone(), text }], packages, notices })
    }
}

impl Uv<'_> {
    /// Settings that say what each package without a wheel needs. uv would otherwise run its code to find out.
    async fn metadata_of_sources(
        &self,
        wheels: &[Wheel],
        installed: &[&Environment],
    ) -> Result<BTreeMap<String, String>, InstallError> {
        let versions = BTreeMap::from_iter(wheels.iter().map(|it| (&it.name, &it.version)));
        let mut specs = Vec::from_iter(versions.iter().map(|(name, it)| format!("{name}=={it}")));
        let mut found = self.newest(&specs).await?;
        if found.is_empty() {
            // One that came from a URL is on no index, and spoils the answer for all.
            for spec in specs.drain(..) {
                found.extend(self.newest(&[spec]).await?);
            }
        }
        let sources = found.into_iter().filter(|locked| locked.wheels.is_empty());
        let tables = sources.filter_map(|locked| {
            let metadata = installed
                .iter()
                .find_map(|it| installed_in(&it.root, it.about.python?, &locked.name))?;
            let table = metadata_table(&locked.name, metadata.requires, metadata.extras);
            Some((locked.name, table))
        });
        Ok(tables.collect())
    }

    async fn lock_script(
        &self,
        sources: &BTreeMap<String, String>,
    ) -> Result<Result<DocumentMut, String>, InstallError> {
        let mut words = vec!["lock", "--no-build"];
        words.extend(sources.keys().flat_map(|name| ["--no-binary-package", name]));
        let tables: String = sources.values().map(String::as_str).collect();
        let text = self.on_script(&words, &tables, &format!("{SCRIPT}.lock")).await?;
        Ok(text.and_then(|text| text.parse().map_err(|error| format!("{error}"))))
    }

    async fn export_pylock(&self) -> Result<Result<String, String>, InstallError> {
        let words =
            ["export", "--frozen", "--no-header", "--no-build", "--output-file", "pylock.toml"];
        self.on_script(&words, "", "pylock.toml").await
    }

    /// Returns the file of this name that uv has written, or else what uv said.
    async fn on_script(
        &self,
        words: &[&str],
        tables: &str,
        output: &str,
    ) -> Result<Result<String, String>, InstallError> {
        let step = self.step(self.staging, tables).in_folder(&Staging::work_inside(UNNAMED));
        let flags = ["--quiet", "--script", SCRIPT, "--python", &self.python.path];
        Ok(match self.run(&step, &[words, &flags].concat()).await? {
            Ok(()) => Ok(Staging::read(&self.staging.work().join(output))?),
            Err(output) => Err(output.reason()),
        })
    }
}

/// The specs that can be locked, and a notice for each of the others.
fn lockable(request: &PythonLockRequest, left_out: &[&String]) -> (BTreeSet<String>, Vec<String>) {
    let (mut specs, mut notices) = (BTreeSet::new(), BTreeSet::new());
    for wanted in &request.requirements {
        if wanted.is_url {
            notices.insert(format!("{} comes from a URL, and is not locked", wanted.name));
        } else if left_out.contains(&&wanted.spec) {
            notices.insert(format!("{} could not be installed, and is not locked", wanted.spec));
        } else {
            specs.insert(wanted.spec.clone());
        }
    }
    (specs, notices.into_iter().collect())
}

/// An earlier lock, whose versions uv keeps where they fit. The skill's pins add those of other platforms.
fn preferences(request: &PythonLockRequest, wheels: &[Wheel], requires_python: &str) -> String {
    let pinned = request.pins.iter().filter_map(|pin| Some((&pin.name, pin.version.as_ref()?)));
    let releases =
        BTreeSet::from_iter(wheels.iter().map(|it| (&it.name, &it.version)).chain(pinned));
    let packages = releases.into_iter().map(|(name, version)| {
        let (name, version) = (quoted(name), quoted(version));
        format!("[[package]]\nname = {name}\nversion = {version}\nsource.registry = 'https://any.invalid'\n")
    });
    format!(
        "version = 1\nrequires-python = {}\n{}",
        quoted(requires_python),
        String::from_iter(packages)
    )
}

fn releases(lock: &DocumentMut) -> BTreeSet<(String, String)> {
    let packages = lock.get("package").and_then(|it| it.as_array_of_tables());
    let release = |package: &toml_edit::Table| {
        Some((
            package.get("name")?.as_str()?.to_owned(),
            package.get("version")?.as_str()?.to_owned(),
        ))
    };
    packages.into_iter().flatten().filter_map(release).collect()
}
