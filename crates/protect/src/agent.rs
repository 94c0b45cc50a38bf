//! The coding agents, and where each keeps its settings, skills and servers.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Serialize;

use crate::Host;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Copilot,
    OpenCode,
    Pi,
    Cursor,
}

impl Agent {
    pub const ALL: [Self; 7] = [
        Self::Claude,
        Self::Codex,
        Self::Gemini,
        Self::Copilot,
        Self::OpenCode,
        Self::Pi,
        Self::Cursor,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Copilot => "Copilot CLI",
            Self::OpenCode => "OpenCode",
            Self::Pi => "pi",
            Self::Cursor => "Cursor",
        }
    }

    pub fn is_on(self, host: &Host) -> bool {
        // Other programs are called `pi` and `copilot` too.
        let has_own_name = !matches!(self, Self::Pi | Self::Copilot);
        self.folder(host).is_dir() || has_own_name && host.has_program(&self.to_string())
    }

    /// Where its settings lie.
    pub(crate) fn folder(self, host: &Host) -> PathBuf {
        let or_usual = |variable, usual| host.folder_in(variable).unwrap_or(host.home.join(usual));
        match self {
            Self::Claude => or_usual("CLAUDE_CONFIG_DIR", ".claude"),
            Self::Codex => or_usual("CODEX_HOME", ".codex"),
            Self::Gemini => or_usual("GEMINI_CLI_HOME", "").join(".gemini"),
            Self::Copilot => or_usual("COPILOT_HOME", ".copilot"),
            Self::OpenCode => or_usual("XDG_CONFIG_HOME", ".config").join("opencode"),
            Self::Pi => or_usual("PI_CODING_AGENT_DIR", ".pi/agent"),
            Self::Cursor => host.home.join(".cursor"),
        }
    }

    /// The folders of skills that it reads in a project.
    pub(crate) fn skill_roots(self, host: &Host, project: &Path) -> Vec<PathBuf> {
        let (in_home, in_project): (&[_], &[_]) = match self {
            Self::Claude => (&[], &[".claude"]),
            Self::Codex => (&[".agents"], &[".agents", ".codex"]),
            Self::Gemini => (&[".agents"], &[".agents", ".gemini"]),
            Self::Copilot => (&[".agents"], &[".agents", ".claude", ".github"]),
            Self::OpenCode => {
                (&[".agents", ".claude", ".opencode"], &[".agents", ".claude", ".opencode"])
            }
            Self::Pi => (&[".agents"], &[".agents", ".pi"]),
            Self::Cursor => {
                (&[".agents", ".claude", ".codex"], &[".agents", ".cursor", ".claude", ".codex"])
            }
        };
        let projects = project.ancestors().take_while(|folder| !host.home.starts_with(folder));
        let folders = [self.folder(host)]
            .into_iter()
            .chain(in_home.iter().map(|name| host.home.join(name)))
            .chain(projects.flat_map(|folder| in_project.iter().map(|name| folder.join(name))));
        folders.map(|folder| folder.join("skills")).collect()
    }

    /// The folders that its plugins lie in, each with the depth at which a plugin's own folder is.
    pub(crate) fn plugin_roots(self, host: &Host) -> Vec<(PathBuf, usize)> {
        let below: &[_] = match self {
            Self::Claude => &[("plugins/cache", 3), ("plugins/marketplaces", 1)],
            Self::Codex | Self::Cursor => &[("plugins/cache", 3)],
            Self::Gemini => &[("extensions", 1)],
            Self::Copilot => &[("installed-plugins", 2)],
            Self::OpenCode | Self::Pi => &[],
        };
        below.iter().map(|(path, depth)| (self.folder(host).join(path), *depth)).collect()
    }

    /// The file that has the user's own MCP servers, and their key in it.
    pub(crate) fn servers_file(self, host: &Host) -> (PathBuf, &'static str) {
        let folder = self.folder(host);
        match self {
            Self::Claude => {
                let top = host.folder_in("CLAUDE_CONFIG_DIR").unwrap_or(host.home.clone());
                (top.join(".claude.json"), "mcpServers")
            }
            Self::Codex => (folder.join("config.toml"), "mcp_servers"),
            Self::Gemini => (folder.join("settings.json"), "mcpServers"),
            Self::Copilot => (folder.join("mcp-config.json"), "mcpServers"),
            Self::OpenCode => {
                let with_comments = Some(folder.join("opencode.jsonc")).filter(|it| it.exists());
                (with_comments.unwrap_or(folder.join("opencode.json")), "mcp")
            }
            Self::Pi | Self::Cursor => (folder.join("mcp.json"), "mcpServers"),
        }
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl FromStr for Agent {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|agent| agent.to_string() == name);
        found.ok_or_else(|| format!("the agents are {}", skillpen_policy::listed(Self::ALL)))
    }
}
