//! Confines a process by a [`JailPlan`]. This crate holds all of skillpen's `unsafe`, in `sys`.
//!
//! Each sandbox starts as a [`Cell`]: a child in fresh namespaces that builds its root, gives up
//! its privileges, and only then becomes the [`Occupant`]. `confine.rs` lists the steps in order.
#![cfg(target_os = "linux")]

pub mod bubblewrap;
mod cell;
mod channel;
mod confine;
mod error;
mod identity;
mod landlock;
mod launcher;
pub mod machine;
mod network;
mod plan;
mod root;
mod seccomp;
mod spawn;
#[allow(unsafe_code)]
mod sys;
mod view;

pub use cell::{Cell, Confined};
pub use confine::confine_in_place;
pub use error::JailError;

pub use launcher::{Launcher, serve_on_stdin};
pub use network::lower_all_but_loopback;
pub use plan::{Bounds, Entry, JailPlan, NAMESPACES, Report, UpperEntry, namespace_ids};
pub use seccomp::{Rename, Renames};
pub use spawn::{Init, Occupant};
pub use sys::{on_new_terminal, reaped_usage, reset_signals};
pub use view::VIEW_STEP;
