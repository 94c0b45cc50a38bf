//! One pod for each sandbox. The guest and its sidecar are driven through the API server.

mod api;
mod cluster;
mod exec;
mod lease;
mod manifest;
mod pod;
mod probe;
mod settings;
mod shape;
mod status;

use std::sync::Arc;

use async_trait::async_trait;
use skillpen_sandbox::{Driver, Level, MountKind, Sandbox, SandboxError, SandboxSpec, System};
use tokio::sync::OnceCell;

use self::cluster::Cluster;
pub use self::settings::KubernetesSettings;
use self::shape::Shape;
use crate::remote::Pool;
use crate::{CgroupUse, Owner};

pub struct KubernetesDriver {
    settings: KubernetesSettings,
    is_automatic: bool,
    cgroups: CgroupUse,
    owner: Owner,
    cluster: OnceCell<Arc<Cluster>>,
    pool: Pool<Shape>,
}

impl KubernetesDriver {
    /// `auto` takes it only with `is_automatic`, since it sends files to other machines.
    pub fn new(
        settings: KubernetesSettings,
        is_automatic: bool,
        cgroups: CgroupUse,
        owner: Owner,
    ) -> Self {
        let pool = Pool::new(settings.pool);
        Self { settings, is_automatic, cgroups, owner, cluster: OnceCell::new(), pool }
    }

    async fn cluster(&self) -> Result<&Arc<Cluster>, SandboxError> {
        let open = async || {
            Cluster::open(self.settings.clone(), self.cgroups, self.owner.clone())
                .await
                .map(Arc::new)
        };
        self.cluster.get_or_try_init(open).await
    }
}

#[async_trait]
impl Driver for KubernetesDriver {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn level(&self) -> Level {
        self.settings.level
    }

    fn is_automatic(&self) -> bool {
        self.is_automatic
    }

    async fn system(&self) -> Result<System, SandboxError> {
        Ok(System::Image(self.settings.image.clone()))
    }

    async fn close(&self) {
        self.pool.close().await;
    }

    async fn start(&self, spec: &SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError> {
        let (shape, cluster) = (Shape::of(spec)?, self.cluster().await?);
        let copies: Vec<_> =
            spec.mounts.iter().filter(|mount| mount.kind == MountKind::Copied).collect();
        // An installer's pod is seldom wanted twice.
        if shape.writable.is_empty() {
            let (launcher, again) = (cluster.clone(), shape.clone());
            let next = async move { launcher.launch(&again).await };
            if let Some(sandbox) = self.pool.draw(&shape, next, spec, &copies).await {
                return Ok(sandbox);
            }
        }
        cluster.launch(&shape).await?.fill(spec, &copies).await
    }
}
