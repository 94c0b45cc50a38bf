//! The `task` tool.

use serde_json::{Value, json};

use super::model::{Asked, Step, call, calls, say, words};
use super::{Api, Fixture, has, in_both, lacks, run, until};
use crate::served::{column, eventually};
use crate::support::World;

fn task(subagent: &str, prompt: &str) -> (&'static str, Value) {
    ("task", json!({ "subagent": subagent, "prompt": prompt }))
}

fn is_a_childs(asked: &Asked) -> bool {
    asked.system().contains("for another assistant")
}

impl Fixture<'_> {
    fn subagent(&self, name: &str, more: &str) {
        let text =
            format!("---\nname: {name}\ndescription: Is {name}.\n{more}---\nYou are {name}.\n");
        self.served.world.write(&format!("data/subagents/{name}.md"), text);
    }

    fn childrens(&self) -> Vec<Asked> {
        self.model.asked().into_iter().filter(is_a_childs).collect()
    }
}

#[test]
fn a_child_has_a_fresh_context_and_the_workspace_and_only_its_last_message_returns() {
    in_both("", |fixture| {
        let Fixture { model, talk, .. } = fixture;
        talk.change(json!({ "reasoning_effort": "low", "instructions": "The parent's own." }));
        let copy = calls(&[
            ("read", json!({ "path": "in" })),
            ("write", json!({ "path": "out", "content": "made" })),
        ]);
        model.then([
            call("task", json!({ "prompt": "Copy it." })),
            copy.with(|words| words.text = "Working.".into()),
            say("Copied."),
            say("Done."),
        ]);
        let turn = talk.send(json!({ "text": "A private word.", "files": { "in": "given" } })).ok();

        let child = fixture.childrens().pop().unwrap();
        for part in ["A private word", "The parent's own"] {
            lacks(&child.raw, part);
        }
        has(child.news(), "given");
        assert_eq!((child.effort(), &child.body["model"]), (Some("low"), &json!("default-model")));
        assert_eq!(model.last().news(), "Copied.\n\n[task_id: task-1]");
        lacks(model.last().raw, "Working.");
        assert_eq!(
            (&turn["text"], &turn["steps"], &turn["files"][0]["path"]),
            (&json!("Done."), &json!(4), &json!("out"))
        );
        assert_eq!(column(&json!(talk.events("tool_call")), "task"), ["task-1", "task-1"]);

        model.then([
            call("task", json!({ "task_id": "task-1", "prompt": "And now?" })),
            say("Still copied."),
            say("Good."),
        ]);
        talk.say("Ask again.");
        let resumed = fixture.childrens().pop().unwrap();
        assert!(resumed.extends(&child) && resumed.news() == "And now?");
        has(
            &fixture.results(&[("task", json!({ "task_id": "task-9", "prompt": "Hm?" }))])[0],
            "no task `task-9`",
        );
    });
}

#[test]
fn a_childs_history_goes_with_its_turn() {
    in_both("", |fixture| {
        let Fixture { model, talk, .. } = fixture;
        model.then([call("task", json!({ "prompt": "A slip." })), say("Noted."), say("Done.")]);
        talk.say("Go.");
        model.then([say("Fine.")]);
        talk.send(json!({ "text": "Never mind.", "replaces": 1 })).ok();
        let resumed = fixture.results(&[("task", json!({ "task_id": "task-1", "prompt": "Hm?" }))]);
        has(&resumed[0], "no task `task-1`");
    });
}

#[test]
fn a_child_has_no_right_that_its_parent_lacks_and_cannot_delegate() {
    in_both("[access]\nshell = 'user'\n", |fixture| {
        for name in ["shared", "parents", "nobodys"] {
            fixture.add(name, "", "echo ran");
        }
        fixture.subagent("greedy", "tools: Read, Bash, Task, Skill\nskills: [shared, nobodys]\n");
        fixture.subagent("unchosen", "");
        fixture.talk.change(json!({ "skills": ["shared", "parents"], "tools": ["skills", "files", "subagents"], "subagents": ["greedy"] }));
        let tries = [
            run("shared"),
            run("parents"),
            run("nobodys"),
            ("bash", json!({ "command": "true" })),
            ("write", json!({ "path": "a", "content": "" })),
            task("greedy", "Again."),
        ];
        fixture.model.then([
            calls(&[task("greedy", "Try all."), task("unchosen", "Hi.")]),
            calls(&tries),
            say("Tried."),
            say("Done."),
        ]);
        fixture.talk.say("Go.");

        let child = fixture.childrens().pop().unwrap();
        assert!(child.system().starts_with("You are greedy."));
        assert_eq!(
            child.tools(),
            ["skill_search", "skill_load", "skill_read_resource", "skill_run_script", "read"]
        );
        for (result, words) in child.all("result").iter().zip([
            "ran",
            "not enabled",
            "not enabled",
            "no tool",
            "no tool",
            "no tool",
        ]) {
            has(result, words);
        }
        has(fixture.model.last().all("result")[1], "`unchosen` is not enabled");
        has(&fixture.talk.events("notice")[0]["text"], "does without the skill `nobodys`");
    });
}

