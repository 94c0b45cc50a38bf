//! The skill's own folder in a run. What a script writes there is state, unless it is code.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use skillpen_project::{Host, Node, Selection, Share, Shares, is_spare_folder, placeholder};
use skillpen_runner::{Contents, Origin, ResolvedSkill};
use skillpen_sandbox::{Cover, Item, Placement, SandboxSpec};
use skillpen_skill::Package;

use super::place_for;
use super::state::{StateFolder, covers_of};

/// An interpreter could load a new file of these kinds in place of the skill's own.
const CODE: &str = "py pyc pth js mjs cjs jsx ts mts cts tsx sh bash rb pl ps1 psm1 r so node wasm";

pub(super) struct SkillFolder {
    contents: Arc<Contents>,
    /// Its real path, or else its path inside.
    root: PathBuf,
    pub inside: String,
    /// The project's share shows it, so git finds it as it is.
    pub is_in_project: bool,
    /// The user stands in it, so what a script writes there is output.
    is_workplace: bool,
    share: usize,
    /// What the spec has for it and the project lacks.
    additions: BTreeMap<PathBuf, Cover>,
}

impl SkillFolder {
    /// `None` where it stays read-only.
    pub fn place(
        skill: &mut ResolvedSkill,
        shares: &mut Shares,
        start: &Path,
        placement: Placement,
        may_move: bool,
    ) -> Option<Self> {
        let (real, root) = (skill.folder_on_host(), shares.selection.root.clone());
        let is_workplace = real.as_ref().is_some_and(|real| start.starts_with(real));
        // There, its other files may well be the output of an earlier run.
        let (contents, on_host) =
            (skill.contents.clone(), real.as_ref().and_then(|it| it.to_str()));
        let package = &contents.package;
        let files = on_host.into_iter().flat_map(|real| package.files_in(real));
        let protected =
            files.filter(|(_, path, _)| !is_workplace || is_code(package, path.as_str().as_ref()));
        shares.protected.extend(protected.map(|(host, ..)| PathBuf::from(host)));
        if placement == Placement::Fixed
            || !matches!(skill.origin, Origin::Path(..) | Origin::Stored { .. })
        {
            return None;
        }
        // Its shared files must be able to take their real places too.
        let top = match package.place_among_shared() {
            Some(_) => on_host.and_then(|real| package.top_above(real)),
            None => on_host,
        };
        let movable =
            top.map(Path::new).filter(|top| may_move && place_for(top, placement, "") == *top);
        let is_in_project = movable.zip(real.as_ref()).is_some_and(|(top, real)| {
            shares.selection.is_project
                && shares.list[0].inside == root
                && top.starts_with(&root)
                && !real.ancestors().take_while(|it| *it != root).any(is_spare_folder)
        });
        let is_apart = |top: &Path| {
            !(root.starts_with(top) || shares.selection.is_project && top.starts_with(&root))
        };
        let stays = movable.is_some_and(|top| is_in_project || is_apart(top));
        skill.place = on_host.filter(|_| stays).map(str::to_owned);
        let root = PathBuf::from(skill.folder());
        if !is_in_project {
            shares.list.push(Share::of_items(root.clone(), root.clone()));
        }
        Some(Self {
            contents: contents.clone(),
            root,
            inside: skill.folder(),
            is_in_project,
            is_workplace: is_workplace && is_in_project,
            share: if is_in_project { 0 } else { shares.list.len() - 1 },
            additions: BTreeMap::new(),
        })
    }

