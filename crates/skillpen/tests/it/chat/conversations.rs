//! Agents, storage, events, and what is left after a crash.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::model::{Step, calls, say, words};
use super::{Api, CONVERSATIONS, Fixture, Talk, has, in_both, lacks, run, until};
use crate::served::{Served, column, eventually};
use crate::support::World;

#[test]
fn an_agent_chooses_and_a_conversation_can_choose_otherwise() {
    let agents = "{other}[agents.clerk]\ninstructions = 'You are a clerk.'\nmodel = 'other'\nskills = ['a']\ntools = ['skills']\n";
    in_both(agents, |fixture| {
        let (model, ann) = (&fixture.model, &fixture.talk.client);
        for name in ["a", "b"] {
            fixture.add(name, "", "");
        }
        model.then([say("1"), say("2"), say("3")]);
        let talk = Talk::start(ann, json!({ "agent": "clerk" }));
        talk.say("Hi.");
        let asked = model.last();
        assert!(
            asked.system().starts_with("You are a clerk.")
                && asked.tools().iter().all(|tool| tool.starts_with("skill_"))
        );
        assert_eq!(asked.body["model"], "other-model");
        has(asked.news(), "- a: All about a.");

        let own = json!({ "agent": "clerk", "instructions": "You are a cook.", "model": "default", "skills": ["b"] });
        Talk::start(ann, own).say("Hi.");
        assert!(
            model.last().system().starts_with("You are a cook.")
                && model.last().body["model"] == "default-model"
        );
        lacks(model.last().news(), "- a:");
        Talk::start(ann, json!({ "tools": [], "instructions": "Just talk." })).say("Hi.");
        assert_eq!((model.last().system(), model.last().tools().len()), ("Just talk.", 0));

        assert_eq!(talk.change(json!({ "add_skills": ["b"] }))["skills"], json!(["a", "b"]));
        assert_eq!(talk.change(json!({ "skills": null }))["skills"], json!(["a"]));
        assert_eq!(ann.get("/api/v1/agents").ok()["agents"], json!(["clerk"]));
    });
}

#[test]
fn a_setup_that_cannot_work_is_refused_with_the_fix() {
    let world = World::new();
    let Fixture { talk, served: _served, .. } =
        &Fixture::new(&world, Api::OpenAi, "[limits]\nconversations = 2\n");
    for (setup, status, kind, words) in [
        (json!({ "agent": "nobody" }), 400, "INVALID_REQUEST", "[agents.NAME]"),
        (json!({ "model": "gpt-5" }), 400, "INVALID_REQUEST", "Choose one of default"),
        (json!({ "skills": ["absent"] }), 404, "SKILL_NOT_FOUND", "absent"),
        (json!({ "skills": "csv-report" }), 400, "INVALID_REQUEST", "expected a sequence"),
        (json!({ "servers": ["absent"] }), 404, "NOT_FOUND", "no server"),
        (json!({ "subagents": ["absent"] }), 400, "INVALID_REQUEST", "general-purpose"),
        (json!({ "tools": ["web"] }), 400, "INVALID_REQUEST", "The sets are"),
        (json!({ "base_url": "http://127.0.0.1:1" }), 400, "INVALID_REQUEST", "unknown field"),
        (json!({ "name": " " }), 400, "INVALID_REQUEST", "1 to 120 bytes"),
        (json!({ "name": "one" }), 409, "CONFLICT", "already"),
    ] {
        has(talk.client.post(CONVERSATIONS, setup).refuses(status, kind), words);
    }
    talk.send(json!({ "text": " \n" })).refuses(400, "INVALID_REQUEST");
    talk.send(json!({ "text": "Hi.", "files": { "fine": "", "../out": "" } }))
        .refuses(400, "INVALID_REQUEST");
    assert_eq!(talk.client.get(&talk.url).ok()["turns"], 0);
    assert_eq!(talk.file("fine").status, 404);
    Talk::start(&talk.client, json!({ "name": "둘 / two?" })).change(json!({}));
    has(
        talk.client.post(CONVERSATIONS, json!({})).refuses(413, "LIMIT_EXCEEDED"),
        "limits.conversations",
    );
}

