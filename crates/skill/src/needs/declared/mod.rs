//! What a skill says of its needs, for a machine or for a reader.

mod header;
pub(super) mod lock;
mod manifest;
mod prose;
mod pyproject;
mod requirements;

pub(super) use self::header::Stated;
pub(super) use self::lock::Lock;
use self::lock::Pins;
pub(super) use self::manifest::Manifest;
pub use self::prose::Ecosystem;
pub(super) use self::prose::{Install, installs, prose};
pub(super) use self::pyproject::inline;
use super::{Evidence, Limit, Requirement};
use crate::Package;
use crate::facts::LARGEST;

/// The most packages that are taken from one list.
const MOST: usize = 500;

/// The Python packages that one file declares.
#[derive(Debug, Default)]
pub(super) struct Declarations {
    pub folder: String,
    /// For every script that needs any.
    pub general: Vec<Requirement>,
    /// Extras, groups and variants, which count only for a script that imports them.
    pub on_request: Vec<Requirement>,
    /// A PEP 723 list, to which nothing is added.
    pub is_complete: bool,
    pub python: Option<Limit>,
    /// As a PEP 723 block writes it.
    pub requires_python: Option<String>,
    /// The entries that have hashes.
    pub pins: Pins,
    /// What had to be passed over, and why.
    pub unread: Vec<Evidence>,
}

/// The reason for an entry that is no package.
fn passed_over(entry: &str) -> String {
    format!("`{}` is not a package from an index or a URL", crate::text::excerpt(entry))
}

pub(super) fn python_files(package: &Package) -> Vec<Declarations> {
    const MOST_FILES: usize = 32;
    let files = package.files.iter().filter(|(_, file)| file.content.len() <= LARGEST);
    let read = files.filter_map(|(path, file)| match path.name() {
        "pyproject.toml" => Some(pyproject::project(path, &file.text())),
        name if name.ends_with(".txt") && path.as_str().contains("requirements") => {
            requirements::read(package, path)
        }
        _ => None,
    });
    let mut read: Vec<_> = read.take(MOST_FILES).collect();
    // A requirements file comes before a project in the same folder.
    read.reverse();
    read
}
