//! From files to a validated [`Package`], with its findings, needs and digest.
//! No async, no network.

mod access;
mod budget;
mod facts;
mod finding;
mod header;
mod launch;
mod limits;
mod lint;
mod needs;
mod package;
mod path;
mod placeholder;
mod runtime;
mod script;
mod shared;
mod source;
mod tables;
mod text;
mod version;

pub use access::Asks;
pub use budget::{is_budget_spent, within_budget};
pub use facts::parse_shell;
pub use finding::{Finding, Refusal, Severity};
pub use header::Header;
pub use launch::Launch;
pub use limits::{PackageLimits, format_size};
pub use lint::{LfsPointer, lint, similar_descriptions};
pub use needs::{
    Basis, Ecosystem, Evidence, Needs, NpmProject, Pin, Pins, ProgramNeed, PythonLockFile,
    Requirement, RuntimeNeed, Survey, VariableNeed,
};
pub use package::{File, Package};
pub use path::PackagePath;
pub use runtime::Runtime;
pub use script::{Script, Shebang};
pub use source::{HoldsSecret, IsSecret, Reading, Source};
pub use tables::{Words, conda_package_for, npm_package_for, python_package_for};
pub use version::{Version, VersionRange};
