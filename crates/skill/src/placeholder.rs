//! The many ways in which a skill's text spells its own folder.

use crate::{Package, PackagePath};

/// What opens and closes a variable. Longer openings come first.
const BRACKETS: [(&str, &str); 6] =
    [("${", "}"), ("{{", "}}"), ("{", "}"), ("<", ">"), ("%", "%"), ("$", "")];
const LONGEST_VARIABLE: usize = 48;

impl Package {
    /// What follows the skill's folder in a path that starts with a placeholder or an install
    /// path, such as `{baseDir}/a.py` or `~/.claude/skills/NAME/a.py`. Empty for the folder itself.
    pub fn after_own_folder<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = self.after_install_path(path).or_else(|| after_variable(path))?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix(['/', '\\']) }
    }

    /// Replaces each variable for the skill's folder that begins a path somewhere in `text`.
    pub fn expand_placeholders(&self, text: &str, folder: &str) -> String {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some(at) = rest.find(['$', '{', '<', '%']) {
            let tail = after_variable(&rest[at..]).filter(|tail| tail.starts_with('/'));
            expanded.push_str(&rest[..at]);
            match tail {
                Some(tail) => {
                    let is_plugins =
                        self.in_plugin(&rest[at..rest.len() - tail.len()], tail).is_some();
                    expanded.push_str(
                        self.plugin_in(folder).filter(|_| is_plugins).as_deref().unwrap_or(folder),
                    );
                }
                None => expanded.push_str(&rest[at..=at]),
            }
            rest = tail.unwrap_or(&rest[at + 1..]);
        }
        expanded + rest
    }

    /// The path in the package that a caller means. It may name no file.
    pub fn resolve(&self, given: &str) -> Option<PackagePath> {
        // A shell turns an unset `$SKILL_DIR/a.py` into `/a.py`, so a leading slash is dropped too.
        let plain = self.normalize(given);
        if plain.as_ref().is_some_and(|path| self.files.contains_key(path)) {
            return plain;
        }
        let Some(rest) = self.after_own_folder(given) else { return plain };
        self.in_plugin(&given[..given.len() - rest.len()], rest).or_else(|| self.normalize(rest))
    }

    /// The path that follows a variable for the plugin's folder, if the plugin has it.
    fn in_plugin(&self, variable: &str, rest: &str) -> Option<PackagePath> {
        let plugin = self.plugin().filter(|_| variable.contains("PLUGIN_ROOT"))?;
        let rest = rest.split([' ', '"', '\'', ':', '`']).next()?;
        self.path_from_top(&format!("{plugin}/{rest}")).filter(|path| {
            self.files.contains_key(path) || self.files_below(path.as_str()).next().is_some()
        })
    }

    fn after_install_path<'a>(&self, path: &'a str) -> Option<&'a str> {
        let is_own_name = |part: &str| {
            part == self.id || part == self.header.name || Some(part) == self.folder.as_deref()
        };
        let (mut end, mut in_skills) = (0, false);
        for part in path.split(['/', '\\']) {
            end += part.len();
            if in_skills && is_own_name(part) {
                return Some(&path[end..]);
            }
            // Text that merely mentions a path is not one.
            if part.contains([' ', ':', '=', '"', '\'']) && !part.ends_with(':')
                || part.is_empty() && end > 0
            {
                return None;
            }
            in_skills |= part.to_ascii_lowercase().contains("skills");
            end += 1;
        }
        None
    }
}

/// The rest of a text that starts with a variable for the skill's folder.
fn after_variable(text: &str) -> Option<&str> {
    let (open, close) = BRACKETS.into_iter().find(|(open, _)| text.starts_with(open))?;
    let inner = &text[open.len()..];
    let in_name = |c: char| {
        c.is_ascii_alphanumeric() || c == '_' || !close.is_empty() && matches!(c, '-' | ' ' | '.')
    };
    let length = inner.chars().take(LONGEST_VARIABLE).take_while(|&c| in_name(c)).count();
    let rest = inner[length..].strip_prefix(close)?;
    let name = inner[..length].to_ascii_lowercase();
    let words: Vec<_> = name.split(['_', '-', ' ', '.']).collect();
    let joined = words.concat();
    let is_folder =
        ["dir", "path", "root", "folder", "home", "base"].iter().any(|word| joined.contains(word));
    let fits = matches!(joined.as_str(), "basedir" | "claudepluginroot" | "thisskill")
        || joined == "skill" && rest.starts_with('/')
        || is_folder && joined.contains("skill") && !joined.contains("skills");
    fits.then_some(rest)
}
