//! What a script needs in order to install packages itself, as this machine's own installers do.

use std::process::{Command, Stdio};

use url::Url;

use super::{Host, without_credentials};
use crate::InstallError;

/// Prints pip's default index, and the host that serves its files.
const ASK_PIP: &str = "from pip._internal.models.index import PyPI; \
    print(PyPI.simple_url, 'https://' + PyPI.file_storage_domain)";

#[derive(Default)]
pub struct Registries {
    /// Each as `HOST:PORT`.
    pub hosts: Vec<String>,
    /// They point installers at a mirror. No credential is among them.
    pub variables: Vec<(String, String)>,
}

impl Registries {
    /// Where no setting names a registry, the installer is asked for its default.
    pub fn of_this_machine() -> Result<Self, InstallError> {
        let (host, mut found) = (Host::current(), Self::default());
        let (python, npm) = (host.python_settings()?, host.npm_settings(None));
        found.set(&["PIP_INDEX_URL", "UV_DEFAULT_INDEX"], &python.index);
        found.set(&["PIP_EXTRA_INDEX_URL", "UV_EXTRA_INDEX_URL"], &python.extra_indexes);
        let of_pip = python.index.is_none().then(|| ask("python3", &["-I", "-c", ASK_PIP]));
        let of_npm = npm
            .registry()
            .map_or_else(|| ask("npm", &["config", "get", "registry"]), |it| vec![it]);
        found.set(&["npm_config_registry", "YARN_NPM_REGISTRY_SERVER"], &of_npm);
        let urls =
            [python.access.registries, of_pip.unwrap_or_default(), of_npm, npm.access.registries];
        let place =
            |url: &Url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?));
        found.hosts = urls.iter().flatten().filter_map(place).collect();
        Ok(found)
    }

    fn set<'a>(&mut self, names: &[&str], urls: impl IntoIterator<Item = &'a Url>) {
        let urls = urls.into_iter().filter(|url| url.has_host());
        let value =
            urls.map(|url| without_credentials(url).to_string()).collect::<Vec<_>>().join(" ");
        let names = names.iter().filter(|_| !value.is_empty());
        self.variables.extend(names.map(|name| (name.to_string(), value.clone())));
    }
}

/// Not in the current folder, whose settings may be a stranger's.
fn ask(program: &str, arguments: &[&str]) -> Vec<Url> {
    let mut command = Command::new(program);
    let output = command.args(arguments).current_dir("/").stdin(Stdio::null()).output();
    let text = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&text).split_whitespace().filter_map(|word| word.parse().ok()).collect()
}
