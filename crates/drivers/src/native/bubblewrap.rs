//! The native driver's plan and filter, in namespaces that the system's `bwrap` makes.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use skillpen_jail::JailError;
use skillpen_sandbox::{Driver, Level, Placement, Sandbox, SandboxError, SandboxSpec};

use super::boundary::Resources;
use super::cgroup::{CgroupAccess, Parents};
use super::layout;
use crate::CgroupUse;

/// Not PATH: the point is the copy that the system's own policy trusts.
const PLACES: [&str; 4] = ["/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"];

pub struct BubblewrapDriver {
    program: PathBuf,
    cgroups: CgroupUse,
    parents: OnceLock<Arc<Parents>>,
}

impl BubblewrapDriver {
    /// `program` is the skillpen binary.
    pub fn new(program: PathBuf, cgroups: CgroupUse) -> Self {
        Self { program, cgroups, parents: OnceLock::new() }
    }

    fn parents(&self) -> Arc<Parents> {
        let find = || match CgroupAccess::find() {
            _ if self.cgroups == CgroupUse::Off => Parents::none(),
            CgroupAccess::Settled(parents) => parents,
            CgroupAccess::Delegated(own) => Parents::below_own(own),
            CgroupAccess::Closed => Parents::none(),
        };
        self.parents.get_or_init(|| Arc::new(find())).clone()
    }
}

#[async_trait]
impl Driver for BubblewrapDriver {
    fn name(&self) -> &'static str {
        "bubblewrap"
    }

    fn level(&self) -> Level {
        Level::SharedKernel
    }

    fn placement(&self) -> Placement {
        Placement::Anywhere
    }

    async fn start(&self, spec: &SandboxSpec) -> Result<Box<dyn Sandbox>, SandboxError> {
        let mut places = PLACES.iter().map(|folder| PathBuf::from(folder).join("bwrap"));
        let bwrap = places.find(|path| path.is_file()).ok_or_else(|| {
            SandboxError::unavailable(
                "bwrap is not installed",
                "Install your distribution's bubblewrap package.",
            )
        })?;
        let parents = self.parents();
        let cgroup = parents.child();
        let (jail, init, launcher) =
            skillpen_jail::bubblewrap::build(&self.program, &bwrap, &layout::plan(spec))
                .map_err(refusal)?;
        let resources = Resources { init, launcher: Some(launcher), cgroup, parents };
        super::connect(super::confine(self.name(), resources, jail, self.cgroups, spec)?, spec)
            .await
    }
}

fn refusal(error: JailError) -> SandboxError {
    SandboxError::unavailable(
        format!("the bubblewrap sandbox did not start: {error}"),
        "It needs bubblewrap 0.7 or later, not setuid, with leave to make user namespaces, and paths that exist.",
    )
}
