//! Ruby, line by line. Its gems are only reported, so it gets no parser.

use super::Certainty::{Always, Optional, Sometimes};
use super::{Facts, Kind};

pub(super) fn facts(source: &str) -> Facts {
    let mut facts = Facts::default();
    let lines: Vec<_> = source.lines().take_while(|line| *line != "__END__").collect();
    let mut in_comment = false;
    for (index, whole) in lines.iter().enumerate() {
        let (line, number) = (whole.trim_start(), index + 1);
        in_comment = whole.starts_with("=begin") || in_comment && !whole.starts_with("=end");
        if in_comment || line.starts_with('#') {
            continue;
        }
        let certainty = if line.len() == whole.len() { Always } else { Sometimes };
        let argument = |call: &str| literal(line.split_once(call)?.1);
        if let Some(path) = line.strip_prefix("require_relative").and_then(literal) {
            facts.note(Kind::Import, &format!("./{path}"), number, certainty);
        } else if let Some(name) = line.strip_prefix("require").and_then(literal) {
            let certainty = if is_rescued(&lines[index..]) { Optional } else { certainty };
            facts.note(Kind::Import, name, number, certainty);
        }
        if let Some(name) = argument("ENV[") {
            let kind = if line.contains("] = ") { Kind::Set } else { Kind::Read };
            facts.note(kind, name, number, Sometimes);
        }
        if let Some(name) = argument("ENV.fetch") {
            let has_default = line.contains([',', '{']);
            facts.note(Kind::Read, name, number, if has_default { Sometimes } else { certainty });
        }
        let calls =
            ["system", "exec", "spawn", "popen", "popen3", "capture2", "capture2e", "capture3"];
        let in_backticks = line.split_once('`').filter(|(before, _)| !before.contains(['"', '\'']));
        let in_backticks = in_backticks.and_then(|(_, rest)| Some(rest.split_once('`')?.0));
        if let Some(command) = calls.into_iter().find_map(argument).or(in_backticks) {
            facts.note_command_line(&command.replace("#{", "${"), number, certainty);
        }
    }
    facts
}

/// The string that a call's arguments start with.
fn literal(arguments: &str) -> Option<&str> {
    let text = arguments.trim_start_matches([' ', '(', '[']);
    let quote = text.chars().next().filter(|c| matches!(c, '"' | '\''))?;
    Some(text[1..].split_once(quote)?.0)
}

/// Whether the block that the first line is in carries on after a `LoadError`.
fn is_rescued(lines: &[&str]) -> bool {
    let block = lines.iter().take(20).map(|line| line.trim());
    let mut block = block.take_while(|line| !matches!(*line, "end" | "begin"));
    block.any(|line| line.starts_with("rescue LoadError"))
        && !block.any(|line| ["abort", "exit", "raise"].iter().any(|stop| line.starts_with(stop)))
}
