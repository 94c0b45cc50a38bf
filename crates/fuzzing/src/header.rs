//! The input is a SKILL.md.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use skillpen_skill::{File, Package, PackagePath, Refusal, lint};

use crate::cases;

/// What aliases may add, with room for JSON's quotes and escapes.
const MOST_GROWTH: usize = 200;

pub fn check(input: &[u8]) -> bool {
    let package = match load(input) {
        Ok(package) => package,
        Err(refusal) => {
            assert!(!refusal.fix.is_empty() && refusal.message.len() < 1000, "{refusal:?}");
            return false;
        }
    };
    assert_usable(&package);
    let header = &package.header;
    assert!(Value::from(header.fields.clone()).to_string().len() <= MOST_GROWTH * input.len());
    let text = package.files[&package.skill_file].text();
    let lines = 1 + text.matches(['\n', '\r']).count();
    for finding in lint(&package, true) {
        assert!(finding.line.is_none_or(|line| (1..=lines).contains(&line)), "{finding:?}");
        assert!(!finding.fix.is_empty(), "{finding:?}");
    }
    let plain = text.replace("\r\n", "\n").replace('\r', "\n");
    assert!(plain.trim_end().ends_with(&package.body()), "the body is not the file's end");

    // Findings advise double quotes, so that form must come back exactly.
    let quoted = format!("---\ndescription: {}\n---\n", json!(header.description));
    if quoted.len() < 60_000 && header.description.chars().all(|c| matches!(c, ' '..='~' | '\n')) {
        assert_eq!(load(quoted.as_bytes()).unwrap().header.description, header.description);
    }
    true
}

pub(crate) fn assert_usable(package: &Package) {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'))
    };
    assert!(package.id.len() <= 64 && package.id.split('-').all(is_word), "{:?}", package.id);
    assert!(!package.header.name.is_empty() && !package.header.description.trim().is_empty());
}

fn load(content: &[u8]) -> Result<Package, Refusal> {
    let file = File { content: content.to_vec().into(), executable: false };
    Package::new(BTreeMap::from([(PackagePath::parse("SKILL.md").unwrap(), file)]), None, "demo")
}

pub fn seeds() -> Vec<Vec<u8>> {
    let files = cases::all().into_iter().flatten();
    let found = files.filter(|(name, _)| name.to_lowercase().ends_with("skill.md"));
    let yaml = [
        "a: &a [x, x]\nb: &b [*a, *a]\nc: {<<: {k: *b}, v: 1.10}\ndescription: *a",
        "description: d\na: &a text\nb: &b [*a,*a,*a,*a]\nc: &c [*b,*b,*b,*b]\nd: [*c,*c,*c,*c]",
        "description: !!str >-\n  folded\n\n  text\n? [key]\n: !!binary aGk=\nn: .inf",
        "description: \"\\u00e9\\n\"\nallowed-tools: Bash(git log:*), Read\nmetadata:\n\tv: a: b",
    ];
    let written = yaml.map(|header| format!("---\n{header}\n---\nBody\n").into_bytes());
    found.map(|(_, content)| content).chain(written).collect()
}
