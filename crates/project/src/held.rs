//! The changes that wait for a person, since a tool would run them by itself. docs/projects.md has
//! the same table.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::content::Content;
use crate::draft::Edit;
use crate::folders::holds_dependencies;
use crate::git;
use crate::host::Host;
use crate::node::{Node, is_folder};
use crate::pattern::{Pattern, any_matches};
use crate::shares::Shares;

pub(crate) const GIT_SETTINGS: &str = "git would run or obey it";
pub(crate) const MCP_CONFIGS: &str = ".mcp.json mcp.json mcp_config.json mcp-config.json";
const AGENT: &str = "a coding agent would load it";
const LOADED_UNASKED: &str = "an interpreter or a test runner would load it unasked";
const NEW_REPOSITORY: &str = "it would make a git repository, whose settings git would obey";

/// Each pattern covers what lies below it too.
const TABLE: [(&str, &str); 7] = [
    (
        AGENT,
        ".claude .claude.json .codex .gemini .cursor .agents .agent .opencode .pi
        .copilot .windsurf .cline .roo .kiro .continue .junie .amazonq .goose .qwen .factory
        CLAUDE.md CLAUDE.local.md AGENTS.md AGENTS.override.md AGENT.md GEMINI.md QWEN.md
        opencode.json opencode.jsonc .cursorrules .windsurfrules .clinerules .roomodes .goosehints
        .rules .aider.conf.yml .github/copilot-instructions.md .github/copilot .github/instructions
        .github/prompts .github/agents .github/chatmodes .github/skills .github/hooks",
    ),
    ("it configures MCP servers", MCP_CONFIGS),
    (
        "an editor would run it",
        ".vscode .idea .zed .helix .devcontainer .devcontainer.json *.code-workspace .exrc .vimrc
        .nvimrc .nvim.lua .lazy.lua .dir-locals.el",
    ),
    (
        "direnv or a shell would run it",
        ".envrc .direnv mise.toml mise.*.toml .mise* .bashrc .bash_profile .profile .zshrc .zshenv
        .zprofile",
    ),
    (
        "CI would run it",
        ".github/workflows .github/actions .gitea/workflows .forgejo/workflows .gitlab-ci.yml
        .circleci .buildkite .travis.yml .drone.yml .woodpecker* Jenkinsfile azure-pipelines.yml
        bitbucket-pipelines.yml",
    ),
    (
        GIT_SETTINGS,
        ".gitconfig .gitmodules .githooks .husky .pre-commit-config.yaml lefthook*.yml .lefthook*
        .lintstagedrc* lint-staged.config.*",
    ),
    (
        LOADED_UNASKED,
        "conftest.py sitecustomize.py usercustomize.py sitecustomize usercustomize *.pyc pytest.ini
        .pytest.ini pytest.toml .pytest.toml .pdbrc .mocharc* jest.config.* vitest.config.* vitest.workspace.* bunfig.toml
        .npmrc .yarnrc .yarnrc.yml .yarn/plugins .yarn/releases .pnp.cjs .pnpmfile.cjs binding.gyp
        .rspec .irbrc .pryrc .Rprofile .Renviron .gdbinit .lldbinit .cargo/config* .mvn",
    ),
];

/// Programs that the tools of the code beside them run. A new app may well come with its own.
const TOOL_SETTINGS: &str = "vite.config.* playwright.config.* cypress.config.* karma.conf.* babel.config.* \
    .babelrc.*js eslint.config.* .eslintrc.*js prettier.config.* .prettierrc.*js";

/// Skills keep their notes in the other folders of `.claude`, from which nothing is loaded.
const LOADED_FROM_CLAUDE: &str = "agents agent-memory* commands hooks memory output-styles plugins projects rules \
    scheduled* skills themes workflows worktrees";
const NOTES: &str = "*.md *.txt *.log *.json *.jsonl *.csv";
/// What has a plugin's manifest start programs.
const PLUGIN_PROGRAMS: [&str; 4] = ["hooks", "mcpServers", "lspServers", "monitors"];

/// npm, pnpm and yarn run these on a plain install.
const INSTALL_SCRIPTS: [&str; 9] = [
    "preinstall",
    "install",
    "postinstall",
    "prepublish",
    "preprepare",
    "prepare",
    "postprepare",
    "dependencies",
    "pnpm:devPreinstall",
];
const LARGEST_READ: u64 = 4 << 20;
const MOST_LINKS: usize = 40;

