//! What an argument names, and what the script is told in its place.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path};

use skillpen_sandbox::{WORKSPACE, WorkPath};
use skillpen_skill::{Package, PackagePath};

use super::inputs::Input;
use super::{Handover, below};
use crate::Error;
use crate::loaded::quoted;

/// Paths below these mean the same inside a sandbox, or are meant for it.
const ALSO_INSIDE: [&str; 7] = ["/usr", "/bin", "/lib", "/dev", "/proc", "/skills", "/env"];
const LONGEST_PATH: usize = 4096;

struct Skill<'a> {
    package: &'a Package,
    /// Where the caller keeps it.
    source: &'a Path,
    /// Where the sandbox shows it.
    folder: &'a str,
}

impl Handover {
    /// Hands over what the argument names, and returns the argument as the script must see it.
    pub fn argument(
        &mut self,
        argument: &OsStr,
        package: &Package,
        source: &Path,
        folder: &str,
    ) -> Result<OsString, Error> {
        let Some(text) = argument.to_str() else {
            if self.root.join(argument).exists() && !self.is_whole {
                self.leave_out(argument.as_ref(), "its name is not UTF-8");
            }
            return Ok(argument.to_owned());
        };
        let skill = Skill { package, source, folder };
        // `--out=report.html` and `in=data.csv` name paths too.
        let is_option = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let value_at = text
            .split_once('=')
            .filter(|(name, _)| is_option(name) && !self.root.join(text).exists())
            .map_or(0, |(name, _)| name.len() + 1);
        let (option, value) = text.split_at(value_at);
        let could_be_a_path = !value.is_empty()
            && value.len() < LONGEST_PATH
            && !value.contains("://")
            && !value.contains('\n');
        let rewritten = if could_be_a_path { self.paths(value, &skill)? } else { None };
        Ok(rewritten
            .map_or_else(
                || package.expand_placeholders(text, folder),
                |path| format!("{option}{path}"),
            )
            .into())
    }

    /// One path, or several that are joined by commas, as in `--inputs a.csv,b.csv`.
    fn paths(&mut self, text: &str, skill: &Skill<'_>) -> Result<Option<String>, Error> {
        let is_file =
            |text: &str| self.root.join(text).is_file() || self.on_host(text.as_ref()).is_file();
        if !text.contains(',') || is_file(text) || !text.split(',').all(is_file) {
            return self.path(text, skill);
        }
        let parts = text.split(',').map(|part| Ok(self.path(part, skill)?.unwrap_or(part.into())));
        Ok(Some(parts.collect::<Result<Vec<_>, Error>>()?.join(",")))
    }

    /// Returns the path to pass on, if it differs.
    fn path(&mut self, text: &str, skill: &Skill<'_>) -> Result<Option<String>, Error> {
        let given = Path::new(text);
        // In the sandbox, a relative path starts at the root, which may not be the current folder.
        let from_root = self.on_host(&self.root.join(given));
        let from_here = self.on_host(given);
        let is_only_here =
            !from_root.exists() && (from_here == self.root || self.inside(&from_here).is_some());
        let host = if is_only_here { from_here } else { from_root.clone() };
        let is_plain =
            given.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let trailing = if text.ends_with('/') { "/" } else { "" };

        if host == self.root {
            if !self.is_whole {
                self.add_contents(&host, None, false)?;
            }
            return Ok((!is_plain || host != from_root).then(|| format!("{WORKSPACE}{trailing}")));
        }
        let place = self.inside(&host);
        let is_given = self.absent.remove(&host).is_some()
            || place.as_ref().is_some_and(|place| self.inputs.contains_key(place));
        if !is_given && (place.is_none() || !host.exists()) {
            if let Some(path) = self.in_skill(text, &host, skill) {
                return Ok(Some(path));
            }
            if skill.package.expand_placeholders(text, skill.folder) != text {
                return Ok(None);
            }
        }
        let Some(place) = place else {
            self.warn_of_outside(text, &host);
            return Ok(None);
        };
        self.name(text, &host, &place)?;
        let same_inside = is_plain && below(&self.root, &from_root).as_ref() == Some(&place);
        Ok((!same_inside).then(|| format!("{}{trailing}", place.inside())))
    }

    fn name(&mut self, text: &str, host: &Path, place: &WorkPath) -> Result<(), Error> {
        let is_visitor = place.ancestors().any(|path| self.visitors.contains_key(&path));
        if self.is_whole || is_visitor || self.named.contains(place) {
            return Ok(());
        }
        match host.canonicalize() {
            // A link in a cloned project can point at anything.
            Ok(real) if !real.starts_with(&self.root) => self.warn_of_outside(text, host),
            Ok(_) => self.add(host, place)?,
            Err(_) => {
                if let Some(parent) = place
                    .ancestors()
                    .skip(1)
                    .find(|parent| self.root.join(parent.as_str()).is_dir())
                {
                    self.inputs.entry(parent).or_insert(Input::Folder);
                }
            }
        }
        self.named.insert(place.clone());
        Ok(())
    }

    fn in_skill(&mut self, text: &str, host: &Path, skill: &Skill<'_>) -> Option<String> {
        let Skill { package, folder, .. } = *skill;
        let by_source = || host.strip_prefix(skill.source.canonicalize().ok()?).ok()?.to_str();
        if let Some(rest) =
            package.after_own_folder(text).or_else(|| by_source().filter(|_| host.exists()))
        {
            return Some(if rest.is_empty() {
                folder.to_owned()
            } else {
                format!("{folder}/{}", rest.replace('\\', "/"))
            });
        }
        let path = PackagePath::normalize(text).filter(|_| !text.starts_with('/'))?;
        let is_folder = package.files_below(path.as_str()).next().is_some();
        if is_folder && !text.contains('/') {
            // A word such as `templates` may be a subcommand. With a copy here, it works as either.
            for (path, file) in package.files_below(text) {
                self.inputs.extend(
                    WorkPath::parse(path.as_str())
                        .map(|path| (path, Input::FromSkill(file.clone()))),
                );
            }
            return Some(text.to_owned());
        }
        (is_folder || package.files.contains_key(&path))
            .then(|| format!("{folder}/{}", text.trim_start_matches("./")))
    }

    fn warn_of_outside(&mut self, text: &str, host: &Path) {
        let is_meant_for_inside = ALSO_INSIDE
            .iter()
            .chain(&[WORKSPACE])
            .any(|folder| Path::new(text).starts_with(folder));
        let folder = host.parent().filter(|folder| folder.parent().is_some() && folder.is_dir());
        let word = quoted(text);
        let notice = match folder {
            _ if is_meant_for_inside || host.parent().is_none() => return,
            _ if host.exists() => format!(
                "`{text}` is outside the script's folder, so it cannot see it. Hand it over with: --file {word}"
            ),
            Some(_) => format!(
                "`{text}` is outside the script's folder, so nothing written there comes back. Name a path in the current folder, or add: --file {word}"
            ),
            None => return,
        };
        self.file_hint.get_or_insert_with(|| notice.clone());
        self.notices.push(notice);
    }
}
