//! Lists what goes in, refusing early past a limit, and then copies it.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use skillpen_sandbox::{
    Baseline, FileAttributes, Given, Kind, Sandbox, SandboxError, WorkPath, give_file,
};
use skillpen_skill::format_size;

use super::Handover;
use super::folder::Stamp;
use crate::Error;

const FILES_IN_FLIGHT: usize = 16;

pub(super) enum Input {
    File {
        host: PathBuf,
        stamp: Stamp,
        attributes: FileAttributes,
    },
    FromSkill(skillpen_skill::File),
    Folder,
    /// Made again as a link, so it reaches only what is inside too.
    Link {
        target: String,
        stamp: Stamp,
    },
}

impl Handover {
    /// Adds what the caller named, following it if it is a link.
    pub(super) fn add(&mut self, host: &Path, path: &WorkPath) -> Result<(), Error> {
        let real = host.canonicalize().map_err(|error| unreadable(host, &error))?;
        let metadata = real.metadata().map_err(|error| unreadable(host, &error))?;
        if self.passes_a_link(path) {
            return Ok(());
        }
        self.add_entry(real, path.clone(), &metadata)
    }

    /// Whether a link that was handed over already stands at or above this path.
    fn passes_a_link(&self, path: &WorkPath) -> bool {
        path.ancestors().any(|path| matches!(self.inputs.get(&path), Some(Input::Link { .. })))
    }

    pub(super) fn add_contents(
        &mut self,
        folder: &Path,
        place: Option<&WorkPath>,
        with_dot_files: bool,
    ) -> Result<(), Error> {
        let mut left_out = Vec::new();
        for entry in fs::read_dir(folder).map_err(|error| unreadable(folder, &error))? {
            let entry = entry.map_err(|error| unreadable(folder, &error))?;
            match entry.file_name().to_str().and_then(WorkPath::parse) {
                None => self.leave_out(&entry.path(), "its name is not UTF-8"),
                Some(name) if name.as_str().starts_with('.') && !with_dot_files => {
                    left_out.push(name)
                }
                Some(name) => {
                    let metadata =
                        entry.metadata().map_err(|error| unreadable(&entry.path(), &error))?;
                    self.add_entry(
                        entry.path(),
                        place.map_or(name.clone(), |place| place.join(&name)),
                        &metadata,
                    )?;
                }
            }
        }
        if !left_out.is_empty() {
            left_out.sort();
            let names = crate::locate::listed(left_out);
            self.notices.push(format!("the current folder was handed over without {names}. To include dot files, use: --workspace ."));
        }
        Ok(())
    }

    fn add_entry(
        &mut self,
        host: PathBuf,
        path: WorkPath,
        metadata: &Metadata,
    ) -> Result<(), Error> {
        let stamp = Stamp::of(metadata);
        let input = match metadata.file_type() {
            _ if self.private.iter().any(|private| {
                host.starts_with(private) && !self.root.starts_with(private) || host == *private
            }) =>
            {
                self.leave_out(&host, "it is skillpen's own data");
                return Ok(());
            }
            kind if kind.is_dir() => {
                self.inputs.insert(path.clone(), Input::Folder);
                self.check_limits()?;
                return self.add_contents(&host, Some(&path), true);
            }
            // Named twice, or named through a link and so given as a copy already.
            _ if self.inputs.contains_key(&path) || self.has_inputs_below(&path) => return Ok(()),
            kind if kind.is_symlink() => {
                let target = fs::read_link(&host).map_err(|error| unreadable(&host, &error))?;
                Input::Link { target: target.to_string_lossy().into_owned(), stamp }
            }
            kind if kind.is_file() => {
                self.input_bytes += metadata.len();
                let executable = metadata.permissions().mode() & 0o100 != 0;
                Input::File {
                    host,
                    stamp,
                    attributes: FileAttributes { executable, modified: metadata.modified().ok() },
                }
            }
            _ => {
                self.leave_out(&host, "it is not a regular file");
                return Ok(());
            }
        };
        self.inputs.insert(path, input);
        self.check_limits()
    }

    fn has_inputs_below(&self, path: &WorkPath) -> bool {
        let prefix = format!("{path}/");
        let first = WorkPath::parse(&format!("{prefix}\u{1}"))
            .and_then(|first| self.inputs.range(first..).next());
        first.is_some_and(|(first, _)| first.as_str().starts_with(&prefix))
    }

    pub(super) fn leave_out(&mut self, host: &Path, reason: &str) {
        self.notices.push(format!("{} was not handed over: {reason}", host.display()));
    }

    fn check_limits(&self) -> Result<(), Error> {
        if self.inputs.len() > self.limits.files {
            return Err(Error::past_limit(
                format!("the input is past the limit of {} files and folders", self.limits.files),
                "files",
            ));
        }
        if self.input_bytes > self.limits.input_bytes {
            return Err(Error::past_limit(
                format!(
                    "the input files are past the limit of {}",
                    format_size(self.limits.input_bytes)
                ),
                "input_size",
            ));
        }
        Ok(())
    }

    pub(super) async fn hand_in(&self, sandbox: &dyn Sandbox) -> Result<Baseline, SandboxError> {
        let copies: Vec<_> =
            self.inputs.iter().map(|(path, input)| copy(sandbox, path, input)).collect();
        let mut copies = stream::iter(copies).buffered(FILES_IN_FLIGHT);
        let mut baseline = Baseline::default();
        while let Some((path, given)) = copies.try_next().await? {
            baseline.record(path.clone(), given);
        }
        Ok(baseline)
    }
}

async fn copy<'a>(
    sandbox: &dyn Sandbox,
    path: &'a WorkPath,
    input: &Input,
) -> Result<(&'a WorkPath, Given), SandboxError> {
    let given = match input {
        Input::File { host, attributes, .. } => {
            let file =
                fs::File::open(host).map_err(|error| io::Error::other(unreadable(host, &error)))?;
            give_file(sandbox, path, *attributes, file).await?
        }
        Input::FromSkill(file) => {
            give_file(sandbox, path, FileAttributes::default(), &file.content[..]).await?
        }
        Input::Folder => {
            sandbox.make_folder(&path.inside()).await?;
            Given { kind: Kind::Folder, fingerprint: None }
        }
        Input::Link { target, .. } => {
            sandbox.make_link(&path.inside(), target).await?;
            Given { kind: Kind::Link { target: target.clone() }, fingerprint: None }
        }
    };
    Ok((path, given))
}

fn unreadable(host: &Path, error: &io::Error) -> Error {
    Error::invalid(
        format!("{} cannot be read: {error}", host.display()),
        "Make it readable, or leave it out.",
    )
}
