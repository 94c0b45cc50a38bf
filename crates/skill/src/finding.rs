use serde::Serialize;
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// A departure from the spec, or a guessed package, under `--strict`.
    Error,
    Warning,
    Note,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Basis {
    Advice,
    Spec,
    /// Against the letter of the spec, but so common and harmless that only a linter should care.
    Letter,
}

/// Something in a skill that its user or author should know. It never stops the skill loading.
#[derive(Debug, Clone, PartialEq, Serialize, ToSchema)]
pub struct Finding {
    pub rule: &'static str,
    pub severity: Severity,
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
    pub fix: String,
    #[serde(skip)]
    basis: Basis,
}

impl Finding {
    pub fn warning(rule: &'static str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        let (message, fix) = (message.into(), fix.into());
        Self {
            rule,
            severity: Severity::Warning,
            file: String::new(),
            line: None,
            message,
            fix,
            basis: Basis::Advice,
        }
    }

    pub(crate) fn note(
        rule: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { severity: Severity::Note, ..Self::warning(rule, message, fix) }
    }

    pub(crate) fn spec(
        rule: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { basis: Basis::Spec, ..Self::warning(rule, message, fix) }
    }

    pub(crate) fn letter(
        rule: &'static str,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self { basis: Basis::Letter, ..Self::warning(rule, message, fix) }
    }

    pub fn in_file(self, file: impl ToString) -> Self {
        Self { file: file.to_string(), ..self }
    }

    pub fn at_line(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }

    /// The finding as it is shown with or without `--strict`, if it is.
    pub(crate) fn judged(self, strict: bool) -> Option<Self> {
        match (self.basis, strict) {
            (Basis::Letter, false) => None,
            (Basis::Spec | Basis::Letter, true) => Some(Self { severity: Severity::Error, ..self }),
            _ => Some(self),
        }
    }
}

/// Why a skill, or a whole source, cannot be used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    pub fix: String,
    pub past_limit: bool,
}

impl Refusal {
    pub(crate) fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { message: message.into(), fix: fix.into(), past_limit: false }
    }
}
