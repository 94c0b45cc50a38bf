//! The skillpen commands that a model may not give by itself.

use skillpen_skill::Words;

use super::programs::texts;
use super::walk::Shell;
use super::words::Word;

/// These grant nothing, and release nothing. Any other command needs a person.
const HARMLESS: Words =
    Words("run exec changes ps stop check doctor list show status audit context completions help");
const HARMLESS_BELOW: Words = Words("list show");
/// So does any other option of `run` and `exec`.
const HARMLESS_OPTIONS: Words =
    Words("--json --hold --copy --no-workspace --no-install --timeout --min-level");
/// In a text that cannot be parsed, these show that `skillpen` is meant as a command.
const GRANTING: Words = Words(
    "grant trust apply undo protect prepare add update secret token mcp run exec hooked-exec exempt-exec --config",
);

impl Shell<'_> {
    pub(super) fn note_own_command(&mut self, words: &[Word]) {
        let own = words[1..].split(|word| word.text == "--").next().unwrap_or_default();
        let operands: Vec<_> = texts(own).filter(|word| !word.starts_with('-')).collect();
        let mut options =
            texts(own).filter(|it| it.starts_with('-')).filter_map(|it| it.split('=').next());
        let is_harmless = match operands[..] {
            _ if !own.iter().all(Word::is_known) => false,
            _ if self.state.variables.keys().any(|name| changes_settings(name)) => false,
            _ if texts(own).any(|word| word.starts_with("--config")) => false,
            _ if texts(own).any(|word| word == "--help" || word == "-h") => true,
            ["run" | "exec", ..] => options.all(|option| HARMLESS_OPTIONS.has(option)),
            ["mcp" | "state" | "secret" | "session" | "token", below, ..] => {
                HARMLESS_BELOW.has(below)
            }
            ["protect", ..] => options.any(|option| option == "--dry-run"),
            [command, ..] => HARMLESS.has(command),
            [] => true,
        };
        if !is_harmless {
            let typed = words.iter().map(Word::known_text).collect::<Vec<_>>().join(" ");
            self.found.needs_person.get_or_insert(typed);
        }
    }

    /// For code and arguments that another program may hand to a shell.
    pub(super) fn look_for_own_commands(&mut self, text: &str) {
        if !text.contains("skillpen") {
            return;
        }
        let is_border = |c: char| c.is_whitespace() || "\"'`,;()[]/".contains(c);
        let words = text.split(is_border).filter(|word| !word.is_empty() && *word != "--json");
        let words: Vec<_> = words.collect();
        if let Some(pair) = words.windows(2).find(|it| it[0] == "skillpen" && GRANTING.has(it[1])) {
            self.found.needs_person.get_or_insert(pair.join(" "));
        }
    }
}

fn changes_settings(variable: &str) -> bool {
    variable.starts_with("SKILLPEN_") || matches!(variable, "HOME" | "XDG_DATA_HOME")
}
