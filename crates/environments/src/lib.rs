//! From a script's needs to locked, read-only environments. Each is built once, and a run then
//! needs no network for it.

mod assess;
mod browser;
mod error;
mod host;
mod install;
mod launchers;
mod local_store;
mod lock;
mod plan;
mod provision;
mod recipe;
mod registry;
mod request;
mod shared_store;
mod tool;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use skillpen_egress::NetworkPolicy;
use skillpen_skill::{Runtime, VersionRange};

pub use self::assess::{Assessment, Request};
pub use self::error::InstallError;
pub use self::host::{HostPrograms, Inventory, Program};
pub use self::install::{InstallContext, Installed};
use self::local_store::LocalStore;
pub use self::local_store::{Collected, Freed, User};
pub use self::lock::{LockFile, LockRequest, NewLock};
pub use self::plan::{Lack, Planned, describe};
pub use self::provision::Provision;
pub use self::recipe::Ecosystem;
pub use self::registry::Registries;
use self::registry::{Host, NpmSettings};
pub use self::shared_store::{Packer, SharedRecord, SharedStore};

#[derive(Debug, Clone)]
pub struct Settings {
    /// Narrows what installers may reach.
    pub download_hosts: Option<NetworkPolicy>,
    /// A mirror of conda-forge.
    pub conda_channel: Option<String>,
    /// For one step of an install.
    pub timeout: Duration,
    pub memory_bytes: u64,
    /// On disk, for one environment and its downloads.
    pub size_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            download_hosts: None,
            conda_channel: None,
            timeout: Duration::from_secs(1800),
            memory_bytes: 4 << 30,
            size_bytes: 20 << 30,
        }
    }
}

/// The host's own settings are read only when something is missing.
pub struct Environments {
    home: PathBuf,
    settings: Settings,
    store: LocalStore,
    programs: HostPrograms,
    host: OnceLock<Host>,
    host_uv: OnceLock<Option<Program>>,
    python_source: OnceLock<String>,
    npm_source: OnceLock<String>,
    conda_channel: OnceLock<String>,
}

impl Environments {
    /// `home` is skillpen's data folder.
    pub fn new(home: &Path, settings: Settings) -> Self {
        Self {
            home: home.to_owned(),
            settings,
            store: LocalStore::new(&home.join("environments")),
            programs: HostPrograms::new(home.join("cache/interpreters")),
            host: OnceLock::new(),
            host_uv: OnceLock::new(),
            python_source: OnceLock::new(),
            npm_source: OnceLock::new(),
            conda_channel: OnceLock::new(),
        }
    }

    /// The same local store, for sandboxes that have an image's programs.
    pub fn for_image(&self, inventory: Inventory) -> Self {
        let mut environments = Self::new(&self.home, self.settings.clone());
        environments.programs.image = Some(inventory.into());
        environments
    }

    /// Empty for the host.
    fn flavour(&self) -> String {
        self.programs.image.as_ref().map(|image| image.flavour()).unwrap_or_default()
    }

    pub fn host_programs(&self) -> &HostPrograms {
        &self.programs
    }

    /// Tells `gc` that the script uses these environments.
    pub fn record_use(&self, user: User<'_>, provision: &Provision) -> io::Result<()> {
        if provision.entries.is_empty() {
            Ok(())
        } else {
            self.store.record_use(user, self.flavour(), &provision.entries)
        }
    }

    /// Has the next new user of these packages resolve them anew. Their present users keep them.
    /// Returns the recipes' ids.
    pub fn forget_locks(&self, provision: &Provision) -> io::Result<Vec<String>> {
        self.store.forget_recent()?;
        let recipes = provision.entries.iter().map(|entry| &entry.recipe);
        recipes
            .filter(|recipe| recipe.ecosystem != Ecosystem::Conda)
            .map(|recipe| self.store.forget(recipe).map(|()| recipe.id()))
            .collect()
    }

    /// Frees downloads, and each environment that is neither running nor was used within `recent`
    /// by an owner that still `exists`.
    pub fn collect(
        &self,
        recent: Duration,
        exists: impl Fn(&str) -> bool,
    ) -> io::Result<Collected> {
        let mut downloads = 0;
        if let Ok(guard) = File::open(self.downloads())
            && guard.try_lock().is_ok()
        {
            downloads = local_store::size_of_tree(&self.downloads());
            std::fs::read_dir(self.downloads())?
                .try_for_each(|entry| local_store::remove_tree(&entry?.path()))?;
        }
        let collected = self.store.collect(recent, exists)?;
        Ok(Collected { freed_bytes: collected.freed_bytes + downloads, ..collected })
    }

    /// conda-forge's index and packages. Only skillpen itself writes there, and no sandbox sees it.
    fn downloads(&self) -> PathBuf {
        self.home.join("cache/conda")
    }

    fn hold_downloads(&self) -> io::Result<File> {
        std::fs::create_dir_all(self.downloads())?;
        let guard = File::open(self.downloads())?;
        guard.lock_shared().map(|()| guard)
    }

    fn host(&self) -> &Host {
        self.host.get_or_init(Host::current)
    }

    fn npm_settings(&self) -> NpmSettings {
        let node = self
            .host_runtime(&Runtime::Node, VersionRange::default(), None)
            .filter(|node| node.image.is_none());
        self.host().npm_settings(node.as_ref().and_then(|node| node.path.ancestors().nth(2)))
    }

    fn python_source(&self) -> &str {
        self.python_source
            .get_or_init(|| self.host().python_settings().unwrap_or_default().source())
    }

    fn npm_source(&self) -> &str {
        self.npm_source.get_or_init(|| self.npm_settings().source())
    }

    fn conda_channel(&self) -> &str {
        self.conda_channel.get_or_init(|| {
            self.settings.conda_channel.clone().unwrap_or_else(|| self.host().conda_channel())
        })
    }

    fn conda_source(&self) -> String {
        match url::Url::parse(self.conda_channel()) {
            Ok(mirror) => format!("conda-forge at {}", mirror.host_str().unwrap_or(mirror.path())),
            Err(_) => self.conda_channel().to_owned(),
        }
    }
}
