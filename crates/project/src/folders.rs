//! Folders that hold what was installed or built. docs/projects.md has the same lists.

use std::ffi::OsStr;
use std::path::Path;

const DEPENDENCIES: &str = "node_modules bower_components site-packages dist-packages \
    __pypackages__ .venv .tox .nox .pnpm-store Pods";
/// They mark an environment, whatever its folder is called.
const ENVIRONMENT_MARKS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];
/// Those of Composer, Go and Bundler. Without one, `vendor` may be the project's own code.
const VENDOR_MARKS: [&str; 3] = ["autoload.php", "modules.txt", "bundle"];

const BUILDS: &str = "target dist build _build .build .next .nuxt .svelte-kit .turbo .gradle .cache \
    .parcel-cache .terraform __pycache__ .mypy_cache .pytest_cache .ruff_cache";

/// `has` tells whether the folder has an entry of some name.
pub(crate) fn holds_dependencies(name: &OsStr, has: impl Fn(&str) -> bool) -> bool {
    is_one_of(name, DEPENDENCIES)
        || ENVIRONMENT_MARKS.into_iter().any(&has)
        || name == "vendor" && VENDOR_MARKS.into_iter().any(&has)
}

/// Whether it holds dependencies or builds.
pub fn is_spare_folder(folder: &Path) -> bool {
    folder.file_name().is_some_and(holds_builds) || is_dependency_folder(folder)
}

pub(crate) fn is_dependency_folder(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
    folder.file_name().is_some_and(|name| holds_dependencies(name, has))
}

pub(crate) fn holds_builds(name: &OsStr) -> bool {
    is_one_of(name, BUILDS)
}

fn is_one_of(name: &OsStr, names: &str) -> bool {
    names.split(' ').any(|known| name.eq_ignore_ascii_case(known))
}

#[cfg(test)]
#[test]
fn the_manual_has_each_name() {
    crate::tests::assert_documented(&[DEPENDENCIES, BUILDS]);
}
