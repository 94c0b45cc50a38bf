//! A tool's input schema, from the struct that its arguments are read into.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillpen_policy::{Error, ErrorKind};
use utoipa::PartialSchema;

/// The doc comments of the fields become their descriptions.
pub fn input_schema<T: PartialSchema>() -> Value {
    let mut schema = simplified(json!(T::schema()));
    schema.as_object_mut().map(|fields| fields.entry("required").or_insert(json!([])));
    schema
}

pub fn parse_arguments<T: DeserializeOwned>(tool: &str, text: &str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| {
        Error::caused(ErrorKind::InvalidRequest, error, "Follow the tool's input schema.")
            .context(format!("the arguments do not fit {tool}"))
    })
}

/// Models' APIs take only part of JSON Schema. A field that may be left out need not say that it may be null.
fn simplified(mut schema: Value) -> Value {
    // Of several forms, a model is told the first.
    if let Some(forms) = schema["oneOf"].as_array() {
        let mut first =
            forms.iter().find(|form| form["type"] != "null").cloned().unwrap_or_default();
        first["description"] =
            schema["description"].as_str().or(first["description"].as_str()).into();
        return simplified(first);
    }
    let Some(fields) = schema.as_object_mut() else { return schema };
    let is_object = fields.contains_key("properties");
    fields.retain(|key, value| match key.as_str() {
        "description" => !is_object && value.is_string(),
        key => ["type", "enum", "items", "properties", "required"].contains(&key),
    });
    if let Some(Value::Array(types)) = fields.get("type") {
        fields["type"] = types[0].clone();
    }
    for (key, inner) in fields {
        match (key.as_str(), inner) {
            ("properties", Value::Object(all)) => {
                all.values_mut().for_each(|it| *it = simplified(it.take()))
            }
            ("items", inner) => *inner = simplified(inner.take()),
            _ => {}
        }
    }
    schema
}
