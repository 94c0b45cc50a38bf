//! The invariants of docs/security.md.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use tokio::io::AsyncReadExt;

use super::{BoundaryKind, Subject, processes_with, unique_word};
use crate::{
    Baseline, Change, Ending, Enforcement, Mount, Process, Resource, ReturnLimits, Sandbox,
    SandboxError,
};

const ROOMY: ReturnLimits = ReturnLimits { entries: 100, bytes: 1 << 20 };

/// Starts code that prints one byte when it is ready, and leaves it running.
async fn leave_running(
    subject: &Subject,
    sandbox: &dyn Sandbox,
    code: &str,
    word: &str,
) -> Process {
    let mut process = sandbox.spawn(&subject.command(code, &[word])).await.expect("it starts");
    process.stdout.read_u8().await.expect("it gets ready");
    process
}

pub async fn a_spec_that_cannot_be_enforced_is_refused(subject: &Subject) {
    let mut spec = subject.spec();
    subject.start_with(&spec).await.stop().await;
    spec.mounts.push(Mount::in_place(format!("/{}", unique_word())));
    let refusal = subject.driver.start(&spec).await.err();
    assert!(
        matches!(refusal, Some(SandboxError::Unavailable { ref hint, .. }) if !hint.is_empty()),
        "{refusal:?}"
    );
}

pub async fn the_receipt_claims_only_what_holds(subject: &Subject) {
    let sandbox = subject.start().await;
    let receipt = sandbox.receipt();
    assert_eq!((&*receipt.driver, receipt.level), (subject.driver.name(), subject.driver.level()));
    let code = "
import resource
print('seccomp' if syscall((272, 97), 0x10000000) == 'EPERM' else 'none')
print('none' if [name for _, name in socket.if_nameindex()][:1] == ['lo'] and len(open('/proc/net/route').readlines()) < 2 else 'open')
print(resource.getrlimit(resource.RLIMIT_NPROC)[1] in range(24, 30))";
    let seen = subject.words(sandbox.as_ref(), code, &[]).await;
    let has_rlimit = if receipt.processes == Enforcement::Rlimit { "True" } else { "False" };
    assert_eq!(seen, [&*receipt.syscalls.to_string(), &receipt.network, has_rlimit]);

    // Each of these is allowed by mounts and permissions, and forbidden by Landlock.
    let is_forbidden = if subject.boundary == BoundaryKind::Namespaces {
        let outside =
            crate::Command { program: "/proc/self/exe".into(), ..subject.command("", &[]) };
        sandbox.spawn(&outside).await.is_err()
    } else {
        let code = "print(attempt(lambda: os.mkdir('/skills/new')))";
        subject.words(sandbox.as_ref(), code, &[]).await != ["ok"]
    };
    assert_eq!(is_forbidden, receipt.filesystem == crate::WriteProtection::Landlock);

    let code = "
score = '/proc/self/oom_score_adj'
def lower():
    with open(score, 'w') as file: file.write('500')
attempt(lower); print(open(score).read())";
    if is_forbidden {
        assert_eq!(subject.words(sandbox.as_ref(), code, &[]).await, ["1000"]);
    }

    // The kernel kills for a cgroup, and the host for a watchdog.
    let code = "a = b'x' * (300 << 20); time.sleep(60)";
    let ending = subject.run(sandbox.as_ref(), code, &[]).await.outcome.ending;
    assert_eq!(
        ending,
        Ending::Exhausted(Resource::Memory, (receipt.memory == Enforcement::Cgroup).then_some(137))
    );
}

