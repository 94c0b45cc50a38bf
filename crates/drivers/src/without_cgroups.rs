//! Stands in for a driver that never has cgroups, where the settings require them.

use std::sync::Arc;

use async_trait::async_trait;
use skillpen_sandbox::{Driver, Level, Sandbox, SandboxError, SandboxSpec, System};

use crate::CgroupUse;

struct Refusing(Arc<dyn Driver>);

pub fn without_cgroups(driver: Arc<dyn Driver>, cgroups: CgroupUse) -> Arc<dyn Driver> {
    if cgroups == CgroupUse::Required { Arc::new(Refusing(driver)) } else { driver }
}

#[async_trait]
impl Driver for Refusing {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn level(&self) -> Level {
        self.0.level()
    }

    fn is_automatic(&self) -> bool {
        self.0.is_automatic()
    }

    async fn system(&self) -> Result<System, SandboxError> {
        self.0.system().await
    }

    async fn start(&self, _: &SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError> {
        Err(SandboxError::unavailable(
            format!("the {} driver has no cgroups, which sandbox.cgroups requires", self.name()),
            "Use another driver, or take that setting out.",
        ))
    }
}
