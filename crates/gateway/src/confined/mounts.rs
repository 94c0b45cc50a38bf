//! What a confined server sees of the host's files, and what is covered among them.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use skillpen_policy::{Error, ErrorKind, replace_file};
use skillpen_project::{git_folder_outside, held_in, is_given_whole, real_path, withheld_in};
use skillpen_runner::{Backend, Workload};
use skillpen_sandbox::{Mount, MountKind, System};

use super::own_code::{copy_script, own_code, own_folders};
use super::{Project, failed};
use crate::command_line::{CommandLine, Kind};
use crate::{ProjectAccess, Server, ServerMount, Servers, digest};

const PLACEHOLDER: &[u8] =
    b"# skillpen withheld this file from this server. Only --mount gives it.\n";
/// Each entry beside a mounted file needs a cover.
const MOST_BESIDE: usize = 1000;
const SYSTEM: [&str; 7] = ["/etc", "/usr", "/bin", "/sbin", "/dev", "/proc", "/run"];

#[derive(Default)]
pub(crate) struct Shown {
    /// Its entry's mounts, and those of its project.
    pub granted: Vec<ServerMount>,
    /// The secret files that are covered.
    pub withheld: Vec<PathBuf>,
    /// What is read-only in its writable mounts.
    pub held: Vec<PathBuf>,
    /// What it is shown without a grant.
    pub own_code: Vec<PathBuf>,
    pub(super) hidden_folders: Vec<PathBuf>,
    /// By their targets.
    mounts: BTreeMap<PathBuf, Mount>,
    /// A mount or a cover belongs to one file, and is lost when another takes that file's place.
    watched: Vec<(PathBuf, Option<FileIdentity>)>,
}

type FileIdentity = (u64, Option<SystemTime>);

impl Shown {
    /// Whether the sandbox must be made anew, to show and cover the files that are there now.
    pub fn is_stale(&self) -> bool {
        self.watched.iter().any(|(path, before)| identity(path) != *before)
    }

    /// The innermost grant that reaches a path.
    pub fn grant_of(&self, path: &Path) -> Option<&ServerMount> {
        let reaching = self.granted.iter().filter(|mount| path.starts_with(&mount.path));
        reaching.max_by_key(|mount| (mount.path.as_os_str().len(), mount.writable))
    }

    fn add(&mut self, source: PathBuf, target: &Path, writable: bool) {
        let mount =
            Mount { source, target: target.to_owned(), writable, kind: MountKind::Declared };
        self.mounts.insert(target.to_owned(), mount);
    }

    fn watch(&mut self, path: PathBuf) {
        let before = identity(&path);
        self.watched.push((path, before));
    }
}

