//! Starts `bwrap` for one plan, and does from outside what it cannot.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::fs::{CWD, FileType};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mount::{MountFlags, MoveMountFlags, mount, move_mount};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit, getrlimit, pidfd_open, setrlimit};
use rustix::thread::{UnshareFlags, move_into_link_name_space};

use super::INIT_ARGUMENT;
use super::arguments::{Arguments, Source};
use crate::error::{JailError, NAMESPACES_STEP, Step};
use crate::identity::{self, NOBODY};
use crate::plan::{Entry, JailPlan};
use crate::{channel, network, root, sys};

/// Its stdin is the stream to the host, which it hands on. It returns when the sandbox has ended.
pub fn run_launcher() -> io::Result<()> {
    let host = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let message = channel::receive(&host)?;
    let started = start(&message.decode()?);
    let pidfd: Vec<_> = started.iter().map(|(_, _, pidfd)| pidfd.as_fd()).collect();
    channel::send(&host, &started.as_ref().map(|(_, pid, _)| pid.as_raw_pid()), &pidfd)?;
    drop((host, message));
    started.map_or(Ok(()), |(mut bwrap, ..)| bwrap.wait().map(drop))
}

fn start(plan: &JailPlan<'_>) -> Result<(Child, Pid, OwnedFd), JailError> {
    const STEP: &str = "start bubblewrap";
    // Each of the skill's files takes a descriptor.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).step(STEP)?;
    let program = File::open("/proc/self/exe").step(STEP)?;
    let arguments = Arguments::of(plan, sources(plan)?).step(STEP)?;
    let (info, their_info) = io::pipe().step(STEP)?;
    for passed in [program.as_fd(), their_info.as_fd()] {
        fcntl_setfd(passed, FdFlags::empty()).step(STEP)?;
    }
    let mut bwrap = Command::new(std::env::args_os().nth(2).unwrap_or_default())
        .args(&arguments.words)
        .args(["--info-fd", &their_info.as_raw_fd().to_string()])
        .args([&format!("/proc/self/fd/{}", program.as_raw_fd()), INIT_ARGUMENT])
        .args(plan.writable())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .step(STEP)?;
    drop((arguments, their_info));

    if bwrap.stdout.take().is_none_or(|mut sign| sign.read_exact(&mut [0]).is_err()) {
        let said = bwrap.wait_with_output().step(STEP)?.stderr;
        return Err(io::Error::other(String::from_utf8_lossy(&said).trim())).step(STEP);
    }
    let pid = BufReader::new(info).lines().map_while(Result::ok).find_map(|line| {
        Pid::from_raw(line.split_once("\"child-pid\":")?.1.trim_matches([' ', ',']).parse().ok()?)
    });
    let pid = pid.ok_or(io::ErrorKind::InvalidData).step("watch the sandbox")?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty()).step("watch the sandbox")?;
    // A sandbox that needs a network says so if this was not allowed.
    let _ = configure_network(pid, plan);
    Ok((bwrap, pid, pidfd))
}

/// Root hands `bwrap` to another user, who may not be able to reach the sources by their own paths.
fn sources(plan: &JailPlan<'_>) -> Result<Vec<Source>, JailError> {
    const STAGING: &str = "/sys";
    if !rustix::process::geteuid().is_root() {
        let sources = plan.entries.iter().filter_map(|(path, entry)| match entry {
            Entry::Host { source, .. } => Some(match root::open_below_writable(plan, source) {
                Some(open) => open.map(Source::Open).step(format!("open {}", source.display())),
                None => Ok(Source::Path(source.clone())),
            }),
            Entry::Device => Some(Ok(Source::Path(path.clone()))),
            _ => None,
        });
        return sources.collect();
    }
    sys::unshare(UnshareFlags::NEWNS).step(NAMESPACES_STEP)?;
    let trees = root::open_sources(plan, Vec::new())?;
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    mount("tmpfs", STAGING, "tmpfs", MountFlags::empty(), c"mode=755")
        .step("gather the sources")?;
    let place = |(number, tree): (usize, OwnedFd)| -> io::Result<Source> {
        let path = PathBuf::from(format!("{STAGING}/{number}"));
        if FileType::from_raw_mode(rustix::fs::fstat(&tree)?.st_mode).is_dir() {
            fs::create_dir(&path)?;
        } else {
            root::create_file(&path, 0o644)?;
        }
        move_mount(&tree, "", CWD, &path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        Ok(Source::Path(path))
    };
    let paths = trees.into_iter().enumerate().map(place).collect::<io::Result<_>>();
    identity::become_user(NOBODY)?;
    paths.step("gather the sources")
}

/// The owner of a user namespace has every capability in it, even where its processes have none.
fn configure_network(jail: Pid, plan: &JailPlan<'_>) -> io::Result<()> {
    let namespace = File::open(format!("/proc/{}/ns/net", jail.as_raw_pid()))?;
    move_into_link_name_space(sys::owner_of(namespace.as_fd())?.as_fd(), None)?;
    move_into_link_name_space(namespace.as_fd(), None)?;
    network::allow_low_ports();
    plan.addresses.iter().try_for_each(|&address| network::add_address(address))
}
