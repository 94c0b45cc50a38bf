//! After a Python script has run, a confined interpreter waits for its next run with the leading
//! imports loaded. That is what makes a sandboxed run faster than a bare one.

mod gate;
mod interpreter;
mod pool;

use std::sync::{Arc, Weak};
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use skillpen_sandbox::WORKSPACE;
use skillpen_skill::{Runtime, Script};
use tokio::time::{sleep, timeout};

use self::gate::Gate;
use self::interpreter::Lodging;
pub(crate) use self::interpreter::{Standby, item};
pub(crate) use self::pool::Standbys;
use crate::Service;
use crate::run::{Fingerprint, Scene, Venue};
use crate::sessions::Room;

const LOAD_TIMEOUT: Duration = Duration::from_secs(30);
/// The run's answer goes out first, and a busy machine is asked again this often.
const PAUSE: Duration = Duration::from_millis(5);

/// What a standby is for. It serves no other revision, environment, grant or sandbox.
#[derive(Clone)]
pub(crate) struct Post {
    key: Fingerprint,
    pub revision: String,
    room: Option<Weak<Room>>,
}

impl Service {
    /// `None` where a standby could not pass for a cold start.
    pub(crate) fn standby_post(
        &self,
        scene: &Scene,
        script: &Script<'_>,
        room: Option<&Arc<Room>>,
    ) -> Option<Post> {
        let stage = &scene.stage;
        // These options and variables change whether, or when, Python imports sitecustomize.
        let is_plain = stage.words.len() == 2
            && !scene.skill.grant.env.keys().any(|name| name.starts_with("PYTHON"));
        if !(self.config.is_serving
            && self.config.limits.standby_bytes > 0
            && script.runtime == Runtime::Python
            && is_plain)
        {
            return None;
        }
        let mounts: Vec<_> =
            stage.spec.mounts.iter().map(|mount| mount.source.to_string_lossy()).collect();
        let particulars =
            json!([stage.words, stage.variables, mounts, room.map(|room| room.serial)]);
        let key = Sha256::new()
            .chain_update(scene.trust())
            .chain_update(particulars.to_string())
            .finalize()
            .into();
        Some(Post {
            key,
            revision: scene.skill.contents.digest().to_owned(),
            room: room.map(Arc::downgrade),
        })
    }

    pub(crate) fn refill(&self, post: Post, scene: Arc<Scene>) {
        let Some((service, lesson)) = self.own.upgrade().zip(self.standbys.begin(&post)) else {
            return;
        };
        self.executions.tasks.spawn(async move {
            let made = service.executions.closing.run_until_cancelled(async {
                let _turn =
                    timeout(service.config.limits.standby_idle, service.spare_core()).await.ok()?;
                let Some(room) = &post.room else {
                    return Some(service.standby_alone(&scene, &lesson).await);
                };
                let room = room.upgrade()?;
                let ((venue, closed), folder) =
                    (room.lend(service.config.limits.sandbox_idle)?, room.folder.clone());
                drop(room);
                closed.run_until_cancelled(load(&venue, &scene, &folder, &lesson)).await
            });
            match made.await.flatten() {
                Some(made) => {
                    service.standbys.finish(post, made, service.config.limits.standby_bytes)
                }
                None => service.standbys.abandon(&post),
            }
        });
    }

    /// Standbys are made one at a time, and only while runs leave a core free.
    async fn spare_core(&self) -> tokio::sync::MutexGuard<'_, ()> {
        let (turn, cores) = (
            self.refilling.lock().await,
            std::thread::available_parallelism().map_or(1, usize::from),
        );
        loop {
            sleep(PAUSE).await;
            if ((self.metrics.running.get() + self.metrics.queued.get()) as usize) < cores {
                return turn;
            }
        }
    }

    async fn standby_alone(&self, scene: &Scene, lesson: &[u8]) -> Option<(Standby, Vec<u8>)> {
        let mut gate = None;
        let opening = self.open_venue(scene, Vec::new(), |spec, _| {
            gate = spec.network.take().map(Gate::before);
            spec.network = gate.clone().map(|gate| gate as _);
            Ok(())
        });
        let venue = Arc::new(opening.await.ok()?);
        let _watcher = venue.watch(LOAD_TIMEOUT);
        venue.sandbox().set_background(true);
        let (mut standby, lesson) = load(&venue, scene, WORKSPACE, lesson).await?;
        // Its own figure is only a claim.
        standby.memory_bytes =
            standby.memory_bytes.max(venue.sandbox().usage().memory_peak_bytes.unwrap_or(0) / 2);
        standby.lodging = Some(Lodging { venue, gate, _watcher });
        Some((standby, lesson))
    }
}

async fn load(
    venue: &Venue,
    scene: &Scene,
    folder: &str,
    lesson: &[u8],
) -> Option<(Standby, Vec<u8>)> {
    let (sandbox, mut cold) =
        (venue.sandbox(), venue.command(scene, Vec::new(), Default::default()));
    cold.start_in(folder);
    let process = sandbox.spawn(&Standby::command(&cold)).await.ok()?;
    let id = process.id;
    let loaded = timeout(LOAD_TIMEOUT, Standby::load(process, &cold, lesson))
        .await
        .ok()
        .and_then(Result::ok);
    if loaded.is_none() {
        let _ = timeout(LOAD_TIMEOUT, sandbox.release(id, true)).await;
    }
    sandbox.set_background(false);
    loaded
}
