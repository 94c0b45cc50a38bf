//! The forms in which a caller sends skills. Each becomes a zip, so that one reader holds all of
//! them to the same limits.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use skillpen_egress::NetworkPolicy;
use skillpen_policy::{Error, ErrorKind, Policy};
use skillpen_skill::{PackagePath, Refusal, Source};
use tempfile::TempDir;
use utoipa::ToSchema;
use zip::write::SimpleFileOptions;

use crate::RemoteSource;
use crate::gaps::Gap;

pub enum Upload {
    Host(HostSource),
    Zip(Bytes),
    Markdown(Bytes),
    Files(Vec<SentFile>),
    Remote(RemoteSource),
}

/// A folder, a zip or a list on this machine. Only the command line may name one.
pub struct HostSource {
    pub path: PathBuf,
    /// The name of the one skill or plugin to take.
    pub skill: Option<String>,
    /// Private hosts to which its entries may lead.
    pub network: Option<NetworkPolicy>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SentFile {
    pub path: String,
    pub content: String,
    /// `utf8`, the default, or `base64`.
    pub encoding: Option<String>,
}

/// A list of files, or their texts by path.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "write files as a list of {path, content, encoding?}")]
pub enum SentFiles {
    List(#[schema(inline)] Vec<SentFile>),
    Texts(BTreeMap<String, String>),
}

/// A source on the disk, with the folder that holds it if that is ours.
#[derive(Clone)]
pub struct LocalSource {
    pub path: PathBuf,
    /// Only the skills in this folder of it are meant.
    pub below: String,
    pub scratch: Option<Arc<TempDir>>,
    /// What could not be fetched with it.
    pub gaps: Vec<Gap>,
    /// The submodules and the files in LFS that were.
    pub filled: Vec<String>,
}

impl HostSource {
    pub fn is_list(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "json") && path.is_file()
    }
}

impl Default for SentFiles {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl SentFiles {
    pub fn into_list(self) -> Vec<SentFile> {
        match self {
            Self::List(files) => files,
            Self::Texts(texts) => texts
                .into_iter()
                .map(|(path, content)| SentFile { path, content, encoding: None })
                .collect(),
        }
    }
}

impl SentFile {
    pub fn decode(self) -> Result<(String, Bytes), Error> {
        const BASE64: GeneralPurpose = GeneralPurpose::new(
            &base64::alphabet::STANDARD,
            GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
        );
        let Self { path, mut content, encoding } = self;
        let bytes = match encoding.as_deref().map(str::to_ascii_lowercase).as_deref() {
            None | Some("utf8" | "utf-8") => content.into_bytes(),
            Some("base64") => {
                content.retain(|character| !character.is_ascii_whitespace());
                BASE64.decode(content).map_err(|error| {
                    let hint = "Encode it with the standard alphabet.";
                    Error::caused(ErrorKind::InvalidRequest, error, hint)
                        .context(format!("the content of `{path}` is not base64"))
                })?
            }
            Some(other) => {
                return Err(Error::invalid(
                    format!("`{other}` is not an encoding of files"),
                    "Write utf8 or base64.",
                ));
            }
        };
        Ok((path, bytes.into()))
    }
}

impl LocalSource {
    /// A path that this machine's user gave.
    pub fn own(path: PathBuf) -> Self {
        Self { path, below: String::new(), scratch: None, gaps: Vec::new(), filled: Vec::new() }
    }

    /// `name` serves a skill that declares none.
    pub fn zip(name: &str, content: &[u8]) -> Result<Self, Error> {
        let scratch = TempDir::new().map_err(Error::internal)?;
        let path = scratch.path().join(format!("{}.zip", name.replace(['/', '\0'], "-")));
        std::fs::write(&path, content).map_err(Error::internal)?;
        Ok(Self { scratch: Some(Arc::new(scratch)), ..Self::own(path) })
    }

    pub fn files(
        files: impl IntoIterator<Item = Result<(String, Bytes), Error>>,
    ) -> Result<Self, Error> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let stored =
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        for file in files {
            let (given, content) = file?;
            let unusable = |why: &str| {
                Error::new(
                    ErrorKind::InvalidPackage,
                    format!("the path `{given}` {why}"),
                    "Give each file once, by its path in the skill, as in scripts/run.py.",
                )
            };
            let path = PackagePath::normalize(&given)
                .filter(|_| !given.starts_with('/'))
                .ok_or_else(|| unusable("does not lie in the skill"))?;
            zip.start_file(path.as_str(), stored)
                .map_err(|_| unusable("is given twice, or is too long"))?;
            zip.write_all(&content).map_err(Error::internal)?;
        }
        Self::zip("skill", zip.finish().map_err(Error::internal)?.get_ref())
    }

    pub fn open(&self, policy: &Policy) -> Result<Source, Refusal> {
        match self.scratch {
            Some(_) => Source::open(&self.path, policy.limits().package),
            None => policy.open_own_source(&self.path),
        }
    }
}
