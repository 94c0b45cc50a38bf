//! Needs that a skill does not state, so that other clients find them only by failing.

use std::collections::HashSet;

use super::at;
use crate::{Basis, Finding, Runtime, Survey};

/// Scripts share modules, so following each one's imports can cost the square of their number.
const MOST_SCRIPTS: usize = 200;
const MOST_UNREAD: usize = 20;

pub(super) fn find(survey: &Survey<'_>) -> Vec<Finding> {
    let (mut findings, mut named) = (Vec::new(), HashSet::new());
    for script in survey.package.scripts().take(MOST_SCRIPTS) {
        let needs = survey.needs(&script);
        let python = needs.python.into_iter().map(|it| (it, "a PEP 723 block or requirements.txt"));
        let npm = needs.npm.into_iter().flat_map(|it| it.packages).map(|it| (it, "package.json"));
        for (package, place) in python.chain(npm) {
            if package.basis == Basis::Guessed && named.insert((package.name.clone(), place)) {
                let (name, reason) = (&package.name, &package.evidence.reason);
                let message = format!(
                    "the script {reason}, but no package is declared for it; {name} is a guess"
                );
                let fix = format!("If {name} is right, list it in {place}.");
                findings
                    .push(at(Finding::spec("undeclared-import", message, fix), &package.evidence));
            }
        }
        if script.runtime == Runtime::Python
            && let Some(need) = survey.unstated_python(&script)
        {
            let (versions, reason) = (need.versions, &need.evidence.reason);
            let message =
                format!("the script {reason}, so it needs Python {versions} and does not say so");
            let fix = format!("Put `requires-python = \"{versions}\"` in a PEP 723 block.");
            findings.push(at(Finding::warning("newer-python", message, fix), &need.evidence));
        }
    }
    let mut places = HashSet::new();
    let unread = survey.unread().into_iter().filter(|it| places.insert((&it.file, it.line)));
    findings.extend(unread.take(MOST_UNREAD).map(|evidence| {
        let message = format!("this declaration is passed over: {}", evidence.reason);
        let fix = "Correct or remove it. A package that is then declared nowhere is guessed.";
        at(Finding::warning("declaration-unread", message, fix), evidence)
    }));
    findings
}
