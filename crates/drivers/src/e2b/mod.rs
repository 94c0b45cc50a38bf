//! MicroVMs at E2B or CubeSandbox. The guest and its sidecar run over envd's process streams.

mod control;
mod envd;
mod settings;
mod stream;
mod vm;

use std::sync::Arc;

use async_trait::async_trait;
use skillpen_sandbox::{Driver, Level, MountKind, Sandbox, SandboxError, SandboxSpec, System};
use tokio::sync::OnceCell;

use self::control::Provider;
pub use self::settings::E2bSettings;
use crate::Owner;

pub struct E2bDriver {
    settings: E2bSettings,
    is_automatic: bool,
    owner: Owner,
    provider: OnceCell<Arc<Provider>>,
}

impl E2bDriver {
    /// `auto` takes it only with `is_automatic`, since it sends files to another machine.
    pub fn new(settings: E2bSettings, is_automatic: bool, owner: Owner) -> Self {
        Self { settings, is_automatic, owner, provider: OnceCell::new() }
    }

    async fn provider(&self) -> Result<&Arc<Provider>, SandboxError> {
        let open = async || {
            let provider =
                Provider::new(self.settings.address()?, &self.settings, self.owner.clone())?;
            provider.sweep().await;
            Ok(Arc::new(provider))
        };
        self.provider.get_or_try_init(open).await
    }
}

#[async_trait]
impl Driver for E2bDriver {
    fn name(&self) -> &'static str {
        "e2b"
    }

    fn level(&self) -> Level {
        self.settings.level
    }

    fn is_automatic(&self) -> bool {
        self.is_automatic
    }

    async fn system(&self) -> Result<System, SandboxError> {
        let address = self.settings.address()?;
        Ok(System::Image(format!("{} {}", address.api, address.template)))
    }

    async fn collect(&self) {
        let _ = self.provider().await;
    }

    async fn start(&self, spec: &SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError> {
        if let Some(mount) = spec.mounts.iter().find(|mount| mount.kind == MountKind::Declared) {
            return Err(SandboxError::unavailable(
                format!("a sandbox on another machine cannot mount {}", mount.source.display()),
                "Use a driver on this machine for a server with mounts.",
            ));
        }
        let remote = vm::launch(self.provider().await?, &self.settings, spec).await?;
        let mut copies = Vec::new();
        for mount in &spec.mounts {
            // A template may have the environment already.
            if mount.kind != MountKind::Fixed
                || !remote.sidecar().has(&mount.target.to_string_lossy()).await
            {
                copies.push(mount);
            }
        }
        remote.fill(spec, &copies).await
    }
}
