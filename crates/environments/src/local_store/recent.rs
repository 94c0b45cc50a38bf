//! Small Python indexes, with the releases that were lately found to be the newest.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{LocalStore, children, open_to_all};

const RECENT: &str = "recent";
const LIFETIME: Duration = Duration::from_hours(24);

impl LocalStore {
    /// `None` if it has no package. `name` stands for all that decides which release is the newest.
    pub fn recent_index(&self, name: &str) -> Option<PathBuf> {
        let index = self.top.join(RECENT).join(name);
        let is_fresh = |package: &PathBuf| {
            let age = package.metadata().and_then(|it| it.modified()).map(|time| time.elapsed());
            matches!(age, Ok(Ok(age)) if age < LIFETIME)
        };
        let (fresh, stale): (Vec<_>, Vec<_>) = children(&index).partition(is_fresh);
        stale.iter().try_for_each(|package| self.discard(package).map(drop)).ok()?;
        (!fresh.is_empty()).then_some(index)
    }

    /// `fill` writes the package's folder. One that is there already stays.
    pub fn add_recent(
        &self,
        name: &str,
        package: &str,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let (index, staging) = (self.folder(RECENT)?.join(name), self.staging()?);
        if fs::create_dir(&index).is_ok() {
            open_to_all(&index);
        }
        let draft = staging.work().join(package);
        fs::create_dir(&draft)?;
        fill(&draft)?;
        open_to_all(&draft);
        fs::rename(draft, index.join(package))
    }

    /// Returns the space that this frees.
    pub fn forget_recent(&self) -> io::Result<u64> {
        let folder = self.top.join(RECENT);
        if folder.exists() { self.discard(&folder) } else { Ok(0) }
    }
}
