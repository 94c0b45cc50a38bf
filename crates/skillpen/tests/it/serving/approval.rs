//! Installs that a person approves by elicitation, from this machine's Python index.

use serde_json::{Value, json};

use super::mcp::Desktop;
use crate::installs::lend_installers;
use crate::served::{Client, Served, result_of, text_of};
use crate::support::World;

fn world_in_need() -> (World, Value) {
    let world = World::new();
    lend_installers(&world);
    world.write("skill/requirements.txt", "six==1.16.0\n");
    world.write("skill/go.py", "import six; print(six.__version__)");
    world.skillpen(&["add", "../skill"]).says("skillpen prepare demo").ok();
    let arguments = json!({ "skill": "demo", "script": "go.py" });
    (world, json!({ "name": "skill_run_script", "arguments": arguments }))
}

fn answer(action: &str) -> Value {
    json!({ "action": action, "content": { "approve": true } })
}

#[test]
fn a_legacy_client_is_asked_in_the_middle_of_the_call() {
    let (world, call) = world_in_need();
    let mut desktop = Desktop::start(world.command(&["mcp", "serve"]));
    desktop.initialize(json!({ "elicitation": {} }));
    for (action, expected) in [("decline", "You cannot approve"), ("accept", "1.16.0")] {
        let question = desktop.ask("tools/call", call.clone());
        assert!(question["params"]["message"].as_str().unwrap().contains("six==1.16.0"));
        desktop.send(json!({ "id": question["id"], "result": answer(action) }));
        let text = text_of(&result_of(desktop.receive()));
        assert!(text.lines().any(|line| line.starts_with(expected)), "{text}");
    }
}

#[test]
fn only_a_person_who_may_install_is_asked_and_only_that_answer_counts() {
    let (world, call) = world_in_need();
    let served = Served::start(&world);
    let (admin, ann) = (&served.admin, served.user("ann"));
    let ask = |client: &Client, more: Value| {
        let mut params = call.clone();
        params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
            json!({ "elicitation": {} });
        params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        client.rpc("tools/call", params)
    };
    let is_unready = |result: Value| text_of(&result).starts_with("ENVIRONMENT_NOT_READY");
    assert!(is_unready(result_of(ask(&ann, json!({})))));
    assert!(is_unready(admin.tool("skill_run_script", call["arguments"].clone())));
    let by_model = json!({ "skill": "demo", "script": "go.py", "yes": true });
    assert_eq!(admin.tool("skill_run_script", by_model.clone())["isError"], true);

    let asked = result_of(ask(admin, json!({ "inputResponses": { "install": answer("accept") } })));
    assert_eq!(asked["resultType"], "input_required");
    let reply = |action| json!({ "requestState": asked["requestState"], "inputResponses": { "install": answer(action) } });
    let mut for_another_call = reply("accept");
    for_another_call["arguments"] = by_model;
    assert_eq!(ask(admin, for_another_call)["error"]["code"], -32602);
    assert_eq!(ask(&ann, reply("accept"))["error"]["code"], -32602);
    assert!(is_unready(result_of(ask(admin, reply("decline")))));
    assert_eq!(admin.records("action=install"), json!([]));

    assert_eq!(result_of(ask(admin, reply("accept")))["structuredContent"]["stdout"], "1.16.0\n");
    assert_eq!(ann.run("demo", "go.py").ok()["stdout"], "1.16.0\n");
}
