//! Finds the code that an interpreter is told to run, and whose code it is.

use std::path::Path;

use skillpen_skill::Runtime;

use skillpen_skill::Words;

use super::programs::{Verdict, texts};
use super::tables::{INTERPRETERS, PLAIN_OPTIONS, READING_MODULES};
use super::walk::Shell;
use super::words::{Input, Origin, UNKNOWN, Word};
use super::{Invocation, OwnScript};

/// Each has a place among the words.
#[derive(Clone, Copy)]
enum Code {
    File(usize),
    Inline(usize),
    Module(usize),
    Stdin,
    /// The interpreter only checks a file's syntax, or prints its own version.
    None,
}

pub(crate) fn runtime_of(program: &str) -> Option<Runtime> {
    // A launcher takes `tsx@4` too.
    let program = program.split('@').next().unwrap_or(program);
    match Runtime::of_program(program) {
        _ if matches!(program, "tsx" | "ts-node") => Some(Runtime::Node),
        other @ Runtime::Other(_) if !other.is_shell() && !INTERPRETERS.has(program) => None,
        runtime => Some(runtime),
    }
}

impl Shell<'_> {
    /// `None` where the code is not the skill's, but the other words may still name some.
    pub(super) fn interpreted(
        &mut self,
        words: &[Word],
        runtime: Runtime,
        input: &Input,
    ) -> Option<Verdict> {
        let (code, is_plain) = code_in(words, &runtime);
        let mut verdict = match code {
            Code::None => return Some(Verdict::Unrelated),
            Code::File(at) => self.script_file(&words[at], runtime, at + 1)?,
            Code::Module(at) => self.module(words, at)?,
            Code::Inline(at)
                if runtime.is_shell() && !words[at].is_expanded && at + 1 == words.len() =>
            {
                Verdict::Line { at }
            }
            Code::Inline(at) => {
                let origin = words[at].origin.clone();
                Verdict::runs(Some(
                    origin.or_else(|| self.used_by(&words[at].text, &runtime, None))?,
                ))
            }
            Code::Stdin => {
                let piped = input.paths.iter().find_map(|path| self.code_at(path));
                let used = piped.or_else(|| self.used_by(&input.text, &runtime, None));
                Verdict::runs(Some(used.or_else(|| self.mentioned(&input.text, None))?))
            }
        };
        if let (Verdict::Runs { invocation, .. }, false) = (&mut verdict, is_plain) {
            // An option can load other code.
            invocation.script = None;
        }
        Some(verdict)
    }

    fn script_file(&mut self, word: &Word, runtime: Runtime, arguments: usize) -> Option<Verdict> {
        let path = self.resolve(word);
        if let Some(verdict) = self.own_script(&path, Some(&runtime), arguments) {
            return Some(verdict);
        }
        // A `cd` before it may have failed, or have been passed over.
        let earlier = self.state.earlier.iter().filter(|_| !Path::new(&path.text).exists());
        let mut paths =
            earlier.map(|it| it.with_text(Path::new(&it.text).join(&word.text).to_string_lossy()));
        if paths.any(|path| self.code_at(&path).is_some()) {
            return Some(Verdict::runs(None));
        }
        Some(self.other_script(&path, Some(runtime))).filter(|it| !matches!(it, Verdict::Unrelated))
    }

    /// For a path that is run, if it is or may be a skill's file.
    pub(super) fn own_script(
        &self,
        path: &Word,
        runtime: Option<&Runtime>,
        arguments: usize,
    ) -> Option<Verdict> {
        let Some((skill, below)) = self.skill_at(path) else {
            let origin = self.script_at(path)?;
            let file = path.is_known().then(|| path.text.clone().into());
            let invocation = Invocation { file, ..Invocation::in_skill(origin.skill()) };
            return Some(Verdict::Runs { at: 0, invocation });
        };
        let script = Path::new(&path.text).is_file().then(|| OwnScript {
            path: below.to_string_lossy().into_owned(),
            runtime: runtime.cloned(),
            arguments,
        });
        Some(Verdict::Runs {
            at: 0,
            invocation: Invocation { script, ..Invocation::in_skill(Some(skill)) },
        })
    }

    /// For a script that is no skill's, and may import one's modules or run its scripts.
    pub(super) fn other_script(&mut self, path: &Word, runtime: Option<Runtime>) -> Verdict {
        let text = self.text_of(path);
        let first_line = text.lines().next().filter(|line| line.starts_with("#!"));
        let is_shell =
            runtime.map_or(first_line.is_none_or(|it| it.ends_with("sh")), |it| it.is_shell());
        let origin = match is_shell {
            true => self.run_by_script(path),
            false => self.mentioned(&text, Some(path.text.as_ref())),
        };
        match origin.or_else(|| self.surrounding_skill()) {
            None => Verdict::Unrelated,
            Some(origin) => {
                let file = path.is_known().then(|| path.text.clone().into());
                Verdict::Runs {
                    at: 0,
                    invocation: Invocation { file, ..Invocation::in_skill(origin.skill()) },
                }
            }
        }
    }

    fn module(&mut self, words: &[Word], at: usize) -> Option<Verdict> {
        let name = words[at].text.as_str();
        let path = self.state.variables.get("PYTHONPATH").cloned().unwrap_or_default();
        let files = [name.replace('.', "/") + ".py", name.replace('.', "/") + "/__main__.py"];
        for folder in [""].into_iter().chain(path.text.split(':')) {
            let files = files.iter().map(|file| Path::new(folder).join(file));
            let mut files = files.map(|file| self.resolve(&Word::literal(file.to_string_lossy())));
            if let Some(file) = files.find(|file| Path::new(&file.text).is_file()) {
                return self.script_file(&file, Runtime::Python, at + 1);
            }
        }
        let file = self.resolve(&Word::literal(&files[0]));
        match name {
            "venv" => Some(self.install(words)),
            "pip" if texts(words).any(|word| word == "install") => Some(self.install(words)),
            _ if !file.is_known() => Some(Verdict::runs(Some(self.script_at(&file)?))),
            // Any module is first looked for in the current folder.
            _ if READING_MODULES.has(name) && self.surrounding_skill().is_none() => {
                Some(Verdict::Unrelated)
            }
            _ => None,
        }
    }

    fn used_by(&mut self, code: &str, runtime: &Runtime, file: Option<&Path>) -> Option<Origin> {
        if runtime.is_shell() { self.run_by(code) } else { self.mentioned(code, file) }
    }

    /// Most scripts name no skill, and are not worth parsing.
    pub(super) fn run_by_script(&mut self, path: &Word) -> Option<Origin> {
        let text = self.text_of(path);
        let names_one = text.contains("skill") || self.mentioned(&text, None).is_some();
        let is_own_command = self.found.needs_person.is_some();
        let origin = names_one.then(|| self.run_by(&text)).flatten();
        // A script that was there before the line is not the model's typing.
        if !is_own_command && self.written.iter().all(|(file, _)| *file != path.text) {
            self.found.needs_person = None;
        }
        origin
    }

    /// The skill whose code a shell script runs.
    pub(super) fn run_by(&mut self, script: &str) -> Option<Origin> {
        let outer = std::mem::take(&mut self.found);
        let script = script.replace(UNKNOWN, "$_");
        self.in_subshell(|shell| shell.read(&script, &Input::default()));
        let inner = std::mem::replace(&mut self.found, outer);
        self.found.needs_person = self.found.needs_person.take().or(inner.needs_person.clone());
        let named = inner.parts.iter().find_map(|part| part.invocation.skill.clone());
        let runs_one = !inner.parts.is_empty() || inner.is_unreadable || !inner.skipped.is_empty();
        named
            .map(Origin::Skill)
            .or_else(|| runs_one.then(|| self.mentioned(&script, None).unwrap_or(Origin::Skills)))
    }
}

