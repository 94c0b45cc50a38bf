//! What a script names outside its own file. It is read from the text alone, in the same way for
//! every language, and errs towards naming too much.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::tables::PYTHON_STANDARD;

/// Stands for a path that may start at any folder above.
const ANY_HEIGHT: usize = 64;
const MOST_PASSES: usize = 3;
const MOST_WORDS: usize = 200;
const LONGEST_STATEMENT: usize = 2000;

/// How a script names its own file, at height 0, or its own folder.
const ANCHORS: [(&str, usize); 11] = [
    ("__file__", 0),
    ("__FILE__", 0),
    ("__filename", 0),
    ("BASH_SOURCE", 0),
    ("PSCommandPath", 0),
    ("MyInvocation", 0),
    ("commandArgs", 0),
    ("require_relative", 1),
    ("__dirname", 1),
    ("__dir__", 1),
    ("PSScriptRoot", 1),
];

#[derive(Default)]
pub(super) struct References {
    /// The parts of its paths. Each has the height of the highest folder that its path may start
    /// at, where the file's own folder is 1.
    pub words: BTreeMap<String, usize>,
    /// The greatest of those heights.
    pub height: usize,
    /// Python's dotted names, less those of its standard library.
    pub modules: BTreeSet<String>,
}

impl References {
    /// `roots` are the variables for the skill's and the plugin's folders, with their heights.
    pub fn of(text: &str, roots: &[(&str, usize)]) -> Self {
        let mut heights: HashMap<_, _> = ANCHORS.into_iter().chain(roots.iter().copied()).collect();
        let mut found = Self::default();
        let statements: Vec<_> =
            statements(text).flat_map(|it| it.split(';')).map(str::trim).collect();
        statements.iter().flat_map(|it| it.split(':')).for_each(|part| found.note_modules(part));
        // A function may use a name that is set further down, so each new name calls for another pass.
        let (mut known, mut passes) = (0, 0);
        // Every run pays for this, and most scripts never look above their own folder.
        while heights.len() > known && passes < MOST_PASSES && (passes == 0 || found.height > 1) {
            (known, passes) = (heights.len(), passes + 1);
            let (mut function, mut folder) = (None, None);
            for statement in &statements {
                function = defined(statement).or(function);
                let own = height_of(statement, &heights);
                let changes_folder = statement.starts_with("cd ") || statement.contains("chdir(");
                folder = own.filter(|_| changes_folder).or(folder);
                let Some(height) = own.max(folder) else { continue };
                let name =
                    if statement.contains("return ") { function } else { assigned(statement) };
                if let Some((name, height)) = name.zip(own) {
                    heights
                        .entry(name)
                        .and_modify(|known| *known = height.max(*known))
                        .or_insert(height);
                }
                found.note_words(statement, height);
            }
        }
        found
    }

    fn note_words(&mut self, statement: &str, height: usize) {
        self.height = self.height.max(height);
        for word in path_parts(statement) {
            if self.words.len() < MOST_WORDS || self.words.contains_key(word) {
                let known = self.words.entry(word.to_owned()).or_default();
                *known = height.max(*known);
            }
        }
    }

    fn note_modules(&mut self, statement: &str) {
        let mut words =
            statement.split([' ', ',', '(', ')', '\r', '\n']).filter(|it| !it.is_empty());
        let names = match (words.next(), words.next()) {
            (Some("from"), Some(module)) if words.next() == Some("import") => {
                let members = words.map(|member| format!("{module}.{member}"));
                [module.to_owned()].into_iter().chain(members).collect()
            }
            (Some("import"), Some(first)) => {
                let others =
                    statement.split(',').skip(1).filter_map(|it| it.split_whitespace().next());
                [first].into_iter().chain(others).map(str::to_owned).collect()
            }
            _ => Vec::new(),
        };
        let is_module = |name: &String| {
            name.chars().all(|c| in_name(c) || c == '.')
                && !PYTHON_STANDARD.has(name.split('.').next().unwrap_or_default())
        };
        let room = MOST_WORDS.saturating_sub(self.modules.len());
        self.modules.extend(names.into_iter().filter(is_module).take(room));
    }
}