pub async fn the_host_is_absent(subject: &Subject) {
    let folder = std::env::temp_dir().join(unique_word());
    std::fs::create_dir(&folder).expect("a temporary folder");
    std::fs::write(folder.join("note"), "text").expect("a file");
    let _listener = UnixListener::bind(folder.join("socket")).expect("a socket");
    for name in ["", "note", "socket"] {
        std::fs::set_permissions(folder.join(name), PermissionsExt::from_mode(0o777))
            .expect("it is open to all");
    }
    let code = "
folder, host, *paths = sys.argv[1:]
print(*{attempt(lambda: os.stat(path)) for path in (folder + '/note', *paths)})
print(attempt(lambda: socket.socket(socket.AF_UNIX).connect(folder + '/socket')))
print(attempt(lambda: os.kill(int(host), 0)), attempt(lambda: open('/dev/tty')) != 'ok')
print(*sorted(os.environ), *sorted(os.listdir('/proc/self/fd')))
print(processes(), socket.gethostname())";
    let (own, pid) = (folder.to_string_lossy(), std::process::id().to_string());
    let mut args = vec![&*own, &pid];
    // An image has its own.
    if subject.boundary == BoundaryKind::Namespaces {
        args.extend(["/etc/shadow", "/etc/machine-id", "/run", "/sys"]);
    }
    let seen = subject.words(subject.start().await.as_ref(), code, &args).await;
    std::fs::remove_dir_all(&folder).expect("it is ours");
    let count = subject.processes_at_rest();
    assert_eq!(
        seen.join(" "),
        format!("ENOENT ENOENT ESRCH True LC_CTYPE 0 1 2 3 {count} sandbox")
    );
}

pub async fn scripts_are_not_root_and_cannot_become_it(subject: &Subject) {
    let sandbox = subject.start().await;
    let code = "
print(attempt(lambda: os.setuid(0)) != 'ok', attempt(lambda: socket.sethostname('other')) != 'ok')
status = dict(line.split(':', 1) for line in open('/proc/self/status'))
print(*(int(status[name], 16) for name in ('CapEff', 'CapPrm', 'CapBnd')))
import ctypes; GET_NO_NEW_PRIVS = 39
print(ctypes.CDLL(None).prctl(GET_NO_NEW_PRIVS, 0, 0, 0, 0))
for path in ('/skills/probe/SKILL.md', '/skills/probe/new', '/etc/passwd', '/new', '/workspace/new'):
    print(change(lambda: open(path, 'a')))
print(change(lambda: os.chmod('/skills/probe/SKILL.md', 0o777)))";
    let seen = subject.words(sandbox.as_ref(), code, &[]).await;
    // Where the sidecar has no user of its own, Landlock keeps the content, and not the mode.
    let mode = if subject.boundary == BoundaryKind::Vm { "ok" } else { "sealed" };
    assert_eq!(seen.join(" "), format!("True True 0 0 0 1 sealed sealed sealed sealed ok {mode}"));
}

pub async fn scripts_are_not_the_hosts_root(subject: &Subject) {
    let (sandbox, word) = (subject.start().await, unique_word());
    let _process = leave_running(subject, sandbox.as_ref(), "print(); time.sleep(60)", &word).await;
    let [process] = &processes_with(&word)[..] else { panic!("the host sees the process once") };
    let status = std::fs::read_to_string(process.join("status")).expect("it is running");
    let uids = status.lines().find(|line| line.starts_with("Uid:")).expect("it has users");
    assert!(!uids.split_whitespace().any(|uid| uid == "0"), "{uids}");
}

pub async fn the_guest_is_out_of_a_scripts_reach(subject: &Subject) {
    let sandbox = subject.start().await;
    let code = "
guest = os.getppid()
for process in ('self', guest):
    print(*(attempt(lambda: open(f'/proc/{process}/{name}', 'rb')) for name in ('mem', 'environ', 'exe')))
    print(attempt(lambda: os.listdir(f'/proc/{process}/fd')))
if sys.argv[1] == 'true':
    for signal in range(1, 32): os.kill(guest, signal)
print(open(f'/proc/{guest}/cmdline').read().split('\\0')[0].endswith('guest'))";
    // Elsewhere a script can end its own guest, which loses the run and lifts no limit.
    let is_init = matches!(subject.boundary, BoundaryKind::Namespaces | BoundaryKind::Container);
    let seen = subject.words(sandbox.as_ref(), code, &[&is_init.to_string()]).await;
    // gVisor shows the guest's variables, which are only the image's.
    let shown = if subject.boundary == BoundaryKind::Gvisor { "ok" } else { "EACCES" };
    assert_eq!(seen.join(" "), format!("ok ok ok ok EACCES {shown} EACCES {shown} True"));
    assert_eq!(subject.words(sandbox.as_ref(), "print('alive')", &[]).await, ["alive"]);
}

