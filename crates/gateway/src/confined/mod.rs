//! A confined server as a workload: its locked packages, its files and its grant.

mod checkout;
mod copy;
mod home;
mod image;
mod mounts;
mod needs;
mod own_code;
mod own_package;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillpen_policy::{Error, ErrorKind, OPERATOR, Principal, Via};
use skillpen_runner::{
    Backend, Caller, Consent, InstallRequest, LaunchPlan, ResolvedGrant, Workload,
    add_user_settings,
};
use skillpen_sandbox::{Item, Limits, MountKind, System};

pub(crate) use self::checkout::Project;
pub(crate) use self::home::{Home, HomeMeter};
pub(crate) use self::image::{check_engine, remove_unused};
pub(crate) use self::mounts::{Shown, is_database};
use self::needs::ServerNeeds;
pub(crate) use self::own_code::{checkouts, own_code};
use crate::command_line::{CommandLine, Kind, shell};
use crate::records::Deployment;
use crate::{Isolation, Server, Servers};

const SERVER_FOLDER: &str = "/opt/skillpen/server";
const GIT_CONFIG: &str = "/opt/skillpen/user/gitconfig";

/// What to do about packages that an earlier start has locked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Locked {
    /// If they are gone, the server does not start.
    Insist,
    Prefer,
    Replace,
}

/// A server whose packages are installed.
pub(crate) struct Prepared {
    pub plan: LaunchPlan,
    pub words: Vec<String>,
    /// Where it starts. Without one, that is its home folder.
    pub folder: Option<PathBuf>,
    pub shown: Shown,
    /// It is not in the plan yet, since some drivers cannot keep one.
    pub home: Home,
    /// Keeps its image from being removed.
    pub lease: Option<File>,
}

impl Servers {
    /// Whoever declared the server has approved its packages, as `npx -y` does.
    pub(crate) async fn prepare_server(
        &self,
        who: &Principal,
        server: &Server,
        locked: Locked,
        caller: &dyn Caller,
    ) -> Result<Prepared, Error> {
        let (mut line, backend) = (CommandLine::of(&server.spec)?, &self.backend_of(server).await?);
        let number = server.deployment.number + u32::from(locked == Locked::Replace);
        let needs = ServerNeeds::of(backend, server, &line)?;
        let dependencies = needs.dependencies(server, number)?;
        let mut workload = Workload::new(dependencies, SERVER_FOLDER, self.limits_of(server));
        workload.grant = ResolvedGrant::new(&server.spec.grant(), self.secrets_for(server).await?);
        let home = self.home_of(server, &line)?;
        let mut shown =
            self.show_files(server, &mut line, needs.project.as_ref(), backend, &mut workload)?;
        self.add_settings(&mut workload, backend, &shown);
        needs.project.iter().for_each(|project| project.install(&mut line, &mut workload));

        let is_locked = needs.digest.is_some() && needs.digest == server.deployment.installed;
        let installer = &self.runner.installer;
        let assess = || installer.assess_shared(backend, &workload.dependencies);
        match locked {
            Locked::Replace => installer.forget_locks(&assess().await?.provision).await?,
            Locked::Insist if is_locked && !assess().await?.is_ready() => {
                let name = &server.name;
                return Err(Error::new(
                    ErrorKind::EnvironmentNotReady,
                    format!("the locked packages of `{name}` are gone, or its runtime has changed"),
                    format!("Install them anew with: skillpen mcp update {name}"),
                ));
            }
            _ => {}
        }
        let request = InstallRequest { who, backend, consent: &Consent::Given, caller };
        let (mut plan, notices) = self.runner.workloads.prepare(workload, request).await?;
        notices.iter().for_each(|notice| caller.notice(notice));
        let in_place = plan.spec.mounts.iter().filter(|mount| mount.kind == MountKind::Copied);
        shown.own_code = in_place.map(|mount| mount.target.clone()).collect();
        plan.spec.private_paths.append(&mut shown.hidden_folders);
        let (folder, words) = (self.start_folder(server, &line, &shown), line.words.clone());
        let mut prepared = Prepared { plan, words, folder, shown, home, lease: None };
        self.add_image(server, (&line, number), &mut prepared, caller).await?;
        let package = line.package().or_else(|| shell::package_of(&server.spec));
        prepared.add_own_package(package, !self.policy.settings.serves_others)?;
        prepared.plan.variables.extend(line.variables);
        if needs.digest != server.deployment.installed || locked == Locked::Replace {
            let note = |deployment: &mut Deployment| {
                (deployment.number, deployment.installed) =
                    (number.max(deployment.number), needs.digest.clone())
            };
            self.revise_record(&server.id, OPERATOR, note).await?;
        }
        Ok(prepared)
    }

