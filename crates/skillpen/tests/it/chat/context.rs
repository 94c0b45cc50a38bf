//! What the prompt holds, that its start stays the same, and what it costs.

use serde_json::{Value, json};

use super::model::{call, say};
use super::{Api, Fixture, Talk, has, in_both, lacks};
use crate::hosting::Site;
use crate::served::column;

#[test]
fn the_prefix_stays_the_same_while_skills_subagents_and_files_come_and_go() {
    in_both("", |fixture| {
        let Fixture { model, talk, served } = fixture;
        for name in ["a", "b"] {
            fixture.add(name, "", "");
        }
        model.rule(|asked| (asked.forced() == Some("probe")).then(|| say("Hello.")));
        let news = |change: Value, message: Value| {
            talk.change(change);
            model.then([
                call(
                    "write",
                    json!({ "path": format!("n{}", model.asked().len()), "content": "" }),
                )
                .thinking("Hm."),
                say("Done."),
            ]);
            let turn = talk.send(message).ok();
            assert!(turn["usage"]["cache_read_tokens"].as_u64() > Some(0), "{turn:#}");
            model.asked().iter().rev().nth(1).unwrap().news()
        };
        let plain = json!({ "text": "Go." });
        has(news(json!({ "skills": ["a"] }), plain.clone()), "- a: All about a.");
        assert_eq!(news(json!({}), plain.clone()), "Go.");
        has(news(json!({}), json!({ "text": "Use @b" })), "- b: All about b.");
        has(
            news(json!({ "drop_skills": ["a"] }), plain.clone()),
            "The skill a is no longer enabled.",
        );
        served.world.write("data/subagents/critic.md", "---\ndescription: Finds faults.\n---\n");
        has(news(json!({}), plain.clone()), "- critic: Finds faults.");
        has(
            news(json!({ "subagents": [] }), plain.clone()),
            "The subagent critic is no longer enabled.",
        );
        has(news(json!({ "skills": ["*"] }), plain), "- csv-report:");
        has(
            news(json!({}), json!({ "text": "Go.", "files": { "AGENTS.md": "Use tabs." } })),
            "Use tabs.",
        );

        let asked: Vec<_> =
            model.asked().into_iter().filter(|asked| asked.forced().is_none()).collect();
        assert!(asked.windows(2).all(|pair| pair[1].extends(&pair[0])));
        assert_eq!(talk.events("cache_broken"), [Value::Null; 0]);
        assert_eq!(column(&json!(talk.events("dropped")), "name")[..2], ["a", "critic"]);
        if model.api == Api::Anthropic {
            let (body, marker) = (model.last().body, json!({ "type": "ephemeral" }));
            let ends: Vec<_> = body["messages"]
                .as_array()
                .unwrap()
                .iter()
                .map(|message| {
                    message["content"].as_array().unwrap().last().unwrap()["cache_control"]
                        == marker
                })
                .collect();
            assert!(
                body["system"][0]["cache_control"] == marker
                    && ends.ends_with(&[false, false, true, false, true])
            );
        }
    });
}

#[test]
fn a_change_that_must_break_the_cache_is_an_event() {
    in_both("[access]\nshell = 'user'\n", |fixture| {
        let Fixture { model, talk, served } = fixture;
        let header = "---\nname: own\ndescription: Has a tool.\ntools: [{name: greet}]\n---\n";
        served.admin.add("own", &[("SKILL.md", header), ("main.py", "print('greetings')")]);
        model.then([say("One.").thinking("Hm."), say("Two.")]);
        talk.say("Go.");
        talk.change(json!({ "tools": ["skills", "files", "subagents"] }));
        talk.say("Go.");
        talk.change(json!({ "skills": ["own"] }));
        has(&fixture.results(&[("skilltool_own_greet", json!({}))])[0], "greetings");
        let broken = talk.events("cache_broken");
        assert_eq!(
            [&broken[0]["tools_removed"], &broken[1]["tools_added"]],
            [&json!(["bash"]), &json!(["skilltool_own_greet"])]
        );
    });
}

#[test]
fn the_prompt_has_the_workspace_only_with_the_tools_for_it() {
    in_both("[access]\nshell = 'user'\n", |Fixture { model, talk, .. }| {
        for (path, content) in
            [("AGENTS.md", "\u{FEFF}Use tabs.\r\n"), ("src/a.rs", ""), ("src/b.rs", "")]
        {
            talk.client
                .send("PUT", &format!("/api/v1/sessions/work/files/{path}"), "text/plain", content)
                .ok();
        }
        for (set, is_told) in [("files", true), ("shell", true), ("skills", false)] {
            model.then([say("Seen.")]);
            Talk::start(&talk.client, json!({ "session": "work", "tools": [set] })).say("Look.");
            let asked = model.last();
            assert_eq!(asked.system().contains("working directory is /workspace"), is_told);
            for part in ["- src/ (2 inside)", "there:\nUse tabs."] {
                assert_eq!(asked.news().contains(part), is_told, "{}", asked.news());
            }
            lacks(asked.system(), "Use tabs.");
        }
    });
}

#[test]
fn a_guide_that_is_long_or_not_utf_8_is_told_as_far_as_it_can_be_with_a_notice() {
    in_both("context_tokens = 8000\n", |Fixture { model, talk, .. }| {
        let long = "Use tabs.\n".repeat(50_000);
        for (content, notice) in [
            (long.as_bytes(), "only its first"),
            (b"Caf\xE9", "not UTF-8"),
            (b"U\0s\0e\0", "left out"),
        ] {
            talk.client
                .send("PUT", "/api/v1/sessions/chat-one/files/AGENTS.md", "text/plain", content)
                .ok();
            model.then([say("Seen.")]);
            has(talk.say("Look.")["notices"].to_string(), notice);
            assert!(model.last().news().len() < 5000);
        }
    });
}

#[test]
fn context_shows_what_each_part_adds_to_a_request() {
    let site = Site::new();
    let fixture = Fixture::new(&site, Api::Anthropic, &site.entry("one", "legacy", ""));
    fixture.add("pdf", "", "");
    let report = site.skillpen(&["context", "--skill", "pdf", "--json"]).json();
    let items = report["items"].as_array().unwrap();
    let enabled = |kind: &str, name: &str| {
        items
            .iter()
            .find(|item| item["kind"] == kind && item["name"] == name)
            .filter(|item| item["tokens"].as_u64() > Some(0))
            .map(|item| item["enabled"] == true)
    };
    for (kind, name) in [
        ("skill", "pdf"),
        ("subagent", "general-purpose"),
        ("server", "one"),
        ("tools", "files"),
        ("tools", "skills"),
        ("tools", "subagents"),
    ] {
        assert_eq!(enabled(kind, name), Some(true), "{name}");
    }
    assert_eq!(enabled("skill", "csv-report"), Some(false));
    has(site.skillpen(&["context"]).ok(), "tokens to every request");

    fixture.talk.change(json!({ "skills": ["pdf"] }));
    assert_eq!(
        fixture.talk.client.get(&format!("{}/context", fixture.talk.url)).ok()["total_tokens"],
        report["total_tokens"]
    );
    fixture.model.then([say("Hi.")]);
    let counted = fixture.talk.say("Hi.")["usage"]["input_tokens"].as_f64().unwrap();
    let share = report["total_tokens"].as_f64().unwrap() / counted;
    assert!((0.85..1.05).contains(&share), "{share}");
}
