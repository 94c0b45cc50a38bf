//! envd's `process.Process`: commands and terminals.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::stream::{self, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use skillpen_runs::e2b::{E2bInstance, Exit, Launch, Output, Running, Signal, Window, unsupported};
use tokio::sync::mpsc::Receiver;

use super::absolute;
use super::error::E2bError;
use super::rpc::{Call, Outcome};
use crate::app::App;

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pty {
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: u16,
    rows: u16,
}

/// The request of every call about one process.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ProcessRequest {
    process: Selector,
    input: Input,
    pty: Option<Pty>,
    signal: String,
}

#[derive(Default, Deserialize)]
struct Selector {
    pid: Option<u32>,
    tag: Option<String>,
}

#[derive(Default, Deserialize)]
struct Input {
    stdin: Option<String>,
    pty: Option<String>,
}

#[derive(Deserialize)]
struct InputEvent {
    start: Option<ProcessRequest>,
    data: Option<ProcessRequest>,
}

pub(super) async fn serve(
    app: &App,
    instance: &Arc<E2bInstance>,
    method: &str,
    call: &mut Call,
) -> Result<Outcome, E2bError> {
    match method {
        "Start" => return start(app, instance, call).await,
        "List" => {
            call.only::<Value>().await?;
            let processes: Vec<_> =
                instance.processes().iter().map(|running| listed(running)).collect();
            return Ok(Outcome::One(json!({ "processes": processes })));
        }
        "StreamInput" => stream_input(instance, call).await?,
        "Connect" | "SendInput" | "CloseStdin" | "Update" | "SendSignal" => {
            let request: ProcessRequest = call.only().await?;
            let (running, failed) = (request.process.find(instance)?, E2bError::of("the process"));
            match (method, request.signal.as_str(), request.pty) {
                ("Connect", ..) => {
                    let output = running.listen().ok_or_else(|| request.process.missing())?;
                    return Ok(events(&running, output));
                }
                ("SendInput", ..) => request.input.send(&running).await?,
                ("CloseStdin", ..) if running.launch.terminal.is_some() => {
                    return Err(E2bError::invalid(
                        "a terminal has no stdin to close. Send it Ctrl-D.",
                    ));
                }
                ("CloseStdin", ..) => running.close_stdin().await,
                ("Update", _, None) => {}
                ("Update", _, Some(pty)) => {
                    instance.inside().resize(running.id, pty.window()).await.map_err(failed)?
                }
                (_, "SIGNAL_SIGKILL", _) => {
                    instance.inside().signal(running.id, Signal::Kill).await.map_err(failed)?
                }
                (_, "SIGNAL_SIGTERM", _) => {
                    instance.inside().signal(running.id, Signal::Terminate).await.map_err(failed)?
                }
                (_, other, _) => return Err(unsupported(&format!("the signal `{other}`")).into()),
            }
        }
        _ => return Err(unsupported(&format!("Process/{method}")).into()),
    }
    Ok(Outcome::One(json!({})))
}

async fn start(
    app: &App,
    instance: &Arc<E2bInstance>,
    call: &mut Call,
) -> Result<Outcome, E2bError> {
    let Start { process: Config { cmd, args, envs, cwd }, pty, tag, stdin } = call.only().await?;
    let folder = absolute(&cwd.unwrap_or_default());
    let subject = format!("{cmd} cannot be started in {folder}");
    let launch = Launch {
        program: cmd,
        args,
        env: envs,
        folder,
        tag,
        terminal: pty.map(Pty::window),
        keeps_stdin: stdin != Some(false),
        timeout: call.timeout,
    };
    let (running, output) = app.runs.e2b.launch(instance, launch).await.map_err(|error| {
        match error.kind() {
            // `not_found` would be taken for a process that has ended.
            std::io::ErrorKind::NotFound => {
                E2bError::invalid(format!("{subject}: one of them does not exist"))
            }
            _ => E2bError::of(&subject)(error),
        }
    })?;
    Ok(events(&running, output))
}

