//! Keeps a skill's own secret files out of what is stored, where git ignores them.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Source;
use super::shared::{IsSecret, Private, is_ignored};
use crate::path::join;
use crate::{File, Finding, PackagePath};

/// Whether a file is secret, by its path in a skill and its content.
pub type HoldsSecret = dyn Fn(&Path, &[u8]) -> bool + Send + Sync;

type Files = BTreeMap<PackagePath, File>;

/// Of all the `.gitignore` files that are read for one skill of a stranger's.
const RULE_BYTES: u64 = 64 << 10;

/// For a folder of this machine's user. `skill` is its real path, which lies in `top`.
pub(super) fn drop_from_folder(
    files: &mut Files,
    skill: &Path,
    top: &Path,
    is_secret: &IsSecret,
) -> Vec<Finding> {
    let checkout = skill.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(top);
    let mut private = Private::new(checkout, is_secret);
    drop_ignored(files, |path, _| {
        let file = skill.join(path);
        // A link is also judged by what it leads to.
        let names = [file.canonicalize().unwrap_or_else(|_| file.clone()), file];
        let base = |name: &Path| if name.starts_with(skill) { skill } else { top };
        let mut inside = names.iter().filter_map(|name| name.strip_prefix(checkout).ok()?.to_str());
        let is_secret = names.iter().any(|name| is_secret(base(name), name));
        is_secret.then(|| inside.any(|name| private.is_ignored(name)))
    })
}

/// For a zip or an upload, of which nothing outside is read. `skill` is its folder there.
pub(super) fn drop_from_source(
    files: &mut Files,
    source: &Source,
    skill: &str,
    holds_secret: &HoldsSecret,
) -> Vec<Finding> {
    let (mut rules, mut room) = (HashMap::new(), RULE_BYTES);
    let mut read = |folder: &str| {
        let text = source.file(&join(folder, ".gitignore"), room)?.ok()?;
        room -= text.len() as u64;
        let mut builder = GitignoreBuilder::new(Path::new("/").join(folder));
        for line in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines() {
            // git passes over a faulty line too.
            let _ = builder.add_line(None, line);
        }
        builder.build().ok()
    };
    drop_ignored(files, |path, file| {
        let read = |folder: &str| read(folder).unwrap_or_else(Gitignore::empty);
        holds_secret(path.as_ref(), &file.content)
            .then(|| is_ignored("/".as_ref(), &join(skill, path), &mut rules, read))
    })
}

/// `judge` gives nothing for an ordinary file, and says of a secret one whether git ignores it.
fn drop_ignored(
    files: &mut Files,
    mut judge: impl FnMut(&str, &File) -> Option<bool>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    files.retain(|path, file| {
        let Some(is_ignored) = judge(path.as_str(), file) else { return true };
        let finding = match is_ignored {
            true => Finding::warning(
                "secret-file",
                "this is left out of the stored skill, since it is secret and git ignores it",
                "If a script needs its values, grant them as secrets.",
            ),
            false => Finding::warning(
                "secret-file",
                "this looks secret, and everyone who can use the stored skill can read it",
                "To leave it out, list it in .gitignore.",
            ),
        };
        findings.push(finding.in_file(path));
        !is_ignored
    });
    findings
}
