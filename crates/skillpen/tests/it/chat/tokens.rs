//! What counts towards the daily quota when a request or a turn does not end well.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::model::{Asked, Step, refuse, say, words};
use super::{Api, Fixture, Talk, has, in_both, until};
use crate::served::{Served, eventually};
use crate::support::World;

const SMALL_WINDOW: &str = "context_tokens = 6000\n";

fn used(talk: &Talk) -> u64 {
    talk.client.get("/api/v1/usage").ok()["model_tokens"]["used"].as_u64().unwrap()
}

fn tokens(turn: &Value) -> u64 {
    ["input_tokens", "output_tokens"].iter().map(|kind| turn["usage"][kind].as_u64().unwrap()).sum()
}

#[track_caller]
fn is_estimate_of(tokens: u64, asked: &Asked) {
    let size = asked.raw.len() as u64 / 4;
    assert!((size * 2 / 3..size * 4 / 3).contains(&tokens), "{tokens} for a request of {size}");
}

/// Leaves a turn in a summary whose first piece is written and whose second hangs. Returns the
/// tokens of the turn before.
fn hang_in_summary(Fixture { model, talk, .. }: &Fixture) -> u64 {
    let long = "word ".repeat(2400);
    model.then([say("Read."), say("The gist."), Step::Hang(words("Well,"))]);
    let before = tokens(&talk.say(&long));
    talk.send(json!({ "text": long, "wait": false }));
    eventually("the second piece is asked for", || (model.asked().len() == 3).then_some(()));
    has(model.last().system(), "You summarise");
    before
}

#[test]
fn a_reply_that_breaks_off_counts_and_a_refusal_does_not() {
    in_both("", |Fixture { model, talk, .. }| {
        let overloaded = "data: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";
        model.then([
            Step::Break(words("Half of a rep"), ""),
            Step::Raw(200, "text/event-stream", overloaded),
            refuse(429, &[("retry-after-ms", "1")], "Slow down"),
            say("Whole."),
        ]);
        let turn = talk.say("Hello.");
        is_estimate_of(used(talk) - tokens(&turn), &model.asked()[0]);
    });
}

#[test]
fn a_summary_that_is_cancelled_counts() {
    in_both(SMALL_WINDOW, |fixture| {
        let (Fixture { model, talk, .. }, before) = (fixture, hang_in_summary(fixture));
        let turn =
            talk.client.post(&format!("{}/cancel", talk.url), Value::Null).ok()["turn"].take();
        is_estimate_of(used(talk) - before - tokens(&turn), &model.last());
    });
}

#[test]
fn a_finished_summary_still_counts_after_a_crash() {
    let world = World::new();
    let fixture = Fixture::new(&world, Api::OpenAi, SMALL_WINDOW);
    let before = hang_in_summary(&fixture);
    let Fixture { model, talk, served } = fixture;
    eventually("the first piece is stored", || (used(&talk) > before).then_some(()));
    let seen = until(&mut talk.events_after(0), "turn_ended").id.parse().unwrap();
    served.stop(Signal::KILL);

    let served = Served::start(&world);
    let talk = Talk { client: talk.client.at(&served), ..talk };
    let turn = until(&mut talk.events_after(seen), "turn_ended").data;
    assert_eq!(turn["status"], "interrupted");
    assert_eq!(turn["usage"]["input_tokens"], model.asked()[1].raw.len() / 4);
    assert_eq!(used(&talk), before + tokens(&turn));
}
