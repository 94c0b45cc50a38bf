//! Finds the engine and the image.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{ListContainersOptions, RemoveContainerOptions};
use skillpen_sandbox::{Level, SandboxError};

use super::DockerSettings;
use crate::{CgroupUse, Owner};

const FIRST_ANSWER: Duration = Duration::from_secs(10);

pub(super) struct Engine {
    pub api: Docker,
    pub settings: DockerSettings,
    pub cgroups: CgroupUse,
    pub owner: Owner,
    /// By its id, so that a new build does not change a running server's programs.
    pub image: String,
    pub is_podman: bool,
    /// Held while an environment is copied.
    pub copying: tokio::sync::Mutex<()>,
    /// The volume of each environment that has been found.
    pub volumes: parking_lot::Mutex<HashMap<PathBuf, String>>,
}

impl Engine {
    pub async fn open(
        settings: &DockerSettings,
        cgroups: CgroupUse,
        owner: Owner,
    ) -> Result<Self, SandboxError> {
        let api = connect(settings).await?;
        let version = api.version().await.map_err(refused("tell its version"))?;
        let parts = version.components.unwrap_or_default();
        let image = match api.inspect_image(&settings.image).await {
            Err(error) if is_absent(&error) => {
                let reason = format!("the container engine has no image `{}`", settings.image);
                return Err(SandboxError::unavailable(
                    reason,
                    "Build it with: skillpen image build",
                ));
            }
            found => found.map_err(refused("find the image"))?.id.unwrap_or_default(),
        };
        let is_podman = parts.iter().any(|part| part.name.contains("Podman"));
        // Podman may ignore the request, and only gVisor can be told from the inside.
        if let Some(runtime) =
            settings.runtime.as_ref().filter(|_| is_podman && settings.level() != Level::UserKernel)
        {
            let info = api.info().await.map_err(refused("tell its runtime"))?;
            let own = info.default_runtime.unwrap_or_default();
            if own.rsplit('/').next() != runtime.rsplit('/').next() {
                let hint = format!(
                    "Start it as: podman --runtime {runtime} system service. gVisor is called runsc."
                );
                return Err(SandboxError::unavailable(
                    format!("Podman's runtime is `{own}`, not `{runtime}`"),
                    hint,
                ));
            }
        }
        Ok(Self {
            api,
            settings: settings.clone(),
            cgroups,
            owner,
            image,
            is_podman,
            copying: Default::default(),
            volumes: Default::default(),
        })
    }

    pub fn own_things(&self) -> Option<HashMap<String, Vec<String>>> {
        Some([("label".into(), vec![format!("{}={}", Owner::LABEL, self.owner.0)])].into())
    }

    /// A started container ends with its stream. This is for one whose maker was killed before that.
    pub async fn sweep(&self) {
        let options =
            ListContainersOptions { all: true, filters: self.own_things(), ..Default::default() };
        for container in self.api.list_containers(Some(options)).await.unwrap_or_default() {
            if let (Some(id), Some(labels)) = (container.id, container.labels)
                && self.owner.has_left(&labels)
            {
                remove(&self.api, &id).await;
            }
        }
    }
}

pub(super) async fn connect(settings: &DockerSettings) -> Result<Docker, SandboxError> {
    let hint = "Start Docker, or Podman's socket, or name the engine in DOCKER_HOST or sandbox.docker.host.";
    let host = settings.host.clone().or_else(host_from_variable).or_else(usual_socket);
    let host =
        host.ok_or_else(|| SandboxError::unavailable("there is no container engine here", hint))?;
    let connecting = async {
        let api = Docker::connect_with_host(&host)?;
        let patience = api.timeout();
        Ok(api.with_timeout(FIRST_ANSWER).negotiate_version().await?.with_timeout(patience))
    };
    connecting.await.map_err(|error: Error| {
        SandboxError::unavailable(
            format!("the container engine at {host} does not answer: {}", crate::causes(&error)),
            hint,
        )
    })
}

pub(super) fn host_from_variable() -> Option<String> {
    std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty())
}

fn usual_socket() -> Option<String> {
    let below = |folder: Option<PathBuf>, paths: &[&str]| {
        paths.iter().filter_map(|path| Some(folder.as_ref()?.join(path))).collect::<Vec<_>>()
    };
    let sockets = [
        below(Some(crate::runtime_folder()), &["docker.sock", "podman/podman.sock"]),
        below(std::env::home_dir(), &[".docker/run/docker.sock", ".colima/default/docker.sock"]),
        vec!["/var/run/docker.sock".into(), "/run/podman/podman.sock".into()],
    ];
    sockets
        .concat()
        .into_iter()
        .find(|path| path.exists())
        .map(|path| format!("unix://{}", path.display()))
}

pub(super) async fn remove(api: &Docker, container: &str) {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    // It may be removing itself, and is otherwise swept later.
    let _ = api.remove_container(container, Some(options)).await;
}

pub(super) fn is_absent(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

pub(super) fn refused(what: &str) -> impl Fn(Error) -> SandboxError {
    move |error| {
        SandboxError::unavailable(
            format!("the container engine could not {what}: {}", crate::causes(&error)),
            "Check [sandbox.docker] in the settings, and that each mount exists on the engine's machine.",
        )
    }
}
