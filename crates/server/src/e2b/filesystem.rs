//! envd's `filesystem.Filesystem`: entries and watches.

use std::sync::{Arc, Weak};

use axum::http::StatusCode;
use futures_util::stream::{self, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use skillpen_runs::e2b::{E2bInstance, FileEvent, FileEventKind, unsupported};

use super::absolute;
use super::describe::entry;
use super::fault::Fault;
use super::rpc::{Call, Outcome};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Asked {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

/// All that a watcher's id stands for, so that the host keeps nothing for one.
struct Watcher {
    watch: u64,
    /// Given if events are to come with their entries.
    folder: Option<String>,
}

/// A watch that lasts as long as its stream.
struct Streamed(Watcher, Weak<E2bInstance>);

pub(super) async fn serve(
    instance: &Arc<E2bInstance>,
    method: &str,
    call: &mut Call,
) -> Result<Outcome, Fault> {
    let asked: Asked = call.only().await?;
    let (inside, path) = (instance.inside(), absolute(&asked.path));
    let failed = Fault::of(&path);
    let described = |status| json!({ "entry": entry(&status) });
    Ok(Outcome::One(match method {
        "Stat" => described(inside.status(&path).await.map_err(failed)?),
        "MakeDir" => described(inside.create_folder(&path).await.map_err(failed)?),
        "Move" => {
            described(inside.rename(&path, &absolute(&asked.destination)).await.map_err(failed)?)
        }
        "Remove" if asked.path.is_empty() => return Err(Fault::invalid("the path is empty")),
        "Remove" => inside.delete(&path).await.map(|()| json!({})).map_err(failed)?,
        "ListDir" => {
            let found = inside.browse(&path, asked.depth).await.map_err(failed)?;
            json!({ "entries": found.iter().map(entry).collect::<Value>() })
        }
        "CreateWatcher" | "WatchDir" => {
            let watch = inside.watch(&path, asked.recursive).await.map_err(&failed)?;
            let watcher = Watcher { watch, folder: asked.include_entry.then(|| path.clone()) };
            if method == "WatchDir" {
                return Ok(streamed(Streamed(watcher, Arc::downgrade(instance))));
            }
            json!({ "watcherId": format!("{watch}:{}", watcher.folder.unwrap_or_default()) })
        }
        "GetWatcherEvents" => {
            json!({ "events": Watcher::parse(&asked.watcher_id)?.events(instance, false).await? })
        }
        "RemoveWatcher" => {
            inside.unwatch(Watcher::parse(&asked.watcher_id)?.watch);
            json!({})
        }
        _ => return Err(unsupported(&format!("Filesystem/{method}")).into()),
    }))
}

fn streamed(watch: Streamed) -> Outcome {
    let batches = stream::unfold(watch, async |watch| {
        let batch = async {
            let instance = watch.1.upgrade()?;
            instance.closed.run_until_cancelled(watch.0.events(&instance, true)).await
        };
        let batch = match batch.await.unwrap_or_else(|| Err(Fault::ended())) {
            Ok(events) => {
                events.into_iter().map(|event| Ok(json!({ "filesystem": event }))).collect()
            }
            Err(fault) => vec![Err(fault)],
        };
        Some((stream::iter(batch), watch))
    });
    let all = stream::iter([Ok(json!({ "start": {} }))]).chain(batches.flatten());
    Outcome::Many(all.boxed(), json!({ "keepalive": {} }))
}

impl Watcher {
    fn parse(id: &str) -> Result<Self, Fault> {
        let parsed = id.split_once(':').and_then(|(watch, folder)| {
            Some(Self {
                watch: watch.parse().ok()?,
                folder: (!folder.is_empty()).then(|| folder.to_owned()),
            })
        });
        parsed.ok_or_else(|| Fault::new(StatusCode::NOT_FOUND, format!("watcher {id} not found")))
    }

    async fn events(&self, instance: &E2bInstance, wait: bool) -> Result<Vec<Value>, Fault> {
        let events =
            instance.inside().events(self.watch, wait).await.map_err(Fault::of("the watch"))?;
        let mut told = Vec::new();
        for FileEvent { name, happening } in events {
            let (kind, is_there) = match happening {
                FileEventKind::Created => ("EVENT_TYPE_CREATE", true),
                FileEventKind::Written => ("EVENT_TYPE_WRITE", true),
                FileEventKind::AttributesChanged => ("EVENT_TYPE_CHMOD", true),
                FileEventKind::Removed => ("EVENT_TYPE_REMOVE", false),
                FileEventKind::MovedAway => ("EVENT_TYPE_RENAME", false),
            };
            let status = match &self.folder {
                Some(folder) if is_there => {
                    instance.inside().status(&format!("{folder}/{name}")).await.ok()
                }
                _ => None,
            };
            told.push(json!({ "name": name, "type": kind, "entry": status.as_ref().map(entry) }));
        }
        Ok(told)
    }
}

impl Drop for Streamed {
    fn drop(&mut self) {
        if let Some(instance) = self.1.upgrade() {
            instance.inside().unwatch(self.0.watch);
        }
    }
}
