//! A second lock on the file system, behind the mounts: only the jail's own root can be opened,
//! even through a descriptor or a `/proc` link that leads elsewhere.

use std::error::Error;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus, Scope,
};

const NEWEST: ABI = ABI::V9;

/// Tells whether Landlock is now in force. It is not on a kernel that lacks it.
pub(crate) fn restrict(writable: &[PathBuf]) -> Result<bool, Box<dyn Error + Send + Sync>> {
    // The first version, before Linux 5.19, breaks every rename from one folder to another.
    let second_version = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = second_version.handle_access(AccessFs::from_all(ABI::V2)) else {
        return Ok(false);
    };
    let write_in_place = AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let mut ruleset = ruleset
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::from_read(NEWEST)))?
        .add_rule(PathBeneath::new(PathFd::new("/dev")?, write_in_place))?;
    for folder in writable {
        ruleset =
            ruleset.add_rule(PathBeneath::new(PathFd::new(folder)?, AccessFs::from_all(NEWEST)))?;
    }
    Ok(ruleset.restrict_self()?.ruleset != RulesetStatus::NotEnforced)
}
