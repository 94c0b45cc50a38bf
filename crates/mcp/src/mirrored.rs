//! The arguments that a tool's schema marks with `x-mcp-header`. A modern HTTP request repeats them
//! in headers.

use serde_json::Value;

use crate::Object;

const MARK: &str = "x-mcp-header";

pub(crate) struct Mirrored {
    pub header: String,
    path: Vec<String>,
}

impl Mirrored {
    pub fn all_of(tool: &Object) -> Vec<Self> {
        let has_any = tool.raw("inputSchema").is_some_and(|schema| schema.get().contains(MARK));
        let schema = has_any.then(|| tool.get("inputSchema")).flatten();
        schema.map(|schema| marked_in(&schema, &[])).unwrap_or_default()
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

fn marked_in(schema: &Value, above: &[String]) -> Vec<Mirrored> {
    let mut marked = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = [above, std::slice::from_ref(name)].concat();
        marked.extend(marked_in(property, &path));
        let header =
            property[MARK].as_str().map(|name| format!("mcp-param-{}", name.to_lowercase()));
        marked.extend(header.map(|header| Mirrored { header, path }));
    }
    marked
}
