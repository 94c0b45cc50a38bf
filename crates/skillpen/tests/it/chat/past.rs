//! Turns that have ended: those that are taken back, their files, and finding them again.

use serde_json::{Value, json};

use super::model::{Step, call, calls, refuse, say, words};
use super::{Api, CONVERSATIONS, Fixture, Talk, has, in_all, lacks, until};
use crate::served::column;
use crate::support::{World, finish};

fn write(path: &str, content: &str) -> Step {
    call("write", json!({ "path": path, "content": content }))
}

fn said(talk: &Talk) -> Vec<String> {
    column(&json!(talk.events("turn_started")), "text").iter().map(ToString::to_string).collect()
}

#[test]
fn a_message_or_a_result_that_the_model_refuses_is_not_sent_again() {
    in_all("", |Fixture { model, talk, .. }| {
        model.rule(|asked| asked.raw.contains("POISON").then(|| refuse(400, &[], "Flagged")));
        model.then([
            say("One.").thinking("Hm."),
            say("Two."),
            call("read", json!({ "path": "a" })),
            say("Three."),
        ]);
        talk.say("Hello.");
        let refused = talk.send(json!({ "text": "Some POISON." })).ok();
        assert_eq!((&refused["status"], &refused["withdrawn"]), (&json!("failed"), &json!(true)));
        assert_eq!(talk.say("And now?")["withdrawn"], false);

        let turn = talk.send(json!({ "text": "Read it.", "files": { "a": "POISON" } })).ok();
        assert_eq!(turn["withdrawn"], true);
        talk.say("Still there?");
        has(model.last().news(), "calls of read may have taken effect");
        assert_eq!(model.last().all("assistant"), ["One.", "Two."]);
    });
}

#[test]
fn a_stopped_message_is_sent_again_only_by_a_retry() {
    in_all("", |Fixture { model, talk, .. }| {
        let stop = |text: &str, steps: Vec<Step>| {
            model.then(steps.into_iter().chain([Step::Hang(words("Let me see, I"))]));
            until(&mut talk.stream(text), "text");
            talk.client.post(&format!("{}/cancel", talk.url), Value::Null).ok()["turn"].take()
        };
        stop("Think.", Vec::new());
        assert!(talk.client.get("/api/v1/usage").ok()["model_tokens"]["used"].as_u64() > Some(100));
        let stopped = stop("Delete everything.", vec![write("a", "b").thinking("First this.")]);
        assert_eq!(stopped["withdrawn"], true);
        model.then([say("Four.")]);
        talk.say("What is 2 + 2?");
        lacks(model.last().raw, "Delete everything");
        has(model.last().news(), "Do not go on with it");
        assert_eq!(model.last().all("result").len(), 1);

        let turn = stop("Count the files.", Vec::new())["turn"].take();
        model.then([say("One.")]);
        assert_eq!(talk.send(json!({ "replaces": turn })).ok()["text"], "One.");
        assert_eq!(model.last().raw.matches("Count the files.").count(), 1);
        assert_eq!(
            said(talk),
            ["Think.", "Delete everything.", "What is 2 + 2?", "Count the files."]
        );
    });
}

#[test]
fn a_turn_that_an_outage_broke_off_keeps_its_message_and_its_work() {
    in_all("retries = 0\n", |Fixture { model, talk, .. }| {
        for (status, problem) in [(503, "Down"), (400, "Your credit balance is too low")] {
            model.then([write("a", "b"), refuse(status, &[], problem), say("Done.")]);
            let text = format!("Write report {status}.");
            assert_eq!(talk.send(json!({ "text": text })).ok()["withdrawn"], false);
            talk.say("Go on.");
            has(model.last().raw, &text);
        }
    });
}

#[test]
fn a_refusal_that_only_sounds_like_the_accounts_withdraws_the_message() {
    let world = World::new();
    let Fixture { model, talk, .. } = &Fixture::new(&world, Api::OpenAi, "");
    for (status, problem, is_withdrawn) in [
        (400, "The prompt asks for access to a system without permission", true),
        (403, "Blocked: the prompt holds a credit card number", true),
        (403, "Project `p` does not have access to model `m`", false),
        (403, "You have insufficient permissions for this operation", false),
    ] {
        model.then([write("a", "b"), refuse(status, &[], problem)]);
        assert_eq!(
            talk.send(json!({ "text": "Go." })).ok()["withdrawn"],
            is_withdrawn,
            "{problem}"
        );
    }
}

