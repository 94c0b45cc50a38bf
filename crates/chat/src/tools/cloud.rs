//! The `cloud-skills` set, for clients that were written against that API.

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use skillpen_policy::Error;
use skillpen_runner::{Execution, Status};
use skillpen_runs::ExecutionRequest;
use utoipa::ToSchema;

use super::disclosure::Search;
use super::{Tool, ToolCall, ToolResult, Tools, authoring};

const USUAL_SECONDS: f64 = 30.0;
const MOST_SECONDS: f64 = 60.0;

#[derive(Deserialize, ToSchema)]
struct Execute {
    /// The script's path in the skill
    script_path: String,
    /// The skill's name. Give this or skill_id
    slug: Option<String>,
    /// The skill's id
    skill_id: Option<String>,
    /// A revision to pin
    #[serde(default, deserialize_with = "skillpen_catalogue::deserialize_revision")]
    revision_id: Option<String>,
    /// Sent to the script as JSON on stdin
    #[schema(value_type = Option<Object>)]
    input_args: Option<Box<RawValue>>,
    /// 30 by default, and from 1 to 60
    timeout_seconds: Option<f64>,
}

#[derive(Serialize)]
struct Envelope<'a> {
    kind: &'static str,
    data: &'a Execution,
}

pub(super) fn tools() -> [Tool; 3] {
    let executes = "Runs a script of a stored skill in a sandbox.";
    let recalls = "Finds stored skills, each with its scripts and the revision to pin.";
    [
        Tool::new::<Execute>("execute_cloud_skill", executes),
        Tool::new::<Search>("recall_cloud_skill", recalls).read_only(),
        authoring::save_tool("save_cloud_skill"),
    ]
}

impl Tools {
    pub(super) async fn execute_cloud_skill(
        &self,
        call: ToolCall<'_>,
    ) -> Result<ToolResult, Error> {
        let Execute { script_path, slug, skill_id, revision_id, input_args, timeout_seconds } =
            call.parse()?;
        let name = [skill_id, slug].into_iter().flatten().find(|name| !name.is_empty());
        let name = name.ok_or_else(|| {
            Error::invalid("the call must say which skill to run", "Send slug or skill_id.")
        })?;
        let skill = self.open_for_model(&name, revision_id.as_deref()).await?;
        let allowed = skill.grant.timeout().unwrap_or(self.policy.limits().timeout).as_secs_f64();
        let request = ExecutionRequest {
            skill: Some(name),
            session: self.session.clone(),
            script: script_path,
            revision: revision_id,
            stdin: Some(input_args.map_or("{}".into(), |json| json.get().to_owned())),
            timeout_seconds: Some(
                timeout_seconds.unwrap_or(USUAL_SECONDS).clamp(1.0, MOST_SECONDS).min(allowed),
            ),
            ..ExecutionRequest::default()
        };
        let execution = self.execute(request, call).await?;
        Ok(ToolResult {
            is_error: execution.status != Status::Succeeded,
            ..ToolResult::json(&Envelope { kind: "execution", data: &execution })
        })
    }

    pub(super) async fn recall_cloud_skill(&self, search: Search) -> Result<ToolResult, Error> {
        let mut skills = Vec::new();
        for info in self.found(search).await? {
            let skill = self.open_for_model(&info.skill_id, None).await?;
            let mut entry = json!(info);
            entry["slug"] = json!(info.name);
            entry["scripts"] =
                skill.package().scripts().take(100).map(|script| script.path.to_string()).collect();
            skills.push(entry);
        }
        Ok(ToolResult::json(&json!({ "skills": skills })))
    }
}
