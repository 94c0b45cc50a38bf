//! From a lock to a virtual environment. Only the wheels that the store lacks are downloaded.

use std::fs;
use std::path::PathBuf;

use super::link::Linker;
use super::pylock::Wheel;
use super::uv::Uv;
use crate::InstallError;
use crate::install::step::{Step, StepNetwork, UNNAMED};
use crate::local_store::Staging;

const UNPACK: &str = include_str!("unpack.py");
const COMPILE: &str = include_str!("compile.py");
const LIST: &str = "/opt/skillpen/install/wheels.txt";
const UNPACKED: &str = "unpacked";

impl Uv<'_> {
    /// Fills the root of `draft`, which sandboxes will see at `inside`. `keys` are the wheels' own.
    pub async fn assemble(
        &self,
        wheels: &[Wheel],
        keys: &[String],
        draft: &Staging,
        inside: &str,
    ) -> Result<(), InstallError> {
        let store = &self.job.environments.store;
        let (mut stored, mut missing) = (Vec::new(), Vec::new());
        for (place, key) in keys.iter().enumerate() {
            match store.wheel(key) {
                Some(folder) => stored.push((place, folder)),
                None => missing.push(place),
            }
        }
        if !stored.is_empty() {
            self.job.say(&format!("sharing {} package(s) that are here already", stored.len()));
        }
        let linking = async {
            // From here on, no sandbox may have the root writable.
            self.make_root(draft, inside).await?;
            let python = format!("{inside}/bin/python");
            Ok(Linker::new(draft.root(), self.python.path.clone(), python).link(stored).await?)
        };
        let wanted: Vec<_> = missing.iter().map(|&place| &wheels[place]).collect();
        let (linker, unpacked) = tokio::try_join!(linking, self.unpack(&wanted))?;

        fs::create_dir(draft.new_wheels())?;
        let mut new = Vec::new();
        for (place, folder) in missing.into_iter().zip(unpacked) {
            let kept = draft.new_wheels().join(&keys[place]);
            fs::rename(folder, &kept)?;
            // Another install may have stored it in the meantime.
            new.push((place, store.wheel(&keys[place]).unwrap_or(kept)));
        }
        linker.link(new).await?;
        Ok(())
    }

    /// Without a network, since uv starts the Python, and one with conda-forge's packages runs their `.pth` files.
    async fn make_root(&self, draft: &Staging, inside: &str) -> Result<(), InstallError> {
        draft.clear_work()?;
        let step = Step::new(StepNetwork::Nothing, draft.root(), inside)
            .tool(&self.program)
            .tool(self.runtime())
            .variables(&[("UV_NO_CACHE", "1"), ("UV_NO_CONFIG", "1")]);
        let shares_packages = self.fallbacks.python.is_some();
        self.make_venv(&step, self.runtime(), inside, shares_packages).await
    }

    /// Returns each wheel's folder.
    async fn unpack(&self, wheels: &[&Wheel]) -> Result<Vec<PathBuf>, InstallError> {
        if wheels.is_empty() {
            return Ok(Vec::new());
        }
        self.job.say(&format!("downloading {} package(s)", wheels.len()));
        let top = self.staging.make_work_folder(UNPACKED)?;
        let inside = format!("{}/{UNPACKED}", Staging::work_inside(UNNAMED));
        let names: Vec<_> = wheels.iter().map(|_| unguessable()).collect();
        let lines = names
            .iter()
            .zip(wheels)
            .map(|(name, wheel)| format!("{inside}/{name} {}\n", wheel.requirement(" ")));
        let step = self.download_step().file(LIST, lines.collect()).shown();
        let (python, uv) = (&*self.python.path, &*self.program.path);
        let script = [python, "-I", "-S", "-c", UNPACK, LIST, uv, "pip", "install", "--quiet"];
        let flags = ["--python", python, "--no-deps", "--only-binary", ":all:", "--require-hashes"];
        let unpacked = self.job.run(&step, &[&script[..], &flags].concat()).await?;
        unpacked.map_err(|output| output.about("the Python packages"))?;

        self.job.say("compiling to bytecode");
        let workers = std::thread::available_parallelism().map_or(2, usize::from).to_string();
        let step = Step::new(StepNetwork::Nothing, top.clone(), &inside).tool(&self.python);
        // Without bytecode, a package only starts more slowly.
        let _ =
            self.job.run(&step, &[python, "-I", "-S", "-c", COMPILE, &inside, &workers]).await?;
        Ok(names.iter().map(|name| top.join(name)).collect())
    }
}

/// Some releases of uv let a wheel write to a path of its choice. It cannot name such a folder.
pub(super) fn unguessable() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
