//! An agent's own MCP servers, confined where they are.

use serde_json::{Value, json};

use super::Machine;
use crate::internet::Internet;
use crate::served::column;
use crate::support::finish;

#[test]
fn a_server_is_confined_in_place_and_put_back() {
    let machine = Machine::new();
    let line = format!(
        "echo $KEY $(cat {{sys.argv[1]}}/note) $(grep leaked {{sys.argv[1]}}/.env) $(cat {}) >&2",
        machine.text_path("home/private")
    );
    let script = format!("import os, sys, beside; os.system(f'{line}')");
    machine
        .write("home/server/beside.py", "")
        .write("home/notes/.env", "KEY=leaked")
        .write("project/.mcp.json", r#"{"mcpServers": {"own": {"command": "own"}}}"#);
    machine.write("home/notes/note", "noted").write("home/server/main.py", script);
    let (args, env) = (
        ["home/server/main.py", "home/notes"].map(|it| machine.path(it)),
        json!({ "KEY": "sesame" }),
    );
    let servers = json!({
        "notes": { "command": "python3", "args": args, "env": env },
        "here": { "command": "uvx", "args": ["mcp-server-git", "--repository", "."] },
        "memory": { "command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"] },
        "database": { "command": "uvx", "args": ["mcp-server-sqlite", "--db-path", machine.path("home/notes/note")] },
        "shell": { "command": "bash", "args": ["-c", "cd $(cat ~/place) && ./main.sh"] },
        "remote": { "url": "https://mcp.example.com" },
    });
    let files = [
        ("home/.claude.json", format!("{:#}", json!({ "mcpServers": servers }))),
        (
            "home/.codex/config.toml",
            format!(
                "[mcp_servers.notes] # Mine.\ncommand = 'python3' # Too.\nargs = {}\n",
                json!(args)
            ),
        ),
        (
            "home/.config/opencode/opencode.json",
            json!({ "mcp": { "notes": { "type": "local", "command": ["python3", args[0]] } } })
                .to_string(),
        ),
    ];
    for (path, text) in &files {
        machine.write(path, text);
    }
    let states = || {
        let status = machine.skillpen(&["status", "--json"]).json();
        status["agents"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| column(&it["servers"], "state"))
            .collect::<Vec<_>>()
            .join(" ")
            .replace("unconfined", "bare")
    };
    machine.skillpen(&["protect", "--yes"]).says("skillpen protect --servers").ok();
    assert_eq!(states(), "bare bare bare bare bare remote bare bare bare");
    assert!(
        machine
            .skillpen(&["protect", "--servers", "--yes"])
            .ok()
            .contains("shell stays unconfined")
    );
    assert_eq!(states(), "confined confined confined confined bare remote bare confined confined");
    assert!(machine.read(files[1].0).contains("skillpen\" # Too."));

    // As a client starts it, with little in its environment.
    let config: Value = serde_json::from_str(&machine.read(files[0].0)).unwrap();
    assert_eq!(config["mcpServers"]["here"]["args"].as_array().unwrap()[2..4], ["--project", "rw"]);
    let entry = &config["mcpServers"]["notes"];
    let words: Vec<_> =
        entry["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
    let mut command = machine.prepare(entry["command"].as_str().unwrap(), &words);
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", machine.path("home"))
        .env("KEY", "sesame");
    finish(&mut command, b"").says("sesame noted\n");
    assert!(machine.skillpen(&["audit"]).ok().contains("server.start"));

    machine.write(files[0].0, config.to_string());
    let mut removal =
        machine.prepare(crate::support::binary(), &["protect", "--remove", "--yes", "claude"]);
    finish(removal.env("SKILLPEN_HOME", machine.path("other-data")), b"").ok();
    machine.skillpen(&["protect", "--remove", "--yes"]).ok();
    assert_eq!(
        serde_json::from_str::<Value>(&machine.read(files[0].0)).unwrap()["mcpServers"],
        servers
    );
    files[1..].iter().for_each(|(path, text)| assert_eq!(machine.read(path), *text));
}

#[test]
fn an_entry_keeps_the_variables_that_choose_indexes_and_cas() {
    let internet = Internet::new();
    let names = "CURL_CA_BUNDLE PIP_EXTRA_INDEX_URL UV_EXTRA_INDEX_URL UV_INDEX UV_INDEX_STRATEGY UV_EXCLUDE_NEWER";
    let mut command = internet.command(&["mcp", "entry"]);
    finish(command.envs(names.split(' ').map(|name| (name, "kept"))), b"").ok();
    let launcher = internet.read("data/bin/skillpen");
    for name in names.split(' ') {
        assert!(launcher.contains(&format!("export {name}=kept")), "{launcher}");
    }
}

#[test]
fn an_entry_keeps_the_data_folder_and_the_proxy() {
    let internet = Internet::new();
    let mut command = internet.command(&["mcp", "entry"]);
    for name in ["ALL_PROXY", "NO_PROXY", "HTTP_PROXY", "HTTPS_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    let entry =
        finish(command.env("all_proxy", "http://ann:pw@127.0.0.1:3128"), b"").json()["mcpServers"]
            ["skillpen"]
            .take();
    assert_eq!(entry["args"], json!(["mcp", "serve"]));
    // A later entry leaves it the proxy.
    finish(command.env_remove("all_proxy"), b"").ok();

    let home = format!("HOME={}", internet.text_path("home"));
    let bare = ["../internet/servers.py", "../internet", "env", "-i", "PATH=/usr/bin:/bin", &home];
    internet.write("skill/go.py", "from client import *\nget('http://api.test/')");
    let mut command = internet.prepare("python3", &bare);
    command.arg(entry["command"].as_str().unwrap());
    command
        .args("mcp run --network api.test --mount ../skill -- python3 ../skill/go.py".split(' '));
    finish(&mut command, b"").says("the server printed: http://api.test/");
    assert_eq!(internet.requests()[0], "proxy GET http://api.test/");
    assert!(internet.skillpen(&["audit"]).ok().contains("server.start"));
}
