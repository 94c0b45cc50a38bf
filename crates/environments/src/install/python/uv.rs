//! uv's commands, each in a download step. None of them may build.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use skillpen_skill::{Pins, Version};
use url::Url;

use crate::InstallError;
use crate::install::Job;
use crate::install::step::{InstallerOutput, Step, StepNetwork, UNNAMED};
use crate::local_store::Staging;
use crate::registry::PythonSettings;
use crate::tool::Tool;

const CONFIG: &str = "/opt/skillpen/install/uv.toml";
const INPUT: &str = "/opt/skillpen/install/requirements.txt";
const CONSTRAINTS: &str = "/opt/skillpen/install/constraints.txt";
const LOCAL: &str = "/opt/skillpen/local";
pub(super) const WHEELS: &str = "wheels";

pub(super) struct Uv<'a> {
    pub job: &'a Job<'a>,
    pub staging: &'a Staging,
    pub settings: &'a PythonSettings,
    program: Tool,
    pub python: Tool,
    /// How many builds have been started.
    pub builds: usize,
    /// The hash of each wheel that has been built, by its package.
    pub built: BTreeMap<String, String>,
    pub pins: &'a Pins,
    /// Once the pins have proved not to fit, their versions are only preferred.
    pub is_held_to_pins: bool,
}

/// A way to resolve.
#[derive(Clone, Copy)]
pub(super) enum Mode<'a> {
    Wheels,
    WheelsFor(Version),
    /// Only the newest version of each package that is named.
    Newest,
    /// Gives a `pylock.toml` with the wheels of the named packages that fit this machine.
    Files,
    /// Takes these packages from source, and gives a `pylock.toml`. uv is told that they depend on
    /// nothing, so that it has no metadata to build.
    Sources(&'a BTreeSet<String>),
}

impl<'a> Uv<'a> {
    pub fn new(
        job: &'a Job<'a>,
        staging: &'a Staging,
        settings: &'a PythonSettings,
        program: Tool,
        python: Tool,
        pins: &'a Pins,
    ) -> Result<Self, InstallError> {
        staging.make_work_folder(WHEELS)?;
        let (built, is_held_to_pins) = (BTreeMap::new(), !pins.is_empty());
        Ok(Self {
            job,
            staging,
            settings,
            program,
            python,
            builds: 0,
            built,
            pins,
            is_held_to_pins,
        })
    }

    pub fn has_built(&self) -> bool {
        self.builds > 0
    }

    pub async fn compile(
        &self,
        specs: &[String],
        mode: Mode<'_>,
    ) -> Result<Result<String, InstallerOutput>, InstallError> {
        let is_pylock = matches!(mode, Mode::Sources(_) | Mode::Files);
        let name = if is_pylock { "pylock.toml" } else { "lock.txt" };
        let (output, inside) =
            (self.staging.work().join(name), format!("{}/{name}", Staging::work_inside(UNNAMED)));
        // uv would prefer the versions of an earlier try.
        let _ = std::fs::remove_file(&output);
        let mut constraints: String =
            self.pins.iter().flat_map(|pin| [&pin.constraint, "\n"]).collect();
        if !self.is_held_to_pins {
            let preferred = std::mem::take(&mut constraints);
            if !preferred.is_empty() && !is_pylock {
                let mut file = std::fs::File::create_new(&output)?;
                // Under root, uv runs as another user.
                file.set_permissions(std::fs::Permissions::from_mode(0o666))?;
                file.write_all(preferred.as_bytes())?;
            }
        }
        let mut words = vec![
            "pip",
            "compile",
            INPUT,
            "--quiet",
            "--no-header",
            "--no-annotate",
            "--output-file",
            &inside,
        ];
        words.extend(["--python", &self.python.path, "--only-binary", ":all:"]);
        words.extend(["--constraint", CONSTRAINTS]);
        let (mut config, version);
        config = self.config(UNNAMED);
        match mode {
            Mode::Wheels => words.push("--generate-hashes"),
            Mode::WheelsFor(other) => {
                version = other.to_string();
                words.extend(["--generate-hashes", "--python-version", &version]);
            }
            Mode::Newest | Mode::Files => words.push("--no-deps"),
            Mode::Sources(names) => {
                for name in names {
                    words.extend(["--no-binary", name]);
                    config += &format!(
                        "[[dependency-metadata]]\nname = {}\nrequires-dist = []\n",
                        quoted(name)
                    );
                }
            }
        }
        let step = self.step(UNNAMED, config).file(INPUT, specs.join("\n"));
        let step = step.file(CONSTRAINTS, constraints);
        Ok(match self.run(&step, &words).await? {
            Ok(()) => Ok(Staging::read(&output)?),
            Err(output) => Err(output),
        })
    }

