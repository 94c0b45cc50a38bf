//! Runtimes and programs from conda-forge. Nothing of a package runs: it is only unpacked.

use std::error::Error;
use std::time::Duration;

use rattler::install::{IndicatifReporter, Installer};
use rattler::package_cache::PackageCache;
use rattler_conda_types::{
    Channel, ChannelConfig, GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord,
    Subdir,
};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{VirtualPackageOverrides, VirtualPackages};
use skillpen_skill::format_size;

use super::Job;
use crate::InstallError;
use crate::local_store::{self, About, Entry, open_to_all};
use crate::recipe::{Recipe, digest};
use crate::tool::{CondaRequest, Tool, ToolSource};

type CondaError = Box<dyn Error + Send + Sync>;

impl Job<'_> {
    pub(super) async fn tool(&self, source: &ToolSource) -> Result<Tool, InstallError> {
        let request = match source {
            ToolSource::Available(tool) => return Ok(tool.clone()),
            ToolSource::Missing(request) => request,
        };
        let recipe = request.recipe();
        let _turn = self.turn(&recipe.id()).await?;
        if let ToolSource::Available(tool) = self.environments.conda(request.clone()) {
            return Ok(tool);
        }
        let _downloads = self.environments.hold_downloads()?;
        let time = self.environments.settings.timeout;
        tokio::time::timeout(time, self.install_conda(request, recipe))
            .await
            .map_err(|_| self.too_slow())?
    }

    async fn install_conda(
        &self,
        request: &CondaRequest,
        recipe: Recipe,
    ) -> Result<Tool, InstallError> {
        let failed = |error: CondaError| {
            let mut causes: Vec<_> =
                std::iter::successors(Some(&*error as &dyn Error), |error| (*error).source())
                    .map(ToString::to_string)
                    .collect();
            causes.dedup();
            InstallError::failed(format!("{} from conda-forge", request.spec), causes.join(": "))
        };
        self.say(&format!("looking for {} in conda-forge", request.spec));
        let config = ChannelConfig::default_with_root_dir("/".into());
        let channel = Channel::from_str(self.environments.conda_channel(), &config)
            .map_err(|error| failed(error.into()))?;
        let patience = Duration::from_secs(120);
        let mut roots = Vec::new();
        for file in self.environments.host().ca_files() {
            let found = reqwest::Certificate::from_pem_bundle(&std::fs::read(file)?);
            roots.extend(found.map_err(|error| failed(error.into()))?);
        }
        let client = reqwest::Client::builder()
            .tls_certs_merge(roots)
            .user_agent("skillpen")
            .connect_timeout(patience)
            .read_timeout(patience)
            .retry(retries(&channel))
            .build();
        let client = client.map_err(|error| failed(error.into()))?;
        let platform = self.platform().map_err(failed)?;
        let (records, left_out) =
            self.solve(request, channel, platform, client.clone()).await.map_err(failed)?;
        let lock = lock_of(&records).map_err(failed)?;
        let key = digest([lock.as_str()]);

        let name = request.spec.split([' ', '=', '<', '>']).next();
        let main = records
            .iter()
            .map(|record| &record.package_record)
            .find(|package| Some(package.name.as_normalized()) == name);
        let label = main.map_or(request.spec.clone(), |package| {
            format!("{} {}", package.name.as_normalized(), package.version)
        });
        let _turn = self.turn(&key).await?;
        let store = &self.environments.store;
        let environment = match store.open(&key) {
            Some(environment) => environment,
            None => {
                let bytes = records.iter().filter_map(|record| record.package_record.size).sum();
                self.say(&format!(
                    "installing {label}: {} package(s), {}",
                    records.len(),
                    format_size(bytes)
                ));
                let staging = store.staging()?;
                staging.clear_work()?;
                let mut installer = Installer::new()
                    .with_download_client(client)
                    .with_package_cache(PackageCache::new(
                        self.environments.downloads().join("packages"),
                    ))
                    .with_alternative_target_prefix(local_store::inside(&key))
                    .with_target_platform(platform)
                    .with_execute_link_scripts(false);
                if self.context.has_terminal() {
                    installer
                        .set_reporter(IndicatifReporter::builder().clear_when_done(true).finish());
                }
                installer
                    .install(staging.root(), records)
                    .await
                    .map_err(|error| failed(error.into()))?;
                open_to_all(&staging.root());
                store.publish(staging, &key, &lock, About { label, ..About::default() })?
            }
        };
        let entry = Entry { recipe, key, left_out };
        store.remember(&entry)?;
        Ok(Tool::installed(request, entry, environment))
    }

    fn platform(&self) -> Result<Subdir, CondaError> {
        let platform = match self.environments.programs.image.as_deref() {
            None => Subdir::current(),
            Some(image) if image.glibc.is_none() => None,
            Some(image) => {
                format!("linux-{}", image.architecture.replace("x86_64", "64")).parse().ok()
            }
        };
        Ok(platform.ok_or("conda-forge has no builds for this machine")?)
    }

    /// Also returns the libraries that the channel lacks and the script can do without.
    async fn solve(
        &self,
        request: &CondaRequest,
        channel: Channel,
        platform: Subdir,
        client: reqwest::Client,
    ) -> Result<(Vec<RepoDataRecord>, Vec<String>), CondaError> {
        let specs_without = |left_out: &[String]| {
            let libraries = request.libraries.keys().filter(|spec| !left_out.contains(spec));
            request
                .spec
                .split(", ")
                .chain(libraries.map(String::as_str))
                .map(|spec| MatchSpec::from_str(spec, ParseStrictness::Lenient))
                .collect::<Result<Vec<_>, _>>()
        };

        let gateway = Gateway::builder()
            .with_client(client)
            .with_cache_dir(self.environments.downloads().join("index"))
            .finish();
        let found = gateway
            .query([channel], [platform, Subdir::NoArch], specs_without(&[])?)
            .recursive(true)
            .await?;
        let is_absent = |name: &&String| {
            let mut records = found.repodata.iter().flat_map(|data| data.iter());
            records.all(|record| record.package_record.name.as_normalized() != *name)
        };
        let absent = request.libraries.keys().filter(is_absent).cloned();
        let (missed, left_out): (Vec<_>, Vec<_>) = absent.partition(|name| request.libraries[name]);
        if !missed.is_empty() {
            return Err(format!("the channel has no {}", missed.join(", ")).into());
        }
        let specs = specs_without(&left_out)?;
        let glibc = self.environments.programs.image.as_ref().and_then(|image| image.glibc.clone());
        let solving = tokio::task::spawn_blocking(move || {
            let virtual_packages = glibc.map_or_else(of_this_machine, |glibc| of_image(&glibc))?;
            let mut task = SolverTask::from_iter(&found.repodata);
            (task.specs, task.virtual_packages) = (specs, virtual_packages);
            Ok((resolvo::Solver.solve(task)?.records, left_out))
        });
        solving.await?
    }
}

