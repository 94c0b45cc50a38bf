//! Asks an interpreter, or the shim in front of it, where it really is.

use std::hash::{Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use skillpen_skill::{Runtime, Version};
use xxhash_rust::xxh3::Xxh3;

/// Where version managers keep the user's choice, below the home folder.
const CHOICES: [&str; 4] = [
    ".tool-versions",
    ".config/mise/config.toml",
    ".volta/tools/user/platform.json",
    ".nvm/alias/default",
];

/// A shim takes some 50 ms to answer, so the answer is kept until anything that steers it changes.
pub(super) fn ask(
    runtime: &Runtime,
    program: &Path,
    home: Option<&Path>,
    cache: &Path,
) -> Option<(PathBuf, Version)> {
    let kept = cache.join(format!("{:016x}", signature(program, home)));
    if let Some(answer) = std::fs::read_to_string(&kept).ok().as_deref().and_then(parse) {
        return Some(answer);
    }
    let question: &[&str] = match runtime {
        // A virtual environment holds a project's packages, so its base is used instead.
        Runtime::Python => &[
            "-I",
            "-S",
            "-c",
            "import sys; print('%d.%d' % sys.version_info[:2]); print(getattr(sys, '_base_executable', sys.executable))",
        ],
        Runtime::Node => &["-p", "process.version + '\\n' + process.execPath"],
        _ => &["--disable-gems", "-rrbconfig", "-e", "puts RUBY_VERSION, RbConfig.ruby"],
    };
    // Not the current folder: it may be a stranger's, with a `.python-version` that names a program.
    let output = Command::new(program)
        .args(question)
        .current_dir("/")
        .env_remove("PWD")
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .output()
        .ok()?;
    let answer = parse(str::from_utf8(&output.stdout).ok()?)?;
    // Without a place to keep it, the question is only asked again.
    let _ = keep(&kept, cache, &output.stdout);
    Some(answer)
}

fn parse(answer: &str) -> Option<(PathBuf, Version)> {
    let mut lines = answer.lines().rev();
    Some((Path::new(lines.next()?).canonicalize().ok()?, Version::parse(lines.next()?)?))
}

fn keep(path: &Path, folder: &Path, answer: &[u8]) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(answer)?;
    file.persist(path)?;
    Ok(())
}

fn signature(program: &Path, home: Option<&Path>) -> u64 {
    let mut hasher = Xxh3::new();
    program.hash(&mut hasher);
    // pyenv, rbenv and nodenv keep the global choice beside their shims.
    let beside = program.ancestors().nth(2).map(|root| root.join("version"));
    let in_home = home.into_iter().flat_map(|home| CHOICES.map(|choice| home.join(choice)));
    for file in [program.to_owned()].into_iter().chain(beside).chain(in_home) {
        file.metadata()
            .ok()
            .map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
            .hash(&mut hasher);
    }
    // A shim set to "system" goes on along PATH.
    for variable in std::env::vars_os()
        .filter(|(name, _)| name == "PATH" || name.as_encoded_bytes().ends_with(b"_VERSION"))
    {
        variable.hash(&mut hasher);
    }
    hasher.finish()
}