/// Also tells whether the options before the code are all plain ones.
fn code_in(words: &[Word], runtime: &Runtime) -> (Code, bool) {
    let (inline, values, checks) = match runtime {
        Runtime::Python => ("-c", "-W -X", "-V --version -h --help"),
        _ if runtime.is_shell() => ("-c", "-o -O --rcfile --init-file", "-n --version"),
        _ => (
            "-e -E -p --eval --print -Command eval",
            "-r --require --import --loader --env-file --cwd -I",
            "-c --check -v --version check fmt lint",
        ),
    };
    let (mut at, mut is_plain) = (1, true);
    while let Some(word) = words.get(at).map(|word| word.text.as_str()) {
        // The last of several letters, as in `bash -lc` and `python -um`.
        let is_cluster = word.len() > 2 && word[1..].chars().all(|c| c.is_ascii_lowercase());
        let option = match is_cluster && word.starts_with('-') {
            true => &format!("-{}", &word[word.len() - 1..]),
            false => word,
        };
        let has_operand = at + 1 < words.len();
        match option {
            "-" => break,
            "-s" if runtime.is_shell() => break,
            _ if Words(checks).has(word) => return (Code::None, is_plain),
            _ if Words(inline).has(option) && has_operand => return (Code::Inline(at + 1), false),
            "-m" if *runtime == Runtime::Python && has_operand => {
                return (Code::Module(at + 1), is_plain);
            }
            _ if Words(values).has(option) => (at, is_plain) = (at + 1, false),
            "run" if matches!(runtime.name(), "bun" | "deno") => {}
            _ if !word.starts_with('-') => return (Code::File(at), is_plain),
            _ => is_plain &= PLAIN_OPTIONS.has(word) || word.starts_with("--allow-"),
        }
        at += 1;
    }
    (Code::Stdin, is_plain)
}