/// rattler leaves it to its client to repeat a request for the index.
fn retries(channel: &Channel) -> reqwest::retry::Builder {
    let host = channel.base_url.url().host_str().unwrap_or_default();
    reqwest::retry::for_host(host.to_owned()).classify_fn(|attempt| {
        match attempt.status().is_none_or(|status| status.is_server_error()) {
            true => attempt.retryable(),
            false => attempt.success(),
        }
    })
}

fn of_this_machine() -> Result<Vec<GenericVirtualPackage>, CondaError> {
    let mut machine = VirtualPackages::detect(&VirtualPackageOverrides::default(), None)?;
    // No sandbox has a GPU, and builds for one are huge.
    machine.cuda = None;
    Ok(machine.into_generic_virtual_packages().collect())
}

/// With the oldest kernel that gVisor claims to be.
fn of_image(glibc: &str) -> Result<Vec<GenericVirtualPackage>, CondaError> {
    let package = |(name, version): (&str, &str)| {
        Ok(GenericVirtualPackage {
            name: name.parse()?,
            version: version.parse()?,
            build_string: "0".parse()?,
        })
    };
    [("__unix", "0"), ("__linux", "4.4"), ("__glibc", glibc)].into_iter().map(package).collect()
}

/// No URL, which could hold a mirror's token.
fn lock_of(records: &[RepoDataRecord]) -> Result<String, CondaError> {
    let mut lines = Vec::new();
    for package in records.iter().map(|record| &record.package_record) {
        let name = package.name.as_normalized();
        let hash =
            package.sha256.ok_or_else(|| format!("the channel gives no SHA-256 for {name}"))?;
        lines.push(format!(
            "{name} {} {} sha256:{}\n",
            package.version,
            package.build,
            hex::encode(hash)
        ));
    }
    lines.sort();
    Ok(lines.concat())
}
