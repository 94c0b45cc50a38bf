//! The stable path by which agents start skillpen. It is a script in the data folder, so an entry
//! keeps its meaning when the binary moves, and in the bare environment that MCP clients give.

use std::path::{Path, PathBuf};

use skillpen_policy::{Error, quoted, replace_file};

use crate::Host;

/// They say how this machine reaches registries and granted hosts.
const KEPT_VARIABLES: [&str; 16] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "PIP_CONFIG_FILE",
    "PIP_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "NPM_CONFIG_REGISTRY",
    "CONDA_CHANNEL_ALIAS",
    "XDG_CONFIG_HOME",
];

pub struct Launcher {
    pub path: PathBuf,
    data: PathBuf,
}

impl Launcher {
    pub fn in_data_folder(data: &Path) -> Self {
        Self { path: data.join("bin/skillpen"), data: data.to_owned() }
    }

    /// `settings` is a settings file other than the data folder's own.
    pub fn write(&self, host: &Host, settings: Option<&Path>) -> Result<(), Error> {
        let word = |path: &Path| quoted(&path.to_string_lossy());
        let binary = word(&binary(host).map_err(Error::internal)?);
        let is_kept = |name: &&String| KEPT_VARIABLES.contains(&name.to_uppercase().as_str());
        let mut names: Vec<_> = host.variables.keys().filter(is_kept).collect();
        names.sort();
        let defaults: String = names
            .iter()
            .map(|name| {
                format!(
                    "  [ -n \"${name}\" ] || export {name}={}\n",
                    quoted(&host.variables[*name])
                )
            })
            .collect();
        let settings = settings.map(|file| std::path::absolute(file).unwrap_or(file.into()));
        let flags = settings.map(|file| format!(" --config {}", word(&file))).unwrap_or_default();
        let mut script =
            "#!/bin/sh\n# Agents start skillpen by this path. `skillpen protect` writes it anew.\n"
                .to_owned();
        script += &format!("export SKILLPEN_HOME={}\n", word(&self.data));
        if !defaults.is_empty() {
            script += &format!("if [ \"$1\" = mcp ]; then\n{defaults}fi\n");
        }
        script += &format!("exec {binary}{flags} \"$@\"\n");
        // A proxy's address may hold a password.
        replace_file(&self.path, script.as_bytes(), 0o700)
    }
}

/// By the link on the PATH that leads to it, if there is one, since that outlasts an upgrade.
fn binary(host: &Host) -> std::io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    let path = host.variables.get("PATH").map_or("", String::as_str);
    let mut links = std::env::split_paths(path).map(|folder| folder.join("skillpen"));
    let is_own =
        |link: &PathBuf| link.is_absolute() && link.canonicalize().is_ok_and(|it| it == own);
    Ok(links.find(is_own).unwrap_or(own))
}
