//! The virtual driver, as its users meet it.

use serde_json::json;

use super::world_with;
use crate::served::{Served, text_of};

const VIRTUAL: &str = "[sandbox]\ndriver = 'virtual'\nmin_level = 'emulated'\n";

#[test]
fn a_bash_script_runs_on_files_and_says_that_it_was_emulated() {
    let world =
        world_with(VIRTUAL, r#"sort "$1" | uniq -c | awk '{ print $2, $1 }' >"$2"; echo done"#);
    world.write("project/in.txt", "b\na\nb\n");
    let execution = world.run(&["go.sh", "--json", "--", "in.txt", "out.txt"]).json();
    assert_eq!(execution["stdout"], "done\n", "{execution:#}");
    assert_eq!(execution["isolation"]["level"], "emulated");
    assert_eq!(world.read("project/out.txt"), "a 1\nb 2\n");
    assert_eq!(world.skillpen(&["doctor", "--driver", "virtual"]).code, 0);
}

#[test]
fn other_runtimes_a_network_and_required_cgroups_are_refused() {
    let world = world_with(VIRTUAL, "true");
    world.write("skill/go.py", "print(1)").write("skill/go.js", "console.log(1)");
    for script in ["go.py", "go.js"] {
        world.run(&[script]).refuses("SANDBOX_UNAVAILABLE", "runs only bash");
    }
    world.run(&["go.sh", "--network", "public"]).refuses("SANDBOX_UNAVAILABLE", "no network");
    world.write("data/config.toml", format!("{VIRTUAL}cgroups = 'required'"));
    world.run(&["go.sh"]).refuses("SANDBOX_UNAVAILABLE", "no cgroups");
}

#[test]
fn the_shell_and_file_tools_work_and_start_no_process() {
    let world = world_with("", "");
    let served = Served::with_settings(&world, &format!("{VIRTUAL}[access]\nshell = 'user'"));
    let ann = served.user("ann").mcp_at("/mcp?tools=files,shell");
    ann.tool("write", json!({ "session": "s", "path": "a.txt", "content": "one\n" }));
    let said =
        ann.tool("bash", json!({ "session": "s", "command": "tr a-z A-Z <a.txt | tee b.txt" }));
    assert!(text_of(&said).contains("ONE"), "{said:#}");
    assert_eq!(ann.get("/api/v1/sessions/s/files/b.txt").text, "ONE\n");

    let threads = std::fs::read_dir(format!("/proc/{}/task", served.process.id())).unwrap();
    let children =
        threads.flat_map(|thread| std::fs::read_to_string(thread?.path().join("children")));
    assert_eq!(children.collect::<String>(), "");
}
