//! From what a caller typed to one script of a skill.

use skillpen_policy::{Error, ErrorKind, listed};
use skillpen_skill::{Package, PackagePath, Script};

use super::{Origin, ResolvedSkill};

impl ResolvedSkill {
    pub fn script(&self, given: &str) -> Result<Script<'_>, Error> {
        let package = self.package();
        // Completion in a shell gives the path from the current folder.
        let by_host_path = || {
            let Origin::Path(source, _) = &self.origin else { return None };
            let (script, folder) =
                (std::path::absolute(given).ok()?, std::path::absolute(source).ok()?);
            PackagePath::parse(script.strip_prefix(folder).ok()?.to_str()?)
        };
        let exists = |path: &PackagePath| package.files.contains_key(path);
        let Some(path) =
            package.resolve(given).filter(exists).or_else(|| by_host_path().filter(exists))
        else {
            let message = format!("`{}` has no script `{given}`", package.header.name);
            return Err(Error::new(
                ErrorKind::ScriptNotFound,
                message,
                nearest_scripts(package, given),
            ));
        };
        package.script(path.as_str()).ok_or_else(|| {
        let message = format!("`{path}` is not a script: it has no shebang, and is not .py, .sh, .js, .mjs, .cjs, .ts, .rb, .ps1 or .R");
        Error::new(ErrorKind::InvalidComponentType, message, nearest_scripts(package, given))
    })
    }
}

fn nearest_scripts(package: &Package, given: &str) -> String {
    let name: String = given.rsplit('/').next().unwrap_or(given).chars().take(100).collect();
    let mut paths: Vec<_> = package.scripts().map(|script| script.path).collect();
    paths.sort_by_cached_key(|path| strsim::levenshtein(path.name(), &name));
    if paths.is_empty() {
        return "This skill has no scripts; it is only text for a model to read.".to_owned();
    }
    format!("Its scripts are: {}.", listed(paths))
}

pub fn is_test(path: &PackagePath) -> bool {
    let name = path.name();
    path.folder().split('/').any(|folder| matches!(folder, "test" | "tests" | "__tests__"))
        || name.starts_with("test_")
        || name == "conftest.py"
        || [".test.", ".spec.", "_test."].iter().any(|mark| name.contains(mark))
}
