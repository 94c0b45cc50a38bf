//! Sets the stage for a confined server: its locked packages, its mounts and its way out.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use skillpen_egress::Egress;
use skillpen_environments::{Provision, User};
use skillpen_sandbox::{
    Command, HOME, Item, Limits, Mount, MountKind, SandboxSpec, System, WORKSPACE,
};
use skillpen_skill::{File, Package, PackagePath};

use super::command::{Launch, NPX};
use super::mounts::copy_script;
use super::records::Edition;
use super::{Isolation, Server, ServerMount, ServerSpec, digest};
use crate::ground::Ground;
use crate::install::Order;
use crate::loaded::{Contents, Loaded, Origin};
use crate::secrets::OPERATOR;
use crate::{Caller, Consent, Error, ErrorKind, Principal, Service, Variable, Via, locate};

const VARIABLES: [(&str, &str); 6] = [
    ("HOME", HOME),
    ("USER", "user"),
    ("LOGNAME", "user"),
    ("TMPDIR", "/tmp"),
    ("LANG", "C.UTF-8"),
    ("PYTHONUNBUFFERED", "1"),
];
/// A package that would write beside its own code, the variable that moves its file, and the file.
const KEEPS_A_FILE: (&str, &str, &str) =
    ("npm:@modelcontextprotocol/server-memory", "MEMORY_FILE_PATH", "memory.jsonl");
const KEPT_FILES: &str = "/mnt/kept";

pub(super) struct Stage {
    pub ground: Arc<Ground>,
    pub spec: SandboxSpec,
    pub command: Command,
    pub egress: Arc<Egress>,
    /// Keeps the environments from `gc`.
    pub provision: Provision,
}

/// What to do about packages that an earlier start has locked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Locked {
    /// If they are gone, the server does not start.
    Insist,
    Prefer,
    Replace,
}

/// A server's needs, as a skill with one empty script, which is what environments are made for.
struct Needs {
    skill: Loaded,
    script: &'static str,
}

impl Service {
    pub(super) async fn stage_server(
        &self,
        who: &Principal,
        server: &Server,
        locked: Locked,
        caller: &dyn Caller,
    ) -> Result<Stage, Error> {
        let (entry, mut launch) = (&server.spec, Launch::of(&server.spec)?);
        let ground = self.ground_of(server).await?;
        let usual = self.config.limits.sandbox;
        let npx = Item::File { content: include_str!("npx.sh").into(), executable: true };
        let mut spec = SandboxSpec {
            items: vec![(NPX.into(), npx)],
            mounts: self.mounts_of(entry)?,
            private_paths: self.private_paths(),
            limits: Limits {
                memory_bytes: entry.memory_bytes.unwrap_or(usual.memory_bytes),
                processes: entry.processes.unwrap_or(usual.processes),
                cpus: entry.cpus.unwrap_or(usual.cpus),
                scratch_bytes: entry.scratch_bytes.unwrap_or(usual.scratch_bytes),
            },
            network: None,
            views: Vec::new(),
        };
        match ground.system {
            System::Host => self.show_own_code(entry, &launch, &mut spec.mounts)?,
            _ => copy_script(entry, &mut launch, &mut spec)?,
        }
        if !entry.mounts.is_empty() {
            // Under root, a mounted repository seems to be another user's.
            let trusting =
                Item::File { content: "[safe]\ndirectory = *\n".into(), executable: false };
            spec.items.push((format!("{HOME}/.gitconfig"), trusting));
        }
        let egress = self
            .egress(entry.network.clone().unwrap_or_default(), self.secrets_for(server).await?)?;
        let provision = self.provide_server(who, server, &launch, locked, caller).await?;
        let mut variables: BTreeMap<_, _> =
            VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        variables.extend(provision.apply(&mut spec, "/opt/skillpen/server"));
        variables.extend(egress.configure(&mut spec)?);
        variables.extend(plain_variables(entry));
        let (package, variable, file) = KEEPS_A_FILE;
        if launch.packages.iter().any(|spec| spec.starts_with(package))
            && !variables.contains_key(variable)
        {
            let source = self.folder_of(server).map_err(Error::internal)?;
            // Only its owner can enter the data folder.
            std::fs::set_permissions(&source, PermissionsExt::from_mode(0o777))
                .map_err(Error::internal)?;
            spec.mounts.push(Mount {
                source,
                target: KEPT_FILES.into(),
                writable: true,
                kind: MountKind::Declared,
            });
            variables.insert(variable.into(), format!("{KEPT_FILES}/{file}"));
        }
        entry
            .mounts
            .iter()
            .filter_map(ServerMount::warning_for_root)
            .for_each(|warning| caller.notice(&warning));
        let folder = entry.cwd.as_deref().unwrap_or(WORKSPACE.as_ref());
        if entry.cwd.is_some() && !spec.mounts.iter().any(|mount| folder.starts_with(&mount.target))
        {
            spec.items.push((folder.to_string_lossy().into_owned(), Item::Folder));
        }
        let command = Command {
            program: launch.words[0].clone(),
            args: launch.words[1..]
                .iter()
                .map(|word| entry.expand(word, &variables).into())
                .collect(),
            env: variables.into_iter().collect(),
            folder: folder.to_string_lossy().into_owned(),
            merge_output: false,
            screen: None,
            umask: None,
        };
        Ok(Stage { ground, spec, command, egress, provision })
    }

