//! The values of a shell's words.

use std::ops::Range;

use tree_sitter::Node;

use super::walk::Shell;
use crate::skills::Skill;

/// Stands for text that is known only when the line runs. No real word can hold it.
pub(super) const UNKNOWN: char = '\0';
/// A line can double a variable again and again.
const LONGEST_VALUE: usize = 1 << 16;

#[derive(Debug, Clone, Default)]
pub(super) struct Word {
    pub text: String,
    /// In the line.
    pub range: Range<usize>,
    /// It has a variable or a substitution in it.
    pub is_expanded: bool,
    /// The shell matches it against file names.
    pub is_pattern: bool,
    /// Where the text that is not known comes from.
    pub origin: Option<Origin>,
}

#[derive(Debug, Clone)]
pub(super) enum Origin {
    Skill(Skill),
    /// It may be any skill.
    Skills,
}

/// What a command gets on stdin, or writes.
#[derive(Clone, Default)]
pub(super) struct Input {
    pub text: String,
    /// The paths that the commands before it named.
    pub paths: Vec<Word>,
}

impl Word {
    pub fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn unknown(origin: Option<Origin>) -> Self {
        Self { text: UNKNOWN.into(), is_expanded: true, origin, ..Self::default() }
    }

    pub fn is_known(&self) -> bool {
        !self.is_pattern && !self.text.contains(UNKNOWN)
    }

    pub fn with_text(&self, text: impl Into<String>) -> Self {
        Self { text: text.into(), ..self.clone() }
    }

    /// The last name of its path.
    pub fn name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    pub fn known_text(&self) -> String {
        self.text.replace(UNKNOWN, "")
    }

    fn push(&mut self, more: Self) {
        self.text.push_str(&more.text);
        self.is_expanded |= more.is_expanded;
        self.is_pattern |= more.is_pattern;
        self.origin = self.origin.take().or(more.origin);
    }
}

impl Origin {
    pub fn skill(self) -> Option<Skill> {
        if let Self::Skill(skill) = self { Some(skill) } else { None }
    }
}

impl Shell<'_> {
    /// One word can give several, as `$COMMAND` and `"${words[@]}"` do.
    pub(super) fn words(&mut self, line: &str, node: Node<'_>) -> Vec<Word> {
        let (word, source) = (self.word(line, node), &line[node.byte_range()]);
        let is_split = matches!(node.kind(), "simple_expansion" | "expansion")
            || source.starts_with("\"${") && source.ends_with("[@]}\"");
        match is_split {
            true => word.text.split_whitespace().take(256).map(|it| word.with_text(it)).collect(),
            false => vec![word],
        }
    }

    pub(super) fn word(&mut self, line: &str, node: Node<'_>) -> Word {
        let mut word = Word { range: node.byte_range(), ..self.value(line, node) };
        if line[node.byte_range()].starts_with('~') {
            word.text = self.skills.host.expand(&word.text).to_string_lossy().into_owned();
        }
        word
    }

    fn value(&mut self, line: &str, node: Node<'_>) -> Word {
        let source = &line[node.byte_range()];
        let inside = |opening: usize| source.get(opening..source.len().saturating_sub(1));
        let value = self.nested(|shell| match node.kind() {
            "word" | "number" => Word {
                is_pattern: source.contains(['*', '?', '[']),
                ..Word::literal(unescaped(source, |_| true))
            },
            "raw_string" => Word::literal(inside(1).unwrap_or_default()),
            "ansi_c_string" => {
                let text = inside(2).unwrap_or_default().replace(r"\n", "\n");
                Word {
                    is_expanded: true,
                    ..Word::literal(text.replace('\\', &UNKNOWN.to_string()))
                }
            }
            "string" => shell.interpolated(line, node, 1),
            "heredoc_body" => shell.interpolated(line, node, 0),
            "concatenation" | "array" => {
                let mut whole = Word::default();
                for part in node.children(&mut node.walk()) {
                    match (node.kind(), part.is_named()) {
                        ("array", false) => {}
                        ("array", true) => {
                            whole.push(shell.word(line, part));
                            whole.text.push(' ');
                        }
                        (_, true) => whole.push(shell.value(line, part)),
                        (_, false) => whole.text.push_str(&line[part.byte_range()]),
                    }
                }
                whole.is_pattern |= source.contains(['{']) && source.contains(',');
                whole
            }
            "simple_expansion" | "expansion" => shell.expansion(line, node),
            _ if matches!(source, "$(pwd)" | "`pwd`") => shell.variable("PWD").unwrap_or_default(),
            _ => Word::unknown(shell.substitution(line, node)),
        });
        value.unwrap_or_else(|| Word::unknown(None))
    }

    /// Text with expansions in it, less its quotes.
    fn interpolated(&mut self, line: &str, node: Node<'_>, quotes: usize) -> Word {
        let plain = |range| {
            let text = line.get(range).unwrap_or_default();
            Word::literal(unescaped(text, |next| "$`\"\\".contains(next)))
        };
        let (mut whole, mut done) = (Word::default(), node.start_byte() + quotes);
        let mut cursor = node.walk();
        for part in node.named_children(&mut cursor).filter(|it| !it.kind().ends_with("_content")) {
            // The grammar counts the blanks before an expansion as part of it.
            let start = part.end_byte() - line[part.byte_range()].trim_start().len();
            whole.push(plain(done..start));
            whole.push(Word { is_pattern: false, ..self.value(line, part) });
            done = part.end_byte();
        }
        whole.push(plain(done..node.end_byte() - quotes));
        whole
    }

    fn expansion(&mut self, line: &str, node: Node<'_>) -> Word {
        let source = line[node.byte_range()].trim_start().trim_start_matches(['$', '{']);
        let end = source.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (name, operator) = source.split_at(end.unwrap_or(source.len()));
        let (mut operand, mut cursor) = (Word::default(), node.walk());
        for part in node.named_children(&mut cursor).skip(1) {
            operand.push(self.word(line, part));
        }
        let has_default = operator.trim_start_matches(':').starts_with(['-', '=']);
        let is_plain = matches!(operator, "" | "}" | "[@]}" | "[*]}") || operator.starts_with(":?");
        let value = match self.variable(name).filter(|value| value.text.len() < LONGEST_VALUE) {
            Some(value) if is_plain || has_default => value,
            None if has_default => operand,
            other => Word::unknown(self.origin_of(other.iter().chain([&operand]))),
        };
        Word { is_expanded: true, ..value }
    }
}

fn unescaped(text: &str, is_escapable: impl Fn(char) -> bool) -> String {
    let (mut plain, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        match characters.next_if(|next| character == '\\' && (*next == '\n' || is_escapable(*next)))
        {
            Some('\n') => {}
            next => plain.push(next.unwrap_or(character)),
        }
    }
    plain
}
