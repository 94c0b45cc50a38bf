mod findings;
mod headers;
mod needs;
mod properties;
mod scripts;
mod sources;

use skillpen_skill::{File, Package, PackagePath, Refusal, lint};

const HEADER: &str = "---\nname: demo\ndescription: Does one thing.\n---\n";

/// A skill in a folder called `demo`. It gets a plain SKILL.md unless it has one.
fn try_package(files: &[(&str, &[u8])]) -> Result<Package, Refusal> {
    let files = [("SKILL.md", HEADER.as_bytes())]
        .iter()
        .chain(files)
        .map(|(path, content)| {
            (
                PackagePath::parse(path).unwrap(),
                File { content: content.to_vec().into(), executable: false },
            )
        })
        .collect();
    Package::new(files, Some("demo"), "demo")
}

fn package(files: &[(&str, &str)]) -> Package {
    try_package(&files.iter().map(|(path, text)| (*path, text.as_bytes())).collect::<Vec<_>>())
        .unwrap()
}

fn rules(package: &Package) -> Vec<&'static str> {
    lint(package, false).iter().map(|finding| finding.rule).collect()
}
