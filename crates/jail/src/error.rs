use std::io;

use serde::{Deserialize, Serialize};

/// The steps that the host gives advice of their own for. A path follows the last.
pub const NAMESPACES_STEP: &str = "create namespaces";
pub const USER_STEP: &str = "map the sandbox's user";
pub const SHOW_STEP: &str = "show ";

/// A step of confinement that failed. It crosses from the jail to the host as data.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[error("could not {step}: {cause}")]
pub struct JailError {
    pub step: String,
    pub cause: String,
    pub errno: Option<i32>,
}

pub(crate) trait Step<T> {
    /// Names the step, as the words that follow "could not".
    fn step(self, step: impl std::fmt::Display) -> Result<T, JailError>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl std::fmt::Display) -> Result<T, JailError> {
        self.map_err(|error| {
            let error: io::Error = error.into();
            JailError {
                step: step.to_string(),
                cause: error.to_string(),
                errno: error.raw_os_error(),
            }
        })
    }
}
