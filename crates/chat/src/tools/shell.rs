//! `bash`, the one tool by which a model supplies code. It is off unless `access.shell` names a role.

use serde::Deserialize;
use serde_json::value::to_raw_value;
use skillpen_policy::Error;
use skillpen_runs::ExecutionRequest;
use utoipa::ToSchema;

use super::{Tool, ToolCall, ToolResult, Tools};

#[derive(Deserialize, ToSchema)]
struct Bash {
    command: String,
    /// Run it in this skill's sandbox, with its modules, packages and grant
    skill: Option<String>,
    stdin: Option<String>,
    timeout_seconds: Option<f64>,
    /// A name for a separate workspace. Leave it out for the usual one
    session: Option<String>,
}

pub(super) fn tool() -> Tool {
    let description = "Runs a bash command in a sandbox. Each starts in /workspace, with fresh variables. Files stay, and so does a process put in the background with &.";
    Tool::new::<Bash>("bash", description)
}

impl Tools {
    pub(super) async fn bash(&self, call: ToolCall<'_>) -> Result<ToolResult, Error> {
        let Bash { command, skill, stdin, timeout_seconds, session } = call.parse()?;
        let request = ExecutionRequest {
            skill: skill.filter(|name| !name.is_empty()),
            args: Some(vec![to_raw_value(&command).map_err(Error::internal)?]),
            stdin,
            timeout_seconds,
            session: Some(self.session_name(session)),
            are_args_literal: true,
            is_shell: true,
            ..ExecutionRequest::default()
        };
        self.execute_and_report(request, call).await
    }
}
