//! Programs that a shell script hands to an interpreter: `-c`, `-e`, `-m` and here-documents.

use super::Facts;
use super::syntax::{Place, children, line, text};
use crate::Runtime;

pub(super) fn facts(
    source: &str,
    command: Place<'_>,
    runtime: &Runtime,
    arguments: &[&str],
) -> Option<Facts> {
    let flags: &[&str] = match runtime {
        Runtime::Python => &["-c", "-m"],
        Runtime::Node | Runtime::Bun => &["-e", "--eval", "-p"],
        Runtime::Ruby | Runtime::R => &["-e"],
        _ => return None,
    };
    let is_option = |word: &&str| word.len() > 1 && word.starts_with('-') && !flags.contains(word);
    let own = arguments.iter().position(|word| !is_option(word)).unwrap_or(arguments.len());
    let (code, first_line) = match arguments[own..] {
        ["-m", module, ..] => (format!("import {module}"), line(command.node)),
        [flag, code, ..] if flags.contains(&flag) => {
            (shlex::split(code)?.into_iter().next()?, line(command.node))
        }
        [] | ["-", ..] => {
            let mut redirects = children(command.parent).into_iter();
            let redirect = redirects.find(|node| node.kind() == "heredoc_redirect")?;
            let body = children(redirect).into_iter().find(|node| node.kind() == "heredoc_body")?;
            (text(source, body).to_owned(), line(body))
        }
        _ => return None,
    };
    let mut facts = Facts::of(runtime, None, &code);
    move_down(&mut facts, first_line - 1);
    // The shell fills in parts of the text, so what looks like new syntax may be none.
    facts.features.retain(|_| !code.contains('$'));
    Some(facts)
}

fn move_down(facts: &mut Facts, lines: usize) {
    facts.mentions.iter_mut().for_each(|mention| mention.line += lines);
    facts.features.iter_mut().for_each(|feature| feature.line += lines);
    facts.only_bun.iter_mut().for_each(|(line, _)| *line += lines);
    facts.parts.iter_mut().for_each(|(_, part)| move_down(part, lines));
}
