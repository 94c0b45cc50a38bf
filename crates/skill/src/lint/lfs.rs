//! Files that Git LFS has left in the place of their content.

use crate::{File, Finding, format_size};

/// What stands for a file in a repository that keeps the content elsewhere.
#[derive(Debug, Clone, PartialEq)]
pub struct LfsPointer {
    /// The content's SHA-256, in hex.
    pub oid: String,
    pub size: u64,
}

impl LfsPointer {
    pub const MOST_BYTES: u64 = 1024;

    pub fn parse(content: &[u8]) -> Option<Self> {
        let rest = content.strip_prefix(b"version https://git-lfs.github.com/spec/v1")?;
        let text =
            str::from_utf8(rest).ok().filter(|_| content.len() as u64 <= Self::MOST_BYTES)?;
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key));
        let oid =
            value("oid sha256:").filter(|oid| hex::decode(oid).is_ok_and(|oid| oid.len() == 32))?;
        Some(Self { oid: oid.to_ascii_lowercase(), size: value("size ")?.parse().ok()? })
    }
}

pub(super) fn find(file: &File) -> Option<Finding> {
    let size = format_size(LfsPointer::parse(&file.content)?.size);
    let message =
        format!("this is a Git LFS pointer, and the {size} that it stands for are missing");
    let fix = "Run `git lfs pull` in the checkout, or add the skill by its repository's URL.";
    Some(Finding::warning("lfs-pointer", message, fix).at_line(1))
}
