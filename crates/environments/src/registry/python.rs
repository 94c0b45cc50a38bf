//! The host's Python indexes, from pip's and uv's settings. Where both speak, uv's win.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use super::{Access, Host, credentials_in, read_text};
use crate::InstallError;

#[derive(Debug, Default)]
pub(crate) struct PythonSettings {
    /// `None` leaves it to uv.
    pub index: Option<Url>,
    pub extra_indexes: Vec<Url>,
    pub find_links: Vec<Url>,
    pub no_index: bool,
    pub trusted_hosts: Vec<String>,
    /// As uv names it. `None` leaves it to uv.
    pub index_strategy: Option<String>,
    pub exclude_newer: Option<String>,
    pub access: Access,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct UvFile {
    index_url: Option<String>,
    extra_index_url: Vec<String>,
    find_links: Vec<String>,
    index: Vec<UvIndex>,
    index_strategy: Option<String>,
    /// A string or one of TOML's dates, or `false` for no limit.
    exclude_newer: Option<toml::Value>,
    pip: Option<Box<UvFile>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UvIndex {
    name: String,
    url: String,
    default: bool,
    explicit: bool,
}

/// By pip's names for the options.
type Options = BTreeMap<String, String>;

impl Host {
    pub fn python_settings(&self) -> Result<PythonSettings, InstallError> {
        let mut options = self.pip_options();
        let extra_for_pip = options.get("extra-index-url").cloned();
        self.add_uv_options(&mut options)?;
        // pip takes the best release of any index, and uv the first index that has the package.
        let as_pip = (extra_for_pip.is_some()
            && extra_for_pip.as_ref() == options.get("extra-index-url"))
        .then(|| "unsafe-best-match".to_owned());
        let words =
            |key: &str| options.get(key).into_iter().flat_map(|value| value.split_whitespace());
        let urls = |key: &str| {
            words(key).map(|word| self.locate(key, word)).collect::<Result<Vec<_>, _>>()
        };
        let mut settings = PythonSettings {
            index: urls("index-url")?.pop(),
            extra_indexes: urls("extra-index-url")?,
            find_links: urls("find-links")?,
            no_index: words("no-index")
                .any(|word| ["1", "true", "yes", "on"].contains(&word.to_lowercase().as_str())),
            trusted_hosts: words("trusted-host").map(str::to_owned).collect(),
            index_strategy: options.get("index-strategy").cloned().or(as_pip),
            exclude_newer: options.get("exclude-newer").cloned().filter(|limit| limit != "false"),
            access: Access::default(),
        };
        // pip only warns of a folder that is not there.
        settings.find_links.retain(|url| {
            url.scheme() != "file" || url.to_file_path().is_ok_and(|path| path.exists())
        });
        let registries: Vec<_> = settings
            .index
            .iter()
            .chain(&settings.extra_indexes)
            .chain(&settings.find_links)
            .cloned()
            .collect();
        settings.access = Access {
            credentials: registries.iter().filter_map(credentials_in).collect(),
            registries,
            ca_files: options.get("cert").map(|path| self.path(path)).into_iter().collect(),
            proxy: options.get("proxy").cloned(),
        };
        Ok(settings)
    }

    fn pip_options(&self) -> Options {
        let files = [
            self.system.join("xdg/pip/pip.conf"),
            self.system.join("pip.conf"),
            self.home.join(".pip/pip.conf"),
            self.config_folder().join("pip/pip.conf"),
        ];
        let texts: Vec<_> = match self.variable("PIP_CONFIG_FILE") {
            Some("/dev/null") => Vec::new(),
            chosen => files
                .into_iter()
                .chain(chosen.map(PathBuf::from))
                .filter_map(|path| read_text(&path))
                .collect(),
        };
        let mut options = Options::new();
        for section in ["global", "install"] {
            options.extend(texts.iter().flat_map(|text| ini_section(text, section)));
        }
        let variables = self.variables.iter().filter_map(|(name, value)| {
            Some((option_name(name.strip_prefix("PIP_")?), value.clone()))
        });
        options.extend(variables.filter(|(_, value)| !value.trim().is_empty()));
        options.retain(|_, value| !value.is_empty());
        options
    }

    fn add_uv_options(&self, options: &mut Options) -> Result<(), InstallError> {
        let mut set = |key: &str, values: Vec<String>| {
            if !values.is_empty() {
                options.insert(key.into(), values.join(" "));
            }
        };
        let usual = [self.system.join("uv/uv.toml"), self.config_folder().join("uv/uv.toml")];
        for path in usual.into_iter().chain(self.variable("UV_CONFIG_FILE").map(PathBuf::from)) {
            let Some(text) = read_text(&path) else { continue };
            let mut file: UvFile = toml::from_str(&text).map_err(|error| {
                InstallError::Settings(format!("{}: {}", path.display(), error.message()))
            })?;
            let pip = file.pip.take().map(|pip| *pip);
            for file in [file].into_iter().chain(pip) {
                let named = |default: bool| {
                    let indexes = file
                        .index
                        .iter()
                        .filter(move |index| index.default == default && !index.explicit);
                    indexes.map(|index| self.with_uv_credentials(&index.name, &index.url))
                };
                set("index-url", file.index_url.iter().cloned().chain(named(true)).collect());
                set("extra-index-url", named(false).chain(file.extra_index_url.clone()).collect());
                set("find-links", file.find_links.clone());
                set("index-strategy", Vec::from_iter(file.index_strategy.clone()));
                let text = |value: &toml::Value| match value {
                    toml::Value::Datetime(date) => date.to_string(),
                    _ => value.as_str().unwrap_or("false").to_owned(),
                };
                set("exclude-newer", file.exclude_newer.iter().map(text).collect());
            }
        }
        let variables = [
            ("index-url", "UV_INDEX_URL"),
            ("index-url", "UV_DEFAULT_INDEX"),
            ("extra-index-url", "UV_EXTRA_INDEX_URL"),
            ("extra-index-url", "UV_INDEX"),
        ];
        for (key, variable) in variables {
            let indexes = self.variable(variable).unwrap_or_default().split_whitespace().map(
                |word| match word.split_once('=') {
                    Some((name, url)) if !name.contains([':', '/']) => {
                        self.with_uv_credentials(name, url)
                    }
                    _ => word.to_owned(),
                },
            );
            set(key, indexes.collect());
        }
        for (key, variable) in
            [("index-strategy", "UV_INDEX_STRATEGY"), ("exclude-newer", "UV_EXCLUDE_NEWER")]
        {
            set(key, Vec::from_iter(self.variable(variable).map(str::to_owned)));
        }
        set(
            "find-links",
            self.variable("UV_FIND_LINKS")
                .into_iter()
                .flat_map(|links| links.split(','))
                .map(str::to_owned)
                .collect(),
        );
        Ok(())
    }

    fn with_uv_credentials(&self, name: &str, url: &str) -> String {
        let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let part = |part: &str| self.variable(&format!("UV_INDEX_{name}_{part}"));
        match (Url::parse(url), part("PASSWORD")) {
            (Ok(url), Some(password)) => {
                with_login(url, part("USERNAME").unwrap_or_default(), password).into()
            }
            _ => url.to_owned(),
        }
    }

    /// A URL with its credentials, or a local path as a URL.
    fn locate(&self, key: &str, word: &str) -> Result<Url, InstallError> {
        let url = Url::parse(word).ok().or_else(|| Url::from_file_path(self.path(word)).ok());
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https" | "file"));
        let url = url.ok_or_else(|| {
            InstallError::Settings(format!(
                "the host's `{key}` for pip or uv is neither a URL nor an absolute path"
            ))
        })?;
        Ok(
            match url
                .host_str()
                .filter(|_| url.password().is_none())
                .and_then(|host| self.netrc_login(host))
            {
                Some((login, password)) => with_login(url, &login, &password),
                None => url,
            },
        )
    }

    fn netrc_login(&self, host: &str) -> Option<(String, String)> {
        let text = read_text(
            &self.variable("NETRC").map_or_else(|| self.home.join(".netrc"), PathBuf::from),
        )?;
        let words: Vec<_> = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .flat_map(str::split_whitespace)
            .collect();
        let start = words.windows(2).position(|pair| pair == ["machine", host])?;
        let pairs = words[start + 2..]
            .chunks_exact(2)
            .take_while(|pair| !matches!(pair[0], "machine" | "default"));
        let value = |key: &str| {
            pairs
                .clone()
                .find(|pair| pair[0] == key)
                .map(|pair| pair[1].trim_matches('"').to_owned())
        };
        Some((value("login").unwrap_or_default(), value("password")?))
    }
}

fn with_login(mut url: Url, login: &str, password: &str) -> Url {
    // `Url` escapes all but the escape character itself.
    let _ = (
        url.set_username(&login.replace('%', "%25")),
        url.set_password(Some(&password.replace('%', "%25"))),
    );
    url
}

fn option_name(text: &str) -> String {
    text.trim().trim_start_matches("--").to_ascii_lowercase().replace('_', "-")
}

/// As Python's configparser reads it: an indented line goes on with the value above.
fn ini_section(text: &str, wanted: &str) -> Vec<(String, String)> {
    let (mut found, mut section, mut depth) = (Vec::<(String, String)>::new(), "", usize::MAX);
    for line in text.lines() {
        let (words, indent) = (line.trim(), line.len() - line.trim_start().len());
        if words.is_empty() || words.starts_with(['#', ';']) {
            continue;
        }
        if let Some(name) = words.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            (section, depth) = (name, usize::MAX);
        } else if section != wanted {
        } else if let Some((_, value)) = found.last_mut().filter(|_| indent > depth) {
            *value = format!("{value} {words}");
        } else if let Some((key, value)) = words.split_once(['=', ':']) {
            found.push((option_name(key), value.trim().to_owned()));
            depth = indent;
        }
    }
    found
}

impl PythonSettings {
    pub fn source(&self) -> String {
        let place = |url: &Url| url.host_str().unwrap_or(url.path()).to_owned();
        let first = self
            .index
            .as_ref()
            .map_or("PyPI".into(), |url| format!("the Python index at {}", place(url)));
        let indexes = [first]
            .into_iter()
            .chain(self.extra_indexes.iter().map(place))
            .filter(|_| !self.no_index);
        indexes.chain(self.find_links.iter().map(place)).collect::<Vec<_>>().join(" or ")
    }
}

#[cfg(test)]
mod tests {
    use crate::registry::host_with;

