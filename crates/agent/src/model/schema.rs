//! Makes a stranger's schema one that providers take. One that they refuse would fail every request.

use serde_json::{Map, Value, json};

use crate::ToolSpec;

impl ToolSpec {
    /// Both APIs want an object at the top, with no alternatives there. Those go into the description.
    pub fn new(name: String, mut description: String, schema: Value) -> Self {
        let Value::Object(mut schema) = schema else {
            return Self::new(name, description, json!({}));
        };
        let mut properties =
            schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        for key in ["anyOf", "oneOf", "allOf", "not", "enum"] {
            let Some(rule) = schema.shift_remove(key) else { continue };
            let branches = rule.as_array().into_iter().flatten();
            for (name, property) in
                branches.filter_map(|branch| branch["properties"].as_object()).flat_map(Map::iter)
            {
                properties.entry(name).or_insert_with(|| property.clone());
            }
            description += &format!("\nThe arguments must also match: {}", json!({ key: rule }));
        }
        if schema.get("required").is_some_and(|required| !required.is_array()) {
            schema.shift_remove("required");
        }
        schema.insert("type".into(), "object".into());
        schema.insert("properties".into(), properties.into());
        Self { name, description, input_schema: schema.into(), is_ordered: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_of_a_schema_becomes_a_plain_object() {
        let tool = |schema| ToolSpec::new("t".into(), "Does.".into(), schema);
        assert_eq!(tool(Value::Null).input_schema, json!({ "type": "object", "properties": {} }));
        let either = tool(
            json!({ "oneOf": [{ "properties": { "a": {} } }, { "required": ["b"] }], "required": null }),
        );
        assert_eq!(either.input_schema, json!({ "type": "object", "properties": { "a": {} } }));
        assert!(either.description.contains(r#"{"required":["b"]}"#));
    }
}
