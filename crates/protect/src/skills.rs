//! Tells which installed skill a path lies in. That is read from the path, so the number of
//! installed skills does not slow an ordinary command.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillpen_runs::{real_path, without_dots};

use crate::{Agent, Host};

/// Wherever one of these lies, its `skills` folder holds skills.
const AGENT_FOLDERS: [&str; 9] = [
    ".claude",
    ".agents",
    ".codex",
    ".gemini",
    ".copilot",
    ".github",
    ".opencode",
    ".pi",
    ".cursor",
];
const SKILL_FILES: [&str; 2] = ["SKILL.md", "skill.md"];
/// How far below a root skills are looked for.
const DEEPEST: usize = 6;

/// A skill's folder. For code that belongs to no single skill, it is the plugin's folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Skill {
    pub folder: PathBuf,
    /// The same folder as a command spelt it, which may be through a link.
    pub typed: PathBuf,
}

#[derive(Debug)]
pub struct InstalledSkill {
    /// Without links.
    pub folder: PathBuf,
    /// What its folder is called, and the links to it.
    pub names: BTreeSet<String>,
    pub agents: BTreeSet<Agent>,
}

impl InstalledSkill {
    /// Its declared name, if its header registers hooks.
    pub(crate) fn name_if_it_has_hooks(&self) -> Option<String> {
        let bytes =
            SKILL_FILES.iter().find_map(|name| std::fs::read(self.folder.join(name)).ok())?;
        match skillpen_skill::Header::of_document(&bytes, "") {
            Ok((header, _)) => header.fields.contains_key("hooks").then_some(header.name),
            // Claude Code may read a header that we refuse.
            Err(_) => String::from_utf8_lossy(&bytes).contains("\nhooks").then(String::new),
        }
    }
}

pub struct Skills<'a> {
    pub(crate) host: &'a Host,
    pub(crate) project: PathBuf,
    /// The agents' own folders of skills and plugins, with the depth of a unit in each.
    roots: Vec<(PathBuf, usize)>,
    /// The device and inode of each folder that a link among the skills leads to.
    linked: OnceCell<BTreeSet<(u64, u64)>>,
    installed: OnceCell<Vec<InstalledSkill>>,
    /// The folders of those that a path has been found in.
    pub(crate) seen: RefCell<BTreeSet<PathBuf>>,
}

impl<'a> Skills<'a> {
    pub fn new(host: &'a Host, project: &Path) -> Self {
        let of_agent = |agent: Agent| {
            agent.plugin_roots(host).into_iter().chain([(agent.folder(host).join("skills"), 1)])
        };
        let roots = Agent::ALL.into_iter().flat_map(of_agent).collect();
        let (linked, installed, seen) = Default::default();
        Self { host, project: real_path(project), roots, linked, installed, seen }
    }

    /// The skill that an absolute path lies in, and the path below its folder.
    pub(crate) fn at(&self, path: &Path) -> Option<(Skill, PathBuf)> {
        let (typed, real) = (without_dots(path), real_path(path));
        let found = |path: &Path, folder: &Path| {
            let skill = Skill { folder: real_path(folder), typed: folder.to_owned() };
            self.seen.borrow_mut().insert(skill.folder.clone());
            Some((skill, path.strip_prefix(folder).ok()?.to_owned()))
        };
        // After a link, `..` leads elsewhere than it reads.
        let spellings = [&typed, &real].into_iter().filter(|it| real_path(it) == real);
        let mut in_roots = spellings.filter_map(|path| found(path, self.in_root(path)?));
        in_roots.next().or_else(|| found(&real, self.elsewhere(&real)?))
    }

