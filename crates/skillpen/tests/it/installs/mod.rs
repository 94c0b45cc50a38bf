//! Installs, by the real uv and npm. `public` uses the machine's registries. The others use a
//! private mirror of the tests' own, whose packages can misbehave, in a network with no way out.

mod approval;
mod authors;
mod fallbacks;
mod hints;
mod hooked;
mod isolation;
mod launchers;
mod local_store;
mod locking;
mod locks;
mod public;
mod retries;
mod servers;
mod sharing;
mod waiting;

use std::fs::{self, File};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::internet::Internet;
use crate::support::{Ran, World, binary, finish};

const PLAIN: &str = "import plain; print(plain.NAME)";

/// Gives a world uv, and Node and git where this machine lacks them, so that each test need not
/// download them. Returns the folder that has pip's wheel.
pub fn lend_installers(world: &World) -> PathBuf {
    let target = std::env::var_os("CARGO_TARGET_TMPDIR");
    let seed = Path::new(&target.unwrap_or(env!("CARGO_TARGET_TMPDIR").into())).join("installers");
    fs::create_dir_all(&seed).unwrap();
    let turn = File::open(&seed).unwrap();
    turn.lock().unwrap();
    let maker = World::on(None);
    maker.write("skill/repack.py", include_str!("repack.py"));
    maker.write("skill/tools.sh", "npm --version; git --version");
    for script in ["repack.py", "tools.sh"] {
        let mut command = maker.command(&["run", &maker.text_path("skill"), script, "--yes"]);
        finish(command.env("SKILLPEN_HOME", seed.join("data")), b"").ok();
    }
    fs::create_dir_all(world.path("data")).unwrap();
    let mut copy = Command::new("cp");
    copy.arg("-a").arg(seed.join("data/environments")).arg(world.path("data"));
    assert!(copy.status().unwrap().success());
    fs::rename(maker.path("project"), world.path("wheels")).unwrap();
    world.path("wheels")
}

struct Mirror(Internet);

impl Mirror {
    fn new() -> Self {
        let world = Internet::new();
        for wheel in fs::read_dir(lend_installers(&world)).unwrap().map(Result::unwrap) {
            fs::copy(wheel.path(), world.path("internet").join(wheel.file_name())).unwrap();
        }
        fs::remove_file(world.path("skill/client.py")).unwrap();
        let npmrc = "registry=https://localhost:9443/npm/\n//localhost:9443/:_authToken=s3cret\n";
        world
            .write("internet/registry.py", include_str!("registry.py"))
            .write("internet/spy.py", include_str!("spy.py"))
            .write("internet/spy.js", include_str!("spy.js"))
            .write("internet/terminal.py", include_str!("terminal.py"))
            .write("internet/asked", "")
            .write("npmrc", npmrc)
            .write("pip.conf", "[global]\nindex-url = https://ann:s3cret@localhost:9443/simple\n");
        Self(world)
    }

    /// Any command, with the servers up and the mirror in pip's and npm's settings.
    fn around(&self, words: &[&str]) -> Command {
        let servers = ["../internet/servers.py", "../internet"];
        let registry = ["python3", "../internet/registry.py", "../internet"];
        let mut command = self.prepare("python3", &[&servers[..], &registry, words].concat());
        for (name, _) in std::env::vars() {
            let upper = name.to_uppercase();
            let starts = ["PIP_", "UV_", "NPM_", "SSL_"];
            if upper.ends_with("_PROXY") || starts.iter().any(|start| upper.starts_with(start)) {
                command.env_remove(name);
            }
        }
        command
            .env("SSL_CERT_FILE", self.path("internet/root.pem"))
            .env("XDG_CONFIG_HOME", self.path("config"))
            .env("PIP_CONFIG_FILE", self.path("pip.conf"))
            .env("npm_config_userconfig", self.path("npmrc"));
        command
    }

    /// `skillpen` and then the words of this line.
    fn command(&self, line: &str) -> Command {
        let mut command = self.around(&[binary().to_str().unwrap()]);
        command.args(line.split(' '));
        command
    }

    fn skillpen(&self, line: &str) -> Ran {
        finish(&mut self.command(line), b"")
    }

    fn run(&self, line: &str) -> Ran {
        self.skillpen(&format!("run ../skill {line}"))
    }

    /// The requests that the mirror got since this was last called.
    fn asked(&self) -> String {
        let asked = self.read("internet/asked");
        self.write("internet/asked", "");
        asked
    }

    /// The names in one folder of the local store, such as `ready` or `staging`.
    fn stored(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path("data/environments/v1").join(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// A second skill, in a folder of this name.
    fn add_skill(&self, name: &str, script: &str, code: &str) {
        self.write(&format!("{name}/SKILL.md"), self.read("skill/SKILL.md"));
        self.write(&format!("{name}/{script}"), code);
    }
}

impl Deref for Mirror {
    type Target = Internet;

    fn deref(&self) -> &Internet {
        &self.0
    }
}
