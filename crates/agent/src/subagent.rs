//! What a subagent's file says, and the tool that starts one.

use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub const TASK: &str = "task";

#[derive(Debug, Clone, Default)]
pub struct Subagent {
    pub name: String,
    pub description: String,
    pub instructions: String,
    /// `None` inherits, here and below.
    pub tools: Option<Vec<String>>,
    pub skills: Option<Vec<String>>,
    pub model: Option<String>,
    pub reasoning_effort: Option<String>,
    denied_tools: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
pub struct TaskRequest {
    /// One that a [skillpen] note has listed
    #[serde(alias = "subagent_type")]
    pub subagent: Option<String>,
    /// The whole task, and what to report. It sees nothing of this conversation
    pub prompt: String,
    /// To go on with an earlier task, in that task's context
    #[serde(alias = "resume")]
    pub task_id: Option<String>,
}

impl Subagent {
    pub const GENERAL: &str = "general-purpose";

    pub fn general() -> Self {
        Self {
            name: Self::GENERAL.into(),
            description: "Has your tools and skills. For a long search or a side task whose steps you need not see.".into(),
            ..Self::default()
        }
    }

    /// `fields` are those of its header.
    pub fn new(
        name: String,
        description: String,
        fields: &Map<String, Value>,
        body: String,
    ) -> Self {
        // People write `Tools`, `disallowedTools` and `disallowed-tools` alike.
        let field = |names: &[&str]| {
            let is_meant =
                |key: &str| names.contains(&&*key.to_lowercase().replace(['-', '_'], ""));
            fields
                .iter()
                .find(|(key, value)| is_meant(key) && !value.is_null())
                .map(|(_, value)| value)
        };
        let word = |names| {
            let word = field(names)?.as_str()?.trim();
            (!word.is_empty() && !word.eq_ignore_ascii_case("inherit")).then(|| word.to_owned())
        };
        let tools = field(&["tools", "allowedtools"]);
        // A table switches single tools off, and leaves the others on.
        let switched_off = tools.and_then(Value::as_object).into_iter().flatten();
        let switched_off =
            switched_off.filter(|(_, is_on)| **is_on != true).map(|(name, _)| name.clone());
        let denied = field(&["disallowedtools"]).map(words).unwrap_or_default();
        Self {
            name,
            description,
            instructions: body,
            tools: tools.filter(|tools| !tools.is_object()).map(words),
            skills: field(&["skills"]).map(words),
            model: word(&["model"]),
            reasoning_effort: word(&["reasoningeffort", "effort"]),
            denied_tools: denied.into_iter().chain(switched_off).collect(),
        }
    }

    /// The words of its header that stand for none of these. To deny what is absent is no mistake.
    pub fn unknown_tools(&self, present: &[&str]) -> Vec<&str> {
        let is_unknown = |written: &str, tools: &[&str]| {
            !tools.iter().any(|tool| names(written.split('(').next().unwrap_or_default(), tool))
        };
        let possible =
            [present, &["read", "write", "edit", "glob", "grep", "bash", "skill_save"]].concat();
        let denied = self
            .denied_tools
            .iter()
            .filter(|written| is_unknown(written, &possible) && !written.starts_with("mcp__"));
        self.tools
            .iter()
            .flatten()
            .filter(|written| is_unknown(written, present))
            .chain(denied)
            .map(String::as_str)
            .collect()
    }

    /// Whether it keeps one of its parent's tools. A rule on a tool's arguments, as in `Bash(git:*)`,
    /// cannot be enforced, so it allows nothing and denies the whole tool.
    pub fn keeps(&self, tool: &str) -> bool {
        let is_denied =
            |written: &String| names(written.split('(').next().unwrap_or_default(), tool);
        let is_for_skills =
            self.skills.as_ref().is_some_and(|skills| !skills.is_empty()) && names("skill", tool);
        let is_allowed = |tools: &Vec<String>| tools.iter().any(|written| names(written, tool));
        tool != TASK
            && !self.denied_tools.iter().any(is_denied)
            && (is_for_skills || self.tools.as_ref().is_none_or(is_allowed))
    }
}

/// Whether a word in a header stands for a tool: by its name, its set, its server, or a prefix.
fn names(written: &str, tool: &str) -> bool {
    let (written, tool) = (written.trim().to_lowercase(), tool.to_lowercase());
    match written.as_str() {
        "skill" | "skills" => tool.starts_with("skill") && tool != "skill_save",
        "files" => ["read", "write", "edit", "glob", "grep"].contains(&&*tool),
        "servers" => tool.starts_with("mcp__"),
        "shell" => tool == "bash",
        "multiedit" => tool == "edit",
        "ls" => tool == "glob",
        _ if let Some(prefix) = written.strip_suffix('*') => tool.starts_with(prefix),
        _ => tool == written || tool.starts_with(&format!("{written}__")) && written != "mcp",
    }
}

/// A list, or a line that commas or spaces divide outside round brackets. A list that was not
/// closed comes as a line.
fn words(value: &Value) -> Vec<String> {
    let mut depth = 0;
    let divides = |character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth <= 0 && (",[]\"'".contains(character) || character.is_whitespace())
    };
    match value {
        Value::Array(items) => items.iter().flat_map(words).collect(),
        Value::String(line) => {
            line.split(divides).filter(|word| !word.is_empty()).map(str::to_owned).collect()
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kept(header: Value) -> String {
        let all = ["read", "write", "bash", "skill_load", "mcp__db__get", "mcp__dbx__get", "task"];
        let subagent =
            Subagent::new("a".into(), "b".into(), header.as_object().unwrap(), String::new());
        all.into_iter().filter(|tool| subagent.keeps(tool)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn misspelt_tools_are_named() {
        let header = json!({ "tools": "Reed, Read", "disallowedTools": "Wrte, Bash(rm:*)" });
        let subagent =
            Subagent::new("a".into(), "b".into(), header.as_object().unwrap(), String::new());
        assert_eq!(subagent.unknown_tools(&["read"]), ["Reed", "Wrte"]);
    }

    #[test]
    fn a_header_only_ever_takes_tools_away() {
        assert_eq!(kept(json!({})), "read write bash skill_load mcp__db__get mcp__dbx__get");
        assert_eq!(kept(json!({ "tools": "Read, Task WebFetch,mcp__db" })), "read mcp__db__get");
        assert_eq!(kept(json!({ "Tools": ["files"], "skills": "pdf" })), "read write skill_load");
        assert_eq!(kept(json!({ "tools": "Bash(git log read:*)" })), "");
        assert_eq!(kept(json!({ "tools": [] })), "");
        assert_eq!(
            kept(json!({ "tools": "[Read, 'Write', Bash", "disallowedTools": "[Write" })),
            "read bash"
        );
        let denied = json!({ "tools": "*", "disallowedTools": "Bash(rm:*), mcp__*, Skill" });
        assert_eq!(kept(denied), "read write");
        let table =
            json!({ "tools": { "write": false, "bash": "no", "servers": false, "read": true } });
        assert_eq!(kept(table), "read skill_load");
    }
}
