//! A process's standard streams, which are terminals of the sandbox's own where the user's are.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, Winsize, tcgetattr, tcsetattr,
    tcsetwinsize,
};
use skillpen_sandbox::{InputMode, Screen, Window};

/// The guest's end of an input, and the process's. Nobody reads what a terminal here echoes,
/// since the user's own does that.
pub(super) fn input(is_terminal: bool) -> io::Result<(OwnedFd, OwnedFd)> {
    match is_terminal {
        true => open(OFlags::RDONLY),
        false => io::pipe().map(|(theirs, ours)| (ours.into(), theirs.into())),
    }
}

/// The guest's end of an output, and the process's.
pub(super) fn output(screen: Option<Screen>) -> io::Result<(OwnedFd, OwnedFd)> {
    let Some(screen) = screen else {
        return io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()));
    };
    // A program that reads from its output, as pagers do, fails instead of waiting for ever.
    let (ours, theirs) = open(OFlags::WRONLY)?;
    // The user's own terminal ends the lines.
    let mut settings = tcgetattr(&theirs)?;
    settings.output_modes -= OutputModes::OPOST;
    tcsetattr(&theirs, OptionalActions::Now, &settings)?;
    set_window(&ours, screen.window)?;
    Ok((ours, theirs))
}

pub(super) fn input_mode(terminal: &OwnedFd) -> io::Result<InputMode> {
    let settings = tcgetattr(terminal)?;
    Ok(InputMode {
        hides_typing: !settings.local_modes.contains(LocalModes::ECHO),
        takes_single_keys: !settings.local_modes.contains(LocalModes::ICANON),
        keeps_returns: !settings.input_modes.contains(InputModes::ICRNL),
    })
}

pub(super) fn set_window(terminal: &OwnedFd, Window { cols, rows }: Window) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: cols, ws_xpixel: 0, ws_ypixel: 0 })?)
}

fn open(access: OFlags) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::NOCTTY | OFlags::CLOEXEC;
    let ours = rustix::fs::open("/dev/ptmx", flags | OFlags::RDWR, Mode::empty())?;
    rustix::pty::unlockpt(&ours)?;
    let name = rustix::pty::ptsname(&ours, Vec::new())?;
    Ok((ours, rustix::fs::open(name, flags | access, Mode::empty())?))
}
