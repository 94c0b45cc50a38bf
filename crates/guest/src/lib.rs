//! The program inside a sandbox, and its client on the host. One byte stream joins them, so a
//! driver only has to set up a boundary and hand that stream over.

pub mod archive;
mod client;
mod framing;
#[cfg(target_os = "linux")]
mod inside;
mod protocol;

pub use client::{Boundary, NOT_REACHED, Peer, connect};
#[cfg(target_os = "linux")]
pub use inside::{Meter, Role, pod, serve, serve_on_stdio};
pub use protocol::{Confined, Confinement, Sample, SampleReport, SampleRequest, version};
