//! Turns source into a wheel. A download step fetches the source and the build tools, so a build
//! works behind a private mirror too. The build then sees only a folder of its own.

use std::path::PathBuf;

use serde::Deserialize;
use sha2::{Digest, Sha256};
use skillpen_skill::{Basis, Evidence, Requirement};
use url::Url;

use super::pylock::Download;
use super::uv::{Uv, WHEELS};
use crate::InstallError;
use crate::install::step::{Step, StepNetwork, UNNAMED};
use crate::local_store::Staging;
use crate::registry::without_credentials;
use crate::tool::{Tool, ToolSource};

const FETCH: &str = include_str!("fetch.py");
/// Old `setup.py` files import `pkg_resources`, which later releases lack.
const LEGACY_TOOLS: [&str; 2] = ["setuptools<81", "wheel"];
/// What a URL needs is unknown until it has been fetched, and by then no registry may be asked.
const USUAL_TOOLS: [&str; 4] = ["hatchling", "flit-core<4", "poetry-core", "setuptools-scm"];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Project {
    build_system: BuildSystem,
}

#[derive(Deserialize)]
struct BuildSystem {
    requires: Vec<String>,
}

/// The folder of one build.
struct BuildFolder {
    folder: PathBuf,
    inside: String,
}

impl Uv<'_> {
    /// Returns a requirement that the new wheel meets.
    pub async fn build_url(
        &mut self,
        requirement: &Requirement,
        git: Option<&ToolSource>,
    ) -> Result<String, InstallError> {
        let git = match git {
            Some(git) => Some(self.job.tool(git).await?),
            None => None,
        };
        let site = self.site()?;
        let tools = LEGACY_TOOLS.iter().chain(&USUAL_TOOLS).map(ToString::to_string).collect();
        let (named, rest) = requirement.spec.split_once(" @ ").unwrap_or_default();
        let url = rest.split(' ').next().unwrap_or(rest);
        let name = self.build(&requirement.name, &site, url, tools, git.as_ref()).await??;
        let extras = named.find('[').map_or("", |at| &named[at..]);
        Ok(format!("{name}{extras}{}", &rest[url.len()..]))
    }

    /// The inner error is that of the build itself, which another release might not have.
    pub async fn build_sdist(
        &mut self,
        name: &str,
        version: &str,
        sdist: &Download,
    ) -> Result<Result<(), InstallError>, InstallError> {
        let site = self.site()?;
        let work = Url::from_directory_path(Staging::work_inside(UNNAMED)).ok();
        let url =
            sdist.url.as_ref().or(sdist.path.as_ref()).and_then(|place| work?.join(place).ok());
        let url = url.ok_or_else(|| {
            InstallError::failed(name, "the index does not say where its source is")
        })?;
        let file = format!(
            "{}/source.{}",
            site.inside,
            if url.path().ends_with(".zip") { "zip" } else { "tar.gz" }
        );
        let index =
            self.settings.access.registries.iter().find(|index| index.origin() == url.origin());
        let login = index
            .map(|index| format!("{}:{}", index.username(), index.password().unwrap_or_default()));
        let step = self.download_step().variables(&[("LOGIN", login.as_deref().unwrap_or(":"))]);
        let own = Vec::from_iter(self.own_hashes(name, version));
        let accepted = sdist.hash().filter(|_| own.is_empty()).unwrap_or_else(|| own.join(" "));
        let url = without_credentials(&url);
        let fetch = [
            &self.python.path,
            "-I",
            "-S",
            "-c",
            FETCH,
            url.as_str(),
            &accepted,
            &file,
            &format!("{}/declared.toml", site.inside),
        ];
        self.job.run(&step, &fetch).await?.map_err(|output| output.about(name))?;

        let project = Staging::read(&site.folder.join("declared.toml"))
            .ok()
            .and_then(|text| toml::from_str::<Project>(&text).ok());
        let declared = project.map(|project| {
            project.build_system.requires.iter().filter_map(|text| from_registry(text)).collect()
        });
        let tools = declared.unwrap_or_else(|| LEGACY_TOOLS.map(str::to_owned).into());
        Ok(self.build(name, &site, &file, tools, None).await?.map(drop))
    }

    fn site(&mut self) -> Result<BuildFolder, InstallError> {
        self.builds += 1;
        let name = format!("build-{}", self.builds);
        Ok(BuildFolder {
            folder: self.staging.make_work_folder(&name)?,
            inside: format!("{}/{name}", Staging::work_inside(UNNAMED)),
        })
    }

    /// Returns the name that the wheel gives itself.
    async fn build(
        &mut self,
        name: &str,
        site: &BuildFolder,
        source: &str,
        mut tools: Vec<String>,
        git: Option<&Tool>,
    ) -> Result<Result<String, InstallError>, InstallError> {
        self.job.say(&format!("building {name}, in a sandbox without registry credentials"));
        let venv = format!("{}/tools", site.inside);
        tools.push("pip".into());
        if self.install_tools(&tools, &venv).await?.is_err() {
            // The build then has to fetch its own.
            self.install_tools(&["pip".into()], &venv)
                .await?
                .map_err(|output| output.about("pip"))?;
        }

        let headers = self
            .python
            .version
            .map(|version| self.python.prefix().join(format!("include/python{version}")));
        let step = Step::new(StepNetwork::Public, site.folder.clone(), &site.inside)
            .on_path(Some(&format!("{venv}/bin")))
            .tool(&self.python);
        let step = headers.iter().fold(git.into_iter().fold(step, Step::tool), |step, headers| {
            step.show_part(&self.python, headers)
        });
        let step = step.variables(&[
            ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
            ("PIP_RETRIES", "1"),
            ("PIP_NO_INPUT", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
        ]);
        let python = format!("{venv}/bin/python");
        let pip = [
            &python,
            "-m",
            "pip",
            "wheel",
            "--no-deps",
            "--no-cache-dir",
            "--wheel-dir",
            &site.inside,
            source,
        ];
        let offline = [&pip[..], &["--no-build-isolation", "--no-index"]].concat();
        if let Err(output) = self.job.run(&step, &offline).await? {
            let index = self.settings.index.as_ref().map(without_credentials);
            let step = step.variables(&[("PIP_INDEX_URL", index.as_ref().map_or("", Url::as_str))]);
            // The second try only fetches other tools, so the first says more about a failure.
            if self.settings.no_index || self.job.run(&step, &pip).await?.is_err() {
                return Ok(Err(output.about(name)));
            }
        }

        let wheels = std::fs::read_dir(&site.folder)?
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        let wheel = wheels
            .filter_map(|entry| entry.file_name().into_string().ok())
            .find(|file| file.ends_with(".whl"));
        let named = wheel.and_then(|wheel| Some((from_registry(wheel.split('-').next()?)?, wheel)));
        let Some((made, wheel)) = named else {
            return Ok(Err(InstallError::failed(name, "its build made no wheel")));
        };
        let kept = self.staging.work().join(WHEELS).join(&wheel);
        std::fs::rename(site.folder.join(&wheel), &kept)?;
        if self.is_pinned(name) {
            let digits = hex::encode(Sha256::digest(std::fs::read(kept)?));
            self.built.insert(name.to_owned(), format!("sha256:{digits}"));
        }
        Ok(Ok(made))
    }
}

/// A stranger's text as a requirement, unless it is an option, a path or a URL.
pub(super) fn from_registry(text: &str) -> Option<String> {
    Requirement::python(text, Basis::Declared, Evidence::default())
        .filter(|requirement| !requirement.is_url)
        .map(|requirement| requirement.spec)
}
