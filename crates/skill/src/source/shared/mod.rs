//! Adds to a skill what its scripts use of the plugin or collection around it.

mod boundary;
mod modules;
mod private;
mod references;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::OnceLock;

use self::boundary::is_hidden;
pub(super) use self::boundary::{Boundary, around, is_one_authors};
pub(super) use self::modules::Modules;
pub use self::private::IsSecret;
pub(super) use self::private::{Private, is_ignored};
use self::references::References;
use super::linked::Linked;
use super::tree::{Node, is_skipped, is_virtual_environment};
use crate::facts::LARGEST;
use crate::needs::{NPM_LOCKS, OTHER_NPM_LOCKS, OTHER_PYTHON_LOCKS, PYTHON_LOCKS};
use crate::path::{ancestors, is_plain_name, join, split};
use crate::shared::{FOLDER, Layout, PLUGIN_FILES};
use crate::tables::is_well_known_python;
use crate::{Basis, File, Finding, Package, PackageLimits, PackagePath, Runtime, Script, Survey};

/// What an import leaves out of a file's name.
const ENDINGS: [&str; 7] = ["", ".py", ".js", ".ts", ".mjs", ".cjs", ".rb"];
const PYTHON_MANIFESTS: [&[&str]; 3] =
    [&["pyproject.toml", "requirements.txt"], &PYTHON_LOCKS, &OTHER_PYTHON_LOCKS];
const NPM_MANIFESTS: [&[&str]; 3] = [&["package.json"], &NPM_LOCKS, &OTHER_NPM_LOCKS];
/// A folder with more than this is no library, so only the files that are named are taken from it.
const LARGEST_FOLDER: (usize, u64) = (400, 8 << 20);
const MOST_LOOKUPS: usize = 100_000;

/// `modules` is kept for the other skills of the same tree.
pub(super) fn add(
    package: &mut Package,
    boundary: &Boundary<'_>,
    private: Option<Private<'_>>,
    modules: &OnceLock<Modules>,
    limits: PackageLimits,
    linked: &Linked,
) {
    if package.layout.is_some() {
        return;
    }
    let bytes: u64 = package.files.values().map(|file| file.content.len() as u64).sum();
    let mut search = Search {
        package,
        boundary,
        private,
        modules,
        linked,
        limits,
        room: (limits.files.saturating_sub(package.files.len() + 1), limits.total_bytes - bytes),
        lookups: 0,
        files: BTreeMap::new(),
        followed: BTreeSet::new(),
        whole: BTreeSet::new(),
        ahead: VecDeque::new(),
        import_path: BTreeSet::new(),
        left_out: BTreeMap::new(),
    };
    search.run();
    let Search { files, import_path, left_out, .. } = search;
    for (reason, path) in left_out {
        let (why, fix) = match reason {
            LeftOut::PastLimit => (
                "does not fit in the skill's limits",
                "Raise limits.skill_files, limits.skill_size or limits.skill_file_size.",
            ),
            LeftOut::Private => {
                ("is secret, or git ignores it", "If a script needs it, give it with --file.")
            }
        };
        let message =
            format!("the shared file `{path}` was left out, with any like it, since it {why}");
        package
            .findings
            .push(Finding::warning("file-skipped", message, fix).in_file(&package.skill_file));
    }
    let Some(top) =
        boundary.above(boundary.skill).find(|top| files.keys().all(|it| is_in(it, top)))
    else {
        return;
    };
    let from_top = |path: &str| path[top.len()..].trim_start_matches('/').to_owned();
    let import_path =
        import_path.iter().filter(|it| is_in(it, top)).map(|it| from_top(it)).collect();
    let layout = Layout { skill: from_top(boundary.skill), import_path };
    if !files.is_empty() {
        let key = |path: &str| PackagePath::parse(&join(FOLDER, &from_top(path)));
        package
            .files
            .extend(files.into_iter().filter_map(|(path, file)| Some((key(&path)?, file))));
        package.files.extend(layout.to_file());
        package.layout = Layout::read(&package.files);
    }
}

/// Its paths are those of the tree.
struct Search<'a, 'p> {
    package: &'a Package,
    boundary: &'a Boundary<'a>,
    /// `None` for a source that is not the user's folder.
    private: Option<Private<'p>>,
    modules: &'a OnceLock<Modules>,
    linked: &'a Linked,
    limits: PackageLimits,
    /// In files and in bytes.
    room: (usize, u64),
    lookups: usize,
    files: BTreeMap<String, File>,
    followed: BTreeSet<String>,
    whole: BTreeSet<String>,
    /// Shared scripts whose own references are still to be read.
    ahead: VecDeque<(String, File)>,
    import_path: BTreeSet<String>,
    /// The first file for each reason.
    left_out: BTreeMap<LeftOut, String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum LeftOut {
    PastLimit,
    Private,
}

impl Search<'_, '_> {
    fn run(&mut self) {
        let (package, skill) = (self.package, self.boundary.skill);
        let instructions = package.files[&package.skill_file].text();
        let commands = instructions
            .lines()
            .filter(|it| it.contains("PLUGIN_ROOT") || it.contains("PYTHONPATH"));
        self.follow(&join(skill, "SKILL.md"), &commands.collect::<Vec<_>>().join("\n"), false);
        for script in package.scripts() {
            self.follow_script(&join(skill, script.path.as_str()), &script);
        }
        while let Some((path, file)) = self.ahead.pop_front() {
            let name = PackagePath::parse(&path);
            if let Some(script) = name.as_ref().and_then(|name| Script::recognize(name, &file)) {
                self.follow_script(&path, &script);
            }
        }
        if !self.files.is_empty() {
            self.take_plugin_files();
        }
    }

