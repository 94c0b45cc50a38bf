//! The rules of access, secrets and the audit log, with nothing above them.

mod access;
mod audit;
mod errors;
mod secrets;

use std::sync::Arc;

use skillpen_policy::{Policy, PolicySettings, Principal, Via};
use skillpen_store::Role;
use tempfile::TempDir;

fn policy() -> (Arc<Policy>, TempDir) {
    let home = TempDir::new().unwrap();
    (Policy::new(PolicySettings { home: home.path().into(), ..Default::default() }), home)
}

fn user(name: &str) -> Principal {
    Principal::new(format!("token:{name}"), Role::User, Via::Rest)
}

fn admin() -> Principal {
    Principal { role: Role::Admin, ..user("admin") }
}
