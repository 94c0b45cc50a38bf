//! The writable layer over a template's read-only environment: a virtual environment in the home
//! folder, which sees the template's packages behind its own.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use skillpen_sandbox::{HOME, Item, SandboxSpec};

/// What the layer takes from the template lies here, so that a kept home folder holds only links.
const FIXED: &str = "/opt/skillpen/layer";

const SUDO: &str = "#!/bin/sh\n\
    echo 'sudo: skillpen does not support root. Add programs to the template instead.' >&2\nexit 1\n";

/// pip refuses `--user` in a virtual environment, and this one lies where that would install.
const WITHOUT_USER: &str =
    "#!/bin/sh\nfor word; do shift; [ \"$word\" = --user ] || set -- \"$@\" \"$word\"; done\n";

pub(super) fn add(
    spec: &mut SandboxSpec,
    variables: &mut BTreeMap<String, String>,
) -> io::Result<()> {
    let layer = format!("{HOME}/.local");
    let file = |text: String| Item::File { content: text.into(), executable: true };
    spec.items.push((format!("{FIXED}/bin/sudo"), file(SUDO.into())));
    spec.items.push(super::interpreter::item());

    let below = variables.get("VIRTUAL_ENV").cloned().unwrap_or_default();
    if let Some(mount) = spec.mounts.iter().find(|mount| mount.target == Path::new(&below)) {
        let mut folders = mount.source.join("lib").read_dir()?.flatten();
        let python = folders.find_map(|entry| {
            entry.file_name().into_string().ok().filter(|name| name.starts_with("python"))
        });
        let packages = format!("lib/{}/site-packages", python.ok_or(io::ErrorKind::NotFound)?);
        let settings = std::fs::read_to_string(mount.source.join("pyvenv.cfg"))?;
        let sight = format!("import site; site.addsitedir('{below}/{packages}')\n");
        let pip = || file(format!("{WITHOUT_USER}exec {layer}/bin/python -m pip \"$@\"\n"));
        let interpreter = || Item::Link { target: format!("{below}/bin/python") };
        for (path, item) in [
            ("pyvenv.cfg", file(settings)),
            (&format!("{packages}/template.pth"), file(sight)),
            ("bin/python", interpreter()),
            ("bin/python3", interpreter()),
        ] {
            let target = format!("{FIXED}/{path}");
            spec.items.push((format!("{layer}/{path}"), Item::Link { target: target.clone() }));
            spec.items.push((target, item));
        }
        spec.items.extend(["pip", "pip3"].map(|name| (format!("{FIXED}/bin/{name}"), pip())));
        variables.insert("VIRTUAL_ENV".into(), layer.clone());
    }

    let path = variables.get("PATH").map_or("", String::as_str);
    let usual = [
        ("PATH", &*format!("{layer}/bin:{FIXED}/bin:{path}")),
        ("SHELL", "/bin/bash"),
        ("E2B_SANDBOX", "true"),
        ("npm_config_prefix", &layer),
        // A cache would take up memory.
        ("PIP_NO_CACHE_DIR", "1"),
        ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ];
    variables.extend(usual.map(|(name, value)| (name.to_owned(), value.to_owned())));
    Ok(())
}
