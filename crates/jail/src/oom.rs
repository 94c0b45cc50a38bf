//! Has a shortage of memory kill scripts before the guest and the host.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::OnceLock;

/// This process's `oom_score_adj`. It is opened once, before Landlock forbids writes to `/proc`,
/// which keeps a script from lowering the score that it inherits.
pub struct OomScore {
    file: File,
    usual: Vec<u8>,
}

impl OomScore {
    pub fn of_this_process() -> io::Result<&'static Self> {
        static OWN: OnceLock<OomScore> = OnceLock::new();
        if let Some(own) = OWN.get() {
            return Ok(own);
        }
        let mut file = File::options().read(true).write(true).open("/proc/self/oom_score_adj")?;
        let mut usual = Vec::new();
        file.read_to_end(&mut usual)?;
        Ok(OWN.get_or_init(|| Self { file, usual }))
    }

    /// A child that `spawn` starts has the highest score.
    pub fn highest_during<T>(&self, spawn: impl FnOnce() -> T) -> io::Result<T> {
        (&self.file).write_all(b"1000")?;
        let child = spawn();
        (&self.file).write_all(&self.usual).map(|()| child)
    }
}
