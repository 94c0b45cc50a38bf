//! The source that `add` and `check` are given.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use clap::Args;
use skillpen_catalogue::{HostSource, RemoteSource, Upload};
use skillpen_egress::NetworkPolicy;
use skillpen_policy::{Error, ErrorKind};

use crate::output;

#[derive(Args)]
pub struct SourceArguments {
    /// A folder, a zip, a skills-lock.json, a URL, OWNER/REPO on GitHub, or - for a SKILL.md on stdin
    pub source: PathBuf,
    /// The repository's branch, tag or commit
    #[arg(long = "ref", value_name = "REF")]
    reference: Option<String>,
    /// The folder in the source to take skills from
    #[arg(long, value_name = "FOLDER")]
    path: Option<String>,
    /// Take only the skill or the plugin of this name
    #[arg(long, value_name = "NAME")]
    skill: Option<String>,
    /// A stored secret that a private source takes as the password or token
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// The user name that goes with the secret, for a host that needs one
    #[arg(long, value_name = "NAME", requires = "secret")]
    user: Option<String>,
    /// Private hosts to which the source's submodules and entries may lead
    #[arg(long, value_name = "HOSTS")]
    network: Option<NetworkPolicy>,
}

impl SourceArguments {
    /// Whether it is a folder, a zip or a skill's name, with no flag that picks from it.
    pub fn is_read_in_place(&self) -> bool {
        let has_flags = self.reference.is_some()
            || self.path.is_some()
            || self.skill.is_some()
            || self.network.is_some();
        !(has_flags || self.is_remote() || self.is_stdin() || HostSource::is_list(&self.source))
    }

    pub fn upload(&self, most_bytes: u64) -> Result<Upload, Error> {
        let (source, text) = (&self.source, self.source.to_string_lossy());
        let (skill, network) = (self.skill.clone(), self.network.clone());
        if self.is_stdin() {
            if io::stdin().is_terminal() {
                output::say("paste the SKILL.md, then press Ctrl-D");
            }
            let mut bytes = Vec::new();
            io::stdin().take(most_bytes + 1).read_to_end(&mut bytes).map_err(Error::internal)?;
            return Ok(Upload::Markdown(bytes.into()));
        }
        let url = match source.canonicalize() {
            Ok(folder) if self.reference.is_some() => format!("file://{}", folder.display()),
            Ok(_) => {
                let path = self.path.as_ref().map_or(source.clone(), |below| source.join(below));
                return Ok(Upload::Host(HostSource { path, skill, network }));
            }
            Err(_) if self.is_remote() => text.into_owned(),
            Err(error) => {
                return Err(Error::new(
                    ErrorKind::SkillNotFound,
                    format!("{text}: {error}"),
                    "Give a folder, a zip, a URL, or - for a SKILL.md on stdin.",
                ));
            }
        };
        let (reference, path) = (self.reference.clone(), self.path.clone());
        let (secret, user) = (self.secret.clone(), self.user.clone());
        Ok(Upload::Remote(RemoteSource { url, reference, path, secret, user, skill, network }))
    }

    fn is_stdin(&self) -> bool {
        self.source.as_os_str() == "-"
    }

    fn is_remote(&self) -> bool {
        // `skills/pdff` beside a folder called `skills` is a slip, and no repository.
        let is_on_this_machine =
            self.source.exists() || self.source.parent().is_some_and(|folder| folder.is_dir());
        !is_on_this_machine && RemoteSource::is_meant_by(&self.source.to_string_lossy())
    }
}
