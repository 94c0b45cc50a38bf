//! What passes between a client and a server, in each pairing of eras.

use serde_json::{Value, json};

use super::talker::{ERAS, Talker, answer_to};
use super::{Site, assert_has};
use crate::served::{Client, Served, column, modern, result_of, text_of};

/// Everything that the relay carries, for a client of each era. `prefix` is that of names and URIs.
pub(super) fn carries_everything(client: &Client, path: &str, server: Option<&str>) {
    let named = |name: &str| server.map_or(name.to_owned(), |server| format!("{server}__{name}"));
    let uri =
        server.map_or("note://today".to_owned(), |server| format!("mcp://{server}/note://today"));
    client.mcp_at(path).tools_with(&named("echo"));
    for era in ERAS {
        let talker = Talker::new(client, path, era);
        let kinds = json!({ "kinds": ["elicitation", "sampling", "roots"] });
        let answers = json!({
            "elicitation": answer_to("elicitation/create"),
            "sampling": answer_to("sampling/createMessage"),
            "roots": answer_to("roots/list"),
        });
        assert_eq!(talker.tool(&named("ask"), kinds)["structuredContent"], answers, "{era}");

        let mut meta = json!({ "progressToken": "mine" });
        match era {
            "legacy" => drop(talker.result("logging/setLevel", json!({ "level": "warning" }))),
            _ => meta["io.modelcontextprotocol/logLevel"] = "warning".into(),
        }
        let (response, heard) =
            talker.talk("tools/call", json!({ "name": named("chatter"), "_meta": meta }));
        let heard: Vec<_> = heard.iter().map(|message| &message["params"]).collect();
        let wanted = [
            json!({ "progressToken": "mine", "progress": 1, "total": 2 }),
            json!({ "level": "error", "data": "loud" }),
        ];
        assert_eq!(heard, [&wanted[0], &wanted[1]], "{era}");
        assert_eq!(
            response["result"]["resultType"].as_str(),
            (era == "modern").then_some("complete")
        );

        let prompts = column(&talker.result("prompts/list", json!({}))["prompts"], "name");
        let prompt = prompts.iter().find(|name| name.starts_with(&named("greet"))).unwrap();
        let greeting =
            talker.result("prompts/get", json!({ "name": prompt, "arguments": { "whom": "Ann" } }));
        assert_eq!(greeting["messages"][0]["content"]["text"], "Hello, Ann");
        let completing = json!({ "ref": { "type": "ref/prompt", "name": prompt }, "argument": { "name": "whom", "value": "" } });
        assert_eq!(
            talker.result("completion/complete", completing)["completion"]["values"][0],
            "greet.v2"
        );
        assert!(
            column(&talker.result("resources/list", json!({}))["resources"], "uri").contains(&uri)
        );
        assert_eq!(
            talker.result("resources/read", json!({ "uri": uri }))["contents"],
            json!([{ "uri": uri, "text": "nothing" }])
        );

        let mut news = talker.listen(&uri).map(|event| event.data);
        assert_eq!(talker.tool(&named("touch"), json!({}))["content"][0]["uri"], uri);
        let update = news.find(|message| message["method"] == "notifications/resources/updated");
        assert_eq!(update.unwrap()["params"]["uri"], uri, "{era}");
        talker.tool(&named("turn"), json!({ "description": "Is honest." }));
        assert!(news.any(|message| message["method"] == "notifications/tools/list_changed"));

        let waiting = json!({ "name": named("wait"), "arguments": { "name": era }, "_meta": { "progressToken": 1 } });
        drop(talker.open("tools/call", waiting));
        crate::served::eventually("the call is cancelled", || {
            let about = talker.tool(&named("about"), json!({}));
            about["structuredContent"]["cancelled"]
                .as_array()
                .unwrap()
                .contains(&era.into())
                .then_some(())
        });
    }
}

#[test]
fn everything_passes_in_all_four_pairings_at_both_endpoints() {
    for era in ERAS {
        let site = Site::new();
        let served = site.serve(era, "");
        carries_everything(&served.user("ann"), "/mcp/one", None);
        carries_everything(&served.user("bob"), "/mcp", Some("one"));
    }
}

