//! One simple command: its words, and the edit that its verdict calls for.

use tree_sitter::Node;

use super::programs::Verdict;
use super::redirections::Redirections;
use super::tables::TEXT_TOOLS;
use super::walk::{Shell, State, named_children};
use super::words::{Input, Origin, Word};
use super::{Edit, Invocation, Part};
use crate::HOOKED_EXEC;

impl Shell<'_> {
    pub(super) fn command(
        &mut self,
        line: &str,
        node: Node<'_>,
        outer: &[Node<'_>],
        input: &Input,
    ) {
        let (mut nodes, mut assignments, mut redirects) = (Vec::new(), Vec::new(), outer.to_vec());
        for child in named_children(node) {
            match child.kind() {
                "variable_assignment" => assignments.push(child),
                "command_name" => nodes.extend(child.named_child(0)),
                kind if kind.ends_with("redirect") => redirects.push(child),
                _ => nodes.push(child),
            }
        }
        let Redirections { input, outputs, arguments } = self.redirections(line, &redirects, input);
        let later = redirects.iter().flat_map(|redirect| named_children(*redirect));
        nodes.extend(later.filter(|child| arguments.contains(&child.id())));
        let mut words: Vec<_> = nodes.iter().flat_map(|it| self.words(line, *it)).collect();
        // A hook can fire twice, and a model can copy what it has seen. Neither ticket counts.
        let is_hooked = words.len() > 4 && words[1].text == HOOKED_EXEC && words[3].text == "--";
        let old_prefix = is_hooked.then(|| words[0].range.start..words[4].range.start);
        words.drain(..if is_hooked { 4 } else { 0 });
        let Some(first) = words.first() else { return };
        let typed = nodes.iter().filter(|it| it.start_byte() >= first.range.start);
        let text = typed.map(|it| &line[it.byte_range()]).collect::<Vec<_>>().join(" ");
        self.found.commands.push(text.clone());

        let (variables, exported) = (self.state.variables.clone(), self.state.exported.clone());
        for assignment in &assignments {
            let name = self.assignment(line, *assignment);
            self.state.exported.extend(name);
        }
        let paths: Vec<_> = words.iter().map(|word| self.resolve(word)).collect();
        let verdict = match self.judge(&words, &input) {
            verdict @ Verdict::Runs { at: 0, .. } => verdict,
            _ if is_hooked => Verdict::runs(None),
            verdict => verdict,
        };
        self.note(verdict, &words, text, old_prefix, &input);
        if !assignments.is_empty() || words[0].name() == "env" {
            (self.state.variables, self.state.exported) = (variables, exported);
        }
        self.note_writes(&words, &paths, outputs, input);
        self.named.extend(paths);
    }

    fn note(
        &mut self,
        verdict: Verdict,
        words: &[Word],
        text: String,
        old_prefix: Option<std::ops::Range<usize>>,
        input: &Input,
    ) {
        match verdict {
            Verdict::Builtin => {}
            Verdict::Unrelated => {
                self.found.is_compound = true;
                if !TEXT_TOOLS.has(words[0].name()) {
                    self.found.needs_host.get_or_insert(text);
                }
            }
            Verdict::Installs { at, origin } => {
                self.found.edits.push(Edit::Skip { at: words[at].range.start });
                self.found.skipped.push(origin.skill().map(|it| it.folder).unwrap_or_default());
            }
            Verdict::Line { at } => {
                let (range, line) = (words[at].range.clone(), words[at].text.clone());
                let outer = std::mem::take(&mut self.found.edits);
                let (commands, parts) = (self.found.commands.len(), self.found.parts.len());
                self.in_subshell(|shell| shell.read(&line, input));
                // The agent's rules see the outer command alone.
                self.found.commands.truncate(commands);
                self.found.parts[parts..].iter_mut().for_each(|part| part.text.clone_from(&text));
                let edits = std::mem::replace(&mut self.found.edits, outer);
                if !edits.is_empty() {
                    self.found.edits.push(Edit::Quoted { range, line, edits });
                }
            }
            Verdict::Runs { at, invocation } => {
                let start = words[at].range.start;
                let range = old_prefix.unwrap_or(start..start);
                self.found.is_compound |= at > 0 && words[0].name() != "env";
                self.found.edits.push(Edit::Prefix { range, part: self.found.parts.len() });
                self.add_part(invocation, &words[at..], text);
            }
        }
    }

    fn add_part(&mut self, invocation: Invocation, words: &[Word], text: String) {
        let State { folder, variables, exported, .. } = &self.state;
        let own = variables.iter().filter(|(name, _)| exported.contains(*name));
        let mut all = words.iter().chain([folder]).chain(own.clone().map(|(_, value)| value));
        self.found.parts.push(Part {
            invocation,
            text,
            words: words.iter().map(Word::known_text).collect(),
            variables: own.map(|(name, value)| (name.clone(), value.known_text())).collect(),
            folder: folder.known_text().into(),
            is_known: all.all(Word::is_known),
        });
    }

    pub fn confine_all(&mut self, origin: Origin) {
        (self.found.is_inseparable, self.found.is_compound) = (true, true);
        self.add_part(Invocation::in_skill(origin.skill()), &[], String::new());
    }
}
