//! Where the host keeps conda-forge, if it has a mirror.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Host, read_text};

const CHANNEL: &str = "conda-forge";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condarc {
    channel_alias: Option<String>,
    custom_channels: BTreeMap<String, String>,
}

impl Host {
    /// A channel's name or URL.
    pub fn conda_channel(&self) -> String {
        let files = [
            self.home.join(".condarc"),
            self.home.join(".mambarc"),
            self.system.join("conda/.condarc"),
        ];
        let in_files =
            self.variable("CONDARC").map(Into::into).into_iter().chain(files).find_map(|path| {
                let mut condarc: Condarc = serde_saphyr::from_str(&read_text(&path)?).ok()?;
                condarc.custom_channels.remove(CHANNEL).or(condarc.channel_alias)
            });
        match self.variable("CONDA_CHANNEL_ALIAS").or(in_files.as_deref()) {
            Some(mirror) => format!("{}/{CHANNEL}", mirror.trim_end_matches('/')),
            None => CHANNEL.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::registry::host_with;

    #[test]
    fn a_mirror_in_condarc_stands_for_conda_forge() {
        let channel = |text| host_with(&[], &[("home/.condarc", text)]).0.conda_channel();
        assert_eq!(channel("channels: [defaults]\n"), "conda-forge");
        assert_eq!(
            channel("channel_alias: https://m.example/\r\n"),
            "https://m.example/conda-forge"
        );
        assert_eq!(
            channel(
                "channel_alias: https://m.example\ncustom_channels:\n  conda-forge: https://n.example/cloud\n"
            ),
            "https://n.example/cloud/conda-forge"
        );
    }
}
