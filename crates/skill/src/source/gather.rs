//! Collects the files of one skill: first their names and claimed sizes, and only then the bytes.

use std::collections::BTreeMap;
use std::io;

use super::linked::Linked;
use super::tree::{Destination, FileInfo, Node, Tree, follow, is_virtual_environment};
use crate::limits::{PackageLimits, format_size, past_limit};
use crate::package::{File, skill_file};
use crate::path::join;
use crate::text::excerpt;
use crate::{Finding, PackagePath, Refusal};

pub(super) fn gather(
    tree: &dyn Tree,
    folder: &str,
    limits: PackageLimits,
    linked: &Linked,
) -> Result<(BTreeMap<PackagePath, File>, Vec<Finding>), Refusal> {
    let mut walk = Walk {
        tree,
        top: folder,
        limits,
        linked,
        found: Vec::new(),
        findings: Vec::new(),
        open: Vec::new(),
        bytes: 0,
        visits: 0,
    };
    walk.folder(folder, "")?;
    let read = |(path, source, info): (PackagePath, String, FileInfo)| {
        // The extra byte tells an exact fit from an overrun.
        let content =
            tree.read(&source, info.size + 1).map_err(|error| unreadable(path.as_str(), &error))?;
        if content.len() as u64 > info.size {
            let message = format!("`{path}` is larger than the size given for it");
            return Err(Refusal::new(
                message,
                "Zip the folder again, or wait until the file is written.",
            ));
        }
        Ok((path, File { content: content.into(), executable: info.executable }))
    };
    Ok((walk.found.into_iter().map(read).collect::<Result<_, _>>()?, walk.findings))
}

pub(super) fn unreadable(path: &str, error: &io::Error) -> Refusal {
    let path = if path.is_empty() { "." } else { path };
    Refusal::new(
        format!("`{path}` cannot be read: {error}"),
        "Make it readable, or get a fresh copy.",
    )
}

struct Walk<'a> {
    tree: &'a dyn Tree,
    top: &'a str,
    limits: PackageLimits,
    linked: &'a Linked,
    /// Each file's path in the package and in the source.
    found: Vec<(PackagePath, String, FileInfo)>,
    findings: Vec<Finding>,
    /// The source folders being walked, outermost first.
    open: Vec<String>,
    bytes: u64,
    visits: usize,
}

impl Walk<'_> {
    fn folder(&mut self, source: &str, path: &str) -> Result<(), Refusal> {
        let entries = self.tree.list(source).map_err(|error| unreadable(path, &error))?;
        if !path.is_empty() && is_virtual_environment(&entries) {
            let message =
                "this virtual environment was left out, since it works only where it was made";
            self.findings.push(
                Finding::note("file-skipped", message, "Declare the packages instead.")
                    .in_file(path),
            );
            return Ok(());
        }
        let main_file = skill_file(entries.iter().map(|(name, _)| name.as_str()))
            .filter(|_| path.is_empty())
            .map(str::to_owned);
        self.open.push(source.to_owned());
        for (name, node) in entries {
            let needed = main_file.as_ref() == Some(&name);
            self.entry(join(source, &name), &join(path, &name), node, needed)?;
        }
        self.open.pop();
        Ok(())
    }

    fn entry(
        &mut self,
        source: String,
        path: &str,
        node: Node,
        needed: bool,
    ) -> Result<(), Refusal> {
        // Links can multiply folders without adding a file.
        self.visits += 1;
        if self.visits > self.limits.files.saturating_mul(4) {
            return Err(self.too_many_files());
        }
        self.count_if_linked(&source, path, 1, 0)?;
        match (node, PackagePath::parse(path)) {
            (Node::Forbidden(refusal), _) => return Err(refusal),
            _ if self.open.len() > self.limits.depth => {
                let message =
                    format!("`{}` lies deeper than {} levels", excerpt(path), self.limits.depth);
                return Err(past_limit(message, "skill_depth"));
            }
            (Node::Unusable(reason), _) => self.skip(path, reason, "Remove or rename it."),
            (_, None) => self.skip(
                path,
                "its name is too long, or has a backslash or a control character",
                "Rename it.",
            ),
            (Node::Folder, _) => self.folder(&source, path)?,
            (Node::File, Some(path)) => self.file(source, path)?,
            (Node::Link(target), _) => self.link(&source, path, &excerpt(&target), needed)?,
        }
        Ok(())
    }

    fn file(&mut self, source: String, path: PackagePath) -> Result<(), Refusal> {
        let info = self.tree.info(&source).map_err(|error| unreadable(path.as_str(), &error))?;
        self.bytes = self.bytes.saturating_add(info.size);
        if self.found.len() == self.limits.files {
            return Err(self.too_many_files());
        }
        if info.size > self.limits.file_bytes {
            let (size, limit) = (format_size(info.size), format_size(self.limits.file_bytes));
            return Err(past_limit(
                format!("`{path}` is {size}, past the limit of {limit} for a file"),
                "skill_file_size",
            ));
        }
        if self.bytes > self.limits.total_bytes {
            let message = format!(
                "the skill is past the limit of {} in all",
                format_size(self.limits.total_bytes)
            );
            return Err(past_limit(message, "skill_size"));
        }
        self.count_if_linked(&source, path.as_str(), 0, info.size)?;
        self.found.push((path, source, info));
        Ok(())
    }

    fn count_if_linked(
        &self,
        source: &str,
        path: &str,
        entries: u64,
        bytes: u64,
    ) -> Result<(), Refusal> {
        if source == join(self.top, path) {
            return Ok(());
        }
        self.linked.count(entries, bytes)
    }

    fn link(
        &mut self,
        source: &str,
        path: &str,
        target: &str,
        needed: bool,
    ) -> Result<(), Refusal> {
        let encloses = |folder: &str, inner: &String| {
            folder.is_empty() || format!("{inner}/").starts_with(&format!("{folder}/"))
        };
        let fix = "Point the link at its target, or put a copy in its place.";
        match follow(self.tree, source) {
            Destination::Outside => {
                let message = format!("`{path}` is a link to `{target}`, outside the source");
                return Err(Refusal::new(
                    message,
                    "Put a copy in its place, or give a folder that holds the target too.",
                ));
            }
            Destination::Nowhere if needed => {
                return Err(Refusal::new(
                    format!("`{path}` is a link to `{target}`, which does not exist"),
                    fix,
                ));
            }
            Destination::Nowhere => {
                self.skip(path, &format!("it is a link to `{target}`, which does not exist"), fix)
            }
            Destination::Inside(end, _) if self.open.iter().any(|open| encloses(&end, open)) => {
                self.skip(path, "it is a link to a folder that holds it", "Remove the link.");
            }
            Destination::Inside(end, node) => {
                let message = format!("this is a link to `{target}`, which was copied in");
                let fix = "Put a copy in its place, so that the skill works when it is moved.";
                self.findings.push(Finding::warning("link-copied", message, fix).in_file(path));
                self.entry(end, path, node, needed)?;
            }
        }
        Ok(())
    }

    fn skip(&mut self, path: &str, reason: &str, fix: &str) {
        self.findings.push(
            Finding::warning("file-skipped", format!("this was left out: {reason}"), fix)
                .in_file(path),
        );
    }

    fn too_many_files(&self) -> Refusal {
        past_limit(
            format!("the skill is past the limit of {} files", self.limits.files),
            "skill_files",
        )
    }
}
