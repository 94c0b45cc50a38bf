//! One module for each command. Each returns its exit status, or a refusal.

pub mod add;
pub mod audit;
pub mod backup;
pub mod chat;
pub mod check;
pub mod completions;
pub mod doctor;
pub mod gc;
pub mod grant;
pub mod image;
pub mod mcp;
pub mod prepare;
pub mod revisions;
pub mod run;
pub mod secret;
pub mod serve;
pub mod servers;
pub mod session;
pub mod skills;
mod stdio;
pub mod token;
