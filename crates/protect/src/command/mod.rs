//! Finds the parts of a command line that run a skill's code. It follows the line as a shell would,
//! as far as that can be done without running anything.

mod builtins;
mod interpreters;
mod own_commands;
mod paths;
mod programs;
mod redirections;
mod simple;
mod tables;
#[cfg(test)]
mod tests;
mod walk;
mod words;
mod wrappers;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use skillpen_skill::Runtime;

pub(crate) use self::interpreters::runtime_of;
pub(crate) use self::paths::has_code_name;
use self::programs::Verdict;
use self::walk::Shell;
use self::words::{Input, Word};
use crate::Skills;
use crate::skills::Skill;

const SKIPPED: &str =
    "echo 'skillpen installs what a skill needs when its scripts run, so it skipped:' ";

#[derive(Debug, Default)]
pub(crate) struct Analysis {
    pub parts: Vec<Part>,
    /// The folders of the skills whose packages it would install on the host.
    pub skipped: Vec<PathBuf>,
    /// The skill's code would run in the shell itself, so no part can be wrapped alone.
    pub is_inseparable: bool,
    /// It cannot be parsed, and may run a skill's code.
    pub is_unreadable: bool,
    /// A skillpen command in it that only a person may give.
    pub needs_person: Option<String>,
    /// It does more than to change folder, set variables and run its parts.
    pub is_compound: bool,
    /// Another command or a variable in it, which would not be the same in a sandbox.
    pub needs_host: Option<String>,
    /// Each simple command as it was typed, without its redirections.
    pub commands: Vec<String>,
    /// It has `2>&1`.
    pub merges_output: bool,
    edits: Vec<Edit>,
}

/// One simple command that runs a skill's code.
#[derive(Debug)]
pub(crate) struct Part {
    pub invocation: Invocation,
    /// As it was typed.
    pub text: String,
    /// What is not known of a word is left out.
    pub words: Vec<String>,
    /// Those that the line puts in its environment.
    pub variables: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// Whether its words, variables and folder are known in full.
    pub is_known: bool,
}

#[derive(Debug, Default, Clone)]
pub(crate) struct Invocation {
    /// `None` if that shows only when the command runs.
    pub skill: Option<Skill>,
    /// The place of the program among the words, behind a launcher such as `uv run`.
    pub program: usize,
    /// The launcher starts Python itself, as `uv run a.py` does. Python then takes the place of `program`.
    pub is_python_implied: bool,
    /// It is set when nothing but the skill's own file is run.
    pub script: Option<OwnScript>,
    /// From a launcher's `--with`.
    pub packages: Vec<String>,
    /// A file of the model's own that is run.
    pub file: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub(crate) struct OwnScript {
    /// In the skill.
    pub path: String,
    /// What the command runs it with, unless it is the program itself.
    pub runtime: Option<Runtime>,
    /// The place of its first argument among the words.
    pub arguments: usize,
}

#[derive(Debug)]
enum Edit {
    /// The range is empty, unless the line has our prefix there already.
    Prefix { range: Range<usize>, part: usize },
    /// A command that would install a skill's packages on the host.
    Skip { at: usize },
    /// A word that another shell reads as a line.
    Quoted { range: Range<usize>, line: String, edits: Vec<Edit> },
}

impl Analysis {
    pub fn of(line: &str, folder: &Path, skills: &Skills<'_>) -> Self {
        let mut shell = Shell::new(skills, folder);
        shell.read(line, &Input::default());
        shell.found
    }

    /// `prefixes` has what goes in front of each part.
    pub fn rewrite(&self, line: &str, prefixes: &[String]) -> String {
        apply(line, &self.edits, prefixes)
    }
}

impl Invocation {
    /// For words that a shell has expanded. `variables` are those that its line has set.
    pub fn of(
        words: &[String],
        variables: &BTreeMap<String, String>,
        folder: &Path,
        skills: &Skills<'_>,
    ) -> Option<Self> {
        let mut shell = Shell::new(skills, folder);
        variables.iter().for_each(|(name, text)| shell.export(name, Word::literal(text)));
        let words: Vec<_> = words.iter().map(Word::literal).collect();
        match shell.judge(&words, &Input::default()) {
            Verdict::Runs { at: 0, invocation } => Some(invocation),
            Verdict::Runs { invocation, .. } => Some(Self::in_skill(invocation.skill)),
            _ => None,
        }
    }

    /// For code that is not the skill's alone.
    pub fn in_skill(skill: Option<Skill>) -> Self {
        Self { skill, ..Self::default() }
    }
}

fn apply(line: &str, edits: &[Edit], prefixes: &[String]) -> String {
    let replacements = edits.iter().map(|edit| match edit {
        Edit::Prefix { range, part } => (range.clone(), prefixes[*part].clone()),
        Edit::Skip { at } => (*at..*at, SKIPPED.to_owned()),
        Edit::Quoted { range, line, edits } => {
            (range.clone(), single_quoted(&apply(line, edits, prefixes)))
        }
    });
    let mut replacements: Vec<_> = replacements.collect();
    replacements.sort_by_key(|(range, _)| range.start);
    let (mut text, mut done) = (String::new(), 0);
    for (range, replacement) in replacements {
        text.extend([&line[done..range.start.max(done)], &replacement]);
        done = range.end.max(done);
    }
    text + &line[done..]
}

/// In the one form that every agent's own parser of commands reads.
pub(crate) fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}
