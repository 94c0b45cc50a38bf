//! One module for each command. Each returns its exit status, or a refusal.

pub mod add;
pub mod audit;
pub mod background;
pub mod backup;
pub mod changes;
pub mod chat;
pub mod check;
pub mod completions;
pub mod doctor;
mod escapes;
mod flags;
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
pub mod state;
mod stdio;
pub mod token;
