use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

use skillpen_skill::{Package, PackageLimits, Source};
use zip::write::SimpleFileOptions;

use crate::{HEADER, rules};

const SMALL: PackageLimits =
    PackageLimits { files: 5, file_bytes: 1000, total_bytes: 1500, depth: 4 };

/// Content that starts with `-> ` makes a link.
type Files<'a> = [(&'a str, &'a str)];

fn zipped(files: &Files<'_>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        match content.strip_prefix("-> ") {
            Some(target) => zip.add_symlink(*name, target, SimpleFileOptions::default()).unwrap(),
            None => {
                zip.start_file(*name, SimpleFileOptions::default()).unwrap();
                zip.write_all(content.as_bytes()).unwrap();
            }
        }
    }
    zip.finish().unwrap().into_inner()
}

fn read(path: &Path) -> Vec<(String, Result<Package, String>)> {
    match Source::open(path, SMALL) {
        Ok(source) => source
            .read_all(|_, package| package)
            .skills
            .into_iter()
            .map(|(path, skill)| (path, skill.map_err(|refusal| refusal.message)))
            .collect(),
        Err(refusal) => vec![("source".into(), Err(refusal.message))],
    }
}

fn read_zip(bytes: &[u8]) -> Vec<(String, Result<Package, String>)> {
    let file = tempfile::Builder::new().suffix(".skill").tempfile().unwrap();
    fs::write(&file, bytes).unwrap();
    read(file.path())
}

fn read_folder(files: &Files<'_>) -> Vec<(String, Result<Package, String>)> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("secret"), "outside").unwrap();
    for (name, content) in files {
        let path = folder.path().join("source").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match content.strip_prefix("-> ") {
            Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
            None => fs::write(path, content).unwrap(),
        }
    }
    read(&folder.path().join("source"))
}

/// Each line is a path, then the skill's files or a part of its refusal.
fn assert_read(found: &[(String, Result<Package, String>)], expected: &[&str]) {
    let describe = |(path, skill): &(String, Result<Package, String>)| match skill {
        Ok(package) => format!(
            "{path}: {}",
            package.files.keys().map(|path| path.as_str()).collect::<Vec<_>>().join(" ")
        ),
        Err(message) => format!("{path}! {message}"),
    };
    let found: Vec<_> = found.iter().map(describe).collect();
    let fits = |(found, expected): (&String, &&str)| match expected.split_once("! ") {
        Some((path, cause)) => found.starts_with(&format!("{path}! ")) && found.contains(cause),
        None => found == expected,
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(fits), "{found:#?}");
}

fn check(files: &Files<'_>, expected: &[&str]) {
    assert_read(&read_folder(files), expected);
    assert_read(&read_zip(&zipped(files)), expected);
}

#[test]
fn a_collection_is_found_in_dot_folders_and_not_in_litter() {
    let files = [
        (".claude/skills/a/SKILL.md", HEADER),
        (".claude/skills/a/.env.example", ""),
        (".claude/skills/a/.DS_Store", ""),
        (".claude/skills/a/node_modules/x/index.js", ""),
        (".claude/skills/a/.venv/pyvenv.cfg", ""),
        (".claude/skills/a/.venv/bin/python", "-> /usr/bin/python3"),
        (".codex/skills/a", "-> ../../.claude/skills/a"),
        (".git/b/SKILL.md", HEADER),
        ("node_modules/c/SKILL.md", HEADER),
        ("__MACOSX/d/SKILL.md", HEADER),
        ("e/Skill.md.txt", HEADER),
    ];
    check(&files, &[".claude/skills/a: .env.example SKILL.md", "e: Skill.md.txt"]);
}

#[test]
fn one_bad_skill_never_hides_another() {
    let (big, half) = ("x".repeat(1001), "x".repeat(800));
    let files = [
        ("a/SKILL.md", "no header"),
        ("a/inner/SKILL.md", HEADER),
        ("big/SKILL.md", HEADER),
        ("big/file", &big),
        ("deep/SKILL.md", HEADER),
        ("deep/1/2/3/4/file", ""),
        ("fits/SKILL.md", HEADER),
        ("fits/1/2/3/file", &big[1..]),
        ("heavy/SKILL.md", HEADER),
        ("heavy/1", &half),
        ("heavy/2", &half),
        ("many/SKILL.md", HEADER),
        ("many/1", ""),
        ("many/2", ""),
        ("many/3", ""),
        ("many/4", ""),
        ("many/5", ""),
        ("outer/SKILL.md", HEADER),
        ("outer/skills/own/SKILL.md", HEADER),
        ("skills/moved", "-> nowhere"),
    ];
    let expected = [
        "a! no header",
        "a/inner: SKILL.md",
        "big! for a file",
        "deep! 4 levels",
        "fits: 1/2/3/file SKILL.md",
        "heavy! in all",
        "many! 5 files",
        "outer: SKILL.md skills/own/SKILL.md",
        "outer/skills/own: SKILL.md",
        "skills/moved! does not exist",
    ];
    check(&files, &expected);
}

