//! A copy in memory of the store's records of servers, so that a call needs no query.

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skillpen_store::{ServerKey, ServerRecord};
use utoipa::ToSchema;

use super::offer::{Offer, Pins};
use super::status::Status;
use super::{ServerSpec, lock};
use crate::{Error, Service};

/// How long a call may go by what another process has since changed.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub(super) trait Record: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// By the server's id and an owner.
pub(super) struct Page<T>(BTreeMap<(String, String), Arc<T>>);

#[derive(Default)]
pub(super) struct Book {
    pub generation: i64,
    checked: Option<Instant>,
    pub declared: Page<Declared>,
    pub choices: Page<Choice>,
    pub editions: Page<Edition>,
    pub offers: Page<Offer>,
    pub pins: Page<Pins>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Declared {
    pub name: String,
    pub spec: ServerSpec,
}

/// What one principal has chosen for a server of the catalogue.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Choice {
    pub enabled: Option<bool>,
    /// By variable or header, the caller's own secrets to use in place of the operator's.
    pub secrets: BTreeMap<String, String>,
    /// Set by signing in.
    #[schema(read_only)]
    pub signed_in: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Edition {
    /// Counts updates.
    pub number: u32,
    pub restarts: u32,
    /// A digest of the packages that this edition has locked.
    pub installed: Option<String>,
}

impl Record for Declared {
    const KIND: &str = "declared";
}

impl Record for Choice {
    const KIND: &str = "choice";
}

impl Record for Edition {
    const KIND: &str = "edition";
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Record> Page<T> {
    pub fn get(&self, server: &str, owner: &str) -> Option<Arc<T>> {
        self.0.get(&(server.to_owned(), owner.to_owned())).cloned()
    }

    pub fn owned_by<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a Arc<T>> {
        self.0.iter().filter(move |(key, _)| key.1 == owner).map(|(_, record)| record)
    }

    fn take_in(&mut self, ServerRecord { key, json, .. }: &ServerRecord) {
        if key.kind == T::KIND {
            let place = (key.server.clone(), key.owner.clone());
            match serde_json::from_str(json) {
                Ok(record) => self.0.insert(place, Arc::new(record)),
                Err(_) => self.0.remove(&place),
            };
        }
    }
}

impl Service {
    pub(super) fn book(&self) -> MutexGuard<'_, Book> {
        lock(&self.servers.book)
    }

    pub(crate) fn forget_server_records(&self) {
        *self.book() = Book::default();
    }

    /// For the path of every call.
    pub(super) async fn catch_up_if_due(&self) -> Result<(), Error> {
        let is_due = self.book().checked.is_none_or(|checked| checked.elapsed() > FRESH_FOR);
        if is_due { self.catch_up().await } else { Ok(()) }
    }

    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        let known = self.book().generation;
        let records = self.store().await?.server_records_since(known, Status::KIND).await?;
        let mut book = self.book();
        let known = book.generation;
        for record in records.iter().filter(|record| record.generation > known) {
            book.declared.take_in(record);
            book.choices.take_in(record);
            book.editions.take_in(record);
            book.offers.take_in(record);
            book.pins.take_in(record);
            book.generation = record.generation;
        }
        book.checked = Some(Instant::now());
        Ok(())
    }

    pub(super) async fn revise_record<T: Record + Default>(
        &self,
        server: &str,
        owner: &str,
        revise: impl FnOnce(&mut T),
    ) -> Result<(), Error> {
        let revised = |old: Option<T>| {
            let mut record = old.unwrap_or_default();
            revise(&mut record);
            record
        };
        self.write_record(server, owner, revised).await
    }

    pub(super) async fn write_record<T: Record>(
        &self,
        server: &str,
        owner: &str,
        from_old: impl FnOnce(Option<T>) -> T,
    ) -> Result<(), Error> {
        let key = ServerKey { server: server.into(), kind: T::KIND.into(), owner: owner.into() };
        self.store().await?.revise_server_record(&key, |old| Some(from_old(old))).await?;
        self.catch_up().await
    }
}
