//! Carries built environments between machines, so that an install is approved, resolved and built
//! once, and every replica runs the same files.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::local_store::{Entry, Environment, LocalStore, open_to_all};
use crate::recipe::{Recipe, digest};
use crate::request::InstallRequest;
use crate::tool::ToolSource;
use crate::{Assessment, Environments, Provision, User};

/// Compiled code suits only the system that it was chosen for.
static HOST_SYSTEM: LazyLock<String> = LazyLock::new(|| {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let names =
        release.lines().filter(|line| line.starts_with("ID=") || line.starts_with("VERSION_ID="));
    digest(names.chain([std::env::consts::ARCH]))
});

/// One environment of one script.
#[derive(Debug, Clone, PartialEq)]
pub struct SharedRecord {
    pub script: String,
    pub key: String,
    /// Empty if no other script is to take it.
    pub recipe: String,
    pub archive: String,
    pub label: String,
}

pub type Packer = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + Send>;

#[async_trait]
pub trait SharedStore: Sync {
    /// In the order in which each script's were set.
    async fn records_of(&self, platform: &str, owner: &str) -> io::Result<Vec<SharedRecord>>;

    /// By its key or its recipe.
    async fn record(&self, platform: &str, id: &str) -> io::Result<Option<SharedRecord>>;

    async fn set(
        &self,
        platform: &str,
        user: User<'_>,
        records: Vec<SharedRecord>,
    ) -> io::Result<()>;

    /// Returns the archive's name.
    async fn keep(&self, pack: Packer) -> io::Result<String>;

    async fn open(&self, archive: &str) -> io::Result<File>;
}

#[derive(Serialize, Deserialize)]
struct Label {
    /// `None` for one that is there only as another's base.
    entry: Option<Entry>,
    base: Option<String>,
}

impl Environments {
    /// Brings here what the script runs with elsewhere, and else what would fill its plan.
    /// Returns whether anything came.
    pub async fn pull_from(
        &self,
        shared: &dyn SharedStore,
        user: User<'_>,
        found: &Assessment,
    ) -> io::Result<bool> {
        let platform = self.platform();
        let mut wanted = shared.records_of(&platform, user.owner).await?;
        // A script that lacks something may be served by a larger environment of its skill.
        wanted.retain(|record| record.script == user.script || !found.plan.is_empty());
        let mut has_changed = false;
        for records in wanted.chunk_by(|one, other| one.script == other.script) {
            let mut entries = Vec::new();
            for record in records {
                entries.extend(self.pull(shared, record).await?);
            }
            let user = User { script: &records[0].script, ..user };
            self.store.record_use(user, self.flavour(), &entries)?;
            has_changed = true;
        }
        for recipe in found.requests.iter().filter_map(recipe_of) {
            if let Some(record) = shared.record(&platform, &recipe.id()).await? {
                has_changed |= self.pull(shared, &record).await?.is_some();
            }
        }
        Ok(has_changed)
    }

    /// Tells the others what the script runs with.
    pub async fn push_to(
        &self,
        shared: &dyn SharedStore,
        user: User<'_>,
        provision: &Provision,
    ) -> io::Result<()> {
        self.push(shared, self.platform(), user, &provision.entries).await
    }

    /// As [`Self::push_to`], for each script in the local store whose owner is `wanted`.
    pub async fn push_all_to(
        &self,
        shared: &dyn SharedStore,
        wanted: impl Fn(&str) -> bool,
    ) -> io::Result<()> {
        for used in self.store.uses().filter(|used| wanted(&used.owner)) {
            let is_here = used.entries.iter().all(|entry| self.store.open(&entry.key).is_some());
            if is_here && !used.script.is_empty() {
                let user = User { owner: &used.owner, script: &used.script };
                self.push(shared, platform_of(used.flavour), user, &used.entries).await?;
            }
        }
        Ok(())
    }

