//! envd's `filesystem.Filesystem`: entries and watches.

use std::sync::{Arc, Weak};

use axum::http::StatusCode;
use futures_util::stream::{self, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use skillpen_runs::e2b::{E2bInstance, FileEvent, FileEventKind, unsupported};

use super::absolute;
use super::describe::entry;
use super::error::E2bError;
use super::rpc::{Call, Outcome};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Arguments {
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
struct WatchGuard(Watcher, Weak<E2bInstance>);

pub(super) async fn serve(
    instance: &Arc<E2bInstance>,
    method: &str,
    call: &mut Call,
) -> Result<Outcome, E2bError> {
    let arguments: Arguments = call.only().await?;
    let (inside, path) = (instance.inside(), absolute(&arguments.path));
    let failed = E2bError::of(&path);
    let described = |status| json!({ "entry": entry(&status) });
    Ok(Outcome::One(match method {
        "Stat" => described(inside.status(&path).await.map_err(failed)?),
        "MakeDir" => described(inside.create_folder(&path).await.map_err(failed)?),
        "Move" => described(
            inside.rename(&path, &absolute(&arguments.destination)).await.map_err(failed)?,
        ),
        "Remove" if arguments.path.is_empty() => {
            return Err(E2bError::invalid("the path is empty"));
        }
        "Remove" => inside.delete(&path).await.map(|()| json!({})).map_err(failed)?,
        "ListDir" => {
            let found = inside.browse(&path, arguments.depth).await.map_err(failed)?;
            json!({ "entries": found.iter().map(entry).collect::<Value>() })
        }
        "CreateWatcher" | "WatchDir" => {
            let watch = inside.watch(&path, arguments.recursive).await.map_err(&failed)?;
            let watcher = Watcher { watch, folder: arguments.include_entry.then(|| path.clone()) };
            if method == "WatchDir" {
                return Ok(streamed(WatchGuard(watcher, Arc::downgrade(instance))));
            }
            json!({ "watcherId": format!("{watch}:{}", watcher.folder.unwrap_or_default()) })
        }
        "GetWatcherEvents" => {
            json!({ "events": Watcher::parse(&arguments.watcher_id)?.events(instance, false).await? })
        }
        "RemoveWatcher" => {
            inside.unwatch(Watcher::parse(&arguments.watcher_id)?.watch);
            json!({})
        }
        _ => return Err(unsupported(&format!("Filesystem/{method}")).into()),
    }))
}

fn streamed(watch: WatchGuard) -> Outcome {
    let batches = stream::unfold(watch, async |watch| {
        let batch = async {
            let instance = watch.1.upgrade()?;
            instance.closed.run_until_cancelled(watch.0.events(&instance, true)).await
        };
        let batch = match batch.await.unwrap_or_else(|| Err(E2bError::ended())) {
            Ok(events) => {
                events.into_iter().map(|event| Ok(json!({ "filesystem": event }))).collect()
            }
            Err(error) => vec![Err(error)],
        };
        Some((stream::iter(batch), watch))
    });
    let all = stream::iter([Ok(json!({ "start": {} }))]).chain(batches.flatten());
    Outcome::Many(all.boxed(), json!({ "keepalive": {} }))
}

impl Watcher {
    fn parse(id: &str) -> Result<Self, E2bError> {
        let parsed = id.split_once(':').and_then(|(watch, folder)| {
            Some(Self {
                watch: watch.parse().ok()?,
                folder: (!folder.is_empty()).then(|| folder.to_owned()),
            })
        });
        parsed
            .ok_or_else(|| E2bError::new(StatusCode::NOT_FOUND, format!("watcher {id} not found")))
    }

    async fn events(&self, instance: &E2bInstance, wait: bool) -> Result<Vec<Value>, E2bError> {
        let events =
            instance.inside().events(self.watch, wait).await.map_err(E2bError::of("the watch"))?;
        let mut items = Vec::new();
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
            items.push(json!({ "name": name, "type": kind, "entry": status.as_ref().map(entry) }));
        }
        Ok(items)
    }
}

impl Drop for WatchGuard {
    fn drop(&mut self) {
        if let Some(instance) = self.1.upgrade() {
            instance.inside().unwatch(self.0.watch);
        }
    }
}