#[test]
fn links_are_followed_only_inside_the_source() {
    let with_link = |target: &str, expected: &str| {
        let link = format!("-> {target}");
        check(
            &[
                ("a/SKILL.md", HEADER),
                ("a/link", &link),
                ("shared/x", ""),
                ("hop", "-> .."),
                (".git/config", ""),
            ],
            &[expected],
        );
    };
    with_link("../shared", "a: SKILL.md link/x");
    with_link("nowhere", "a: SKILL.md");
    with_link("link", "a: SKILL.md");
    with_link("..", "a: SKILL.md");
    for outside in ["../../secret", "/etc/passwd", "../hop/secret", "../.git/config"] {
        with_link(outside, "a! outside the source");
    }
}

#[test]
fn a_dangling_link_at_the_top_is_reported() {
    let with_link = |path, target| [("a/SKILL.md", HEADER), (path, target)];
    check(&with_link("b", "-> gone"), &["a: SKILL.md", "b! does not exist"]);
    check(&with_link("b", "-> ../gone"), &["a: SKILL.md", "b! a link to `../gone`"]);
    check(&with_link("docs/b", "-> gone"), &["a: SKILL.md"]);
    assert_read(&read_folder(&with_link("b", "-> ../secret")), &["a: SKILL.md"]);
}

#[test]
fn links_cannot_multiply_a_skill() {
    let links: Vec<_> = (0..3)
        .flat_map(|level| {
            (0..9).map(move |name| (format!("l{level}/{name}"), format!("-> ../l{}", level + 1)))
        })
        .collect();
    let mut files = vec![("a/SKILL.md", HEADER), ("a/start", "-> ../l0")];
    files.extend(links.iter().map(|(name, target)| (name.as_str(), target.as_str())));
    check(&files, &["a! 5 files"]);
}

#[test]
fn a_bad_zip_entry_refuses_its_own_skill() {
    let with_entry = |name: &str, expected: &[&str]| {
        assert_read(
            &read_zip(&zipped(&[("a/SKILL.md", HEADER), ("b/SKILL.md", HEADER), (name, "x")])),
            expected,
        );
    };
    with_entry("a\\scripts\\run.py", &["a: SKILL.md scripts/run.py", "b: SKILL.md"]);
    with_entry("a/../../evil", &["a! leads out", "b: SKILL.md"]);
    with_entry("a\\..\\..\\evil", &["a! leads out", "b: SKILL.md"]);
    with_entry("a/x\0.py", &["a! NUL", "b: SKILL.md"]);
    with_entry("c\0d/SKILL.md", &["a: SKILL.md", "b: SKILL.md", ".! NUL"]);
    with_entry("c\0d/../SKILL.md", &["a: SKILL.md", "b: SKILL.md", ".! NUL"]);
    with_entry("./a/SKILL.md", &["a! more than one entry", "b: SKILL.md"]);
    with_entry("a/SKILL.md/below", &["a! more than one entry", "b: SKILL.md"]);
    with_entry("/etc/evil", &["a: SKILL.md", "b: SKILL.md", ".! absolute"]);
    with_entry("C:\\evil", &["a: SKILL.md", "b: SKILL.md", ".! absolute"]);
}

#[test]
fn links_cannot_multiply_a_file_by_the_number_of_skills() {
    let paths: Vec<_> = (0..120).map(|n| [format!("{n}/SKILL.md"), format!("{n}/copy")]).collect();
    for (shared, loaded) in [("x".repeat(1000), 30), (String::new(), 100)] {
        let skills =
            paths.iter().flat_map(|[main, copy]| [(&**main, HEADER), (&**copy, "-> ../big")]);
        let files: Vec<_> = skills.chain([("big", &*shared)]).collect();
        for read in [read_zip(&zipped(&files)), read_folder(&files)] {
            let refusals: Vec<_> =
                read.iter().filter_map(|(_, skill)| skill.as_ref().err()).collect();
            assert_eq!(read.len() - refusals.len(), loaded, "{refusals:?}");
            assert!(refusals.iter().all(|refusal| refusal.contains("links copy more")));
            assert!(read[..loaded].iter().all(|(_, skill)| skill.is_ok()), "the first ones load");
        }
    }
}

