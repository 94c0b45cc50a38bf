//! Runs in a git project.

mod background;
mod changes;
mod client;
mod exec;
mod git;
mod held;
mod loss;
mod secrets;
mod seen;
mod served;
mod state;
mod terminal;

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command};

use serde_json::Value;

use crate::support::{Ran, World, binary, finish};

/// A world whose project is a git repository, with a home folder of its own.
pub struct Project {
    world: World,
    /// What makes a run use a view, or a copy.
    flags: &'static [&'static str],
}

impl Deref for Project {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// The rules are the same for both.
pub fn with_view_and_copy(test: impl Fn(Project)) {
    for flags in [&[][..], &["--copy"]] {
        println!("with {flags:?}");
        test(Project { flags, ..Project::new() });
    }
}

impl Project {
    /// Its skill's `go.sh` runs what is in the variable SCRIPT.
    pub fn new() -> Self {
        let project = Self { world: World::with_script("eval \"$SCRIPT\""), flags: &[] };
        project.write(
            "home/.gitconfig",
            "[user]\nname = Test User\nemail = user@example.com\n[init]\ndefaultBranch = main",
        );
        project.host("git init -q");
        project
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        self.world.write(path, content);
        self
    }

    pub fn prepare(&self, program: impl AsRef<std::path::Path>, args: &[&str]) -> Command {
        let mut command = self.world.prepare(program, args);
        command.env("HOME", self.path("home")).env("SKILLPEN", binary());
        for (name, _) in std::env::vars()
            .filter(|(name, _)| name.starts_with("GIT_") || name == "XDG_CONFIG_HOME")
        {
            command.env_remove(name);
        }
        command
    }

    /// Runs a line outside any sandbox, in the project, and returns its output.
    #[track_caller]
    pub fn host(&self, line: &str) -> String {
        finish(&mut self.prepare("bash", &["-ec", line]), b"").ok().to_owned()
    }

    pub fn skillpen(&self, args: &[&str]) -> Ran {
        finish(&mut self.prepare(binary(), args), b"")
    }

    pub fn sandboxed(&self, script: &str, args: &[&str]) -> Command {
        let (skill, variable) = (self.text_path("skill"), format!("SCRIPT={script}"));
        self.prepare(
            binary(),
            &[&["run", &skill, "go.sh", "--env", &variable], self.flags, args].concat(),
        )
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.sh_with(script, &[])
    }

    pub fn sh_with(&self, script: &str, args: &[&str]) -> Ran {
        finish(&mut self.sandboxed(script, args), b"")
    }

    pub fn sh_in(&self, folder: &str, script: &str, args: &[&str]) -> Ran {
        finish(self.sandboxed(script, args).current_dir(self.path(folder)), b"")
    }

    /// Returns once the script has printed a line.
    pub fn start(&self, script: &str) -> Child {
        let mut child = self.sandboxed(script, &[]).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        child
    }

    /// The paths that a script's run has in a state.
    #[track_caller]
    pub fn paths(&self, state: &str, script: &str) -> Vec<String> {
        let result = self.sh_with(script, &["--json"]).json();
        assert_eq!(result["exit_code"], 0, "{result:#}");
        paths_in(&result, state)
    }

    /// The project's files, less git's own.
    pub fn files(&self) -> Vec<String> {
        let line = r"find . -mindepth 1 -name .git -prune -o -type l -printf '%P@\n' -o -type d -empty -printf '%P/\n' \
            -o -type f -printf '%P=' -exec sh -c 'echo $(cat $0)' {} \; | LC_ALL=C sort";
        self.host(line).lines().map(str::to_owned).collect()
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.path(&format!("project/{path}")).metadata().unwrap().permissions().mode() & 0o7777
    }

    /// Whether this machine can mount a view. Where the variable is set, it must.
    pub fn has_views(&self) -> bool {
        let ran = self.sh("true");
        let has_views = !ran.stderr.contains("works on a copy");
        assert!(has_views || std::env::var_os("SKILLPEN_TEST_REQUIRE_VIEWS").is_none(), "{ran:#?}");
        has_views && self.flags.is_empty()
    }

    /// Runs a line in a mount namespace of its own, in which a tmpfs of this size is at `folder`.
    pub fn with_tmpfs(&self, folder: &str, size: &str, line: &str) -> Ran {
        let folder = self.text_path(folder);
        let is_root = rustix::process::geteuid().is_root();
        let flags: &[_] = if is_root { &["-m"] } else { &["-m", "-c", "--keep-caps"] };
        let setup = r#"mkdir -p "$0"; mount -t tmpfs -o "size=$1,mode=755" tmpfs "$0"
            exec setpriv --ambient-caps=-all --inh-caps=-all bash -c "$2""#;
        let args = [flags, &["bash", "-ec", setup, &folder, size, line]].concat();
        finish(&mut self.prepare("unshare", &args), b"")
    }
}

pub fn paths_in(result: &Value, state: &str) -> Vec<String> {
    let files = result["files"].as_array().unwrap_or_else(|| panic!("{result:#}")).iter();
    files
        .filter(|file| file["state"] == state)
        .map(|file| file["path"].as_str().unwrap().to_owned())
        .collect()
}
