//! `skillpen chat`.

use std::io::Read;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::model::{Model, Step, call, calls, refuse, say, words};
use super::{Api, has, lacks, run};
use crate::hosting::Site;
use crate::support::{World, binary, finish};

/// With no settings file.
fn chat(world: &World, model: &Model, args: &[&str]) -> Command {
    let (provider, name) =
        if model.api == Api::Anthropic { ("ANTHROPIC", "claude-x") } else { ("OPENAI", "gpt-x") };
    let mut command = world.command(&[&["chat", "--model", name], args].concat());
    command
        .env(format!("{provider}_API_KEY"), "the-secret-key\n")
        .env(format!("{provider}_BASE_URL"), &model.url);
    command
}

#[test]
fn a_key_and_a_model_are_all_that_it_takes_to_try_a_skill_on_a_file() {
    for api in [Api::Anthropic, Api::OpenAi] {
        let (world, model) =
            (World::with_script("tr a-z A-Z < in.txt > out.txt; env"), Model::start(api));
        world.write("project/in.txt", "hello");
        model.then([calls(&[run("demo")]), say("It is\tdone.\n\u{1b}[2J")]);
        let ran = finish(
            &mut chat(&world, &model, &["--skill", "../skill", "--file", "in.txt", "Shout", "it."]),
            b"",
        );
        assert_eq!(ran.ok(), "It is\tdone.\n\\u{1b}[2J");
        ran.says("skill_run_script").says("saved skillpen-out/out.txt").says("from the cache");
        assert_eq!(world.tree("project"), ["in.txt=hello", "skillpen-out/out.txt=HELLO"]);
        let asked = model.last();
        assert_eq!(asked.headers["authorization"], "Bearer the-secret-key");
        has(asked.all("user").concat(), "Shout it.");
        has(asked.news(), "PATH=");
        lacks(asked.raw, "the-secret-key");
    }
}

#[test]
fn a_saved_file_replaces_only_what_its_conversation_left_there() {
    let (world, model) = (World::new(), Model::start(Api::OpenAi));
    let write = |conversation: &str, text: &str| {
        model.then([call("write", json!({ "path": "r.md", "content": text })), say("Done.")]);
        finish(&mut chat(&world, &model, &["--conversation", conversation, "Write."]), b"").ok();
        world.tree("project/skillpen-out")
    };
    assert_eq!(write("a", "one"), ["r.md=one"]);
    assert_eq!(write("a", "two"), ["r.md=two"]);
    assert_eq!(write("b", "other"), ["r (2).md=other", "r.md=two"]);
    world.write("project/skillpen-out/r.md", "own");
    assert_eq!(write("a", "three"), ["r (2).md=other", "r (3).md=three", "r.md=own"]);
    assert_eq!(write("a", "four"), ["r (2).md=other", "r (3).md=four", "r.md=own"]);
}

#[test]
fn a_provider_that_is_guessed_is_named() {
    let (world, model) = (World::new(), Model::start(Api::Anthropic));
    for (name, is_guess) in [("mystery", true), ("anthropic/mystery", false), ("claude-x", false)] {
        model.then([say("Hello.")]);
        let mut command = world.command(&["chat", "--model", name, "Hi."]);
        command.env("ANTHROPIC_API_KEY", "key").env("ANTHROPIC_BASE_URL", &model.url);
        let ran = finish(&mut command, b"");
        assert_eq!((ran.ok(), ran.stderr.contains("so anthropic is used")), ("Hello.", is_guess));
    }
}

#[test]
fn an_attachment_replaces_no_file_of_the_same_name() {
    let (world, model) = (World::new(), Model::start(Api::OpenAi));
    world.write("project/f.csv", "precious");
    world.write("other/f.csv", "new");
    model.then([say("Seen.")]);
    let arguments = ["--workspace", ".", "--file", "f.csv", "--file", "../other/f.csv", "Look."];
    finish(&mut chat(&world, &model, &arguments), b"").says("attached as f (2).csv").ok();
    assert_eq!(world.tree("project"), ["f (2).csv=new", "f.csv=precious"]);
}

#[test]
fn a_conversation_goes_on_in_a_later_process() {
    let (world, model) = (World::new(), Model::start(Api::Anthropic));
    model.then([say("Hello, Ann.").thinking("A name."), say("Ann."), say("Who?")]);
    finish(
        &mut chat(
            &world,
            &model,
            &["--conversation", "talk", "--skill", "csv-report", "I am Ann."],
        ),
        b"",
    )
    .ok();
    let turn = finish(
        &mut chat(&world, &model, &["--conversation", "talk", "--json", "-"]),
        b"Who am I?\nTell me.",
    )
    .json();
    assert_eq!([&turn["conversation"], &turn["text"]], ["talk", "Ann."]);
    assert!(
        model.last().extends(&model.asked()[0]) && model.last().news() == "Who am I?\nTell me."
    );
    finish(&mut chat(&world, &model, &["Who am I?"]), b"").ok();
    lacks(model.last().raw, "Ann");

    has(world.skillpen(&["conversation", "list"]).ok(), "Who am I? Tell me.");
    assert_eq!(
        world.skillpen(&["conversation", "show", "talk"]).ok(),
        "> I am Ann.\nHello, Ann.\n> Who am I?\n> Tell me.\nAnn."
    );
    world.skillpen(&["conversation", "delete", "talk"]).ok();
    world.skillpen(&["conversation", "show", "talk"]).refuses("NOT_FOUND", "talk");
}

