//! pip's requirements files. Their options, but for hashes, are ignored: a package never chooses the index.

use std::collections::HashSet;

use super::lock::{Pin, Pins};
use super::{Declarations, MOST, passed_over};
use crate::facts::LARGEST;
use crate::needs::{Basis, Evidence, Requirement};
use crate::text::excerpt;
use crate::{Package, PackagePath, path};

const MOST_INCLUDES: usize = 16;
const UNCHECKED_HASH: &str =
    "a hash is checked as `--hash=sha256:HEX` after a version, or as `#sha256=HEX` in a URL";

pub(super) fn read(package: &Package, path: &PackagePath) -> Option<Declarations> {
    let is_one = path.name().starts_with("requirements")
        || path.name().ends_with("requirements.txt")
        || path::split(path.folder()).1 == "requirements";
    let (mut found, mut unread, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut pins = Pins::new();
    let mut ahead = vec![is_one.then(|| path.clone())?];
    while let Some(path) = ahead.pop().filter(|_| seen.len() < MOST_INCLUDES) {
        let Some(file) = package.files.get(&path) else { continue };
        if file.content.len() > LARGEST || !seen.insert(path.clone()) {
            continue;
        }
        for (number, line) in logical_lines(&file.text()) {
            if let Some(included) = option(&line, "-r", "--requirement") {
                let included = path::join(path.folder(), &included.replace('\\', "/"));
                match PackagePath::normalize(&included).filter(|it| package.files.contains_key(it))
                {
                    Some(included) => ahead.push(included),
                    None => unread.push(Evidence::at(&path, number, "the skill lacks this file")),
                }
            } else if found.len() + unread.len() < MOST {
                let line = option(&line, "-e", "--editable").unwrap_or(&line);
                let text = line.split(" --").next().unwrap_or(line);
                let evidence = Evidence::at(&path, number, "lists it");
                match Requirement::python(text, Basis::Declared, evidence) {
                    Some(requirement) => {
                        let hashes = hashes(line);
                        if !hashes.is_empty() {
                            match Pin::new(&requirement, None, hashes)
                                .filter(|_| !requirement.is_url)
                            {
                                Some(pin) => drop(pins.insert(pin)),
                                None => unread.push(Evidence::at(&path, number, UNCHECKED_HASH)),
                            }
                        }
                        found.push(requirement);
                    }
                    None => unread.push(Evidence::at(&path, number, reason_against(text))),
                }
            }
        }
    }
    unread.truncate(MOST);
    let folder = path.folder().to_owned();
    let declarations = Declarations { folder, pins, unread, ..Declarations::default() };
    Some(match path.name() {
        "requirements.txt" => Declarations { general: found, ..declarations },
        _ => Declarations { on_request: found, ..declarations },
    })
}

fn hashes(line: &str) -> Vec<String> {
    let values = line.split(" --").skip(1).filter_map(|option| option.strip_prefix("hash"));
    values.map(|value| value.trim_matches([' ', '=']).to_ascii_lowercase()).collect()
}

fn reason_against(line: &str) -> String {
    match line.split([' ', '=']).next().filter(|word| word.starts_with('-')) {
        // Its value may hold a password.
        Some(option) => format!("a skill cannot give installers the option `{}`", excerpt(option)),
        None => passed_over(line),
    }
}

fn option<'a>(line: &'a str, short: &str, long: &str) -> Option<&'a str> {
    let value = line.strip_prefix(long).or_else(|| line.strip_prefix(short))?;
    Some(value.trim_start_matches([' ', '=']))
}

/// Lines without comments and with continuations joined, each with its first line's number.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (number, line) in (1..).zip(crate::text::lines(text)) {
        let line = format!(" {}", line.replace('\t', " "));
        let line = line.split(" #").next().unwrap_or_default().trim();
        let content = line.trim_end_matches('\\').trim_end();
        match lines.last_mut() {
            Some((_, last)) if continues => last.extend([" ", content]),
            _ if line.is_empty() => {}
            _ => lines.push((number, content.to_owned())),
        }
        continues = line.ends_with('\\');
    }
    lines
}
