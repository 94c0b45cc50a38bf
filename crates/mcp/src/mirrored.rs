//! The arguments that a tool's schema marks with `x-mcp-header`. A modern HTTP request repeats them
//! in headers.

use std::sync::Arc;

use serde_json::Value;

use crate::Object;

const MARK: &str = "x-mcp-header";
/// For one tool. HTTP servers take about a hundred headers.
const MOST: usize = 64;

pub(crate) struct Mirrored {
    pub header: String,
    /// Shared, since a server could put many marks below one long name.
    path: Vec<Arc<str>>,
}

impl Mirrored {
    pub fn all_of(tool: &Object) -> Vec<Self> {
        let has_any = tool.raw("inputSchema").is_some_and(|schema| schema.get().contains(MARK));
        let schema = has_any.then(|| tool.get("inputSchema")).flatten();
        let mut marked = Vec::new();
        find_marks(&schema.unwrap_or_default(), &mut Vec::new(), &mut marked);
        marked
    }

    /// In the parameters of a call.
    pub fn value(&self, params: &Object) -> Option<String> {
        let (last, above) = self.path.split_last()?;
        let arguments: Object = params.get("arguments")?;
        let holder = above.iter().try_fold(arguments, |holder, key| holder.get(key))?;
        let written = holder.raw(last)?.get();
        (written != "null").then(|| holder.get(last).unwrap_or_else(|| written.to_owned()))
    }
}

fn find_marks(schema: &Value, path: &mut Vec<Arc<str>>, marked: &mut Vec<Mirrored>) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        path.push(name.as_str().into());
        find_marks(property, path, marked);
        if let Some(name) = property[MARK].as_str().filter(|_| marked.len() < MOST) {
            let header = format!("mcp-param-{}", name.to_lowercase());
            marked.push(Mirrored { header, path: path.clone() });
        }
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, json};

    use super::*;

    #[test]
    fn a_schema_cannot_multiply_a_name_by_its_marks() {
        let marks: Map<_, _> = (0..1000).map(|n| (n.to_string(), json!({ MARK: "M" }))).collect();
        let (mut tool, mut params) = (Object::default(), Object::default());
        tool.set("inputSchema", &json!({ "properties": { "long": { "properties": marks } } }));
        params.set("arguments", &json!({ "long": { "0": "first" } }));
        let marked = Mirrored::all_of(&tool);
        assert_eq!(marked.len(), MOST);
        assert!(Arc::ptr_eq(&marked[0].path[0], &marked[1].path[0]));
        assert_eq!(marked[0].value(&params).as_deref(), Some("first"));
    }
}