#[test]
fn the_prompt_takes_messages_and_commands_and_works_in_a_folder() {
    let (world, model) = (World::new(), Model::start(Api::OpenAi));
    world.write("project/CLAUDE.md", "Be kind.").link("project/AGENTS.md", "CLAUDE.md");
    model.then([
        call("bash", json!({ "command": "echo made > new.txt" })),
        say("One."),
        say("Two."),
    ]);
    let typed = b"/skill csv-report\r\n\nFirst.\n/context\n/drop csv-report\n/etc/hosts is a path.\n/exit\nNever.\n";
    let ran = finish(&mut chat(&world, &model, &["--workspace", ".", "--shell"]), typed);
    for part in ["One.\n", "Two.", "TOKENS"] {
        has(ran.ok(), part);
    }
    for part in ["Be kind.", "- csv-report:"] {
        has(model.asked()[0].news(), part);
    }
    has(model.last().news(), "csv-report is no longer enabled");
    assert_eq!(world.tree("project"), ["AGENTS.md@", "CLAUDE.md=Be kind.", "new.txt=made"]);
}

#[test]
fn what_is_missing_or_wrong_is_named_and_leaves_nothing() {
    let (world, model) = (World::new(), Model::start(Api::OpenAi));
    world.skillpen(&["chat", "Hi."]).refuses("INVALID_REQUEST", "--model");
    world
        .skillpen(&["chat", "--model", "claude-x", "Hi."])
        .refuses("MODEL_UNAVAILABLE", "ANTHROPIC_API_KEY is not set");
    world
        .skillpen(&["chat", "--model", "gemini/x", "Hi."])
        .refuses("MODEL_UNAVAILABLE", "GEMINI_API_KEY is not set");
    finish(&mut chat(&world, &model, &["--skill", "absent", "Hi."]), b"")
        .refuses("SKILL_NOT_FOUND", "absent");
    finish(&mut chat(&world, &model, &["--file", "absent", "Hi."]), b"")
        .refuses("INVALID_REQUEST", "absent");
    assert_eq!(world.skillpen(&["conversation", "list", "--json"]).json()["total"], 0);

    model.then([
        refuse(401, &[], "the-secret-key is wrong"),
        call("glob", json!({ "pattern": "*" })),
    ]);
    finish(&mut chat(&world, &model, &["Hi."]), b"")
        .refuses("MODEL_UNAVAILABLE", "401: [key] is wrong");
    assert_eq!(
        finish(&mut chat(&world, &model, &["--max-steps", "1", "Hi."]), b"")
            .says("--max-steps")
            .code,
        1
    );
    for (entry, words) in [
        ("api = 'other'", "unknown variant"),
        ("api = 'openai'\napi_key_env = 'sk-1'", "not the key"),
        ("api = 'openai'\nbase_url = 'host:80'", "https://"),
    ] {
        world.write("data/config.toml", format!("[models.default]\nname = 'x'\n{entry}\n"));
        world.skillpen(&["chat", "Hi."]).refuses("INVALID_REQUEST", words);
    }
}

#[test]
fn a_providers_key_goes_to_no_other_server_unless_its_entry_says_so() {
    let (world, model) = (World::new(), Model::start(Api::OpenAi));
    for (more, is_sent) in [("", false), ("api_key_env = 'OPENAI_API_KEY'", true)] {
        world.write("data/config.toml", model.entry("default") + more);
        model.then([say("Hi.")]);
        finish(world.command(&["chat", "Hi."]).env("OPENAI_API_KEY", "the-secret-key"), b"").ok();
        assert_eq!(model.last().headers.contains_key("authorization"), is_sent);
    }
}

#[test]
fn a_signal_cancels_the_turn_and_another_process_must_wait_for_it() {
    let (world, model) = (World::new(), Model::start(Api::OpenAi));
    model.then([Step::Hang(words("Well,")), say("Fine.")]);
    let mut first = chat(&world, &model, &["-c", "talk", "Talk."]).spawn().unwrap();
    first.stdout.as_mut().unwrap().read_exact(&mut [0; 5]).unwrap();
    finish(&mut chat(&world, &model, &["-c", "talk", "Me too."]), b"")
        .refuses("CONFLICT", "in the middle of a turn");
    kill_process(Pid::from_child(&first), Signal::INT).unwrap();
    assert_eq!(first.wait().unwrap().code(), Some(130));
    finish(&mut chat(&world, &model, &["-c", "talk", "Go on."]), b"").ok();
    assert_eq!(model.last().all("assistant"), ["Well,"]);
}

#[test]
fn a_person_at_a_terminal_fills_in_a_servers_form() {
    let (site, model) = (Site::new(), Model::start(Api::OpenAi));
    site.write("data/config.toml", model.entry("default") + &site.entry("one", "legacy", ""))
        .write("typist.py", include_str!("typist.py"));
    model.then([call("mcp__one__ask", json!({ "kinds": ["age"] })), say("Thanks.")]);
    let keys = json!([
        ["> ", "Ask me.\r"],
        ["[y/N] ", "y\r"],
        ["number): ", "old\r"],
        ["old", ""],
        ["number): ", "4711\r"],
        ["Thanks.", ""],
        ["> ", "\u{4}"]
    ]);
    let mut command = site.prepare("python3", &["../typist.py", &keys.to_string()]);
    finish(command.arg(binary()).arg("chat").env("TERM", "xterm"), b"")
        .says("The server `one` asks")
        .ok();
    has(model.last().news(), "4711");
}
