//! Host folders shown inside.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{Subject, unique_word};
use crate::Mount;

pub async fn a_mount_shows_its_source_and_no_more(subject: &Subject) {
    let data = std::env::temp_dir().join(unique_word());
    for folder in ["ready/keys", "building", "modules"] {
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
    };
    let mut spec = subject.spec();
    spec.private_paths.extend([data.clone(), data.join("ready/keys")]);
    spec.mounts.extend([
        mount("ready", "/env/ready", false),
        mount("building", "/env/building", true),
        mount("modules", "/skills/probe/node_modules", false),
    ]);

    let code = "
print(open('/skills/probe/node_modules/note').read(), open('/skills/probe/SKILL.md').read())
print(*os.listdir('/env/ready'), attempt(lambda: open('/env/ready/keys/note')), attempt(lambda: os.stat(sys.argv[1])))
print(*(attempt(lambda: open(f'{folder}/new', 'w')) for folder in ('/env/ready', '/env', '/skills/probe/node_modules')))
os.mkdir('/env/building/bin')
with open('/env/building/tool', 'w') as tool: tool.write('#!/bin/sh\\necho ran')
os.chmod('/env/building/tool', 0o755)
os.rename('/env/building/tool', '/env/building/bin/tool')
os.execv('/env/building/bin/tool', ['tool'])";
    let sandbox = subject.start_with(&spec).await;
    let seen = subject.words(sandbox.as_ref(), code, &[&data.to_string_lossy()]).await;
    let written = fs::read_to_string(data.join("building/bin/tool"));
    fs::remove_dir_all(data).expect("it is ours");
    assert_eq!(seen.join(" "), "modules probe keys ENOENT ENOENT EROFS EROFS EROFS ran");
    assert_eq!(written.expect("it reached the host"), "#!/bin/sh\necho ran");
}