/// Lines, joined for as long as a bracket is open. Comments are left out.
fn statements(text: &str) -> impl Iterator<Item = &str> {
    const MOST_LINES: usize = 8;
    let mut rest = text;
    let all = std::iter::from_fn(move || {
        let (mut length, mut open) = (0, 0);
        for line in rest.split_inclusive('\n').take(MOST_LINES) {
            length += line.len();
            open += line.matches(['(', '[']).count();
            open = open.saturating_sub(line.matches([')', ']']).count());
            if open == 0 || is_comment(line) || line.trim_end().ends_with('{') {
                break;
            }
        }
        let statement;
        (statement, rest) = rest.split_at(length);
        (length > 0).then(|| statement[..statement.floor_char_boundary(LONGEST_STATEMENT)].trim())
    });
    all.filter(|statement| !is_comment(statement))
}

fn is_comment(line: &str) -> bool {
    ["#", "//", "/*", "* "].iter().any(|start| line.trim_start().starts_with(start))
}

/// `None` unless it builds on the script's own place.
fn height_of(statement: &str, heights: &HashMap<&str, usize>) -> Option<usize> {
    let count = |text: &str| statement.matches(text).count();
    let names = || statement.split(|c| !in_name(c));
    let by_text =
        [("$0", 0), ("${0", 0), ("import.meta.", 0), ("import.meta.dir", 1), ("./", 1), (".\\", 1)];
    let by_text =
        by_text.into_iter().filter(|(text, _)| statement.contains(text)).map(|(_, height)| height);
    let named =
        names().filter(|name| !name.is_empty()).filter_map(|name| heights.get(name).copied());
    let start = named.chain(by_text).max()?;
    let by_name = names().filter(|name| {
        matches!(*name, "parent" | "Parent" | "dirname" | "Split" | "URL" | "Directory")
    });
    let by_index = statement.split(".parents").skip(1).map(|rest| {
        let index = rest.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        index
            .and_then(|(index, _)| index.parse::<u8>().ok())
            .map_or(ANY_HEIGHT, |it| 1 + usize::from(it))
    });
    let by_dots = statement.split(|c| !in_name(c) && c != '.').filter(|part| *part == "..");
    let levels = by_name.count() + by_dots.count() + count("%/*") + count("pardir");
    Some(ANY_HEIGHT.min(start + levels + by_index.sum::<usize>()))
}

/// The function that a statement begins.
fn defined(statement: &str) -> Option<&str> {
    let mut words = statement.split(|c| !in_name(c)).take(4);
    words.find(|word| matches!(*word, "def" | "function")).and_then(|_| words.next())
}

/// The variable that a statement sets, or loops with.
fn assigned(statement: &str) -> Option<&str> {
    let target = match statement.strip_prefix("for ") {
        Some(rest) => rest.split(" in ").next()?.split(" of ").next()?,
        None => statement[..statement.find(['=', '<'])?].split(':').next()?,
    };
    let is_plain = target.chars().all(|c| in_name(c) || " $(.".contains(c));
    target.split(|c| !in_name(c)).rfind(|name| !name.is_empty()).filter(|_| is_plain)
}

/// The words that follow a quote, or stand beside a slash.
fn path_parts(statement: &str) -> impl Iterator<Item = &str> {
    let is_gap = |c| !in_name(c) && !"-.".contains(c);
    let after = statement
        .split(['"', '\'', '`', '/', '\\'])
        .skip(1)
        .filter_map(move |it| it.split(is_gap).next());
    let before = statement.rsplit('/').skip(1).filter_map(move |it| it.rsplit(is_gap).next());
    after.chain(before).filter(|word| !word.trim_matches('.').is_empty())
}

fn in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
