//! Each environment is copied to the engine once, into a volume.
//!
//! Nothing about a volume can change once it is made, so a second, empty one says that it is whole.

use std::collections::HashSet;
use std::path::Path;

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::{ListVolumesOptions, RemoveVolumeOptions};
use skillpen_guest::Boundary;
use skillpen_sandbox::{Limits, Mount, SandboxError};
use xxhash_rust::xxh3::xxh3_128;

use super::container::{ENVIRONMENTS, Shape, Source};
use super::engine::{Engine, refused};
use crate::static_guest::IN_IMAGE;

/// On the volume that marks a copy as whole.
const CONTENT: &str = "skillpen-content";
const SOURCE: &str = "skillpen-source";
const COPYING: Limits =
    Limits { memory_bytes: 512 << 20, processes: 32, cpus: 2.0, scratch_bytes: 1 << 20 };

impl Engine {
    pub async fn volume_of(&self, mount: &Mount) -> Result<String, SandboxError> {
        let known = self.volumes.lock().get(&mount.source).cloned();
        if let Some(volume) = known {
            return Ok(volume);
        }
        let _turn = self.copying.lock().await;
        let place = [self.owner.0.as_bytes(), mount.source.as_os_str().as_encoded_bytes()].concat();
        let mark = format!("skillpen-{:032x}", xxh3_128(&place));
        let volume = match self.marked_by(&mark).await {
            Some(volume) => volume,
            None => self.copy(&mount.source, &mark).await?,
        };
        self.volumes.lock().insert(mount.source.clone(), volume.clone());
        Ok(volume)
    }

    /// An engine makes a missing volume anew, empty and without our labels.
    async fn marked_by(&self, mark: &str) -> Option<String> {
        let volume = self.api.inspect_volume(mark).await.ok()?.labels.remove(CONTENT)?;
        self.api.inspect_volume(&volume).await.ok()?.labels.contains_key(SOURCE).then_some(volume)
    }

    async fn copy(&self, source: &Path, mark: &str) -> Result<String, SandboxError> {
        let name = format!("{mark}-{}", uuid::Uuid::new_v4().simple());
        self.remove_volume(mark).await;
        self.make_volume(&name, source, None).await?;
        let volume = Source::Volume { name: name.clone(), writable: true };
        let copying = async {
            let remote = self
                .launch(&Shape { limits: COPYING, mounts: [(ENVIRONMENTS.into(), volume)].into() })
                .await?;
            let sent = remote.sidecar().send_tree(IN_IMAGE, source, ENVIRONMENTS).await;
            Box::new(remote).stop().await;
            sent
        };
        if let Err(error) = copying.await {
            self.remove_volume(&name).await;
            return Err(error);
        }
        // If another process was quicker, this copy serves until it is collected.
        let _ = self.make_volume(mark, source, Some(&name)).await;
        Ok(name)
    }

    async fn make_volume(
        &self,
        name: &str,
        source: &Path,
        content: Option<&str>,
    ) -> Result<(), SandboxError> {
        let mut labels = self.owner.labels();
        labels.insert(SOURCE.into(), source.to_string_lossy().into_owned());
        labels.extend(content.map(|content| (CONTENT.into(), content.into())));
        let request = VolumeCreateRequest {
            name: Some(name.into()),
            labels: Some(labels),
            ..Default::default()
        };
        self.api.create_volume(request).await.map(drop).map_err(refused("make a volume"))
    }

    async fn remove_volume(&self, name: &str) {
        // One that is in use stays.
        let _ = self.api.remove_volume(name, None::<RemoveVolumeOptions>).await;
    }

    pub async fn collect_volumes(&self) {
        let listed =
            self.api.list_volumes(Some(ListVolumesOptions { filters: self.own_things() })).await;
        let volumes = listed.ok().and_then(|listed| listed.volumes).unwrap_or_default();
        let marked: HashSet<_> =
            volumes.iter().filter_map(|volume| volume.labels.get(CONTENT)).collect();
        for volume in &volumes {
            let is_gone =
                volume.labels.get(SOURCE).is_some_and(|source| !Path::new(source).exists());
            let is_whole = volume.labels.contains_key(CONTENT) || marked.contains(&volume.name);
            if is_gone || !is_whole && self.owner.has_left(&volume.labels) {
                self.remove_volume(&volume.name).await;
            }
        }
    }
}
