//! The programs that run scripts.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Runtime {
    Python,
    Bash,
    Node,
    Bun,
    Deno,
    Ruby,
    PowerShell,
    R,
    /// Any other program that a shebang names, `sh` included.
    Other(String),
}

impl Runtime {
    pub fn name(&self) -> &str {
        match self {
            Self::Python => "python",
            Self::Bash => "bash",
            Self::Node => "node",
            Self::Bun => "bun",
            Self::Deno => "deno",
            Self::Ruby => "ruby",
            Self::PowerShell => "pwsh",
            Self::R => "Rscript",
            Self::Other(name) => name,
        }
    }

    pub fn is_shell(&self) -> bool {
        matches!(self.name(), "bash" | "sh" | "dash" | "zsh" | "ksh")
    }

    pub fn is_javascript(&self) -> bool {
        matches!(self, Self::Node | Self::Bun | Self::Deno)
    }

    /// The one that runs files with this ending, unless they name another.
    pub fn of_extension(extension: &str) -> Option<Self> {
        Some(match extension.to_ascii_lowercase().as_str() {
            "py" => Self::Python,
            "sh" | "bash" => Self::Bash,
            "js" | "mjs" | "cjs" | "ts" | "mts" | "cts" => Self::Node,
            "rb" => Self::Ruby,
            "ps1" => Self::PowerShell,
            "r" => Self::R,
            _ => return None,
        })
    }

    /// The runtime that a program belongs to, such as Python for `python3.12`.
    pub fn of_program(program: &str) -> Self {
        match program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" if !program.starts_with("python2") => Self::Python,
            "bash" => Self::Bash,
            "node" | "nodejs" => Self::Node,
            "bun" => Self::Bun,
            "deno" => Self::Deno,
            "ruby" => Self::Ruby,
            "pwsh" => Self::PowerShell,
            "Rscript" => Self::R,
            _ => Self::Other(program.to_owned()),
        }
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
