//! What a package says of itself. A stranger wrote it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use skillpen_skill::Version;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use super::build::from_registry;
use crate::local_store::Staging;

pub(super) struct Metadata {
    /// All its fields, without the description.
    pub head: String,
    pub version: String,
    /// Only those that come from an index.
    pub requires: Vec<String>,
    pub extras: Vec<String>,
}

/// `root` is an environment's or an unpacked wheel's, and `name` is normalised.
pub(super) fn installed_in(root: &Path, python: Version, name: &str) -> Option<Metadata> {
    let packages = root.join(format!("lib/python{python}/site-packages")).canonicalize().ok()?;
    let folders = packages
        .read_dir()
        .ok()
        .filter(|_| root.canonicalize().is_ok_and(|it| packages.starts_with(it)))?;
    let text = folders.flatten().find_map(|folder| {
        let file_name = folder.file_name().into_string().ok()?;
        let file = match file_name.rsplit_once('.')?.1 {
            "dist-info" => "METADATA",
            "egg-info" => "PKG-INFO",
            _ => return None,
        };
        let is_it = from_registry(file_name.split('-').next()?)? == name;
        let is_folder = folder.file_type().ok()?.is_dir();
        (is_it && is_folder).then(|| Staging::read(&folder.path().join(file)).ok())?
    })?;
    let lines = text.lines().take_while(|line| !line.is_empty());
    let head: String = lines.clone().flat_map(|line| [line, "\n"]).collect();
    let field = |key| lines.clone().filter_map(move |line| Some(line.strip_prefix(key)?.trim()));
    let is_plain = |it: &&str| it.chars().all(|c| c.is_ascii_alphanumeric() || ".+!".contains(c));
    Some(Metadata {
        head,
        version: field("Version:").next().filter(is_plain)?.to_owned(),
        requires: field("Requires-Dist:").filter_map(from_registry).collect(),
        extras: field("Provides-Extra:").filter_map(from_registry).collect(),
    })
}

/// A wheel with nothing but metadata, which shows uv a release and is never installed. Returns its name.
pub(super) fn write_placeholder(
    folder: &Path,
    (name, version, build): (&str, &str, usize),
    metadata: &str,
) -> io::Result<String> {
    let release = format!("{}-{version}", name.replace('-', "_"));
    let file = format!("{release}-{build}-py3-none-any.whl");
    let mut wheel = ZipWriter::new(File::create(folder.join(&file))?);
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (part, text) in [("METADATA", metadata), ("WHEEL", "Wheel-Version: 1.0\n"), ("RECORD", "")]
    {
        wheel.start_file(format!("{release}.dist-info/{part}"), stored)?;
        wheel.write_all(text.as_bytes())?;
    }
    wheel.finish()?;
    Ok(file)
}