#[test]
fn a_child_may_name_its_own_model_and_effort() {
    in_both("reasoning_effort = 'high'\n{other}", |fixture| {
        fixture.model.rule(|asked| is_a_childs(asked).then(|| say("Here.")));
        for (header, model, effort) in [
            ("model: inherit\n", "default-model", Some("high")),
            ("model: other\n", "other-model", None),
            ("model: other\neffort: low\n", "other-model", Some("low")),
            ("model: sonnet\n", "default-model", Some("high")),
        ] {
            fixture.subagent("helper", header);
            fixture.results(&[task("helper", "Hi.")]);
            let child = fixture.childrens().pop().unwrap();
            assert_eq!(
                (child.body["model"].as_str().unwrap(), child.effort()),
                (model, effort),
                "{header}"
            );
        }
        has(&fixture.talk.events("notice")[0]["text"], "no [models.sonnet]");
    });
}

#[test]
fn tasks_run_at_once_and_a_cancelled_one_can_be_resumed() {
    in_both("", |fixture| {
        let Fixture { model, talk, .. } = fixture;
        model.rule(|asked| {
            (is_a_childs(asked) && !asked.news().contains("Finish"))
                .then(|| Step::Hang(words("Busy")))
        });
        model.then([calls(&[
            task("general-purpose", "First."),
            task("general-purpose", "Second."),
        ])]);
        let mut events = talk.stream("Go.");
        eventually("both have begun, though neither ends", || {
            (fixture.childrens().len() == 2).then_some(())
        });
        talk.client.post(&format!("{}/cancel", talk.url), Value::Null).ok();
        assert_eq!(until(&mut events, "turn_ended").data["text"], "");

        model.then([
            call("task", json!({ "task_id": "task-2", "prompt": "Finish." })),
            say("Finished."),
            say("Done."),
        ]);
        talk.say("Go on.");
        has(model.last().all("result")[1], "give task_id task-2");
        has(fixture.childrens()[2].news(), "Second.");
        has(model.last().news(), "Finished.");
    });
}

#[test]
fn a_subagents_file_reads_the_same_however_it_was_saved() {
    let world = World::new();
    let clean = "---\nname: critic\ndescription: Reviews: code, and prose.\ntools: Read, Grep\n---\n\nYou are 비평가.\nBe fair.\n";
    let utf16 =
        [0xFEFF].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let saved: [Vec<u8>; 6] = [
        clean.into(),
        format!("\u{FEFF}{}", clean.replace('\n', "\r\n")).into(),
        utf16,
        format!(
            "\n{}",
            clean
                .replace("name: critic\n", "")
                .replace("tools: Read, Grep", "tools:\n  - read\n  - grep")
        )
        .into(),
        clean.replace("tools: Read, Grep", "Tools: [Read, Grep]  \ncolor: red").into(),
        clean.replace("tools: Read, Grep", "allowed-tools: Read Grep").into(),
    ];
    world
        .write("data/subagents/README.md", "# Ours")
        .write("data/subagents/._critic.md", "\0")
        .write("data/subagents/team/notes.md", "No header.");
    let fixture = Fixture::new(&world, Api::OpenAi, "");
    fixture.model.rule(|asked| is_a_childs(asked).then(|| say("Fine.")));
    for bytes in saved {
        world.write("data/subagents/critic.md", bytes);
        fixture.results(&[task("critic", "Look.")]);
        let child = fixture.childrens().pop().unwrap();
        assert!(child.system().starts_with("You are 비평가.\nBe fair.\n\n"), "{}", child.system());
        assert_eq!(child.tools(), ["read", "grep"]);
    }
    assert_eq!(fixture.model.last().raw.matches("- critic: Reviews: code, and prose.").count(), 1);
    let [notice] = &fixture.talk.events("notice")[..] else { panic!("one file is left out") };
    has(notice, "team/notes.md is left out: the file has no header");
}
