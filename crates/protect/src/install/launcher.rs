//! The stable path by which agents start skillpen. It is a script in the data folder, so an entry
//! keeps its meaning when the binary moves, and in the bare environment that MCP clients give.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use skillpen_policy::{Error, quoted, replace_file};

use crate::Host;

const HEADER: &str =
    "#!/bin/sh\n# Agents start skillpen by this path. `skillpen protect` writes it anew.\n";
/// They say how this machine reaches registries and granted hosts.
const KEPT_VARIABLES: [&str; 22] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "PIP_CONFIG_FILE",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "UV_INDEX_URL",
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_INDEX_STRATEGY",
    "UV_EXCLUDE_NEWER",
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

    /// What an exempt command starts with. No agent exempts a program whose name needs quotes.
    pub(crate) fn exempt_words(&self) -> Vec<String> {
        let path = self.path.to_string_lossy().into_owned();
        let shell = (quoted(&path) != path).then(|| "/bin/sh".into());
        shell.into_iter().chain([path, crate::EXEMPT_EXEC.into()]).collect()
    }

    pub(crate) fn exempt_start(&self) -> String {
        self.exempt_words().iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn hooked_start(&self) -> String {
        format!("{} {}", quoted(&self.path.to_string_lossy()), crate::HOOKED_EXEC)
    }

    /// Also that of another data folder.
    pub(crate) fn is_at(path: &Path) -> bool {
        let mut start = [0; HEADER.len()];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == HEADER.as_bytes()
    }

    /// `settings` is a settings file other than the data folder's own.
    pub fn write(&self, host: &Host, settings: Option<&Path>) -> Result<(), Error> {
        let word = |path: &Path| quoted(&path.to_string_lossy());
        let binary = word(&binary(host).map_err(Error::internal)?);
        // Entries that were written earlier rely on their values. An empty value takes one back.
        let before = std::fs::read_to_string(&self.path).unwrap_or_default();
        let mut defaults = String::new();
        for name in KEPT_VARIABLES.iter().flat_map(|name| [name.to_string(), name.to_lowercase()]) {
            let start = format!("  [ -n \"${name}\" ] || export {name}=");
            let old = before.lines().find_map(|line| line.strip_prefix(&start)).map(str::to_owned);
            let value = host.variables.get(&name).map(|value| quoted(value.trim())).or(old);
            defaults.extend(
                value.filter(|value| !value.is_empty()).map(|value| format!("{start}{value}\n")),
            );
        }
        let settings = settings.map(|file| std::path::absolute(file).unwrap_or(file.into()));
        let settings = settings.map_or("''".into(), |file| word(&file));
        let mut script = HEADER.to_owned();
        script +=
            &format!("export SKILLPEN_HOME={} SKILLPEN_CONFIG={settings}\n", word(&self.data));
        if !defaults.is_empty() {
            script += &format!("if [ \"$1\" = mcp ]; then\n{defaults}fi\n");
        }
        script += &format!("exec {binary} \"$@\"\n");
        // A proxy's address may hold a password.
        replace_file(&self.path, script.as_bytes(), 0o700)
    }
}

/// By the link on the PATH that leads to it, if there is one, since that outlasts an upgrade.
fn binary(host: &Host) -> std::io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    let is_own =
        |link: &PathBuf| link.is_absolute() && link.canonicalize().is_ok_and(|it| it == own);
    Ok(host.on_path("skillpen").find(is_own).unwrap_or(own))
}
