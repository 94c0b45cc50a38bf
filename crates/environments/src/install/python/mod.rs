//! Python packages, by uv. Only wheels are ever installed, since that runs none of their code;
//! what has no wheel is first built into one, apart.

mod build;
mod resolve;
mod uv;

use std::sync::Arc;

use skillpen_skill::Requirement;

use self::uv::Uv;
use super::Job;
use super::step::{Reach, Step};
use crate::InstallError;
use crate::recipe::digest;
use crate::request::PythonOrder;
use crate::shelf::{self, About, Entry, Environment};
use crate::tool::{CondaOrder, find_uv};

impl Job<'_> {
    pub(super) async fn python(
        &self,
        order: &PythonOrder,
    ) -> Result<(Entry, Arc<Environment>), InstallError> {
        let (shelf, recipe) = (&self.environments.shelf, order.recipe());
        let _turn = self.turn(&recipe.id()).await?;
        if let Some(found) = order.find(shelf, None) {
            return Ok(found);
        }
        let settings = self.environments.host().python_settings()?;
        let (program, python) =
            (self.tool(&find_uv(self.environments)).await?, self.tool(&order.base).await?);
        let staging = shelf.staging()?;
        let mut uv = Uv::new(self, &staging, &settings, program, python)?;
        let solution = uv.solve(order).await?;
        if let Some(version) = solution.other_python {
            self.say(&format!("the packages need Python {version}"));
            uv.python = self.tool(&self.environments.conda(CondaOrder::python(version))).await?;
        }
        let python = uv.python.clone();

        // A build could give a wheel any content, so it must not be able to take a clean lock's key.
        let built_for = if uv.has_built() { recipe.id() } else { String::new() };
        let base = python.key().map_or_else(|| order.base.identity(), str::to_owned);
        let key = digest([solution.lock.as_str(), &base, &built_for]);
        let _turn = self.turn(&key).await?;
        let environment = match shelf.open(&key) {
            Some(environment) => environment,
            None => {
                let inside = shelf::inside(&key);
                uv.install(&solution.lock, &inside).await?;
                staging.clear_work()?;
                self.say("compiling to bytecode");
                // Not the environment's own Python, which would run the packages' `.pth` files.
                let compile = [
                    &python.path,
                    "-I",
                    "-S",
                    "-m",
                    "compileall",
                    "-qq",
                    "-j0",
                    "-x",
                    "/tests/",
                    &format!("{inside}/lib"),
                ];
                // It fails for any file of another Python's syntax, which does no harm.
                let _ = self
                    .run(
                        &Step::new(Reach::Nothing, staging.root(), &inside).tool(&python),
                        &compile,
                    )
                    .await?;
                let about = About {
                    label: format!("Python: {}", names(&order.requirements)),
                    base: python.key().map(str::to_owned),
                    python: python.version,
                };
                shelf.publish(staging, &key, &solution.lock, about)?
            }
        };
        let entry = Entry { recipe, key, left_out: solution.left_out };
        shelf.remember(&entry)?;
        Ok((entry, environment))
    }
}

pub(super) fn names<'a>(requirements: impl IntoIterator<Item = &'a Requirement>) -> String {
    requirements
        .into_iter()
        .map(|requirement| requirement.name.as_str())
        .collect::<Vec<_>>()
        .join(", ")
}
