//! The parts of the host's npmrc that say where packages are.

use std::collections::BTreeMap;
use std::path::Path;

use url::Url;

use super::{Access, Host, credentials_in, read_text, without_credentials};

const CREDENTIAL_KEYS: [&str; 4] = ["_authToken", "_auth", "_password", "username"];

pub(crate) struct NpmSettings {
    values: BTreeMap<String, String>,
    pub access: Access,
}

impl Host {
    /// `prefix` is that of the host's Node.
    pub fn npm_settings(&self, prefix: Option<&Path>) -> NpmSettings {
        let mut from_variables = BTreeMap::new();
        for (name, value) in &self.variables {
            if let Some((_, key)) = name
                .split_at_checked(11)
                .filter(|(start, _)| start.eq_ignore_ascii_case("npm_config_"))
            {
                let key = if key.starts_with("//") {
                    key.to_owned()
                } else {
                    key.to_ascii_lowercase().replace('_', "-")
                };
                from_variables.insert(key, value.clone());
            }
        }
        let chosen = |key: &str| from_variables.get(key).map(|path| self.path(path));
        let files = [
            Some(self.system.join("npmrc")),
            chosen("globalconfig").or(prefix.map(|prefix| prefix.join("etc/npmrc"))),
            chosen("userconfig").or(Some(self.home.join(".npmrc"))),
        ];
        let mut values = BTreeMap::new();
        for text in files.iter().flatten().filter_map(|path| read_text(path)) {
            let pairs = text
                .lines()
                .map(str::trim)
                .filter(|line| !line.starts_with([';', '#']))
                .filter_map(|line| line.split_once('='));
            values.extend(pairs.map(|(key, value)| {
                (self.expand(key.trim()), self.expand(value.trim().trim_matches(['"', '\''])))
            }));
        }
        values.extend(from_variables);
        values.retain(|_, value| !value.is_empty() && !value.contains('\n'));

        let registries: Vec<_> = values
            .iter()
            .filter(|(key, _)| is_registry(key))
            .filter_map(|(_, url)| Url::parse(url).ok())
            .collect();
        let secrets = values
            .iter()
            .filter(|(key, _)| is_credential(key) && !key.ends_with("username"))
            .map(|(_, value)| value.clone());
        let access = Access {
            credentials: secrets.chain(registries.iter().filter_map(credentials_in)).collect(),
            registries,
            ca_files: values.get("cafile").map(|path| self.path(path)).into_iter().collect(),
            proxy: values
                .get("https-proxy")
                .or(values.get("proxy"))
                .filter(|proxy| proxy.contains("://"))
                .cloned(),
        };
        NpmSettings { values, access }
    }

    /// npm replaces `${NAME}` and `${NAME?}`.
    fn expand(&self, text: &str) -> String {
        let mut parts = text.split("${");
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |done, part| match part.split_once('}') {
            Some((name, rest)) => {
                done + self.variable(name.trim_end_matches('?')).unwrap_or_default() + rest
            }
            None => done + "${" + part,
        })
    }
}

fn is_registry(key: &str) -> bool {
    key == "registry" || key.starts_with('@') && key.ends_with(":registry")
}

fn is_credential(key: &str) -> bool {
    key.rsplit_once(':')
        .is_some_and(|(place, name)| place.starts_with("//") && CREDENTIAL_KEYS.contains(&name))
}

impl NpmSettings {
    pub fn npmrc(&self, with_credentials: bool) -> String {
        let lines = self.values.iter().filter_map(|(key, value)| {
            let value = match Url::parse(value) {
                Ok(url) if is_registry(key) && !with_credentials => {
                    without_credentials(&url).into()
                }
                _ if is_registry(key) || is_credential(key) && with_credentials => value.clone(),
                _ if matches!(key.as_str(), "strict-ssl" | "before" | "min-release-age") => {
                    value.clone()
                }
                _ => return None,
            };
            Some(format!("{key}={}\n", serde_json::Value::from(value)))
        });
        lines.collect()
    }

    /// `None` leaves it to npm.
    pub fn registry(&self) -> Option<Url> {
        self.values.get("registry")?.parse().ok()
    }

    pub fn source(&self) -> String {
        let host = self.registry().and_then(|url| Some(url.host_str()?.to_owned()));
        host.map_or("the npm registry".into(), |host| format!("the npm registry at {host}"))
    }
}

#[cfg(test)]
mod tests {
    use crate::registry::host_with;

    #[test]
    fn only_registries_and_their_credentials_are_taken_from_npmrc() {
        let npmrc = "\u{feff}; ours\r\nregistry = \"https://old.example/\"\r\n@team:registry=https://ann:pw@t.example/\r\n\
                     //t.example/:_authToken=${TOKEN}\r\nignore-scripts=false\r\nhttps-proxy=http://p.example:3128\r\n";
        let variables = [("TOKEN", "t0ken"), ("NPM_CONFIG_REGISTRY", "https://m.example/")];
        let (host, _folder) = host_with(&variables, &[("home/.npmrc", npmrc)]);
        let settings = host.npm_settings(None);
        assert_eq!(
            settings.npmrc(true),
            "//t.example/:_authToken=\"t0ken\"\n@team:registry=\"https://ann:pw@t.example/\"\nregistry=\"https://m.example/\"\n"
        );
        assert_eq!(
            settings.npmrc(false),
            "@team:registry=\"https://t.example/\"\nregistry=\"https://m.example/\"\n"
        );
        assert_eq!(settings.access.credentials, ["t0ken", "pw"]);
        assert_eq!(settings.access.proxy.as_deref(), Some("http://p.example:3128"));
    }
}
