//! The input is a zip. Checksums stop most changes to one, so it may also be a list of entries that
//! is zipped first: each a name, a line break, and content that makes a link if it starts with `-> `.

use std::io::{Cursor, Write};

use skillpen_skill::{Package, PackageLimits, Source};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::{SEPARATOR, assert_leads_down, cases, header, steps};

/// Small, so that short inputs reach them.
const LIMITS: PackageLimits =
    PackageLimits { files: 6, file_bytes: 1000, total_bytes: 1500, depth: 4 };

pub fn check(input: &[u8]) -> bool {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&if input.starts_with(b"PK") { input.to_vec() } else { zipped(input) }).unwrap();
    let Ok(source) = Source::open(file.path(), LIMITS) else { return false };
    let mut is_loaded = false;
    for (path, skill) in source.read_all(|_, package| package).skills {
        if path != "." {
            assert_leads_down(&path);
        }
        match skill {
            Ok(package) => {
                assert_within_limits(&package);
                header::assert_usable(&package);
                // `check` lists a collection, and `run` then opens one skill of it.
                let source = Source::open(file.path(), LIMITS).unwrap();
                let alone = source.skill_at(if path == "." { "" } else { &path });
                assert_eq!(alone.unwrap().unwrap().digest(), package.digest());
                is_loaded = true;
            }
            Err(refusal) => assert!(!refusal.fix.is_empty(), "{refusal:?}"),
        }
    }
    is_loaded
}

fn assert_within_limits(package: &Package) {
    let sizes = || package.files.values().map(|file| file.content.len() as u64);
    assert!(package.files.len() <= LIMITS.files);
    assert!(sizes().all(|size| size <= LIMITS.file_bytes));
    assert!(sizes().sum::<u64>() <= LIMITS.total_bytes);
    for path in package.files.keys().map(|path| path.as_str()) {
        assert_leads_down(path);
        assert!(path.split('/').count() <= LIMITS.depth, "{path:?}");
        assert!(!path.contains(|c: char| c == '\\' || c.is_control()), "{path:?}");
        assert!(!path.split('/').any(|part| part.eq_ignore_ascii_case(".git")), "{path:?}");
        assert!(package.files_below(path).next().is_none(), "{path:?} is a folder too");
    }
}

fn zipped(list: &[u8]) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (number, entry) in steps(list).into_iter().enumerate() {
        let mut parts = entry.splitn(2, |byte| *byte == b'\n');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let content = parts.next().unwrap_or_default();
        let method = [zip::CompressionMethod::Stored, zip::CompressionMethod::Deflated];
        let options = SimpleFileOptions::default()
            .compression_method(method[usize::from(content.len() > 200)])
            .large_file(number % 3 == 2);
        // The writer refuses a name that it has had.
        let _ = match content.strip_prefix(b"-> ") {
            Some(target) => zip.add_symlink(name, String::from_utf8_lossy(target), options),
            None => zip.start_file(name, options).and_then(|()| Ok(zip.write_all(content)?)),
        };
    }
    zip.finish().map(Cursor::into_inner).unwrap_or_default()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let listed = |files: cases::Files| {
        let entries = files.iter().map(|(name, content)| [name.as_bytes(), content].join(&b'\n'));
        entries.collect::<Vec<_>>().join(SEPARATOR)
    };
    let odd = [
        "a/link\n-> ../b\n~~b/one\n1\n~~b/again\n-> ../a/link/one",
        "a/../up\n\n~~/top\n\n~~C:\\drive\n\n~~a\\back\n",
        "a/skills/b/SKILL.md\n-> ../../SKILL.md\n~~a/.git/config\n\n~~a/venv/pyvenv.cfg\n",
    ];
    let odd =
        odd.map(|rest| format!("a/SKILL.md\n---\ndescription: d\n---\n~~{rest}").into_bytes());
    let lists: Vec<_> = cases::all().into_iter().map(listed).chain(odd).collect();
    lists.iter().map(|list| zipped(list)).chain(lists.clone()).collect()
}
