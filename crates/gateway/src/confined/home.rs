//! The home folder that a server keeps for each principal.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use skillpen_policy::{Error, ErrorKind, LOCAL, OPERATOR, Policy, quoted};
use skillpen_runner::LaunchPlan;
use skillpen_sandbox::{HOME, Item, Mount, MountKind};

use super::failed;
use crate::command_line::{CommandLine, Kind};
use crate::directory::Source;
use crate::{Isolation, Server, Servers, digest};

/// A sandbox has things of its own in these.
const TAKEN: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/etc", "/opt", "/env", "/dev", "/workspace"];
const MEASURE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Home {
    /// On the host.
    pub folder: PathBuf,
    /// The user's own path, so that `~` means inside what it means outside.
    inside: PathBuf,
    /// Further folders that are kept, such as a container's volumes.
    pub(super) others: Vec<Mount>,
}

impl Servers {
    /// On the host. A server of the settings is known by its name. Any other is known by its code, so
    /// that `mcp run` and an import share their state.
    pub(crate) fn folder_of(&self, server: &Server) -> PathBuf {
        let below = |key: &str| {
            self.policy.settings.home.join("servers").join(key).join(digest(&server.holder))
        };
        let is_named = server.source == Source::Settings
            || server.spec.named_home
            || server.spec.isolation == Isolation::None;
        match CommandLine::of(&server.spec).ok().filter(|_| !is_named).map(|line| line.identity()) {
            Some((name, words)) => {
                let (by_name, by_code) =
                    (below(&server.name), below(&format!("{name}.{}", &digest(&words)[..8])));
                // Format 7 kept each under its name. Of two with the same code, the second stays there.
                let move_over = || {
                    fs::create_dir_all(by_code.parent()?)
                        .and_then(|()| fs::rename(&by_name, &by_code))
                        .ok()
                };
                if by_name.exists() && (by_code.exists() || move_over().is_none()) {
                    by_name
                } else {
                    by_code
                }
            }
            None => below(&server.name),
        }
    }

    pub(super) fn home_of(&self, server: &Server, line: &CommandLine) -> Result<Home, Error> {
        let folder = self.folder_of(server);
        make_open_folder(&folder).map_err(failed(&folder))?;
        let is_free = |home: &PathBuf| {
            home.is_absolute()
                && home.parent().is_some()
                && TAKEN.iter().all(|it| !home.starts_with(it))
        };
        let of_user = std::env::home_dir()
            .filter(|home| is_free(home) && !matches!(line.kind, Kind::Container(_)));
        let folder = folder.canonicalize().map_err(failed(&folder))?;
        Ok(Home { folder, inside: of_user.unwrap_or(HOME.into()), others: Vec::new() })
    }
}

impl Home {
    /// Holds what else is kept with it.
    pub(super) fn beside(&self) -> PathBuf {
        self.folder.with_extension("more")
    }

    pub(super) fn keep(&mut self, source: PathBuf, target: PathBuf) {
        self.others.push(Mount { source, target, writable: true, kind: MountKind::Declared });
    }

    pub(super) fn add_to(&self, plan: &mut LaunchPlan) -> Result<(), Error> {
        let mounts = &mut plan.spec.mounts;
        let below = mounts.iter().filter_map(|mount| mount.target.strip_prefix(&self.inside).ok());
        let places = below.flat_map(Path::ancestors).map(|below| self.folder.join(below));
        if let Some(link) = places.into_iter().find(|place| place.is_symlink()) {
            return Err(Error::denied(
                "the server has put a link in its home folder, where something is to be mounted",
                format!("Remove it with: rm {}", quoted(&link.to_string_lossy())),
            ));
        }
        let (source, target) = (self.folder.clone(), self.inside.clone());
        mounts.push(Mount { source, target, writable: true, kind: MountKind::Declared });
        mounts.extend(self.others.iter().cloned());
        let inside = self.inside.to_string_lossy().into_owned();
        // Some programs ask the table of users for the home folder.
        if mounts.iter().all(|mount| {
            !mount.target.starts_with(HOME) && !Path::new(HOME).starts_with(&mount.target)
        }) && plan.backend.system == skillpen_sandbox::System::Host
        {
            plan.spec.items.push((HOME.into(), Item::Link { target: inside.clone() }));
        }
        plan.variables.insert("HOME".into(), inside);
        Ok(())
    }
}

