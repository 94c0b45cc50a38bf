//! Makes the most of being root on a virtual machine that holds one sandbox and nothing else.

use std::ffi::CString;
use std::fs;

use rustix::mount::{MountFlags, mount};
use rustix::thread::UnshareFlags;

use crate::error::{JailError, Step};
use crate::identity::{self, SANDBOX_ID};
use crate::{network, sys};

/// Gives the sandbox's user an empty folder of `bytes` at each path, and the guest the lookups.
pub fn prepare_folders(scratch: &[&str], bytes: u64) -> Result<(), JailError> {
    let options = format!("mode=755,uid={SANDBOX_ID},gid={SANDBOX_ID},size={bytes}");
    let options = CString::new(options).step("make the scratch folders")?;
    for &folder in scratch {
        fs::create_dir_all(folder).step(format_args!("make {folder}"))?;
        // A provider may keep mounts from root. The watchdog then holds the size.
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        if mount("tmpfs", folder, "tmpfs", flags, options.as_c_str()).is_err() {
            std::os::unix::fs::chown(folder, Some(SANDBOX_ID), Some(SANDBOX_ID))
                .step(format_args!("hand over {folder}"))?;
        }
    }
    // Without it, only clients that follow the proxy variables find their way out.
    let _ = fs::write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
    Ok(())
}

/// Leaves the machine's network if it may, which puts the provider's agent out of reach, and then root.
pub fn drop_root() -> Result<(), JailError> {
    match sys::unshare(UnshareFlags::NEWNET) {
        Ok(()) => network::raise_loopback()?,
        Err(_) => network::allow_low_ports(),
    }
    identity::become_user(SANDBOX_ID)
}
