//! Sets the stage for a script: what its sandbox holds, and the command that starts it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use skillpen_environments::Program;
use skillpen_sandbox::{Command, HOME, Item, Limits, Mount, SandboxSpec, WORKSPACE};
use skillpen_skill::{Package, Runtime, Script};

use super::interpreter::{self, Interpreter};
use crate::{Error, ErrorKind, Service};

/// First on PATH: links to the chosen interpreters, under each name that scripts call them by.
const CHOSEN: &str = "/opt/skillpen/bin";
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin";
/// Where scripts look for their own skill, below the home folder.
const INSTALL_FOLDERS: [&str; 3] = [".claude/skills", ".codex/skills", ".agents/skills"];

/// As `python -m`, which relative imports need, but without the working directory on the path.
const RUN_AS_MODULE: &str = "import sys; sys.path[:] = [sys.argv.pop(1)] + [p for p in sys.path if p]; \
    import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)";

pub(super) fn folder_of(package: &Package) -> String {
    format!("/skills/{}", package.id)
}

pub(super) struct Stage {
    pub spec: SandboxSpec,
    pub command: Command,
}

impl Service {
    pub(super) fn stage(
        &self,
        package: &Package,
        script: &Script<'_>,
        limits: Limits,
    ) -> Result<Stage, Error> {
        let Interpreter { program, options } = interpreter::choose(&self.programs, script)
            .map_err(|missing| {
                let message = format!(
                    "`{}` needs {}, which is not on this machine",
                    script.path, missing.name
                );
                Error::new(
                    ErrorKind::EnvironmentNotReady,
                    message,
                    format!("Install {} and put it on PATH.", missing.name),
                )
            })?;
        let folder = folder_of(package);
        let text = script.file.text();
        let mut spec = SandboxSpec {
            items: files(package, &folder),
            mounts: Vec::new(),
            private_paths: self.private_paths(),
            limits,
            gateway: None,
        };

        let mut search_path = vec![CHOSEN.to_owned()];
        let companions = companions(package, script, &text).filter_map(|runtime| {
            Some((interpreter::find(&self.programs, &runtime, None)?, runtime))
        });
        for (program, runtime) in
            [(program.clone(), script.runtime.clone())].into_iter().chain(companions)
        {
            search_path.extend(show(&mut spec, program, &runtime));
        }
        search_path.push(SYSTEM_PATH.to_owned());
        if text.contains("skills") {
            let links = INSTALL_FOLDERS.map(|install| format!("{HOME}/{install}/{}", package.id));
            spec.items.extend(links.map(|link| (link, Item::Link { target: folder.clone() })));
        }

        let mut env = variables(&folder, search_path.join(":"), limits);
        env.extend(script.shebang.iter().flat_map(|shebang| shebang.env.clone()));
        let args =
            options.into_iter().chain(entry(script, &folder, &text)).map(OsString::from).collect();
        let program = program.path.to_string_lossy().into_owned();
        Ok(Stage {
            spec,
            command: Command {
                program,
                args,
                env: env.into_iter().collect(),
                folder: WORKSPACE.into(),
                merge_output: false,
            },
        })
    }

    pub(crate) fn private_paths(&self) -> Vec<PathBuf> {
        self.own_paths()
            .into_iter()
            .chain(std::env::home_dir().and_then(|home| home.canonicalize().ok()))
            .collect()
    }
}

/// The package with its scripts made runnable.
fn files(package: &Package, folder: &str) -> Vec<(String, Item)> {
    let staged = package.files.iter().map(|(path, file)| {
        let script = package.script(path.as_str());
        let executable =
            file.executable || script.is_some() || file.content.starts_with(b"\x7fELF");
        let content =
            script.and_then(|script| script.repaired()).unwrap_or_else(|| file.content.clone());
        (format!("{folder}/{path}"), Item::File { content, executable })
    });
    staged.collect()
}

/// The other runtimes that the script may start.
fn companions<'a>(
    package: &'a Package,
    script: &'a Script<'_>,
    text: &'a str,
) -> impl Iterator<Item = Runtime> {
    let is_called = |runtime: &Runtime| {
        let by_name = text
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(|word| word.trim_end_matches('3') == runtime.name());
        by_name
            || package
                .scripts()
                .any(|sibling| sibling.runtime == *runtime && text.contains(sibling.path.name()))
    };
    [Runtime::Python, Runtime::Node, Runtime::Bun, Runtime::Ruby]
        .into_iter()
        .filter(move |runtime| *runtime != script.runtime && is_called(runtime))
}

/// Puts a program in view. Returns its folder, if the tools beside it are in view too.
fn show(spec: &mut SandboxSpec, program: Program, runtime: &Runtime) -> Option<String> {
    let names =
        if *runtime == Runtime::Python { vec!["python", "python3"] } else { vec![runtime.name()] };
    let target = program.path.to_string_lossy();
    spec.items.extend(
        names
            .iter()
            .map(|name| (format!("{CHOSEN}/{name}"), Item::Link { target: target.to_string() })),
    );
    let folder =
        program.path.parent().filter(|folder| program.host_paths.iter().any(|path| path == folder));
    let folder = folder.map(|folder| folder.to_string_lossy().into_owned());
    spec.mounts.extend(program.host_paths.into_iter().map(Mount::in_place));
    folder.filter(|folder| !SYSTEM_PATH.split(':').any(|system| system == folder))
}

fn entry(script: &Script<'_>, folder: &str, text: &str) -> Vec<String> {
    let path = format!("{folder}/{}", script.path);
    let has_relative_import =
        script.runtime == Runtime::Python && text.lines().any(|line| line.starts_with("from ."));
    match script.path.as_str().strip_suffix(".py") {
        Some(module) if has_relative_import && module.contains('/') && !module.contains('.') => {
            let own_folder = format!("{folder}/{}", script.path.folder());
            vec!["-c".into(), RUN_AS_MODULE.into(), own_folder, module.replace('/', ".")]
        }
        _ => vec![path],
    }
}

fn variables(folder: &str, search_path: String, limits: Limits) -> BTreeMap<String, String> {
    let threads = limits.cpus.ceil().to_string();
    let variables = [
        ("PATH", search_path.as_str()),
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
        // Numerical libraries would start a thread for each of the host's cores.
        ("OMP_NUM_THREADS", &threads),
    ];
    variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