pub(crate) struct Rules<'a> {
    shares: &'a Shares,
    edits: &'a BTreeMap<PathBuf, Edit>,
    content: &'a Content,
    base: PathBuf,
    table: Vec<(&'static str, Vec<Pattern>)>,
    /// Paths that are held under another name, through a link or git's settings.
    aliases: Vec<(PathBuf, &'static str)>,
    programs: Vec<PathBuf>,
    notes: Vec<Pattern>,
    tool_settings: Vec<Pattern>,
    host: RefCell<Host>,
    folders: RefCell<HashMap<PathBuf, Folder>>,
}

/// What a folder, with those above it, means for the changes in it.
#[derive(Clone, Copy, PartialEq)]
enum Folder {
    Plain,
    /// Packages that only new code uses. They are full of manifests and compiled files.
    NewDependencies,
    /// `.claude` itself.
    Claude,
    /// A folder in it that is not loaded.
    Notes,
    Held(&'static str),
}

impl<'a> Rules<'a> {
    pub fn new(
        shares: &'a Shares,
        edits: &'a BTreeMap<PathBuf, Edit>,
        content: &'a Content,
    ) -> Self {
        let selection = &shares.selection;
        let path = std::env::var_os("PATH").unwrap_or_default();
        let on_path = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        let programs = on_path.map(|folder| folder.canonicalize().unwrap_or(folder));
        let mut rules = Self {
            shares,
            edits,
            content,
            base: selection.base(),
            table: TABLE.iter().map(|(reason, text)| (*reason, Pattern::list(text))).collect(),
            aliases: Vec::new(),
            notes: Pattern::list(NOTES),
            tool_settings: Pattern::list(TOOL_SETTINGS),
            // Debian's `.profile` adds it as soon as it exists.
            programs: programs
                .chain(selection.bounds.home.iter().map(|it| it.join("bin")))
                .collect(),
            host: RefCell::default(),
            folders: RefCell::default(),
        };
        let links = shares.list.iter().flat_map(|share| &share.scan.links).filter_map(|link| {
            let mut names = link.ancestors().take_while(|above| *above != rules.base);
            let is_hook = link
                .parent()
                .is_some_and(|it| it.ends_with("hooks") && git::folder_of(it).is_some());
            let reason =
                names.find_map(|it| rules.by_name(it)).or(is_hook.then_some(GIT_SETTINGS))?;
            Some((rules.resolve(link)?, reason))
        });
        let git_folders = shares.list.iter().flat_map(|share| &share.scan.git_folders);
        let obeyed = git::obeyed_paths(&shares.selection.root, git_folders)
            .into_iter()
            .filter_map(|it| Some((rules.resolve(&it)?, GIT_SETTINGS)));
        // A skill folder may well be a link to the project itself.
        rules.aliases =
            links.chain(obeyed).filter(|(it, _)| !selection.root.starts_with(it)).collect();
        rules
    }

    /// Why a path may not be made to hold `after`. A file whose content is unknown may be anything.
    pub fn reason(&self, path: &Path, after: Option<&Node>) -> Option<&'static str> {
        if self.shares.withheld.contains(path) {
            return Some("it is a withheld file");
        }
        if self.shares.protected.contains(path) {
            return Some("it is one of the skill's own files");
        }
        let is_new_folder = after.is_some_and(Node::is_folder);
        let place = self.folder(if is_new_folder { path } else { path.parent()? });
        // A folder that goes is judged by its own name too.
        let own = if is_folder(&self.on_host(path)) { self.folder(path) } else { place };
        if let (Folder::Held(reason), _) | (_, Folder::Held(reason)) = (place, own) {
            return Some(reason);
        }
        match (place, own) {
            (Folder::Claude | Folder::Notes, _) | (_, Folder::Claude | Folder::Notes)
                if is_new_folder || after.is_none() && is_folder(&self.on_host(path)) =>
            {
                return self.by_place(path);
            }
            (Folder::Claude, _) => return Some(AGENT),
            (Folder::Notes, _)
                if !any_matches(&self.notes, path)
                    || after.is_some_and(|it| it.size().is_none()) =>
            {
                return Some(AGENT);
            }
            _ => {}
        }
        let is_waived = |reason: &&str| {
            *reason == LOADED_UNASKED
                && (place == Folder::NewDependencies
                    || after.is_none() && path.extension().is_some_and(|it| it == "pyc"))
        };
        let by_content = || match after? {
            Node::Link { target } => self.by_target(path, target),
            file @ Node::File { .. } => self.by_content(path, file, place),
            _ => None,
        };
        self.by_place(path)
            .or_else(|| self.by_name(path).filter(|reason| !is_waived(reason)))
            .or_else(by_content)
    }

    fn by_name(&self, path: &Path) -> Option<&'static str> {
        let listed = self.table.iter().find(|(_, patterns)| any_matches(patterns, path));
        let alias = || self.aliases.iter().find(|(alias, _)| alias == path).map(|it| it.1);
        listed.map(|(reason, _)| *reason).or_else(alias)
    }

    fn by_place(&self, path: &Path) -> Option<&'static str> {
        let selection = &self.shares.selection;
        let (bounds, root) = (&selection.bounds, &selection.root);
        let is_in_project = selection.is_project && path.starts_with(root);
        // In a folder such as the home, others keep their own files in the folders below.
        let is_in_others_folder = || {
            let top = path.ancestors().find(|above| above.parent() == Some(root));
            bounds.home.as_ref().is_some_and(|home| home.starts_with(root))
                && top.is_some_and(|top| top != path && self.on_host(top).is_some())
        };
        if bounds.is_private(path) {
            Some("it is skillpen's own data")
        } else if self.programs.iter().any(|it| path == it || path.parent() == Some(it)) {
            Some("it is on your PATH, where a shell would find it")
        } else if is_in_project {
            None
        } else if bounds.is_in_dot_folder(path) {
            Some("it is among the dot files of your home")
        } else if selection.is_named(path) || selection.named.iter().any(|it| it.starts_with(path))
        {
            None
        } else {
            (!path.starts_with(root) || is_in_others_folder())
                .then_some("it is outside what the script was given")
        }
    }

    fn by_content(&self, path: &Path, file: &Node, place: Folder) -> Option<&'static str> {
        let name = path.file_name()?.to_ascii_lowercase();
        let text = || self.content.read(file, LARGEST_READ);
        if name == ".git" || name == "head" && text().is_none_or(|text| git::looks_like_head(&text))
        {
            Some(NEW_REPOSITORY)
        } else if place == Folder::NewDependencies {
            None
        } else if name == "package.json" {
            let old = self.host.borrow_mut().read(path).unwrap_or_default();
            text()
                .is_none_or(|new| adds_install_script(&old, &new))
                .then_some("it changes a script that runs on install")
        } else if any_matches(&self.tool_settings, path) {
            self.has_code(path.parent()?).then_some(LOADED_UNASKED)
        } else if path.parent()?.ends_with(".claude-plugin") {
            text().is_none_or(|text| names_programs(&text)).then_some(AGENT)
        } else {
            // PyTorch's models end in `.pth` too, and are not text.
            let is_path_file = name.as_encoded_bytes().ends_with(b".pth")
                && file.size() <= Some(LARGEST_READ)
                && text().is_none_or(|text| !text.starts_with(b"PK") && !text.starts_with(b"\x80"));
            (is_path_file || self.shares.secrets.is_dot_env(path)).then_some(LOADED_UNASKED)
        }
    }

    fn by_target(&self, link: &Path, target: &Path) -> Option<&'static str> {
        let selection = &self.shares.selection;
        let name = link.file_name()?.to_ascii_lowercase();
        let stays_in = |target: PathBuf| {
            // In the home, a link must not reach the dot files.
            target.starts_with(&selection.root) && self.by_place(&target).is_none()
                || selection.is_named(&target)
        };
        if name == ".git" || name == "head" {
            Some(NEW_REPOSITORY)
        } else if name == ".claude-plugin" || link.parent()?.ends_with(".claude-plugin") {
            Some(AGENT)
        } else if name == "package.json"
            || any_matches(&self.tool_settings, link)
            || self.shares.secrets.is_dot_env(link)
        {
            Some(LOADED_UNASKED)
        } else {
            (!self.resolve(&link.parent()?.join(target)).is_some_and(stays_in))
                .then_some("it is a link that leads out of the project")
        }
    }

    fn folder(&self, folder: &Path) -> Folder {
        let Some(above) = folder.parent().filter(|_| folder != self.base) else {
            return Folder::Plain;
        };
        if let Some(known) = self.folders.borrow().get(folder) {
            return *known;
        }
        let name = folder.file_name().unwrap_or_default();
        let has = |name: &str| {
            let path = folder.join(name);
            self.on_host(&path).is_some() || self.afterwards(&path).is_some()
        };
        let found = match self.folder(above) {
            held @ Folder::Held(_) => held,
            _ if git::is_git_folder(folder) => Folder::Held(GIT_SETTINGS),
            _ if name.eq_ignore_ascii_case(".git") => Folder::Held(NEW_REPOSITORY),
            Folder::Plain if name == ".claude" => Folder::Claude,
            _ if let Some(reason) = self.by_name(folder) => Folder::Held(reason),
            Folder::Claude if any_matches(&Pattern::list(LOADED_FROM_CLAUDE), folder) => {
                Folder::Held(AGENT)
            }
            Folder::Claude => Folder::Notes,
            Folder::Plain if holds_dependencies(name, has) => self.dependencies(folder, above),
            inherited => inherited,
        };
        self.folders.borrow_mut().insert(folder.to_owned(), found);
        found
    }

    fn dependencies(&self, folder: &Path, above: &Path) -> Folder {
        if self.on_host(folder).is_some() {
            Folder::Held("it is in a dependency folder")
        } else if self.has_code(above) {
            Folder::Held("it is a new dependency folder beside existing code")
        } else {
            Folder::NewDependencies
        }
    }

    fn has_code(&self, folder: &Path) -> bool {
        let names = self.host.borrow_mut().children(folder).unwrap_or_default();
        names.iter().any(|name| !name.as_encoded_bytes().starts_with(b"."))
    }

    /// Where a path leads once all edits are made.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let (mut reached, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let mut parts = rest.components();
            match parts.next() {
                None => return Some(reached),
                Some(Component::ParentDir) => drop(reached.pop()),
                Some(Component::CurDir) => {}
                Some(part) => reached.push(part),
            }
            rest = parts.as_path().to_owned();
            if let Some(Node::Link { target }) = self.afterwards(&reached) {
                links += 1;
                reached.pop();
                rest = (links <= MOST_LINKS).then(|| target.join(rest))?;
            }
        }
    }

    fn afterwards(&self, path: &Path) -> Option<Node> {
        self.edits.get(path).map_or_else(|| self.on_host(path), |edit| edit.after.clone())
    }

    fn on_host(&self, path: &Path) -> Option<Node> {
        self.host.borrow_mut().node(path)
    }

    pub fn root(&self) -> &Path {
        &self.shares.selection.root
    }
}

