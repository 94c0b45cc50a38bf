//! The packages that a command such as `npx` or `uvx` would fetch.

use super::{Certainty, Facts, Kind};
use crate::tables::Words;

/// The options of npx, uv and pipx whose value is the next word, and is no package.
const WITH_VALUE: Words = Words(
    "-c --call -p --python --project --directory --env-file --extra --group --index --index-url \
     --default-index --extra-index-url --exclude-newer --prerelease --refresh-package --registry \
     --with-requirements --with-editable --constraints --pip-args --cache-dir --prefix",
);

impl Facts {
    /// `arguments` ends at the first that is not known.
    pub fn note_launch<'a>(
        &mut self,
        program: &str,
        mut arguments: impl Iterator<Item = &'a str>,
        line: usize,
        certainty: Certainty,
    ) {
        let mut next_is = |word: &str| arguments.next() == Some(word);
        // The options that name the command's own package, and whether the command is one otherwise.
        let (kind, own, mut is_package): (_, &[&str], _) = match program {
            "npx" | "bunx" => (Kind::Launch, &["-p", "--package"], true),
            "uvx" => (Kind::PythonLaunch, &["--from"], true),
            "pipx" if next_is("run") => (Kind::PythonLaunch, &["--spec"], true),
            "uv" => match arguments.next() {
                Some("run") => (Kind::PythonLaunch, &[], false),
                Some("tool") if arguments.next() == Some("run") => {
                    (Kind::PythonLaunch, &["--from"], true)
                }
                _ => return,
            },
            _ => return,
        };
        while let Some(word) = arguments.next() {
            if !word.starts_with('-') {
                if is_package {
                    self.note(kind, word, line, certainty);
                }
                return;
            }
            let (option, attached) =
                word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
            let is_wanted =
                own.contains(&option) || matches!(option, "--with" | "-w") && kind != Kind::Launch;
            let value = attached
                .or_else(|| (is_wanted || WITH_VALUE.has(option)).then(|| arguments.next())?);
            is_package &= !own.contains(&option);
            if let Some(version) =
                value.filter(|_| !is_wanted && matches!(option, "-p" | "--python"))
            {
                self.note(Kind::LaunchedPython, version, line, certainty);
            }
            for package in value.filter(|_| is_wanted).into_iter().flat_map(listed) {
                self.note(kind, package.trim_matches(['"', '\'']), line, certainty);
            }
        }
    }
}

/// A comma also parts extras and version limits, but no letter follows it in a limit.
fn listed(packages: &str) -> impl Iterator<Item = &str> {
    let parts = packages.match_indices(',').map(|(at, _)| at).filter(|&at| {
        let is_in_extras = packages[..at].rfind('[') > packages[..at].rfind(']');
        !is_in_extras && packages[at + 1..].trim_start().starts_with(char::is_alphabetic)
    });
    let mut start = 0;
    parts
        .take(50)
        .chain([packages.len()])
        .map(move |end| packages[std::mem::replace(&mut start, end + 1)..end].trim())
}
