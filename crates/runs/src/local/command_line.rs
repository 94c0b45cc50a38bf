//! `exec`: a command line as a script, with the needs of the files that it names.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use skillpen_policy::quoted;
use skillpen_project::is_spare_folder;
use skillpen_skill::{File, Needs, Package, PackagePath, Runtime, Script, Survey, Words};

use crate::files::real_path;

/// What a script has if it can start a command that it is given.
const SIGNS_OF_STARTING: [&str; 6] =
    ["subprocess", "os.system", "os.exec", "child_process", "$@", "eval "];
const LAUNCHERS: Words = Words("npx pipx pytest uv uvx");
/// Budgets for the code around the named files, which is read to tell their own modules from packages.
const MOST_ENTRIES: usize = 20_000;
const MOST_BYTES: u64 = 8 << 20;

pub(super) struct CommandLine<'a>(pub &'a [OsString]);

impl<'a> CommandLine<'a> {
    /// The commands among a script's arguments: a line in one word, or all from a program onwards.
    pub fn handed_to(script: &Script<'_>, arguments: &'a [OsString]) -> Vec<Self> {
        let is_program = |word: &str| {
            let runtime = Runtime::of_program(word);
            LAUNCHERS.has(word) || runtime.is_shell() || !matches!(runtime, Runtime::Other(_))
        };
        let mut commands = Vec::new();
        for (at, word) in
            arguments.iter().enumerate().filter_map(|(at, it)| Some((at, it.to_str()?)))
        {
            if is_program(word) && at + 1 < arguments.len() {
                commands.push(Self(&arguments[at..]));
                break;
            } else if word.split_once(' ').is_some_and(|(first, _)| is_program(first)) {
                commands.push(Self(&arguments[at..=at]));
            }
        }
        commands.retain(|_| SIGNS_OF_STARTING.iter().any(|sign| script.file.text().contains(sign)));
        commands
    }

    /// One word alone is a line for bash. Several are a program and its arguments.
    fn line(&self) -> Option<&str> {
        let [only] = self.0 else { return None };
        only.to_str().filter(|text| quoted(text) != *text && !Path::new(text).is_file())
    }

    pub fn text(&self) -> String {
        let words =
            || self.0.iter().map(|word| quoted(&word.to_string_lossy())).collect::<Vec<_>>();
        self.line().map_or_else(|| words().join(" "), str::to_owned)
    }