impl Servers {
    pub(super) fn show_files(
        &self,
        server: &Server,
        line: &mut CommandLine,
        project: Option<&Project>,
        backend: &Backend,
        workload: &mut Workload<'_>,
    ) -> Result<Shown, Error> {
        let granted = self.granted_mounts(server, line, project);
        let mut shown = Shown { granted, ..Shown::default() };
        let sources: Vec<_> = shown
            .granted
            .iter()
            .map(|it| self.source_of(it, &shown.granted))
            .collect::<Result<_, _>>()?;
        let all: Vec<_> = shown.granted.clone().into_iter().zip(sources).collect();
        let (files, folders): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|(_, source)| source.is_file() || !source.exists());
        for (mount, source) in &folders {
            shown.add(source.clone(), &mount.path, mount.writable);
        }
        for (mount, source) in folders.iter().filter(|(mount, _)| mount.writable) {
            if !(server.spec.declares(mount) && self.is_given_whole(source)) {
                self.protect_held(mount, source, &mut shown);
            }
        }
        if backend.system == System::Host {
            self.show_own_code(own_code(&server.spec, line, project)?, &mut shown);
        }
        for (mount, source) in &files {
            self.show_file(mount, source, &mut shown)?;
        }
        for (mount, source) in folders.iter().filter(|(mount, _)| mount.withholds()) {
            self.cover_secrets(mount, source, &mut shown)?;
        }
        workload.mounts = std::mem::take(&mut shown.mounts).into_values().collect();
        if let Kind::Container(container) = &line.kind {
            super::image::move_mounts(container, &shown, &mut workload.mounts)?;
        } else if backend.system != System::Host {
            copy_script(&server.spec, line, workload)?;
        }
        Ok(shown)
    }

    fn granted_mounts(
        &self,
        server: &Server,
        line: &CommandLine,
        checkout: Option<&Project>,
    ) -> Vec<ServerMount> {
        let (mut mounts, own) =
            (server.spec.mounts.clone(), own_folders(&server.spec, line, checkout));
        for ServerMount { path, withhold_secrets, .. } in &mut mounts {
            withhold_secrets.get_or_insert_with(|| {
                path.is_dir() && !own.contains(path) && !self.is_given_whole(&real_path(path))
            });
        }
        let mut add = |path: PathBuf, writable| {
            if !mounts.iter().any(|it| path.starts_with(&it.path) && it.writable >= writable) {
                mounts.push(ServerMount { path, writable, withhold_secrets: Some(true) });
            }
        };
        if let Some((access, top)) = server.spec.project.zip(self.client_project()) {
            let git = git_folder_outside(&top, &self.policy.settings.bounds());
            [top].into_iter().chain(git).for_each(|path| add(path, access == ProjectAccess::Write));
        }
        checkout.and_then(|it| it.folder.clone()).into_iter().for_each(|folder| add(folder, false));
        mounts
    }

    pub(crate) fn is_given_whole(&self, real: &Path) -> bool {
        is_given_whole(real, &self.policy.secret_files(), &self.policy.settings.bounds())
    }

    /// The user's git, editor and agent run or obey these, outside any sandbox.
    fn protect_held(&self, mount: &ServerMount, source: &Path, shown: &mut Shown) {
        let target_of = |path: &Path, shown: &Shown| {
            let target: PathBuf =
                mount.path.iter().chain(path.strip_prefix(source).ok()?).collect();
            // A mount that names it allows the change.
            (shown.grant_of(&target) == Some(mount)).then_some(target)
        };
        let mut held = held_in(source, &self.policy.settings.bounds());
        for git in held.git_folders {
            let Some(target) = target_of(&git, shown) else { continue };
            // A mount cannot be renamed to make way for another folder.
            shown.add(git.clone(), &target, true);
            // Or the server could make it.
            let hooks = git.join("hooks");
            held.paths.extend(std::fs::create_dir(&hooks).is_ok().then_some(hooks));
        }
        for path in held.paths {
            let Some(target) = target_of(&path, shown) else { continue };
            shown.add(path.clone(), &target, false);
            shown.held.push(target);
            shown.watch(path);
        }
    }

    fn source_of(&self, mount: &ServerMount, all: &[ServerMount]) -> Result<PathBuf, Error> {
        let shown = mount.path.display();
        let to_make =
            |error| self.file_to_make(&mount.path).filter(|_| mount.writable).ok_or(error);
        let source = mount.path.canonicalize().or_else(to_make).map_err(|error| {
            Error::caused(ErrorKind::InvalidRequest, error, "Create it, or correct its path.")
                .context(format!("the mount {shown} cannot be used"))
        })?;
        if self.is_own_data(&source)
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
                && !source.starts_with(real_path(&above.path))
        };
        match all.iter().find(leads_out_of) {
            None => Ok(source),
            Some(above) => Err(Error::denied(
                format!(
                    "{shown} is a link that leads out of the writable mount {}",
                    above.path.display()
                ),
                "If you made the link, mount its target by its own path.",
            )),
        }
    }

    /// The real path of a file that is not there yet, if a server can be let make it.
    pub(crate) fn file_to_make(&self, path: &Path) -> Option<PathBuf> {
        let source = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        let is_file = path.extension().is_some() && !path.is_symlink();
        (is_file && self.folder_around(path, &source).is_some()).then_some(source)
    }

    /// An unpacked bundle lies there too, and is a server's own code.
    pub(crate) fn is_own_data(&self, real: &Path) -> bool {
        let is_bundle = real.parent().is_some_and(|above| above.starts_with(self.bundles()));
        !is_bundle && self.policy.own_paths().iter().any(|own| real.starts_with(own))
    }

    fn show_own_code(&self, paths: Vec<PathBuf>, shown: &mut Shown) {
        for target in paths {
            let Ok(source) = target.canonicalize() else { continue };
            let is_shown = shown.mounts.keys().any(|above| target.starts_with(above))
                || ["/usr", "/bin", "/sbin"]
                    .iter()
                    .any(|it| target.starts_with(it) && source.starts_with("/usr"));
            if !is_shown && !self.is_own_data(&source) {
                shown.mounts.insert(target.clone(), Mount { source, ..Mount::in_place(target) });
            }
        }
    }

    /// Programs replace a file by renaming another, and a database keeps files beside it. So such a
    /// file is shown by mounting its folder, with all else in that covered.
    fn show_file(
        &self,
        mount: &ServerMount,
        source: &Path,
        shown: &mut Shown,
    ) -> Result<(), Error> {
        let (path, is_database) = (&mount.path, is_database(source));
        if source.exists() && shown.held.iter().any(|folder| path.starts_with(folder)) {
            shown.add(source.to_owned(), path, mount.writable);
            shown.watch(source.to_owned());
            return Ok(());
        }
        let above = path.parent().and_then(|folder| shown.grant_of(folder));
        if above.is_some_and(|above| above.writable == mount.writable) {
            return Ok(());
        }
        let needs_folder = is_database && above.is_none() || mount.writable;
        match self.folder_around(path, source).filter(|_| needs_folder) {
            Some((folder, real)) => return self.show_folder_of_files((folder, real), shown),
            None if is_database && needs_folder => {
                return Err(Error::denied(
                    format!(
                        "the database {} needs the files beside it, and its folder cannot be shown",
                        path.display()
                    ),
                    "Move it to a folder of its own, and name it by a path that is no link.",
                ));
            }
            None => shown.add(source.to_owned(), path, mount.writable),
        }
        shown.watch(source.to_owned());
        Ok(())
    }

    /// The folder of a file and its real path, unless new files in it must stay out of reach.
    pub(crate) fn folder_around<'a>(
        &self,
        path: &'a Path,
        source: &'a Path,
    ) -> Option<(&'a Path, &'a Path)> {
        const STICKY: u32 = 0o1000;
        let (folder, real) = path.parent().zip(source.parent())?;
        let home = self.policy.settings.bounds().home.unwrap_or_default();
        let is_shared = home.starts_with(real)
            || real == home.join(".config")
            || real.metadata().ok()?.mode() & STICKY != 0
            || SYSTEM.iter().any(|system| real.starts_with(system))
            || self.policy.secret_files().covers("/".as_ref(), real)
            || real.read_dir().ok()?.nth(MOST_BESIDE).is_some();
        (path.file_name() == source.file_name() && !is_shared).then_some((folder, real))
    }

    fn show_folder_of_files(
        &self,
        (folder, real): (&Path, &Path),
        shown: &mut Shown,
    ) -> Result<(), Error> {
        let own: Vec<_> = shown
            .granted
            .iter()
            .filter(|it| it.path.parent() == Some(folder) && !it.path.is_dir())
            .cloned()
            .collect();
        let (writable, secrets) =
            (own.iter().any(|file| file.writable), self.policy.secret_files());
        shown.add(real.to_owned(), folder, writable);
        for entry in real.read_dir().map_err(failed(real))?.flatten() {
            let (source, target) = (entry.path(), folder.join(entry.file_name()));
            // Such as `stock.db-wal`.
            let belongs_to = |file: &&ServerMount| {
                target
                    .as_os_str()
                    .as_encoded_bytes()
                    .starts_with(file.path.as_os_str().as_encoded_bytes())
                    && (target == file.path || !secrets.withholds(real, &source))
            };
            let nearest =
                own.iter().filter(belongs_to).max_by_key(|file| file.path.as_os_str().len());
            match nearest.or(shown.grant_of(&target)).map(|mount| mount.writable) {
                _ if shown.mounts.contains_key(&target) || source.is_symlink() => continue,
                Some(right) if right == writable => continue,
                Some(right) => shown.add(source.clone(), &target, right),
                None if source.is_dir() => shown.hidden_folders.push(source.clone()),
                None => shown.add(self.cover_with(PLACEHOLDER)?, &target, false),
            }
            shown.watch(source);
        }
        Ok(())
    }

    fn cover_secrets(
        &self,
        mount: &ServerMount,
        source: &Path,
        shown: &mut Shown,
    ) -> Result<(), Error> {
        let (secrets, bounds) = (self.policy.secret_files(), self.policy.settings.bounds());
        for (path, content) in withheld_in(source, &secrets, &bounds) {
            let target = mount.path.join(path.strip_prefix(source).unwrap_or(&path));
            if shown.grant_of(&target).is_some_and(ServerMount::withholds) {
                shown.add(
                    self.cover_with(content.as_deref().unwrap_or(PLACEHOLDER))?,
                    &target,
                    false,
                );
                shown.withheld.extend(content.is_none().then_some(target));
                shown.watch(path);
            }
        }
        Ok(())
    }

    /// A file on the host that has this content.
    fn cover_with(&self, content: &[u8]) -> Result<PathBuf, Error> {
        let file = self.policy.settings.home.join("cache/covers").join(digest(&content));
        if !file.exists() {
            replace_file(&file, content, 0o444)?;
        }
        Ok(file)
    }
}

fn identity(path: &Path) -> Option<FileIdentity> {
    // A file system gives a freed number out again.
    path.metadata().ok().map(|found| (found.ino(), found.created().ok()))
}

pub(crate) fn is_database(path: &Path) -> bool {
    let mut start = [0; 16];
    let is_read = path.is_file()
        && std::fs::File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok();
    is_read && start == *b"SQLite format 3\0"
        || path
            .extension()
            .is_some_and(|end| ["db", "sqlite", "sqlite3", "duckdb"].iter().any(|it| end == *it))
}
