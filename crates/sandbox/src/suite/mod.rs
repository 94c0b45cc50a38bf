//! The suite that every driver passes: the invariants, the limits, and the plain work of a sandbox.
//!
//! Each test has a real Python process try the thing, beside a like thing that must succeed.
//! Those in `shell` need only bash, so an emulated one can take them too. Tests dial only listeners
//! of their own.

pub mod basics;
pub mod interactive;
pub mod invariants;
pub mod limits;
pub mod mounts;
pub mod network;
pub mod shell;

use std::path::PathBuf;
use std::time::Duration;

use crate::{
    Command, Driver, Ending, Item, Limits, Mount, Outcome, Sandbox, SandboxSpec, Streams,
    WORKSPACE, supervise,
};

/// Generous, since the suite also runs on emulated machines.
const PATIENCE: Duration = Duration::from_secs(120);

/// `attempt(f)` gives "ok" or the name of the error, and `change(f)` "sealed" for those in `SEALS`.
const PRELUDE: &str = "
import errno, os, socket, sys, time
def attempt(action):
    try:
        action()
        return 'ok'
    except OSError as error:
        return errno.errorcode.get(error.errno, 'error')
def change(action):
    outcome = attempt(action)
    return 'sealed' if outcome in SEALS else outcome
def processes():
    return len([name for name in os.listdir('/proc') if name.isdigit()])
def syscall(numbers, *arguments):
    import ctypes
    libc = ctypes.CDLL(None, use_errno=True)
    number = numbers[os.uname().machine == 'aarch64']
    failed = libc.syscall(*[ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)]) < 0
    return errno.errorcode[ctypes.get_errno()] if failed else 'ok'
";

pub struct Subject {
    pub driver: Box<dyn Driver>,
    pub boundary: BoundaryKind,
    /// A Python 3 inside the sandbox, and what the host must show for it.
    pub python: String,
    pub host_paths: Vec<PathBuf>,
}

/// What the boundary is made of, where that changes what a script can see of it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BoundaryKind {
    Namespaces,
    Container,
    Gvisor,
    /// With a process 1 and two relays of its own.
    Pod,
    /// A provider's sandbox, on this host, with one process of its own.
    Vm,
    Interpreter,
}

struct Ran {
    outcome: Outcome,
    stdout: String,
    stderr: String,
}

impl Subject {
    fn spec(&self) -> SandboxSpec {
        let skill = Item::File { content: "probe".into(), executable: false };
        let limits =
            Limits { memory_bytes: 128 << 20, processes: 24, cpus: 2.0, scratch_bytes: 16 << 20 };
        SandboxSpec {
            items: vec![("/skills/probe/SKILL.md".into(), skill)],
            mounts: self.host_paths.iter().map(Mount::in_place).collect(),
            ..SandboxSpec::empty(limits)
        }
    }

    /// What a script counts in a sandbox where nothing else was started: itself, the guest, and so on.
    fn processes_at_rest(&self) -> &'static str {
        match self.boundary {
            BoundaryKind::Namespaces | BoundaryKind::Interpreter => "2",
            BoundaryKind::Container | BoundaryKind::Gvisor => "3",
            BoundaryKind::Vm => "4",
            // With the pause process, the sidecar, and a relay each for it and the guest.
            BoundaryKind::Pod => "6",
        }
    }

    async fn start(&self) -> Box<dyn Sandbox> {
        self.start_with(&self.spec()).await
    }

    async fn start_with(&self, spec: &SandboxSpec) -> Box<dyn Sandbox> {
        self.driver.start(spec).await.unwrap_or_else(|error| panic!("no sandbox: {error:?}"))
    }

    fn command(&self, code: &str, args: &[&str]) -> Command {
        // An image's own files are kept by their owner, where the host's are by their mount.
        let seals =
            if self.boundary == BoundaryKind::Namespaces { "EROFS" } else { "EROFS EACCES EPERM" };
        let code = format!("SEALS = '{seals}'.split(){PRELUDE}{code}");
        Command {
            program: self.python.clone(),
            args: ["-S", "-u", "-c", &code].iter().chain(args).map(Into::into).collect(),
            env: vec![("LC_CTYPE".into(), "C.UTF-8".into())],
            folder: WORKSPACE.into(),
            ..Command::default()
        }
    }

    async fn run(&self, sandbox: &dyn Sandbox, code: &str, args: &[&str]) -> Ran {
        run(sandbox, &self.command(code, args), b"", PATIENCE).await
    }

    /// The words that the code prints. It must end well.
    async fn words(&self, sandbox: &dyn Sandbox, code: &str, args: &[&str]) -> Vec<String> {
        let ran = self.run(sandbox, code, args).await;
        assert_eq!(ran.outcome.ending, Ending::Exited(0), "{}{}", ran.stdout, ran.stderr);
        ran.stdout.split_whitespace().map(str::to_owned).collect()
    }
}