/// The patterns that hold a path by its name alone.
pub(crate) fn held_names() -> Vec<Pattern> {
    TABLE.iter().map(|(_, text)| *text).chain([TOOL_SETTINGS]).flat_map(Pattern::list).collect()
}

fn names_programs(manifest: &[u8]) -> bool {
    // Written anew, it has no escapes that could hide a key.
    let text = serde_json::from_slice::<Value>(manifest).map(|value| value.to_string());
    text.map_or(true, |text| {
        PLUGIN_PROGRAMS.iter().any(|key| text.contains(&format!("\"{key}\":")))
    })
}

fn adds_install_script(old: &[u8], new: &[u8]) -> bool {
    let parse = |text: &[u8]| {
        serde_json::from_slice::<Value>(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text))
    };
    // npm may read what we cannot.
    let Ok(new) = parse(new) else { return !new.trim_ascii().is_empty() };
    let old = parse(old).unwrap_or_default();
    INSTALL_SCRIPTS.iter().any(|name| {
        new["scripts"].get(name).is_some_and(|script| old["scripts"].get(name) != Some(script))
    })
}

#[cfg(test)]
#[test]
fn the_manual_has_each_pattern() {
    crate::tests::assert_documented(&TABLE.map(|(_, patterns)| patterns));
    crate::tests::assert_documented(&[LOADED_FROM_CLAUDE, NOTES, TOOL_SETTINGS]);
}
