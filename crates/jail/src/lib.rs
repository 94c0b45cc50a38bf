//! Confines a process by a [`JailPlan`]. This crate holds all of skillpen's `unsafe`, in `sys`.
//!
//! Each sandbox starts as a [`Jail`]: a child in fresh namespaces that builds its root, gives up
//! its privileges, and only then becomes the [`Entrypoint`]. `confine.rs` lists the steps in order.
#![cfg(target_os = "linux")]

pub mod bubblewrap;
pub mod channel;
mod confine;
mod error;
mod identity;
mod jail;
mod landlock;
mod launcher;
mod network;
mod oom;
mod plan;
mod root;
mod seccomp;
mod spawn;
#[allow(unsafe_code)]
mod sys;
mod view;
pub mod vm;

pub use confine::confine_in_place;
pub use error::{JailError, NAMESPACES_STEP, SHOW_STEP, USER_STEP};
pub use jail::{Confined, Jail};

pub use launcher::{Launcher, serve_on_stdin};
pub use network::lower_all_but_loopback;
pub use oom::OomScore;
pub use plan::{Bounds, Entry, JailPlan, NAMESPACES, Report, UpperEntry, namespace_ids};
pub use seccomp::{Rename, Renames};
pub use spawn::{Entrypoint, Init};
pub use sys::{
    on_new_terminal, reaped_usage, release_free_memory, reset_signals, return_large_blocks_at_once,
    seal_descriptors,
};
pub use view::{VIEW_STEP, ViewHandle};
