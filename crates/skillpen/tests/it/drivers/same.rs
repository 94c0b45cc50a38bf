//! One skill with dependencies, one session and one MCP server, on each driver that runs processes.

use serde_json::json;

use super::{docker, e2b, given, pods_in, world_with};
use crate::served::{Served, column, text_of};
use crate::support::finish;

const TABLE: &str = r#"# /// script
# dependencies = ["tabulate==0.9.0"]
# ///
import sys
from tabulate import tabulate
rows = [line.split(",") for line in open(sys.argv[1]).read().split()]
print(tabulate(rows, tablefmt="plain"), file=open(sys.argv[2], "w"))
print(len(rows), "rows")
"#;

fn works(settings: &str, driver: &str, level: &str) {
    let world = world_with(settings, "eval \"$1\"");
    world.write("skill/table.py", TABLE).write("project/in.csv", "a,1\nbb,22\n");
    let execution = world.run(&["table.py", "--yes", "--json", "--", "in.csv", "out.txt"]).json();
    assert_eq!(execution["stdout"], "2 rows\n", "{execution:#}");
    assert_eq!(world.read("project/out.txt"), "a    1\nbb  22\n");
    assert_eq!(
        [&execution["isolation"]["driver"], &execution["isolation"]["level"]],
        [driver, level]
    );
    let doctor = world.skillpen(&["doctor", "--driver", driver]);
    assert_eq!(doctor.code, 0, "{doctor:#?}");

    // A secret reaches its script, and no way out was granted.
    finish(&mut world.command(&["secret", "set", "key"]), b"s3cret-value").ok();
    let look = "echo ${#KEY}; getent hosts absent.test || true";
    let execution = world.run(&["go.sh", "--json", "--secret", "KEY=key", "--", look]).json();
    assert_eq!(execution["stdout"], "12\n", "{execution:#}");
    assert_eq!(execution["isolation"]["refused_hosts"], json!(["absent.test"]));

    let server = "[servers.time]\ncommand = 'uvx'\nargs = ['mcp-server-time@2026.10.19', '--local-timezone', 'UTC']";
    world.write("data/config.toml", format!("{settings}\n{server}"));
    world.skillpen(&["mcp", "update"]).ok();
    let served = Served::start(&world);
    let times =
        json!({ "source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Seoul" });
    let converted = served.admin.mcp_at("/mcp/time").tool("convert_time", times);
    assert!(text_of(&converted).contains("T21:00:00+09:00"), "{converted:#}");

    served.admin.add("shell", &[("go.sh", "eval \"$1\"")]);
    let run = |command: &str| {
        let order =
            json!({ "skill": "shell", "script": "go.sh", "session": "s", "args": [command] });
        served.admin.post("/api/v1/executions", order).ok()
    };
    let first =
        run("mkdir d; echo a >d/a; echo b >b; echo h >~/h; sleep 100 >&- 2>&- & echo $! >/tmp/job");
    assert_eq!(column(&first["files"], "path"), ["b", "d/a"], "{first:#}");
    let second = run("cat d/a ~/h; rm b; kill $(</tmp/job) && echo alive");
    assert_eq!(second["stdout"], "a\nh\nalive\n", "{second:#}");
    assert_eq!(column(&second["files"], "change"), ["deleted"]);
    assert_eq!(second["isolation"]["driver"], driver);
}

#[test]
#[ignore = "interop/drivers.sh"]
fn on_native() {
    works("", "native", "shared-kernel");
}

#[test]
#[ignore = "interop/drivers.sh"]
fn on_bubblewrap() {
    works("[sandbox]\ndriver = 'bubblewrap'", "bubblewrap", "shared-kernel");
}

#[test]
#[ignore = "interop/drivers.sh"]
fn on_runc() {
    works(&docker("runc"), "docker", "shared-kernel");
}

#[test]
#[ignore = "interop/drivers.sh"]
fn on_gvisor() {
    works(&docker("runsc"), "docker", "user-kernel");
}

#[test]
#[ignore = "interop/drivers.sh"]
fn on_e2b() {
    works(&e2b(&given("PROVIDER"), &given("PROVIDER")), "e2b", "shared-kernel");
}

#[test]
#[ignore = "interop/kubernetes.sh"]
fn on_kubernetes() {
    works(&pods_in("privileged"), "kubernetes", "shared-kernel");
}
