//! Goes through a line's syntax tree in the order in which a shell runs it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tree_sitter::Node;

use super::programs::Verdict;
use super::tables::{PROGRAM_VARIABLES, TEXT_TOOLS};
use super::words::{Input, Origin, Word};
use super::{Analysis, Edit, Invocation, Part};
use crate::{HOOKED_EXEC, Skills};

const DEEPEST: usize = 200;
/// Scripts can name each other in a circle.
const MOST_LINES: usize = 32;

pub(super) struct Shell<'a> {
    pub skills: &'a Skills<'a>,
    pub state: State,
    pub found: Analysis,
    /// The files that the line writes, by their paths.
    pub written: Vec<(String, Input)>,
    /// The paths that its commands have named so far.
    named: Vec<Word>,
    depth: usize,
    lines: usize,
    is_cut: bool,
}

/// What a subshell takes a copy of.
#[derive(Clone, Default)]
pub(super) struct State {
    pub folder: Word,
    /// The folders that the line was in before.
    pub earlier: Vec<Word>,
    pub variables: BTreeMap<String, Word>,
    pub exported: BTreeSet<String>,
    pub functions: BTreeSet<String>,
    /// The skill whose virtual environment the line has activated.
    pub activated: Option<Origin>,
}

impl<'a> Shell<'a> {
    pub fn new(skills: &'a Skills<'a>, folder: &Path) -> Self {
        let state = State { folder: Word::literal(folder.to_string_lossy()), ..State::default() };
        let (found, written, named) = Default::default();
        Self { skills, state, found, written, named, depth: 0, lines: 0, is_cut: false }
    }

