//! A server's processes, from their start until none is left.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use skillpen_egress::{Egress, Mask};
use skillpen_environments::Provision;
use skillpen_sandbox::{Command, Resource, Sandbox};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::stage::{Locked, Stage, plain_variables};
use super::{Isolation, Server, unavailable};
use crate::{Caller, Error, Principal, Service};

/// After its input is closed, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// Leads an unconfined server's process group, and ends it once our end of its input closes,
/// which happens even if skillpen is killed.
const GUARD: &str = "trap '' TERM; read -r _; kill -TERM 0; sleep 1; kill -KILL 0";

pub(super) struct Child {
    keeper: Keeper,
    exit: Shared<BoxFuture<'static, Option<u8>>>,
    pub mask: Mask,
}

pub(super) struct Pipes {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
}

enum Keeper {
    Sandbox { sandbox: Box<dyn Sandbox>, egress: Arc<Egress>, _provision: Box<Provision> },
    Guard(Box<tokio::process::Child>),
}

impl Service {
    pub(super) async fn spawn_server(
        &self,
        who: &Principal,
        server: &Server,
        locked: Locked,
        caller: &dyn Caller,
    ) -> Result<(Child, Pipes), Error> {
        if server.spec.isolation == Isolation::None {
            return self.spawn_unconfined(server).await;
        }
        let Stage { ground, spec, command, egress, provision } =
            self.stage_server(who, server, locked, caller).await?;
        let sandbox = ground.start(&spec).await?;
        let process = sandbox.spawn(&command).await;
        let process = process
            .map_err(|error| unavailable(&server.name, format!("could not start: {error}")))?;
        let child = Child {
            exit: process.exit.map(|exit| Some(exit.ok()?.status)).boxed().shared(),
            mask: egress.mask().clone(),
            keeper: Keeper::Sandbox { sandbox, egress, _provision: Box::new(provision) },
        };
        Ok((child, Pipes { stdin: process.stdin, stdout: process.stdout, stderr: process.stderr }))
    }

    /// It still gets a home of its own, and no variable of ours but PATH.
    async fn spawn_unconfined(&self, server: &Server) -> Result<(Child, Pipes), Error> {
        let (entry, secrets) = (&server.spec, self.secrets_for(server).await?);
        let failed =
            |error: std::io::Error| unavailable(&server.name, format!("could not start: {error}"));
        let home = self.folder_of(server).map_err(failed)?;
        let mut variables: BTreeMap<_, _> = plain_variables(entry).collect();
        variables.extend(
            secrets
                .iter()
                .map(|secret| (secret.variable.clone(), secret.value.expose_secret().into())),
        );

        let mut guard = tokio::process::Command::new("/bin/sh");
        guard.args(["-c", GUARD]).env_clear().process_group(0);
        let guard = guard
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(failed)?;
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
            keeper: Keeper::Guard(Box::new(guard)),
            exit: exit.boxed().shared(),
            mask: Mask::new(secrets.iter().map(|secret| secret.value.expose_secret())),
        };
        Ok((
            child,
            Pipes { stdin: Box::new(stdin), stdout: Box::new(stdout), stderr: Box::new(stderr) },
        ))
    }
}

impl Child {
    /// What was seen to be enforced.
    pub fn isolation(&self) -> Value {
        match &self.keeper {
            Keeper::Sandbox { sandbox, .. } => json!(sandbox.receipt()),
            Keeper::Guard(_) => json!({ "level": "none" }),
        }
    }

    /// Sentences on connections that were refused or failed.
    pub fn network_problems(&self) -> Vec<String> {
        let Keeper::Sandbox { sandbox, egress, .. } = &self.keeper else { return Vec::new() };
        let refused = sandbox.receipt().refused_hosts.into_iter();
        let refused = refused
            .map(|host| format!("{host} was refused, since it is not in the server's network."));
        refused.chain(egress.problems()).collect()
    }

    /// Completes when it exits or passes a limit, with its status and what happened.
    pub async fn ended(&self) -> (u8, String) {
        const KILLED: u8 = 137;
        let sandbox = match &self.keeper {
            Keeper::Sandbox { sandbox, .. } => Some(sandbox),
            Keeper::Guard(_) => None,
        };
        // A server has no deadline, and so no budget of processor time.
        let exceeded = async { Some(sandbox?.exceeded(Duration::from_hours(24 * 3650)).await) };
        let (status, reached) = tokio::select! {
            status = self.exit.clone() => match sandbox {
                Some(sandbox) => {
                    let _ = timeout(GRACE, sandbox.measure()).await;
                    (status, sandbox.usage().reached)
                }
                None => (status, None),
            },
            Some(resource) = exceeded => (None, Some(resource)),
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
        match self.keeper {
            Keeper::Sandbox { sandbox, .. } => {
                let args = vec!["-c".into(), "kill -TERM -1".into()];
                let signal = Command {
                    program: "/bin/sh".into(),
                    args,
                    folder: "/".into(),
                    ..Command::default()
                };
                if !has_exited {
                    let _ =
                        timeout(GRACE, async { (sandbox.spawn(&signal).await, self.exit.await) })
                            .await;
                }
                sandbox.stop().await;
            }
            Keeper::Guard(mut guard) => drop(guard.wait().await),
        }
    }
}
