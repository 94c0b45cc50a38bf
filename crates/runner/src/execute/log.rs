//! The latest output of a background run, in two files that take turns.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const FILE_BYTES: usize = 1 << 20;

pub struct OutputLog {
    path: PathBuf,
    file: File,
    written: usize,
}

impl OutputLog {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        Ok(Self { file: File::create(&path)?, path, written: 0 })
    }

    pub fn read(path: &Path) -> io::Result<Vec<u8>> {
        Ok([fs::read(older(path)).unwrap_or_default(), fs::read(path)?].concat())
    }

    pub fn remove(path: &Path) {
        let _ = (fs::remove_file(older(path)), fs::remove_file(path));
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.written >= FILE_BYTES {
            fs::rename(&self.path, older(&self.path))?;
            *self = Self::create(self.path.clone())?;
        }
        self.written += bytes.len();
        self.file.write_all(bytes)
    }
}

fn older(path: &Path) -> PathBuf {
    path.with_extension("older")
}
