//! A server's processes, from their start until none is left.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use secrecy::ExposeSecret;
use skillpen_egress::{Mask, MaskedWriter};
use skillpen_policy::{Error, Principal, listed};
use skillpen_runner::{Caller, LimitWatcher, NO_DEADLINE, RunningSandbox};
use skillpen_sandbox::{Command, Resource};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::confined::{HomeMeter, Locked, Prepared, Shown};
use crate::diagnosis::{Diagnosis, Machine};
use crate::status::ServerReceipt;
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
    pub files: Arc<Shown>,
    pub diagnosis: Option<Arc<Diagnosis>>,
}

pub(crate) struct Pipes {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
}

enum Confinement {
    Sandbox {
        sandbox: Arc<RunningSandbox>,
        watcher: LimitWatcher,
        /// Completes, with what happened, when its home is past a limit.
        home_is_full: Shared<BoxFuture<'static, String>>,
        _lease: Option<File>,
    },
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
        let prepared = self.prepare_server(who, server, locked, caller).await?;
        let most_bytes = prepared.plan.spec.limits.scratch_bytes;
        let mut meter = HomeMeter::new(&self.policy, server, &prepared.home, most_bytes);
        meter.check_start().await?;
        let warnings = prepared.shown.granted.iter().filter_map(ServerMount::warning_for_root);
        warnings.for_each(|warning| caller.notice(&warning));
        if !prepared.shown.withheld.is_empty() {
            let paths = listed(prepared.shown.withheld.iter().map(|path| path.display()));
            caller.notice(&format!(
                "these secret files are withheld, unless --mount names them: {paths}"
            ));
        }
        if !prepared.shown.held.is_empty() {
            let paths = listed(prepared.shown.held.iter().map(|path| path.display()));
            caller.notice(&format!(
                "your tools run or obey these, so they are read-only unless --mount PATH:rw names them: {paths}"
            ));
        }
        if server.spec.project.is_some() && self.client_project().is_none() {
            caller.notice("the server gets no project, since skillpen was not started in one");
        }
        let start = async |keeps_home| {
            let (plan, folder) = prepared.launch(keeps_home)?;
            let sandbox = self.runner.workloads.start(&plan, |_, _| Ok(())).await?;
            Ok::<_, Error>((sandbox.variables(&plan), folder, Arc::new(sandbox)))
        };
        let (variables, folder, sandbox) = match start(true).await {
            Err(refusal) if !prepared.is_on_host() => start(false).await.inspect(|_| {
                caller.notice(&format!(
                    "the server's home folder is lost when it stops, since {}",
                    refusal.message
                ))
            })?,
            started => started?,
        };
        let Prepared { words, shown, lease, .. } = prepared;
        let expand = |word: &String| server.spec.expand(word, &variables);
        let command = Command {
            program: words[0].clone(),
            args: words[1..].iter().map(|word| expand(word).into()).collect(),
            env: variables.clone().into_iter().collect(),
            folder,
            ..Command::default()
        };
        let process = sandbox.spawn(&command).await.map_err(|error| not_started(server, error))?;
        let (files, settings) = (Arc::new(shown), &self.policy.settings);
        let machine = (!settings.serves_others).then(|| Machine {
            bounds: settings.bounds(),
            secrets: self.policy.secret_files(),
            project: self.client_project(),
        });
        let diagnosis = Diagnosis {
            server: server.clone(),
            shown: files.clone(),
            sandbox: Arc::downgrade(&sandbox),
            machine,
        };
        let home_is_full = meter.until_full().boxed().shared();
        let child = Child {
            exit: process.exit.map(|exit| Some(exit.ok()?.status)).boxed().shared(),
            mask: sandbox.network.mask(),
            files,
            diagnosis: Some(diagnosis.into()),
            confinement: Confinement::Sandbox {
                watcher: sandbox.watch(NO_DEADLINE),
                sandbox,
                home_is_full,
                _lease: lease,
            },
        };
        Ok((child, Pipes { stdin: process.stdin, stdout: process.stdout, stderr: process.stderr }))
    }

    /// It still gets a home of its own, and no variable of ours but PATH.
    async fn spawn_unconfined(&self, server: &Server) -> Result<(Child, Pipes), Error> {
        let (entry, secrets) = (&server.spec, self.secrets_for(server).await?);
        let failed = |error: std::io::Error| not_started(server, error);
        let home = self.folder_of(server);
        std::fs::create_dir_all(&home).map_err(failed)?;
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
            files: Arc::default(),
            diagnosis: None,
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

    /// Which grant it lacked, by the end of its log.
    pub fn hint(&self, log: &str) -> Option<String> {
        self.diagnosis.as_ref()?.hint(log, "")
    }

    /// Completes when it exits or passes a limit, with its status and what happened.
    pub async fn ended(&self) -> (u8, String) {
        const KILLED: u8 = 137;
        let (status, reached) = match &self.confinement {
            Confinement::Guard(_) => (self.exit.clone().await, None),
            Confinement::Sandbox { sandbox, watcher, home_is_full, .. } => tokio::select! {
                biased;
                what = home_is_full.clone() => return (KILLED, what),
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
            Confinement::Sandbox { sandbox, watcher, .. } => {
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

/// Passes a server's stderr on, masked as a stream since a secret may have several lines. Returns its end.
pub(crate) async fn pass_log(
    mut stderr: impl AsyncRead + Unpin,
    mask: &Mask,
    onward: impl AsyncWrite + Unpin,
) -> String {
    const KEPT: usize = 4 << 10;
    let (mut onward, mut end, mut piece) =
        (MaskedWriter::new(onward, mask), Vec::new(), vec![0; KEPT]);
    while let Ok(count @ 1..) = stderr.read(&mut piece).await {
        end.extend(&piece[..count]);
        end.drain(..end.len().saturating_sub(KEPT));
        let _ = (onward.write_all(&piece[..count]).await, onward.flush().await);
    }
    let _ = onward.shutdown().await;
    mask.text(&String::from_utf8_lossy(&end))
}
