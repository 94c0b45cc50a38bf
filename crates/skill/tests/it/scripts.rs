use crate::{package, try_package};

#[test]
fn a_shebang_outranks_the_extension() {
    let check = |path: &str, text: &str, expected: Option<&str>| {
        let package = package(&[(path, text)]);
        let found = package.script(path).map(|script| {
            [script.runtime.to_string()]
                .into_iter()
                .chain(script.shebang.unwrap_or_default().options)
                .collect::<Vec<_>>()
                .join(" ")
        });
        assert_eq!(found.as_deref(), expected, "{path}: {text}");
    };
    check("a.sh", "echo", Some("bash"));
    check("a.sh", "#!/bin/sh -eu\r\n", Some("sh -eu"));
    check("a", "\u{feff}#! /usr/bin/env -S A=1 python3.12 -u\n", Some("python -u"));
    check("a", "#!/Users/someone/venv/bin/python\n", Some("python"));
    check("a.py", "#!/usr/bin/env -S uv run --script\n", Some("python"));
    check("a.ts", "#!/usr/bin/env -S npx tsx\n", Some("node"));
    check("a.ts", "await Bun.file('x').text()", Some("bun"));
    check("a.js", "// Works on Node or Bun. Really", Some("node"));
    check("a.pl", "#!/usr/bin/perl -w\n", Some("perl -w"));
    check("a.rs", "#![allow(unused)]\n", None);
    check("a.d.ts", "", None);
    check("notes.md", "# Title", None);
}

#[test]
fn only_scripts_that_would_break_are_repaired() {
    let check = |path: &str, content: &[u8], expected: Option<&[u8]>| {
        let package = try_package(&[(path, content)]).unwrap();
        assert_eq!(package.script(path).unwrap().repaired().as_deref(), expected, "{path}");
    };
    check("a.sh", b"a\r\nb\r\n", Some(b"a\nb\n"));
    check("a.sh", b"\xef\xbb\xbfa\n", Some(b"a\n"));
    check("a.py", b"\xff\xfea\0\r\0\n\0", Some(b"a\n"));
    check("a.py", b"a\r\n", None);
    check("a.sh", b"exit\r\n\0payload", None);
}

#[test]
fn every_spelling_of_the_skill_folder_names_one_script() {
    let package = package(&[("scripts/a.py", "")]);
    let prefixes = [
        "",
        "./",
        "/",
        "{baseDir}/",
        "${CLAUDE_SKILL_DIR}/",
        "$SKILL_DIR/",
        "{skill_path}/",
        "<path-to-skill>/",
        "<skill>/",
        "{{SKILL_ROOT}}/",
        "%SKILL_DIR%\\",
        "~/.claude/skills/demo/",
        "/home/a/.codex/skills/demo/",
        ".github/skills/demo/",
        "/mnt/skills/public/demo/",
        "${CLAUDE_PLUGIN_ROOT}/skills/demo/",
        "$SKILLS_DIR/demo/",
    ];
    for prefix in prefixes {
        assert_eq!(
            package.resolve(&format!("{prefix}scripts/a.py")).unwrap().as_str(),
            "scripts/a.py",
            "{prefix}"
        );
    }
    assert_eq!(package.resolve("{baseDir}/../a.py"), None);
    assert_eq!(package.after_own_folder("~/.claude/skills/other/a.py"), None);
    assert_eq!(package.after_own_folder("https://example.com/skills/demo/a.py"), None);
    assert_eq!(
        package.expand_placeholders("{baseDir}/a:$SKILL_DIR/b $HOME/c {x}/d 5% <skill>", "/s"),
        "/s/a:/s/b $HOME/c {x}/d 5% <skill>"
    );
}
