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

use crate::recipe::{Recipe, digest};
use crate::request::Order;
use crate::shelf::{Entry, Environment, Shelf, open_to_all};
use crate::tool::Supply;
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
pub struct Parcel {
    pub script: String,
    pub key: String,
    /// Empty if no other script is to take it.
    pub recipe: String,
    pub archive: String,
    pub label: String,
}

pub type Packer = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + Send>;

#[async_trait]
pub trait Depot: Sync {
    /// In the order in which each script's were set.
    async fn parcels_of(&self, platform: &str, owner: &str) -> io::Result<Vec<Parcel>>;

    /// By its key or its recipe.
    async fn parcel(&self, platform: &str, id: &str) -> io::Result<Option<Parcel>>;

    async fn set(&self, platform: &str, user: User<'_>, parcels: Vec<Parcel>) -> io::Result<()>;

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
    pub async fn take_from(
        &self,
        depot: &dyn Depot,
        user: User<'_>,
        found: &Assessment,
    ) -> io::Result<bool> {
        let platform = self.platform();
        let mut wanted = depot.parcels_of(&platform, user.owner).await?;
        // A script that lacks something may be served by a larger environment of its skill.
        wanted.retain(|parcel| parcel.script == user.script || !found.plan.is_empty());
        let mut has_news = false;
        for parcels in wanted.chunk_by(|one, other| one.script == other.script) {
            let mut entries = Vec::new();
            for parcel in parcels {
                entries.extend(self.take(depot, parcel).await?);
            }
            self.shelf.record_use(
                User { script: &parcels[0].script, ..user },
                self.flavour(),
                &entries,
            )?;
            has_news = true;
        }
        for recipe in found.orders.iter().filter_map(recipe_of) {
            if let Some(parcel) = depot.parcel(&platform, &recipe.id()).await? {
                has_news |= self.take(depot, &parcel).await?.is_some();
            }
        }
        Ok(has_news)
    }

    /// Tells the others what the script runs with.
    pub async fn give_to(
        &self,
        depot: &dyn Depot,
        user: User<'_>,
        provision: &Provision,
    ) -> io::Result<()> {
        self.give(depot, self.platform(), user, &provision.entries).await
    }

    /// As [`Self::give_to`], for each script on the shelf whose owner is `wanted`.
    pub async fn give_all_to(
        &self,
        depot: &dyn Depot,
        wanted: impl Fn(&str) -> bool,
    ) -> io::Result<()> {
        for used in self.shelf.uses().filter(|used| wanted(&used.owner)) {
            let is_here = used.entries.iter().all(|entry| self.shelf.open(&entry.key).is_some());
            if is_here && !used.script.is_empty() {
                self.give(
                    depot,
                    platform_of(used.flavour),
                    User { owner: &used.owner, script: &used.script },
                    &used.entries,
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn give(
        &self,
        depot: &dyn Depot,
        platform: String,
        user: User<'_>,
        entries: &[Entry],
    ) -> io::Result<()> {
        let mut parcels = Vec::new();
        let mut ahead: Vec<_> =
            entries.iter().rev().map(|it| (it.key.clone(), Some(it.clone()))).collect();
        while let Some((key, entry)) = ahead.pop() {
            let environment = self.shelf.open(&key).ok_or(io::ErrorKind::NotFound)?;
            let base = environment.about.base.clone();
            ahead.extend(base.clone().map(|base| (base, None)));
            let archive = match depot.parcel(&platform, &key).await? {
                Some(known) => known.archive,
                None => depot.keep(Box::new(move |output| pack(&environment, output))).await?,
            };
            let is_current =
                |entry: &&Entry| self.shelf.entry(&entry.recipe).as_ref() == Some(entry);
            let recipe = entry.as_ref().filter(is_current).map(|entry| entry.recipe.id());
            parcels.push(Parcel {
                script: user.script.to_owned(),
                key,
                recipe: recipe.unwrap_or_default(),
                archive,
                label: serde_json::to_string(&Label { entry, base })?,
            });
        }
        let mut before = depot.parcels_of(&platform, user.owner).await?;
        before.retain(|parcel| parcel.script == user.script);
        if before.iter().map(|it| &it.label).eq(parcels.iter().map(|it| &it.label)) {
            return Ok(());
        }
        depot.set(&platform, user, parcels).await
    }

    async fn take(&self, depot: &dyn Depot, parcel: &Parcel) -> io::Result<Option<Entry>> {
        let Label { entry, base } = serde_json::from_str(&parcel.label)?;
        if let Some(base) = base.filter(|base| self.shelf.open(base).is_none()) {
            let base =
                depot.parcel(&self.platform(), &base).await?.ok_or(io::ErrorKind::NotFound)?;
            self.receive(depot, &base).await?;
        }
        self.receive(depot, parcel).await?;
        if let Some(entry) = entry.as_ref().filter(|_| !parcel.recipe.is_empty()) {
            self.shelf.remember(entry)?;
        }
        Ok(entry)
    }

    async fn receive(&self, depot: &dyn Depot, parcel: &Parcel) -> io::Result<()> {
        let key = parcel.key.clone();
        if !key.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let turn = self.shelf.turn(&key, || ()).await?;
        if self.shelf.open(&key).is_some() {
            return Ok(());
        }
        let (archive, shelf) = (depot.open(&parcel.archive).await?, self.shelf.clone());
        tokio::task::spawn_blocking(move || unpack(&shelf, &key, archive).map(|_| drop(turn)))
            .await?
    }

    fn platform(&self) -> String {
        platform_of(self.flavour())
    }
}

fn platform_of(flavour: String) -> String {
    if flavour.is_empty() { HOST_SYSTEM.clone() } else { flavour }
}

fn recipe_of(order: &Order) -> Option<Recipe> {
    match order {
        Order::Tool { supply: Supply::Order(order), .. } => {
            Some(Recipe::conda(&order.spec, &order.flavour))
        }
        Order::Tool { .. } => None,
        Order::Python(order) => Some(order.recipe()),
        Order::Npm(order) => Some(order.recipe()),
    }
}

/// Strangers' code may have written there, so no link is followed.
fn pack(environment: &Environment, output: &mut dyn Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(output, Compression::fast()));
    archive.follow_symlinks(false);
    archive.append_dir_all(".", environment.root.parent().ok_or(io::ErrorKind::NotFound)?)?;
    archive.into_inner()?.finish().map(drop)
}

fn unpack(shelf: &Shelf, key: &str, archive: File) -> io::Result<Arc<Environment>> {
    let staging = shelf.staging()?;
    staging.clear_work()?;
    tar::Archive::new(GzDecoder::new(BufReader::new(archive))).unpack(staging.draft())?;
    open_to_all(&staging.root());
    let (lock, about) = staging.papers()?;
    shelf.publish(staging, key, &lock, about)
}