    async fn ground_of(&self, server: &Server) -> Result<Arc<Ground>, Error> {
        let ground = self.choose(None, server.spec.min_level).await?.0;
        if ground.is_emulated() {
            let message = format!(
                "the virtual driver starts no process, so it cannot run the server `{}`",
                server.name
            );
            return Err(Error::new(
                ErrorKind::SandboxUnavailable,
                message,
                "Use another driver, or a remote server.",
            ));
        }
        Ok(ground)
    }

    /// On the host, for one holder's copy.
    pub(super) fn folder_of(&self, server: &Server) -> std::io::Result<PathBuf> {
        let folder =
            self.config.home.join("servers").join(&server.name).join(digest(&server.holder));
        std::fs::create_dir_all(&folder).map(|()| folder)
    }

    /// Whoever declared the server has approved its packages, as `npx -y` does.
    pub(super) async fn provide_server(
        &self,
        who: &Principal,
        server: &Server,
        launch: &Launch,
        locked: Locked,
        caller: &dyn Caller,
    ) -> Result<Provision, Error> {
        let number = server.edition.number + u32::from(locked == Locked::Replace);
        let ground = self.ground_of(server).await?;
        let Needs { skill, script } = self.needs_of(&ground, server, launch, number)?;
        let script = locate::script(&skill, script)?;
        let packages = (!skill.grant.packages.is_empty())
            .then(|| digest(&(&skill.grant.packages, &launch.python)));
        let is_locked = packages.is_some() && packages == server.edition.installed;
        let found = self.assess_with_depot(&ground, &skill, &script).await?.1;
        match locked {
            Locked::Replace => self.forget_locks(&found.provision).await?,
            Locked::Insist if is_locked && !found.is_ready() => {
                return Err(Error::new(
                    ErrorKind::EnvironmentNotReady,
                    format!(
                        "the locked packages of `{}` are gone, or its runtime has changed",
                        server.name
                    ),
                    format!("Install them anew with: skillpen mcp update {}", server.name),
                ));
            }
            _ => {}
        }
        let order = Order {
            who,
            skill: &skill,
            script: &script,
            consent: &Consent::Given,
            driver: None,
            caller,
        };
        let provided = self.provide(order).await.map_err(|error| match error.kind {
            ErrorKind::EnvironmentNotReady if error.hint.contains("--with") => Error {
                hint: "Nothing was kept. Is the package's name or version wrong?".into(),
                ..error
            },
            _ => error,
        })?;
        provided.notices.iter().for_each(|notice| caller.notice(notice));
        if packages != server.edition.installed || locked == Locked::Replace {
            let note = |edition: &mut Edition| {
                (edition.number, edition.installed) = (number.max(edition.number), packages)
            };
            self.revise_record(&server.id, OPERATOR, note).await?;
        }
        Ok(provided.provision)
    }

    /// Tells `gc` that the operator's servers use their environments, however seldom they run.
    pub(crate) async fn keep_server_environments(&self) -> Result<(), Error> {
        for server in self.servers_of(&Principal::local(Via::Cli)).await? {
            let is_locked =
                server.edition.installed.is_some() && server.spec.isolation == Isolation::Sandbox;
            if is_locked
                && let Ok(ground) = self.ground_of(&server).await
                && let Ok(launch) = Launch::of(&server.spec)
                && let Ok(Needs { skill, script }) =
                    self.needs_of(&ground, &server, &launch, server.edition.number)
            {
                let found = self.assess(Some(&ground), &skill, &locate::script(&skill, script)?)?.1;
                let user = User { owner: &skill.owner(), script };
                self.environments.record_use(user, &found.provision).map_err(Error::internal)?;
            }
        }
        Ok(())
    }

    fn needs_of(
        &self,
        ground: &Ground,
        server: &Server,
        launch: &Launch,
        edition: u32,
    ) -> Result<Needs, Error> {
        let (mut grant, program) = (server.spec.grant(), launch.words[0].as_str());
        grant.packages.extend(launch.packages.clone());
        let script = match (launch.packages.first(), program) {
            (Some(package), _) if package.starts_with("npm:") => "server.js",
            (Some(_), _) | (None, "python" | "python3") => "server.py",
            (None, "node") => "server.js",
            _ => "server.sh",
        };
        if script == "server.sh" && !program.contains('/') {
            // Asking for a program that is not here would install whatever has its name.
            if ground.environments.host_programs().find(&[program], |_| true).is_some() {
                grant.programs.push(program.to_owned());
            } else if grant.programs.is_empty() && grant.packages.is_empty() {
                return Err(no_program(program));
            }
        }
        let header = format!(
            "---\nname: mcp-{}-{edition}\ndescription: A server.\n---\n",
            digest(&server.id)
        );
        let python = launch.python.as_ref().map(|version| {
            format!(
                "# /// script\n# requires-python = \"=={version}.*\"\n# dependencies = []\n# ///\n"
            )
        });
        let files = [("SKILL.md", header), (script, python.unwrap_or_else(|| "\n".into()))];
        let files = files.into_iter().filter_map(|(path, text)| {
            Some((PackagePath::parse(path)?, File { content: text.into(), executable: false }))
        });
        let package = Package::new(files.collect(), None, "").map_err(Error::of_package)?;
        let origin = Origin::Internal(format!("the server {}", server.name));
        let mut skill = Loaded::new(Contents::new(package), origin, Via::Mcp);
        skill.grant = grant;
        Ok(Needs { skill, script })
    }
}

pub(super) fn plain_variables(entry: &ServerSpec) -> impl Iterator<Item = (String, String)> {
    entry.env.iter().filter_map(|(name, value)| match value {
        Variable::Plain(text) => Some((name.clone(), text.clone())),
        Variable::Secret { .. } => None,
    })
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