    fn take_plugin_files(&mut self) {
        if let Some(plugin) = self.boundary.plugin {
            PLUGIN_FILES.iter().for_each(|file| self.take(&join(plugin, file)));
        }
    }

    fn follow_script(&mut self, path: &str, script: &Script<'_>) {
        if script.file.content.len() > LARGEST {
            return;
        }
        let modules = self.follow(path, &script.file.text(), script.runtime == Runtime::Python);
        let manifests: &[&[&str]] = match script.runtime {
            Runtime::Python if modules.iter().any(|it| !self.is_own_module(it)) => {
                &PYTHON_MANIFESTS
            }
            Runtime::Node | Runtime::Bun => &NPM_MANIFESTS,
            _ => &[],
        };
        // A collection's own are for the tools of its repository, unless the code lies there too.
        let is_shared = !is_in(path, self.boundary.skill);
        let Some(top) = self.boundary.plugin.or(is_shared.then_some("")) else { return };
        for folder in self.boundary.above(path).filter(|folder| is_in(folder, top)) {
            manifests.iter().copied().flatten().for_each(|name| self.take(&join(folder, name)));
        }
    }

    fn is_own_module(&self, module: &str) -> bool {
        let name = module.split('.').next().unwrap_or_default();
        let mut parts = self.package.files.keys().flat_map(|path| path.as_str().split('/'));
        name.is_empty() || parts.any(|part| part.strip_suffix(".py").unwrap_or(part) == name)
    }

    /// Returns the Python modules that it imports.
    fn follow(&mut self, path: &str, text: &str, is_python: bool) -> BTreeSet<String> {
        let height_of =
            |folder: &str| Some(1 + ancestors(split(path).0).position(|it| it == folder)?);
        let (skill, plugin) =
            (height_of(self.boundary.skill), self.boundary.plugin.and_then(height_of));
        let roots =
            [("SKILL_DIR", skill), ("CLAUDE_SKILL_DIR", skill), ("CLAUDE_PLUGIN_ROOT", plugin)];
        let roots: Vec<_> = roots.into_iter().filter_map(|(name, it)| Some((name, it?))).collect();
        let mut references = References::of(text, &roots);
        references.modules.retain(|_| is_python);
        for (folder, height) in self.boundary.above(path).zip(1..=references.height.max(1)) {
            let words = references.words.iter().filter(|(_, highest)| **highest >= height);
            let modules = references.modules.iter().flat_map(|module| module.split('.'));
            let names = words.map(|(word, _)| word.as_str()).chain(modules).collect();
            if !is_in(folder, self.boundary.skill) {
                self.take_named(folder, &names);
            }
        }
        if !self.boundary.is_mixed {
            references.modules.iter().for_each(|module| self.take_module(path, module));
        }
        if references.words.contains_key("plugin.json") {
            self.take_plugin_files();
        }
        references.modules
    }

    /// Returns whether the folder has a named folder or document, and whether it has named code.
    fn take_named(&mut self, folder: &str, names: &BTreeSet<&str>) -> (bool, bool) {
        let (mut has_other, mut has_code) = (false, false);
        for name in names.iter().flat_map(|name| ENDINGS.map(|ending| format!("{name}{ending}"))) {
            let path = join(folder, &name);
            match self.look_up(&path) {
                _ if path == self.boundary.skill || is_hidden(&name) => {}
                Some(Node::Folder) => {
                    let (other, code) = self.take_named(&path, names);
                    for entry in ["__init__.py", "index.js", "index.ts"] {
                        self.take_and_follow(&join(&path, entry));
                    }
                    if (code || !other) && !is_in(self.boundary.skill, &path) {
                        self.take_whole(&path, !code);
                    }
                    has_other = true;
                }
                Some(Node::File) if self.take_and_follow(&path) => has_code = true,
                Some(Node::File) => has_other = true,
                _ => {}
            }
        }
        (has_other, has_code)
    }

