//! Judges one simple command by its program.

use super::tables::{
    HOST_TOOLS, INSTALL_VERBS, INSTALLERS, LAUNCHERS, MODULE_VARIABLES, TEXT_TOOLS, WRAPPERS,
};
use super::walk::Shell;
use super::words::{Input, Origin, UNKNOWN, Word};
use super::{Invocation, has_code_name, interpreters};

/// `at` is a place among the command's words.
pub(super) enum Verdict {
    /// It changes only the shell's own folder or variables.
    Builtin,
    Unrelated,
    /// It would install a skill's packages on the host.
    Installs {
        at: usize,
        origin: Origin,
    },
    /// The words from here on run a skill's code.
    Runs {
        at: usize,
        invocation: Invocation,
    },
    /// This word is a line for another shell.
    Line {
        at: usize,
    },
}

impl Verdict {
    pub fn runs(origin: Option<Origin>) -> Self {
        Self::Runs { at: 0, invocation: Invocation::in_skill(origin.and_then(Origin::skill)) }
    }

    pub fn runs_if(origin: Option<Origin>) -> Self {
        origin.map_or(Self::Unrelated, |origin| Self::runs(Some(origin)))
    }

    /// For a verdict on the words after the first `count`.
    pub(super) fn after(self, count: usize) -> Self {
        match self {
            Self::Installs { at, origin } => Self::Installs { at: at + count, origin },
            Self::Runs { at, invocation } => Self::Runs { at: at + count, invocation },
            Self::Line { at } => Self::Line { at: at + count },
            other => other,
        }
    }
}

