//! Several servers, each with a data folder of its own, on one PostgreSQL and one bucket.

mod counter;
mod failures;
mod sharing;
mod storage;

use serde_json::{Value, json};

use crate::backing::Backing;
use crate::served::{Client, Served};
use crate::support::World;

const EXECUTIONS: &str = "/api/v1/executions";
/// Runs its argument.
const SHELL: [(&str, &str); 1] = [("go.sh", "eval \"$1\"")];

/// Two machines of one installation. `settings` may start with more keys of `[server]`.
pub fn machines(settings: &str) -> [World; 2] {
    let backing = Backing { key: Some("5a".repeat(32)), ..Backing::new() };
    [(); 2].map(|()| {
        let world = World::on(Some(backing.clone()));
        world.write("data/config.toml", format!("[server]\nlease_seconds = 5\n{settings}"));
        world
    })
}

/// The same user at each replica, who has the skill `shell`.
fn user_at(served: [&Served; 2]) -> [Client; 2] {
    served[0].admin.add("shell", &SHELL);
    let ann = served[0].user("ann");
    served.map(|served| ann.at(served))
}

fn request(session: Option<&str>, line: &str) -> Value {
    json!({ "skill": "shell", "script": "go.sh", "args": [line], "session": session })
}

/// What a line of shell prints in the session `work`.
#[track_caller]
fn says(client: &Client, line: &str) -> String {
    let execution = client.post(EXECUTIONS, request(Some("work"), line)).ok();
    assert_eq!(execution["status"], "succeeded", "{execution:#}");
    execution["stdout"].as_str().unwrap().trim().to_owned()
}
