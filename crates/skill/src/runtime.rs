//! The programs that run scripts.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Runtime {
    Python,
    Bash,
    Node,
    Bun,
    Ruby,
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
            Self::Ruby => "ruby",
            Self::Other(name) => name,
        }
    }

    pub fn is_shell(&self) -> bool {
        matches!(self.name(), "bash" | "sh" | "dash" | "zsh" | "ksh")
    }

    /// The runtime that a program belongs to, such as Python for `python3.12`.
    pub fn of_program(program: &str) -> Self {
        match program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "python" if !program.starts_with("python2") => Self::Python,
            "bash" => Self::Bash,
            "node" | "nodejs" => Self::Node,
            "bun" => Self::Bun,
            "ruby" => Self::Ruby,
            _ => Self::Other(program.to_owned()),
        }
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