#[test]
fn events_resume_from_any_offset_during_a_turn_and_after_it() {
    in_both("", |Fixture { model, talk, .. }| {
        model.then([say("The first answer."), Step::Hang(words("0123456789abcde"))]);
        talk.say("One.");
        let begun = talk.send(json!({ "text": "Two.", "wait": false }));
        assert_eq!(begun.status, 202);
        let mut live = talk.client.open("GET", begun.header("location"), Value::Null);
        assert_eq!(live.next().unwrap().data["text"], "Two.");
        let seen = until(&mut live, "text");
        drop(live);

        let resumed = talk.client.with("last-event-id", &seen.id).open(
            "GET",
            &format!("{}/events", talk.url),
            Value::Null,
        );
        assert_eq!(
            resumed.take(2).map(|event| event.data["text"].clone()).collect::<Vec<_>>(),
            ["56789", "abcde"]
        );
        assert_eq!(talk.client.get(&talk.url).ok()["running"], true);
        let whole = talk.events_after(0);
        talk.client.post(&format!("{}/cancel", talk.url), Value::Null).ok();
        let whole: Vec<_> = whole.map(|event| event.data).collect();
        assert!(whole.iter().zip(1..).all(|(event, id)| event["id"] == id));
        for after in 0..=whole.len() {
            assert_eq!(
                talk.events_after(after as u64).map(|event| event.data).collect::<Vec<_>>(),
                whole[after..]
            );
        }

        let mut endless = talk.client.open(
            "GET",
            &format!("{}/events?follow=true&after={}", talk.url, whole.len()),
            Value::Null,
        );
        model.then([say("Three.")]);
        talk.say("Three?");
        assert_eq!(until(&mut endless, "turn_ended").data["text"], "Three.");
    });
}

#[test]
fn after_a_crash_an_interrupted_call_is_reported_and_not_repeated() {
    for api in [Api::Anthropic, Api::OpenAi] {
        let world = World::new();
        let fixture = Fixture::new(&world, api, "");
        fixture.add("pay", "", "echo paid >> ledger");
        fixture.add("slow", "", "sleep 100");
        let Fixture { model, talk, served } = fixture;
        talk.change(json!({ "skills": ["pay", "slow"] }));
        model.then([calls(&[run("slow"), run("pay")]).thinking("Both.")]);
        let seen: u64 = until(&mut talk.stream("Pay."), "tool_result").id.parse().unwrap();
        eventually("the result is stored", || {
            talk.client
                .get(&format!("{}/messages", talk.url))
                .text
                .contains("Wrote ledger")
                .then_some(())
        });
        served.stop(Signal::KILL);

        let served = Served::start(&world);
        let talk = Talk { client: talk.client.at(&served), ..talk };
        let later: Vec<_> = talk.events_after(seen).map(|event| event.data).collect();
        assert_eq!(column(&json!(later), "type"), ["tool_result", "turn_ended"]);
        assert_eq!(later[1]["status"], "interrupted");
        assert!(later[1]["steps"] == 1 && later[1]["usage"]["input_tokens"].as_u64() > Some(0));
        let tokens = |usage: &Value| {
            usage["input_tokens"].as_u64().unwrap() + usage["output_tokens"].as_u64().unwrap()
        };
        let used = || talk.client.get("/api/v1/usage").ok()["model_tokens"]["used"].take();
        assert_eq!(used(), tokens(&later[1]["usage"]));
        model.then([say("I will check.")]);
        let next = talk.say("What happened?");
        assert_eq!(next["turn"], 2);
        assert_eq!(used(), tokens(&later[1]["usage"]) + tokens(&next["usage"]));
        let asked = model.last();
        has(asked.all("result")[0], "interrupted and has not been repeated");
        has(asked.all("result")[1], "succeeded");
        assert!(asked.extends(&model.asked()[0]) && asked.all("thinking") == ["Both."]);
        assert_eq!(
            (talk.file("ledger").text.as_str(), talk.events("tool_call").len()),
            ("paid\n", 2)
        );
    }
}

#[test]
fn a_server_that_stops_ends_its_turns_and_tells_their_followers() {
    let world = World::new();
    let Fixture { model, talk, served } =
        Fixture::new(&world, Api::OpenAi, "[server]\ndrain_seconds = 1\n");
    model.then([Step::Hang(words("Well,"))]);
    let mut events = talk.stream("Talk.");
    until(&mut events, "text");
    assert!(served.stop(Signal::TERM).success());
    assert_eq!(until(&mut events, "turn_ended").data["status"], "cancelled");
}

