//! Executes a script, from its install to its audit record.

mod background;
mod controls;
mod execution;
mod file_report;
mod hint;
mod job;
mod log;
mod missing;
mod output_data;
mod process;
mod recorder;
mod workspace;

pub use self::execution::{Execution, ExecutionError, Status};
pub use self::file_report::{FileChange, FileKind, FileReport, FileState};
pub use self::job::{Job, Place};
pub use self::log::OutputLog;
pub use self::missing::LOCAL_PORT;
pub use self::workspace::{Ended, Returned, TRANSFER_TIMEOUT, Workspace};
