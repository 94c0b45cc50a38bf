use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::backing::Backing;

/// Cargo sets these when it runs the tests. The interop suites set them to copies.
pub fn binary() -> PathBuf {
    std::env::var_os("CARGO_BIN_EXE_skillpen")
        .unwrap_or(env!("CARGO_BIN_EXE_skillpen").into())
        .into()
}

pub fn crate_folder() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into()).into()
}

/// A temporary folder with `data` for skillpen, a `skill` called demo, and a `project` to run in.
pub struct World {
    _folder: tempfile::TempDir,
    root: PathBuf,
    /// `None` keeps all in the data folder.
    pub backing: Option<Backing>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    /// interop/replicas.sh runs the store's tests once more, with PostgreSQL and a bucket.
    pub fn new() -> Self {
        Self::on(std::env::var_os("SKILLPEN_TEST_SHARED").map(|_| Backing::new()))
    }

    pub fn on(backing: Option<Backing>) -> Self {
        let folder = tempfile::Builder::new().prefix("skillpen-test").tempdir().unwrap();
        let world = Self { root: folder.path().canonicalize().unwrap(), _folder: folder, backing };
        fs::create_dir(world.path("project")).unwrap();
        world.write("skill/SKILL.md", "---\nname: demo\ndescription: Does one thing.\n---\n");
        world
    }

    /// With a bash script, `go.sh`.
    pub fn with_script(script: &str) -> Self {
        let world = Self::new();
        world.write("skill/go.sh", script);
        world
    }

    pub fn backing(&self) -> &Backing {
        self.backing.as_ref().unwrap()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn text_path(&self, path: &str) -> String {
        self.path(path).to_str().unwrap().to_owned()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
        self
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// `path=text` for each file below a folder, and `path/` for each empty folder.
    pub fn tree(&self, folder: &str) -> Vec<String> {
        let mut found = Vec::new();
        for entry in fs::read_dir(self.path(folder)).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            let path = format!("{folder}/{name}");
            match entry.file_type().unwrap() {
                kind if kind.is_symlink() => found.push(format!("{name}@")),
                kind if kind.is_file() => found.push(format!("{name}={}", self.read(&path).trim())),
                _ if self.tree(&path).is_empty() => found.push(format!("{name}/")),
                _ => found.extend(self.tree(&path).iter().map(|below| format!("{name}/{below}"))),
            }
        }
        found.sort();
        found
    }

    /// `program`, set to run in the project with this world's data folder.
    pub fn prepare(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .args(args)
            .current_dir(self.path("project"))
            .env("SKILLPEN_HOME", self.path("data"));
        // No test may fall back on this machine's own engine or cluster, or on a provider.
        command.env("DOCKER_HOST", format!("unix://{}", self.text_path("no-engine")));
        command.env("KUBECONFIG", self.path("no-cluster")).env_remove("KUBERNETES_SERVICE_HOST");
        for (name, _) in std::env::vars() {
            let providers =
                ["E2B_", "CUBE_", "ANTHROPIC_", "OPENAI_", "GEMINI_", "OPENROUTER_", "OLLAMA_"];
            if providers.iter().any(|provider| name.starts_with(provider)) {
                command.env_remove(name);
            }
        }
        for name in ["SKILLPEN_DATABASE_URL", "SKILLPEN_BLOB_URL", "SKILLPEN_KEY"] {
            command.env_remove(name);
        }
        self.backing.iter().for_each(|backing| backing.apply(&mut command));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.prepare(binary(), args)
    }

    pub fn skillpen(&self, args: &[&str]) -> Ran {
        finish(&mut self.command(args), b"")
    }

    /// `skillpen run ../skill` and then these words.
    pub fn run(&self, args: &[&str]) -> Ran {
        self.skillpen(&[&["run", "../skill"], args].concat())
    }
}

pub fn finish(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

impl Ran {
    /// The trimmed output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout.trim_end()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "{words:?} is not in {self:#?}");
        self
    }

    #[track_caller]
    pub fn refuses(&self, kind: &str, words: &str) {
        assert_eq!((self.code, self.stdout.as_str()), (125, ""), "{self:#?}");
        self.says(kind).says(words);
    }
}
