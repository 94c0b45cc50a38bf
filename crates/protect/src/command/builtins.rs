//! The commands that change the shell itself.

use super::programs::{Verdict, texts};
use super::walk::Shell;
use super::words::{Input, Word};

impl Shell<'_> {
    pub(super) fn change_folder(&mut self, words: &[Word]) -> Verdict {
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
    pub(super) fn read_in_place(&mut self, words: &[Word]) -> Verdict {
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
    pub(super) fn call(&mut self, words: &[Word]) -> Verdict {
        let origin = words[1..].iter().find_map(|word| self.code_at(&self.resolve(word)));
        origin.into_iter().for_each(|origin| self.confine_all(origin));
        Verdict::Builtin
    }

    pub(super) fn read_variables(&mut self, words: &[Word], input: &Input) -> Verdict {
        let value = Word::unknown(self.origin_of(&input.paths));
        texts(&words[1..]).for_each(|name| self.assign(name, value.clone()));
        self.found.is_compound = true;
        Verdict::Builtin
    }
}
