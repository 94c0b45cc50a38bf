//! The e2b driver, against a stand-in that has CubeSandbox's ways and can be made to fail.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::{e2b, given};
use crate::served::{Client, Served, eventually};
use crate::support::{World, finish};

struct Cube {
    world: World,
    process: Child,
    url: String,
    proxy: String,
}

impl Cube {
    /// `more` follows the keys of `[sandbox.e2b]`.
    fn new(script: &str, more: &str) -> Self {
        let world = World::with_script(script);
        world.write("cube/cube.py", include_str!("cube.py"));
        let mut command =
            world.prepare("python3", &["cube.py", &given("PROVIDER"), &given("PROVIDER_KEY")]);
        let mut process =
            command.current_dir(world.path("cube")).stderr(Stdio::null()).spawn().unwrap();
        let ports = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (control, proxy) = ports.split_once(' ').unwrap();
        let [url, proxy] = [control, proxy].map(|port| format!("http://127.0.0.1:{port}"));
        world.write("data/config.toml", e2b(&url, &proxy) + more);
        Self { world, process, url, proxy }
    }

    fn fault(&self, name: &str) {
        self.world.write(&format!("cube/{name}"), "");
    }

    fn asked(&self, words: &str) -> Vec<String> {
        self.world
            .read("cube/asked")
            .lines()
            .filter(|line| line.contains(words))
            .map(str::to_owned)
            .collect()
    }

    /// Asks the real server behind the stand-in about the last sandbox.
    fn about_newest(&self, method: &str) -> u16 {
        let provider = Client::new(&given("PROVIDER")).with("x-api-key", &given("PROVIDER_KEY"));
        provider
            .json(method, &format!("/sandboxes/{}", self.world.read("cube/newest")), Value::Null)
            .status
    }
}

impl Drop for Cube {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[track_caller]
fn in_session(client: &Client, command: &str) -> Value {
    let payload = json!({ "skill": "shell", "script": "go.sh", "session": "s", "args": [command] });
    client.post("/api/v1/executions", payload).ok()["stdout"].take()
}

#[test]
#[ignore = "interop/drivers.sh"]
fn cubes_own_variables_are_enough_and_its_key_stays_outside() {
    let cube =
        Cube::new("cat /proc/*/environ /proc/*/cmdline 2>&- | grep -c 'cube-ke[y]'; true", "");
    let settings = format!("[sandbox.e2b]\nlevel = 'vm'\nguest = '{}'", given("GUEST"));
    cube.world.write("data/config.toml", settings);
    let mut command =
        cube.world.command(&["run", "../skill", "go.sh", "--json", "--min-level", "vm"]);
    command.envs([
        ("CUBE_API_URL", &*cube.url),
        ("CUBE_API_KEY", "cube-key"),
        ("CUBE_TEMPLATE_ID", "code"),
        ("E2B_SANDBOX_URL", &cube.proxy),
        ("E2B_API_KEY", "another-providers"),
    ]);
    let execution = finish(&mut command, b"").json();
    assert_eq!(execution["stdout"], "0\n", "{execution:#}");
    assert_eq!(
        [&execution["isolation"]["level"], &execution["isolation"]["level_source"]],
        ["vm", "declared"]
    );

    let payload = cube.asked("POST /sandboxes ").pop().unwrap();
    assert!(
        payload.contains(r#""allow_internet_access":false"#)
            && payload.contains(r#""templateID":"code""#)
    );
    assert_eq!(cube.asked("cube-key"), cube.asked("Control"));
    assert_eq!(cube.about_newest("GET"), 404);
}

#[test]
#[ignore = "interop/drivers.sh"]
fn a_failed_delete_hides_no_result_and_is_made_good_later() {
    let cube = Cube::new("echo kept | tee out.txt", "");
    cube.fault("undeletable");
    assert_eq!(cube.world.run(&["go.sh"]).ok(), "kept");
    assert_eq!(cube.world.read("project/out.txt"), "kept\n");
    assert_eq!(cube.about_newest("GET"), 200);
    std::fs::remove_file(cube.world.path("cube/undeletable")).unwrap();
    cube.world.skillpen(&["gc"]).ok();
    assert_eq!(cube.about_newest("GET"), 404);
}

#[test]
#[ignore = "interop/drivers.sh"]
fn a_run_may_outlast_the_time_that_a_call_to_the_provider_has() {
    let cube = Cube::new("sleep 6; echo done", "request_seconds = 5");
    assert_eq!(cube.world.run(&["go.sh"]).ok(), "done");
    cube.fault("hang");
    cube.world.run(&["go.sh"]).refuses("SANDBOX_UNAVAILABLE", "timed out");
}

#[test]
#[ignore = "interop/drivers.sh"]
fn a_sandbox_whose_network_stayed_open_runs_nothing() {
    let cube = Cube::new("echo ran", "");
    cube.fault("open");
    cube.world.run(&["go.sh"]).refuses("SANDBOX_UNAVAILABLE", "network open");
    assert_eq!((cube.asked("/process.Process").len(), cube.about_newest("GET")), (0, 404));
}

#[test]
#[ignore = "interop/drivers.sh"]
fn an_idle_session_is_paused_and_resumed_and_an_evicted_one_is_rebuilt() {
    let cube = Cube::new("", "[limits]\nfreeze_seconds = 0.2");
    let served = Served::start(&cube.world);
    served.admin.add("shell", &[("go.sh", "eval \"$1\"")]);
    let until_paused =
        |count| eventually("it is paused", || cube.asked("/pause").get(count).cloned());
    in_session(&served.admin, "echo saved >file; echo live >/tmp/file");
    until_paused(0);
    assert_eq!(in_session(&served.admin, "cat file /tmp/file"), "saved\nlive\n");
    assert_eq!(cube.asked("/connect").len(), 2, "the first is answered with 409");

    until_paused(1);
    assert_eq!(cube.about_newest("DELETE"), 204);
    assert_eq!(in_session(&served.admin, "cat file /tmp/file"), "saved\n");
    assert_eq!(cube.about_newest("DELETE"), 204);
    assert_eq!(in_session(&served.admin, "cat file"), "saved\n");
}