    fn limits_of(&self, server: &Server) -> Limits {
        let (entry, usual) = (&server.spec, self.policy.limits().sandbox);
        Limits {
            memory_bytes: entry.memory_bytes.unwrap_or(usual.memory_bytes),
            processes: entry.processes.unwrap_or(usual.processes),
            cpus: entry.cpus.unwrap_or(usual.cpus),
            scratch_bytes: entry.scratch_bytes.unwrap_or(usual.scratch_bytes),
        }
    }

    fn add_settings(&self, workload: &mut Workload<'_>, backend: &Backend, shown: &Shown) {
        workload.variables.insert("LANG".into(), "C.UTF-8".into());
        if shown.granted.is_empty() {
            return;
        }
        if self.policy.settings.serves_others {
            // Under root, a mounted repository seems to be another user's.
            let content = "[safe]\ndirectory = *\n".into();
            workload.files.push((GIT_CONFIG.into(), Item::File { content, executable: false }));
            workload.variables.insert("GIT_CONFIG_SYSTEM".into(), GIT_CONFIG.into());
        } else {
            let (project, data) = (self.client_project(), &self.policy.settings.home);
            add_user_settings(workload, &backend.system, project.as_deref(), data);
        }
        // Git's libraries look only here.
        workload.files.push(("/etc/gitconfig".into(), Item::Link { target: GIT_CONFIG.into() }));
        // uv would take a project's `.venv` for broken, since its Python is out of sight, and empty it.
        workload.variables.insert("UV_PROJECT_ENVIRONMENT".into(), "/tmp/venv".into());
    }

    /// Relative paths keep their meaning if the client's folder is in view.
    fn start_folder(&self, server: &Server, line: &CommandLine, shown: &Shown) -> Option<PathBuf> {
        if matches!(line.kind, Kind::Container(_)) {
            return line.folder.clone();
        }
        let in_view = |here: &PathBuf| shown.granted.iter().any(|it| here.starts_with(&it.path));
        let here = || self.client_folder().filter(in_view);
        line.folder.clone().or(server.spec.cwd.clone()).or_else(here)
    }

    /// Where the client started this process. A server for others has no such client.
    fn client_folder(&self) -> Option<PathBuf> {
        std::env::current_dir().ok().filter(|_| !self.policy.settings.serves_others)
    }

    /// The git work tree around the client's folder, or else that folder.
    pub(crate) fn client_project(&self) -> Option<PathBuf> {
        let (here, bounds) = (self.client_folder()?, self.policy.settings.bounds());
        let plain = || bounds.objection(&here).is_none().then(|| here.clone());
        skillpen_project::enclosing_project(&here, &bounds).or_else(plain)
    }

    async fn backend_of(&self, server: &Server) -> Result<Arc<Backend>, Error> {
        let backend = self.runner.backends.choose(None, server.spec.min_level).await?.0;
        if backend.is_emulated() {
            let message = format!(
                "the virtual driver starts no process, so it cannot run the server `{}`",
                server.name
            );
            let hint = "Use another driver, or a remote server.";
            return Err(Error::new(ErrorKind::SandboxUnavailable, message, hint));
        }
        Ok(backend)
    }

    /// Tells `gc` that the operator's servers use their environments, however seldom they run.
    pub async fn keep_server_environments(&self) -> Result<(), Error> {
        for server in self.visible_to(&Principal::local(Via::Cli)).await? {
            if server.deployment.installed.is_some()
                && server.spec.isolation == Isolation::Sandbox
                && let Ok(backend) = self.backend_of(&server).await
                && let Ok(line) = CommandLine::of(&server.spec)
                && let Ok(needs) = ServerNeeds::of(&backend, &server, &line)
                && let Ok(needed) = needs.dependencies(&server, server.deployment.number)
            {
                let provision = self.runner.installer.assess(Some(&backend), &needed).provision;
                let environments = &self.runner.installer.environments;
                environments.record_use(needed.user(), &provision).map_err(Error::internal)?;
            }
        }
        Ok(())
    }
}

impl Prepared {
    /// The plan to start, with or without the folders that outlast the sandbox, and where in it to start.
    pub fn launch(&self, keeps_home: bool) -> Result<(LaunchPlan, String), Error> {
        let mut plan = self.plan.clone();
        if keeps_home {
            self.home.add_to(&mut plan)?;
        }
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let folder = self.folder.as_deref().map_or(plan.variables["HOME"].clone(), text);
        let is_there = |folder: &&PathBuf| {
            let mounts = &self.plan.spec.mounts;
            plan.spec.root.is_some() || mounts.iter().any(|it| folder.starts_with(&it.target))
        };
        let missing = self.folder.as_ref().filter(|folder| !is_there(folder));
        plan.spec.items.extend(missing.map(|folder| (text(folder), Item::Folder)));
        Ok((plan, folder))
    }

    /// A driver on another machine may be unable to mount the home folder.
    pub fn is_on_host(&self) -> bool {
        self.plan.backend.system == System::Host
    }
}

fn failed(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::internal(error).context(path.display())
}