pub async fn only_plain_files_within_the_limits_come_back(subject: &Subject) {
    let sandbox = subject.start().await;
    let code = "
open('plain', 'w').write('text')
open('sparse', 'w').truncate(1 << 40)
os.symlink('/etc', 'link')
os.mkfifo('pipe')
open(b'\\xff', 'w')";
    subject.words(sandbox.as_ref(), code, &[]).await;
    let found = Baseline::default().changes(sandbox.as_ref(), ROOMY).await.expect("a listing");
    let returned: Vec<_> =
        found.changes.iter().map(|(path, change)| (path.as_str(), change)).collect();
    assert_eq!(returned, [("plain", &Change::File { size: 4, executable: false, created: true })]);
    assert_eq!(
        found.skipped.iter().map(|skipped| skipped.path.as_str()).collect::<Vec<_>>(),
        ["\u{FFFD}", "link", "pipe", "sparse"]
    );
    assert!(!found.incomplete);

    subject.words(sandbox.as_ref(), "for name in range(200): open(str(name), 'w')", &[]).await;
    let found = Baseline::default().changes(sandbox.as_ref(), ROOMY).await.expect("a listing");
    assert!(found.incomplete && found.changes.len() <= ROOMY.entries);
}

pub async fn there_is_no_way_out(subject: &Subject) {
    let (tcp, udp) = (
        TcpListener::bind("127.0.0.1:0").expect("a port"),
        UdpSocket::bind("127.0.0.1:0").expect("a port"),
    );
    let ports = [tcp.local_addr(), udp.local_addr()]
        .map(|address| address.expect("it is bound").port().to_string());
    let code = "
print(attempt(lambda: socket.create_connection(('127.0.0.1', int(sys.argv[1])))))
socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', int(sys.argv[2])))
own = socket.create_server(('127.0.0.1', 0))
print(attempt(lambda: socket.create_connection(own.getsockname())))
resolvers = open('/etc/resolv.conf') if os.path.exists('/etc/resolv.conf') else []
print(len(open('/proc/net/route').readlines()[1:]), *{line.split()[1][:4] for line in resolvers if line.startswith('nameserver')} | {'127.'})
print(attempt(lambda: socket.socket(socket.AF_VSOCK)))";
    let sandbox = subject.start().await;
    let seen = subject.words(sandbox.as_ref(), code, &[&ports[0], &ports[1]]).await;
    assert_eq!(seen.join(" "), "ECONNREFUSED ok 0 127. EAFNOSUPPORT");
    tcp.set_nonblocking(true)
        .and_then(|()| udp.set_nonblocking(true))
        .expect("they need not block");
    assert!(tcp.accept().is_err() && udp.recv(&mut [0]).is_err());
}

pub async fn arguments_are_never_code(subject: &Subject) {
    let sandbox = subject.start().await;
    let args = [
        "$(touch made)",
        "; touch made",
        "`touch made`",
        "*",
        "",
        "a b",
        "'\"",
        "line\nbreak",
        "--",
        "한글",
    ];
    let ran =
        subject.run(sandbox.as_ref(), "print(*sys.argv[1:], os.listdir(), sep='|')", &args).await;
    assert_eq!(ran.stdout, format!("{}|[]\n", args.join("|")));
}

