//! Lists the skills in a source, their findings, and whether each script can run here.

use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use skillpen_environments::{Request, User};
use skillpen_policy::{Error, ErrorKind, Principal, listed};
use skillpen_runner::{Backend, Caller, Origin, ScriptReport};
use skillpen_skill::{
    Asks, Finding, Package, Reading, Severity, Survey, is_budget_spent, similar_descriptions,
};
use utoipa::ToSchema;

use crate::declared::declared_tools;
use crate::locate::builtin_named;
use crate::{Catalogue, LocalSource, Upload, gaps, packaged_servers};

#[derive(Debug, Default, Serialize)]
pub struct CheckReport {
    pub skills: Vec<SkillReport>,
    pub refused: Vec<RefusedSkill>,
    /// Zips that lie in the source and were not opened.
    pub archives: Vec<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SkillReport {
    pub path: String,
    pub id: String,
    pub name: String,
    pub description: String,
    pub allowed_tools: Vec<String>,
    pub findings: Vec<Finding>,
    pub scripts: Vec<ScriptReport>,
    /// What its header asks to be granted.
    pub asks: Asks,
    /// Those that its code names.
    pub hosts: Vec<String>,
    #[serde(skip)]
    description_at: (String, usize),
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RefusedSkill {
    pub path: String,
    pub message: String,
    pub hint: String,
    /// Those of a skill that only `--strict` refused.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub kind: ErrorKind,
}

/// The skills of a source, each with what its reader made of the package.
pub(crate) struct Checked<T> {
    pub skills: Vec<(SkillReport, T)>,
    pub refused: Vec<RefusedSkill>,
    pub archives: Vec<String>,
}

impl Catalogue {
    pub async fn check(&self, source: &Path, strict: bool) -> CheckReport {
        let backend = self.runner.backends.likely(None).await;
        let checked = match builtin_named(source) {
            Some(package) => {
                let owner = Origin::Builtin.owner(&package);
                let skill = self.describe(backend.as_deref(), ".", &package, &owner, strict);
                Checked { skills: vec![(skill, ())], refused: Vec::new(), archives: Vec::new() }
            }
            None => self.check_source(
                backend.as_deref(),
                &LocalSource::own(source.to_owned()),
                strict,
                |_| (),
            ),
        };
        checked.into()
    }

    /// As [`Self::check`], but fetches what `add` would.
    pub async fn check_upload(
        self: &Arc<Self>,
        who: &Principal,
        upload: Upload,
        strict: bool,
        caller: &dyn Caller,
    ) -> Result<CheckReport, Error> {
        let parts = self.receive(who, upload, caller).await?;
        Ok(self.check_parts(who, parts, strict, |_| ()).await?.into())
    }

    pub(crate) async fn check_local<T: Send + 'static>(
        self: &Arc<Self>,
        who: &Principal,
        local: LocalSource,
        strict: bool,
        keep: impl Fn(&Package) -> T + Send + Sync + 'static,
    ) -> Result<Checked<T>, Error> {
        let (catalogue, backend) = (self.clone(), self.runner.backends.likely(None).await);
        let checking = self.read_for(who, move || {
            let checked = catalogue.check_source(backend.as_deref(), &local, strict, keep);
            drop(local.scratch);
            checked
        });
        checking.await
    }

    fn check_source<T: Send>(
        &self,
        backend: Option<&Backend>,
        local: &LocalSource,
        strict: bool,
        keep: impl Fn(&Package) -> T + Sync,
    ) -> Checked<T> {
        let (source, below) = (&local.path, local.below.as_str());
        let is_meant = |path: &str| Path::new(path).starts_with(below);
        let read = |path: &str, package: Package| {
            let folder = if path == "." { "" } else { path };
            let owner = Origin::Path(source.to_owned(), folder.to_owned()).owner(&package);
            is_meant(path)
                .then(|| (self.describe(backend, path, &package, &owner, strict), keep(&package)))
        };
        let limits = self.policy.limits().package;
        let source = match local.open(&self.policy) {
            Ok(source) => self.policy.for_storing(source),
            Err(refusal) => {
                let refused = vec![RefusedSkill::because(".".into(), refusal.into())];
                return Checked { skills: Vec::new(), refused, archives: Vec::new() };
            }
        };
        let mut reading = match source.skill_at(below).filter(|_| !below.is_empty()) {
            Some(skill) => Reading {
                skills: vec![(below.to_owned(), skill.map(|package| read(below, package)))],
                archives: Vec::new(),
            },
            None => source.read_all(read),
        };
        reading.archives.retain(|path| is_meant(path));
        let mut checked =
            Checked { skills: Vec::new(), refused: Vec::new(), archives: reading.archives };
        for (path, skill) in reading.skills.into_iter().filter(|(path, _)| is_meant(path)) {
            match skill {
                Ok(skill) => checked.skills.extend(skill),
                Err(refusal) => checked.refused.push(RefusedSkill::because(path, refusal.into())),
            }
        }
        gaps::report(local, &source, limits, &mut checked);
        if checked.skills.is_empty() && checked.refused.is_empty() {
            checked.refused.push(RefusedSkill::nothing_in(below));
        }
        flag_similar(&mut checked.skills.iter_mut().map(|(skill, _)| skill).collect::<Vec<_>>());
        checked
    }

    pub(crate) fn describe(
        &self,
        backend: Option<&Backend>,
        path: &str,
        package: &Package,
        owner: &str,
        strict: bool,
    ) -> SkillReport {
        let survey = Survey::new(package);
        let scripts = package.scripts().take_while(|_| !is_budget_spent()).map(|script| {
            let (needs, user) =
                (survey.needs(&script), Some(User { owner, script: script.path.as_str() }));
            let found = self.runner.installer.assess_request(
                backend,
                &Request { script: Some((package, &script)), needs: &needs, programs: &[], user },
            );
            ScriptReport::new(&script, &needs, found)
        });
        let scripts: Vec<_> = scripts.collect();
        let mut findings = survey.lint(strict);
        findings.extend(declared_tools(package).1);
        findings.extend(packaged_servers(package).1);
        findings.retain(|finding| {
            finding.rule != "newer-python" || scripts.iter().any(ScriptReport::needs_another_python)
        });
        SkillReport {
            path: path.to_owned(),
            id: package.id.clone(),
            name: package.header.name.clone(),
            description: package.header.description.clone(),
            allowed_tools: package.header.allowed_tools.clone(),
            findings,
            scripts,
            asks: package.asks(),
            hosts: package.named_hosts(),
            description_at: (package.skill_file.to_string(), package.header.line_of("description")),
        }
    }
}

impl<T> From<Checked<T>> for CheckReport {
    fn from(Checked { skills, refused, archives }: Checked<T>) -> Self {
        let mut report = CheckReport { skills: Vec::new(), refused, archives };
        for (skill, _) in skills {
            let errors = skill.findings.iter().filter(|found| found.severity == Severity::Error);
            let errors = std::collections::BTreeSet::from_iter(errors.map(|finding| finding.rule));
            if errors.is_empty() {
                report.skills.push(skill);
            } else {
                let message = format!("it breaks these rules: {}", listed(errors));
                let error =
                    Error::new(ErrorKind::InvalidPackage, message, "It loads without --strict.");
                let refused = RefusedSkill::because(skill.path, error);
                report.refused.push(RefusedSkill { findings: skill.findings, ..refused });
            }
        }
        report
    }
}

impl RefusedSkill {
    pub(crate) fn nothing_in(folder: &str) -> Self {
        let hint = "Give a folder or a zip that has a SKILL.md in it, at any depth.";
        let error = Error::new(ErrorKind::InvalidPackage, "there is no SKILL.md", hint);
        Self::because(if folder.is_empty() { "." } else { folder }.into(), error)
    }

    pub fn because(path: String, Error { kind, message, hint, .. }: Error) -> Self {
        Self { path, message, hint: hint.to_string(), findings: Vec::new(), kind }
    }

    pub fn error(&self) -> Error {
        Error::new(self.kind, &self.message, &self.hint)
    }
}

fn flag_similar(skills: &mut [&mut SkillReport]) {
    let descriptions: Vec<_> = skills.iter().map(|skill| skill.description.as_str()).collect();
    for (this, similar) in similar_descriptions(&descriptions).into_iter().enumerate() {
        let Some(similar) = similar else { continue };
        let message = format!(
            "the description is nearly that of {}, so a model may pick the wrong skill",
            skills[similar].path
        );
        let (file, line) = &skills[this].description_at;
        let fix = "Say what sets each apart, or keep one.";
        let finding =
            Finding::warning("similar-description", message, fix).in_file(file).at_line(*line);
        skills[this].findings.push(finding);
    }
}
