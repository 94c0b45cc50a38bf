//! Checks what new commits and index entries would put in the work tree at a later checkout. The
//! host's git reads the new objects from a folder apart, as it does those of a push.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::Timestamp;

use super::Tracked;
use crate::content::{Content, make_private_folder};
use crate::copy::below;
use crate::git::{git, output};
use crate::held::{GIT_SETTINGS, Rules};
use crate::host::Host;
use crate::node::Node;
use crate::record::{Change, GitPart};
use crate::secrets::placeholder;

const MOST_OUTPUT: u64 = 64 << 20;
/// Each costs a process.
const MOST_BLOBS_READ: usize = 500;
const LINK: u32 = 0o120000;
const SUBMODULE: u32 = 0o160000;

struct Quarantine<'a> {
    repository: &'a Path,
    objects: tempfile::TempDir,
}

/// Holds a repository's changes if they bring in a path that would be held.
pub(crate) fn check_incoming(
    changes: &mut [Change],
    repositories: &BTreeMap<PathBuf, Vec<Tracked>>,
    rules: &Rules<'_>,
    content: &Content,
) {
    for (repository, staged) in repositories {
        let own = |change: &Change| change.git.is_some() && change.path.starts_with(repository);
        let parts: Vec<_> = changes.iter().filter(|change| own(change)).collect();
        let reason = match objection(repository, &parts, staged, rules, content) {
            Ok(None) => continue,
            Ok(Some(reason)) => reason,
            Err(error) => format!("what it brings into git could not be checked: {error}"),
        };
        changes.iter_mut().filter(|change| own(change)).for_each(|change| change.hold(&reason));
    }
}

fn objection(
    repository: &Path,
    changes: &[&Change],
    staged: &[Tracked],
    rules: &Rules<'_>,
    content: &Content,
) -> io::Result<Option<String>> {
    let quarantine = Quarantine::new(repository, changes, content)?;
    let mut entries: BTreeSet<_> = staged.iter().cloned().collect();
    entries.extend(quarantine.entries_of_commits(&new_tips(changes, content)?)?);
    let beside = repository
        .parent()
        .filter(|top| repository.ends_with(".git") && top.starts_with(rules.root()));
    let (top, mut host, mut blobs_read) = (beside.unwrap_or(rules.root()), Host::default(), 0);
    for (name, mode, object) in entries.into_iter().filter(|(_, mode, _)| *mode != SUBMODULE) {
        let path = below(top, name.as_os_str().as_bytes()).ok_or(io::ErrorKind::InvalidFilename)?;
        let unread = Node::File { sha256: None, size: 0, mode: 0, modified: Timestamp::UNIX_EPOCH };
        if mode != LINK && rules.reason(&path, Some(&unread)).is_none() {
            continue;
        }
        blobs_read += 1;
        if blobs_read > MOST_BLOBS_READ {
            return Err(io::Error::other("it has too many files to check"));
        }
        let blob = output(quarantine.git().args(["cat-file", "blob", &object]), b"", MOST_OUTPUT)?;
        // What the user has in the work tree is nothing new.
        let reason = if mode == LINK {
            let target = PathBuf::from(OsStr::from_bytes(&blob));
            let link = Node::Link { target };
            (host.node(&path).as_ref() != Some(&link)).then(|| rules.reason(&path, Some(&link)))
        } else if host.read(&path).is_ok_and(|own| own == blob) {
            None
        } else if memchr::memmem::find(&blob, &placeholder(&path)).is_some() {
            Some(Some("that withheld file has a placeholder in place of its content there"))
        } else {
            Some(rules.reason(&path, Some(&content.put(&blob[..], unread)?)))
        };
        if let Some(reason) = reason.flatten() {
            return Ok(Some(format!("it brings {} into git, and {reason}", name.display())));
        }
    }
    Ok(None)
}

