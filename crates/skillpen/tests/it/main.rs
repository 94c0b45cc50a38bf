//! The binary as its users meet it, and the native driver under the shared suite.
#![cfg(target_os = "linux")]

mod cases;
mod check;
mod csv_report;
mod files;
mod lifetime;
mod native;
mod refusals;
mod run;
mod support;
