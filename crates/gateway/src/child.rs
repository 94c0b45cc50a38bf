//! A server's processes, from their start until none is left.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use secrecy::ExposeSecret;
use skillpen_egress::Mask;
use skillpen_policy::{Error, Principal};
use skillpen_runner::{Caller, LimitWatcher, NO_DEADLINE, RunningSandbox};
use skillpen_sandbox::{Command, Resource, WORKSPACE};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::status::ServerReceipt;
use crate::workload::Locked;
use crate::{Isolation, Server, ServerMount, Servers, unavailable};

/// After its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// Leads an unconfined server's process group, and ends it once our end of its input closes,
/// which happens even if skillpen is killed.
const GUARD: &str = "trap '' TERM; read -r _; kill -TERM 0; sleep 1; kill -KILL 0";

pub(crate) struct Child {
    confinement: Confinement,
    exit: Shared<BoxFuture<'static, Option<u8>>>,
    pub mask: Mask,
}

pub(crate) struct Pipes {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
}

enum Confinement {
    Sandbox { sandbox: Arc<RunningSandbox>, watcher: LimitWatcher },
    Guard(Box<tokio::process::Child>),
}

impl Servers {
    pub(crate) async fn spawn_server(
        &self,
        who: &Principal,
        server: &Server,
        locked: Locked,
        caller: &dyn Caller,
    ) -> Result<(Child, Pipes), Error> {
        if server.spec.isolation == Isolation::None {
            return self.spawn_unconfined(server).await;
        }
        let (plan, words) = self.prepare_server(who, server, locked, caller).await?;
        let warnings = server.spec.mounts.iter().filter_map(ServerMount::warning_for_root);
        warnings.for_each(|warning| caller.notice(&warning));
        let sandbox = Arc::new(self.runner.workloads.start(&plan, |_, _| Ok(())).await?);
        let (entry, variables) = (&server.spec, sandbox.variables(&plan));
        let cwd = entry.cwd.as_deref();
        let command = Command {
            program: words[0].clone(),
            args: words[1..].iter().map(|word| entry.expand(word, &variables).into()).collect(),
            env: variables.into_iter().collect(),
            folder: cwd.map_or(WORKSPACE.into(), |cwd| cwd.to_string_lossy().into()),
            ..Command::default()
        };
        let process = sandbox.spawn(&command).await.map_err(|error| not_started(server, error))?;
        let child = Child {
            exit: process.exit.map(|exit| Some(exit.ok()?.status)).boxed().shared(),
            mask: sandbox.network.mask(),
            confinement: Confinement::Sandbox { watcher: sandbox.watch(NO_DEADLINE), sandbox },
        };
        Ok((child, Pipes { stdin: process.stdin, stdout: process.stdout, stderr: process.stderr }))
    }

    /// It still gets a home of its own, and no variable of ours but PATH.
    async fn spawn_unconfined(&self, server: &Server) -> Result<(Child, Pipes), Error> {
        let (entry, secrets) = (&server.spec, self.secrets_for(server).await?);
        let failed = |error: std::io::Error| not_started(server, error);
        let home = self.folder_of(server).map_err(failed)?;
        let mut variables = entry.grant().plain_variables();
        for secret in &secrets {
            variables.insert(secret.variable.clone(), secret.value.expose_secret().into());
        }

        let mut guard = tokio::process::Command::new("/bin/sh");
        guard.args(["-c", GUARD]).env_clear().process_group(0);
        guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let guard = guard.spawn().map_err(failed)?;
        let mut process =
            tokio::process::Command::new(entry.command.as_deref().unwrap_or_default())
                .args(entry.args.iter().map(|word| entry.expand(word, &variables)))
                .env_clear()
                .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
                .env("HOME", &home)
                .envs(&variables)
                .current_dir(entry.cwd.as_ref().unwrap_or(&home))
                .process_group(guard.id().unwrap_or_default() as i32)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .map_err(failed)?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (process.stdin.take(), process.stdout.take(), process.stderr.take())
        else {
            return Err(Error::internal("a child has no pipes"));
        };
        let exit = async move {
            let status = process.wait().await.ok()?;
            status.code().or(status.signal().map(|signal| 128 + signal)).map(|code| code as u8)
        };
        let child = Child {
            confinement: Confinement::Guard(Box::new(guard)),
            exit: exit.boxed().shared(),
            mask: Mask::new(secrets.iter().map(|secret| secret.value.expose_secret())),
        };
        let pipes =
            Pipes { stdin: Box::new(stdin), stdout: Box::new(stdout), stderr: Box::new(stderr) };
        Ok((child, pipes))
    }
}

fn not_started(server: &Server, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    let Error { kind, message, hint, .. } = unavailable(&server.name, "could not start");
    Error::caused(kind, cause, hint).context(message)
}

impl Child {
    /// What was seen to be enforced.
    pub fn isolation(&self) -> ServerReceipt {
        match &self.confinement {
            Confinement::Sandbox { sandbox, .. } => ServerReceipt::Observed(sandbox.receipt()),
            Confinement::Guard(_) => ServerReceipt::Declared { level: "none".into() },
        }
    }

    /// Sentences on connections that were refused or failed.
    pub fn network_problems(&self) -> Vec<String> {
        let Confinement::Sandbox { sandbox, .. } = &self.confinement else { return Vec::new() };
        let refused = sandbox.receipt().refused_hosts.into_iter();
        let refused = refused
            .map(|host| format!("{host} was refused, since it is not in the server's network."));
        refused.chain(sandbox.network.problems()).collect()
    }

    /// Completes when it exits or passes a limit, with its status and what happened.
    pub async fn ended(&self) -> (u8, String) {
        const KILLED: u8 = 137;
        let (status, reached) = match &self.confinement {
            Confinement::Guard(_) => (self.exit.clone().await, None),
            Confinement::Sandbox { sandbox, watcher } => tokio::select! {
                biased;
                resource = watcher.passed.wait() => (None, Some(*resource)),
                status = self.exit.clone() => {
                    let _ = timeout(GRACE, sandbox.measure()).await;
                    (status, sandbox.usage().reached)
                }
            },
        };
        let what = match (reached, status) {
            (Some(Resource::Memory), _) => "passed its memory limit".to_owned(),
            (Some(Resource::Processes), Some(1..)) => "ended at its limit of processes".to_owned(),
            (Some(Resource::Scratch), Some(1..)) => "ended with its scratch space full".to_owned(),
            (_, Some(status)) => format!("exited with status {status}"),
            (_, None) => "lost its sandbox".to_owned(),
        };
        (status.unwrap_or(KILLED), what)
    }

    /// Its input has been closed. Then comes SIGTERM, and then SIGKILL for every process.
    pub async fn stop(self) {
        let has_exited = timeout(GRACE, self.exit.clone()).await.is_ok();
        match self.confinement {
            Confinement::Sandbox { sandbox, watcher } => {
                let (program, args) = ("/bin/sh".into(), vec!["-c".into(), "kill -TERM -1".into()]);
                let signal = Command { program, args, folder: "/".into(), ..Command::default() };
                if !has_exited {
                    let terminating = async { (sandbox.spawn(&signal).await, self.exit.await) };
                    let _ = timeout(GRACE, terminating).await;
                }
                watcher.stop().await;
                if let Some(sandbox) = Arc::into_inner(sandbox) {
                    sandbox.stop().await;
                }
            }
            Confinement::Guard(mut guard) => drop(guard.wait().await),
        }
    }
}
