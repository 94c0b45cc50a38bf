//! What a caller over REST or MCP asks to have run.

use std::ffi::OsString;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use skillpen_catalogue::SentFiles;
use skillpen_policy::{Error, Limits};
use skillpen_runner::ResolvedSkill;
use skillpen_skill::{PackagePath, format_size};
use utoipa::ToSchema;

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecutionRequest {
    /// The skill's name or id.
    pub skill: Option<String>,
    /// The script's path in the skill, such as scripts/plot.py.
    pub script: String,
    /// A digest or a number. Without it, the published revision runs, else the latest.
    #[serde(default, deserialize_with = "skillpen_catalogue::deserialize_revision")]
    pub revision: Option<String>,
    /// One word each. No shell reads them.
    #[schema(value_type = Option<Vec<String>>)]
    pub args: Option<Vec<Box<RawValue>>>,
    /// Text for the script's stdin.
    pub stdin: Option<String>,
    /// A JSON value for the script's stdin.
    #[schema(value_type = Option<Value>)]
    pub input: Option<Box<RawValue>>,
    /// Files to put in the working directory first.
    #[schema(inline)]
    pub files: Option<SentFiles>,
    /// A name for a separate workspace, which is made on first use and is yours alone.
    pub session: Option<String>,
    pub timeout_seconds: Option<f64>,
    /// `false` answers at once.
    pub wait: Option<bool>,
    /// With `attestation`, in place of `skill`.
    pub package: Option<SentPackage>,
    pub attestation: Option<String>,
    /// Nothing in `args` is taken for a path in the skill.
    #[serde(skip)]
    pub are_args_literal: bool,
    /// `args` is one shell command, which takes the place of the script.
    #[serde(skip)]
    pub is_shell: bool,
    /// A project on this machine that the script works in, as it would under `skillpen run`.
    #[serde(skip)]
    pub project: Option<crate::HostFiles>,
}

/// A skill's files, or a zip of it in base64.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(
    untagged,
    expecting = "write a package as {\"files\": [{path, content, encoding?}]}, or as a zip in base64"
)]
pub enum SentPackage {
    Files { files: SentFiles },
    Bare(SentFiles),
    Zip(String),
}

impl ExecutionRequest {
    pub(super) fn take_stdin(&mut self, limits: &Limits) -> Result<Bytes, Error> {
        let stdin = match (self.stdin.take().filter(|text| !text.is_empty()), self.input.take()) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid(
                    "`stdin` and `input` both go to the script's stdin",
                    "Send one of them.",
                ));
            }
            (text, json) => text.or(json.map(|json| json.get().to_owned())).unwrap_or_default(),
        };
        if stdin.len() > limits.stdin_bytes {
            return Err(Error::past_limit(
                format!("stdin is past the limit of {}", format_size(limits.stdin_bytes as u64)),
                "stdin",
            ));
        }
        Ok(stdin.into())
    }

    /// Numbers and booleans pass as they were written.
    pub(super) fn words(&self) -> Result<Vec<OsString>, Error> {
        let words =
            self.args.iter().flatten().map(|raw| match serde_json::from_str::<String>(raw.get()) {
                Ok(text) if !text.contains('\0') => Ok(text.into()),
                Err(_) if !raw.get().starts_with(['"', '[', '{', 'n']) => Ok(raw.get().into()),
                _ => Err(Error::invalid(
                    "each of `args` must be a text without a NUL character",
                    "Send a list such as [\"--size\", \"3\"]; send other data as `input`.",
                )),
            });
        words.collect()
    }
}

/// A path that only the skill has is found there.
pub(crate) fn argument(
    skill: &ResolvedSkill,
    text: &str,
    is_in_workspace: impl Fn(&str) -> bool,
) -> OsString {
    let (package, folder) = (skill.package(), skill.folder());
    let (option, value) =
        text.split_at(text.find('=').filter(|_| text.starts_with('-')).map_or(0, |at| at + 1));
    let in_skill = || {
        let path = PackagePath::normalize(value)
            .filter(|path| !value.starts_with('/') && !is_in_workspace(path.as_str()))?;
        let is_folder = value.contains('/') && package.files_below(path.as_str()).next().is_some();
        (is_folder || package.files.contains_key(&path)).then(|| path.to_string())
    };
    match package
        .after_own_folder(value)
        .filter(|_| !is_in_workspace(value))
        .map(str::to_owned)
        .or_else(in_skill)
    {
        Some(path) => format!("{option}{folder}/{path}").into(),
        None => package.expand_placeholders(text, &folder).into(),
    }
}
