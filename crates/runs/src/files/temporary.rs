//! Files that a script leaves in the temporary folder. Only those that an argument or its output
//! names come back, since caches are left there too.

use std::collections::BTreeSet;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use skillpen_policy::listed;
use skillpen_project::{Draft, TemporaryFile};
use skillpen_runner::Ended;
use skillpen_sandbox::{Item, Placement, Sandbox, SandboxSpec};

use super::{Handover, place_for, real_path};

const TMP: &str = "/tmp";

pub(super) struct Temporary {
    /// `/tmp`, and the host's other temporary folders if the sandbox can have them.
    folders: Vec<PathBuf>,
    /// What arguments name in them.
    named: BTreeSet<PathBuf>,
}

impl Temporary {
    pub fn new(placement: Placement) -> Self {
        let others = ["/var/tmp".into(), real_path(&std::env::temp_dir())].into_iter();
        let others = others.filter(|folder: &PathBuf| place_for(folder, placement, "") == *folder);
        Self { folders: [TMP.into()].into_iter().chain(others).collect(), named: BTreeSet::new() }
    }

    /// Tells whether new files at this path will come back.
    pub fn expect(&mut self, path: &Path) -> bool {
        let is_empty = || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let is_temporary = self.folder_of(path).is_some();
        self.named.extend(is_temporary.then(|| path.to_owned()));
        // What is there already may be meant as input.
        is_temporary && (!path.exists() || is_empty())
    }

    fn folder_of(&self, path: &Path) -> Option<&PathBuf> {
        self.folders.iter().find(|folder| path.starts_with(folder) && path != *folder)
    }

    fn in_use(&self) -> BTreeSet<&PathBuf> {
        self.named.iter().filter_map(|path| self.folder_of(path)).collect()
    }

    pub fn add_to_spec(&self, spec: &mut SandboxSpec) {
        let others = self.in_use().into_iter().filter(|folder| *folder != Path::new(TMP));
        spec.items
            .extend(others.map(|folder| (folder.to_string_lossy().into_owned(), Item::Scratch)));
    }

    /// Those that the host has, so that the script can write where it is told to.
    pub async fn make_folders(&self, sandbox: &dyn Sandbox) {
        for folder in self.named.iter().filter_map(|path| path.ancestors().find(|it| it.is_dir())) {
            // Without it, the script says what is wrong.
            let _ = sandbox.make_folder(folder).await;
        }
    }
}

/// The paths below a folder that a text names.
pub(super) fn paths_in(text: &str, folder: &str) -> BTreeSet<PathBuf> {
    let prefix = format!("{folder}/");
    let paths = text.match_indices(&prefix).take(1000).flat_map(|(at, _)| {
        let rest = &text[at..text.floor_char_boundary(at + 1024)];
        // A name may have spaces in it, and a sentence may go on after it.
        let line =
            rest.split(|c: char| c.is_control() || "\"'`".contains(c)).next().unwrap_or(rest);
        let ends = line.match_indices([' ', ',', ')', ']', ';']).map(|(end, _)| end).take(8);
        ends.chain([line.len()]).map(|end| line[..end].trim_end_matches(['.', ':', '/']))
    });
    paths.filter(|path| path.len() > prefix.len()).map(PathBuf::from).collect()
}

/// Adds the files that come back to the draft, and returns the notices.
pub(super) async fn collect(
    handover: &mut Handover,
    sandbox: &dyn Sandbox,
    ended: &Ended<'_>,
    draft: &mut Draft,
) -> Vec<String> {
    let (temporary, shares) = (&handover.temporary, &mut handover.exchange.shares);
    let is_free = |path: &Path| !shares.is_shared_at(path);
    let mut printed = paths_in(ended.output, TMP);
    printed
        .retain(|path| is_free(path) && !shares.list.iter().any(|it| it.inside.starts_with(path)));
    let mut folders = temporary.in_use();
    folders.extend(printed.first().and(temporary.folders.first()));
    let own_folder = real_path(&std::env::temp_dir()).join(format!("skillpen-{}", ended.id));
    let (mut moved, mut taken) = (Vec::new(), Vec::new());
    for folder in folders {
        let files =
            TemporaryFile::all_in(sandbox, &folder.to_string_lossy()).await.unwrap_or_default();
        for file in files.into_iter().filter(|file| is_free(&file.path)) {
            let is_in = |paths: &BTreeSet<PathBuf>| {
                file.path.ancestors().any(|above| paths.contains(above))
            };
            // On macOS, /tmp is a link.
            let in_place =
                real_path(folder).join(file.path.strip_prefix(folder).unwrap_or(&file.path));
            let is_new = in_place.symlink_metadata().is_err() && real_path(&in_place) == in_place;
            if is_in(&temporary.named) && is_new {
                taken.push((file, in_place));
            } else if is_in(&printed) || is_in(&temporary.named) {
                let path = own_folder.join(file.path.strip_prefix(folder).unwrap_or(&file.path));
                moved.push(format!("{} is at {}", file.path.display(), path.display()));
                taken.push((file, path));
            }
        }
    }
    // Others can write to the temporary folder, so this one must be new and ours alone.
    if !moved.is_empty()
        && let Err(error) = std::fs::DirBuilder::new().mode(0o700).create(&own_folder)
    {
        return vec![format!("The script's files in {TMP} did not come back: {error}.")];
    }
    for (file, path) in taken {
        file.take(sandbox, &path, draft).await;
        shares.selection.named.insert(path);
    }
    let notice = format!("The sandbox had a {TMP} of its own. On this machine, {}", listed(&moved));
    (!moved.is_empty()).then_some(notice).into_iter().collect()
}
