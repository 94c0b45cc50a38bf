//! Lists the skills in a source, their findings, and whether each script can run here.

use std::path::Path;

use serde::Serialize;
use skillpen_skill::{
    Finding, Package, Reading, Refusal, Severity, Source, Survey, similar_descriptions,
};

use skillpen_environments::{Request, User};

use crate::loaded::Origin;
use crate::locate::{builtin_named, listed};
use crate::{ScriptReport, Service};

#[derive(Debug, Default, Serialize)]
pub struct CheckReport {
    pub skills: Vec<SkillReport>,
    pub refused: Vec<RefusedSkill>,
    /// Zips that lie in the source and were not opened.
    pub archives: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct SkillReport {
    pub path: String,
    pub id: String,
    pub name: String,
    pub description: String,
    pub allowed_tools: Vec<String>,
    pub findings: Vec<Finding>,
    pub scripts: Vec<ScriptReport>,
    #[serde(skip)]
    description_at: (String, usize),
}

#[derive(Debug, Serialize)]
pub struct RefusedSkill {
    pub path: String,
    pub message: String,
    pub hint: String,
    /// Those of a skill that only `--strict` refused.
    pub findings: Vec<Finding>,
}

impl Service {
    pub fn check(&self, source: &Path, strict: bool) -> CheckReport {
        let describe = |path: &str, package: Package| {
            let origin = Origin::Path(
                source.to_owned(),
                if path == "." { String::new() } else { path.to_owned() },
            );
            self.describe(path, &package, &origin.owner(&package), strict)
        };
        let only = |skill| Reading { skills: vec![(".".to_owned(), skill)], archives: Vec::new() };
        let reading = match builtin_named(source) {
            Some(package) => {
                only(Ok(self.describe(".", &package, &Origin::Builtin.owner(&package), strict)))
            }
            None => Source::open(source, self.config.limits.package)
                .map_or_else(|refusal| only(Err(refusal)), |source| source.read_all(describe)),
        };

        let mut report = CheckReport { archives: reading.archives, ..CheckReport::default() };
        for (path, skill) in reading.skills {
            match skill {
                Ok(skill) => report.skills.push(skill),
                Err(Refusal { message, fix, .. }) => report.refuse(path, message, fix, Vec::new()),
            }
        }
        if report.skills.is_empty() && report.refused.is_empty() {
            let hint = "Give a folder or a zip that has a SKILL.md in it, at any depth.";
            report.refuse(".".into(), "there is no SKILL.md".into(), hint.into(), Vec::new());
        }
        flag_twins(&mut report.skills);
        for skill in std::mem::take(&mut report.skills) {
            let errors: Vec<_> = skill
                .findings
                .iter()
                .filter(|finding| finding.severity == Severity::Error)
                .map(|finding| finding.rule)
                .collect();
            if errors.is_empty() {
                report.skills.push(skill);
            } else {
                let message = format!("it departs from the spec: {}", listed(errors));
                report.refuse(
                    skill.path,
                    message,
                    "It loads without --strict.".into(),
                    skill.findings,
                );
            }
        }
        report
    }

    pub(crate) fn describe(
        &self,
        path: &str,
        package: &Package,
        owner: &str,
        strict: bool,
    ) -> SkillReport {
        let survey = Survey::new(package);
        let scripts = package.scripts().map(|script| {
            let (needs, user) =
                (survey.needs(&script), Some(User { owner, script: script.path.as_str() }));
            let found = self.environments.assess(&Request {
                package,
                script: &script,
                needs: &needs,
                programs: &[],
                user,
            });
            ScriptReport::new(&script, &needs, found)
        });
        let scripts: Vec<_> = scripts.collect();
        let mut findings = survey.lint(strict);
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
            description_at: (package.skill_file.to_string(), package.header.line_of("description")),
        }
    }
}

impl CheckReport {
    fn refuse(&mut self, path: String, message: String, hint: String, findings: Vec<Finding>) {
        self.refused.push(RefusedSkill { path, message, hint, findings });
    }
}

fn flag_twins(skills: &mut [SkillReport]) {
    let descriptions: Vec<_> = skills.iter().map(|skill| skill.description.as_str()).collect();
    for (this, twin) in similar_descriptions(&descriptions).into_iter().enumerate() {
        let Some(twin) = twin else { continue };
        let message = format!(
            "the description is nearly that of {}, so a model may pick the wrong skill",
            skills[twin].path
        );
        let (file, line) = &skills[this].description_at;
        let finding = Finding::warning(
            "similar-description",
            message,
            "Say what sets each apart, or keep one.",
        )
        .in_file(file)
        .at_line(*line);
        skills[this].findings.push(finding);
    }
}
