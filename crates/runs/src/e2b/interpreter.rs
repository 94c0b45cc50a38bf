//! Reaches a sandbox's ports, and starts the code interpreter behind its own on first use.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use skillpen_sandbox::{Duplex, HOME, Item};
use tokio::time::timeout;

use super::{E2bInstance, Launch, Output};

pub const INTERPRETER_PORT: u16 = 49999;
const PATH: &str = "/opt/skillpen/interpreter.py";
const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn item() -> (String, Item) {
    let content = Bytes::from_static(include_bytes!("interpreter.py"));
    (PATH.into(), Item::File { content, executable: false })
}

impl E2bInstance {
    pub async fn dial(self: &Arc<Self>, port: u16) -> io::Result<Box<dyn Duplex>> {
        if port != INTERPRETER_PORT {
            return self.inside().dial(port).await;
        }
        let _alone = self.interpreter_start.lock().await;
        if let Ok(connection) = self.inside().dial(port).await {
            return Ok(connection);
        }
        timeout(TIMEOUT, self.start_interpreter()).await??;
        self.inside().dial(port).await
    }

    /// It writes to stdout once it listens.
    async fn start_interpreter(self: &Arc<Self>) -> io::Result<()> {
        let launch = Launch {
            program: format!("{HOME}/.local/bin/python"),
            args: vec![PATH.into(), INTERPRETER_PORT.to_string()],
            folder: "/".into(),
            ..Launch::default()
        };
        let mut complaint = String::new();
        if let Ok((running, mut received)) = self.launch(launch).await {
            self.processes.lock().remove(&running.pid);
            while let Some(output) = received.recv().await {
                match output {
                    Output::Stdout(_) => return Ok(()),
                    Output::Stderr(text) => complaint = String::from_utf8_lossy(&text).into_owned(),
                    _ => break,
                }
            }
        }
        let cause = complaint.trim().lines().last().unwrap_or("it has no Python environment");
        let message = format!(
            "this sandbox cannot run the code interpreter ({cause}). Use the template \
             code-interpreter-v1, or one with ipykernel."
        );
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }
}
