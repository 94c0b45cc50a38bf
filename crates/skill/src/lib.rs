//! From files to a validated [`Package`], with its findings and digest. No async, no network.

mod finding;
mod header;
mod limits;
mod lint;
mod package;
mod path;
mod placeholder;
mod python;
mod script;
mod source;
mod text;

pub use finding::{Finding, Refusal, Severity};
pub use header::Header;
pub use limits::{PackageLimits, format_size};
pub use lint::{lint, similar_descriptions};
pub use package::{File, Package};
pub use path::PackagePath;
pub use script::{Runtime, Script, Shebang};
pub use source::{Reading, Source};