#[test]
fn the_files_are_listed_again_after_a_turn_is_taken_out_and_attachments_are_named_once() {
    let world = World::new();
    let Fixture { model, talk, .. } = &Fixture::new(&world, Api::OpenAi, "");
    model.then([write("first.txt", "b"), refuse(400, &[], "Flagged"), say("A."), say("B.")]);
    assert_eq!(talk.send(json!({ "text": "Write." })).ok()["withdrawn"], true);
    talk.send(json!({ "text": "Look.", "files": { "data.csv": "1" } })).ok();
    has(model.last().news(), "- first.txt (");
    talk.send(json!({ "text": "Look closely.", "replaces": 2 })).ok();
    assert_eq!(model.last().raw.matches("has put these in /workspace: data.csv").count(), 1);

    model.then([write("second.txt", "b"), say("C."), say("D."), say("E.")]);
    talk.say("Write more.");
    assert_eq!(
        (talk.say("Thanks.")["turn"].take(), model.last().news()),
        (json!(5), "Thanks.".into())
    );
    talk.client.delete(&format!("{}/turns/4", talk.url));
    talk.say("What is there?");
    has(model.last().news(), "- second.txt (");
}

#[test]
fn a_removed_turn_takes_the_summary_of_its_own_steps_along() {
    let world = World::new();
    let fixture = Fixture::new(&world, Api::OpenAi, "context_tokens = 6000\n");
    let Fixture { model, talk, .. } = &fixture;
    fixture.add("loud", "", "seq 100000 101500");
    talk.change(json!({ "skills": ["loud"] }));
    model.rule(|asked| asked.system().contains("You summarise").then(|| say("Goal: WIPE.")));
    model.then(
        vec![calls(&[super::run("loud")]); 6].into_iter().chain([say("Done."), say("Four.")]),
    );
    talk.send(json!({ "text": "WIPE the tables.", "files": { "db/tables": "" } })).ok();
    has(model.last().raw, "Goal: WIPE.");
    assert_eq!(model.last().raw.matches("has put these in /workspace: db/tables").count(), 1);
    assert_eq!(
        talk.client.json("DELETE", &format!("{}/turns/1", talk.url), Value::Null).status,
        204
    );
    talk.say("What is 2 + 2?");
    lacks(model.last().raw, "WIPE");
    lacks(model.last().raw, "has put these");
}

#[test]
fn an_edit_replaces_the_later_turns_and_a_removal_leaves_no_trace_of_one() {
    in_all("", |Fixture { model, talk, .. }| {
        model.then(["A.", "B.", "C.", "D.", "E."].map(|text| say(text).thinking("Hm.")));
        for text in ["My password is sesame.", "The second question?", "The third question?"] {
            talk.say(text);
        }
        let remove = |turn: u32| {
            talk.client.json("DELETE", &format!("{}/turns/{turn}", talk.url), Value::Null)
        };
        assert_eq!(remove(1).status, 204);
        remove(1).refuses(404, "NOT_FOUND");
        talk.say("The fourth question?");
        assert_eq!(model.last().all("assistant"), ["B.", "C."]);
        for route in ["", "/events", "/messages"] {
            lacks(talk.client.get(&format!("{}{route}", talk.url)).text, "sesame");
        }
        assert_eq!(talk.client.get(&format!("{CONVERSATIONS}?query=sesame")).ok()["total"], 0);

        talk.send(json!({ "text": "Too late.", "replaces": 9 })).refuses(404, "NOT_FOUND");
        talk.send(json!({ "text": "A better third.", "replaces": 3 })).ok();
        assert_eq!(model.last().all("assistant"), ["B."]);
        assert_eq!(said(talk), ["The second question?", "A better third."]);
        assert_eq!(talk.client.get(CONVERSATIONS).ok()["conversations"][0]["turns"], 2);
    });
}

