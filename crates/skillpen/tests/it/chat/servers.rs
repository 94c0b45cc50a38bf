//! MCP servers in a conversation.

use serde_json::{Value, json};

use super::model::{call, say};
use super::{Api, Fixture, Talk, has, lacks, until};
use crate::hosting::Site;

/// Each era of the server, each with a protocol of the model.
const PAIRS: [(&str, Api); 2] = [("legacy", Api::Anthropic), ("modern", Api::OpenAi)];

#[test]
fn a_servers_tools_have_its_name_and_run_in_its_sandbox() {
    for (era, api) in PAIRS {
        let site = Site::new();
        let settings = [
            site.entry("one", era, "hidden_tools = ['crash']"),
            site.entry("two", era, ""),
            site.entry("admins", era, "min_role = 'admin'"),
        ];
        let fixture = Fixture::new(&site, api, &settings.concat());
        fixture.talk.change(json!({ "servers": ["one"] }));
        let look = json!({ "line": format!("ls {}", site.text_path("data")) });
        let results = fixture.results(&[
            ("mcp__one__echo", json!({ "word": "안녕" })),
            ("mcp__one__shell", look),
            ("mcp__one__large", json!({ "characters": 1_000_000 })),
            ("mcp__one__crash", json!({})),
            ("mcp__two__echo", json!({})),
        ]);
        for (result, words) in results.iter().zip([
            "word",
            "No such file",
            "bytes are left out",
            "no tool called",
            "no tool called",
        ]) {
            has(result, words);
        }
        fixture.talk.change(json!({ "servers": null }));
        lacks(&fixture.results(&[("mcp__two__echo", json!({}))])[0], "no tool");
        lacks(&fixture.model.last().body["tools"], "mcp__admins__");
    }
}

#[test]
fn an_optional_server_that_is_down_is_left_out_until_it_is_back() {
    for (era, api) in PAIRS {
        let site = Site::new();
        site.write("notes/down", "");
        let Fixture { model, talk, served: _served } =
            &Fixture::new(&site, api, &site.entry("one", era, ""));
        model.then([say("Without."), say("With.")]);
        has(&talk.say("One.")["notices"][0], "The server `one` is left out");
        lacks(&model.last().body["tools"], "mcp__");

        std::fs::remove_file(site.path("notes/down")).unwrap();
        assert_eq!(talk.say("Two.")["notices"], json!([]));
        assert!(model.last().tools().contains(&"mcp__one__echo"));
        has(&talk.events("cache_broken")[0]["tools_added"], "mcp__one__echo");
    }
}

#[test]
fn a_required_server_that_is_down_fails_before_the_model_is_called() {
    let (site, world) = (Site::new(), Site::new());
    site.write("notes/down", "");
    let fixture = Fixture::new(&site, Api::OpenAi, &site.entry("one", "legacy", "required = true"));
    has(
        fixture.talk.send(json!({ "text": "Hello." })).refuses(502, "SERVER_UNAVAILABLE"),
        "`one` is required",
    );
    assert_eq!((fixture.model.asked().len(), fixture.talk.events_after(0).count()), (0, 0));

    let remote = world.remote("legacy");
    let fixture = Fixture::new(
        &world,
        Api::Anthropic,
        &format!("[servers.far]\nurl = '{}/mcp'\n", remote.origin),
    );
    fixture.talk.change(json!({ "required_servers": ["far"] }));
    has(&fixture.results(&[("mcp__far__echo", json!({ "word": "hi" }))])[0], "hi");
    drop(remote);
    fixture.talk.send(json!({ "text": "Hello." })).refuses(502, "SERVER_UNAVAILABLE");
}

#[test]
fn sampling_goes_to_the_model_only_where_the_operator_allows_it() {
    for (era, api) in PAIRS {
        let site = Site::new();
        let fixture = Fixture::new(
            &site,
            api,
            &(site.entry("may", era, "sampling = true") + &site.entry("not", era, "")),
        );
        fixture.model.rule(|asked| (asked.system() == "Rhyme.").then(|| say("Roses are red")));
        let ask = |tool| fixture.results(&[(tool, json!({ "kinds": ["poem"] }))]).remove(0);
        lacks(ask("mcp__not__ask"), "Roses");
        assert_eq!(fixture.model.asked().len(), 2);
        has(ask("mcp__may__ask"), "Roses are red");
        let sampled = &fixture.model.asked()[3];
        assert_eq!(
            (sampled.all("user"), sampled.tools().len(), &sampled.body["max_tokens"]),
            (vec!["A poem"], 0, &json!(9))
        );
        assert_eq!(fixture.talk.events("turn_ended")[1]["steps"], 3);
    }
}

#[test]
fn elicitation_goes_to_the_user() {
    for (era, api) in PAIRS {
        let site = Site::new();
        let fixture = Fixture::new(&site, api, &site.entry("one", era, ""));
        let Fixture { model, talk, served } = &fixture;
        model.then([call("mcp__one__ask", json!({ "kinds": ["age"] })), say("Thanks.")]);
        let mut events = talk.stream("Ask me.");
        let question = until(&mut events, "question").data;
        assert_eq!(
            [
                &question["server"],
                &question["message"],
                &question["schema"]["properties"]["age"]["type"]
            ],
            ["one", "Age?", "integer"]
        );
        assert_eq!(
            talk.client.get(&talk.url).ok()["questions"][0]["question"],
            question["question"]
        );

        let url = format!("{}/questions/{}", talk.url, question["question"].as_str().unwrap());
        let answer = json!({ "action": "accept", "content": { "age": 4711 } });
        Talk::start(&served.admin, json!({ "name": "one" }))
            .client
            .post(&url, answer.clone())
            .refuses(404, "NOT_FOUND");
        assert_eq!(talk.client.post(&url, answer.clone()).ok(), Value::Null);
        until(&mut events, "turn_ended");
        has(model.last().news(), "4711");
        talk.client.post(&url, answer).refuses(404, "NOT_FOUND");

        // A sender who waits for the whole turn cannot see a question.
        has(&fixture.results(&[("mcp__one__ask", json!({ "kinds": ["age"] }))])[0], "cancel");
        has(&talk.events("notice")[0]["text"], "Nobody was there to answer this: Age?");
    }
}
