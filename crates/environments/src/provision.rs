//! What a sandbox is given so that a script finds its runtimes, packages and programs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillpen_sandbox::{Item, Mount, SandboxSpec};
use skillpen_skill::{Runtime, Version};

use crate::launchers;
use crate::local_store::{Entry, Environment};
use crate::tool::Tool;

pub(crate) const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
/// On PATH: the chosen programs, under each name that scripts call them by.
pub(crate) const CHOSEN: &str = "/opt/skillpen/bin";

/// An image has the first as a link to the second.
const TOP_MODULES: [&str; 2] = ["/node_modules", "/opt/skillpen/node_modules"];

/// The settings without which a distribution's build of a program does not work.
const SYSTEM_DATA: [(&str, &str); 6] = [
    ("soffice libreoffice", "/etc/libreoffice /var/lib/libreoffice /var/spool/libreoffice"),
    ("convert magick identify mogrify montage", "/etc/ImageMagick-6 /etc/ImageMagick-7"),
    ("R Rscript", "/etc/R"),
    (
        "java javac",
        "/etc/java-11-openjdk /etc/java-17-openjdk /etc/java-21-openjdk /etc/java-25-openjdk",
    ),
    ("latex pdflatex xelatex lualatex latexmk bibtex pandoc", "/etc/texmf /var/lib/texmf"),
    ("gs", "/etc/ghostscript /var/lib/ghostscript"),
];

/// What keeps a runtime from calling home at each start.
const QUIET: [(Runtime, &str, &str); 3] = [
    (Runtime::PowerShell, "POWERSHELL_TELEMETRY_OPTOUT", "1"),
    (Runtime::PowerShell, "POWERSHELL_UPDATECHECK", "Off"),
    (Runtime::Deno, "DENO_NO_UPDATE_CHECK", "1"),
];

/// Holds its environments against `gc` until it is dropped.
#[derive(Debug, Default)]
pub struct Provision {
    /// The program that runs the script, as the sandbox sees it.
    pub interpreter: Option<(String, Option<Version>)>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) environments: Vec<Arc<Environment>>,
    pub(crate) items: BTreeMap<String, Item>,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) host_paths: Vec<PathBuf>,
    pub(crate) programs_found: Vec<String>,
    /// Folders for PATH, before the chosen programs, after them, and after the system's.
    packages: Vec<String>,
    runtimes: Vec<String>,
    programs: Vec<String>,
    /// The installed modules, and the skill's folder that has their package.json.
    node_modules: Option<(String, String)>,
}

