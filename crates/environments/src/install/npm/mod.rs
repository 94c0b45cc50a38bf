//! npm packages. They are downloaded with every script switched off; install scripts, git and
//! URLs get a step of their own.

mod export;
mod manifest;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillpen_skill::Requirement;

use super::Job;
use super::python::names;
use super::step::{InstallerOutput, Step, StepNetwork, UNNAMED};
use crate::InstallError;
use crate::local_store::{self, About, Entry, Environment, Staging};
use crate::recipe::digest;
use crate::registry::NpmSettings;
use crate::request::{NpmRequest, npm_of, spec_of};
use crate::tool::Tool;

const NPMRC: &str = "/opt/skillpen/install/npmrc";
const LOCK: &str = "package-lock.json";
/// npm's codes for a package that no later try would get either.
const UNOBTAINABLE: [&str; 5] = ["E404", "ETARGET", "ENOVERSIONS", "ERESOLVE", "EBADPLATFORM"];

/// npm has prepared git dependencies in spite of `ignore-scripts`, so each way there is shut.
const RUN_NOTHING: [(&str, &str); 5] = [
    ("npm_config_ignore_scripts", "true"),
    ("npm_config_script_shell", "/bin/false"),
    ("npm_config_git", "/bin/false"),
    ("npm_config_allow_git", "none"),
    ("npm_config_allow_remote", "none"),
];

struct Npm<'a> {
    job: &'a Job<'a>,
    staging: &'a Staging,
    settings: &'a NpmSettings,
    node: Tool,
    git: Option<Tool>,
}

impl Job<'_> {
    pub(super) async fn npm(
        &self,
        request: &NpmRequest,
        notices: &mut Vec<String>,
    ) -> Result<(Entry, Arc<Environment>), InstallError> {
        let (store, recipe) = (&self.environments.store, request.recipe());
        let _turn = self.turn(&recipe.id()).await?;
        if let Some(found) = request.find(store, None) {
            return Ok(found);
        }
        let node = self.tool(&request.installer(self.environments)).await?;
        let git = match &request.git {
            Some(git) => Some(self.tool(git).await?),
            None => None,
        };
        let (settings, staging) = (self.environments.npm_settings(), store.staging()?);
        let npm = Npm { job: self, staging: &staging, settings: &settings, node, git };
        let what = names(&request.requirements);
        self.say(&format!("resolving {what}"));
        let (resolved, left_out) = npm.solve(request).await?;

        let lock = Staging::read(&staging.root().join(LOCK))?;
        notices.extend(manifest::urls(&lock).iter().map(|url| {
            format!("An npm package depends on {url}, which is not from a registry and was installed too")
        }));
        let with_scripts = manifest::with_install_scripts(&lock);
        let runs_code = resolved.apart || !with_scripts.is_empty();
        // What a package's code has touched must not be able to take a clean lock's key.
        let built_for = if runs_code || resolved.packed { recipe.id() } else { String::new() };
        let key = digest([lock.as_str(), &built_for]);
        let _turn = self.turn(&key).await?;
        let environment = match store.open(&key) {
            Some(environment) => environment,
            None => {
                let inside = local_store::inside(&key);
                let step = if resolved.apart {
                    npm.build_step(staging.root(), &inside)
                } else {
                    npm.download_step(&inside)
                };
                // Not `ci`, which fails if a mirror lacks an optional package for another platform.
                npm.run(&step.shown(), &["install", "--no-save", "--ignore-scripts"])
                    .await?
                    .map_err(|output| output.about(&what))?;
                staging.clear_work()?;
                if runs_code {
                    self.say("running install scripts, in a sandbox without registry credentials");
                    let step = npm.build_step(staging.root(), &inside);
                    npm.rebuild(&step, &with_scripts)
                        .await?
                        .map_err(|output| output.about(&what))?;
                }
                let about = About { label: format!("npm: {what}"), ..About::default() };
                store.publish(staging, &key, &lock, about)?
            }
        };
        let entry = Entry { recipe, key, left_out };
        store.remember(&entry)?;
        Ok((entry, environment))
    }
}

#[derive(Default)]
struct Resolved {
    /// A dependency of a dependency is a URL, so no step may have credentials from here on.
    apart: bool,
    packed: bool,
}

impl<'a> Npm<'a> {
    /// Leaves a lock in the root. Returns what it had to leave out too.
    async fn solve(&self, request: &NpmRequest) -> Result<(Resolved, Vec<String>), InstallError> {
        let (essential, others): (Vec<_>, Vec<_>) =
            request.requirements.iter().partition(|wanted| wanted.essential);
        match self.lock(request.requirements.iter().collect(), request).await {
            // A registry that is out of reach must not pass for a package that does not exist.
            Err(InstallError::Failed { reason, .. })
                if !others.is_empty() && UNOBTAINABLE.iter().any(|code| reason.contains(code)) =>
            {
                let resolved = self.lock(essential, request).await?;
                Ok((resolved, others.into_iter().map(spec_of).collect()))
            }
            resolved => Ok((resolved?, Vec::new())),
        }
    }

