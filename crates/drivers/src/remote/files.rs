//! Gives a remote sandbox its files.

use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use skillpen_sandbox::{Item, Mount, PROVISIONED, SCRATCH, Sandbox, SandboxError, SandboxSpec};

use super::{Launched, RemoteSandbox};

const ITEMS_IN_FLIGHT: usize = 64;

impl RemoteSandbox {
    /// `copies` are the mounts that the driver has not put in place by itself.
    pub async fn fill(
        mut self,
        spec: &SandboxSpec,
        copies: &[&Mount],
    ) -> Result<Box<dyn Sandbox>, SandboxError> {
        if let Err(error) = self.place_files(spec, copies).await {
            self.launched.instance.end().await;
            return Err(match error {
                SandboxError::Lost(_) => error,
                _ => SandboxError::unavailable(
                    format!(
                        "the {} sandbox could not be given its files: {error}",
                        self.launched.driver
                    ),
                    format!(
                        "Its image or template must let skillpen write below {}.",
                        PROVISIONED.join(", ")
                    ),
                ),
            });
        }
        self.launched.guest.clone().behind(Box::new(self), spec.network.clone()).await
    }

    async fn place_files(
        &mut self,
        spec: &SandboxSpec,
        copies: &[&Mount],
    ) -> Result<(), SandboxError> {
        let Launched { guest, sidecar, program, .. } = &self.launched;
        for &mount in copies {
            let placer = if mount.writable { guest } else { sidecar };
            placer.send_tree(program, &mount.source, &mount.target.to_string_lossy()).await?;
            self.to_hand_back.extend(mount.writable.then(|| mount.clone()));
        }
        let placings: Vec<_> =
            spec.items.iter().map(|(path, item)| self.place(path, item)).collect();
        stream::iter(placings).buffer_unordered(ITEMS_IN_FLIGHT).try_collect::<()>().await?;
        let start =
            self.look().await.ok_or_else(|| SandboxError::Lost("its sidecar ended".into()))?;
        (self.start, self.watchdog) = (start, crate::watchdog::Watchdog::new(self.launched.pace));
        self.usage = Default::default();
        Ok(())
    }

    async fn place(&self, path: &str, item: &Item) -> Result<(), SandboxError> {
        let is_in =
            |folders: &[&str]| folders.iter().any(|folder| Path::new(path).starts_with(folder));
        let is_optional = matches!(item, Item::Link { .. }) && !is_in(&PROVISIONED);
        match item {
            _ if is_in(&SCRATCH) => self.launched.guest.place(path, item).await,
            // They stay read-only here.
            Item::Scratch => Ok(()),
            _ => match self.sidecar().place(path, item).await {
                Err(SandboxError::Failed(_)) if is_optional => Ok(()),
                placed => placed,
            },
        }
    }
}
