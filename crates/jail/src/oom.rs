//! Has a shortage of memory kill scripts before the guest and the host.

use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;

const PATH: &str = "/proc/self/oom_score_adj";

/// This process's `oom_score_adj`. It is opened once, before Landlock forbids writes to `/proc`,
/// which keeps a script from lowering the score that it inherits.
pub struct OomScore {
    /// `None` inside another sandbox that has forbidden such writes already.
    file: Option<File>,
    usual: Vec<u8>,
}

impl OomScore {
    pub fn of_this_process() -> io::Result<&'static Self> {
        static OWN: OnceLock<OomScore> = OnceLock::new();
        if let Some(own) = OWN.get() {
            return Ok(own);
        }
        let file = match File::options().write(true).open(PATH) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            opened => Some(opened?),
        };
        let usual = std::fs::read(PATH)?;
        Ok(OWN.get_or_init(|| Self { file, usual }))
    }

    /// A child that `spawn` starts has the highest score.
    pub fn highest_during<T>(&self, spawn: impl FnOnce() -> T) -> io::Result<T> {
        let Some(mut file) = self.file.as_ref() else { return Ok(spawn()) };
        file.write_all(b"1000")?;
        let child = spawn();
        file.write_all(&self.usual).map(|()| child)
    }
}
