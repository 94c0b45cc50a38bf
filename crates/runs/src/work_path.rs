use skillpen_policy::Error;
use skillpen_sandbox::{WORKSPACE, WorkPath};

/// As a caller writes a path in a workspace.
pub fn work_path(given: &str) -> Result<WorkPath, Error> {
    let relative =
        given.strip_prefix(WORKSPACE).and_then(|rest| rest.strip_prefix('/')).unwrap_or(given);
    let parts: Vec<_> = relative.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let is_usable = !relative.starts_with('/')
        && relative.len() <= 2048
        && parts.iter().all(|part| part.len() <= 255);
    WorkPath::parse(&parts.join("/")).filter(|_| is_usable).ok_or_else(|| {
        let shown = &given[..given.floor_char_boundary(200)];
        Error::invalid(
            format!("`{shown}` is not a path in the workspace"),
            match () {
                () if given.starts_with("/skills/") => {
                    "A skill's files are read with skill_read_resource."
                }
                () if parts.is_empty() => "Name a file. glob lists them.",
                () => "Write a relative path without `..`, such as data/sales.csv.",
            },
        )
    })
}
