//! Decides and carries outbound traffic, and puts secrets into it.
//!
//! A [`Policy`] says where a sandbox may connect, [`Outside`] knows how this machine gets there,
//! and an [`Egress`] joins the two for one sandbox.

mod dial;
mod egress;
mod equip;
mod error;
mod http;
mod listeners;
mod outside;
mod policy;
mod secrets;

pub use egress::Egress;
pub use equip::CA_BUNDLE;
pub use error::EgressError;
pub use listeners::PROXY;
pub use outside::Outside;
pub use policy::Policy;
pub use secrets::{Binding, Mask, MaskedWriter, Secret};