    /// For `bash -c`. `rewritten` are the words as the sandbox must see them.
    pub fn arguments(&self, rewritten: Vec<OsString>) -> Vec<OsString> {
        match self.line() {
            Some(line) => vec![line.into()],
            None => [r#""$@""#, "bash"].into_iter().map(OsString::from).chain(rewritten).collect(),
        }
    }

    /// What it has a shell read.
    fn inner_lines(&self) -> impl Iterator<Item = &str> {
        let is_shell =
            self.0.first().is_some_and(|program| program.as_encoded_bytes().ends_with(b"sh"));
        let pairs =
            self.0.windows(2).filter(move |pair| is_shell && (pair[0] == "-c" || pair[0] == "-lc"));
        self.line().into_iter().chain(pairs.filter_map(|pair| pair[1].to_str()))
    }

    pub fn inner_words(&self) -> Vec<String> {
        let words = self.inner_lines().filter_map(shlex::split).flatten();
        words
            .map(|word| word.trim_matches([';', '(', ')', '<', '>', '&', '|']).to_owned())
            .collect()
    }

    /// `root` is the project, or else `start`.
    pub fn needs(&self, skill: &Package, root: &Path, start: &Path) -> Option<Needs> {
        let words =
            self.0.iter().map(|word| word.to_string_lossy().into_owned()).chain(self.inner_words());
        let as_paths = words.flat_map(|word| [format!("{}.py", word.replace('.', "/")), word]);
        let named: BTreeSet<_> = as_paths
            .map(|word| real_path(&start.join(word)))
            .filter(|it| is_code(it) && it.is_file())
            .collect();
        let in_package = |path: &Path| {
            PackagePath::parse(
                Path::new("project")
                    .join(path.strip_prefix(root).or(path.strip_prefix("/")).ok()?)
                    .to_str()?,
            )
        };
        // The skill's top and its scripts are on Python's path.
        let scripts = skill.files_below("scripts").filter_map(|(path, file)| {
            Some((PackagePath::parse(path.as_str().strip_prefix("scripts/")?)?, file.clone()))
        });
        let mut files: BTreeMap<_, _> = scripts.chain(skill.files.clone()).collect();
        let (around, mut room) = (code_around(&named, root), MOST_BYTES);
        for path in named.iter().chain(around.iter().filter(|path| !named.contains(*path))) {
            let left = path.metadata().ok().and_then(|metadata| room.checked_sub(metadata.len()));
            let content = left.and_then(|_| std::fs::read(path).ok()).unwrap_or_default().into();
            room = left.unwrap_or(room);
            files.extend(in_package(path).map(|path| (path, File { content, executable: false })));
        }
        let entry = in_package(&start.join("(command).sh"))?;
        let starts = named
            .iter()
            .filter(|_| self.0.iter().any(|word| word == "-m"))
            .filter_map(|it| in_package(it));
        let starts = starts.map(|path| format!("python3 {}", quoted(path.as_str())));
        let lines = [self.text()].into_iter().chain(self.inner_lines().map(str::to_owned));
        let text = lines.chain(starts).collect::<Vec<_>>().join("\n");
        files.insert(entry.clone(), File { content: text.into(), executable: false });
        let package = Package::new(files, skill.folder.as_deref(), &skill.header.name).ok()?;
        let mut needs = Survey::new(&package).needs(&package.script(entry.as_str())?);
        // What the project has itself must never be fetched under that name from a registry.
        let own_names: BTreeSet<_> = around
            .iter()
            .flat_map(|path| {
                path.strip_prefix(root)
                    .unwrap_or(path)
                    .iter()
                    .filter_map(|part| Path::new(part).file_stem()?.to_str())
            })
            .collect();
        needs.python.retain(|wanted| {
            wanted.basis != skillpen_skill::Basis::Guessed
                || !wanted
                    .modules
                    .iter()
                    .any(|module| own_names.contains(module.split('.').next().unwrap_or(module)))
        });
        if let Some(npm) = &mut needs.npm {
            npm.packages.retain(|wanted| {
                !start.ancestors().any(|it| {
                    it.starts_with(root) && it.join("node_modules").join(&wanted.name).exists()
                })
            });
        }
        needs.npm.take_if(|npm| npm.packages.is_empty());
        Some(needs)
    }
}

fn is_code(path: &Path) -> bool {
    let extension = path.extension().and_then(|it| it.to_str()).unwrap_or_default();
    Runtime::of_extension(extension).is_some() || matches!(extension, "jsx" | "tsx")
}

/// The nearest come first.
fn code_around(named: &BTreeSet<PathBuf>, root: &Path) -> Vec<PathBuf> {
    let tops = named.iter().filter_map(|file| file.parent()).chain(named.first().map(|_| root));
    let (mut ahead, mut seen): (VecDeque<_>, BTreeSet<_>) =
        (tops.map(Path::to_owned).collect(), BTreeSet::new());
    let (mut found, mut entries) = (Vec::new(), 0);
    while let Some(folder) = ahead.pop_front().filter(|_| entries < MOST_ENTRIES) {
        let is_new = seen.insert(folder.clone());
        for entry in std::fs::read_dir(folder)
            .into_iter()
            .filter(|_| is_new)
            .flatten()
            .flatten()
            .take(MOST_ENTRIES)
        {
            let (path, kind) = (entry.path(), entry.file_type().ok());
            entries += 1;
            if kind.is_some_and(|it| it.is_file()) && is_code(&path) {
                found.push(path);
            } else if kind.is_some_and(|it| it.is_dir())
                && !entry.file_name().as_encoded_bytes().starts_with(b".")
                && !is_spare_folder(&path)
            {
                ahead.push_back(path);
            }
        }
    }
    found
}