pub async fn one_sandbox_cannot_name_anothers_things(subject: &Subject) {
    let (first, second, word) = (subject.start().await, subject.start().await, unique_word());
    let owner = "
name = sys.argv[1]
for folder in ('/workspace', '/tmp', '/dev/shm', '/home/user'):
    open(f'{folder}/{name}', 'w')
unix = socket.socket(socket.AF_UNIX); unix.bind('\\0' + name); unix.listen()
print(); time.sleep(120)";
    let visitor = "
name = sys.argv[1]
print(*(os.path.exists(f'{folder}/{name}') for folder in ('/workspace', '/tmp', '/dev/shm', '/home/user')))
print(attempt(lambda: socket.socket(socket.AF_UNIX).connect('\\0' + name)) == 'ok')";
    let _process = leave_running(subject, first.as_ref(), owner, &word).await;
    assert_eq!(subject.words(second.as_ref(), visitor, &[&word]).await, ["False"; 5]);
    assert_eq!(subject.words(first.as_ref(), visitor, &[&word]).await, ["True"; 5]);
}

pub async fn nothing_outlives_its_sandbox(subject: &Subject) {
    let daemon = "
import signal
if os.fork(): sys.exit()
os.setsid()
for name in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT): signal.signal(name, signal.SIG_IGN)
print(); os.closerange(0, 3); time.sleep(120)";
    let (sandbox, word) = (subject.start().await, unique_word());
    subject.words(sandbox.as_ref(), daemon, &[&word]).await;
    assert_eq!(processes_with(&word).len(), 0, "after a run");
    let left = subject.words(sandbox.as_ref(), "print(processes())", &[]).await;
    assert_eq!(left, [subject.processes_at_rest()]);

    let _process = leave_running(subject, sandbox.as_ref(), daemon, &word).await;
    assert_eq!(processes_with(&word).is_empty(), subject.boundary == BoundaryKind::Gvisor);
    sandbox.stop().await;
    assert_eq!(processes_with(&word).len(), 0, "after a stop");
}

pub async fn nothing_vanishes_silently(subject: &Subject) {
    let sandbox = subject.start().await;
    let absent =
        crate::Command { program: "/usr/bin/no-such-runtime".into(), ..subject.command("", &[]) };
    let refusal = sandbox.spawn(&absent).await.err().expect("it cannot start").to_string();
    assert!(refusal.contains("no-such-runtime") && refusal.contains("No such file"), "{refusal}");

    let code = "
print('last words'); open('kept', 'w').write('x'); os.chmod('kept', 0); os.symlink('kept', 'link')
a = b'x' * (300 << 20); time.sleep(60)";
    let ran = subject.run(sandbox.as_ref(), code, &[]).await;
    assert!(
        matches!(ran.outcome.ending, Ending::Exhausted(Resource::Memory, _)),
        "{:?}",
        ran.outcome
    );
    assert_eq!(ran.stdout, "last words\n");
    let found = Baseline::default().changes(sandbox.as_ref(), ROOMY).await.expect("a listing");
    assert_eq!((found.changes.len(), found.skipped[0].reason), (1, "links do not come back"));
    sandbox
        .read_file("/workspace/kept".as_ref(), 0..1, &mut Vec::new())
        .await
        .expect("it can be read");
}

pub async fn dangerous_system_calls_are_refused(subject: &Subject) {
    // Each pair of numbers is for x86-64 and for Arm. Unfiltered, each call gives another answer.
    let code = "
import fcntl, termios
NEW_USER = 0x10000000
print(syscall((39, 172)), syscall((272, 97), NEW_USER), syscall((56, 220), NEW_USER | 0x200), syscall((435, 435), 0, 0))
for numbers in [(101, 117), (165, 40), (250, 219), (321, 280), (298, 241), (323, 282), (425, 425)]:
    print(syscall(numbers, -1, 0, 0, 0, 0))
leader, terminal = os.openpty()
os.fork() and sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
os.setsid(); fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
print(attempt(lambda: fcntl.ioctl(terminal, termios.TIOCSTI, b'x')), syscall((16, 29), terminal, 1 << 32 | termios.TIOCSTI, b'x'))
print(attempt(lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 0)), attempt(lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 6)))";
    let sandbox = subject.start().await;
    let seen = subject.words(sandbox.as_ref(), code, &[]).await;
    assert_eq!(
        seen.join(" "),
        format!("ok EPERM EPERM {}EPERM EPERM ok EPROTONOSUPPORT", "ENOSYS ".repeat(8))
    );
}
