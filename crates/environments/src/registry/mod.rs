//! The host's own settings for installers: indexes, credentials, proxies and trusted CAs.
//! Nothing here is ever read from a skill or from the current folder.

mod conda;
mod for_scripts;
mod npm;
mod python;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skillpen_egress::HostNetwork;
use url::Url;

pub use self::for_scripts::Registries;
pub(crate) use self::npm::NpmSettings;
pub(crate) use self::python::PythonSettings;

/// The host's variables and home folder.
pub(crate) struct Host {
    variables: BTreeMap<String, String>,
    home: PathBuf,
    /// Where `/etc` is.
    system: PathBuf,
}

/// What a download step needs in order to get through to its registries.
#[derive(Debug, Default, Clone)]
pub(crate) struct Access {
    pub registries: Vec<Url>,
    pub ca_files: Vec<PathBuf>,
    pub proxy: Option<String>,
    /// Kept out of whatever is shown.
    pub credentials: Vec<String>,
}

impl Host {
    pub fn current() -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self {
            variables: variables.collect(),
            home: std::env::home_dir().unwrap_or_else(|| "/".into()),
            system: "/etc".into(),
        }
    }

    /// The CAs that any of the host's tools is told to trust. A variable that has outlived its file is passed over.
    pub fn ca_files(&self) -> Vec<PathBuf> {
        let names = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"];
        let files = BTreeSet::from_iter(
            names.iter().filter_map(|name| Some(self.path(self.variable(name)?))),
        );
        files.into_iter().filter(|file| HostNetwork::default().with_ca_file(file).is_ok()).collect()
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn config_folder(&self) -> PathBuf {
        self.variable("XDG_CONFIG_HOME").map_or_else(|| self.home.join(".config"), PathBuf::from)
    }

    fn path(&self, text: &str) -> PathBuf {
        text.strip_prefix("~/").map_or_else(|| text.into(), |rest| self.home.join(rest))
    }
}

fn read_text(path: &Path) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub(crate) fn without_credentials(url: &Url) -> Url {
    let mut url = url.clone();
    // These fail only for a URL that cannot have any.
    let _ = (url.set_username(""), url.set_password(None));
    url
}

/// The password, or the user's name where that is a token.
fn credentials_in(url: &Url) -> Option<String> {
    Some(url.password().unwrap_or(url.username()).to_owned()).filter(|secret| !secret.is_empty())
}

#[cfg(test)]
fn host_with(variables: &[(&str, &str)], files: &[(&str, &str)]) -> (Host, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let variables =
        variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    (
        Host { variables, home: folder.path().join("home"), system: folder.path().join("etc") },
        folder,
    )
}
