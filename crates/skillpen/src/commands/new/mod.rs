//! `new`: a small skill that runs, has a test and passes `check --strict`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use clap::Args;
use serde_json::json;
use skillpen_policy::{Error, ErrorKind, quoted};

use crate::context::Context;

const FILES: [(&str, &str); 3] = [
    ("SKILL.md", include_str!("instructions.md")),
    ("scripts/count_words.py", include_str!("count_words.py")),
    ("tests/test_count_words.py", include_str!("test_count_words.py")),
];

#[derive(Args)]
pub struct New {
    /// The folder to make. Its last part is the skill's name
    name: PathBuf,
}

pub fn new(context: &Context, New { name: folder }: &New) -> Result<ExitCode, Error> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
    };
    if name.len() > 64 || !name.split('-').all(is_word) {
        let hint =
            "Use at most 64 lower-case letters, digits and single hyphens, as in word-count.";
        return Err(Error::invalid(format!("`{name}` cannot be a skill's name"), hint));
    }
    write(folder, &name).map_err(|error| {
        let hint = "Choose a name that is free, in a folder that you can write to.";
        Error::caused(ErrorKind::InvalidRequest, error, hint)
            .context(format!("`{}` cannot be made", folder.display()))
    })?;
    let shown = quoted(&Path::new(".").join(folder).to_string_lossy());
    let lines = [
        format!("Made the skill {name}. Try it with:"),
        format!("  skillpen run {shown} scripts/count_words.py -- {shown}/SKILL.md"),
        format!("  skillpen test {shown}"),
    ];
    context.show(&json!({ "name": name, "folder": folder, "files": FILES.map(|it| it.0) }), lines);
    Ok(ExitCode::SUCCESS)
}

fn write(folder: &Path, name: &str) -> io::Result<()> {
    folder.parent().map_or(Ok(()), fs::create_dir_all)?;
    // This fails if the folder exists, so nothing is ever replaced.
    fs::create_dir(folder)?;
    for (path, text) in FILES.map(|(path, text)| (folder.join(path), text)) {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&path, text.replace("NAME", name))?;
        if text.starts_with("#!") {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        }
    }
    Ok(())
}