async fn stream_input(instance: &E2bInstance, call: &mut Call) -> Result<(), E2bError> {
    let mut running = None;
    while let Some(InputEvent { start, data }) = call.next().await? {
        if let Some(start) = start {
            running = Some(start.process.find(instance)?);
        }
        if let Some(data) = data {
            let running =
                running.as_ref().ok_or_else(|| E2bError::invalid("input came before `start`"))?;
            data.input.send(running).await?;
        }
    }
    Ok(())
}

fn events(running: &Running, output: Receiver<Output>) -> Outcome {
    let stdout = if running.launch.terminal.is_some() { "pty" } else { "stdout" };
    let later = stream::unfold(Some(output), move |output| async move {
        let mut output = output?;
        let (name, bytes) = match output.recv().await {
            Some(Output::Stdout(bytes)) => (stdout, bytes),
            Some(Output::Stderr(bytes)) => ("stderr", bytes),
            Some(Output::Ended(exit)) => return Some((Ok(json!({ "end": end(exit) })), None)),
            Some(Output::TimedOut) => {
                let error = E2bError::new(
                    StatusCode::GATEWAY_TIMEOUT,
                    "the process was killed at its timeout",
                );
                return Some((Err(error), None));
            }
            None => return Some((Err(E2bError::ended()), None)),
        };
        Some((Ok(json!({ "data": { name: BASE64_STANDARD.encode(bytes) } })), Some(output)))
    });
    let all = stream::iter([Ok(json!({ "start": { "pid": running.pid } }))]).chain(later);
    let all = all.map(|event| event.map(|event| json!({ "event": event })));
    Outcome::Many(all.boxed(), json!({ "event": { "keepalive": {} } }))
}

fn end(Exit { status, is_by_signal, .. }: Exit) -> Value {
    let (code, words) = match status.checked_sub(128).filter(|_| is_by_signal) {
        Some(9) => (-1, "signal: killed".to_owned()),
        Some(15) => (-1, "signal: terminated".to_owned()),
        Some(signal) => (-1, format!("signal: {signal}")),
        None => (status.into(), format!("exit status {status}")),
    };
    json!({ "exitCode": code, "exited": !is_by_signal, "status": words, "error": (code != 0).then_some(&words) })
}

fn listed(Running { pid, launch, .. }: &Running) -> Value {
    let config = json!({ "cmd": launch.program, "args": launch.args, "envs": launch.env, "cwd": launch.folder });
    json!({ "pid": pid, "tag": launch.tag, "config": config })
}

impl Pty {
    fn window(self) -> Window {
        Window { cols: self.size.cols, rows: self.size.rows }
    }
}

impl Selector {
    fn find(&self, instance: &E2bInstance) -> Result<Arc<Running>, E2bError> {
        let is_meant = |running: &Arc<Running>| {
            self.pid == Some(running.pid) || self.tag.is_some() && self.tag == running.launch.tag
        };
        instance.processes().into_iter().find(is_meant).ok_or_else(|| self.missing())
    }

    fn missing(&self) -> E2bError {
        let name = self.pid.map(|pid| format!("pid {pid}"));
        let name =
            name.unwrap_or_else(|| format!("tag {}", self.tag.as_deref().unwrap_or_default()));
        E2bError::new(StatusCode::NOT_FOUND, format!("process with {name} not found"))
    }
}

impl Input {
    async fn send(self, running: &Running) -> Result<(), E2bError> {
        if self.pty.is_some() != running.launch.terminal.is_some() {
            return Err(E2bError::invalid(
                "a terminal takes `pty` input, and any other process `stdin`",
            ));
        }
        let bytes = BASE64_STANDARD.decode(self.pty.or(self.stdin).unwrap_or_default());
        running.write(&bytes.map_err(E2bError::invalid)?).await.map_err(E2bError::of("the input"))
    }
}
