//! The user's home folder and variables, which say where the agents keep their files.

use std::collections::HashMap;
use std::path::PathBuf;

use skillpen_policy::Error;

pub struct Host {
    pub(crate) home: PathBuf,
    pub(crate) variables: HashMap<String, String>,
}

impl Host {
    pub fn current() -> Result<Self, Error> {
        let home = std::env::home_dir()
            .ok_or_else(|| Error::invalid("there is no home folder", "Set HOME."))?;
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Ok(Self { home, variables: variables.collect() })
    }

    pub(crate) fn folder_in(&self, variable: &str) -> Option<PathBuf> {
        self.variables.get(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    pub(crate) fn has_program(&self, name: &str) -> bool {
        self.on_path(name).any(|file| file.is_file())
    }

    /// Each place where a program of this name is looked for.
    pub(crate) fn on_path(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let path = self.variables.get("PATH").map_or("", String::as_str);
        std::env::split_paths(path).map(move |folder| folder.join(name))
    }

    pub(crate) fn expand(&self, path: &str) -> PathBuf {
        match path.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                self.home.join(rest.trim_start_matches('/'))
            }
            _ => path.into(),
        }
    }
}