impl Provision {
    /// Whether anything in it was installed.
    pub fn has_environments(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Adds itself to a spec that has the skill at `skill`, and returns the variables to set.
    pub fn apply(&self, spec: &mut SandboxSpec, skill: &str) -> Vec<(String, String)> {
        spec.mounts.extend(self.host_paths.iter().cloned().map(Mount::in_place));
        spec.mounts.extend(self.environments.iter().map(|environment| environment.mount()));
        spec.items.extend(self.items.clone());
        let mut variables = self.variables.clone();
        if let Some((modules, folder)) = &self.node_modules {
            // ES modules are looked for only in parent folders, and scripts check beside package.json.
            let beside =
                Path::new(skill).join(folder).join("node_modules").to_string_lossy().into_owned();
            let is_free = !spec.items.iter().any(|(path, _)| Path::new(path).starts_with(&beside));
            let links = is_free.then_some(beside).into_iter().chain(TOP_MODULES.map(str::to_owned));
            spec.items.extend(links.map(|link| (link, Item::Link { target: modules.clone() })));
            variables.push(("NODE_PATH".into(), modules.clone()));
        }
        // Otherwise `npx` takes over a minute to find that it has no network.
        variables.push(("npm_config_fetch_retries".into(), "0".into()));
        variables.push(("npm_config_update_notifier".into(), "false".into()));
        let has_stand_ins = self.items.keys().any(|path| path.starts_with(launchers::FOLDER));
        let path = [
            Vec::from_iter(has_stand_ins.then(|| launchers::FOLDER.to_owned())).as_slice(),
            &self.packages,
            &[CHOSEN.into()],
            &self.runtimes,
            &[SYSTEM_PATH.into()],
            &self.programs,
        ]
        .concat();
        variables.push(("PATH".into(), path.join(":")));
        variables
    }

    pub(crate) fn add_runtime(&mut self, runtime: &Runtime, tool: &Tool, is_entry: bool) {
        let names = if *runtime == Runtime::Python {
            vec!["python", "python3"]
        } else {
            vec![runtime.name()]
        };
        // conda-forge's `pwsh` looks beside the path that it was called by, so PATH leads to it.
        if *runtime != Runtime::PowerShell || tool.installed.is_none() {
            names.into_iter().for_each(|name| self.link(name, &tool.path));
        }
        let folder =
            tool.folder().filter(|folder| !SYSTEM_PATH.split(':').any(|system| system == *folder));
        self.runtimes.extend(folder.map(str::to_owned));
        self.show(tool);
        self.show_system_data(runtime.name(), tool);
        let settings = QUIET.iter().filter(|(of, ..)| of == runtime);
        self.variables
            .extend(settings.map(|(_, name, value)| (name.to_string(), value.to_string())));
        if is_entry {
            self.interpreter = Some((tool.path.clone(), tool.version));
        }
    }

    /// Its interpreter is in `base`, or else `on_host`.
    pub(crate) fn add_python(
        &mut self,
        entry: Entry,
        environment: Arc<Environment>,
        base: Option<Arc<Environment>>,
        on_host: Option<&Tool>,
        is_entry: bool,
    ) {
        let inside = environment.inside();
        if is_entry {
            self.interpreter = Some((format!("{inside}/bin/python"), environment.about.python));
        }
        on_host.into_iter().for_each(|tool| self.show(tool));
        self.packages.push(format!("{inside}/bin"));
        self.variables.push(("VIRTUAL_ENV".into(), inside));
        self.entries.push(entry);
        base.into_iter().chain([environment]).for_each(|environment| self.hold(environment));
    }

    pub(crate) fn add_npm(&mut self, entry: Entry, environment: Arc<Environment>, folder: &str) {
        let modules = format!("{}/node_modules", environment.inside());
        self.programs.push(format!("{modules}/.bin"));
        self.node_modules = Some((modules, folder.into()));
        self.entries.push(entry);
        self.hold(environment);
    }

    pub(crate) fn add_program(&mut self, name: &str, tool: &Tool) {
        self.show(tool);
        self.programs_found.push(name.to_owned());
        if tool.installed.is_some() {
            // Last, because a program's environment may hold a Python or a libc tool of its own.
            self.programs.extend(tool.folder().map(str::to_owned));
        } else if !tool.host_paths.is_empty() {
            self.link(name, &tool.path);
        }
        self.show_system_data(name, tool);
    }

    fn show_system_data(&mut self, name: &str, tool: &Tool) {
        let data = SYSTEM_DATA.iter().filter(|(names, _)| {
            tool.installed.is_none() && names.split(' ').any(|known| known == name)
        });
        self.host_paths.extend(
            data.flat_map(|(_, paths)| paths.split(' '))
                .map(PathBuf::from)
                .filter(|path| path.exists()),
        );
    }

    pub(crate) fn has_npm_packages(&self) -> bool {
        self.node_modules.is_some()
    }

    /// Whether a runtime or a package brings a program of this name.
    pub(crate) fn has_program(&self, name: &str) -> bool {
        let places = [format!("bin/{name}"), format!("node_modules/.bin/{name}")];
        self.items.contains_key(&format!("{CHOSEN}/{name}"))
            || self.environments.iter().any(|environment| {
                let is_on_path = self
                    .packages
                    .iter()
                    .chain(&self.runtimes)
                    .chain(&self.programs)
                    .any(|folder| folder.starts_with(&environment.inside()));
                is_on_path
                    && places
                        .iter()
                        .any(|place| environment.root.join(place).symlink_metadata().is_ok())
            })
    }

    pub(crate) fn show_host_path(&mut self, path: PathBuf) {
        self.host_paths.push(path);
    }

    fn link(&mut self, name: &str, target: &str) {
        self.items
            .entry(format!("{CHOSEN}/{name}"))
            .or_insert(Item::Link { target: target.into() });
    }

    fn show(&mut self, tool: &Tool) {
        self.host_paths.extend(tool.host_paths.iter().cloned());
        if let Some((entry, environment)) = &tool.installed {
            self.entries.push(entry.clone());
            self.hold(environment.clone());
        }
    }

    fn hold(&mut self, environment: Arc<Environment>) {
        if !self.environments.iter().any(|held| held.key == environment.key) {
            self.environments.push(environment);
        }
    }
}
