//! Holds each REST answer that any test gets against the OpenAPI document.

use std::sync::LazyLock;

use serde_json::{Map, Value};

use crate::served::Answer;

static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| skillpen_server::openapi_document().parse().unwrap());

#[track_caller]
pub fn check(method: &str, path: &str, answer: &Answer) {
    let Some(responses) = responses_of(method, path.split('?').next().unwrap()) else { return };
    let route = format!("{method} {path} answered {}", answer.status);
    let response = match &responses[answer.status.to_string()] {
        Value::Null if answer.status >= 400 => &responses["default"],
        Value::Null => panic!("{route}, which is not documented"),
        response => response,
    };
    let kind = answer.headers.get("content-type").map_or("", |kind| kind.to_str().unwrap());
    let (kind, content) = (kind.split(';').next().unwrap(), &response["content"]);
    // A download has the type of its file, and a refusal that is not JSON is a proxy's or a page's.
    let is_free = content.get("application/octet-stream").is_some() || answer.status >= 400;
    match content.get(kind) {
        Some(body) if kind == "application/json" => {
            if let Err(problem) = fits(&answer.text.parse().unwrap(), &body["schema"]) {
                panic!("{route} with a body that is not as documented: {problem}");
            }
        }
        found => assert!(found.is_some() || is_free || kind.is_empty(), "{route} with {kind}"),
    }
}

fn responses_of(method: &str, path: &str) -> Option<&'static Value> {
    let matches = |pattern: &str| {
        let (wanted, given): (Vec<_>, Vec<_>) =
            (pattern.split('/').collect(), path.split('/').collect());
        (given.len() == wanted.len() || pattern.ends_with("{path}") && given.len() > wanted.len())
            && wanted
                .iter()
                .zip(given)
                .all(|(wanted, given)| wanted.starts_with('{') || *wanted == given)
    };
    let paths =
        DOCUMENT["paths"].as_object().unwrap().iter().filter(|(pattern, _)| matches(pattern));
    let (_, item) = paths.min_by_key(|(pattern, _)| pattern.matches('{').count())?;
    item.get(method.to_lowercase())?.get("responses")
}

/// Stricter than JSON Schema: an object that names its fields has no others.
fn fits(value: &Value, schema: &Value) -> Result<(), String> {
    let schema = &resolved(schema);
    if let Some(forms) = schema["oneOf"].as_array() {
        let problems: Vec<_> = forms.iter().filter_map(|form| fits(value, form).err()).collect();
        return if problems.len() < forms.len() { Ok(()) } else { Err(problems.join(", or ")) };
    }
    let types =
        schema["type"].as_array().cloned().unwrap_or(Vec::from_iter(schema.get("type").cloned()));
    let is_typed =
        types.is_empty() || types.iter().any(|name| has_type(value, name.as_str().unwrap()));
    if !is_typed || schema["enum"].as_array().is_some_and(|all| !all.contains(value)) {
        return Err(format!("{value} is not {schema}"));
    }
    value.as_array().into_iter().flatten().try_for_each(|item| fits(item, &schema["items"]))?;
    let Some(fields) = value.as_object() else { return Ok(()) };
    let mut required = schema["required"].as_array().into_iter().flatten();
    if let Some(name) = required.find(|name| !fields.contains_key(name.as_str().unwrap())) {
        return Err(format!("{name} is missing"));
    }
    let is_closed =
        schema["properties"].is_object() && schema.get("additionalProperties").is_none();
    fields.iter().try_for_each(|(name, field)| match schema["properties"].get(name) {
        None if is_closed => Err(format!("{name} is not named")),
        own => fits(field, own.unwrap_or(&schema["additionalProperties"]))
            .map_err(|it| format!("{name}: {it}")),
    })
}

/// With its reference followed, and the parts of a flattened struct joined.
fn resolved(schema: &Value) -> Value {
    if let Some(pointer) = schema["$ref"].as_str() {
        return resolved(DOCUMENT.pointer(&pointer[1..]).unwrap());
    }
    let Some(parts) = schema["allOf"].as_array() else { return schema.clone() };
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for part in parts.iter().map(resolved) {
        properties.extend(part["properties"].as_object().cloned().unwrap_or_default());
        required.extend(part["required"].as_array().cloned().unwrap_or_default());
    }
    serde_json::json!({ "type": "object", "properties": properties, "required": required })
}

fn has_type(value: &Value, name: &str) -> bool {
    match value {
        Value::Null => name == "null",
        Value::Bool(_) => name == "boolean",
        Value::Number(number) => name == "number" || name == "integer" && !number.is_f64(),
        Value::String(_) => name == "string",
        Value::Array(_) => name == "array",
        Value::Object(_) => name == "object",
    }
}

#[test]
fn a_body_fits_only_with_the_documented_fields_and_types() {
    let health = serde_json::json!({ "$ref": "#/components/schemas/Health" });
    let check = |body: &str| fits(&body.parse().unwrap(), &health).is_ok();
    assert!(check(r#"{"status": "ok"}"#));
    assert!(!check(r#"{"status": 1}"#));
    assert!(!check(r#"{"status": "ok", "more": 1}"#));
    assert!(!check("{}"));
}

#[test]
fn no_route_answers_with_an_undescribed_object() {
    for (path, item) in DOCUMENT["paths"].as_object().unwrap() {
        let operations = item.as_object().unwrap().values();
        for response in operations.flat_map(|it| it["responses"].as_object().unwrap().values()) {
            let Some(body) = response["content"].get("application/json") else { continue };
            let forms =
                body["schema"]["oneOf"].as_array().cloned().unwrap_or(vec![body["schema"].clone()]);
            assert!(
                forms.iter().all(|form| resolved(form)["properties"].is_object()),
                "{path}: {body}"
            );
        }
    }
}

#[test]
fn no_part_of_a_joined_schema_refuses_the_fields_of_the_others() {
    for (name, schema) in DOCUMENT["components"]["schemas"].as_object().unwrap() {
        for part in schema["allOf"].as_array().into_iter().flatten() {
            assert_ne!(resolved(part)["additionalProperties"], false, "{name}");
        }
    }
    let put = &DOCUMENT["paths"]["/api/v1/skills/{skill}/grant"]["put"];
    let body = &put["requestBody"]["content"]["application/json"]["schema"];
    assert_eq!(fits(&serde_json::json!({ "network": "none", "version": 3 }), body), Ok(()));
}
