//! The files' contents of one run, old and new, each under its SHA-256.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::host::Host;
use crate::node::Node;

/// Its folder is made with the first file.
#[derive(Clone)]
pub(crate) struct Content(pub PathBuf);

pub(crate) struct Writer {
    file: NamedTempFile,
    hasher: Sha256,
    size: u64,
}

impl Content {
    pub fn writer(&self) -> io::Result<Writer> {
        let file = NamedTempFile::new_in(&self.0).or_else(|_| {
            make_private_folder(&self.0).and_then(|()| NamedTempFile::new_in(&self.0))
        })?;
        Ok(Writer { file, hasher: Sha256::new(), size: 0 })
    }

    /// Returns the file with the digest and size of what was written.
    pub fn finish(&self, writer: Writer, mut file: Node) -> io::Result<Node> {
        if let Node::File { sha256, size, .. } = &mut file {
            let name = sha256.insert(hex::encode(writer.hasher.finalize()));
            *size = writer.size;
            // An earlier copy may have been flushed already.
            if !self.path(name).exists() {
                writer.file.persist(self.path(name))?;
            }
        }
        Ok(file)
    }

    pub fn put(&self, mut source: impl Read, file: Node) -> io::Result<Node> {
        let mut writer = self.writer()?;
        io::copy(&mut source, &mut writer)?;
        self.finish(writer, file)
    }

    /// Keeps what is needed to make the host's node again.
    pub fn keep(&self, host: &mut Host, path: &Path, node: Node) -> io::Result<Node> {
        match node {
            Node::File { .. } => self.put(host.open(path)?, node),
            Node::Special => Err(io::Error::other("it is not a regular file")),
            other => Ok(other),
        }
    }

    pub fn path(&self, sha256: &str) -> PathBuf {
        self.0.join(sha256)
    }

    pub fn open(&self, file: &Node) -> io::Result<File> {
        File::open(self.path(file.sha256().ok_or(io::ErrorKind::NotFound)?))
    }

    /// `None` for anything but a kept file of at most this size.
    pub fn read(&self, file: &Node, most: u64) -> Option<Vec<u8>> {
        file.size().filter(|size| *size <= most)?;
        fs::read(self.path(file.sha256()?)).ok()
    }

    /// Removes all others, and returns the size of what is left.
    pub fn retain(&self, wanted: &HashSet<&str>) -> u64 {
        let mut bytes = 0;
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(|name| wanted.contains(name)) {
                bytes += entry.metadata().map_or(0, |metadata| metadata.len());
            } else {
                let _ = fs::remove_file(entry.path());
            }
        }
        bytes
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub(crate) fn digest(mut source: impl Read) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}

pub(crate) fn make_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
