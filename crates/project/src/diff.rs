//! A change as a unified diff.

use std::io::Read;
use std::time::Duration;

use crate::history::History;
use crate::host::Host;
use crate::node::Node;
use crate::record::Change;

const LARGEST_TEXT: u64 = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(2);

impl History {
    /// `name` is the path as the reader knows it. It is empty for a folder.
    pub fn diff(&self, id: &str, change: &Change, name: &str) -> String {
        let text = |node: &Option<Node>| match node {
            Some(Node::Link { target }) => Some(format!("link to {}\n", target.display())),
            Some(file @ Node::File { sha256: Some(_), .. }) => {
                as_text(self.content(id).read(file, LARGEST_TEXT)?)
            }
            // The original of a held change is still in its place.
            Some(Node::File { size: ..=LARGEST_TEXT, .. }) => {
                let (file, mut bytes) = (Host::default().open(&change.path).ok()?, Vec::new());
                file.take(LARGEST_TEXT).read_to_end(&mut bytes).ok()?;
                as_text(bytes)
            }
            Some(Node::File { .. } | Node::Special) => None,
            Some(Node::Folder { .. }) | None => Some(String::new()),
        };
        let modes = [&change.before, &change.after].map(|node| node.as_ref().and_then(Node::mode));
        let mode = match modes {
            [Some(old), Some(new)] if old != new => {
                format!("The mode of {name} goes from {old:o} to {new:o}\n")
            }
            _ => String::new(),
        };
        let Some((old, new)) = text(&change.before).zip(text(&change.after)) else {
            return format!("{mode}{name} is binary or too large to show\n");
        };
        let label = |side, node: &Option<Node>| {
            node.as_ref().map_or("/dev/null".into(), |_| format!("{side}/{name}"))
        };
        let diff = similar::TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
        let (old_name, new_name) = (label("a", &change.before), label("b", &change.after));
        format!("{mode}{}", diff.unified_diff().header(&old_name, &new_name))
    }
}

/// A stray byte must not hide a script's text from its reviewer.
fn as_text(bytes: Vec<u8>) -> Option<String> {
    let start = &bytes[..bytes.len().min(64)];
    let is_binary = bytes.contains(&0) && (start.contains(&0) || str::from_utf8(&bytes).is_err());
    (!is_binary).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
