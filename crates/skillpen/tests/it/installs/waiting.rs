//! Installs that take longer than an MCP client waits. The mirror holds its files back meanwhile.

use serde_json::json;

use super::{Mirror, PLAIN};
use crate::served::text_of;
use crate::stdio_client::StdioClient;

impl Mirror {
    fn wait_for_a_download(&self) {
        while !self.read("internet/asked").contains("/files/") {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    fn release_downloads(&self) {
        std::fs::remove_file(self.path("internet/hold")).unwrap();
    }
}

#[test]
fn an_approved_install_outlives_its_call_and_a_retry_joins_it() {
    let mirror = Mirror::new();
    mirror.write("skill/go.py", PLAIN).write("internet/hold", "");
    let mut client = StdioClient::start(&mut mirror.command("mcp serve --skills ../skill"));
    client.initialize("any", json!({ "elicitation": {} }));
    let mut call =
        json!({ "name": "skill_run_script", "arguments": { "skill": "demo", "script": "go.py" } });
    let first = client.send("tools/call", call.clone());
    let question = client.next();
    client.answer(&question, json!({ "action": "accept", "content": { "approve": true } }));
    mirror.wait_for_a_download();
    client.notify("notifications/cancelled", json!({ "requestId": first }));

    call["_meta"] = json!({ "progressToken": 1 });
    let second = client.send("tools/call", call);
    assert_eq!(client.next()["params"]["message"], "waiting for the install that is under way");
    mirror.release_downloads();
    let answer = client.next();
    assert_eq!((&answer["id"], text_of(&answer["result"]).as_str()), (&second, "plain"));
    client.stop();
    assert_eq!(mirror.skillpen("audit --json").ok().matches(r#""action":"install""#).count(), 1);
}

#[test]
fn mcp_run_answers_the_handshake_while_it_installs() {
    let mirror = Mirror::new();
    mirror
        .write("internet/hold", "")
        .write("fixture/fixture.py", include_str!("../hosting/fixture.py"));
    mirror.write("fixture/wire.py", include_str!("../hosting/wire.py"));
    let line = "mcp run --with plain --mount ../fixture -- python3 ../fixture/fixture.py legacy";
    let mut client = StdioClient::start(&mut mirror.command(line));
    assert_eq!(client.initialize("any", json!({}))["capabilities"]["tools"]["listChanged"], true);
    assert_eq!(client.request("tools/list", json!({}))["tools"], json!([]));
    let early =
        client.send("tools/call", json!({ "name": "shell", "arguments": { "line": "echo late" } }));

    mirror.release_downloads();
    assert_eq!(client.next()["method"], "notifications/tools/list_changed");
    assert_eq!(text_of(&client.result_for(&early)).trim(), "late");
    assert_ne!(client.request("tools/list", json!({}))["tools"], json!([]));
    client.stop();
}
