//! A template is a named environment. It is installed on first use, as a shell command's would be.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use skillpen_environments::Provision;
use skillpen_sandbox::{Item, Limits, PROVISIONED, SandboxSpec};

use super::{layer, locked};
use crate::ground::Ground;
use crate::install::Order;
use crate::loaded::{Contents, Loaded, Origin};
use crate::run::stage::Stage;
use crate::{Consent, Error, ErrorKind, Grant, Principal, Service, Unattended, shell};

const BUILT_IN: [(&str, &str); 2] = [
    ("base", "pip==26.3.1"),
    (
        "code-interpreter-v1",
        "pip==26.3.1 ipykernel==7.4.0 bash_kernel==0.10.0 numpy==2.4.6 pandas==3.1.2 \
         matplotlib==3.11.2 pillow==13.0.0",
    ),
];

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Template {
    /// As in a [`Grant`], as are the programs.
    pub packages: Vec<String>,
    pub programs: Vec<String>,
    pub env: BTreeMap<String, String>,
}

pub(super) struct Built {
    pub shell: Loaded,
    pub ground: Arc<Ground>,
    pub provision: Arc<Provision>,
    spec: SandboxSpec,
    variables: BTreeMap<String, String>,
}

impl Built {
    pub fn stage(&self, limits: Limits) -> Stage {
        let mut variables = self.variables.clone();
        variables.entry("OMP_NUM_THREADS".into()).or_insert(limits.cpus.ceil().to_string());
        Stage {
            spec: SandboxSpec { limits, ..self.spec.clone() },
            variables,
            words: vec![String::new()],
        }
    }
}

impl Service {
    pub(super) async fn template(&self, who: &Principal, name: &str) -> Result<Arc<Built>, Error> {
        let template = self.find_template(name)?;
        let cell = locked(&self.fleet.templates).entry(name.to_owned()).or_default().clone();
        cell.get_or_try_init(|| Box::pin(self.build(who, name, template))).await.cloned()
    }

    fn find_template(&self, name: &str) -> Result<Template, Error> {
        let built_in = || {
            let (_, packages) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
            let packages = packages.split_whitespace().map(str::to_owned).collect();
            Some(Template { packages, ..Template::default() })
        };
        self.config.templates.get(name).cloned().or_else(built_in).ok_or_else(|| {
            let written = self.config.templates.keys().map(String::as_str);
            let mut names: Vec<_> =
                BUILT_IN.map(|(name, _)| name).into_iter().chain(written).collect();
            names.sort_unstable();
            names.dedup();
            Error::new(
                ErrorKind::NotFound,
                format!("there is no template called `{name}`"),
                format!(
                    "Use one of {}, or add it to [templates] in the settings.",
                    names.join(", ")
                ),
            )
        })
    }

    async fn build(
        &self,
        who: &Principal,
        name: &str,
        template: Template,
    ) -> Result<Arc<Built>, Error> {
        let Template { packages, programs, env } = template;
        let network = Some(self.config.ceiling.network.clone());
        // Under a name of its own, for `gc` and the audit log.
        let mut package = self.plain_shell(who).package().clone();
        package.id = format!("template-{name}");
        let origin = Origin::Internal(format!("the template {name}"));
        let mut shell = Loaded::new(Contents::new(package), origin, who.via);
        shell.grant = Grant { packages, programs, network, ..Grant::default() };
        shell.grant.check()?;
        super::terms::check_variables(&env)?;
        // The operator approved it by writing the template, or by turning this API on.
        let (script, consent) = (&shell::script(), &Consent::Given);
        let order =
            Order { who, skill: &shell, script, consent, driver: None, caller: &Unattended };
        let provided = self.provide(order).await.map_err(|error| Error {
            message: format!("the template `{name}` cannot be installed: {}", error.message),
            hint: format!("The operator can define [templates.{name}] in the settings."),
            ..error
        })?;
        let mut spec = SandboxSpec {
            items: Vec::new(),
            mounts: Vec::new(),
            private_paths: self.private_paths(),
            limits: self.config.limits.sandbox,
            network: None,
            views: Vec::new(),
        };
        let mut variables =
            provided.provision.apply(&mut spec, "/opt/skillpen/template").into_iter().collect();
        // Another skillpen can then use this server as its provider.
        spec.items.splice(..0, PROVISIONED.map(|folder| (folder.to_owned(), Item::Scratch)));
        layer::add(&mut spec, &mut variables).map_err(Error::internal)?;
        variables.extend(env);
        Ok(Arc::new(Built {
            shell,
            ground: provided.ground,
            provision: Arc::new(provided.provision),
            spec,
            variables,
        }))
    }
}