/// Overwrites bytes at an offset from each place where `mark` stands, from the `skip`th on.
fn patch(zip: &mut [u8], mark: &[u8], skip: usize, offset: usize, bytes: &[u8]) {
    let places: Vec<_> = memchr::memmem::find_iter(zip, mark).skip(skip).collect();
    assert!(!places.is_empty());
    for at in places {
        zip[at + offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

#[test]
fn a_zip_that_lies_is_refused() {
    const DIRECTORY: &[u8] = b"PK\x01\x02";
    let zeros = "0".repeat(1 << 20);
    let files = [("b/SKILL.md", HEADER), ("a/SKILL.md", HEADER), ("a/SKILL.mX", &zeros)];

    let mut twice = zipped(&files);
    patch(&mut twice, b"SKILL.mX", 0, 7, b"d");
    assert_read(&read_zip(&twice), &["a! more than one entry", "b: SKILL.md"]);

    let mut understated = zipped(&files);
    patch(&mut understated, DIRECTORY, 2, 24, &10u32.to_le_bytes());
    assert_read(&read_zip(&understated), &["a! SKILL.mX", "b: SKILL.md"]);

    let mut overlapping = zipped(&files);
    patch(&mut overlapping, DIRECTORY, 1, 42, &0u32.to_le_bytes());
    assert_read(&read_zip(&overlapping), &["source! zip"]);

    assert_read(&read_zip(&zipped(&files)[..200]), &["source! readable zip"]);
}

#[test]
fn the_digest_covers_every_file_and_nothing_else() {
    let digest = |files: &Files<'_>| {
        let files = [&[("SKILL.md", HEADER)], files].concat();
        let [folder, zip] = [read_folder(&files), read_zip(&zipped(&files))]
            .map(|mut skills| skills.remove(0).1.unwrap());
        assert_eq!((folder.digest(), rules(&zip)), (zip.digest(), vec![]));
        files
            .iter()
            .filter(|(path, _)| zip.files.contains_key(*path))
            .for_each(|(path, text)| assert_eq!(zip.files[*path].content, text.as_bytes()));
        zip.digest()
    };
    let plain = digest(&[("a", "\0\r\n"), ("b", "")]);
    assert_eq!(plain, digest(&[("b", ""), ("a", "\0\r\n"), (".DS_Store", "")]));
    for other in [
        &[("a", "\0\n"), ("b", "")][..],
        &[("a", "\0\r\n"), ("c", "")],
        &[("a", "\0\r"), ("b", "\n")],
        &[("a", "\0\r\n")],
    ] {
        assert_ne!(plain, digest(other));
    }
}

#[test]
fn only_the_users_own_folder_may_link_to_skills_elsewhere() {
    let top = tempfile::tempdir().unwrap();
    let at = |path: &str| top.path().join(path);
    for folder in ["skills", "real/a/scripts", "real/leaky", "private"] {
        fs::create_dir_all(at(folder)).unwrap();
    }
    for file in [
        "SKILL.md",
        "real/a/SKILL.md",
        "real/a/scripts/go.py",
        "real/leaky/SKILL.md",
        "private/key",
    ] {
        fs::write(at(file), HEADER).unwrap();
    }
    for (link, target) in [
        ("skills/a", "../real/a".into()),
        ("skills/above", "..".into()),
        ("skills/leaky", at("real/leaky")),
        ("skills/private", at("private")),
        ("real/a/go.py", "scripts/go.py".into()),
        ("real/leaky/key", "../../private/key".into()),
    ] {
        std::os::unix::fs::symlink::<std::path::PathBuf, _>(target, at(link)).unwrap();
    }
    let own = Source::open_own(&at("skills"), SMALL, Box::new(|_, _| false)).unwrap();
    let skills = own.read_all(|_, package| package).skills.into_iter();
    assert_read(
        &Vec::from_iter(skills.map(|(path, skill)| (path, skill.map_err(|it| it.message)))),
        &["a: SKILL.md go.py scripts/go.py", "leaky! outside"],
    );
    assert!(own.skill_at("a").unwrap().is_ok() && own.skill_at("../real/a").is_none());
    assert_read(&read(&at("skills")), &["a! outside", "leaky! outside"]);
}
