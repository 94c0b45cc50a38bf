//! The program and the script that a server's entry names, which it is shown without a grant.

use std::path::{Path, PathBuf};

use skillpen_policy::{Error, ErrorKind, Variable};
use skillpen_runner::Workload;
use skillpen_sandbox::Item;
use skillpen_skill::Runtime;

use super::{Project, SERVER_FOLDER};
use crate::ServerSpec;
use crate::command_line::{CommandLine, Kind, file_name, script_place};
use crate::spec::anchored;

/// Their paths on this machine, with what a Python needs beside it.
pub(crate) fn own_code(
    entry: &ServerSpec,
    line: &CommandLine,
    project: Option<&Project>,
) -> Result<Vec<PathBuf>, Error> {
    let program = line.words.first().map(Path::new);
    let program = program
        .filter(|path| path.is_absolute() && line.packages.is_empty() && line.kind == Kind::Plain);
    if let Some(missing) = program.filter(|program| !program.is_file()) {
        return Err(no_program(&missing.to_string_lossy()));
    }
    let script = script_place(entry).map(|place| PathBuf::from(&entry.args[place]));
    let script = script.filter(|script| script.is_absolute() && script.is_file());
    let script = script.or(project.and_then(|project| project.script.clone()));
    Ok(program.into_iter().flat_map(parts_of).chain(script).collect())
}

/// The checkouts that it is run from.
pub(crate) fn checkouts(
    entry: &ServerSpec,
    line: &CommandLine,
    project: Option<&Project>,
) -> Vec<PathBuf> {
    let program = line.words.first().map(Path::new);
    let program = program.filter(|it| it.is_absolute() && line.kind == Kind::Plain);
    let script = script_place(entry).map(|place| Path::new(&entry.args[place])).or(program);
    let has_manifest = |folder: &&Path| {
        ["package.json", "pyproject.toml"].iter().any(|name| folder.join(name).exists())
    };
    let top = script
        .filter(|it| it.is_file())
        .and_then(|it| it.ancestors().skip(1).take(3).find(has_manifest));
    project.and_then(|it| it.folder.as_deref()).into_iter().chain(top).map(Path::to_owned).collect()
}

/// Code may read the `.env` beside it, unless its folder is also what it is given to work on.
pub(super) fn own_folders(
    entry: &ServerSpec,
    line: &CommandLine,
    project: Option<&Project>,
) -> Vec<PathBuf> {
    let script = script_place(entry);
    let first = script.map_or(entry.args.len().saturating_sub(line.arguments), |place| place + 1);
    let values = entry.env.values().filter_map(|value| match value {
        Variable::Plain(text) => Some(text),
        Variable::Secret { .. } => None,
    });
    let base = line.folder.as_deref().or(entry.cwd.as_deref()).unwrap_or(".".as_ref());
    let parts =
        entry.args[first..].iter().chain(values).flat_map(|it| it.split([':', ',', ';', '=']));
    let given: Vec<_> =
        parts.filter(|it| !it.is_empty()).map(|it| anchored(it.as_ref(), base)).collect();
    let beside = script.and_then(|place| Path::new(&entry.args[place]).parent());
    let folders = checkouts(entry, line, project).into_iter().chain(beside.map(Path::to_owned));
    folders.filter(|folder| !given.contains(folder)).collect()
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
pub(super) fn copy_script(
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

pub(super) fn no_program(program: &str) -> Error {
    Error::new(
        ErrorKind::ServerUnavailable,
        format!(
            "the program `{program}` is not on this machine, or cannot be shown to a sandbox by itself"
        ),
        "Correct `command`, give its full path and mount its folder, or name its package in `programs`.",
    )
}