/// The object names that refs and logs have now, and did not have before.
fn new_tips(changes: &[&Change], content: &Content) -> io::Result<Vec<u8>> {
    let names = |text: &[u8]| -> BTreeSet<Vec<u8>> {
        // In a log, a message follows the tab.
        let lines = text
            .split(|byte| *byte == b'\n')
            .filter_map(|line| line.split(|byte| *byte == b'\t').next());
        let words = lines.flat_map(|line| {
            line.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'/').take(2)
        });
        let is_name = |word: &&[u8]| {
            word.len() >= 40
                && word.iter().all(u8::is_ascii_hexdigit)
                && word.iter().any(|digit| *digit != b'0')
        };
        words.filter(is_name).map(<[u8]>::to_vec).collect()
    };
    let (mut tips, mut host) = (Vec::new(), Host::default());
    for change in changes.iter().filter(|change| change.git == Some(GitPart::Ref)) {
        let Some(file @ Node::File { .. }) = &change.after else { continue };
        let text = content.read(file, MOST_OUTPUT).ok_or(io::ErrorKind::FileTooLarge)?;
        let old = host.read(&change.path).unwrap_or_default();
        let replacements = |text: &[u8]| memchr::memmem::find_iter(text, b" refs/replace/").count();
        if replacements(&text) > replacements(&old) {
            return Err(io::Error::other(GIT_SETTINGS));
        }
        for name in names(&text).difference(&names(&old)) {
            tips.extend(name.iter().chain(b"\n"));
        }
    }
    Ok(tips)
}

impl<'a> Quarantine<'a> {
    fn new(repository: &'a Path, changes: &[&Change], content: &Content) -> io::Result<Self> {
        make_private_folder(&content.0)?;
        let objects = tempfile::tempdir_in(content.0.parent().unwrap_or(&content.0))?;
        let (quarantine, store) = (Self { repository, objects }, repository.join("objects"));
        let files = changes.iter().filter_map(|change| {
            Some((
                quarantine.objects.path().join(change.path.strip_prefix(&store).ok()?),
                change.after.as_ref()?.sha256()?,
            ))
        });
        let (indexes, files): (Vec<_>, Vec<_>) =
            files.partition(|(path, _)| path.extension() == Some("idx".as_ref()));
        for (path, sha256) in files {
            make_private_folder(path.parent().unwrap_or(&path))?;
            fs::copy(content.path(sha256), path)?;
        }
        // A forged index could pass other content off as an object that the user has.
        for (path, sha256) in indexes {
            output(quarantine.git().arg("index-pack").arg(path.with_extension("pack")), b"", 4096)?;
            if fs::read(path)? != fs::read(content.path(sha256))? {
                return Err(io::Error::other("a pack does not match its index"));
            }
        }
        let alternates = quarantine.objects.path().join("info/alternates");
        make_private_folder(&quarantine.objects.path().join("info"))?;
        fs::write(alternates, store.as_os_str().as_bytes())?;
        Ok(quarantine)
    }

    fn git(&self) -> Command {
        let mut command = git(self.repository);
        command.env("GIT_OBJECT_DIRECTORY", self.objects.path());
        command
    }

    /// The path, mode and object of each file that the new commits add or change.
    fn entries_of_commits(&self, tips: &[u8]) -> io::Result<Vec<Tracked>> {
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        let arguments = ["rev-list", "--stdin", "--not", "--all", "--reflog"];
        let commits = output(self.git().args(arguments), tips, MOST_OUTPUT)?;
        let arguments =
            "diff-tree --stdin --no-commit-id -r -m --root --raw --no-abbrev --no-renames -z";
        let diff = output(self.git().args(arguments.split(' ')), &commits, MOST_OUTPUT)?;
        let fields: Vec<_> = diff.split(|byte| *byte == 0).collect();
        let entry = |[about, path]: &[&[u8]; 2]| {
            let words: Vec<_> = str::from_utf8(about).ok()?.split(' ').collect();
            let mode = u32::from_str_radix(words.get(1)?, 8).ok()?;
            Some((PathBuf::from(OsStr::from_bytes(path)), mode, (*words.get(3)?).to_owned()))
        };
        let entries: Option<Vec<_>> = fields.as_chunks().0.iter().map(entry).collect();
        let entries = entries.ok_or(io::ErrorKind::InvalidData)?;
        Ok(entries.into_iter().filter(|(_, mode, _)| *mode != 0).collect())
    }
}
