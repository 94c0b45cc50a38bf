//! Which of a skill's own files an import or a command means.

use super::Survey;
use super::reachable::Code;
use crate::facts::{Facts, Kind, Mention};
use crate::path::{ancestors, join, split};
use crate::tables::PYTHON_STANDARD;
use crate::{PackagePath, Runtime, Script};

/// The files that an import loads, or `None` if it is not the skill's to answer.
pub(super) fn imported<'a>(
    survey: &Survey<'a>,
    from: &Code<'_>,
    import: &Mention,
) -> Option<Vec<&'a PackagePath>> {
    let (name, folder) = (import.name.as_str(), from.path.folder());
    match from.runtime {
        Runtime::Python => python(survey, from, import),
        Runtime::Node | Runtime::Bun | Runtime::Deno => {
            name.starts_with('.').then(|| javascript(survey, folder, name).into_iter().collect())
        }
        Runtime::Ruby => {
            let file = format!("{}.rb", name.trim_end_matches(".rb"));
            let found = survey.file(folder, &file).or_else(|| survey.file("lib", &file));
            (found.is_some() || name.starts_with('.')).then(|| found.into_iter().collect())
        }
        Runtime::R | Runtime::PowerShell => None,
        _ => Some(named(survey, from, name).into_iter().collect()),
    }
}

fn python<'a>(
    survey: &Survey<'a>,
    from: &Code<'_>,
    import: &Mention,
) -> Option<Vec<&'a PackagePath>> {
    let dotted = import.name.trim_start_matches('.');
    let level = import.name.len() - dotted.len();
    let module = dotted.replace('.', "/");
    let files = |find: &dyn Fn(&str) -> Option<&'a PackagePath>| {
        let file = |stem: &str| {
            // A script that is named after the library it wraps means the library.
            let found = find(&join(stem, "__init__.py")).or_else(|| find(&format!("{stem}.py")));
            found.filter(|path| *path != from.path || level > 0 || path.name() == "__init__.py")
        };
        let parents = module.match_indices('/').map(|(end, _)| &module[..end]).take(8);
        let mut found: Vec<_> = parents.chain([module.as_str()]).filter_map(file).collect();
        if found.last().is_none_or(|path| path.name() == "__init__.py") {
            found.extend(import.members.iter().filter_map(|member| file(&join(&module, member))));
        }
        Some(found).filter(|found| !found.is_empty())
    };
    let below = |folder: &str| files(&|path| survey.file(folder, path));
    if level > 0 {
        return Some(
            ancestors(from.path.folder()).nth(level - 1).and_then(below).unwrap_or_default(),
        );
    }
    let top = module.split('/').next()?;
    if PYTHON_STANDARD.has(top) {
        return survey.file(from.entry.folder(), &format!("{top}.py")).map(|path| vec![path]);
    }
    let in_package = survey.file(from.path.folder(), "__init__.py").is_some();
    let own = ancestors(from.path.folder()).skip(usize::from(in_package));
    let near = [from.entry.folder()].into_iter().chain(own).chain([""]).find_map(below);
    near.or_else(|| files(&|path| survey.file_on_import_path(path))).or_else(|| {
        let is_test = from.entry.name().starts_with("test_");
        (from.searches_widely || is_test).then(|| files(&|path| survey.file_anywhere(path)))?
    })
}

fn javascript<'a>(survey: &Survey<'a>, folder: &str, specifier: &str) -> Option<&'a PackagePath> {
    let extensions = ["js", "ts", "mjs", "cjs", "mts", "cts", "tsx", "jsx"];
    let is_code = |path: &&PackagePath| path.extension().is_some_and(|it| extensions.contains(&it));
    let compiled = [(".js", ".ts"), (".mjs", ".mts"), (".cjs", ".cts"), (".js", ".tsx")];
    let sources = compiled.into_iter().filter_map(|(output, source)| {
        Some(format!("{}{source}", specifier.strip_suffix(output)?))
    });
    let completed = ["", "/index"]
        .into_iter()
        .flat_map(|index| extensions.map(|extension| format!("{specifier}{index}.{extension}")));
    let mut candidates = [specifier.to_owned()].into_iter().chain(sources).chain(completed);
    candidates.find_map(|candidate| survey.file(folder, &candidate).filter(is_code))
}

/// Why Node, which only strips types, cannot follow an import of TypeScript.
pub(super) fn beyond_node(
    from: &Code<'_>,
    import: &Mention,
    target: &PackagePath,
    facts: &Facts,
) -> Option<&'static str> {
    let is_typescript = |path: &PackagePath| matches!(path.extension(), Some("ts" | "mts" | "cts"));
    if !is_typescript(target) && !is_typescript(from.path) {
        None
    } else if split(&import.name).1 != target.name() {
        Some("imports a file without its own extension")
    } else {
        let takes_a_type = facts.all(Kind::Define).any(|it| import.members.contains(&it.name));
        takes_a_type.then_some("imports a type as a value")
    }
}

/// The script that a command or a string names.
pub(super) fn started<'a>(survey: &Survey<'a>, from: &Code<'_>, text: &str) -> Option<Script<'a>> {
    let path = text.contains(['.', '/']).then(|| named(survey, from, text))??;
    survey.package.script(path.as_str()).filter(|script| script.path != from.path)
}

/// Scripts build the start of a path in endless ways, so only its plain end is used.
fn named<'a>(survey: &Survey<'a>, from: &Code<'_>, text: &str) -> Option<&'a PackagePath> {
    let is_plain = |part: &&str| {
        !matches!(*part, "" | "." | "..") && !part.contains(['$', '{', '}', '(', ')', '"', '\''])
    };
    let mut parts: Vec<_> = text.rsplit(['/', '\\']).take_while(is_plain).take(4).collect();
    parts.reverse();
    if text.starts_with('/') && !text.contains("skills") && from.runtime.is_shell() {
        return None;
    }
    (0..parts.len()).map(|skipped| parts[skipped..].join("/")).find_map(|ending| {
        let near = ancestors(from.path.folder()).find_map(|folder| survey.file(folder, &ending));
        near.or_else(|| survey.file_anywhere(&ending))
    })
}