    fn indexes(variables: &[(&str, &str)], files: &[(&str, &str)]) -> Vec<String> {
        let (host, _folder) = host_with(variables, files);
        host.python_settings().unwrap().access.registries.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn releases_are_chosen_as_the_installer_that_names_the_indexes_would() {
        let check =
            |variables: &[(&str, &str)], files: &[(&str, &str)], expected: [Option<&str>; 2]| {
                let settings = host_with(variables, files).0.python_settings().unwrap();
                assert_eq!(
                    [settings.index_strategy.as_deref(), settings.exclude_newer.as_deref()],
                    expected
                );
            };
        let pip = ("PIP_EXTRA_INDEX_URL", "https://a.example/");
        let uv = |text| [("home/.config/uv/uv.toml", text)];
        check(&[], &[], [None, None]);
        check(&[pip], &[], [Some("unsafe-best-match"), None]);
        check(&[pip, ("UV_INDEX", "https://b.example/")], &[], [None, None]);
        check(
            &[pip],
            &uv("index-strategy = 'first-index'\nexclude-newer = 2025-01-31"),
            [Some("first-index"), Some("2025-01-31")],
        );
        check(
            &[("UV_EXCLUDE_NEWER", "7 days")],
            &uv("exclude-newer = false"),
            [None, Some("7 days")],
        );
    }

    #[test]
    fn indexes_are_found_wherever_pip_or_uv_would_look() {
        let system = ("etc/pip.conf", "[global]\nindex-url = https://system.example/simple\n");
        let user = (
            "home/.config/pip/pip.conf",
            "\u{feff}[download]\r\nindex-url = https://no.example\r\n[global]\r\n  index_url: https://a.example/s\r\n  extra-index-url =\r\n    https://b.example/s\r\n    https://c.example/s\r\n",
        );
        let netrc = (
            "home/.netrc",
            "machine other.example login x password y\nmachine system.example\n login ann\n password p@50%\n",
        );
        let uv = (
            "home/.config/uv/uv.toml",
            "[[index]]\nname = 'in-house'\nurl = 'https://u.example/s'\ndefault = true\n",
        );
        assert!(indexes(&[], &[]).is_empty());
        assert_eq!(indexes(&[], &[system, netrc]), ["https://ann:p%4050%25@system.example/simple"]);
        assert_eq!(
            indexes(&[], &[system, user]),
            ["https://a.example/s", "https://b.example/s", "https://c.example/s"]
        );
        assert_eq!(
            indexes(&[("PIP_INDEX_URL", "http://v.example/")], &[system]),
            ["http://v.example/"]
        );
        assert_eq!(
            indexes(
                &[("UV_INDEX_IN_HOUSE_USERNAME", "u"), ("UV_INDEX_IN_HOUSE_PASSWORD", "p")],
                &[system, uv]
            ),
            ["https://u:p@u.example/s"]
        );
    }
}