    async fn push(
        &self,
        shared: &dyn SharedStore,
        platform: String,
        user: User<'_>,
        entries: &[Entry],
    ) -> io::Result<()> {
        let mut records = Vec::new();
        let mut ahead: Vec<_> =
            entries.iter().rev().map(|it| (it.key.clone(), Some(it.clone()))).collect();
        while let Some((key, entry)) = ahead.pop() {
            let environment = self.store.open(&key).ok_or(io::ErrorKind::NotFound)?;
            let base = environment.about.base.clone();
            ahead.extend(base.clone().map(|base| (base, None)));
            let archive = match shared.record(&platform, &key).await? {
                Some(known) => known.archive,
                None => shared.keep(Box::new(move |output| pack(&environment, output))).await?,
            };
            let is_current =
                |entry: &&Entry| self.store.entry(&entry.recipe).as_ref() == Some(entry);
            let recipe = entry.as_ref().filter(is_current).map(|entry| entry.recipe.id());
            records.push(SharedRecord {
                script: user.script.to_owned(),
                key,
                recipe: recipe.unwrap_or_default(),
                archive,
                label: serde_json::to_string(&Label { entry, base })?,
            });
        }
        let mut before = shared.records_of(&platform, user.owner).await?;
        before.retain(|record| record.script == user.script);
        if before.iter().map(|it| &it.label).eq(records.iter().map(|it| &it.label)) {
            return Ok(());
        }
        shared.set(&platform, user, records).await
    }

    async fn pull(
        &self,
        shared: &dyn SharedStore,
        record: &SharedRecord,
    ) -> io::Result<Option<Entry>> {
        let Label { entry, base } = serde_json::from_str(&record.label)?;
        if let Some(base) = base.filter(|base| self.store.open(base).is_none()) {
            let base =
                shared.record(&self.platform(), &base).await?.ok_or(io::ErrorKind::NotFound)?;
            self.receive(shared, &base).await?;
        }
        self.receive(shared, record).await?;
        if let Some(entry) = entry.as_ref().filter(|_| !record.recipe.is_empty()) {
            self.store.remember(entry)?;
        }
        Ok(entry)
    }

    async fn receive(&self, shared: &dyn SharedStore, record: &SharedRecord) -> io::Result<()> {
        let key = record.key.clone();
        if !key.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let turn = self.store.turn(&key, || ()).await?;
        if self.store.open(&key).is_some() {
            return Ok(());
        }
        let (archive, store) = (shared.open(&record.archive).await?, self.store.clone());
        tokio::task::spawn_blocking(move || unpack(&store, &key, archive).map(|_| drop(turn)))
            .await?
    }

    fn platform(&self) -> String {
        platform_of(self.flavour())
    }
}

fn platform_of(flavour: String) -> String {
    if flavour.is_empty() { HOST_SYSTEM.clone() } else { flavour }
}

fn recipe_of(request: &InstallRequest) -> Option<Recipe> {
    match request {
        InstallRequest::Tool { source: ToolSource::Missing(request), .. } => Some(request.recipe()),
        InstallRequest::Tool { .. } => None,
        InstallRequest::Python(request) => Some(request.recipe()),
        InstallRequest::Npm(request) => Some(request.recipe()),
    }
}

/// Strangers' code may have written there, so no link is followed.
fn pack(environment: &Environment, output: &mut dyn Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(output, Compression::fast()));
    archive.follow_symlinks(false);
    archive.append_dir_all(".", environment.root.parent().ok_or(io::ErrorKind::NotFound)?)?;
    archive.into_inner()?.finish().map(drop)
}

fn unpack(store: &LocalStore, key: &str, archive: File) -> io::Result<Arc<Environment>> {
    let staging = store.staging()?;
    staging.clear_work()?;
    tar::Archive::new(GzDecoder::new(BufReader::new(archive))).unpack(staging.draft())?;
    open_to_all(&staging.root());
    let (lock, about) = staging.read_metadata()?;
    store.publish(staging, key, &lock, about)
}