    pub fn read(&mut self, line: &str, input: &Input) {
        self.lines += 1;
        let tree = (self.lines <= MOST_LINES).then(|| skillpen_skill::parse_shell(line)).flatten();
        let folder = self.state.folder.clone();
        tree.iter().for_each(|tree| self.visit(line, tree.root_node(), &[], input));
        if self.is_cut || tree.is_none_or(|tree| tree.root_node().has_error()) {
            let mentioned = self.mentioned(line, None).or_else(|| self.origin_at(&folder));
            self.found.is_unreadable |= mentioned.is_some() || !self.found.parts.is_empty();
            self.look_for_own_commands(line);
        }
    }

    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.is_cut |= self.depth == DEEPEST;
        self.depth += 1;
        let value = (self.depth <= DEEPEST).then(|| read(self));
        self.depth -= 1;
        value
    }

    pub fn in_subshell<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.state.clone();
        let value = read(self);
        self.state = outer;
        value
    }

    pub fn variable(&mut self, name: &str) -> Option<Word> {
        match name {
            _ if self.state.variables.contains_key(name) => self.state.variables.get(name).cloned(),
            "PWD" => Some(self.state.folder.clone()),
            "OLDPWD" => self.state.earlier.last().cloned(),
            _ => {
                let value = self.skills.host.variables.get(name).map(Word::literal);
                if value.is_some() && name != "HOME" {
                    self.found.needs_host.get_or_insert_with(|| format!("${name}"));
                }
                value
            }
        }
    }

    pub fn export(&mut self, name: &str, value: Word) {
        self.state.exported.insert(name.to_owned());
        self.assign(name, value);
    }

    pub fn assign(&mut self, name: &str, value: Word) {
        if PROGRAM_VARIABLES.has(name) {
            // What the host's own value has was not the line's choice.
            let own = self.skills.host.variables.get(name).map_or("", String::as_str);
            let origin = self.origin_in_list(&value.with_text(value.text.replacen(own, "", 1)));
            origin.into_iter().for_each(|origin| self.confine_all(origin));
        }
        self.state.variables.insert(name.to_owned(), value);
    }

    /// Reads the commands in a word, and tells whether their output comes from a skill.
    pub fn substitution(&mut self, line: &str, node: Node<'_>) -> Option<Origin> {
        let from = self.named.len();
        self.found.is_compound = true;
        self.in_subshell(|shell| shell.children(line, node, &[], &Input::default()));
        self.origin_of(&self.named[from..])
    }

    /// `redirects` belong to the last command in the node.
    fn visit(&mut self, line: &str, node: Node<'_>, redirects: &[Node<'_>], input: &Input) {
        let is_in_order =
            node.children(&mut node.walk()).all(|it| !matches!(it.kind(), "||" | "&"));
        self.found.is_compound |= !is_in_order || !is_plain(node.kind());
        self.nested(|shell| match node.kind() {
            "command" => shell.command(line, node, redirects, input),
            "redirected_statement" => shell.redirected(line, node, redirects, input),
            "list" | "negated_command" => shell.children(line, node, redirects, input),
            "pipeline" => shell.pipeline(line, node, redirects, input),
            "variable_assignment" => drop(shell.assignment(line, node)),
            "declaration_command" => shell.declaration(line, node),
            "command_substitution" | "process_substitution" => drop(shell.substitution(line, node)),
            "subshell" | "function_definition" => {
                let name = node.child_by_field_name("name").map(|it| line[it.byte_range()].into());
                shell.state.functions.extend(name);
                shell.in_subshell(|shell| shell.compound(line, node, redirects, input));
            }
            _ => shell.compound(line, node, redirects, input),
        });
    }

    fn children(&mut self, line: &str, node: Node<'_>, redirects: &[Node<'_>], input: &Input) {
        // A long list is a deep tree, whose first child holds all but its last command.
        let mut children = named_children(node);
        children.reverse();
        while let Some(list) = children.pop_if(|first| first.kind() == "list") {
            let is_or = list.children(&mut list.walk()).any(|it| it.kind() == "||");
            self.found.is_compound |= is_or;
            children.extend(named_children(list).into_iter().rev());
        }
        while let Some(child) = children.pop() {
            self.visit(line, child, if children.is_empty() { redirects } else { &[] }, input);
        }
    }

    fn compound(&mut self, line: &str, node: Node<'_>, redirects: &[Node<'_>], input: &Input) {
        let input = self.redirections(line, redirects, input).input;
        let Some(variable) = node.child_by_field_name("variable") else {
            return self.children(line, node, &[], &input);
        };
        let values: Vec<_> = node.children_by_field_name("value", &mut node.walk()).collect();
        let values: Vec<_> = values.into_iter().flat_map(|it| self.words(line, it)).collect();
        // A loop's body is read once, with the value that is most likely a skill's.
        let paths: Vec<_> = values.iter().map(|value| self.resolve(value)).collect();
        let first = paths.iter().position(|path| self.code_at(path).is_some());
        let value = match first {
            Some(at) => Word { is_pattern: true, ..values[at].clone() },
            None => Word::unknown(None),
        };
        self.assign(&line[variable.byte_range()], value);
        node.child_by_field_name("body").iter().for_each(|it| self.visit(line, *it, &[], &input));
    }

    fn pipeline(&mut self, line: &str, node: Node<'_>, redirects: &[Node<'_>], input: &Input) {
        let (from, stages, mut input) = (self.named.len(), named_children(node), input.clone());
        for (place, stage) in stages.iter().enumerate() {
            let redirects = if place + 1 == stages.len() { redirects } else { &[] };
            // After a here-document or a redirection, the grammar puts a whole list in one stage.
            match stage.kind() {
                "redirected_statement" | "list" => self.visit(line, *stage, redirects, &input),
                _ => self.in_subshell(|shell| shell.visit(line, *stage, redirects, &input)),
            }
            input.text.extend(["\n", &line[stage.byte_range()]]);
            input.paths = self.named[from..].to_vec();
        }
    }

    fn redirected(&mut self, line: &str, node: Node<'_>, outer: &[Node<'_>], input: &Input) {
        let body = node.child_by_field_name("body");
        let mut redirects = named_children(node);
        redirects.retain(|child| Some(*child) != body);
        redirects.extend(outer);
        match body {
            Some(body) => self.visit(line, body, &redirects, input),
            None => drop(self.redirections(line, &redirects, input)),
        }
        // The rest of the line that opens a here-document lies inside its node.
        for document in redirects.iter().take(redirects.len() - outer.len()) {
            let is_rest = |it: &Node<'_>| {
                it.kind() == "pipeline" || Some(*it) == document.child_by_field_name("right")
            };
            let piped = Input { text: line[document.byte_range()].to_owned(), paths: Vec::new() };
            for rest in named_children(*document).into_iter().filter(is_rest) {
                self.visit(line, rest, &[], if rest.kind() == "pipeline" { &piped } else { input });
            }
        }
    }

    fn redirections(&mut self, line: &str, nodes: &[Node<'_>], input: &Input) -> Redirections {
        let mut all = Redirections { input: input.clone(), outputs: vec![], arguments: vec![] };
        let mut ahead: Vec<_> = nodes.iter().rev().copied().collect();
        while let Some(node) = ahead.pop() {
            let source = line[node.byte_range()].trim();
            self.found.merges_output |= source == "2>&1";
            self.found.is_compound |= source != "2>&1";
            let field = |name| node.children_by_field_name(name, &mut node.walk()).collect();
            let (destinations, arguments): (Vec<_>, Vec<_>) =
                (field("destination"), field("argument"));
            // The grammar takes the arguments after a redirection for more destinations.
            all.arguments.extend(destinations.iter().skip(1).chain(&arguments).map(Node::id));
            if let Some(file) = destinations.first().map(|first| self.word(line, *first)) {
                let paths = vec![self.resolve(&file)];
                match source.trim_start_matches('0').starts_with('<') {
                    true => all.input = Input { text: self.text_of(&paths[0]), paths },
                    false => all.outputs.extend(paths),
                }
            }
            for child in named_children(node).into_iter().filter(|_| destinations.is_empty()) {
                if child.kind() == "file_redirect" {
                    ahead.push(child);
                } else if child.kind() == "heredoc_body" || node.kind() == "herestring_redirect" {
                    let text = self.word(line, child);
                    let paths = vec![Word::unknown(text.origin)];
                    all.input = Input { text: text.text, paths };
                }
            }
        }
        all
    }

    fn assignment(&mut self, line: &str, node: Node<'_>) -> Option<String> {
        let name = line[node.child_by_field_name("name")?.byte_range()].split('[').next()?;
        let value = node.child_by_field_name("value").map(|value| self.word(line, value));
        self.assign(name, value.unwrap_or_default());
        Some(name.to_owned())
    }

    fn declaration(&mut self, line: &str, node: Node<'_>) {
        let source = &line[node.byte_range()];
        let exports = source.starts_with("export") || source.contains(" -x ");
        for child in named_children(node) {
            let name = match child.kind() {
                "variable_assignment" => self.assignment(line, child),
                "variable_name" => Some(line[child.byte_range()].to_owned()),
                _ => self.word(line, child).text.split_once('=').map(|(name, _)| name.to_owned()),
            };
            self.state.exported.extend(name.filter(|_| exports));
        }
    }

    fn command(&mut self, line: &str, node: Node<'_>, outer: &[Node<'_>], input: &Input) {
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

    /// So that a file which the line writes or copies, and then runs, is known.
    fn note_writes(&mut self, words: &[Word], paths: &[Word], mut files: Vec<Word>, input: Input) {
        let (program, mut sources) = (words[0].name(), paths[1..].to_vec());
        match program {
            "tee" => files.append(&mut sources),
            "cp" | "mv" | "ln" | "install" | "rsync" => files.extend(sources.pop()),
            _ => {}
        }
        for file in files {
            let arguments = words[1..].iter().map(|word| word.text.as_str());
            let text = format!("{}\n{}\n", arguments.collect::<Vec<_>>().join(" "), input.text)
                .replace(r"\n", "\n");
            let paths = [&sources[..], &input.paths].concat();
            let is_copy = matches!(program, "cp" | "mv" | "ln" | "install" | "rsync");
            for source in sources.iter().filter(|_| is_copy) {
                let copy = Input { text: String::new(), paths: vec![source.clone()] };
                self.written.push((format!("{}/{}", file.text, source.name()), copy));
            }
            if !is_copy || !Path::new(&file.text).is_dir() {
                self.written.push((file.text, Input { text, paths }));
            }
        }
    }
}

struct Redirections {
    input: Input,
    outputs: Vec<Word>,
    /// The ids of the nodes among them that are the command's arguments.
    arguments: Vec<usize>,
}

fn named_children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn is_plain(kind: &str) -> bool {
    matches!(kind, "program" | "list" | "command" | "redirected_statement" | "declaration_command")
        || kind.starts_with("variable_assignment")
}