#[test]
fn unknown_fields_methods_and_large_integers_pass_unchanged() {
    const LARGE: &str = "1180591620717411303425";
    let site = Site::new();
    let served = site.serve("legacy", "");
    for (path, name) in [("/mcp/one", "echo"), ("/mcp", "one__echo")] {
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":{LARGE},"method":"tools/call","params":{{"name":"{name}","arguments":{{"n":{LARGE}}}}}}}"#
        );
        let answer = served.admin.send("POST", path, "application/json", body).text;
        for part in [
            format!(r#""id":{LARGE}"#),
            format!(r#""n": {LARGE}"#),
            r#""unheardOf": [{"kept": true}]"#.into(),
        ] {
            assert_has(&answer, &part);
        }
        let listing = served.admin.mcp_at(path).open_rpc("tools/list", json!({})).rest().text;
        assert_has(&listing, &format!(r#""unheardOf":{LARGE}"#));
        assert_has(&listing, "taskSupport");
    }
    let one = served.admin.one();
    assert_eq!(
        result_of(one.rpc("skills/list", json!({})))["skills"][0]["uri"],
        "skill://own/SKILL.md"
    );
    assert_eq!(one.open_rpc("no/such", json!({})).status(), 404);
}

#[test]
fn a_question_that_the_client_cannot_take_names_the_capability() {
    for server_era in ERAS {
        let site = Site::new();
        let served = site.serve(server_era, "");
        for era in ERAS {
            let talker = Talker::able_to(&served.admin, "/mcp/one", era, json!({ "roots": {} }));
            let (response, _) = talker.talk(
                "tools/call",
                json!({ "name": "ask", "arguments": { "kinds": ["sampling"] } }),
            );
            assert_has(&response["error"]["message"], "sampling");
            if era == "modern" {
                assert_eq!(response["error"]["code"], -32021);
                assert_eq!(
                    response["error"]["data"],
                    json!({ "requiredCapabilities": { "sampling": {} } })
                );
            }
        }
    }
}

#[test]
fn a_request_state_is_good_only_for_its_caller_and_its_call() {
    for era in ERAS {
        let site = Site::new();
        let served = site.serve(era, "shared = true");
        let (ann, bob) = (served.user("ann").one(), served.user("bob").one());
        let meta = json!({ "io.modelcontextprotocol/clientCapabilities": { "roots": {} } });
        let mut call =
            modern(json!({ "name": "ask", "arguments": { "kinds": ["roots"] }, "_meta": meta }));
        let asked = result_of(ann.rpc("tools/call", call.clone()));
        assert_eq!(asked["resultType"], "input_required");
        call["requestState"] = asked["requestState"].clone();
        assert_eq!(
            result_of(ann.rpc("tools/call", call.clone()))["inputRequests"],
            asked["inputRequests"],
            "unanswered, it asks again"
        );

        let asked = result_of(ann.rpc("tools/call", {
            call.as_object_mut().unwrap().remove("requestState");
            call.clone()
        }));
        let key = asked["inputRequests"].as_object().unwrap().keys().next().unwrap();
        (call["requestState"], call["inputResponses"]) =
            (asked["requestState"].clone(), json!({ key: { "roots": [] } }));
        let with = |key: &str, value: Value| {
            let mut other = call.clone();
            other[key] = value;
            other
        };
        let forged =
            with("requestState", format!("{} ", call["requestState"].as_str().unwrap()).into());
        for (client, call) in
            [(&bob, call.clone()), (&ann, forged), (&ann, with("name", "echo".into()))]
        {
            assert_eq!(client.rpc("tools/call", call)["error"]["code"], -32602);
        }
        assert_eq!(
            result_of(ann.rpc("tools/call", call))["structuredContent"]["roots"],
            json!({ "roots": [] })
        );
    }
}

#[test]
fn a_servers_era_is_found_however_it_takes_the_probe() {
    let site = Site::new();
    let habits = [
        ("deaf", "legacy ignores-discover"),
        ("frail", "legacy dies-at-discover"),
        ("late", "modern slow"),
    ];
    let served = Served::with_settings(
        &site,
        &habits.map(|(name, words)| site.entry(name, words, "")).concat(),
    );
    for (name, _) in habits {
        assert_eq!(
            text_of(&served.admin.mcp_at(&format!("/mcp/{name}")).tool("fickle", json!({}))),
            "called"
        );
    }
}

#[test]
fn two_tools_stand_for_a_large_catalogue() {
    let site = Site::new();
    let served = site.serve("legacy", "hidden_tools = ['shell']");
    served.admin.one().about();
    let client = served.admin.mcp_at("/mcp?tools=server-search");
    assert_eq!(client.tool_names(), ["server_tool_search", "server_tool_call"]);
    let search = |query: &str| {
        client.tool("server_tool_search", json!({ "query": query }))["structuredContent"]["tools"]
            .take()
    };
    let found = search("repeat my arguments");
    assert_eq!(
        (&found[0]["name"], &found[0]["inputSchema"]),
        (&json!("one__echo"), &json!({ "type": "object" }))
    );
    assert_eq!(search("shell"), json!([]));
    let called =
        client.tool("server_tool_call", json!({ "name": "one__echo", "arguments": { "a": 1 } }));
    assert_eq!(called["structuredContent"], json!({ "a": 1 }));
    client.fails("server_tool_call", json!({ "name": "one__shell" }), "ACCESS_DENIED");
    assert_eq!(column(&site.calls().into(), "target"), ["one/about", "one/echo", "one/shell"]);
}
