//! A change to a file, as every interface tells of it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FileReport {
    /// In the workspace. A file elsewhere on the host has its absolute path.
    pub path: String,
    pub change: FileChange,
    pub size: Option<u64>,
    /// Null for a change that is held.
    pub sha256: Option<String>,
    /// From the command line: relative to the current folder, where it lies in the workspace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub host_path: String,
    #[serde(default)]
    pub kind: FileKind,
    #[serde(default)]
    pub state: FileState,
    /// Why it is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileChange {
    Created,
    Modified,
    Deleted,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    #[default]
    File,
    /// One that is empty, or whose mode has changed.
    Folder,
    Link,
    /// A ref, a log or the index of a git repository.
    Git,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileState {
    #[default]
    Applied,
    Held,
    Undone,
}

impl FileReport {
    /// A change to a file in a workspace that skillpen stores.
    pub fn stored(
        path: String,
        change: FileChange,
        size: Option<u64>,
        sha256: Option<String>,
    ) -> Self {
        let (kind, state) = Default::default();
        Self { path, change, size, sha256, host_path: String::new(), kind, state, reason: None }
    }
}

impl std::fmt::Display for FileChange {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl FileReport {
    /// As the user would type it.
    pub fn name(&self) -> String {
        let path = if self.host_path.is_empty() { &self.path } else { &self.host_path };
        format!("{path}{}", if self.kind == FileKind::Folder { "/" } else { "" })
    }

    /// Such as "created a, b and 9 more; deleted c".
    pub fn summary<'a>(files: impl Iterator<Item = &'a Self> + Clone) -> Option<String> {
        const MOST_NAMED: usize = 4;
        let mut parts = Vec::new();
        for change in [FileChange::Created, FileChange::Modified, FileChange::Deleted] {
            let mut files =
                files.clone().filter(|it| it.change == change && it.kind != FileKind::Git);
            let names: Vec<_> = files.by_ref().take(MOST_NAMED).map(Self::name).collect();
            match files.count() {
                _ if names.is_empty() => {}
                0 => parts.push(format!("{change} {}", names.join(", "))),
                more => parts.push(format!("{change} {} and {more} more", names.join(", "))),
            }
        }
        if files.clone().any(|file| file.kind == FileKind::Git) {
            parts.push("changed git's history or index".to_owned());
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}
