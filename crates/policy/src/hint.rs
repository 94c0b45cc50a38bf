//! What to do about an error. It becomes text only where the error is shown, so that code can
//! adapt a hint without reading its words.

use std::error::Error;
use std::{fmt, io};

use rustix::io::Errno;
use serde::{Serialize, Serializer};

#[derive(Debug, Clone, PartialEq)]
pub enum Hint {
    Text(String),
    /// `skillpen prepare` with these arguments approves the error's plan.
    Approve {
        arguments: String,
    },
    /// The log of this MCP server has the cause. The advice may be empty.
    ServerLog {
        server: String,
        advice: String,
    },
}

impl Hint {
    /// With a further sentence.
    pub fn and(self, more: &str) -> Self {
        match self {
            Self::ServerLog { server, advice } => {
                Self::ServerLog { server, advice: format!("{advice} {more}").trim().into() }
            }
            other => format!("{other} {more}").into(),
        }
    }

    /// For a fault that is not the caller's. Only the system's own error tells what is short.
    pub(crate) fn for_cause(cause: &(dyn Error + 'static)) -> Self {
        let mut causes = std::iter::successors(Some(cause), |cause| (*cause).source());
        let errno = causes.find_map(|cause| {
            let of_io = cause.downcast_ref::<io::Error>().and_then(Errno::from_io_error);
            of_io.or(cause.downcast_ref().copied())
        });
        Self::from(match errno {
            Some(Errno::NOSPC | Errno::DQUOT) => {
                "Free some disk space. `skillpen gc` removes what is unused."
            }
            Some(Errno::NOMEM | Errno::AGAIN | Errno::MFILE | Errno::NFILE) => {
                "This machine is short of memory, processes or open files."
            }
            Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => {
                "Check the permissions of the files, and those of SKILLPEN_HOME."
            }
            _ => "Try again. If it happens again, please report it with this message.",
        })
    }
}

impl<T: Into<String>> From<T> for Hint {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => formatter.write_str(text),
            Self::Approve { arguments } => {
                write!(formatter, "To approve the plan, run: skillpen prepare {arguments}")
            }
            Self::ServerLog { server, advice } => formatter
                .write_str(format!("`skillpen mcp show {server}` has its log. {advice}").trim()),
        }
    }
}

impl Serialize for Hint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