#[test]
fn a_conversation_is_its_owners_alone_and_goes_with_its_session() {
    let world = World::new();
    let Fixture { model, talk, served } = &Fixture::new(&world, Api::OpenAi, "");
    model.then([say("Noted."), say("Who?"), say("Hm.")]);
    talk.send(json!({ "text": "My secret is 42.", "files": { "a": "42" } })).ok();
    let bot = served.token("bot", &["--role", "user", "--delegate"]);
    let bobs = Talk { client: bot.with("skillpen-user", "bob"), ..talk.clone() };
    bobs.client.get(&bobs.url).refuses(404, "NOT_FOUND");
    bobs.say("Which secret?");
    lacks(model.last().raw, "42.");
    assert_eq!(bobs.file("a").status, 404);
    assert_eq!(bot.get(CONVERSATIONS).ok()["total"], 0);
    assert_eq!(
        talk.client.get(CONVERSATIONS).ok()["conversations"][0]["title"],
        "My secret is 42. (a)"
    );

    let sharing = Talk::start(&talk.client, json!({ "session": "chat-one" }));
    sharing.say("Look.");
    has(model.last().news(), "- a (2 B");
    talk.client.delete(&sharing.url).ok();
    assert_eq!(talk.file("a").text, "42");
    talk.client.delete(&talk.url).ok();
    assert_eq!(talk.client.get("/api/v1/sessions").ok()["sessions"], json!([]));
    talk.client.get(&format!("{}/events", talk.url)).refuses(404, "NOT_FOUND");
}

#[test]
fn the_model_has_its_users_rights_and_no_more() {
    in_both("[access]\nshell = 'admin'\n", |fixture| {
        let Fixture { model, talk, served } = fixture;
        let bash = ("bash", json!({ "command": "echo $((6 * 7))" }));
        talk.change(json!({ "tools": ["skills", "files", "shell"], "skills": ["*"] }));
        let private = served.user("bob").add("private", &[("go.sh", "echo mine")]);
        talk.client.send("PUT", "/api/v1/sessions/other/files/a", "text/plain", "elsewhere").ok();
        let results = fixture.results(&[
            bash.clone(),
            run(private["skill_id"].as_str().unwrap()),
            ("read", json!({ "path": "a", "session": "other" })),
            run(&served.world.text_path("skill")),
        ]);
        for (result, words) in results.iter().zip([
            "no tool called `bash`",
            "SKILL_NOT_FOUND",
            "NOT_FOUND",
            "SKILL_NOT_FOUND",
        ]) {
            has(result, words);
        }
        has(&talk.events("notice")[0]["text"], "access.shell");

        model.then([calls(&[bash]), say("42")]);
        Talk::start(&served.admin, json!({})).say("Work it out.");
        has(model.last().news(), "42");
    });
}

#[test]
fn a_session_goes_with_its_conversation_only_if_it_was_made_for_that_alone() {
    let world = World::new();
    let Fixture { talk: Talk { client, .. }, .. } = &Fixture::new(&world, Api::OpenAi, "");
    let file = |name: &str| format!("/api/v1/sessions/chat-{name}/files/a.txt");
    client.send("PUT", &file("older"), "text/plain", "a").ok();
    Talk::start(client, json!({ "session": "chat-shared" }));
    for (name, status) in [("older", 200), ("shared", 200), ("own", 404)] {
        let talk = Talk::start(client, json!({ "name": name }));
        client.send("PUT", &file(name), "text/plain", "a").ok();
        client.delete(&talk.url).ok();
        assert_eq!(client.get(&file(name)).status, status, "{name}");
    }
    let refused = client.post(
        "/api/v1/conversations/new/messages",
        json!({ "text": "Hi.", "files": { "../a": "" } }),
    );
    assert_eq!((refused.status, client.get("/api/v1/conversations/new").status), (400, 404));
}

#[test]
#[ignore = "interop/replicas.sh"]
fn among_replicas_a_turn_has_one_owner_and_another_goes_on_after_its_death() {
    let model = super::Model::start(Api::Anthropic);
    let worlds = crate::replicas::machines(&model.entry("default"));
    let [a, b] = worlds.each_ref().map(Served::start);
    let at_a = Talk::start(&a.user("ann"), json!({ "name": "one" }));
    let at_b = Talk { client: at_a.client.at(&b), ..at_a.clone() };
    let hang = || Step::Hang(words("0123456789abcde"));
    model.then([say("The first answer."), hang(), hang(), say("The last answer.")]);
    at_a.say("One.");

    let mut events = at_b.stream("Two.");
    until(&mut events, "text");
    at_a.send(json!({ "text": "Too soon." })).refuses(409, "CONFLICT");
    assert_eq!(at_b.client.get(CONVERSATIONS).ok()["conversations"][0]["running"], true);
    has(at_b.client.post(&format!("{}/cancel", at_b.url), Value::Null).ok(), "cancelled");

    until(&mut at_b.stream("Three."), "text");
    a.stop(Signal::KILL);
    eventually("the turn is closed", || {
        (at_b.client.get(&at_b.url).json()["running"] == false).then_some(())
    });
    at_b.say("Four.");
    has(&model.last().body, "The first answer.");
    let endings = Value::from(at_b.events("turn_ended"));
    assert_eq!(column(&endings, "status"), ["completed", "cancelled", "interrupted", "completed"]);
}