    /// Makes the root, which is shown at `inside`, a virtual environment that holds the lock.
    pub async fn install(&self, lock: &str, inside: &str) -> Result<(), InstallError> {
        let step = self.step(inside, self.config(inside)).file(INPUT, lock.to_owned());
        self.make_venv(&step, inside).await?;
        let sync = [
            "pip",
            "sync",
            INPUT,
            "--python",
            inside,
            "--only-binary",
            ":all:",
            "--require-hashes",
            "--allow-empty-requirements",
        ];
        self.run(&step.shown(), &sync).await?.map_err(|output| output.about("the Python packages"))
    }

    /// Makes a virtual environment for a build. Its files are copies, since the build can write them.
    pub async fn install_tools(
        &self,
        specs: &[String],
        venv: &str,
    ) -> Result<Result<(), InstallerOutput>, InstallError> {
        let step = self.download_step().file(INPUT, specs.join("\n"));
        self.make_venv(&step, venv).await?;
        self.run(
            &step,
            &[
                "pip",
                "install",
                "-r",
                INPUT,
                "--python",
                venv,
                "--only-binary",
                ":all:",
                "--link-mode",
                "copy",
            ],
        )
        .await
    }

    pub fn download_step(&self) -> Step<'a> {
        self.step(UNNAMED, self.config(UNNAMED))
    }

    async fn make_venv(&self, step: &Step<'_>, inside: &str) -> Result<(), InstallError> {
        let words = [
            "venv",
            inside,
            "--quiet",
            "--no-project",
            "--allow-existing",
            "--python",
            &self.python.path,
        ];
        self.run(step, &words).await?.map_err(|output| output.about("a virtual environment"))
    }

    async fn run(
        &self,
        step: &Step<'_>,
        words: &[&str],
    ) -> Result<Result<(), InstallerOutput>, InstallError> {
        self.job.run(step, &[&[self.program.path.as_str()], words].concat()).await
    }

    fn step(&self, inside: &str, config: String) -> Step<'a> {
        let access = &self.settings.access;
        let step = Step::new(StepNetwork::Registries(access), self.staging.root(), inside)
            .tool(&self.program)
            .tool(&self.python);
        let local = access.registries.iter().filter_map(|url| self.local(url));
        local.fold(step, |step, (path, at)| step.show_at(&path, at)).file(CONFIG, config).variables(
            &[
                ("UV_CONFIG_FILE", CONFIG),
                ("UV_CACHE_DIR", &format!("{}/cache", Staging::work_inside(inside))),
                ("UV_PYTHON_DOWNLOADS", "never"),
                ("UV_HTTP_TIMEOUT", "180"),
            ],
        )
    }

    /// A registry that is a folder of the host, and its place inside. An image's root has no room for it.
    fn local(&self, url: &Url) -> Option<(PathBuf, PathBuf)> {
        let path = url.to_file_path().ok().filter(|_| url.scheme() == "file")?;
        let top = if self.job.environments.programs.image.is_some() { LOCAL } else { "/" };
        let inside = Path::new(top).join(path.strip_prefix("/").ok()?);
        Some((path, inside))
    }

    fn url_inside(&self, url: &Url) -> String {
        let moved = self.local(url).and_then(|(_, inside)| Url::from_file_path(inside).ok());
        moved.unwrap_or_else(|| url.clone()).into()
    }

    fn config(&self, inside: &str) -> String {
        let PythonSettings { index, extra_indexes, find_links, no_index, trusted_hosts, .. } =
            self.settings;
        let built = self.has_built().then(|| format!("{}/{WHEELS}", Staging::work_inside(inside)));
        let links = find_links
            .iter()
            .map(|url| self.url_inside(url))
            .chain(built.clone().filter(|_| *no_index));
        let mut config = format!(
            "no-index = {no_index}\nfind-links = {}\nallow-insecure-host = {}\n",
            Value::from_iter(links),
            Value::from_iter(trusted_hosts.iter().cloned())
        );
        let PythonSettings { index_strategy, exclude_newer, .. } = self.settings;
        for (key, value) in [("index-strategy", index_strategy), ("exclude-newer", exclude_newer)] {
            config.extend(value.iter().map(|value| format!("{key} = {}\n", quoted(value))));
        }
        // By default, uv takes a package from the first index that has it.
        let indexes = built.iter().map(|folder| (folder.clone(), "format = 'flat'\n"));
        let indexes = indexes.chain(extra_indexes.iter().map(|url| (self.url_inside(url), "")));
        for (url, more) in
            indexes.chain(index.iter().map(|url| (self.url_inside(url), "default = true\n")))
        {
            config += &format!("[[index]]\nurl = {}\n{more}", quoted(&url));
        }
        config
    }
}

/// A JSON string is a TOML string too.
fn quoted(text: &str) -> Value {
    text.into()
}