async fn run(sandbox: &dyn Sandbox, command: &Command, mut input: &[u8], limit: Duration) -> Ran {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let streams = Streams { stdin: &mut input, stdout: &mut stdout, stderr: &mut stderr };
    let outcome = supervise(sandbox, command, streams, limit, std::future::pending())
        .await
        .expect("it starts");
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Ran { outcome, stdout: text(stdout), stderr: text(stderr) }
}

/// A word that no other process has on its command line.
pub fn unique_word() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("mark{:x}", RandomState::new().hash_one(0))
}

/// The folders in this machine's `/proc` of the processes that have `word` for an argument.
pub fn processes_with(word: &str) -> Vec<PathBuf> {
    let folders =
        std::fs::read_dir("/proc").expect("/proc is there").flatten().map(|entry| entry.path());
    let has_word =
        |line: Vec<u8>| line.split(|&byte| byte == 0).any(|argument| argument == word.as_bytes());
    folders.filter(|folder| std::fs::read(folder.join("cmdline")).is_ok_and(has_word)).collect()
}

/// Defines the suite's tests, with any attributes, for the [`Subject`] that an expression makes.
#[macro_export]
macro_rules! driver_suite {
    (@each $attributes:tt $subject:expr, $($module:ident::$test:ident,)*) => {
        $($crate::driver_suite!(@one $attributes $subject, $module::$test);)*
    };
    (@one [$($attribute:meta)*] $subject:expr, $module:ident::$test:ident) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn $test() {
            $crate::suite::$module::$test(&$subject).await;
        }
    };
    (shell: $(#[$attribute:meta])* for $subject:expr) => {
        $crate::driver_suite!(@each [$($attribute)*] $subject,
            shell::a_script_gets_its_arguments_input_and_variables_as_text,
            shell::the_skill_is_read_only_and_the_host_is_absent,
            shell::an_endless_script_is_ended_and_the_sandbox_goes_on,
            shell::a_script_cannot_fill_the_scratch_space_or_the_memory,
            shell::surveys_tell_what_changed_since_the_last,
        );
    };
    (gvisor: $(#[$attribute:meta])* for $subject:expr) => {
        $crate::driver_suite!(@common $(#[$attribute])* for $subject);

        /// What gVisor gives no way to check. A run with `--ignored` must skip this module.
        mod unsupported {
            use super::*;
            $crate::driver_suite!(@one [ignore = "the host does not see the processes inside gVisor"]
                $subject, invariants::scripts_are_not_the_hosts_root);
            $crate::driver_suite!(@one [ignore = "gVisor does not count files; its cgroup bounds their memory"]
                $subject, limits::the_number_of_files_is_limited);
        }
    };
    ($(#[$attribute:meta])* for $subject:expr) => {
        $crate::driver_suite!(@common $(#[$attribute])* for $subject);
        $crate::driver_suite!(@each [$($attribute)*] $subject,
            invariants::scripts_are_not_the_hosts_root,
            limits::the_number_of_files_is_limited,
        );
    };
    (@common $(#[$attribute:meta])* for $subject:expr) => {
        $crate::driver_suite!(shell: $(#[$attribute])* for $subject);
        $crate::driver_suite!(@each [$($attribute)*] $subject,
            invariants::a_spec_that_cannot_be_enforced_is_refused,
            invariants::the_receipt_claims_only_what_holds,
            invariants::the_host_is_absent,
            invariants::scripts_are_not_root_and_cannot_become_it,
            invariants::the_guest_is_out_of_a_scripts_reach,
            invariants::only_plain_files_within_the_limits_come_back,
            invariants::there_is_no_way_out,
            invariants::arguments_are_never_code,
            invariants::one_sandbox_cannot_name_anothers_things,
            invariants::nothing_outlives_its_sandbox,
            invariants::nothing_vanishes_silently,
            invariants::dangerous_system_calls_are_refused,
            mounts::a_mount_shows_its_source_and_no_more,
            mounts::a_declared_mount_is_the_hosts_own_folder_or_is_refused,
            network::the_sandbox_network_is_the_only_way_out,
            network::refused_names_reach_the_receipt_without_a_network,
            network::connections_carry_more_than_any_buffer_and_close_by_halves,
            network::names_and_connections_are_bounded_and_none_is_lost,
            limits::memory_is_limited_across_processes,
            limits::memory_cannot_hide_outside_a_process,
            limits::processes_are_limited,
            limits::processor_time_is_limited,
            limits::scratch_space_is_limited,
            limits::the_deadline_holds_against_any_script,
            limits::usage_is_measured,
            basics::streams_carry_more_than_any_buffer,
            basics::exit_statuses_are_a_shells,
            basics::ordinary_programs_find_what_they_expect,
            basics::files_go_in_and_changes_come_out,
            basics::a_released_process_lives_on_and_a_frozen_one_waits,
            interactive::a_process_on_a_terminal_can_be_dialled_watched_and_signalled,
        );
    };
}