    /// In the project, only the files that must differ from the user's take their place.
    pub fn add_to_spec(&mut self, spec: &mut SandboxSpec, shares: &mut Shares) {
        let mut host = Host::default();
        let top = self.contents.package.top_above(&self.inside).unwrap_or(&self.inside);
        let is_own =
            |(path, _): &mut (String, Item)| self.is_in_project && Path::new(path).starts_with(top);
        for (path, item) in spec.items.extract_if(.., is_own) {
            let node = host.look(path.as_ref()).ok().flatten().map(|found| found.node);
            let cover = match (item, node) {
                // The project's share withholds it.
                (Item::File { content, .. }, Some(_)) if content == placeholder(path.as_ref()) => {
                    continue;
                }
                (Item::File { content, .. }, Some(Node::File { size, mode, .. }))
                    if size == content.len() as u64
                        && (mode & 0o100 != 0 || !content.starts_with(b"#!")) =>
                {
                    continue;
                }
                (Item::File { content, executable }, _) => Cover::File {
                    content,
                    mode: if executable { 0o755 } else { 0o644 },
                    modified: SystemTime::now(),
                },
                (Item::Link { target }, None) => Cover::Link { target: target.into() },
                _ => continue,
            };
            self.additions.insert(path.into(), cover);
        }
        self.additions
            .iter()
            .for_each(|(path, cover)| shares.list[self.share].lend(path.clone(), cover.clone()));
    }

    pub fn lend_state(&self, state: &StateFolder, shares: &mut Shares) {
        let (package, share) = (&self.contents.package, &mut shares.list[self.share]);
        share
            .retain_lent(|path| !path.starts_with(&self.root) || self.additions.contains_key(path));
        for (path, cover) in covers_of(&state.new_files()) {
            if path.to_str().is_none_or(|path| !package.files.contains_key(path)) {
                share.lend(self.root.join(path), cover);
            }
        }
        let mut edited = covers_of(&state.edited_files());
        for path in package.files.keys().take(if edited.is_empty() { 0 } else { usize::MAX }) {
            if let Some(cover) = edited.remove(Path::new(&self.edit_name(path.as_str()))) {
                share.lend(self.root.join(path.as_str()), cover);
            }
        }
    }

    /// Where a change at this path of the host is kept, if it is state.
    pub fn place_in_state(
        &self,
        path: &Path,
        after: Option<&Node>,
        state: &StateFolder,
        selection: &Selection,
    ) -> Option<PathBuf> {
        let below = self.below(path, selection).filter(|_| !self.is_workplace)?;
        let package = &self.contents.package;
        match below.to_str() {
            _ if is_code(package, below) => None,
            Some(name) if package.files.contains_key(name) => {
                after.and_then(Node::size).map(|_| state.edited_files().join(self.edit_name(name)))
            }
            // One of the skill's own folders.
            Some(name) if name.is_empty() || package.files_below(name).next().is_some() => None,
            _ => Some(state.new_files().join(below)),
        }
    }

    /// Whether a change that is no state is thrown away. In the project, the usual rules decide.
    pub fn drops(&self, path: &Path, selection: &Selection) -> bool {
        !self.is_in_project && self.below(path, selection).is_some()
    }

    pub fn name_of(&self, path: &Path) -> Option<String> {
        Some(path.strip_prefix(&self.root).ok()?.display().to_string())
    }

    /// `None` too for an output that an argument names there.
    fn below<'a>(&self, path: &'a Path, selection: &Selection) -> Option<&'a Path> {
        let mut within = path.ancestors().take_while(|above| *above != self.root);
        path.strip_prefix(&self.root)
            .ok()
            .filter(|_| !within.any(|it| selection.named.contains(it) && !self.is_shipped(it)))
    }

    fn is_shipped(&self, path: &Path) -> bool {
        self.name_of(path).is_some_and(|name| self.contents.package.files.contains_key(&*name))
    }

    /// An edit belongs to one version of a file, so it does not hide the skill's next version.
    fn edit_name(&self, path: &str) -> String {
        let content = &self.contents.package.files[path].content;
        hex::encode(
            Sha256::new().chain_update(path).chain_update([0]).chain_update(content).finalize(),
        )
    }
}

/// A script, the instructions, or a file that an interpreter could load.
fn is_code(package: &Package, path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    CODE.split(' ').any(|code| extension.eq_ignore_ascii_case(code))
        || path.to_str().is_some_and(|name| {
            name == package.skill_file.as_str() || package.script(name).is_some()
        })
}
