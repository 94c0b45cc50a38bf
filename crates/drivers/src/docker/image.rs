//! Builds the runtime image.

use std::collections::HashMap;
use std::path::PathBuf;

use bollard::query_parameters::BuildImageOptions;
use futures_util::StreamExt;
use skillpen_sandbox::SandboxError;

use super::{DockerDriver, engine};
use crate::static_guest;

pub const DOCKERFILE: &str = include_str!("../../../../packaging/runtime/Dockerfile");
const RESOLVER: &str = include_str!("../../../../packaging/runtime/resolv.conf");
/// What the Dockerfile says where a guest is given, in place of the stage that compiles one.
const COMPILING: (&str, &str) = ("FROM ${RUST} AS guest", "FROM ${BASE}");
const COPYING: (&str, &str) = ("COPY --from=guest /skillpen-guest", "COPY skillpen-guest");

#[derive(Default)]
pub struct ImageRequest {
    /// In place of the official Node image.
    pub base: Option<String>,
    /// A static guest that has been built already.
    pub guest: Option<PathBuf>,
    /// The engine's network for the build's commands.
    pub network: Option<String>,
}

impl ImageRequest {
    /// Writes all that a build needs.
    pub fn write_context(&self, folder: &std::path::Path) -> std::io::Result<()> {
        std::fs::create_dir_all(folder)?;
        let mut dockerfile = DOCKERFILE.to_owned();
        match &self.guest {
            None => static_guest::write_source(&folder.join("source"))?,
            Some(guest) => {
                std::fs::copy(guest, folder.join("skillpen-guest")).map_err(|error| {
                    std::io::Error::other(format!("{}: {error}", guest.display()))
                })?;
                let stage = dockerfile.find(COMPILING.0).zip(dockerfile.find(COMPILING.1));
                dockerfile.replace_range(stage.map_or(0..0, |(from, to)| from..to), "");
                dockerfile = dockerfile.replace(COPYING.0, COPYING.1);
            }
        }
        std::fs::write(folder.join("resolv.conf"), RESOLVER)?;
        std::fs::write(folder.join("Dockerfile"), dockerfile)
    }
}

impl DockerDriver {
    /// Returns the image's name.
    pub async fn build_image(
        &self,
        request: &ImageRequest,
        progress: impl Fn(&str),
    ) -> Result<&str, SandboxError> {
        let (api, folder) = (engine::connect(&self.settings).await?, tempfile::tempdir()?);
        request.write_context(folder.path())?;
        let context = skillpen_guest::archive::pack(folder.path(), Vec::new())?;
        let options = BuildImageOptions {
            dockerfile: "Dockerfile".into(),
            t: Some(self.settings.image.clone()),
            rm: true,
            forcerm: true,
            buildargs: request.base.clone().map(|base| HashMap::from([("BASE".into(), base)])),
            networkmode: request.network.clone(),
            ..Default::default()
        };
        let failed = |reason: String| {
            SandboxError::unavailable(
                format!("the image could not be built: {reason}"),
                "The engine must reach the base images and their package mirrors. See `skillpen image build --help`.",
            )
        };
        let mut steps = api.build_image(options, None, Some(bollard::body_full(context.into())));
        while let Some(step) = steps.next().await {
            let step = step.map_err(|error| {
                failed(match error {
                    bollard::errors::Error::DockerStreamError { error } => error,
                    other => crate::causes(&other),
                })
            })?;
            step.stream
                .iter()
                .flat_map(|text| text.lines())
                .filter(|line| !line.trim().is_empty())
                .for_each(&progress);
        }
        Ok(&self.settings.image)
    }
}
