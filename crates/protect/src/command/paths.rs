//! Whether a word, a list of folders or a piece of code names a skill's code.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use skillpen_runs::without_dots;

use super::tables::{CODE_EXTENSIONS, CODE_FILES};
use super::walk::Shell;
use super::words::{Origin, UNKNOWN, Word};
use crate::skills::{Skill, from_agent_folder};

const LONGEST_PATH: usize = 4096;
/// Of a script that is not a skill's, when it is searched for the paths of skills.
const MOST_READ: u64 = 1 << 20;
const MOST_PATHS: usize = 200;

impl Shell<'_> {
    /// The word as a path from the top. An option's value counts, as in `--config=FILE`.
    pub(super) fn resolve(&self, word: &Word) -> Word {
        let option = word.text.split_once('=').filter(|(name, _)| name.starts_with('-'));
        let path = self.skills.host.expand(option.map_or(&word.text, |(_, value)| value));
        if path.is_absolute() || word.text.starts_with(UNKNOWN) {
            return word.with_text(path.to_string_lossy());
        }
        let folder = &self.state.folder;
        Word {
            origin: word.origin.clone().or(folder.origin.clone()),
            is_pattern: word.is_pattern || folder.is_pattern,
            ..word.with_text(Path::new(&folder.text).join(path).to_string_lossy())
        }
    }

    /// The skill that a resolved path lies in, and the path below its folder.
    pub(super) fn skill_at(&self, path: &Word) -> Option<(Skill, PathBuf)> {
        let is_path =
            path.is_known() && path.text.len() < LONGEST_PATH && !path.text.contains('\n');
        is_path.then(|| self.skills.at(path.text.as_ref()))?
    }

    /// Also for a path that is known only in part, or that the line has copied from a skill.
    pub(super) fn origin_at(&self, path: &Word) -> Option<Origin> {
        if path.is_known() {
            let own = self.skill_at(path).map(|(skill, _)| Origin::Skill(skill));
            return own.or_else(|| self.copied_to(path));
        }
        let start = path.text.split([UNKNOWN, '*', '?', '[', '{']).next().unwrap_or_default();
        let folder = Word::literal(start.rsplit_once('/').map_or("", |(folder, _)| folder));
        let own = self.skill_at(&folder).filter(|_| start.starts_with('/'));
        let passes_root = || self.skills.names_a_root(path.text.as_ref()).then_some(Origin::Skills);
        own.map(|(skill, _)| Origin::Skill(skill)).or(path.origin.clone()).or_else(passes_root)
    }

    fn copied_to(&self, path: &Word) -> Option<Origin> {
        let path = without_dots(path.text.as_ref());
        let writes =
            self.written.iter().filter(|(file, _)| path.starts_with(without_dots(file.as_ref())));
        writes.flat_map(|(_, content)| &content.paths).find_map(|source| match source.is_known() {
            true if is_code(source.text.as_ref()) => Some(Origin::Skill(self.skill_at(source)?.0)),
            true => None,
            false => source.origin.clone(),
        })
    }

    /// As [`Self::origin_at`], but a skill's data does not count.
    pub(super) fn code_at(&self, path: &Word) -> Option<Origin> {
        let file = Path::new(&path.text);
        let may_be_code = match path.is_known() {
            true => is_code(file),
            false => file.extension().is_none() || has_code_name(file),
        };
        may_be_code.then(|| self.origin_at(path))?
    }

    /// For a path that is run. If its start is not known, its end may still give it away.
    pub(super) fn script_at(&self, path: &Word) -> Option<Origin> {
        self.origin_at(path).or_else(|| {
            let (_, end) = path.text.rsplit_once([UNKNOWN, '*', '?', ']', '}'])?;
            let end = Path::new(end.split_once('/').filter(|_| !path.is_known())?.1);
            self.skills.may_have(end).then_some(Origin::Skills)
        })
    }

    /// For the output of commands that named these paths.
    pub(super) fn origin_of<'w>(
        &self,
        paths: impl IntoIterator<Item = &'w Word> + Clone,
    ) -> Option<Origin> {
        let is_searched = |path: &Word| {
            let path = Path::new(&path.text);
            path.is_absolute() && (self.skills.lie_below(path) || self.is_root(path))
        };
        let own = paths.clone().into_iter().find_map(|path| self.code_at(path));
        own.or_else(|| paths.into_iter().any(is_searched).then_some(Origin::Skills))
    }

    fn is_root(&self, path: &Path) -> bool {
        self.skills.names_a_root(path) && path.is_dir()
    }

    /// For a value such as that of PATH.
    pub(super) fn origin_in_list(&self, list: &Word) -> Option<Origin> {
        let entries = list.text.split([':', ' ']).filter(|entry| !entry.is_empty());
        entries.take(MOST_PATHS).find_map(|entry| {
            let path = self.resolve(&list.with_text(entry));
            // The hook skips the install that would have made this folder.
            if entry.ends_with("node_modules") {
                self.origin_at(&path)
            } else {
                self.code_at(&path)
            }
        })
    }

    /// What a file will hold when the line gets here.
    pub(super) fn text_of(&self, path: &Word) -> String {
        let writes = self.written.iter().filter(|(file, _)| *file == path.text);
        let mut bytes: Vec<_> = writes.flat_map(|(_, content)| content.text.bytes()).collect();
        // Opening a pipe would wait for its writer.
        if Path::new(&path.text).is_file()
            && let Ok(mut file) = File::open(&path.text)
        {
            let mut start = [0; 256];
            let count = file.read(&mut start).unwrap_or(0);
            if !start[..count].contains(&0) {
                let _ = start[..count].chain(file).take(MOST_READ).read_to_end(&mut bytes);
            }
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The skill whose code or folder a text in any language names. `file` has the text.
    pub(super) fn mentioned(&self, code: &str, file: Option<&Path>) -> Option<Origin> {
        // As in `os.path.join(home, ".claude", "skills")` and `home / ".claude" / "skills"`.
        let joints = ["\", \"", "\",\"", "\" / \"", "\"/\""];
        let code = code.replace(['\'', '`'], "\"").replace("file://", "");
        let joined = joints.iter().fold(code.clone(), |code, joint| code.replace(joint, "/"));
        let is_border = |c: char| c.is_whitespace() || "\"(){}[],;:=$<>|&\0".contains(c);
        let texts = code.split('"').chain(code.split(is_border)).chain(joined.split(is_border));
        let paths: BTreeSet<_> = texts
            .filter(|text| text.contains('/') && text.len() < LONGEST_PATH && !text.contains('\n'))
            .filter(|text| text.starts_with(['/', '~', '.']) || text.contains("skill"))
            .collect();
        let (likely, others): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| path.contains("skill") || path.contains("plugins"));
        let tops = [&self.skills.host.home, &self.skills.project];
        let places = |text: &str| {
            let beside = file.map(|file| file.with_file_name(text));
            let anywhere =
                from_agent_folder(text).into_iter().flat_map(|it| tops.map(|top| top.join(it)));
            let paths =
                beside.into_iter().chain(anywhere).map(|it| Word::literal(it.to_string_lossy()));
            paths.chain([self.resolve(&Word::literal(text))]).collect::<Vec<_>>()
        };
        let texts = likely.into_iter().take(MOST_PATHS).chain(others.into_iter().take(MOST_PATHS));
        let origins = texts.flat_map(places).filter(Word::is_known).filter_map(|path| {
            // JavaScript imports a module without its extension.
            let module = || self.code_at(&path.with_text(format!("{}.js", path.text)));
            self.code_at(&path).or_else(module)
        });
        // All are looked up, so that the others count as seen.
        origins.reduce(|first, _| first)
    }
}

pub(crate) fn has_code_name(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    CODE_EXTENSIONS.has(&extension)
        || CODE_FILES.has(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// A folder counts, since a program may run what is in it.
fn is_code(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| {
        let is_program = path.extension().is_none() && found.permissions().mode() & 0o100 != 0;
        found.is_dir() || is_program || has_code_name(path)
    })
}