/// Measures a home folder against its own limit and its holder's quota.
pub(crate) struct HomeMeter {
    policy: Arc<Policy>,
    folders: [PathBuf; 2],
    most_bytes: u64,
    /// A shared server's folder counts for nobody, and the local user has no quota.
    owner: Option<String>,
    bytes: Option<u64>,
}

impl HomeMeter {
    pub fn new(policy: &Arc<Policy>, server: &Server, home: &Home, most_bytes: u64) -> Self {
        let has_quota =
            policy.settings.serves_others && ![OPERATOR, LOCAL].contains(&server.holder.as_str());
        Self {
            policy: policy.clone(),
            folders: [home.folder.clone(), home.beside()],
            most_bytes,
            owner: has_quota.then(|| server.holder.clone()),
            bytes: None,
        }
    }

    /// Without this, each new start could write more before it is first measured.
    pub async fn check_start(&mut self) -> Result<(), Error> {
        if self.policy.settings.serves_others {
            self.bytes = Some(self.measure().await?);
        }
        Ok(())
    }

    /// Completes when the folder is past a limit, with what the server did.
    pub async fn until_full(mut self) -> String {
        let mut wait = MEASURE_EVERY;
        loop {
            tokio::time::sleep(wait).await;
            let began = Instant::now();
            match self.measure().await {
                Ok(bytes) => self.bytes = Some(bytes),
                Err(Error {
                    kind: ErrorKind::LimitExceeded | ErrorKind::StorageFull,
                    message,
                    ..
                }) => {
                    return format!("was stopped, since {message}");
                }
                // The database may be back for the next one.
                Err(_) => {}
            }
            wait = MEASURE_EVERY.max(began.elapsed() * 50);
        }
    }

    async fn measure(&self) -> Result<u64, Error> {
        let (folders, most, before) = (self.folders.clone(), self.most_bytes, self.bytes);
        let (policy, owner) = (self.policy.clone(), self.owner.clone());
        // In a task, since a future that is no longer polled would keep the database's writer.
        let measuring = tokio::spawn(async move {
            let folder = folders[0].clone();
            let sizing = tokio::task::spawn_blocking(move || size_of(folders.into(), most));
            let bytes = sizing.await.map_err(Error::internal)?;
            let mut charged = Ok(());
            if let Some(owner) = owner.filter(|_| before != Some(bytes)) {
                charged = charge(&policy, &owner, &folder, bytes, before < Some(bytes)).await;
            }
            if bytes > most {
                return Err(Error::too_much(
                    format!(
                        "the server filled its home folder {}. Delete files there, or allow more with --scratch",
                        folder.display()
                    ),
                    "On a team's server, ask an admin to do that.",
                ));
            }
            charged.map(|()| bytes)
        });
        measuring.await.map_err(Error::internal)?
    }
}

async fn charge(
    policy: &Policy,
    owner: &str,
    folder: &Path,
    bytes: u64,
    has_grown: bool,
) -> Result<(), Error> {
    policy.store().await?.set_server_home(folder, owner, bytes).await?;
    if has_grown { policy.check_room(owner, 1).await } else { Ok(()) }
}

/// Under root, a sandbox is another user. Only its owner can enter the data folder.
pub(super) fn make_open_folder(folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    match rustix::process::geteuid().is_root() {
        true => fs::set_permissions(folder, PermissionsExt::from_mode(0o777)),
        false => Ok(()),
    }
}

/// It stops counting once it is past `most`.
fn size_of(mut folders: Vec<PathBuf>, most: u64) -> u64 {
    let mut bytes = 0;
    while let Some(folder) = folders.pop().filter(|_| bytes <= most) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Ok(found) = entry.metadata() else { continue };
            bytes += found.blocks().max(1) * 512;
            folders.extend(found.is_dir().then(|| entry.path()));
        }
    }
    bytes
}
