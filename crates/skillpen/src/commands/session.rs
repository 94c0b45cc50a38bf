use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Subcommand;
use serde_json::json;
use skillpen_policy::{Error, Principal};
use skillpen_runs::SessionFile;
use skillpen_sandbox::FileAttributes;
use skillpen_service::Service;
use skillpen_skill::format_size;

use crate::context::Context;
use crate::output;

#[derive(Subcommand)]
pub enum Session {
    /// List your sessions, and the HOMEs that you keep
    List,
    /// List a session's files
    Files {
        /// The session's name
        session: String,
        /// List only this file or folder [default: all files]
        path: Option<String>,
    },
    /// Copy files and folders into a session, each under its own name
    Upload {
        /// The session's name
        session: String,
        /// The files and folders on this machine to copy
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// The folder in the session to put them in
        #[arg(long, value_name = "FOLDER", default_value = ".")]
        to: String,
    },
    /// Copy a file, a folder or everything out of a session. No file is replaced without --force
    Download {
        /// The session's name
        session: String,
        /// The file or folder in the session to copy [default: all files]
        path: Option<String>,
        /// The folder to copy into, or - to print one file
        #[arg(long, value_name = "DIR", default_value = "skillpen-out")]
        to: PathBuf,
        /// Replace files that already exist
        #[arg(long)]
        force: bool,
    },
    /// Delete a session, or only a path in it
    Delete {
        /// The session's name
        session: String,
        /// Delete only this file or folder [default: the whole session]
        path: Option<String>,
    },
    /// From now on, give a skill one HOME in all of your sessions
    KeepHome {
        /// The skill's name
        skill: String,
    },
    /// Delete a HOME that was kept
    ForgetHome {
        /// The skill's name, as `session list` shows it
        skill: String,
    },
}

pub fn session(context: &Context, command: &Session) -> Result<ExitCode, Error> {
    let done = |line: String| context.show(&json!({ "done": true }), [line]);
    let files = |verb: &str, files: Vec<SessionFile>| {
        let line = |file: &SessionFile| {
            let size = file.size.map_or(file.kind.to_owned(), format_size);
            format!("{verb}{size:>10}  {}", file.path)
        };
        context.show(&json!({ "files": files }), files.iter().map(line))
    };
    context.as_operator(async |service, who| {
        let sessions = &service.runs.sessions;
        Ok(match command {
            Session::List => list(service, who, context).await?,
            Session::Files { session, path } => {
                let below = path.as_deref().unwrap_or_default();
                files("", sessions.session_files(who, session, below).await?)
            }
            Session::Upload { session, paths, to } => {
                files("uploaded ", upload(service, who, session, paths, Some(to)).await?)
            }
            Session::Download { session, path, to, force } => {
                let path = path.as_deref().unwrap_or_default();
                if to.as_os_str() == "-" && !context.json {
                    return print(sessions.session_file(who, session, path).await?.0);
                }
                let found = sessions.session_files(who, session, path).await?;
                files("saved ", save(service, who, session, found, to, *force).await?)
            }
            Session::Delete { session, path: Some(path) } => {
                sessions.delete_file(who, session, path).await?;
                done(format!("Deleted {path}."))
            }
            Session::Delete { session, path: None } => {
                sessions.delete_session(who, session).await?;
                done(format!("Deleted the session {session}."))
            }
            Session::KeepHome { skill } => {
                sessions.keep_home(who, skill).await?;
                done(format!("{skill} now has one HOME in all of your sessions."))
            }
            Session::ForgetHome { skill } => {
                sessions.forget_home(who, skill).await?;
                done(format!("Deleted the kept HOME of {skill}."))
            }
        })
    })
}

fn print(mut content: impl io::Read) -> Result<ExitCode, Error> {
    match io::copy(&mut content, &mut io::stdout()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::internal(error)),
        _ => Ok(ExitCode::SUCCESS),
    }
}

async fn list(service: &Service, who: &Principal, context: &Context) -> Result<ExitCode, Error> {
    let sessions = service.runs.sessions.list(who, Vec::new()).await?;
    let homes = service.runs.sessions.kept_homes(who).await?;
    let rows = sessions.iter().map(|session| {
        let (size, used_at) = (format_size(session.bytes), format!("{:.0}", session.used_at));
        [session.name.clone(), session.entries.to_string(), size, used_at]
    });
    let kept = homes
        .iter()
        .map(|home| format!("kept HOME of {} ({})", home.skill, format_size(home.bytes)));
    let table = output::table(["NAME", "FILES", "SIZE", "USED"], rows);
    Ok(context
        .show(&json!({ "sessions": sessions, "homes": homes }), table.into_iter().chain(kept)))
}

