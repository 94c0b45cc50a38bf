//! Containers, by the Docker API: on Docker or Podman, here or elsewhere, with runc or gVisor.

mod container;
mod engine;
mod image;
mod volumes;

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use skillpen_sandbox::{Driver, Level, MountKind, Sandbox, SandboxError, SandboxSpec, System};
use tokio::sync::OnceCell;

use self::container::Shape;
use self::engine::Engine;
pub use self::image::{DOCKERFILE, ImageRequest};
use crate::remote::Pool;
use crate::{CgroupUse, Owner};

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DockerSettings {
    /// This is the address of the Docker or Podman engine. By default skillpen tries `DOCKER_HOST`,
    /// and then the usual sockets.
    pub host: Option<String>,
    /// Sandboxes start from this image, which `skillpen image build` makes. The default is
    /// `localhost/skillpen-runtime:VERSION`, with skillpen's version.
    pub image: String,
    /// Containers use this runtime, such as `"runsc"` for gVisor. By default the engine chooses.
    pub runtime: Option<String>,
    /// A server keeps this many containers started in reserve. The default is 4.
    pub pool: usize,
}

impl Default for DockerSettings {
    fn default() -> Self {
        let image = format!("localhost/skillpen-runtime:{}", env!("CARGO_PKG_VERSION"));
        Self { host: None, image, runtime: None, pool: 4 }
    }
}

impl DockerSettings {
    fn level(&self) -> Level {
        match &self.runtime {
            Some(runtime) if runtime.contains("runsc") => Level::UserKernel,
            _ => Level::SharedKernel,
        }
    }
}

pub struct DockerDriver {
    settings: DockerSettings,
    cgroups: CgroupUse,
    owner: Owner,
    engine: OnceCell<Arc<Engine>>,
    pool: Pool<Shape>,
}

impl DockerDriver {
    pub fn new(settings: DockerSettings, cgroups: CgroupUse, owner: Owner) -> Self {
        Self { pool: Pool::new(settings.pool), settings, cgroups, owner, engine: OnceCell::new() }
    }

    async fn engine(&self) -> Result<&Arc<Engine>, SandboxError> {
        let open = async || {
            let engine = Engine::open(&self.settings, self.cgroups, self.owner.clone()).await?;
            engine.sweep().await;
            Ok(Arc::new(engine))
        };
        self.engine.get_or_try_init(open).await
    }
}

#[async_trait]
impl Driver for DockerDriver {
    fn name(&self) -> &'static str {
        "docker"
    }

    fn level(&self) -> Level {
        self.settings.level()
    }

    /// `DOCKER_HOST` is set for other programs, so it is no consent to send files to another machine.
    /// A port on loopback may be a tunnel to one.
    fn is_automatic(&self) -> bool {
        self.settings.host.is_some()
            || engine::host_from_variable().is_none_or(|host| host.starts_with("unix://"))
    }

    async fn system(&self) -> Result<System, SandboxError> {
        Ok(System::Image(self.engine().await?.image.clone()))
    }

    async fn collect(&self) {
        if let Ok(engine) = self.engine().await {
            engine.collect_volumes().await;
        }
    }

    async fn close(&self) {
        self.pool.close().await;
    }

    async fn start(&self, spec: &SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError> {
        let engine = self.engine().await?;
        let shape = Shape::of(engine, spec).await?;
        let copies: Vec<_> =
            spec.mounts.iter().filter(|mount| mount.kind == MountKind::Copied).collect();
        if shape.is_worth_a_spare() {
            let (launcher, again) = (engine.clone(), shape.clone());
            let next = async move { launcher.launch(&again).await };
            if let Some(sandbox) = self.pool.draw(&shape, next, spec, &copies).await {
                return Ok(sandbox);
            }
        }
        engine.launch(&shape).await?.fill(spec, &copies).await
    }
}
