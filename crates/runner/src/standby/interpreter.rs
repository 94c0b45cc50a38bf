//! One waiting interpreter, and the host's half of what sitecustomize.py describes.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use skillpen_sandbox::{Command, Item, Process, Sandbox};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Language;
use super::gate::Gate;
use crate::launch::{LimitWatcher, RunningSandbox};

const FOLDER: &str = "/opt/skillpen/standby";
const LONGEST_MESSAGE: usize = 256 << 10;
const CLAIM_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn items() -> [(String, Item); 2] {
    let files = [
        ("sitecustomize.py", include_str!("sitecustomize.py")),
        ("preload.cjs", include_str!("preload.cjs")),
    ];
    files.map(|(name, text)| {
        (format!("{FOLDER}/{name}"), Item::File { content: Bytes::from(text), executable: false })
    })
}

/// Dropping it ends the interpreter, whose stdin closes.
pub(crate) struct Standby {
    /// The lock only makes it shareable.
    process: Mutex<Process>,
    pub(super) memory_bytes: u64,
    pub(super) sandbox: Option<StandbySandbox>,
}

/// The sandbox of a standby that is in no session.
pub(super) struct StandbySandbox {
    pub running: Arc<RunningSandbox>,
    pub gate: Option<Arc<Gate>>,
    /// As it was just before the sandbox started.
    pub host_state: Vec<u8>,
    pub _watcher: LimitWatcher,
}

impl Standby {
    /// Returns once the imports are loaded, with the import trace for the next standby.
    pub(super) async fn load(
        mut process: Process,
        changing_folders: &[String],
        trace: &[u8],
    ) -> io::Result<(Self, Vec<u8>)> {
        send(&mut process, changing_folders.join("\0").as_bytes()).await?;
        send(&mut process, trace).await?;
        let memory_bytes = number(&receive(&mut process).await?)? as u64;
        let trace = receive(&mut process).await?;
        Ok((Self { process: process.into(), memory_bytes, sandbox: None }, trace))
    }

    pub(super) fn command(mut cold: Command, language: Language) -> Command {
        match language {
            Language::Python => {
                let paths = cold.env.iter_mut().filter(|(name, _)| name == "PYTHONPATH");
                paths.for_each(|(_, path)| path.insert_str(0, &format!("{FOLDER}:")));
            }
            Language::Node => {
                let own = format!("--require={FOLDER}/preload.cjs");
                match cold.env.iter_mut().find(|(name, _)| name == "NODE_OPTIONS") {
                    Some((_, options)) => *options += &format!(" {own}"),
                    None => cold.env.push(("NODE_OPTIONS".into(), own)),
                }
            }
        }
        cold
    }

    /// Completes if the interpreter has ended.
    pub(super) async fn exit(&mut self) {
        let _ = (&mut self.process.get_mut().exit).await;
    }

    pub fn running(&self) -> Option<Arc<RunningSandbox>> {
        self.sandbox.as_ref().map(|own| own.running.clone())
    }

    /// The process, now running the script, and whether it is warm. `None` if the script is sure
    /// not to have started.
    pub async fn claim(
        self,
        sandbox: &dyn Sandbox,
        arguments: &[OsString],
    ) -> Option<(Process, bool)> {
        let mut process = self.process.into_inner();
        self.sandbox.and_then(|own| own.gate).inspect(|gate| gate.open());
        let arguments: Vec<u8> =
            arguments.iter().flat_map(|word| [word.as_bytes(), b"\0"].concat()).collect();
        let answer = timeout(CLAIM_TIMEOUT, async {
            send(&mut process, &arguments).await?;
            receive(&mut process).await
        });
        match answer.await {
            Ok(Ok(answer)) => Some((process, answer == b"warm")),
            // It answers before it goes on, so one that has ended without a word ran nothing.
            Ok(Err(error)) if error.kind() != io::ErrorKind::InvalidData => {
                let _ = sandbox.release(process.id, true).await;
                None
            }
            // It may have started, and so must not be started again. Its supervisor will end it.
            _ => Some((process, false)),
        }
    }
}

/// Stdin may be a terminal, which passes on only whole, short lines of plain characters.
async fn send(process: &mut Process, message: &[u8]) -> io::Result<()> {
    let lines: String = message.chunks(1000).map(|part| hex::encode(part) + "\n").collect();
    process.stdin.write_all(format!("{:07}\n{lines}", lines.len()).as_bytes()).await
}

async fn receive(process: &mut Process) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    process.stdout.read_exact(&mut length).await?;
    let length = Some(number(&length)?).filter(|length| *length <= LONGEST_MESSAGE);
    let mut message = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
    process.stdout.read_exact(&mut message).await?;
    Ok(message)
}

fn number(digits: &[u8]) -> io::Result<usize> {
    str::from_utf8(digits)
        .ok()
        .and_then(|digits| digits.parse().ok())
        .ok_or(io::ErrorKind::InvalidData.into())
}
