//! What must be installed for a workload, and the names that its environments are kept under.

use std::sync::Arc;

use skillpen_environments::{Assessment, Environments, Request, User};
use skillpen_policy::{Error, Grant};
use skillpen_skill::{Basis, Evidence, Needs, Requirement, Runtime, Script};

use super::Installer;
use crate::backend::Backend;
use crate::skill::{ResolvedSkill, shell};

pub struct Dependencies<'a> {
    /// For the audit log.
    pub(super) name: String,
    /// For a person, such as "the server notes".
    pub(super) purpose: String,
    owner: String,
    entry: &'a str,
    /// With the packages of the grant.
    pub needs: Arc<Needs>,
    pub(super) grant: &'a Grant,
    pub(super) script: Option<(&'a ResolvedSkill, &'a Script<'a>)>,
}

impl<'a> Dependencies<'a> {
    pub fn of_script(skill: &'a ResolvedSkill, script: &'a Script<'a>) -> Result<Self, Error> {
        let (mut needs, name) = (skill.contents.needs(script), skill.package().id.clone());
        if let Some(of_command) = &skill.command_needs {
            let mut other = of_command.clone();
            if shell::is_shell(script) {
                std::mem::swap(&mut needs, &mut other);
            }
            shell::merge(Arc::make_mut(&mut needs), Arc::unwrap_or_clone(other));
        }
        Ok(Self {
            purpose: match &skill.origin {
                crate::skill::Origin::Internal(purpose) => purpose.clone(),
                crate::skill::Origin::Shell => "the command".into(),
                _ if shell::is_shell(script) => name.clone(),
                _ => format!("{} of {name}", script.path),
            },
            name,
            owner: skill.owner(),
            entry: script.path.as_str(),
            needs: with_packages(needs, &skill.grant.packages)?,
            grant: &skill.grant,
            script: Some((skill, script)),
        })
    }

    /// For what is no skill's. The store keeps its environments under `name` and `entry`.
    pub fn of_program(
        (name, entry): (String, &'a str),
        purpose: String,
        needs: Needs,
        grant: &'a Grant,
    ) -> Result<Self, Error> {
        let needs = with_packages(needs.into(), &grant.packages)?;
        let owner = format!("builtin:{name}");
        Ok(Self { name, purpose, owner, entry, needs, grant, script: None })
    }

    pub fn user(&self) -> User<'_> {
        User { owner: &self.owner, script: self.entry }
    }
}

impl Installer {
    /// Without a backend, against the host.
    pub fn assess(&self, backend: Option<&Backend>, dependencies: &Dependencies<'_>) -> Assessment {
        let mut needs = dependencies.needs.clone();
        if dependencies.entry == shell::PATH {
            shell::add_runtimes(self.environments_on(backend), Arc::make_mut(&mut needs));
        }
        let request = Request {
            script: dependencies.script.map(|(skill, script)| (skill.package(), script)),
            needs: &needs,
            programs: &dependencies.grant.programs,
            user: Some(dependencies.user()),
        };
        self.assess_request(backend, &request)
    }

    pub fn assess_request(&self, backend: Option<&Backend>, request: &Request<'_>) -> Assessment {
        let mut assessment = self.environments_on(backend).assess(request);
        if backend.is_some_and(Backend::is_emulated) {
            assessment.forgo_installs();
        }
        assessment
    }

    fn environments_on<'a>(&'a self, backend: Option<&'a Backend>) -> &'a Environments {
        backend.map_or(&self.environments, |backend| &backend.environments)
    }
}

/// A package as `--with` takes it, and its ecosystem. Without a prefix, that is the runtime's own.
pub(crate) fn named_package<'a>(
    text: &'a str,
    runtime: &Runtime,
) -> Option<(&'a str, Requirement)> {
    let usual = match runtime {
        runtime if runtime.is_javascript() => "npm",
        Runtime::R => "r",
        _ => "python",
    };
    let evidence = Evidence { file: String::new(), line: None, reason: "asked for by name".into() };
    let named = text.split_once(':').filter(|(start, _)| ["npm", "python", "r"].contains(start));
    let (ecosystem, spec) = named.unwrap_or((usual, text));
    let package = match ecosystem {
        "npm" => Requirement::npm(spec, Basis::Declared, evidence),
        "r" => Requirement::r(spec, evidence),
        _ => Requirement::python(spec, Basis::Declared, evidence),
    };
    Some((ecosystem, package?))
}

/// For a grant, which may serve scripts of any language.
pub fn check_package(text: &str) -> Result<(), Error> {
    let is_named =
        [Runtime::Python, Runtime::Node].iter().any(|it| named_package(text, it).is_some());
    is_named.then_some(()).ok_or_else(|| not_a_package(text))
}

fn not_a_package(text: &str) -> Error {
    Error::invalid(
        format!("`{text}` is not a package"),
        "Write one package at a time, as pip or npm takes it, such as 'pandas>=2' or npm:chalk@5.",
    )
}

/// Puts the caller's packages before the script's own, in place of any of the same name.
fn with_packages(needs: Arc<Needs>, packages: &[String]) -> Result<Arc<Needs>, Error> {
    if packages.is_empty() {
        return Ok(needs);
    }
    let mut needs = Arc::unwrap_or_clone(needs);
    for text in packages {
        let (ecosystem, added) =
            named_package(text, &needs.runtime.runtime).ok_or_else(|| not_a_package(text))?;
        needs.python_pins.retain(|pin| ecosystem != "python" || pin.name != added.name);
        let list = match ecosystem {
            "npm" => &mut needs.npm.get_or_insert_default().packages,
            "r" => &mut needs.r,
            _ => &mut needs.python,
        };
        list.retain(|own| own.name != added.name);
        list.insert(0, added);
    }
    Ok(Arc::new(needs))
}
