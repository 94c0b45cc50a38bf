//! Judges one simple command by its program.

use super::tables::{
    HOST_TOOLS, INSTALL_VERBS, INSTALLERS, LAUNCHER_VALUES, LAUNCHERS, MODULE_VARIABLES, Names,
    TEXT_TOOLS, WRAPPERS,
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
    fn after(self, count: usize) -> Self {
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
    fn unknown_program(&mut self, words: &[Word], input: &Input) -> Verdict {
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

    fn change_folder(&mut self, words: &[Word]) -> Verdict {
        let operand = words[1..].iter().find(|it| it.text == "-" || !it.text.starts_with('-'));
        let target = match operand {
            _ if words[0].text == "popd" => self.state.earlier.last().cloned(),
            Some(word) if word.text == "-" => self.state.earlier.last().cloned(),
            Some(word) => Some(self.resolve(word)),
            None => Some(self.resolve(&Word::literal("~"))),
        };
        let left = std::mem::replace(&mut self.state.folder, target.unwrap_or(Word::unknown(None)));
        self.state.earlier.push(left);
        Verdict::Builtin
    }

    /// Code that the shell itself runs.
    fn read_in_place(&mut self, words: &[Word]) -> Verdict {
        let Some(operand) = words.get(1) else { return Verdict::Unrelated };
        let path = self.resolve(operand);
        let origin = match words[0].name() {
            "source" | "." => match self.script_at(&path) {
                Some(origin) if path.text.ends_with("/bin/activate") => {
                    self.state.activated = Some(origin.clone());
                    return Verdict::Installs { at: 0, origin };
                }
                None if path.text.ends_with("/bin/activate") => None,
                origin => origin.or_else(|| self.run_by_script(&path)),
            },
            name => {
                let code = texts(&words[1..]).collect::<Vec<_>>().join(" ");
                let code =
                    code.split_once('=').filter(|_| name == "alias").map_or(&*code, |it| it.1);
                words.iter().find_map(|word| word.origin.clone()).or_else(|| self.run_by(code))
            }
        };
        origin.into_iter().for_each(|origin| self.confine_all(origin));
        Verdict::Unrelated
    }

    /// Of a function that the line defines. Its body was read without its arguments.
    fn call(&mut self, words: &[Word]) -> Verdict {
        let origin = words[1..].iter().find_map(|word| self.code_at(&self.resolve(word)));
        origin.into_iter().for_each(|origin| self.confine_all(origin));
        Verdict::Builtin
    }

    fn read_variables(&mut self, words: &[Word], input: &Input) -> Verdict {
        let value = Word::unknown(self.origin_of(&input.paths));
        texts(&words[1..]).for_each(|name| self.assign(name, value.clone()));
        self.found.is_compound = true;
        Verdict::Builtin
    }

    fn wrapped(
        &mut self,
        words: &[Word],
        values: Names,
        operands: usize,
        input: &Input,
    ) -> Verdict {
        let (name, mut at, outer) = (words[0].name(), 1, self.state.folder.clone());
        while let Some(word) = words.get(at) {
            match word.text.split_once('=') {
                _ if word.text.starts_with('-') && word.text.contains(' ') => {
                    return self.unknown_program(words, input);
                }
                _ if values.has(&word.text) => {
                    at += 1;
                    if let ("-C" | "--chdir", Some(folder)) = (word.text.as_str(), words.get(at)) {
                        self.state.folder = self.resolve(folder);
                    }
                }
                _ if word.text.starts_with('-') => {}
                Some((variable, value)) => self.export(variable, word.with_text(value)),
                None if word.text.contains(' ') && name == "env" => {
                    return self.unknown_program(words, input);
                }
                None => break,
            }
            at += 1;
        }
        let at = (at + operands).min(words.len());
        let verdict = match name {
            "xargs" => self.for_each_path(&words[at..], self.origin_of(&input.paths)),
            _ => self.judge(&words[at..], input),
        };
        if name == "env" && self.state.folder.text != outer.text {
            (self.state.folder, self.found.is_compound) = (outer, true);
        }
        verdict.after(at)
    }

    /// `find -exec` and `fd -x`.
    fn search(&mut self, words: &[Word]) -> Verdict {
        let is_action = |word: &Word| Names("-exec -execdir -ok -x -X --exec").has(&word.text);
        let Some(action) = words.iter().position(is_action) else { return Verdict::Unrelated };
        let tops: Vec<_> = words[1..action].iter().map(|word| self.resolve(word)).collect();
        let command = words[action + 1..].split(|it| it.text == ";" || it.text == "+").next();
        self.for_each_path(command.unwrap_or_default(), self.origin_of(&tops)).after(action + 1)
    }

    /// For a command that is given paths which show only when the line runs.
    fn for_each_path(&mut self, words: &[Word], origin: Option<Origin>) -> Verdict {
        let path = Word::unknown(origin);
        let filled = |word: &Word| match word.text.contains("{}") {
            true => Word { range: word.range.clone(), ..path.clone() }
                .with_text(word.text.replace("{}", &path.text)),
            false => word.clone(),
        };
        let words: Vec<_> =
            words.iter().map(filled).chain(words.first().map(|_| path.clone())).collect();
        self.judge(&words, &Input::default())
    }

    /// `None` where what the launcher runs is not known to be a skill's.
    fn launched(&mut self, words: &[Word], mut at: usize, input: &Input) -> Option<Verdict> {
        let (mut packages, outer) = (Vec::new(), self.state.folder.clone());
        while let Some(option) =
            words.get(at).filter(|it| it.text.starts_with('-') && it.text != "-m" && it.text != "-")
        {
            let joined = option.text.split_once('=');
            let name = joined.map_or(option.text.as_str(), |(name, _)| name);
            at += usize::from(joined.is_none() && LAUNCHER_VALUES.has(name));
            let value = joined.map(|(_, value)| option.with_text(value)).or(words.get(at).cloned());
            match (name, value) {
                ("--with" | "-w", Some(value)) => packages.extend(requirements(&value.text)),
                ("--directory", Some(value)) => self.state.folder = self.resolve(&value),
                _ => {}
            }
            at += 1;
        }
        let inner = words.get(at..).unwrap_or_default();
        let is_python =
            inner.first().is_some_and(|it| it.text.ends_with(".py") || it.text.starts_with('-'));
        let (verdict, program) = match is_python {
            // The word before it stands in for the interpreter.
            true => {
                (self.interpreted(&words[at - 1..], skillpen_skill::Runtime::Python, input), at - 1)
            }
            false => (Some(self.judge(inner, input)), at),
        };
        self.state.folder = outer;
        match verdict? {
            Verdict::Runs { at: 0, mut invocation } => {
                invocation.script.iter_mut().for_each(|script| script.arguments += program);
                invocation.program += program;
                invocation.is_python_implied |= is_python;
                invocation.packages.extend(packages);
                Some(Verdict::Runs { at: 0, invocation })
            }
            Verdict::Installs { origin, .. } => Some(Verdict::Installs { at: 0, origin }),
            Verdict::Runs { invocation, .. } => {
                Some(Verdict::runs(invocation.skill.map(Origin::Skill)))
            }
            Verdict::Unrelated if self.surrounding_skill().is_none() && !names_a_project(words) => {
                Some(Verdict::Unrelated)
            }
            _ => None,
        }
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

/// A launcher builds the project that such an option names.
fn names_a_project(words: &[Word]) -> bool {
    let options =
        Names("--project --directory --from --spec --with-editable --with-requirements --prefix");
    texts(words).any(|word| options.has(word.split('=').next().unwrap_or(word)))
}

/// Commas separate packages, and also the bounds of one package's version.
fn requirements(list: &str) -> Vec<String> {
    let mut found = Vec::<String>::new();
    for piece in list.split(',').map(str::trim) {
        match found.last_mut() {
            Some(last)
                if piece.starts_with(['<', '>', '=', '!', '~'])
                    || last.contains('[') && !last.contains(']') =>
            {
                last.extend([",", piece]);
            }
            _ => found.push(piece.to_owned()),
        }
    }
    found
}
