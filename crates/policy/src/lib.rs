//! The rules that every other part follows: errors, limits, grants, access, audit, secrets, quotas
//! and leases.

mod access;
mod activity;
mod audit;
mod blocks;
mod error;
mod file;
mod grant;
mod hint;
mod leases;
mod limits;
mod quotas;
mod secrets;
mod sign_ins;
mod standing;
mod text;
mod tokens;

use skillpen_skill::{Refusal, Source};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::OnceLock;

use skillpen_store::{Keys, Storage, Store, StoreError};
use tokio::sync::{Notify, OnceCell};

pub use access::{Ability, Access, Ceiling, LOCAL, Principal, Via, token_of};
pub use activity::{ACTIVITY_KEPT_FOR, Activity, Period};
pub use audit::audit_csv;
pub use blocks::{blocked, hidden};
pub use error::{Error, ErrorKind, UnknownTool};
pub use file::replace_file;
pub use grant::{Grant, Variable};
pub use hint::Hint;
pub use leases::{CALLER_STAYS, Route, name_for};
pub use limits::Limits;
pub use quotas::{
    DailyTokens, Holdings, Permit, Pool, Priority, Quota, Quotas, Reservation, Usage,
    chatbot_share, in_own_thread, share,
};
pub use secrets::{OPERATOR, SECRET_BYTES, owner_for};
pub use sign_ins::{SIGN_IN_SPAN, SignIn};
pub use text::{fits_in_a_url, listed, quoted, skipped_by};
pub use tokens::{Rotation, TokenRequest};

#[derive(Default)]
pub struct PolicySettings {
    /// skillpen's data folder.
    pub home: PathBuf,
    pub storage: Storage,
    /// The settings file, which sandboxes must not see either.
    pub settings_file: PathBuf,
    pub limits: Limits,
    pub access: Access,
    pub ceiling: Ceiling,
    /// Whether callers may be others than the user of this machine.
    pub serves_others: bool,
    /// A folder of the user's that is the workspace of the default session.
    pub workspace_folder: Option<PathBuf>,
    /// Patterns of further files that scripts are not shown.
    pub withhold: Vec<String>,
}

impl PolicySettings {
    /// The places that never count as a project.
    pub fn bounds(&self) -> skillpen_project::Bounds {
        skillpen_project::Bounds {
            home: std::env::home_dir().and_then(|home| home.canonicalize().ok()),
            data: skillpen_project::real_path(&self.home),
            private: self.settings_file.canonicalize().into_iter().collect(),
        }
    }
}

pub struct Policy {
    pub settings: PolicySettings,
    pub quotas: quotas::Quotas,
    store: OnceCell<Arc<Store>>,
    audit: audit::AuditLog,
    leases: leases::Leases,
    /// Wakes those who wait for a block when this process has stored one.
    blocks: Notify,
}

impl Policy {
    pub fn new(settings: PolicySettings) -> Arc<Self> {
        let (audit, leases) = (audit::AuditLog::new(&settings.home), Default::default());
        let quotas = quotas::Quotas::new(&settings.limits);
        Arc::new(Self {
            settings,
            quotas,
            store: OnceCell::new(),
            audit,
            leases,
            blocks: Notify::new(),
        })
    }

    pub fn limits(&self) -> &Limits {
        &self.settings.limits
    }

    /// For signing what travels through a client and comes back.
    pub async fn keys(&self) -> Result<&Keys, Error> {
        Ok(self.store().await?.keys())
    }

    /// Whether the store answers.
    pub async fn ping(&self) -> Result<(), Error> {
        Ok(self.store().await?.clock().await.map(drop)?)
    }

    pub fn has_store(&self) -> bool {
        self.settings.storage.exists_in(&self.settings.home)
    }

    /// Opened on first use, since running a folder needs no database.
    pub async fn store(&self) -> Result<&Arc<Store>, Error> {
        self.store_from(|| Store::open(&self.settings.home, &self.settings.storage)).await
    }

    /// `open` is called only if the store is not open yet.
    pub async fn store_from<F: Future<Output = Result<Store, StoreError>>>(
        &self,
        open: impl FnOnce() -> F,
    ) -> Result<&Arc<Store>, Error> {
        // Boxed, or every future that uses the store would be as large as this one.
        Ok(self.store.get_or_try_init(async || Box::pin(open()).await.map(Arc::new)).await?)
    }

    /// skillpen's own files, under the names that they really have.
    pub fn own_paths(&self) -> Vec<PathBuf> {
        let paths = [&self.settings.home, &self.settings.settings_file];
        paths.into_iter().filter_map(|path| path.canonicalize().ok()).collect()
    }

    /// Tells the files of the user's that scripts are not shown.
    pub fn secret_files(&self) -> skillpen_project::Secrets {
        skillpen_project::Secrets::new(&self.settings.withhold)
    }

    /// A folder or a zip that this machine's user gave. Its secret files never become shared ones.
    pub fn open_own_source(&self, path: &Path) -> Result<Source, Refusal> {
        let (withhold, secrets) = (self.settings.withhold.clone(), OnceLock::new());
        let is_secret = move |top: &Path, file: &Path| {
            secrets.get_or_init(|| skillpen_project::Secrets::new(&withhold)).withholds(top, file)
        };
        Source::open_own(path, self.limits().package, Box::new(is_secret))
    }

    /// The same source, without the secret files that git ignores.
    pub fn for_storing(&self, source: Source) -> Source {
        let secrets = self.secret_files();
        source.for_storing(Box::new(move |file, content| secrets.withholds_content(file, content)))
    }

    /// What no sandbox may see.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        self.own_paths().into_iter().chain(home).collect()
    }
}
