//! An admin's block on a revision, which ends its runs too.

use std::time::Duration;

use crate::{Error, ErrorKind, Policy};

/// How soon a block that another process stored is noticed.
const BLOCK_POLL: Duration = Duration::from_millis(250);

impl Policy {
    /// `None` lifts the block.
    pub async fn set_block(&self, digest: &str, reason: Option<&str>) -> Result<(), Error> {
        self.store().await?.set_block(digest, reason).await?;
        self.blocks.notify_waiters();
        Ok(())
    }

    pub async fn check_not_blocked(&self, name: &str, digest: &str) -> Result<(), Error> {
        let reason = self.store().await?.block(digest).await?;
        reason.map_or(Ok(()), |reason| Err(blocked(name, &reason)))
    }

    pub async fn until_blocked(&self, name: &str, digest: &str) -> Error {
        loop {
            let _ = tokio::time::timeout(BLOCK_POLL, self.blocks.notified()).await;
            if let Err(error) = self.check_not_blocked(name, digest).await
                && error.kind == ErrorKind::SkillBlocked
            {
                return error;
            }
        }
    }
}

pub fn blocked(name: &str, reason: &str) -> Error {
    Error::new(
        ErrorKind::SkillBlocked,
        format!("an admin has blocked this revision of `{name}`: {reason}"),
        "Use another revision, or ask an admin.",
    )
}
