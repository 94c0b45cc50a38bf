//! A jail's user, inside and outside.

use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Pid, Uid, getegid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::error::{JailError, Step, USER_STEP};

/// The one user and group inside a sandbox.
pub const SANDBOX_ID: u32 = 1000;
/// What that user is on the host when skillpen runs as root.
pub(crate) const NOBODY: u32 = 65534;

/// Runs in the parent, since only a parent may map an id other than the child's own.
pub(crate) fn map_ids(jail: Pid) -> Result<(), JailError> {
    let write = |file: &str, text: &str| {
        std::fs::write(format!("/proc/{}/{file}", jail.as_raw_pid()), text).step(USER_STEP)
    };
    let (uid, gid) = if geteuid().is_root() {
        (NOBODY, NOBODY)
    } else {
        write("setgroups", "deny")?;
        (geteuid().as_raw(), getegid().as_raw())
    };
    write("uid_map", &format!("{SANDBOX_ID} {uid} 1"))?;
    write("gid_map", &format!("{SANDBOX_ID} {gid} 1"))
}

pub(crate) fn become_user(id: u32) -> Result<(), JailError> {
    match thread::set_thread_groups(&[]) {
        // The kernel lets only root shed its groups. The host checks that none of root's is left.
        Ok(()) | Err(Errno::PERM) => {}
        Err(error) => return Err(error).step("leave the host's groups"),
    }
    let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
    thread::set_thread_res_gid(gid, gid, gid).step("become the sandbox's group")?;
    thread::set_thread_res_uid(uid, uid, uid).step("become the sandbox's user")?;
    // The change of user hid /proc/self. The entrypoint hides it again before it starts anything.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)
        .step("become the sandbox's user")
}

pub(crate) fn drop_privileges() -> Result<(), JailError> {
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            Ok(()) => {}
            // Past the last capability that this kernel has.
            Err(Errno::INVAL) => break,
            Err(error) => return Err(error).step("drop capabilities"),
        }
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, sets).step("drop capabilities")
}
