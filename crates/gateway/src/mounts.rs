//! What a confined server sees of the host: its declared mounts, and its own code.

use std::path::{Path, PathBuf};

use skillpen_policy::{Error, ErrorKind};
use skillpen_runner::Workload;
use skillpen_sandbox::{Item, Mount, MountKind};
use skillpen_skill::Runtime;

use crate::command_line::{CommandLine, file_name, script_place};
use crate::{ServerMount, ServerSpec, Servers};

pub(crate) const SERVER_FOLDER: &str = "/opt/skillpen/server";

impl Servers {
    pub(crate) fn mounts_of(&self, entry: &ServerSpec) -> Result<Vec<Mount>, Error> {
        let own = self.policy.own_paths();
        let mut mounts = Vec::new();
        for mount in &entry.mounts {
            let shown = mount.path.display();
            let source = mount.path.canonicalize().map_err(|error| {
                Error::caused(ErrorKind::InvalidRequest, error, "Create it, or correct its path.")
                    .context(format!("the mount {shown} cannot be used"))
            })?;
            if own.iter().any(|own| source.starts_with(own))
                || self.policy.private_paths().contains(&source)
                || source.parent().is_none()
            {
                return Err(Error::denied(
                    format!(
                        "{shown} cannot be mounted: it is skillpen's own data, the whole home folder or the root"
                    ),
                    "Mount just the folders that the server works in.",
                ));
            }
            // The server could have put a link there, before it was restarted.
            let leads_out_of = |above: &&ServerMount| {
                above.writable
                    && mount.path.starts_with(&above.path)
                    && !above.path.canonicalize().is_ok_and(|above| source.starts_with(above))
            };
            if let Some(above) = entry.mounts.iter().find(leads_out_of) {
                return Err(Error::denied(
                    format!(
                        "{shown} is a link that leads out of the writable mount {}",
                        above.path.display()
                    ),
                    "If you made the link, mount its target by its own path.",
                ));
            }
            let (target, writable) = (mount.path.clone(), mount.writable);
            mounts.push(Mount { source, target, writable, kind: MountKind::Declared });
        }
        Ok(mounts)
    }

    /// Adds the program and the script that the entry names.
    pub(crate) fn show_own_code(
        &self,
        entry: &ServerSpec,
        line: &CommandLine,
        mounts: &mut Vec<Mount>,
    ) -> Result<(), Error> {
        let own = self.policy.own_paths();
        let program = Some(Path::new(&line.words[0]))
            .filter(|path| path.is_absolute() && line.packages.is_empty());
        if let Some(missing) = program.filter(|program| !program.is_file()) {
            return Err(no_program(&missing.to_string_lossy()));
        }
        let script = script_place(entry).map(|place| PathBuf::from(&entry.args[place]));
        let script = script.filter(|script| script.is_absolute() && script.is_file());
        for target in program.into_iter().flat_map(parts_of).chain(script) {
            let Ok(source) = target.canonicalize() else { continue };
            let is_shown = mounts.iter().any(|mount| target.starts_with(&mount.target))
                || ["/usr", "/bin", "/sbin"]
                    .iter()
                    .any(|system| target.starts_with(system) && source.starts_with("/usr"));
            if !is_shown && !own.iter().any(|own| source.starts_with(own)) {
                mounts.push(Mount { source, target, writable: false, kind: MountKind::Copied });
            }
        }
        Ok(())
    }
}

/// A Python needs its library, and a virtual environment's needs that of its base too. Nothing is
/// run to find out, since the program may be a stranger's.
fn parts_of(program: &Path) -> Vec<PathBuf> {
    let mut parts = Vec::new();
    if Runtime::of_program(file_name(&program.to_string_lossy())) == Runtime::Python {
        let environment = program.ancestors().nth(2).filter(|top| top.join("pyvenv.cfg").exists());
        parts.extend(environment.map(Path::to_owned));
        let real = program.canonicalize().unwrap_or_default();
        if let Some((prefix, name)) = real.ancestors().nth(2).zip(real.file_name())
            && prefix.join("lib").join(name).join("os.py").exists()
        {
            parts.extend(["bin", "lib"].map(|part| prefix.join(part)));
        }
    } else if program.ancestors().nth(2).is_some_and(|top| top.join("pyvenv.cfg").exists()) {
        parts = parts_of(&program.with_file_name("python"));
    }
    parts.push(program.to_owned());
    parts
}

/// For a sandbox that has an image's programs. A script that lies in a mount is run from there.
pub(crate) fn copy_script(
    entry: &ServerSpec,
    line: &mut CommandLine,
    workload: &mut Workload<'_>,
) -> Result<(), Error> {
    let Some(script) = script_place(entry).map(|place| &entry.args[place]) else { return Ok(()) };
    let path = Path::new(script);
    if path.is_absolute()
        && path.is_file()
        && !workload.mounts.iter().any(|mount| path.starts_with(&mount.target))
    {
        let content = std::fs::read(path).map_err(|error| {
            Error::caused(ErrorKind::InvalidRequest, error, "Make it readable.").context(script)
        })?;
        let copy = format!("{SERVER_FOLDER}/{}", file_name(script));
        for word in line.words.iter_mut().filter(|word| *word == script) {
            word.clone_from(&copy);
        }
        workload.files.push((copy, Item::File { content: content.into(), executable: true }));
    }
    Ok(())
}

pub(crate) fn no_program(program: &str) -> Error {
    Error::new(
        ErrorKind::ServerUnavailable,
        format!(
            "the program `{program}` is not on this machine, or cannot be shown to a sandbox by itself"
        ),
        "Correct `command`, give its full path and mount its folder, or name its package in `programs`.",
    )
}
