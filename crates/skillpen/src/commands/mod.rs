//! One module for each command. Each returns its exit status, or a refusal.

pub mod check;
pub mod doctor;
pub mod gc;
pub mod prepare;
pub mod run;
pub mod secret;
mod stdio;
