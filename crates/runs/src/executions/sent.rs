//! The workspace of a served run outside any session: the files that came with the request go in,
//! and what the script wrote is kept with its result.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use skillpen_catalogue::SentFiles;
use skillpen_policy::{Error, Limits};
use skillpen_runner::{Ended, FileChange, FileReport, Returned, TRANSFER_TIMEOUT, Workspace};
use skillpen_sandbox::{
    Baseline, Change, FileAttributes, Kind, ReturnLimits, Sandbox, SandboxError, WorkPath,
    give_file,
};
use skillpen_skill::format_size;
use skillpen_store::Blobs;

use crate::work_path;

pub(super) struct SentWorkspace {
    files: BTreeMap<WorkPath, Bytes>,
    baseline: Baseline,
    blobs: Blobs,
    returns: ReturnLimits,
}

pub(crate) fn decode_files(
    files: SentFiles,
    limits: &Limits,
) -> Result<BTreeMap<WorkPath, Bytes>, Error> {
    let (files, mut decoded, mut bytes) = (files.into_list(), BTreeMap::new(), 0);
    if files.len() > limits.files {
        return Err(Error::past_limit(
            format!("{} files are past the limit of {}", files.len(), limits.files),
            "files",
        ));
    }
    for file in files {
        let (path, content) = file.decode()?;
        bytes += content.len() as u64;
        if bytes > limits.input_bytes {
            return Err(Error::past_limit(
                format!("the files are past the limit of {}", format_size(limits.input_bytes)),
                "input_size",
            ));
        }
        if decoded.insert(work_path(&path)?, content).is_some() {
            return Err(Error::invalid(
                format!("the file `{path}` is given twice"),
                "Send each once.",
            ));
        }
    }
    match decoded
        .keys()
        .flat_map(|path| path.ancestors().skip(1))
        .find(|folder| decoded.contains_key(folder))
    {
        Some(path) => Err(Error::invalid(
            format!("`{path}` is given both as a file and as a folder"),
            "Rename one.",
        )),
        None => Ok(decoded),
    }
}

impl SentWorkspace {
    pub fn new(files: BTreeMap<WorkPath, Bytes>, blobs: Blobs, limits: &Limits) -> Self {
        let returns = ReturnLimits { entries: limits.files, bytes: limits.sandbox.scratch_bytes };
        Self { files, baseline: Baseline::default(), blobs, returns }
    }

    async fn keep(
        &self,
        sandbox: &dyn Sandbox,
        returned: &mut Returned,
    ) -> Result<(), SandboxError> {
        let found = self.baseline.changes(sandbox, self.returns).await?;
        returned.notices.extend(
            found
                .skipped
                .iter()
                .take(20)
                .map(|skipped| format!("{} was not kept: {}", skipped.path, skipped.reason)),
        );
        if found.incomplete {
            returned.lose(format!(
                "the script made more than {} files, so not all were kept (limits.files)",
                self.returns.entries
            ));
        }
        for (path, change) in found.changes {
            let (change, size, sha256) = match change {
                Change::Deleted(Kind::File { .. }) => (FileChange::Deleted, None, None),
                Change::File { size, created, .. } => {
                    let mut blob = self.blobs.writer().map_err(std::io::Error::other)?;
                    sandbox.read_file(path.inside().as_ref(), size, &mut blob).await?;
                    let hash = blob.finish_unsynced().map_err(std::io::Error::other)?;
                    (
                        if created { FileChange::Created } else { FileChange::Modified },
                        Some(size),
                        Some(hash),
                    )
                }
                _ => continue,
            };
            returned.files.push(FileReport::stored(path.to_string(), change, size, sha256));
        }
        Ok(())
    }
}

#[async_trait]
impl Workspace for SentWorkspace {
    async fn copy_in(&mut self, sandbox: &dyn Sandbox) -> Result<(), Error> {
        for (path, content) in std::mem::take(&mut self.files) {
            let given = give_file(sandbox, &path, FileAttributes::default(), &content[..]).await?;
            self.baseline.record(path, given);
        }
        Ok(())
    }

    async fn copy_out(&mut self, sandbox: &dyn Sandbox, _: &Ended<'_>) -> Returned {
        let mut returned = Returned::default();
        let kept = tokio::time::timeout(TRANSFER_TIMEOUT, self.keep(sandbox, &mut returned)).await;
        if let Err(error) = kept.unwrap_or(Err(SandboxError::Lost("it was too slow".into()))) {
            returned.lose(format!("the script's files were not all kept: {error}"));
        }
        returned
    }
}
