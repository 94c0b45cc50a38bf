//! What is particular to the kubernetes driver. The cluster enforces no NetworkPolicy, and these
//! tests run in its private network.

use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use skillpen_sandbox::suite::{processes_with, unique_word};

use super::{given, pods_in, world_with};
use crate::served::{Served, eventually};
use crate::support::World;

const UNAVAILABLE: &str = "SANDBOX_UNAVAILABLE";
const SHELL: &str = "eval \"$1\"";

fn output_of(program: &str, line: &str) -> String {
    let output = Command::new(program).args(line.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The pods and jobs that one skillpen process made, each as `KIND/NAME`.
fn things_of(pid: u32) -> Vec<String> {
    // Each call costs the cluster's two cores much.
    std::thread::sleep(std::time::Duration::from_millis(500));
    let line = format!("get pods,jobs --all-namespaces -o name -l skillpen-process={pid}");
    output_of("kubectl", &line).lines().map(str::to_owned).collect()
}

fn pods_of(pid: u32) -> Vec<String> {
    things_of(pid).into_iter().filter(|thing| thing.starts_with("pod/")).collect()
}

fn closing(more: &str, script: &str) -> World {
    world_with(&format!("{}{more}", pods_in("privileged")), script)
}

fn relying_on_a_policy(listener: &str, script: &str) -> World {
    let settings = format!("{}pool = 0\nprobe_address = '{listener}'", pods_in("restricted"));
    world_with(&settings, script)
}

fn serve(world: &World) -> Served<'_> {
    let served = Served::start(world);
    served.admin.add("shell", &[("go.sh", SHELL)]);
    served
}

fn in_a_session(served: &Served, command: &str) -> Value {
    let payload = json!({ "skill": "shell", "script": "go.sh", "session": "s", "args": [command] });
    served.admin.post("/api/v1/executions", payload).ok()
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn a_pod_whose_network_is_open_is_refused_and_deleted() {
    let world = relying_on_a_policy(&given("NODE"), "");
    let mut run = world.command(&["run", "../skill", "go.sh"]);
    let run = run.spawn().unwrap();
    let (pid, ran) = (run.id(), run.wait_with_output().unwrap());
    let said = String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.code() == Some(125) && said.contains("network is open"), "{said}");
    eventually("nothing is left", || things_of(pid).is_empty().then_some(()));
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn a_listener_that_no_pod_reaches_proves_nothing() {
    let world = relying_on_a_policy("127.0.0.1", "echo ran");
    world.run(&["go.sh"]).refuses(UNAVAILABLE, "no pod reaches skillpen");
}

/// A routing rule that drops the listener's answers stands in for a policy.
#[test]
#[ignore = "interop/kubernetes.sh"]
fn each_restricted_pod_is_probed_and_serves_only_while_its_traffic_is_dropped() {
    let listener = "192.0.2.201";
    output_of("ip", &format!("address add {listener}/32 dev lo"));
    let world = relying_on_a_policy(listener, "");
    let served = Served::start(&world);
    served.admin.add("hello", &[("go.sh", "echo ran")]);
    let is_refused = || {
        let refusal = served.admin.run("hello", "go.sh").refuses(503, UNAVAILABLE);
        assert!(refusal.to_string().contains("network is open"), "{refusal}");
    };
    is_refused();
    let rule = format!("from {listener} iif lo blackhole");
    output_of("ip", &format!("rule add {rule}"));
    assert_eq!(served.admin.run("hello", "go.sh").ok()["stdout"], "ran\n");
    output_of("ip", &format!("rule delete {rule}"));
    is_refused();
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn a_script_gets_no_network_no_token_and_no_file_of_the_nodes() {
    let listener = TcpListener::bind((given("NODE"), 0)).unwrap();
    let code = r#"
import errno, fcntl, os, socket, struct, sys
def attempt(action):
    try: action(); return 'ok'
    except OSError as error: return errno.errorcode[error.errno]
SET_FLAGS, UP = 0x8914, 1
print(attempt(lambda: fcntl.ioctl(socket.socket(), SET_FLAGS, struct.pack('16sH22x', b'eth0', UP))))
print(attempt(lambda: socket.create_connection((sys.argv[1], sys.argv[2]))))
print(attempt(lambda: os.listdir('/var/run/secrets')), [name for name in os.environ if 'KUBE' in name])
print(*(attempt(lambda: open(f'/{folder}/termination-log', 'r+')) for folder in ('dev', 'root')))
print(*{attempt(lambda: os.mkdir(f'{folder}/new')) for folder in ('/skills', '/env', '/opt/skillpen', '/mnt')})
print(*{attempt(lambda: socket.socket(socket.AF_UNIX).connect(f'\0skillpen-{name}')) for name in ('guest', 'keeper')})
others = [int(pid) for pid in os.listdir('/proc') if pid.isdigit() and int(pid) not in (os.getpid(), os.getppid())]
print(len(others), *{attempt(lambda: os.kill(pid, 9)) for pid in others})"#;
    let world = closing("", "");
    world.write("skill/try.py", code);
    let port = listener.local_addr().unwrap().port().to_string();
    assert_eq!(
        world.run(&["try.py", "--", &given("NODE"), &port]).ok(),
        "EPERM\nENETUNREACH\nENOENT []\nENOENT EACCES\nEROFS\nECONNREFUSED\n4 EPERM"
    );
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn the_node_logs_nothing_of_a_run() {
    let world = closing("pool = 0", "");
    let served = serve(&world);
    let execution = in_a_session(&served, "echo private; echo >/proc/$PPID/fd/1");
    assert_eq!((&execution["stdout"], &execution["exit_code"]), (&json!("private\n"), &json!(1)));
    let pid = served.process.id();
    let pod = eventually("one pod is left", || <[_; 1]>::try_from(pods_of(pid)).ok()).concat();
    assert_eq!(output_of("kubectl", &format!("logs -n privileged --all-containers {pod}")), "");
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn the_receipt_has_the_limits_and_the_level_that_were_seen() {
    let isolation = |more| closing(more, "").run(&["go.sh", "--json"]).json()["isolation"].take();
    let seen = isolation("");
    let fields = ["memory", "cpu", "processes", "level_source"].map(|field| &seen[field]);
    assert_eq!(fields, ["cgroup", "cgroup", "watchdog", "observed"], "{seen:#}");
    // The class is runc by another name.
    let declared = isolation("runtime_class = 'plain'\nlevel = 'vm'");
    assert_eq!([&declared["level"], &declared["level_source"]], ["vm", "declared"]);
    let world = closing("runtime_class = 'plain'\nlevel = 'user-kernel'", "echo ran");
    world.run(&["go.sh"]).refuses(UNAVAILABLE, "without gVisor");
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn what_the_cluster_refuses_is_told_with_its_reason() {
    for (more, words) in [
        ("runtime_class = 'absent'", "RuntimeClass \"absent\" not found"),
        ("image = 'No Name'", "InvalidImageName"),
        ("node_selector = { absent = 'yes' }\nstart_seconds = 2", "did not start within 2 s"),
    ] {
        closing(more, "echo ran").run(&["go.sh"]).refuses(UNAVAILABLE, words);
    }
    let settings = pods_in("privileged").replace("'privileged'", "'restricted'");
    world_with(&settings, "echo ran").run(&["go.sh"]).refuses(UNAVAILABLE, "close_network needs");
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn a_spare_serves_one_run_and_a_stopped_server_leaves_nothing() {
    // No lease runs out during the test, so the server has to delete its own.
    let world = closing("lease_seconds = 600", "");
    let served = Served::start(&world);
    let pid = served.process.id();
    served.admin.add("look", &[("go.sh", "ls /tmp; echo >/tmp/trace")]);
    let mut spares = Vec::new();
    for _ in 0..2 {
        assert_eq!(served.admin.run("look", "go.sh").ok()["stdout"], "");
        let spare = eventually("only a new spare is left", || {
            <[_; 1]>::try_from(pods_of(pid)).ok().filter(|spare| !spares.contains(spare))
        });
        spares.push(spare);
    }
    assert!(served.stop(Signal::TERM).success());
    eventually("nothing is left", || things_of(pid).is_empty().then_some(()));
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn a_script_that_stops_its_guest_is_still_watched_and_still_ends_with_skillpen() {
    let forks = "kill -STOP $PPID; for _ in {1..40}; do sleep 600 & done; wait";
    let execution = closing("[limits]\nprocesses = 16", forks).run(&["go.sh", "--json"]).json();
    assert_eq!(execution["status"], "resource_exhausted", "{execution:#}");

    let word = unique_word();
    let script = format!("kill -STOP $PPID; exec -a {word} sleep 600");
    let world = closing("lease_seconds = 600", &script);
    let mut run = world.command(&["run", "../skill", "go.sh"]).spawn().unwrap();
    eventually("the script runs", || processes_with(&word).pop());
    run.kill().and_then(|()| run.wait()).unwrap();
    eventually("the script has ended", || processes_with(&word).is_empty().then_some(()));
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn the_cluster_deletes_the_pods_of_a_killed_server_and_none_of_its_siblings() {
    let world = closing("lease_seconds = 30\npool = 1", "");
    let sibling = serve(&world);
    in_a_session(&sibling, "sleep 600 >&- 2>&- & echo $! >/tmp/job");

    let killed = Served::start(&world);
    let pid = killed.process.id();
    eventually("it has a spare", || pods_of(pid).pop());
    killed.stop(Signal::KILL);
    eventually("nothing is left", || things_of(pid).is_empty().then_some(()));
    // The sibling's lease is the older one, so only its renewals have kept this process.
    assert_eq!(in_a_session(&sibling, "kill $(</tmp/job) && echo alive")["stdout"], "alive\n");
}
