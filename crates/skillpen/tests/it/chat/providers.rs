//! What single providers ask for, as their SDKs and their users' reports have it. A stand-in plays them.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::model::{Step, call, refuse, say, words};
use super::{Api, Fixture, has, in_all, lacks};
use crate::hosting::Site;
use crate::support::World;

#[test]
fn a_refusal_of_tools_on_chat_completions_names_the_setting_that_mends_it() {
    let world = World::new();
    let Fixture { model, talk, served: _served } = &Fixture::new(&world, Api::OpenAi, "");
    let refusal = "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions. Please use /v1/responses instead.";
    model.then([refuse(400, &[], refusal)]);
    let turn = talk.send(json!({ "text": "Hello." })).ok();
    has(turn["error"]["hint"].as_str().unwrap(), r#"api = "openai-responses""#);
}

#[test]
fn a_response_that_fails_or_is_cut_off_in_its_stream_is_reported_as_such() {
    let world = World::new();
    let Fixture { model, talk, served: _served } = &Fixture::new(&world, Api::Responses, "");
    let busy =
        "data: {\"type\":\"error\",\"code\":\"rate_limit_exceeded\",\"message\":\"Slow down\"}\n\n";
    let failed = "data: {\"type\":\"response.failed\",\"response\":{\"error\":{\"code\":\"invalid_prompt\",\"message\":\"Flagged\"}}}\n\n";
    model.then([Step::Break(words("Half of it"), busy), Step::Break(words("Half of it"), failed)]);
    has(&talk.send(json!({ "text": "One." })).ok()["error"]["message"], "400: Flagged");
    has(&talk.events("retry")[0]["reason"], "429: Slow down");

    model.then([say("").thinking("Hm.").with(|words| words.is_cut = true), say("Yes.")]);
    assert_eq!(talk.send(json!({ "text": "Two." })).ok()["stop_reason"], "max_output");
    talk.say("Three.");
    assert!(model.last().all("thinking").is_empty());
}

#[test]
fn a_wait_in_the_body_is_kept_to_and_an_error_page_is_shown_by_its_title() {
    let world = World::new();
    let Fixture { model, talk, served: _served } =
        &Fixture::new(&world, Api::OpenAi, "retries = 1\n");
    let wait = r#"[{"error":{"code":429,"message":"Quota","details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"0.03s"}]}}]"#;
    let page =
        "<!DOCTYPE html><html><head><title>502 Bad Gateway</title><style>p{}</style></head></html>";
    model.then([Step::Raw(429, "application/json", wait), Step::Raw(502, "text/html", page)]);
    let turn = talk.send(json!({ "text": "Hello." })).ok();
    assert_eq!(talk.events("retry")[0]["seconds"], 0.03);
    has(turn["error"]["message"].as_str().unwrap(), "a web page called \"502 Bad Gateway\"");
    lacks(&turn["error"], "<");
}

#[test]
fn a_screenshot_of_a_whole_page_is_scaled_down() {
    let mut file = Cursor::new(Vec::new());
    image::DynamicImage::new_luma8(90, 9000).write_to(&mut file, image::ImageFormat::Png).unwrap();
    let files = json!([{ "path": "page.png", "content": BASE64_STANDARD.encode(file.get_ref()), "encoding": "base64" }]);
    in_all("images = true\n", |Fixture { model, talk, .. }| {
        model.then([call("read", json!({ "path": "page.png" })), say("I see.")]);
        talk.send(json!({ "text": "Look.", "files": files })).ok();
        let raw = model.last().raw;
        let sent = raw[raw.find("iVBORw0KGgo").unwrap()..].split('"').next().unwrap();
        let sent = image::load_from_memory(&BASE64_STANDARD.decode(sent).unwrap()).unwrap();
        assert_eq!((sent.width(), sent.height()), (20, 2000));
    });
}

#[test]
fn a_large_image_is_known_by_its_content() {
    let mut file = Cursor::new(Vec::new());
    image::DynamicImage::new_luma8(9, 9).write_to(&mut file, image::ImageFormat::Png).unwrap();
    let mut file = file.into_inner();
    file.resize(3 << 20, 0);
    let world = crate::support::World::new();
    let Fixture { model, talk, .. } = &Fixture::new(&world, Api::Anthropic, "images = true\n");
    talk.client.send("PUT", "/api/v1/sessions/chat-one/files/shot", "image/png", &file[..]).ok();
    model.then([call("read", json!({ "path": "shot" })), say("I see.")]);
    talk.say("Look.");
    has(model.last().raw, "iVBORw0KGgo");
}

#[test]
fn tools_past_the_limit_of_a_request_are_found_by_a_search() {
    for api in [Api::Anthropic, Api::OpenAi, Api::Responses] {
        let site = Site::new();
        let fixture = Fixture::new(&site, api, &site.entry("one", "modern crowded", ""));
        let Fixture { model, talk, .. } = &fixture;
        talk.change(json!({ "servers": ["one"] }));
        if api == Api::Anthropic {
            model.then([say("Fine.")]);
            talk.say("Hello.");
            assert!(model.last().tools().len() > 140);
            continue;
        }
        let results = fixture.results(&[
            ("server_tool_search", json!({ "query": "topic73y" })),
            ("server_tool_call", json!({ "name": "mcp__one__t73" })),
            ("server_tool_call", json!({ "name": "bash", "arguments": { "command": "id" } })),
        ]);
        assert!(model.last().tools().len() < 20 && model.last().tools().contains(&"read"));
        has(&results[0], "mcp__one__t73");
        has(&results[1], "from 73");
        has(&results[2], "NOT_FOUND");
        has(&talk.events("notice")[0]["text"], "up to 128 tools");
    }
}
