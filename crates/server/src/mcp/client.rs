//! What is particular to the client at the other end: whether it is a coding agent, and its project.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use skillpen_chat::tools::Tools;
use skillpen_mcp::{Call, Client, Era, Raw, raw};
use skillpen_policy::name_for;
use skillpen_runs::{HostFiles, WorkspaceChoice};

/// What the coding agents call themselves. A model reads all that they are given.
const CODING_AGENTS: [&str; 7] = [
    "claude-code",
    "codex-mcp-client",
    "gemini-cli-mcp-client",
    "copilot-cli",
    "opencode",
    "pi",
    "cursor-vscode",
];
/// Claude Code cuts a server's instructions, and each tool's description, at 2,048 characters. This
/// leaves room for the words around a list of skills.
pub(super) const LIST_BYTES: usize = 1700;
const ROOTS_TIMEOUT: Duration = Duration::from_secs(10);
const QUESTION: &str = "roots";

pub(super) fn is_coding_agent(client: &Client) -> bool {
    CODING_AGENTS.iter().any(|name| client.info["name"] == *name)
}

pub(super) fn cuts_descriptions(client: &Client) -> bool {
    client.info["name"] == "claude-code"
}

/// The client that started this process.
pub(super) struct LocalClient {
    /// Where it did so.
    folder: PathBuf,
    /// `None` until it has been asked.
    roots: Mutex<Option<Vec<PathBuf>>>,
}

impl LocalClient {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, roots: Mutex::default() }
    }

    pub fn forget_roots(&self) {
        self.roots.lock().take();
    }

    /// The tools as they work in its project. An error is the result that asks a modern client for its roots.
    pub async fn tools(&self, tools: &Tools, call: &Call) -> Result<Tools, Raw> {
        let mut roots = self.roots(call).await?;
        roots.sort_by_key(|root| !self.folder.starts_with(root));
        let usable =
            |root: &PathBuf| skillpen_runs::workspace_at(&tools.policy.settings, root).ok();
        let project =
            roots.iter().find_map(usable).or_else(|| tools.runs.projects.work_tree(&self.folder));
        // An agent is started in the folder that it works on, whereas a desktop app is started anywhere.
        let own = project.as_ref().or(is_coding_agent(&call.client).then_some(&self.folder));
        let default_session = own.map_or(tools.default_session.clone(), |folder| {
            name_for("project", &[&folder.to_string_lossy()])[..20].replace(' ', "-")
        });
        let project = project.map(|project| HostFiles {
            current_folder: if self.folder.starts_with(&project) { &self.folder } else { &project }
                .clone(),
            workspace: WorkspaceChoice::Agent(project),
            ..HostFiles::default()
        });
        let mut tools = tools.clone();
        (tools.project, tools.default_session) = (project, default_session);
        Ok(tools)
    }

    async fn roots(&self, call: &Call) -> Result<Vec<PathBuf>, Raw> {
        if let Some(known) = self.roots.lock().clone() {
            return Ok(known);
        }
        let answer: Value = match (call.client.era, call.params.get::<Value>("inputResponses")) {
            _ if call.client.lacks("roots/list", &call.params).is_some() => return Ok(Vec::new()),
            (Era::Modern, Some(answers)) => answers[QUESTION].clone(),
            (Era::Modern, None) => {
                let requests = json!({ QUESTION: { "method": "roots/list" } });
                return Err(raw(
                    &json!({ "resultType": "input_required", "inputRequests": requests }),
                ));
            }
            (Era::Legacy, _) => {
                let answer =
                    tokio::time::timeout(ROOTS_TIMEOUT, call.peer.ask("roots/list", &json!({})))
                        .await;
                let answer = answer.ok().and_then(Result::ok);
                answer.and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default()
            }
        };
        let folder =
            |root: &Value| url::Url::parse(root["uri"].as_str()?).ok()?.to_file_path().ok();
        let roots: Vec<_> =
            answer["roots"].as_array().into_iter().flatten().filter_map(folder).collect();
        Ok(self.roots.lock().insert(roots).clone())
    }
}
