//! The tools that a header declares under `tools:`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use skillpen_skill::{Finding, Package};

const ENTRIES: [&str; 3] = ["scripts/main.py", "main.py", "scripts/mcp_client.py"];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeclaredTool {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
}

impl DeclaredTool {
    /// Of all skills together, since every tool costs the model's attention.
    pub const MOST: usize = 40;
}

pub fn entry_script(package: &Package) -> Option<&'static str> {
    ENTRIES.into_iter().find(|path| package.files.contains_key(*path))
}

/// The tools that can be offered, and why any other cannot.
pub(crate) fn declared_tools(package: &Package) -> (Vec<DeclaredTool>, Vec<Finding>) {
    // A list of bare names is another client's way to write `allowed-tools`.
    let listed = package.header.fields.get("tools").and_then(Value::as_array).into_iter().flatten();
    let (mut tools, mut problems) = (Vec::<DeclaredTool>::new(), Vec::new());
    for fields in listed.filter_map(Value::as_object) {
        match tool(fields) {
            Some(tool) if tools.iter().all(|other| other.name != tool.name) => tools.push(tool),
            Some(tool) => {
                problems.push((format!("the tool `{}` is declared twice", tool.name), "Keep one."))
            }
            None => problems.push((
                "a tool has no name, so it is not offered".to_owned(),
                "Give each a name, a description and parameters.",
            )),
        }
    }
    if !tools.is_empty() && entry_script(package).is_none() {
        problems.push((
            "the declared tools are not offered, since no script serves them".to_owned(),
            "Add scripts/main.py, main.py or scripts/mcp_client.py.",
        ));
        tools.clear();
    }
    if tools.len() > DeclaredTool::MOST {
        problems.push((
            format!("only the first {} tools are offered", DeclaredTool::MOST),
            "Declare fewer.",
        ));
        tools.truncate(DeclaredTool::MOST);
    }
    let findings = problems.into_iter().map(|(message, fix)| {
        Finding::warning("declared-tools", message, fix)
            .in_file(&package.skill_file)
            .at_line(package.header.line_of("tools"))
    });
    (tools, findings.collect())
}

fn tool(fields: &Map<String, Value>) -> Option<DeclaredTool> {
    let name = fields.get("name")?.as_str().map(str::trim).filter(|name| !name.is_empty())?;
    let description = fields.get("description").and_then(Value::as_str).unwrap_or(name);
    let written =
        ["input_schema", "inputSchema", "parameters"].iter().find_map(|key| fields.get(*key));
    Some(DeclaredTool {
        name: name.to_owned(),
        description: description.trim().to_owned(),
        input_schema: schema(written),
    })
}

/// People write a JSON Schema, a map from names to types, or a list of parameters.
fn schema(written: Option<&Value>) -> Value {
    let parameters: Vec<(&str, &Value)> = match written {
        Some(Value::Object(fields))
            if fields.get("type") == Some(&json!("object"))
                || fields.get("properties").is_some_and(Value::is_object) =>
        {
            let mut schema = fields.clone();
            schema.insert("type".into(), json!("object"));
            return schema.into();
        }
        Some(Value::Object(fields)) => {
            fields.iter().map(|(name, about)| (name.as_str(), about)).collect()
        }
        Some(Value::Array(items)) => items
            .iter()
            .filter_map(|item| Some((item.as_str().or(item["name"].as_str())?, item)))
            .collect(),
        _ => Vec::new(),
    };
    let required = parameters.iter().filter(|(_, about)| about["required"] == true);
    let required: Vec<_> = required.map(|(name, _)| name).collect();
    let properties: Map<_, _> =
        parameters.iter().map(|(name, about)| ((*name).to_owned(), property(about))).collect();
    json!({ "type": "object", "properties": properties, "required": required })
}

/// One type that a model's API does not know would have it refuse every tool.
fn property(about: &Value) -> Value {
    let mut property = about.as_object().cloned().unwrap_or_default();
    property.retain(|key, value| key != "name" && !(key == "required" && value.is_boolean()));
    let written = about.as_str().or(about["type"].as_str()).unwrap_or_default().to_lowercase();
    let known = match written.as_str() {
        "string" | "str" | "text" => "string",
        "integer" | "int" => "integer",
        "number" | "float" => "number",
        "boolean" | "bool" => "boolean",
        "array" | "list" => "array",
        "object" | "dict" => "object",
        _ => "",
    };
    property.shift_remove("type");
    if !known.is_empty() {
        property.insert("type".into(), json!(known));
    }
    if known == "array" {
        property.entry("items").or_insert(json!({}));
    }
    property.into()
}
