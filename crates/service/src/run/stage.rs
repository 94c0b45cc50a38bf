//! Sets the stage for a script: what its sandbox holds, and the command that starts it.

use std::collections::BTreeMap;

use std::path::PathBuf;

use skillpen_environments::Provision;
use skillpen_sandbox::{HOME, Item, Limits, SandboxSpec, WORKSPACE};
use skillpen_skill::{Runtime, Script};

use crate::Service;
use crate::loaded::Loaded;

/// Where scripts look for their own skill, below the home folder.
const INSTALL_FOLDERS: [&str; 3] = [".claude/skills", ".codex/skills", ".agents/skills"];

/// Where scripts that were written for a hosted assistant find and leave the user's files.
const HOSTED_FOLDERS: [&str; 2] = ["/mnt/user-data/uploads", "/mnt/user-data/outputs"];

/// As `python -m`, which relative imports need, but without the working directory on the path.
const RUN_AS_MODULE: &str = "import sys; sys.path[:] = [sys.argv.pop(1)] + [p for p in sys.path if p]; \
    import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)";

pub(crate) struct Stage {
    pub spec: SandboxSpec,
    pub variables: BTreeMap<String, String>,
    /// The interpreter, its options and the script.
    pub words: Vec<String>,
}

impl Service {
    pub(crate) fn stage(
        &self,
        skill: &Loaded,
        script: &Script<'_>,
        provision: &Provision,
    ) -> Stage {
        let (package, folder) = (skill.package(), skill.folder());
        let mut limits = self.config.limits.sandbox;
        limits.memory_bytes = skill.grant.memory_bytes.unwrap_or(limits.memory_bytes);
        let mut spec = SandboxSpec {
            items: files(skill, &folder),
            mounts: Vec::new(),
            private_paths: self.private_paths(),
            limits,
            network: None,
            views: Vec::new(),
        };
        spec.items.extend(links(skill, script));
        if skill.place.is_some() {
            spec.items.push((skill.usual_folder(), Item::Link { target: folder.clone() }));
        }
        if self.config.is_serving {
            spec.items.push(crate::standby::item());
        }

        let mut variables = variables(&folder, limits);
        if crate::shell::is_shell(script) && package.files_below("scripts").next().is_some() {
            variables.insert("PYTHONPATH".into(), format!("{folder}:{folder}/scripts"));
        }
        variables.extend(provision.apply(&mut spec, &folder));
        variables.extend(script.shebang.iter().flat_map(|shebang| shebang.env.clone()));
        let program =
            provision.interpreter.as_ref().map(|(program, _)| program.clone()).unwrap_or_default();
        let words = [vec![program], options(script), entry(script, &folder)].concat();
        Stage { spec, variables, words }
    }

    pub(crate) fn private_paths(&self) -> Vec<PathBuf> {
        self.own_paths()
            .into_iter()
            .chain(std::env::home_dir().and_then(|home| home.canonicalize().ok()))
            .collect()
    }
}

/// To the places where the script expects things.
pub(crate) fn links(skill: &Loaded, script: &Script<'_>) -> Vec<(String, Item)> {
    let (package, folder, text) = (skill.package(), skill.folder(), script.file.text());
    let mut items = Vec::new();
    if text.contains("skills") {
        let links = INSTALL_FOLDERS.map(|install| format!("{HOME}/{install}/{}", package.id));
        items.extend(links.map(|link| (link, Item::Link { target: folder.clone() })));
    }
    if text.contains("/mnt/user-data") {
        let link = |path: &str| (path.to_owned(), Item::Link { target: WORKSPACE.into() });
        items.extend(HOSTED_FOLDERS.map(link));
    }

    items
}

/// The package with its scripts made runnable.
fn files(skill: &Loaded, folder: &str) -> Vec<(String, Item)> {
    let package = skill.package();
    let staged = package.files.iter().map(|(path, file)| {
        let script = package.script(path.as_str());
        let executable =
            file.executable || script.is_some() || file.content.starts_with(b"\x7fELF");
        let content =
            script.and_then(|script| script.repaired()).unwrap_or_else(|| file.content.clone());
        let withheld = skill.withheld.get(path.as_str());
        let content = withheld.map_or(content, |host| skillpen_project::placeholder(host).into());
        (format!("{folder}/{path}"), Item::File { content, executable })
    });
    staged.collect()
}

fn options(script: &Script<'_>) -> Vec<String> {
    let mut options =
        script.shebang.as_ref().map(|shebang| shebang.options.clone()).unwrap_or_default();
    if script.runtime == Runtime::Node && script.is_typescript() {
        options.extend(["--experimental-strip-types", "--no-warnings"].map(str::to_owned));
    }
    options
}

fn entry(script: &Script<'_>, folder: &str) -> Vec<String> {
    if crate::shell::is_shell(script) {
        return vec!["-c".into()];
    }
    let path = format!("{folder}/{}", script.path);
    match script.path.as_str().strip_suffix(".py") {
        Some(module)
            if module.contains('/') && !module.contains('.') && script.has_relative_import() =>
        {
            let own_folder = format!("{folder}/{}", script.path.folder());
            vec!["-c".into(), RUN_AS_MODULE.into(), own_folder, module.replace('/', ".")]
        }
        _ => vec![path],
    }
}

fn variables(folder: &str, limits: Limits) -> BTreeMap<String, String> {
    let threads = limits.cpus.ceil().to_string();
    let variables = [
        ("HOME", HOME),
        ("USER", "user"),
        ("LOGNAME", "user"),
        ("PWD", WORKSPACE),
        ("TMPDIR", "/tmp"),
        // LANG would do as well, but has every program load a dozen more files.
        ("LC_CTYPE", "C.UTF-8"),
        ("SKILL_DIR", folder),
        ("CLAUDE_SKILL_DIR", folder),
        ("PYTHONPATH", folder),
        // Output goes down a pipe, and must not be lost with a script that is killed.
        ("PYTHONUNBUFFERED", "1"),
        // Compiled files and packages in HOME would outlast the run, and be loaded unasked.
        ("PYTHONDONTWRITEBYTECODE", "1"),
        ("PYTHONNOUSERSITE", "1"),
        // Numerical libraries would start a thread for each of the host's cores.
        ("OMP_NUM_THREADS", &threads),
    ];
    variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