impl Shell<'_> {
    pub(super) fn judge(&mut self, words: &[Word], input: &Input) -> Verdict {
        self.nested(|shell| shell.judge_program(words, input)).unwrap_or(Verdict::Unrelated)
    }

    fn judge_program(&mut self, words: &[Word], input: &Input) -> Verdict {
        let Some(program) = words.first() else { return Verdict::Unrelated };
        let (name, is_path) = (program.name(), program.text.contains('/') || !program.is_known());
        let is_in_environment =
            program.text.contains("venv/bin/") || program.text.contains(".bin/");
        if is_path
            && !is_in_environment
            && let Some(verdict) = self.skills_program(words)
        {
            return verdict;
        }
        let is_launched = |launcher: &&[&str]| {
            launcher[0] == name
                && launcher[1..].iter().copied().eq(texts(&words[1..]).take(launcher.len() - 1))
        };
        let verdict = match name {
            _ if self.state.functions.contains(&program.text) => return self.call(words),
            "cd" | "pushd" | "popd" => return self.change_folder(words),
            "source" | "." | "eval" | "trap" | "alias" => return self.read_in_place(words),
            "set" => return Verdict::Builtin,
            "read" | "mapfile" | "readarray" => return self.read_variables(words, input),
            "command" if texts(words).any(|it| it == "-v" || it == "-V") => {
                return Verdict::Unrelated;
            }
            _ if name.split(['@', '=']).next() == Some("skillpen") => {
                self.note_own_command(words);
                return Verdict::Unrelated;
            }
            _ if let Some((_, values, operands)) = WRAPPERS.iter().find(|it| it.0 == name) => {
                return self.wrapped(words, *values, *operands, input);
            }
            "find" | "fd" => return self.search(words),
            "awk" | "gawk" | "sed" => {
                let files = words.windows(2).filter(|pair| pair[0].text == "-f");
                let mut origins = files.filter_map(|pair| self.origin_at(&self.resolve(&pair[1])));
                return Verdict::runs_if(origins.next());
            }
            _ if TEXT_TOOLS.has(name) || HOST_TOOLS.has(name) => return Verdict::Unrelated,
            _ if let Some(launcher) = LAUNCHERS.into_iter().find(is_launched) => {
                self.launched(words, launcher.len(), input)
            }
            _ if INSTALLERS.has(name) && is_install(&words[1..]) => return self.install(words),
            _ if let Some(runtime) = interpreters::runtime_of(name) => {
                self.interpreted(words, runtime, input)
            }
            _ if is_path => Some(self.other_script(&self.resolve(program), None))
                .filter(|verdict| !matches!(verdict, Verdict::Unrelated)),
            _ if self.skills.host.has_program(name) => None,
            _ => self.skills.plugin_program(name).and_then(|file| {
                let path = Word::literal(file.to_string_lossy());
                self.own_script(&path, None, 1)
            }),
        };
        verdict.unwrap_or_else(|| self.unknown_program(words, input))
    }

    /// Where the program itself is a skill's file.
    fn skills_program(&mut self, words: &[Word]) -> Option<Verdict> {
        let path = self.resolve(&words[0]);
        let by_variable = |shell: &Self| {
            // `"$PYTHON" script.py`
            let is_bare = !words[0].is_known() && !words[0].text.contains('/');
            shell.script_at(&shell.resolve(words.get(1).filter(|_| is_bare)?))
        };
        self.own_script(&path, None, 1).or_else(|| Some(Verdict::runs(Some(by_variable(self)?))))
    }

    /// It may run anything that it is given or that lies around it.
    pub(super) fn unknown_program(&mut self, words: &[Word], input: &Input) -> Verdict {
        self.look_for_own_commands(&texts(words).collect::<Vec<_>>().join(" "));
        self.look_for_own_commands(&input.text);
        let of_word = |word: &Word| match self.code_at(&self.resolve(word)) {
            _ if word.text.contains(UNKNOWN) && has_code_name(word.text.as_ref()) => {
                self.script_at(&self.resolve(word))
            }
            Some(Origin::Skills) => None,
            None if word.text.contains(' ') => self.mentioned(&word.text, None),
            origin => origin,
        };
        let in_environment =
            || self.origin_at(&self.resolve(&words[0])).filter(|_| words[0].text.contains('/'));
        let origin = self.surrounding_skill().or_else(|| words[1..].iter().find_map(of_word));
        Verdict::runs_if(origin.or_else(in_environment))
    }

    /// The skill whose code a program would load unasked, from its folder or by a variable.
    pub(super) fn surrounding_skill(&self) -> Option<Origin> {
        let mut lists = self.state.variables.iter().filter(|(name, _)| MODULE_VARIABLES.has(name));
        let around = self.origin_at(&self.state.folder).filter(|origin| !self.is_project(origin));
        lists.find_map(|(_, list)| self.origin_in_list(list)).or(around)
    }

    pub(super) fn install(&mut self, words: &[Word]) -> Verdict {
        let paths = words.iter().filter(|word| word.text.contains('/'));
        let mut named = paths.filter_map(|word| self.origin_at(&self.resolve(word)));
        let is_global = texts(words).any(|word| word == "-g" || word == "--global");
        let around = || self.state.activated.clone().or_else(|| self.surrounding_skill());
        let origin =
            named.find(|it| !self.is_project(it)).or_else(|| around().filter(|_| !is_global));
        origin.map_or(Verdict::Unrelated, |origin| Verdict::Installs { at: 0, origin })
    }

    /// An author's project may be an installed skill, and its tools are the author's own.
    fn is_project(&self, origin: &Origin) -> bool {
        matches!(origin, Origin::Skill(skill) if self.skills.project.starts_with(&skill.folder))
    }
}

pub(super) fn texts(words: &[Word]) -> impl Iterator<Item = &str> {
    words.iter().map(|word| word.text.as_str())
}

/// By the words after a package manager's name.
fn is_install(words: &[Word]) -> bool {
    let mut operands =
        texts(words).filter(|it| !it.starts_with('-') && !it.contains('/') && *it != "pip");
    operands.next().is_some_and(|verb| INSTALL_VERBS.has(verb))
}
