//! One module for each command. Each returns its exit status, or a refusal.

pub mod check;
pub mod doctor;
pub mod run;
mod stdio;
