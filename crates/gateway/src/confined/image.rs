//! A server that comes as a container's image. The engine fetches it once. Its files then become the
//! root of an ordinary sandbox, so every grant and limit holds as it does for other servers.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use skillpen_policy::{Error, ErrorKind, quoted};
use skillpen_runner::Caller;
use skillpen_sandbox::Mount;
use tar::EntryType;

use super::{Prepared, Shown, failed};
use crate::command_line::{CommandLine, Container, Kind, Volume};
use crate::spec::anchored;
use crate::{Server, Servers, digest};

const LARGEST: u64 = 20 << 30;
const CONFIG: &str = "config.json";

/// What an image says of how to start it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    env: Option<Vec<String>>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
}

impl Servers {
    /// Has one folder for each of the server's updates.
    pub(crate) fn images_of(&self, server: &Server) -> PathBuf {
        self.policy.settings.home.join("images").join(digest(&server.id))
    }

    /// `number` counts the server's updates.
    pub(super) async fn add_image(
        &self,
        server: &Server,
        (line, number): (&CommandLine, u32),
        prepared: &mut Prepared,
        caller: &dyn Caller,
    ) -> Result<(), Error> {
        let Kind::Container(container) = &line.kind else { return Ok(()) };
        let (engine, images) =
            (Engine(container.engine.clone(), container.image.clone()), self.images_of(server));
        let folder = images.join(digest(&(&container.image, number)));
        if !folder.exists() {
            caller.progress(&format!("fetching the image {}", container.image));
            let (engine, folder) = (engine.clone(), folder.clone());
            blocking(move || engine.export(&folder)).await?.iter().for_each(|it| caller.notice(it));
        }
        let lease = File::open(folder.join(CONFIG)).and_then(|it| it.lock_shared().map(|()| it));
        let lease = prepared.lease.insert(lease.map_err(failed(&folder))?);
        let config: Config = serde_json::from_reader(&*lease).map_err(Error::internal)?;
        for volume in container.volumes.iter().filter(|volume| volume.is_named()) {
            let kept = prepared.home.beside().join("volumes").join(&volume.source);
            if !kept.exists() {
                let (engine, kept, (name, target)) =
                    (engine.clone(), kept.clone(), (volume.source.clone(), volume.target.clone()));
                blocking(move || engine.copy_volume((&name, &target), &kept)).await?;
            }
            prepared.home.keep(kept, volume.target.clone());
        }
        tokio::task::spawn_blocking(move || remove_unused(&images));

        let given = container.entrypoint.clone().map(|program| vec![program]);
        let usual = config.cmd.filter(|_| given.is_none() && line.words.is_empty());
        let program = given.or(config.entrypoint).unwrap_or_default();
        prepared.words = [program, usual.unwrap_or(line.words.clone())].concat();
        if prepared.words.is_empty() {
            return Err(Error::invalid(
                format!("the image {} names no program", container.image),
                "Add one after it in `args`.",
            ));
        }
        let own = config.working_dir.filter(|folder| !folder.is_empty());
        prepared.folder.get_or_insert(own.unwrap_or("/".into()).into());
        let variables = config.env.iter().flatten().filter_map(|it| it.split_once('='));
        let variables = variables.filter(|(name, _)| *name != "HOME");
        prepared.plan.variables.extend(variables.map(|(name, value)| (name.into(), value.into())));
        prepared.plan.spec.root = Some(folder.join("root"));
        Ok(())
    }
}

/// Puts what is mounted of the host where the container expects it. A volume grants nothing by itself.
pub(super) fn move_mounts(
    container: &Container,
    shown: &Shown,
    mounts: &mut Vec<Mount>,
) -> Result<(), Error> {
    let in_place = std::mem::take(mounts);
    let volumes = container.volumes.iter().filter(|volume| !volume.is_named());
    let sources: Vec<_> = volumes.clone().map(|it| anchored(&it.source, ".".as_ref())).collect();
    for (Volume { target, writable, .. }, source) in volumes.zip(&sources) {
        let grant =
            shown.grant_of(source).filter(|grant| grant.path == *source).ok_or_else(|| {
                let flag =
                    quoted(&format!("{}{}", source.display(), if *writable { ":rw" } else { "" }));
                Error::denied(
                    format!(
                        "its container needs {}, which is not among its mounts",
                        source.display()
                    ),
                    format!("Give it: --mount {flag}"),
                )
            })?;
        let below = in_place.iter().filter_map(|mount| {
            let target = target.iter().chain(mount.target.strip_prefix(source).ok()?).collect();
            Some(Mount { target, writable: mount.writable && *writable, ..mount.clone() })
        });
        mounts.extend(below);
        if source.is_file() {
            if super::is_database(source) {
                return Err(Error::denied(
                    format!("the database {} needs the files beside it", source.display()),
                    "Make its folder the volume.",
                ));
            }
            mounts.retain(|mount| mount.target != *target);
            mounts.push(Mount {
                target: target.clone(),
                writable: grant.writable && *writable,
                ..Mount::in_place(source)
            });
        }
    }
    // Those that no volume names stay at their own paths.
    let is_moved = |mount: &Mount| {
        sources.iter().any(|it| {
            mount.target.starts_with(it)
                || it.is_file() && it.parent().is_some_and(|it| mount.target.starts_with(it))
        })
    };
    mounts.extend(in_place.into_iter().filter(|mount| !is_moved(mount)));
    Ok(())
}