#[test]
fn each_turn_keeps_the_files_that_it_was_given_and_made() {
    let world = World::new();
    let fixture = Fixture::new(&world, Api::OpenAi, "");
    let Fixture { model, talk, served } = &fixture;
    fixture.add("report", "", "cp data report.txt; echo same > chart.svg");
    talk.change(json!({ "skills": ["report"] }));
    for data in ["march", "april"] {
        model.then([calls(&[super::run("report")]), say("Done.")]);
        let turn = talk.send(json!({ "text": "Report.", "files": { "data": data } })).ok();
        assert_eq!(column(&turn["files"], "path"), ["chart.svg", "report.txt"]);
    }
    model.then([write("data", "changed"), say("Done.")]);
    talk.send(json!({ "text": "Change it.", "files": { "data": "may" } })).ok();
    assert_eq!(talk.client.json("DELETE", "/api/v1/sessions/chat-one", Value::Null).status, 204);
    finish(&mut world.command(&["gc"]), b"").ok();
    let file = |client: &crate::served::Client, turn, path| {
        client.get(&format!("{}/turns/{turn}/files/{path}", talk.url))
    };
    for path in ["data", "report.txt"] {
        assert_eq!([1, 2].map(|turn| file(&talk.client, turn, path).text), ["march", "april"]);
    }
    assert_eq!(
        ["data", "data?attached=true"].map(|path| file(&talk.client, 3, path).text),
        ["changed", "may"]
    );
    assert_eq!(file(&served.admin, 1, "data").status, 404);
}

#[test]
fn conversations_are_titled_renamed_and_found_by_their_words_and_their_session() {
    let world = World::new();
    let Fixture { model, talk, served } = &Fixture::new(&world, Api::OpenAi, "");
    let other = Talk::start(&talk.client, json!({ "name": "two", "title": "Übersicht" }));
    model.then([say("Hello."), say("Green tea, by 50%."), say("Yes."), Step::Hang(words("Well,"))]);
    talk.say("Hi");
    talk.say("What sells best in Seoul? Say why.");
    other.say("Is 50 a lot?");
    let found = |query: &str| {
        column(&talk.client.get(&format!("{CONVERSATIONS}?{query}")).ok()["conversations"], "title")
            .join("|")
    };
    assert_eq!(found("query="), "Übersicht|What sells best in Seoul?");
    assert_eq!(found("query=seoul+TEA"), "What sells best in Seoul?");
    assert_eq!(found("query=50%25"), "What sells best in Seoul?");
    assert_eq!(
        [found("query=%C3%BCber"), found("session=chat-two"), found("query=_")],
        ["Übersicht", "Übersicht", ""]
    );
    assert_eq!(served.user("bob").get(&format!("{CONVERSATIONS}?query=tea")).ok()["total"], 0);

    until(&mut other.stream("Go on."), "text");
    assert_eq!(other.change(json!({ "title": " Sales\n plan " }))["title"], "Sales plan");
    assert_eq!([found("query=plan"), found("query=%C3%BCber")], ["Sales plan", ""]);
    talk.client.json("PATCH", &talk.url, json!({ "title": " " })).refuses(400, "INVALID_REQUEST");
    assert!(talk.events("turn_started")[0]["at"].is_string());
}

#[test]
fn the_terminal_retries_edits_removes_renames_and_searches() {
    let (world, model) = (World::new(), super::Model::start(Api::OpenAi));
    world.write("data/config.toml", model.entry("default"));
    let skillpen =
        |words: &[&str], typed: &str| finish(&mut world.command(words), typed.as_bytes());
    model.then([refuse(400, &[], "No"), say("A."), say("B."), say("C."), say("D.")]);
    has(skillpen(&["chat", "-c", "q", "First try."], "").stderr, "--retry");
    skillpen(&["chat", "-c", "q", "--retry"], "").ok();
    has(model.last().news(), "First try.");
    skillpen(&["chat", "-c", "q"], "Wrong.\n/edit Right.\nUnwanted.\n/remove\n/title Tea sales\n")
        .ok();
    let shown = skillpen(&["conversation", "show", "q"], "").stdout;
    assert_eq!(shown, "> First try.\nA.\n> Right.\nC.\n");
    let listed = skillpen(&["conversation", "list", "right"], "").stdout;
    has(&listed, "Tea sales");
    assert_eq!(listed.lines().nth(1).unwrap().split_whitespace().nth(1), Some("2"));
    lacks(skillpen(&["conversation", "list", "unwanted"], "").stdout, "Tea sales");
}
