//! The files that are compiled in, and the one page that loads them.

use std::sync::LazyLock;

use include_dir::{Dir, File, include_dir};

static ASSETS: Dir<'static> = include_dir!("$CARGO_MANIFEST_DIR/assets");

/// In each file's address, so that a browser may keep the file for ever.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    files(&ASSETS).iter().for_each(|file| hash.update(file.contents()));
    format!("{:016x}", hash.digest())
});

pub fn asset(version: &str, path: &str) -> Option<&'static [u8]> {
    ASSETS.get_file(path).filter(|_| version == *VERSION).map(File::contents)
}

/// Only a script or a style that has the `nonce` will be loaded.
pub fn shell(nonce: &str) -> String {
    let base = format!("/console/assets/{}", *VERSION);
    let links = files(&ASSETS).into_iter().filter_map(|file| {
        let relation = match file.path().extension()?.to_str()? {
            "js" => "modulepreload",
            "css" => "stylesheet",
            _ => "icon",
        };
        Some(format!(
            r#"<link rel="{relation}" nonce="{nonce}" href="{base}/{}">"#,
            file.path().display()
        ))
    });
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>skillpen</title>
{}
<script type="module" nonce="{nonce}" src="{base}/main.js"></script>
<body><noscript>The console needs JavaScript.</noscript>
"#,
        links.collect::<Vec<_>>().join("\n")
    )
}

fn files(folder: &'static Dir<'static>) -> Vec<&'static File<'static>> {
    folder.files().chain(folder.dirs().flat_map(files)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use regex::Regex;

    use super::*;

    fn texts(pattern: &str, source: &str) -> Vec<String> {
        Regex::new(pattern)
            .unwrap()
            .captures_iter(source)
            .map(|found| found[1].to_owned())
            .collect()
    }

    #[test]
    fn each_text_has_its_korean_with_the_same_places() {
        const TEXT: &str = r#""((?:[^"\\]|\\.)*)""#;
        let sources = files(&ASSETS).into_iter().filter_map(File::contents_utf8);
        let used: BTreeSet<_> =
            sources.flat_map(|source| texts(&format!(r"\bt\(\s*{TEXT}"), source)).collect();
        let korean = ASSETS.get_file("korean.js").unwrap().contents_utf8().unwrap();
        let pairs: Vec<_> =
            Regex::new(&format!(r"{TEXT}:\s*{TEXT}")).unwrap().captures_iter(korean).collect();
        let known: BTreeSet<_> = pairs.iter().map(|pair| pair[1].to_owned()).collect();
        assert!(used.len() > 100);
        assert_eq!(Vec::from_iter(used.symmetric_difference(&known)), Vec::<&String>::new());
        let place = Regex::new(r"\{\w+\}").unwrap();
        for pair in pairs {
            let places = |side: usize| {
                BTreeSet::from_iter(place.find_iter(&pair[side]).map(|found| found.as_str()))
            };
            assert_eq!(places(1), places(2), "{}", &pair[0]);
        }
    }
}
