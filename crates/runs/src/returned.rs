//! Takes a file that a script wrote into the store, without the secrets that the script was granted.

use std::io::{self, Write};

use skillpen_egress::{Mask, MaskedFile};
use skillpen_policy::{Policy, Priority};
use skillpen_sandbox::{Sandbox, SandboxError};
use skillpen_store::BlobWriter;

const PIECE: u64 = 2 << 20;
/// A copy has a time limit, so it must get some of a busy processor.
const COPY_PRIORITY: Priority = Priority::Low;

/// Returns the writer, and whether a secret was masked. A large file is written piece by piece, apart from
/// the threads that serve everyone.
pub(crate) async fn copy_masked(
    sandbox: &dyn Sandbox,
    (path, size): (&str, u64),
    mask: &Mask,
    into: BlobWriter,
    (policy, owner): (&Policy, &str),
) -> Result<(BlobWriter, bool), SandboxError> {
    let (mut masked, mut start) = (MaskedFile::new(into, mask), 0);
    while size - start > PIECE {
        let mut piece = Vec::with_capacity(PIECE as usize);
        sandbox.read_file(path.as_ref(), start..start + PIECE, &mut piece).await?;
        let write = move || masked.write_all(&piece).and_then(|()| masked.flush()).map(|()| masked);
        masked =
            policy.quotas.in_bulk_at(COPY_PRIORITY, owner, write).await.map_err(host_error)??;
        start += PIECE;
    }
    sandbox.read_file(path.as_ref(), start..size, &mut masked).await?;
    Ok(masked.finish()?)
}

pub(crate) fn masked_notice(path: &str) -> String {
    format!("{path} held a granted secret, which is replaced by stars in the stored file")
}

pub(crate) fn secret_name_notice(path: &str, mask: &Mask) -> String {
    format!("{} was not stored: its name or its target holds a granted secret", mask.text(path))
}

pub(crate) fn host_error(error: impl std::error::Error + Send + Sync + 'static) -> SandboxError {
    SandboxError::Host(io::Error::other(error))
}
