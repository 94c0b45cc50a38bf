//! Python packages, by uv. Only wheels are ever installed, since that runs none of their code;
//! what has no wheel is first built into one, apart.

mod build;
mod pins;
mod resolve;
mod uv;

use std::sync::Arc;

use skillpen_skill::Requirement;

use self::uv::Uv;
use super::Job;
use super::step::{Step, StepNetwork};
use crate::InstallError;
use crate::local_store::{self, About, Entry, Environment};
use crate::recipe::digest;
use crate::request::PythonRequest;
use crate::tool::{CondaRequest, find_uv};

impl Job<'_> {
    pub(super) async fn python(
        &self,
        request: &PythonRequest,
    ) -> Result<(Entry, Arc<Environment>), InstallError> {
        let (store, recipe) = (&self.environments.store, request.recipe());
        let _turn = self.turn(&recipe.id()).await?;
        if let Some(found) = request.find(store, None) {
            return Ok(found);
        }
        let settings = self.environments.host().python_settings()?;
        let (program, python) =
            (self.tool(&find_uv(self.environments)).await?, self.tool(&request.base).await?);
        let staging = store.staging()?;
        let mut uv = Uv::new(self, &staging, &settings, program, python, &request.pins)?;
        let solution = uv.solve(request).await?;
        if let Some(version) = solution.other_python {
            self.say(&format!("the packages need Python {version}"));
            uv.python = self.tool(&self.environments.conda(CondaRequest::python(version))).await?;
        }
        let python = uv.python.clone();

        // A build could give a wheel any content, so it must not be able to take a clean lock's key.
        let built_for = if uv.has_built() { recipe.id() } else { String::new() };
        let base = python.key().map_or_else(|| request.base.identity(), str::to_owned);
        let key = digest([solution.lock.as_str(), &base, &built_for]);
        let _turn = self.turn(&key).await?;
        let environment = match store.open(&key) {
            Some(environment) => environment,
            None => {
                let inside = local_store::inside(&key);
                uv.install(&solution.lock, &inside).await?;
                staging.clear_work()?;
                self.say("compiling to bytecode");
                // Not the environment's own Python, which would run the packages' `.pth` files.
                let (path, lib) = (&*python.path, format!("{inside}/lib"));
                let compile =
                    [path, "-I", "-S", "-m", "compileall", "-qq", "-j0", "-x", "/tests/", &lib];
                let step = Step::new(StepNetwork::Nothing, staging.root(), &inside).tool(&python);
                // It fails for any file of another Python's syntax, which does no harm.
                let _ = self.run(&step, &compile).await?;
                let about = About {
                    label: format!("Python: {}", names(&request.requirements)),
                    base: python.key().map(str::to_owned),
                    python: python.version,
                };
                store.publish(staging, &key, &solution.lock, about)?
            }
        };
        let entry = Entry { recipe, key, left_out: solution.left_out };
        store.remember(&entry)?;
        Ok((entry, environment))
    }
}

pub(super) fn names<'a>(requirements: impl IntoIterator<Item = &'a Requirement>) -> String {
    let names = requirements.into_iter().map(|requirement| requirement.name.as_str());
    names.collect::<Vec<_>>().join(", ")
}
