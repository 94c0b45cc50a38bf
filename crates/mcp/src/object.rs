use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Raw, raw};

/// A JSON object that is parsed one level deep.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Object(BTreeMap<String, Raw>);

impl Object {
    pub fn parse(json: &RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok()
    }

    /// `None` also where the value is of another type.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    pub fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0.get(key).map(AsRef::as_ref)
    }

    pub fn take(&mut self, key: &str) -> Option<Raw> {
        self.0.remove(key)
    }

    pub fn set(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        self.0.insert(key.to_owned(), raw(value));
    }

    pub fn set_if_absent(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        self.0.entry(key.to_owned()).or_insert_with(|| raw(value));
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| keep(key));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn meta(&self) -> Self {
        self.get("_meta").unwrap_or_default()
    }

    pub fn set_meta(&mut self, key: &str, value: &(impl Serialize + ?Sized)) {
        let mut meta = self.meta();
        meta.set(key, value);
        self.set("_meta", &meta);
    }
}
