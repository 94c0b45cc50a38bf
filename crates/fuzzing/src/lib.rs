//! The bodies of the targets in `fuzz/`. They lie in the workspace so that it lints and tests them.
//!
//! Each module's `check` panics where an input breaks a promise, and says whether the input got all
//! the way through.

mod cases;
pub mod guest_frames;
pub mod guest_tar;
pub mod header;
pub mod mcp_relay;
pub mod mcp_remote;
mod runtime;
pub mod zip;

use std::path::{Component, Path};

/// Parts an input into steps. Unlike a length, it survives the fuzzer's insertions.
const SEPARATOR: &[u8] = b"\n~~";

fn steps(mut input: &[u8]) -> Vec<&[u8]> {
    let mut steps = Vec::new();
    while let Some(at) = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        steps.push(&input[..at]);
        input = &input[at + SEPARATOR.len()..];
    }
    steps.push(input);
    steps
}

#[track_caller]
fn assert_leads_down(path: &str) {
    let down = Path::new(path).components().filter(|part| matches!(part, Component::Normal(_)));
    assert!(down.count() == path.split('/').count() && !path.contains('\0'), "{path:?}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_keeps_the_promises_and_some_get_through() {
        let passes = |name: &str, seeds: Vec<Vec<u8>>, check: fn(&[u8]) -> bool| {
            let through = seeds.iter().filter(|seed| check(seed)).count();
            println!("{name}: {through} of {} seeds got through", seeds.len());
            assert!(through > 0 && !check(b""), "{name}");
        };
        passes("zip", zip::seeds(), zip::check);
        passes("header", header::seeds(), header::check);
        passes("guest_frames", guest_frames::seeds(), guest_frames::check);
        passes("guest_tar", guest_tar::seeds(), guest_tar::check);
        passes("mcp_relay", mcp_relay::seeds(), mcp_relay::check);
        passes("mcp_remote", mcp_remote::seeds(), mcp_remote::check);
    }
}
