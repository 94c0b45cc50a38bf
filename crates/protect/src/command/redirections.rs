//! What a command reads and writes through its redirections and here-documents.

use std::path::Path;

use tree_sitter::Node;

use super::walk::{Shell, named_children};
use super::words::{Input, Word};

pub(super) struct Redirections {
    pub input: Input,
    pub outputs: Vec<Word>,
    /// The ids of the nodes among them that are the command's arguments.
    pub arguments: Vec<usize>,
}

impl Shell<'_> {
    pub(super) fn redirections(
        &mut self,
        line: &str,
        nodes: &[Node<'_>],
        input: &Input,
    ) -> Redirections {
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
                    self.check_document(line, node, child);
                    let paths = vec![Word::unknown(text.origin)];
                    all.input = Input { text: text.text, paths };
                }
            }
        }
        all
    }

    /// The grammar misses some of the substitutions in a here-document, such as those in backticks.
    fn check_document(&mut self, line: &str, redirect: Node<'_>, body: Node<'_>) {
        let start = named_children(redirect).into_iter().find(|it| it.kind() == "heredoc_start");
        if start.is_none_or(|start| line[start.byte_range()].contains(['\'', '"', '\\'])) {
            return;
        }
        let read = named_children(body).into_iter().filter(|it| !it.kind().ends_with("_content"));
        let mut unread = line[body.byte_range()].to_owned();
        read.for_each(|part| unread = unread.replacen(&line[part.byte_range()], "", 1));
        let unread = unread.replace(r"\`", "").replace(r"\$", "");
        let in_brackets = unread.split("$(").skip(1).filter_map(|rest| rest.split(')').next());
        for command in unread.split('`').skip(1).step_by(2).chain(in_brackets) {
            self.found.is_unreadable |=
                self.mentioned(command, None).is_some() && self.run_by(command).is_some();
        }
    }

    /// So that a file which the line writes or copies, and then runs, is known.
    pub(super) fn note_writes(
        &mut self,
        words: &[Word],
        paths: &[Word],
        mut files: Vec<Word>,
        input: Input,
    ) {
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
