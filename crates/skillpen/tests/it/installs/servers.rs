//! The packages of `npx` and `uvx` servers.

use serde_json::{Value, json};

use super::Mirror;
use crate::served::{column, modern, text_of};
use crate::support::finish;

/// What the server of this name answers, which is its version.
fn answer(mirror: &Mirror, name: &str) -> String {
    let params = modern(json!({ "name": format!("{name}__version") }));
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let ran = finish(&mut mirror.command("mcp serve"), format!("{request}\n").as_bytes());
    text_of(&serde_json::from_str::<Value>(ran.ok()).unwrap()["result"])
}

#[test]
fn a_server_is_installed_once_and_changes_only_when_it_is_updated() {
    let mirror = Mirror::new();
    let entry =
        |name| format!("[servers.{name}]\ncommand = 'npx'\nargs = ['-y', 'drifting@latest']\n");
    mirror.write("data/config.toml", entry("a") + &entry("b"));
    assert_eq!([answer(&mirror, "a"), answer(&mirror, "b")], ["1.0.0", "1.0.0"]);
    mirror.write("internet/release", "2.0.0");
    mirror.skillpen("gc").ok();
    mirror.asked();
    assert_eq!([answer(&mirror, "a"), mirror.asked()], ["1.0.0", ""]);

    assert_eq!(
        column(&mirror.skillpen("mcp update a --json").json()["servers"], "version"),
        ["2.0.0"]
    );
    assert_eq!([answer(&mirror, "a"), answer(&mirror, "b")], ["2.0.0", "1.0.0"]);

    mirror.write("internet/release", "not a version");
    assert_eq!(mirror.skillpen("mcp update a").code, 1);
    assert_eq!(answer(&mirror, "a"), "2.0.0");
    mirror.skillpen("gc --all").ok();
    assert!(answer(&mirror, "b").contains("skillpen mcp update b"));
}

#[test]
fn mcp_run_locks_a_uvx_command_too() {
    let mirror = Mirror::new();
    let run = |flags: &str| {
        let line =
            format!("mcp run {flags}-- uvx --from plain python -c print(__import__('plain').NAME)");
        mirror.skillpen(&line).says("the server printed: plain").ok();
        mirror.asked().contains("/simple/plain/")
    };
    assert_eq!([run(""), run(""), run("--update ")], [true, false, true]);
}