    fn in_root<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let mut above = path.ancestors().enumerate();
        let (steps, depth) = above.find_map(|(steps, it)| Some((steps, self.depth_in(it)?)))?;
        let mut below = path.ancestors().take(steps);
        let unit = below.clone().find(|folder| is_skill(folder) || is_plugin(folder));
        unit.or_else(|| {
            let plain = below.nth(steps.checked_sub(depth)?)?;
            if plain.is_file() { plain.parent() } else { Some(plain) }
        })
    }

    fn depth_in(&self, folder: &Path) -> Option<usize> {
        let is_usual = (folder.ends_with("skills") || folder.ends_with("skill"))
            && AGENT_FOLDERS
                .iter()
                .any(|name| folder.parent().is_some_and(|it| it.ends_with(name)));
        let own = || self.roots.iter().find(|(root, _)| root == folder).map(|(_, depth)| *depth);
        is_usual.then_some(1).or_else(own)
    }

    /// A skill that a link installs, or one in a folder that an agent's settings may name. A
    /// project that merely has a SKILL.md is none.
    fn elsewhere<'p>(&self, real: &'p Path) -> Option<&'p Path> {
        let folder = real.ancestors().find(|folder| is_skill(folder))?;
        let is_collected = !folder.starts_with(&self.project)
            && !self.project.starts_with(folder)
            && folder.parent()?.iter().any(|name| name == "skills");
        let is_linked =
            |above: &Path| identity(above).is_some_and(|it| self.linked().contains(&it));
        (is_collected || folder.ancestors().any(is_linked)).then_some(folder)
    }

    fn linked(&self) -> &BTreeSet<(u64, u64)> {
        self.linked.get_or_init(|| {
            let roots: BTreeSet<_> = self.roots_by_agent().map(|(root, _)| root).collect();
            let entries = roots.iter().flat_map(|root| root.read_dir().into_iter().flatten());
            let links =
                entries.flatten().filter(|it| it.file_type().is_ok_and(|it| it.is_symlink()));
            let links = links.map(|entry| entry.path());
            links.chain(roots.iter().cloned()).filter_map(|path| identity(&path)).collect()
        })
    }

    fn roots_by_agent(&self) -> impl Iterator<Item = (PathBuf, Agent)> {
        Agent::ALL.into_iter().flat_map(|agent| {
            let plugins = agent.plugin_roots(self.host).into_iter().map(|(root, _)| root);
            // A marketplace also has the plugins that are not installed.
            let plugins = plugins.filter(|root| !root.ends_with("marketplaces"));
            let roots = agent.skill_roots(self.host, &self.project).into_iter().chain(plugins);
            roots.map(move |root| (root, agent))
        })
    }

    /// All that any agent would load in this project.
    pub fn installed(&self) -> &[InstalledSkill] {
        self.installed.get_or_init(|| {
            let (mut roots, mut skills) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
            self.roots_by_agent().for_each(|(root, it)| roots.entry(root).or_default().push(it));
            for (root, agents) in roots {
                for typed in skills_below(&root, DEEPEST) {
                    let folder = real_path(&typed);
                    let (names, all) = Default::default();
                    let new = InstalledSkill { folder: folder.clone(), names, agents: all };
                    let skill = skills.entry(folder).or_insert(new);
                    skill.names.extend(typed.file_name().map(|it| it.to_string_lossy().into()));
                    skill.agents.extend(&agents);
                }
            }
            skills.into_values().collect()
        })
    }

    /// For a path whose start is not known: whether its end names a skill's file.
    pub(crate) fn may_have(&self, end: &Path) -> bool {
        let has = |skill: &InstalledSkill| {
            let is_own_name = |name: &&std::ffi::OsStr| skill.names.iter().any(|it| *name == &**it);
            let below: PathBuf = end.iter().skip_while(|name| !is_own_name(name)).skip(1).collect();
            skill.folder.join(end).is_file() || skill.folder.join(below).is_file()
        };
        self.names_a_root(end) || self.installed().iter().any(has)
    }

    /// Whether a piece of a path passes through a folder of skills or plugins.
    pub(crate) fn names_a_root(&self, piece: &Path) -> bool {
        piece.ancestors().any(|above| self.depth_in(above).is_some())
            || piece.to_string_lossy().contains("plugins/cache")
    }

    /// Whether a search from this path would come upon skills.
    pub(crate) fn lie_below(&self, path: &Path) -> bool {
        self.roots.iter().any(|(root, _)| root.starts_with(path))
            || AGENT_FOLDERS.iter().any(|name| path.ends_with(name))
    }

    /// Claude Code puts each plugin's `bin` on the PATH of its shell.
    pub(crate) fn plugin_program(&self, name: &str) -> Option<PathBuf> {
        let (cache, depth) = Agent::Claude.plugin_roots(self.host).swap_remove(0);
        let deeper =
            |folders: Vec<PathBuf>, _| folders.iter().flat_map(|it| children(it)).collect();
        let plugins = (0..depth).fold(vec![cache], deeper);
        plugins.iter().map(|plugin| plugin.join("bin").join(name)).find(|file| file.is_file())
    }
}

/// The end of a text from the agent's folder in it, such as `.claude/skills/pdf`.
pub(crate) fn from_agent_folder(text: &str) -> Option<&str> {
    let starts = AGENT_FOLDERS.iter().chain(&[".config/opencode"]);
    starts.filter_map(|name| text.find(name)).min().map(|start| &text[start..])
}

fn is_skill(folder: &Path) -> bool {
    SKILL_FILES.iter().any(|name| folder.join(name).is_file())
}

fn is_plugin(folder: &Path) -> bool {
    [".claude-plugin", ".codex-plugin"].iter().any(|name| folder.join(name).is_dir())
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

pub(crate) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn skills_below(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let is_passed = |path: &PathBuf| path.ends_with(".git") || path.ends_with("node_modules");
    let found = children(folder)
        .filter(|path| depth > 0 && !is_passed(path))
        .flat_map(|path| if is_skill(&path) { vec![path] } else { skills_below(&path, depth - 1) });
    found.collect()
}
