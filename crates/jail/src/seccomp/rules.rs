//! Which system calls a sandbox may make.
//!
//! Left out on purpose: mounts, `ptrace` and `process_vm_*`, `bpf`, `perf_event_open`,
//! `userfaultfd`, `io_uring`, `vmsplice`, the key rings, file handles, modules, setting clocks,
//! and `clone3`, whose flags a filter cannot read.

use libc::*;

use crate::plan::Bounds;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Allow,
    Refuse(i32),
    /// An argument's position, what it must pass, and the error if it does not.
    AllowIf(&'static [(u32, Test, i32)]),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Test {
    NoBitOf(u32),
    Not(u32),
    OneOf(&'static [i32]),
    /// Passes always, and with this value skips the tests that follow.
    AllowedIfEqual(u32),
}

/// As on an older kernel, so that libraries fall back to a call that is listed.
pub(super) const UNLISTED: Verdict = Verdict::Refuse(ENOSYS);

pub(super) fn all(bounds: &Bounds) -> impl Iterator<Item = (c_long, Verdict)> {
    let unseen = if bounds.visible_memory_only { &[] } else { UNSEEN_MEMORY };
    let allowed = ALLOWED.iter().chain(ALLOWED_HERE).chain(unseen);
    allowed.map(|&call| (call, Verdict::Allow)).chain(JUDGED.iter().copied())
}

const NEW_NAMESPACE: u32 = (CLONE_NEWUSER
    | CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWNET
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP) as u32;

const JUDGED: &[(c_long, Verdict)] = &[
    // A new user namespace would hand back capabilities, and much of the kernel with them.
    (SYS_clone, Verdict::AllowIf(&[(0, Test::NoBitOf(NEW_NAMESPACE), EPERM)])),
    (
        SYS_unshare,
        Verdict::AllowIf(&[(0, Test::NoBitOf(NEW_NAMESPACE | CLONE_NEWTIME as u32), EPERM)]),
    ),
    (SYS_setns, Verdict::Refuse(EPERM)),
    // The first two type into a terminal; the third loads line disciplines.
    (
        SYS_ioctl,
        Verdict::AllowIf(&[
            (1, Test::Not(TIOCSTI as u32), EPERM),
            (1, Test::Not(TIOCLINUX as u32), EPERM),
            (1, Test::Not(TIOCSETD as u32), EPERM),
        ]),
    ),
    // Other families either ignore network namespaces (vsock) or load seldom-used kernel code.
    // Protocol 0 is also NETLINK_ROUTE, which libc needs to list addresses.
    (
        SYS_socket,
        Verdict::AllowIf(&[
            (0, Test::OneOf(&[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK]), EAFNOSUPPORT),
            (2, Test::AllowedIfEqual(0), 0),
            (0, Test::Not(AF_NETLINK as u32), EPROTONOSUPPORT),
            (2, Test::OneOf(&[IPPROTO_TCP, IPPROTO_UDP]), EPROTONOSUPPORT),
        ]),
    ),
    (SYS_socketpair, Verdict::AllowIf(&[(0, Test::OneOf(&[AF_UNIX]), EAFNOSUPPORT)])),
];

/// These hold memory that belongs to no process and no folder. Programs fall back to `/dev/shm`.
const UNSEEN_MEMORY: &[c_long] = &[SYS_memfd_create, SYS_shmget, SYS_semget, SYS_msgget];

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Reading and writing.
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
    SYS_preadv2, SYS_pwritev2, SYS_lseek, SYS_splice, SYS_tee, SYS_copy_file_range, SYS_readahead,
    SYS_fallocate, SYS_ftruncate, SYS_truncate, SYS_fsync, SYS_fdatasync, SYS_sync_file_range,
    SYS_flock,
    // Descriptors and waiting.
    SYS_openat, SYS_openat2, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_fcntl, SYS_pipe2,
    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
    SYS_eventfd2, SYS_signalfd4, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    // Names and attributes of files.
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_getdents64, SYS_getcwd,
    SYS_chdir, SYS_fchdir, SYS_mkdirat, SYS_mknodat, SYS_unlinkat, SYS_renameat2, SYS_linkat,
    SYS_symlinkat, SYS_readlinkat, SYS_faccessat, SYS_faccessat2, SYS_fchmod, SYS_fchmodat,
    SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_umask, SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr,
    SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr,
    SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    // Memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore,
    SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier,
    SYS_get_mempolicy, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    // Processes and threads.
    SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_futex,
    SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_prctl, SYS_getpid, SYS_getppid,
    SYS_gettid, SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid, SYS_pidfd_open, SYS_prlimit64,
    SYS_getrusage, SYS_times, SYS_getpriority, SYS_setpriority, SYS_ioprio_get, SYS_ioprio_set,
    SYS_getcpu, SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_setaffinity, SYS_sched_getparam,
    SYS_sched_setparam, SYS_sched_getscheduler, SYS_sched_setscheduler, SYS_sched_getattr,
    SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_sched_rr_get_interval,
    // Users. The sandbox has only one, so nothing can be gained.
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setgroups,
    SYS_setfsuid, SYS_setfsgid, SYS_capget, SYS_capset,
    // Signals.
    SYS_kill, SYS_tkill, SYS_tgkill, SYS_pidfd_send_signal, SYS_rt_sigaction, SYS_rt_sigprocmask,
    SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
    SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_sigaltstack, SYS_restart_syscall,
    // Time and the machine.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday,
    SYS_getitimer, SYS_setitimer, SYS_timer_create, SYS_timer_settime, SYS_timer_gettime,
    SYS_timer_getoverrun, SYS_timer_delete, SYS_uname, SYS_sysinfo, SYS_getrandom,
    // Sockets that `socket` has let through.
    SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown, SYS_getsockname,
    SYS_getpeername, SYS_getsockopt, SYS_setsockopt, SYS_sendto, SYS_recvfrom, SYS_sendmsg,
    SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg,
    // System V objects that already exist.
    SYS_shmat, SYS_shmdt, SYS_shmctl, SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgsnd, SYS_msgrcv,
    SYS_msgctl,
    // A program may confine itself further.
    SYS_seccomp, SYS_landlock_create_ruleset, SYS_landlock_add_rule, SYS_landlock_restrict_self,
];

#[cfg(target_arch = "x86_64")]
pub(super) const ARCHITECTURE: u32 = 0xC000_003E;

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALLOWED_HERE: &[c_long] = &[
    // Older forms of the calls above, and thread-local storage.
    SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_access, SYS_pipe, SYS_dup2, SYS_poll, SYS_select,
    SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_signalfd, SYS_inotify_init, SYS_getdents,
    SYS_mkdir, SYS_rmdir, SYS_mknod, SYS_unlink, SYS_rename, SYS_renameat, SYS_link, SYS_symlink,
    SYS_readlink, SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat, SYS_fork,
    SYS_vfork, SYS_getpgrp, SYS_arch_prctl, SYS_alarm, SYS_pause, SYS_time, SYS_getrlimit,
    SYS_setrlimit, SYS_sendfile, SYS_fadvise64,
];

#[cfg(target_arch = "aarch64")]
pub(super) const ARCHITECTURE: u32 = 0xC000_00B7;

/// `renameat`, `sendfile`, `getrlimit`, `setrlimit` and `fadvise64`, which libc does not name on
/// every Arm target.
#[cfg(target_arch = "aarch64")]
const ALLOWED_HERE: &[c_long] = &[38, 71, 163, 164, 223];