/// Without `to`, the files are a chat's attachments, which replace nothing.
pub(super) async fn upload(
    service: &Service,
    who: &Principal,
    session: &str,
    paths: &[PathBuf],
    to: Option<&str>,
) -> Result<Vec<SessionFile>, Error> {
    let (mut ahead, mut uploaded) = (Vec::new(), Vec::new());
    for given in paths.iter().rev() {
        let real = given.canonicalize().map_err(|error| unusable(given, &error))?;
        ahead
            .push((real, Path::new(to.unwrap_or(".")).join(given.file_name().unwrap_or_default())));
    }
    while let Some((host, place)) = ahead.pop() {
        let failed = |error| unusable(&host, &error);
        let metadata = host.symlink_metadata().map_err(failed)?;
        if metadata.is_dir() {
            for entry in fs::read_dir(&host).map_err(failed)? {
                let entry = entry.map_err(failed)?;
                ahead.push((entry.path(), place.join(entry.file_name())));
            }
        } else if let Some(place) = place.to_str().filter(|_| metadata.is_file()) {
            let attributes = FileAttributes {
                executable: metadata.permissions().mode() & 0o100 != 0,
                modified: metadata.modified().ok(),
            };
            let file = File::open(&host).map_err(failed)?;
            let (sessions, content) = (&service.runs.sessions, (file, metadata.len()));
            let stored = match to {
                Some(_) => sessions.upload(who, session, place, content, attributes).await?,
                None => sessions.attach(who, session, place, content, attributes).await?,
            };
            if to.is_none() && !Path::new(place).ends_with(&stored.path) {
                output::say(&format!(
                    "The name is taken, so {} is attached as {}.",
                    host.display(),
                    stored.path
                ));
            }
            uploaded.push(stored);
        } else {
            output::say(&format!(
                "{} was left out: it is no regular file with a UTF-8 name",
                host.display()
            ));
        }
    }
    Ok(uploaded)
}

async fn save(
    service: &Service,
    who: &Principal,
    session: &str,
    mut files: Vec<SessionFile>,
    to: &Path,
    force: bool,
) -> Result<Vec<SessionFile>, Error> {
    let mut saved = Vec::new();
    files.retain(|file| file.kind != "folder");
    let is_taken = |file: &&SessionFile| !force && to.join(&file.path).symlink_metadata().is_ok();
    if let Some(file) = files.iter().find(is_taken) {
        return Err(Error::invalid(
            format!("{} exists already", to.join(&file.path).display()),
            "Add --force, or choose another folder with --to.",
        ));
    }
    for file in files {
        let name = file.path.clone();
        saved.extend(save_as(service, who, session, file, to, &name).await?);
    }
    Ok(saved)
}

/// It replaces what is at `name` in `to`. `None` if the file was left out.
pub(super) async fn save_as(
    service: &Service,
    who: &Principal,
    session: &str,
    mut file: SessionFile,
    to: &Path,
    name: &str,
) -> Result<Option<SessionFile>, Error> {
    let target = to.join(name);
    let passes_a_link = target.ancestors().take_while(|path| *path != to).any(Path::is_symlink);
    if file.kind == "link"
        || passes_a_link
        || file.path.split('/').any(|part| part.eq_ignore_ascii_case(".git"))
    {
        output::say(&format!(
            "{} was left out: no link is made or followed, and nothing under .git is written",
            file.path
        ));
        return Ok(None);
    }
    let (mut content, _) = service.runs.sessions.session_file(who, session, &file.path).await?;
    let opened = fs::create_dir_all(target.parent().unwrap_or(to)).and_then(|()| {
        let mode = if file.executable { 0o777 } else { 0o666 };
        File::options().write(true).create(true).truncate(true).mode(mode).open(&target)
    });
    opened
        .and_then(|mut copy| io::copy(&mut content, &mut copy))
        .map_err(|error| unusable(&target, &error))?;
    file.path = target.display().to_string();
    Ok(Some(file))
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    Error::invalid(format!("{}: {error}", path.display()), "Check the path and its permissions.")
}
