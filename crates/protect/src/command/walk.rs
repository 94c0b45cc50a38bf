//! Goes through a line's syntax tree in the order in which a shell runs it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tree_sitter::Node;

use super::Analysis;
use super::tables::PROGRAM_VARIABLES;
use super::words::{Input, Origin, Word};
use crate::Skills;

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
    pub named: Vec<Word>,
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

    pub(super) fn assignment(&mut self, line: &str, node: Node<'_>) -> Option<String> {
        let name = line[node.child_by_field_name("name")?.byte_range()].split('[').next()?;
        let value = node.child_by_field_name("value").map(|value| self.word(line, value));
        let mut value = value.unwrap_or_default();
        // This may be one branch of several, so an earlier value can still hold.
        let earlier = self.state.variables.get(name).filter(|_| self.found.is_compound);
        if let Some(origin) = earlier.and_then(|earlier| self.code_at(&self.resolve(earlier))) {
            (value.origin, value.is_pattern) = (value.origin.or(Some(origin)), true);
        }
        self.assign(name, value);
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
}

pub(super) fn named_children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn is_plain(kind: &str) -> bool {
    matches!(kind, "program" | "list" | "command" | "redirected_statement" | "declaration_command")
        || kind.starts_with("variable_assignment")
}