    async fn lock(
        &self,
        requirements: Vec<&Requirement>,
        request: &NpmRequest,
    ) -> Result<Resolved, InstallError> {
        let (mut resolved, mut dependencies) = (Resolved::default(), BTreeMap::new());
        for (number, requirement) in requirements.iter().enumerate() {
            resolved.packed |= requirement.is_url;
            let spec = if requirement.is_url {
                self.pack(requirement, number).await?
            } else {
                requirement.spec.clone()
            };
            dependencies.insert(requirement.name.as_str(), spec);
        }
        let (root, words) =
            (self.staging.root(), ["install", "--package-lock-only", "--ignore-scripts"]);
        let _ = std::fs::remove_file(root.join("package.json"));
        let _ = std::fs::remove_file(root.join(LOCK));
        Staging::write(&root.join("package.json"), &manifest::with(&dependencies))?;
        if let Some(lock) = request.lock.as_deref().and_then(manifest::without_places) {
            Staging::write(&root.join(LOCK), &lock)?;
        }
        let mut outcome = self.run(&self.download_step(UNNAMED), &words).await?;
        resolved.apart = match &outcome {
            Ok(()) => !manifest::urls(&Staging::read(&root.join(LOCK))?).is_empty(),
            Err(output) => ["EALLOWGIT", "EALLOWREMOTE", "/bin/false"]
                .iter()
                .any(|words| output.mentions(words)),
        };
        if resolved.apart {
            self.job.say("a dependency comes from git or a URL, so all are fetched without registry credentials");
            self.staging.clear_work()?;
            outcome = self.run(&self.build_step(root, UNNAMED), &words).await?;
        }
        outcome.map_err(|output| output.about(&names(requirements)))?;
        Ok(resolved)
    }

    /// As in `npm install`, an optional dependency that does not build is done without.
    async fn rebuild(
        &self,
        step: &Step<'_>,
        with_scripts: &BTreeMap<String, bool>,
    ) -> Result<Result<(), InstallerOutput>, InstallError> {
        let outcome = self.run(step, &["rebuild"]).await?;
        if outcome.is_ok() || !with_scripts.values().any(|&is_optional| is_optional) {
            return Ok(outcome);
        }
        for (name, is_optional) in with_scripts {
            match self.run(step, &["rebuild", "--", name]).await? {
                Err(_) if *is_optional => {
                    self.job.say(&format!("{name} did not build, and is optional"))
                }
                Err(output) => return Ok(Err(output)),
                Ok(()) => {}
            }
        }
        Ok(Ok(()))
    }

    /// Fetches a git or URL dependency, and returns a spec for its tarball.
    async fn pack(&self, requirement: &Requirement, number: usize) -> Result<String, InstallError> {
        self.job.say(&format!(
            "fetching {}, in a sandbox without registry credentials",
            requirement.name
        ));
        let folder = self.staging.make_work_folder(&format!("pack-{number}"))?;
        let packed = self
            .run(&self.build_step(folder.clone(), UNNAMED), &["pack", "--", &requirement.spec])
            .await?;
        packed.map_err(|output| output.about(&requirement.name))?;
        let files = std::fs::read_dir(folder)?
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        let tarball = files
            .map(|entry| entry.path())
            .find(|path| path.extension().is_some_and(|ending| ending == "tgz"));
        let tarball = tarball
            .ok_or_else(|| InstallError::failed(&requirement.name, "npm made no tarball of it"))?;
        let name = format!("packed-{number}.tgz");
        std::fs::rename(tarball, self.staging.root().join(&name))?;
        Ok(format!("file:{name}"))
    }

    fn download_step(&self, inside: &str) -> Step<'a> {
        let step =
            self.step(StepNetwork::Registries(&self.settings.access), self.staging.root(), inside);
        let cache = format!("{}/cache", Staging::work_inside(inside));
        step.file(NPMRC, self.settings.npmrc(true))
            .variables(&RUN_NOTHING)
            .variables(&[("npm_config_cache", &cache)])
    }

    fn build_step(&self, folder: PathBuf, inside: &str) -> Step<'a> {
        let step = self.git.iter().fold(self.step(StepNetwork::Public, folder, inside), Step::tool);
        let headers = self.node.prefix().join("include/node");
        let has_headers = self.node.has(&headers);
        let nodedir = if has_headers { self.node.prefix() } else { Path::new("") };
        step.show_part(&self.node, &headers).file(NPMRC, self.settings.npmrc(false)).variables(&[
            ("npm_config_nodedir", &nodedir.to_string_lossy()),
            ("npm_config_dangerously_allow_all_scripts", "true"),
            ("npm_config_allow_git", "all"),
            ("npm_config_allow_remote", "all"),
            ("npm_config_fetch_retries", "0"),
            ("GIT_TERMINAL_PROMPT", "0"),
            // The home folder, where they would put a browser, is not kept.
            ("PUPPETEER_SKIP_DOWNLOAD", "1"),
            ("PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD", "1"),
        ])
    }

    fn step(&self, network: StepNetwork<'a>, folder: PathBuf, inside: &str) -> Step<'a> {
        Step::new(network, folder, inside).tool(&self.node).in_folder(inside).variables(&[
            ("npm_config_userconfig", NPMRC),
            ("npm_config_omit_lockfile_registry_resolved", "true"),
            ("npm_config_audit", "false"),
            ("npm_config_fund", "false"),
            ("npm_config_update_notifier", "false"),
            ("npm_config_logs_max", "0"),
            ("npm_config_loglevel", "error"),
        ])
    }

    async fn run(
        &self,
        step: &Step<'_>,
        words: &[&str],
    ) -> Result<Result<(), InstallerOutput>, InstallError> {
        let npm = npm_of(&self.node).unwrap_or_default();
        self.job.run(step, &[&[&self.node.path, &*npm.to_string_lossy()], words].concat()).await
    }
}
