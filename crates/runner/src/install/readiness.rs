//! Whether a script can run here, and the evidence.

use serde::Serialize;
use skillpen_environments::{Assessment, Ecosystem, Lack, Planned};
use skillpen_skill::{Needs, Script, VariableNeed};
use utoipa::ToSchema;

#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct ScriptReport {
    pub path: String,
    pub runtime: String,
    pub readiness: Readiness,
    /// The names of all that it cannot do without.
    pub missing: Vec<String>,
    pub plan: Vec<Planned>,
    /// Approves this plan and no other, when it is sent to `prepare`.
    pub plan_id: Option<String>,
    /// What skillpen cannot install.
    pub unavailable: Vec<Lack>,
    pub variables: Vec<VariableNeed>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Readiness {
    Ready,
    Installable,
    Unsupported,
}

impl ScriptReport {
    /// What a script with a syntax error lacks.
    pub const SOUND_SYNTAX: &str = "a correction of its syntax";

    pub fn new(script: &Script<'_>, needs: &Needs, mut found: Assessment) -> Self {
        let name = || Self::SOUND_SYNTAX.to_owned();
        let error = needs
            .syntax_error
            .clone()
            .filter(|it| it.file != script.path.as_str() || may_be_faulty(script));
        found.lacks.extend(error.map(|evidence| Lack { name: name(), evidence }));
        let readiness = match (found.lacks.is_empty(), found.is_ready()) {
            (false, _) => Readiness::Unsupported,
            (true, false) => Readiness::Installable,
            (true, true) => Readiness::Ready,
        };
        let planned =
            found.plan.iter().filter(|planned| !planned.optional && planned.evidence.is_some());
        let missing =
            found.lacks.iter().map(|lack| &lack.name).chain(planned.map(|planned| &planned.name));
        Self {
            path: script.path.to_string(),
            runtime: needs.runtime.runtime.to_string(),
            readiness,
            missing: missing.cloned().collect(),
            plan_id: (!found.plan.is_empty()).then(|| super::plan_fingerprint(&found.plan)),
            plan: found.plan,
            unavailable: found.lacks,
            variables: needs.variables.clone(),
        }
    }

    pub fn needs_another_python(&self) -> bool {
        self.plan.iter().any(|planned| {
            planned.ecosystem == Ecosystem::Conda && planned.name.starts_with("python")
        })
    }
}

/// The grammar that finds a shell script's needs rejects some sound ones, so a second parser must agree.
fn may_be_faulty(script: &Script<'_>) -> bool {
    const DEEPEST: usize = 40;
    match script.runtime.name() {
        "bash" | "sh" | "dash" => {
            let text = script.file.text().replace("\r\n", "\n");
            let parsed = bashkit::parser::Parser::with_max_depth(&text, DEEPEST).parse();
            matches!(parsed, Err(bashkit::Error::Parse { .. }))
        }
        _ => !script.runtime.is_shell(),
    }
}

impl std::fmt::Display for Readiness {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}
