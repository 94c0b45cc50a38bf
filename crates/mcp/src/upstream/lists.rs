//! Reads a server's lists whole.

use serde_json::json;

use super::{Fault, Upstream};
use crate::http::headers::wrapped;
use crate::mirrored::Mirrored;
use crate::{Object, RpcError};

const MOST_PAGES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn of_method(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|list| list.method() == method)
    }

    pub fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// Of the items in a result.
    pub fn key(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    pub fn capability(self) -> &'static str {
        ["tools", "prompts", "resources", "resources"][self as usize]
    }
}

impl Upstream {
    /// All pages together may be as large as one message.
    pub async fn list(&self, list: List) -> Result<Vec<Object>, Fault> {
        let (mut items, mut params, mut bytes) = (Vec::new(), json!({}), 0);
        // Some servers have tools and forget to say so.
        if list != List::Tools && self.introduction.capabilities[list.capability()].is_null() {
            return Ok(items);
        }
        for _ in 0..MOST_PAGES {
            let page = match self.request(list.method(), &params).await {
                Err(Fault::Rpc(RpcError { code: RpcError::NO_METHOD, .. })) => return Ok(items),
                page => page?,
            };
            bytes += page.get().len();
            if bytes > self.multiplexer.message_bytes {
                return Err(Fault::TooLarge(self.multiplexer.message_bytes));
            }
            let page = Object::parse(&page).unwrap_or_default();
            let found: Vec<crate::Raw> = page.get(list.key()).unwrap_or_default();
            items.extend(found.iter().filter_map(|item| Object::parse(item)));
            match page.get::<String>("nextCursor").filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params["cursor"] = cursor.into(),
                None => {
                    if list == List::Tools {
                        *self.mirrored.lock() = items.iter().filter_map(mirrored_by).collect();
                    }
                    return Ok(items);
                }
            }
        }
        Err(Fault::Other(format!("has more than {MOST_PAGES} pages of {}", list.key())))
    }

    pub(super) fn mirrored_headers(&self, params: &Object) -> Vec<(String, String)> {
        let tools = self.mirrored.lock();
        let mirrored = params.get::<String>("name").and_then(|name| tools.get(&name));
        let header = |mirrored: &Mirrored| {
            Some((mirrored.header.clone(), wrapped(&mirrored.value(params)?)))
        };
        mirrored.into_iter().flatten().filter_map(header).collect()
    }
}

fn mirrored_by(tool: &Object) -> Option<(String, Vec<Mirrored>)> {
    Some((tool.get("name")?, Mirrored::all_of(tool))).filter(|(_, marked)| !marked.is_empty())
}