/// Fails unless the engine answers.
pub(crate) fn check_engine(container: &Container) -> Result<(), Error> {
    Engine(container.engine.clone(), container.image.clone()).ask(&["version"]).map(drop)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// An engine's command, and an image. The command knows the user's registries and sign-ins.
#[derive(Clone)]
struct Engine(String, String);

impl Engine {
    /// With a notice, if the engine's own copy had to do.
    fn export(&self, folder: &Path) -> Result<Option<String>, Error> {
        let pulled = self.ask(&["pull", "--quiet", &self.1]);
        let config = self.ask(&["image", "inspect", "--format", "{{json .Config}}", &self.1]);
        let config = config.map_err(|error| pulled.clone().err().unwrap_or(error))?;
        publish(folder, |new| {
            self.in_container(&[], |id| self.unpack(&["export", id], &new.join("root"), 0o055))?;
            fs::write(new.join(CONFIG), config).map_err(failed(new))
        })?;
        Ok(pulled.err().map(|error| {
            format!("the engine's own copy of the image is used, since {}", error.message)
        }))
    }

    /// A new volume has what the image has at its target.
    fn copy_volume(&self, (name, target): (&Path, &Path), kept: &Path) -> Result<(), Error> {
        let volume = format!("{}:{}", name.display(), target.display());
        publish(kept, |new| {
            // Without the dot, Docker's archive holds the folder, and Podman's only its content.
            let copy = |id: &str| {
                self.unpack(&["cp", &format!("{id}:{}/.", target.display()), "-"], new, 0o777)
            };
            self.in_container(&["--volume", &volume], copy)?;
            fs::set_permissions(new, Permissions::from_mode(0o777)).map_err(failed(new))
        })
    }

    /// The container is never started.
    fn in_container(
        &self,
        options: &[&str],
        work: impl FnOnce(&str) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let id =
            self.ask(&[&["create", "--network", "none"], options, &[&self.1, "unused"]].concat())?;
        let done = work(&id);
        self.ask(&["rm", "--volumes", &id]).and(done)
    }

    fn ask(&self, words: &[&str]) -> Result<String, Error> {
        let output = Command::new(&self.0).args(words).stdin(Stdio::null()).output();
        let output = output.map_err(|error| self.refusal(words, error))?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        match output.status.success() {
            true => Ok(text(&output.stdout)),
            false => {
                Err(self.refusal(words, text(&output.stderr).lines().last().unwrap_or_default()))
            }
        }
    }

    /// `rights` are added to each folder's mode, and to each file's but for the right to run it.
    fn unpack(&self, words: &[&str], into: &Path, rights: u32) -> Result<(), Error> {
        let mut command = Command::new(&self.0);
        command.args(words).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(|error| self.refusal(words, error))?;
        let unpacked = child.stdout.take().map(|stream| unpack(stream, into, rights)).transpose();
        let status = child.wait().map_err(Error::internal)?;
        unpacked.map_err(|error| self.refusal(words, error))?;
        if status.success() { Ok(()) } else { Err(self.refusal(words, status)) }
    }

    fn refusal(&self, words: &[&str], cause: impl std::fmt::Display) -> Error {
        let message = format!("`{} {}` failed: {cause}", self.0, words[0]);
        Error::new(
            ErrorKind::ServerUnavailable,
            message,
            "It needs a container engine that is running, to fetch its image.",
        )
    }
}

/// `fill` is given an empty folder, which is then put in place.
fn publish(folder: &Path, fill: impl FnOnce(&Path) -> Result<(), Error>) -> Result<(), Error> {
    let above = folder.parent().unwrap_or(folder);
    let new = fs::create_dir_all(above)
        .and_then(|()| tempfile::tempdir_in(above))
        .map_err(failed(above))?;
    fill(new.path())?;
    let moved = fs::rename(&new, folder);
    // Another start may have been quicker.
    moved.or_else(|error| if folder.exists() { Ok(()) } else { Err(failed(folder)(error)) })
}

/// The stream is a stranger's. Owners, devices and special rights are left out.
fn unpack(stream: impl Read, into: &Path, rights: u32) -> io::Result<()> {
    fs::create_dir_all(into)?;
    let mut archive = tar::Archive::new(io::BufReader::new(stream).take(LARGEST));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let (kind, mode, path) =
            (entry.header().entry_type(), entry.header().mode()?, entry.path()?.into_owned());
        let is_wanted = matches!(
            kind,
            EntryType::Regular | EntryType::Directory | EntryType::Symlink | EntryType::Link
        );
        if is_wanted && entry.unpack_in(into)? {
            let made: PathBuf = into
                .components()
                .chain(path.components().filter(|it| matches!(it, Component::Normal(_))))
                .collect();
            let mode = match made.symlink_metadata()? {
                found if found.is_dir() => 0o700 | rights,
                found if found.is_symlink() || kind == EntryType::Link => continue,
                _ => (0o600 | rights) & 0o666 | if mode & 0o111 == 0 { 0 } else { 0o111 },
            };
            fs::set_permissions(made, Permissions::from_mode(mode))?;
        }
    }
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// Those that no sandbox holds a lease on.
pub(crate) fn remove_unused(images: &Path) {
    for folder in images.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if let Ok(lease) = File::open(folder.join(CONFIG))
            && lease.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(folder);
        }
    }
}
