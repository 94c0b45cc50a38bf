//! Lets the guest answer its processes' renames. This is a help to them, and no boundary.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use libc::{AT_FDCWD, BPF_JEQ, SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF, SYS_renameat2, c_long};

use super::{NUMBER, answer, jump, load};
use crate::sys;

#[cfg(target_arch = "x86_64")]
const CALLS: [c_long; 3] = [SYS_renameat2, libc::SYS_renameat, libc::SYS_rename];
/// The second is `renameat`. There is no `rename`.
#[cfg(target_arch = "aarch64")]
const CALLS: [c_long; 2] = [SYS_renameat2, 38];

pub struct Renames(OwnedFd);

/// A call that waits for its answer.
pub struct Rename {
    id: u64,
    pub thread: u32,
    /// The old path and the new one, each as a folder's descriptor and an address in that thread.
    pub paths: [(i32, u64); 2],
    pub flags: u32,
}

impl Renames {
    /// It covers the calling thread and all that it starts, so another thread must answer.
    pub fn intercept() -> io::Result<Self> {
        let tests = CALLS.iter().enumerate();
        let tests = tests.map(|(at, call)| jump(BPF_JEQ, *call as u32, CALLS.len() - at, 0));
        let verdicts = [answer(SECCOMP_RET_ALLOW), answer(SECCOMP_RET_USER_NOTIF)];
        let program: Vec<_> = [load(NUMBER)].into_iter().chain(tests).chain(verdicts).collect();
        sys::install_listener(&program).map(Self)
    }

    pub fn receive(&self) -> io::Result<Rename> {
        let call = sys::receive_call(self.0.as_fd())?;
        let [first, second, third, fourth, flags, _] = call.data.args;
        let with_folders = [(first as i32, second), (third as i32, fourth)];
        let (paths, flags) = match CALLS.iter().position(|it| *it == c_long::from(call.data.nr)) {
            Some(0) => (with_folders, flags as u32),
            Some(1) => (with_folders, 0),
            _ => ([(AT_FDCWD, first), (AT_FDCWD, second)], 0),
        };
        Ok(Rename { id: call.id, thread: call.pid, paths, flags })
    }

    /// With `None`, the kernel carries the call out as usual.
    pub fn answer(&self, call: &Rename, outcome: Option<io::Result<()>>) {
        let (error, flags) = match outcome {
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Some(Ok(())) => (0, 0),
            Some(Err(error)) => (-error.raw_os_error().unwrap_or(libc::EXDEV), 0),
        };
        // It fails only if the caller has been killed.
        let _ = sys::answer_call(
            self.0.as_fd(),
            libc::seccomp_notif_resp { id: call.id, val: 0, error, flags },
        );
    }
}
