//! The input is a folder as a guest hands it back. Each step is an entry: a letter for its kind,
//! then its name, mode and link target or content, a line each. A step of the kind `!` goes as it is.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillpen_guest::archive::unpack;
use tar::Header;

use crate::steps;

const MOST_BYTES: u64 = 8 << 10;

pub fn check(input: &[u8]) -> bool {
    let top = tempfile::tempdir().unwrap();
    let folder = top.path().join("a/b/in");
    fs::create_dir_all(&folder).unwrap();
    fs::write(top.path().join("a/b/kept"), "kept").unwrap();
    let outside = || {
        let paths = below(top.path()).into_iter().filter(|path| !path.starts_with(&folder));
        paths.map(|path| (state(&path), path)).collect::<Vec<_>>()
    };
    let (before, own_mode) = (outside(), state(&folder).0);

    let stream: Vec<u8> = steps(input).into_iter().flat_map(entry).collect();
    let is_unpacked = unpack(&folder, &stream[..], MOST_BYTES).is_ok();

    assert_eq!((outside(), state(&folder).0), (before, own_mode));
    let (inside, mut bytes) = (below(&folder), 0);
    for path in &inside {
        let found = path.symlink_metadata().unwrap();
        if found.is_file() {
            bytes += found.len();
            assert!(found.mode() & 0o7000 == 0 && found.nlink() == 1, "{path:?}");
        } else if found.is_dir() {
            // Otherwise its owner could not clear it away.
            assert_eq!(found.mode() & 0o7700, 0o700, "{path:?}");
        } else {
            assert!(found.is_symlink(), "{path:?}");
        }
    }
    assert!(bytes <= MOST_BYTES);
    is_unpacked && !inside.is_empty()
}

fn state(path: &Path) -> (u32, u64, i64) {
    let found = path.symlink_metadata().unwrap();
    (found.mode(), found.len(), found.mtime())
}

fn below(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().unwrap().is_dir() {
            paths.extend(below(&entry.path()));
        }
        paths.push(entry.path());
    }
    paths.sort();
    paths
}

fn entry(step: &[u8]) -> Vec<u8> {
    let (kind, rest) = match step {
        [] => return Vec::new(),
        [b'!', raw @ ..] => return raw.to_vec(),
        [kind, rest @ ..] => (*kind, rest),
    };
    let mut lines = rest.splitn(3, |byte| *byte == b'\n');
    let [name, mode, content] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let fill = |field: &mut [u8], text: &[u8]| {
        field.iter_mut().zip(text).for_each(|(place, byte)| *place = *byte);
    };
    let mut header = if mode.len() < 4 { Header::new_gnu() } else { Header::new_ustar() };
    let fields = header.as_old_mut();
    fields.linkflag = [kind];
    fill(&mut fields.name, name);
    fill(&mut fields.mode, mode);
    let is_link = matches!(kind, b'1' | b'2');
    let (target, content) = if is_link { (content, &[][..]) } else { (&[][..], content) };
    fill(&mut fields.linkname, target);
    header.set_size(content.len() as u64);
    header.set_mtime(1);
    header.set_cksum();
    let mut bytes = [header.as_bytes(), content].concat();
    bytes.resize(bytes.len().next_multiple_of(512), 0);
    bytes
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "5lib/\n755\n~~0lib/tool\n4755\ntext\n~~2link\n777\nlib/tool",
        "2up\n777\n..\n~~0up/kept\n644\nchanged\n~~5up/.\n777",
        "0../kept\n644\nchanged\n~~1hard\n644\n../kept",
        "L././@LongLink\n644\nlong/name\n~~0short\n644\ntext",
        "xpax\n0644\n16 path=../kept\n10 size=4\n\n~~0file\n0644\ntext",
    ];
    seeds.map(Vec::from).into()
}
