//! The host's own interpreters and programs, and how little of the host each needs in view.

mod inventory;
mod prefix;
mod probe;

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use skillpen_skill::{Runtime, Version};

pub use self::inventory::Inventory;

/// Every native sandbox shows these.
const SYSTEM_FOLDERS: [&str; 5] = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"];

#[derive(Debug, Clone)]
pub struct Program {
    pub path: PathBuf,
    /// Known for Python, Node and Ruby.
    pub version: Option<Version>,
    /// What a sandbox must show for it to work.
    pub host_paths: Vec<PathBuf>,
    /// Unless it is the host's.
    pub image: Option<Arc<Inventory>>,
}

pub struct HostPrograms {
    pub(crate) image: Option<Arc<Inventory>>,
    search_path: Vec<PathBuf>,
    home: Option<PathBuf>,
    cache: PathBuf,
    known: Mutex<HashMap<PathBuf, Option<Program>>>,
}

impl HostPrograms {
    /// `cache` is a folder for what interpreters said of themselves.
    pub fn new(cache: PathBuf) -> Self {
        let mut search_path = Vec::new();
        let path = std::env::var_os("PATH").unwrap_or_default();
        // A relative entry would find a program in the current folder, which may be the skill's.
        for folder in std::env::split_paths(&path)
            .filter(|folder| folder.is_absolute())
            .chain(SYSTEM_FOLDERS.map(PathBuf::from))
        {
            if !search_path.contains(&folder) {
                search_path.push(folder);
            }
        }
        Self {
            image: None,
            search_path,
            home: std::env::home_dir(),
            cache,
            known: Mutex::default(),
        }
    }

    /// The first program on PATH, of one of these names, that works in a sandbox and `fits`.
    pub fn find(&self, names: &[&str], fits: impl Fn(&Program) -> bool) -> Option<Program> {
        if let Some(image) = &self.image {
            return names.iter().filter_map(|name| image.program(name)).find(fits);
        }
        let mut candidates = names
            .iter()
            .flat_map(|name| self.search_path.iter().map(move |folder| (name, folder.join(name))));
        // Held throughout, so that two threads do not ask one slow shim the same question.
        let mut known = self.known.lock();
        candidates.find_map(|(name, path)| {
            known
                .entry(path)
                .or_insert_with_key(|path| self.examine(name, path))
                .clone()
                .filter(&fits)
        })
    }

    fn examine(&self, name: &str, path: &Path) -> Option<Program> {
        path.metadata()
            .ok()
            .filter(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)?;
        let runtime = Runtime::of_program(name);
        if matches!(runtime, Runtime::Python | Runtime::Node | Runtime::Ruby) {
            let (path, version) = probe::ask(&runtime, path, self.home.as_deref(), &self.cache)?;
            let host_paths = prefix::parts(&runtime, &path, version, self.home.as_deref());
            return Some(Program { path, version: Some(version), host_paths, image: None });
        }
        let real = path.canonicalize().ok()?;
        if is_system(&real) {
            // A program may act on the name that it was called by.
            let path = if is_system(path) { path.to_owned() } else { real };
            return Some(Program { path, version: None, host_paths: Vec::new(), image: None });
        }
        // Anything else comes alone, so a wrapper script would find nothing to wrap.
        // PowerShell is the exception: its folder is all its own, and holds its libraries.
        let libraries = real.with_file_name("pwsh.dll");
        let shown = real.parent().filter(|_| libraries.exists()).unwrap_or(&real).to_owned();
        (is_binary(&real) && real.file_name() == path.file_name()).then(|| Program {
            path: real.clone(),
            version: None,
            host_paths: vec![shown],
            image: None,
        })
    }
}

fn is_system(path: &Path) -> bool {
    ["/usr", "/bin", "/sbin", "/lib"].iter().any(|folder| path.starts_with(folder))
}

fn is_binary(path: &Path) -> bool {
    let mut magic = [0; 4];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}