    /// For a module that no path of the script leads to, as when its author sets PYTHONPATH.
    fn take_module(&mut self, from: &str, module: &str) {
        let name = module.split('.').next().unwrap_or_default();
        if is_well_known_python(module) || self.is_own_module(module) {
            return;
        }
        let (tree, file) = (self.boundary.tree, module.replace('.', "/"));
        // A folder needs no `__init__.py` to be imported from.
        let above = self
            .boundary
            .above(from)
            .find(|folder| self.look_up(&join(folder, &format!("{file}.py"))).is_some());
        let elsewhere = || {
            let folders = self.modules.get_or_init(|| Modules::of(tree)).folders_with(name).iter();
            let folders = folders.filter(|folder| is_in(folder, self.boundary.top));
            let is_taken = |folder: &str| self.files.keys().any(|it| split(it).0 == folder);
            let distance =
                |folder: &str| self.boundary.above(from).position(|it| is_in(folder, it));
            folders.min_by_key(|folder| (!is_taken(folder), distance(folder))).map(String::as_str)
        };
        let Some(folder) = above.or_else(elsewhere).map(str::to_owned) else { return };
        if !self.is_declared(from, name) {
            self.take_named(&folder, &module.split('.').collect());
            if !is_in(self.boundary.skill, &folder) {
                self.take_whole(&folder, false);
            }
            self.import_path.extend((folder != split(from).0).then_some(folder));
        }
    }

    /// Whether the skill's own script at this path says that the module is a package's.
    fn is_declared(&self, path: &str, module: &str) -> bool {
        let own = path.strip_prefix(self.boundary.skill).and_then(|it| it.strip_prefix('/'));
        own.and_then(|path| self.package.script(path)).is_some_and(|script| {
            let mut wanted = Survey::new(self.package).needs(&script).python.into_iter();
            wanted.any(|it| it.basis != Basis::Guessed && it.modules.iter().any(|it| it == module))
        })
    }

    /// Where nothing says which of its scripts are used, `follows_all` is set.
    fn take_whole(&mut self, folder: &str, follows_all: bool) {
        let (mut ahead, mut files, mut bytes) = (vec![folder.to_owned()], Vec::new(), 0);
        ahead.retain(|folder| self.whole.insert(folder.clone()));
        while let Some(folder) = ahead.pop() {
            let entries = self.boundary.tree.list(&folder).unwrap_or_default();
            let is_own = !is_virtual_environment(&entries);
            for (name, _) in entries.iter().filter(|(name, _)| is_own && !is_hidden(name)) {
                let path = join(&folder, name);
                match self.look_up(&path) {
                    Some(Node::Folder) => ahead.push(path),
                    Some(Node::File) => {
                        bytes += self.boundary.tree.info(&path).map_or(0, |info| info.size);
                        files.push(path);
                    }
                    _ => {}
                }
            }
            if files.len() > LARGEST_FOLDER.0 || bytes > LARGEST_FOLDER.1 {
                return;
            }
        }
        for path in &files {
            match follows_all && split(path).0 == folder {
                true => drop(self.take_and_follow(path)),
                false => self.take(path),
            }
        }
    }

    /// Returns whether it is code.
    fn take_and_follow(&mut self, path: &str) -> bool {
        self.take(path);
        let Some(file) = self.files.get(path).filter(|file| is_code(path, file)) else {
            return false;
        };
        if self.followed.insert(path.to_owned()) {
            self.ahead.push_back((path.to_owned(), file.clone()));
        }
        true
    }

    fn take(&mut self, path: &str) {
        let is_new = !self.files.contains_key(path) && !is_in(path, self.boundary.skill);
        if !is_new || !matches!(self.look_up(path), Some(Node::File)) {
            return;
        }
        let tree = self.boundary.tree;
        let Ok(info) = tree.info(path) else { return };
        let room = self.room.0.checked_sub(1).zip(self.room.1.checked_sub(info.size));
        let fits =
            || info.size <= self.limits.file_bytes && self.linked.count(1, info.size).is_ok();
        let Some(room) = room.filter(|_| fits()) else {
            self.left_out.entry(LeftOut::PastLimit).or_insert_with(|| path.to_owned());
            return;
        };
        let Ok(content) = tree.read(path, info.size) else { return };
        let file = File { content: content.into(), executable: info.executable };
        let is_code = is_code(path, &file);
        // Code that git ignores is what a build has made.
        let is_private =
            |it: &mut Private<'_>| it.is_secret(path) || !is_code && it.is_ignored(path);
        if self.private.as_mut().is_some_and(is_private) {
            self.left_out.entry(LeftOut::Private).or_insert_with(|| path.to_owned());
        } else if is_code || !self.boundary.is_mixed {
            self.room = room;
            self.files.insert(path.to_owned(), file);
        }
    }

    /// No link is followed, since one could lead out of the source.
    fn look_up(&mut self, path: &str) -> Option<Node> {
        let name = split(path).1;
        self.lookups += 1;
        let is_usable = self.lookups < MOST_LOOKUPS && is_plain_name(name) && !is_skipped(name);
        let node = is_usable.then(|| self.boundary.tree.node(path))??;
        let is_folder = |it| matches!(self.boundary.tree.node(it), Some(Node::Folder));
        let is_direct = ancestors(split(path).0).all(|it| it.is_empty() || is_folder(it));
        (is_direct && self.boundary.admits(path, &node)).then_some(node)
    }
}

fn is_code(path: &str, file: &File) -> bool {
    PackagePath::parse(path).is_some_and(|path| Script::recognize(&path, file).is_some())
}

fn is_in(path: &str, folder: &str) -> bool {
    ancestors(path).any(|above| above == folder)
}
