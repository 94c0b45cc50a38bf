//! The programs that run another command, such as `env`, `xargs` and `uv run`.

use skillpen_skill::Words;

use super::programs::{Verdict, texts};
use super::tables::LAUNCHER_VALUES;
use super::walk::Shell;
use super::words::{Input, Origin, Word};

impl Shell<'_> {
    pub(super) fn wrapped(
        &mut self,
        words: &[Word],
        values: Words,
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
    pub(super) fn search(&mut self, words: &[Word]) -> Verdict {
        let is_action = |word: &Word| Words("-exec -execdir -ok -x -X --exec").has(&word.text);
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
    pub(super) fn launched(
        &mut self,
        words: &[Word],
        mut at: usize,
        input: &Input,
    ) -> Option<Verdict> {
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
}

/// A launcher builds the project that such an option names.
fn names_a_project(words: &[Word]) -> bool {
    let options =
        Words("--project --directory --from --spec --with-editable --with-requirements --prefix");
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
