//! Random edits, written back with a crash at a random step, on a real file system.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{
    About, Action, Bounds, CopyLimits, History, Host, Node, Retention, Secrets, Selection, Shares,
};

thread_local!(static STEPS_LEFT: Cell<Option<usize>> = const { Cell::new(None) });

/// Writing has no destructors that clean up, so unwinding leaves the project as a kill would.
pub(crate) fn crash_if_due() {
    match STEPS_LEFT.get() {
        Some(0) => resume_unwind(Box::new("a crash")),
        left => STEPS_LEFT.set(left.map(|left| left - 1)),
    }
}

pub(crate) fn assert_documented(lists: &[&str]) {
    let manual = include_str!("../../../docs/projects.md");
    for pattern in lists.iter().flat_map(|list| list.split_whitespace()) {
        assert!(manual.contains(&format!("`{pattern}`")), "{pattern}");
    }
}

fn crashing_after(steps: usize, work: impl FnOnce()) {
    STEPS_LEFT.set(Some(steps));
    let outcome = catch_unwind(AssertUnwindSafe(work));
    STEPS_LEFT.set(None);
    if let Err(panic) = outcome.map_err(|panic| (panic.downcast_ref() == Some(&"a crash"), panic))
        && !panic.0
    {
        resume_unwind(panic.1);
    }
}

#[derive(Debug, Clone, PartialEq)]
enum Entry {
    File(Vec<u8>, u32),
    Folder(u32),
    Link(PathBuf),
}

type Tree = BTreeMap<PathBuf, Entry>;

#[derive(Debug, Clone)]
enum Operation {
    Put(PathBuf, Entry),
    Remove(PathBuf),
    Rename(PathBuf, PathBuf),
}

fn operations() -> impl Strategy<Value = Vec<Operation>> {
    let path = || prop::collection::vec("[a-c]", 1..4).prop_map(PathBuf::from_iter);
    let entry = prop_oneof![
        4 => (prop::collection::vec(any::<u8>(), 0..9), prop::sample::select(&[0o644, 0o600, 0o755, 0o444][..]))
            .prop_map(|(bytes, mode)| Entry::File(bytes, mode)),
        1 => prop::sample::select(&[0o755, 0o700][..]).prop_map(Entry::Folder),
        1 => "[x-z]".prop_map(|name| Entry::Link(name.into())),
    ];
    let operation = prop_oneof![
        4 => (path(), entry).prop_map(|(path, entry)| Operation::Put(path, entry)),
        1 => path().prop_map(Operation::Remove),
        2 => (path(), path()).prop_map(|(from, to)| Operation::Rename(from, to)),
    ];
    prop::collection::vec(operation, 1..14)
}

fn edited(mut tree: Tree, operations: &[Operation]) -> Tree {
    let take = |tree: &mut Tree, top: &Path| -> Tree {
        tree.extract_if(.., |path, _| path.starts_with(top)).collect()
    };
    for operation in operations {
        let (top, entries) = match operation {
            Operation::Remove(path) => {
                take(&mut tree, path);
                continue;
            }
            Operation::Put(path, entry) => (path, Tree::from([(path.clone(), entry.clone())])),
            Operation::Rename(from, to) => {
                let moved = take(&mut tree, from).into_iter();
                (
                    to,
                    moved
                        .map(|(path, entry)| {
                            (to.iter().chain(path.strip_prefix(from).unwrap()).collect(), entry)
                        })
                        .collect(),
                )
            }
        };
        take(&mut tree, top);
        for folder in top.ancestors().skip(1).filter(|folder| *folder != Path::new("")) {
            if !matches!(tree.get(folder), Some(Entry::Folder(_))) {
                tree.insert(folder.into(), Entry::Folder(0o755));
            }
        }
        tree.extend(entries);
    }
    tree
}

fn build(root: &Path, tree: &Tree) {
    for (path, entry) in tree {
        let path = root.join(path);
        match entry {
            Entry::File(bytes, _) => fs::write(&path, bytes).unwrap(),
            Entry::Folder(_) => fs::create_dir(&path).unwrap(),
            Entry::Link(target) => std::os::unix::fs::symlink(target, &path).unwrap(),
        }
        if let Entry::File(_, mode) | Entry::Folder(mode) = entry {
            fs::set_permissions(path, fs::Permissions::from_mode(*mode)).unwrap();
        }
    }
}

fn read(root: &Path, below: &Path) -> Tree {
    let mut tree = Tree::new();
    for entry in fs::read_dir(root.join(below)).unwrap().map(Result::unwrap) {
        let (path, metadata) = (below.join(entry.file_name()), entry.metadata().unwrap());
        let mode = metadata.permissions().mode() & 0o777;
        let found = if metadata.is_dir() {
            tree.extend(read(root, &path));
            Entry::Folder(mode)
        } else if metadata.is_symlink() {
            Entry::Link(entry.path().read_link().unwrap())
        } else {
            Entry::File(fs::read(entry.path()).unwrap(), mode)
        };
        tree.insert(path, found);
    }
    tree
}

fn write_back(history: &History, shares: &Shares, before: &Tree, after: &Tree) {
    let (root, mut draft) = (&shares.selection.root, history.draft("run", u64::MAX));
    for path in before.keys().chain(after.keys()) {
        let (node, bytes) = match after.get(path).cloned() {
            Some(Entry::File(bytes, mode)) => (
                Some(Node::File { sha256: None, size: 0, mode, modified: Timestamp::now() }),
                bytes,
            ),
            Some(Entry::Folder(mode)) => (Some(Node::Folder { mode }), Vec::new()),
            Some(Entry::Link(target)) => (Some(Node::Link { target }), Vec::new()),
            None => (None, Vec::new()),
        };
        let seen = Host::default().look(&root.join(path)).unwrap();
        draft.edit(root.join(path), seen, node, &bytes[..]).unwrap();
    }
    let about = About::new("run".into(), "a test".into(), root.clone(), root.clone());
    history.write_back(draft, shares, about, None).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_crash_loses_a_byte(
        first in operations(),
        second in operations(),
        crashes in prop::array::uniform3(0..45usize),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        let (root, data) = (top.join("project"), top.join("data"));
        let before = edited(Tree::new(), &first);
        let after = edited(before.clone(), &second);
        fs::create_dir(&root).unwrap();
        build(&root, &before);
        let history = History::new(data.clone(), Retention { time: Duration::MAX, bytes: u64::MAX });
        let selection = Selection::new(root.clone(), true, Bounds { data, ..Bounds::default() });
        let shares = Shares::new(selection, Secrets::new(&[]), CopyLimits { entries: 0, bytes: 0 });

        crashing_after(crashes[0], || write_back(&history, &shares, &before, &after));
        crashing_after(crashes[1], || drop(history.recover().unwrap()));
        history.recover().unwrap();
        if history.runs().next().is_none() {
            prop_assert_eq!(&read(&root, "".as_ref()), &before);
            write_back(&history, &shares, &before, &after);
        }
        prop_assert_eq!(&read(&root, "".as_ref()), &after);

        if before != after {
            crashing_after(crashes[2], || drop(history.carry_out("run", Action::Undo, &[]).unwrap()));
            history.carry_out("run", Action::Undo, &[]).unwrap();
            prop_assert_eq!(&read(&root, "".as_ref()), &before);
        }
    }
}
