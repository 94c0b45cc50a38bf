//! Conversations, against a scripted model server in each protocol, with real sandboxes behind the tools.

mod advice;
mod context;
mod conversations;
mod live;
mod model;
mod past;
mod peers;
mod providers;
mod servers;
mod skills;
mod subagents;
mod terminal;
mod tokens;
mod turns;
mod wire;
mod wire_responses;

use serde_json::{Value, json};

use self::model::Model;
use self::wire::Api;
use crate::served::{Client, Event, Events, Served};
use crate::support::World;

const CONVERSATIONS: &str = "/api/v1/conversations";

/// A server with a scripted model, and a user who has a conversation there.
struct Fixture<'w> {
    served: Served<'w>,
    model: Model,
    talk: Talk,
}

#[derive(Clone)]
struct Talk {
    client: Client,
    url: String,
}

/// `settings` follow the model's table, so they may start with more of its keys.
fn in_both(settings: &str, test: impl Fn(&Fixture)) {
    for api in [Api::Anthropic, Api::OpenAi] {
        test(&Fixture::new(&World::new(), api, settings));
    }
}

fn in_all(settings: &str, test: impl Fn(&Fixture)) {
    in_both(settings, &test);
    test(&Fixture::new(&World::new(), Api::Responses, settings));
}

impl<'w> Fixture<'w> {
    fn new(world: &'w World, api: Api, settings: &str) -> Self {
        eprintln!("{api:?}");
        let model = Model::start(api);
        let served = Served::with_settings(
            world,
            &(model.entry("default") + &settings.replace("{other}", &model.entry("other"))),
        );
        let talk = Talk::start(&served.user("ann"), json!({ "name": "one" }));
        Self { served, model, talk }
    }

    /// A global skill whose `go.sh` is `script`. `more` goes into its header.
    fn add(&self, name: &str, more: &str, script: &str) {
        let text = format!(
            "---\nname: {name}\ndescription: All about {name}.\n{more}---\nThe body of {name}.\n"
        );
        self.served.admin.add(name, &[("SKILL.md", &text), ("go.sh", script)]);
    }

    /// The results of these calls, as the model gets them in one more turn.
    #[track_caller]
    fn results(&self, calls: &[(&str, Value)]) -> Vec<String> {
        self.model.then([model::calls(calls), model::say("Done.")]);
        self.talk.say("Go on.");
        let asked = self.model.last();
        asked
            .all("result")
            .iter()
            .rev()
            .take(calls.len())
            .rev()
            .map(|text| text.to_string())
            .collect()
    }
}

impl Talk {
    #[track_caller]
    fn start(client: &Client, setup: Value) -> Self {
        let answer = client.post(CONVERSATIONS, setup);
        assert_eq!(answer.status, 201, "{}", answer.text);
        Self { client: client.clone(), url: answer.header("location").to_owned() }
    }

    #[track_caller]
    fn change(&self, change: Value) -> Value {
        self.client.json("PATCH", &self.url, change).ok()
    }

    fn send(&self, message: Value) -> crate::served::Answer {
        self.client.post(&format!("{}/messages", self.url), message)
    }

    /// A turn that must complete.
    #[track_caller]
    fn say(&self, text: &str) -> Value {
        let turn = self.send(json!({ "text": text })).ok();
        assert_eq!(turn["status"], "completed", "{turn:#}");
        turn
    }

    fn stream(&self, text: &str) -> Events {
        self.client.open(
            "POST",
            &format!("{}/messages", self.url),
            json!({ "text": text, "stream": true }),
        )
    }

    fn events_after(&self, id: u64) -> Events {
        self.client.open("GET", &format!("{}/events?after={id}", self.url), Value::Null)
    }

    /// All so far of one type.
    fn events(&self, kind: &str) -> Vec<Value> {
        self.events_after(0).filter(|event| event.name == kind).map(|event| event.data).collect()
    }

    fn file(&self, path: &str) -> crate::served::Answer {
        let session = self.client.get(&self.url).ok()["session"].take();
        self.client.get(&format!("/api/v1/sessions/{}/files/{path}", session.as_str().unwrap()))
    }
}

fn run(skill: &str) -> (&'static str, Value) {
    ("skill_run_script", json!({ "skill": skill, "script": "go.sh" }))
}

#[track_caller]
fn until(events: &mut Events, kind: &str) -> Event {
    events.find(|event| event.name == kind).unwrap_or_else(|| panic!("no {kind} came"))
}

#[track_caller]
fn has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

#[track_caller]
fn lacks(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "{part:?} is in {text:?}");
}
