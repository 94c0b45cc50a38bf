//! New files in a sandbox's temporary folder, of which few are meant to be kept.

use std::path::{Path, PathBuf};

use skillpen_sandbox::{Kind, Sandbox, SandboxError};

use crate::copy::{below, node_of};
use crate::draft::{Basis, Draft, Edit, fetch};
use crate::node::Node;

const MOST_LISTED: usize = 20_000;

/// A regular file that no link leads to.
pub struct TemporaryFile {
    /// Inside the sandbox.
    pub path: PathBuf,
    node: Node,
}

impl TemporaryFile {
    pub async fn all_in(sandbox: &dyn Sandbox, folder: &str) -> Result<Vec<Self>, SandboxError> {
        let entries = sandbox.list(folder, MOST_LISTED).await?.entries.into_iter();
        let files =
            entries.take(MOST_LISTED).filter(|listed| matches!(listed.kind, Kind::File { .. }));
        let parsed = files.filter_map(|listed| {
            Some(Self { path: below(folder.as_ref(), &listed.path)?, node: node_of(listed) })
        });
        Ok(parsed.collect())
    }

    /// Adds it to a draft, as a new file at this path of the host.
    pub async fn take(self, sandbox: &dyn Sandbox, path: &Path, draft: &mut Draft) {
        if draft.admit(&self.path, self.node.size().unwrap_or(0)) {
            match fetch(&draft.content, sandbox, &self.path, self.node).await {
                Ok(node) => {
                    let edit = Edit { after: Some(node), basis: Basis::Copy(None) };
                    draft.edits.insert(path.to_owned(), edit);
                }
                Err(error) => draft.gaps.push(error.to_string()),
            }
        }
    }
}
