//! Host folders shown inside.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::{BoundaryKind, Subject, unique_word};
use crate::{Mount, MountKind, SandboxError};

pub async fn a_mount_shows_its_source_and_no_more(subject: &Subject) {
    let data = std::env::temp_dir().join(unique_word());
    for folder in ["ready/below", "building"] {
        fs::create_dir_all(data.join(folder)).expect("a temporary folder");
        fs::write(data.join(folder).join("note"), folder).expect("a file");
    }
    for (folder, mode) in [("", 0o700), ("ready", 0o777), ("building", 0o777)] {
        fs::set_permissions(data.join(folder), PermissionsExt::from_mode(mode))
            .expect("it is ours");
    }
    let mount = |source: &str, target: &str, writable| Mount {
        source: data.join(source),
        target: target.into(),
        writable,
        kind: if writable { MountKind::Copied } else { MountKind::Fixed },
    };
    let mut spec = subject.spec();
    spec.private_paths.push(data.clone());
    spec.mounts
        .extend([mount("ready", "/env/ready", false), mount("building", "/env/building", true)]);

    let code = "
print(open('/env/ready/below/note').read())
print(*os.listdir('/env/ready'), attempt(lambda: os.stat(sys.argv[1])))
print(*(change(lambda: open(f'{folder}/new', 'w')) for folder in ('/env/ready', '/env/ready/below')))
os.mkdir('/env/building/bin')
with open('/env/building/tool', 'w') as tool: tool.write('#!/bin/sh\\necho ran')
os.chmod('/env/building/tool', 0o755)
os.rename('/env/building/tool', '/env/building/bin/tool')
os.execv('/env/building/bin/tool', ['tool'])";
    let sandbox = subject.start_with(&spec).await;
    let seen = subject.words(sandbox.as_ref(), code, &[&data.to_string_lossy()]).await;
    sandbox.hand_back(1 << 20).await.expect("it fits");
    let written = fs::read_to_string(data.join("building/bin/tool"));
    fs::remove_dir_all(data).expect("it is ours");
    assert_eq!(seen.join(" "), "ready/below below ENOENT sealed sealed ran");
    assert_eq!(written.expect("it reached the host"), "#!/bin/sh\necho ran");
}

pub async fn a_declared_mount_is_the_hosts_own_folder_or_is_refused(subject: &Subject) {
    let data = std::env::temp_dir().join(unique_word());
    for folder in ["shown/private", "shown", "open"].map(|folder| data.join(folder)) {
        fs::create_dir_all(&folder).expect("a temporary folder");
        fs::write(folder.join("note"), "text").expect("a file");
        for path in [folder.join("note"), folder] {
            fs::set_permissions(path, PermissionsExt::from_mode(0o777)).expect("it is ours");
        }
    }
    let mut spec = subject.spec();
    spec.private_paths.push(data.join("shown/private"));
    spec.mounts.extend([("shown", false), ("open", true)].map(|(name, writable)| Mount {
        writable,
        kind: MountKind::Declared,
        ..Mount::in_place(data.join(name))
    }));
    let code = "
os.chdir(sys.argv[1])
print(open('shown/note').read(), change(lambda: open('shown/note', 'a')), attempt(lambda: os.stat('shown/private/note')))
open('open/note', 'w').write('changed')";
    if matches!(subject.boundary, BoundaryKind::Vm | BoundaryKind::Pod) {
        let refusal = subject.driver.start(&spec).await.err();
        assert!(matches!(refusal, Some(SandboxError::Unavailable { .. })), "{refusal:?}");
    } else {
        let sandbox = subject.start_with(&spec).await;
        let seen = subject.words(sandbox.as_ref(), code, &[&data.to_string_lossy()]).await;
        assert_eq!(seen, ["text", "sealed", "ENOENT"]);
        assert_eq!(fs::read_to_string(data.join("open/note")).expect("it is there"), "changed");
    }
    // Another sandbox may put a link in a writable folder between the host's look and the start.
    if subject.boundary == BoundaryKind::Namespaces {
        let (source, target) = (data.join("open/swapped"), "/mnt/swapped".into());
        spec.mounts.push(Mount {
            source: source.clone(),
            target,
            ..spec.mounts[spec.mounts.len() - 2].clone()
        });
        fs::create_dir(&source).expect("a temporary folder");
        subject.start_with(&spec).await.stop().await;
        fs::remove_dir(&source)
            .and_then(|()| symlink(data.join("shown/private"), &source))
            .expect("a link");
        assert!(subject.driver.start(&spec).await.is_err());
    }
    fs::remove_dir_all(data).expect("it is ours");
}
