//! Scripts that run their arguments as code.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::pattern;
use crate::facts::python;
use crate::{Finding, Runtime, Script};

/// How arguments enter a language, how they pass to a variable, and where text becomes code.
struct Language {
    arguments: Regex,
    assignment: Regex,
    sink: Regex,
    comment: &'static str,
}

static SHELL: LazyLock<Language> = LazyLock::new(|| Language {
    arguments: pattern(r"\$\{?(?:[1-9@*]|OPTARG)"),
    assignment: pattern(r"\b(\w+)\+?=(.*)"),
    sink: pattern(
        r"(?:^|[\s;&|(`])(?:eval|(?:ba|z)?sh\s+-\w*c|python3?\s+-c|node\s+-e)\s+(?:\x22((?:[^\x22\\]|\\.)*)|([^'].*))",
    ),
    comment: "#",
});

static JAVASCRIPT: LazyLock<Language> = LazyLock::new(|| Language {
    arguments: pattern(r"\b(?:process|Bun)\.argv\b|\bDeno\.args\b|\bparseArgs\("),
    assignment: pattern(r"\b(?:const|let|var)\s+([^=]+)=(.*)"),
    sink: pattern(
        r"(?:(?:^|[^.\w])(?:eval|Function|exec)|\bexecSync|(?:child_process['\x22]?\)?|cp)\.exec|\.runIn\w+Context)\((.*)",
    ),
    comment: "//",
});

static RUBY: LazyLock<Language> = LazyLock::new(|| Language {
    arguments: pattern(r"\bARGV\b"),
    assignment: pattern(r"\b(\w+)\s*=([^=].*)"),
    sink: pattern(r"\b(?:instance_|class_)?eval\b(.*)|\b(?:system|exec)[ (]([^,]*)$|`([^`]*#\{.*)"),
    comment: "#",
});

pub(super) fn find(script: &Script<'_>, text: &str) -> Option<Finding> {
    let line = match &script.runtime {
        Runtime::Python => python::evaluation_line(text),
        Runtime::Node | Runtime::Bun => JAVASCRIPT.evaluation_line(text),
        Runtime::Ruby => RUBY.evaluation_line(text),
        runtime if runtime.is_shell() => SHELL.evaluation_line(text),
        _ => None,
    }?;
    let message = "the script runs text from its arguments as code, so whoever calls it can run anything in its sandbox";
    let fix = "Pass arguments as a list or parse them as data, or grant this skill nothing that its callers may not have.";
    Some(Finding::warning("evaluates-arguments", message, fix).at_line(line))
}

impl Language {
    /// Follows the arguments from line to line, through plain assignments.
    fn evaluation_line(&self, text: &str) -> Option<usize> {
        if !self.arguments.is_match(text.as_bytes()) {
            return None;
        }
        let mut carriers = HashSet::new();
        let lines = (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim_start().starts_with(self.comment));
        for (number, line) in lines {
            let carries = |code: &[u8]| {
                self.arguments.is_match(code) || words(code).any(|word| carriers.contains(word))
            };
            if !carries(line.as_bytes()) {
                continue;
            }
            if self.sink.captures(line.as_bytes()).is_some_and(|sink| {
                sink.iter().skip(1).flatten().any(|code| carries(code.as_bytes()))
            }) {
                return Some(number);
            }
            if let Some((_, [names, value])) =
                self.assignment.captures(line.as_bytes()).map(|found| found.extract())
                && carries(value)
            {
                carriers.extend(words(names));
            }
        }
        None
    }
}

fn words(code: &[u8]) -> impl Iterator<Item = &[u8]> {
    code.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')
        .filter(|word| !word.is_empty())
}
