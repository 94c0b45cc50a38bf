//! Who may give a skill what, and which revisions have it.

use serde_json::{Value, json};

use super::SKILLS;
use crate::served::Served;
use crate::support::{World, finish};

const GRANT: &str = "/api/v1/skills/weather/grant";

#[test]
fn a_namesake_inherits_nothing() {
    let world = World::new();
    let served = Served::with_settings(&world, "[skills.weather]\nenv = { UNITS = 'metric' }\n");
    let (admin, ann, script) = (&served.admin, served.user("ann"), "${UNITS:--} ${KEY:--}");
    ann.add_echo("", "weather", script);
    assert_eq!(ann.output("weather"), "- -");

    admin.add_echo("", "weather", script);
    admin.put(GRANT, json!({ "env": { "KEY": "k" } })).ok();
    assert_eq!([ann.output("weather"), ann.output("personal.weather")], ["metric k", "- -"]);
    admin.add_echo("", "weather", &format!("new {script}"));
    admin.add_echo("?publish=false", "weather", &format!("draft {script}"));
    assert_eq!([ann.output("weather"), ann.output("weather@3")], ["new metric k", "draft - -"]);

    admin.delete(&format!("{SKILLS}/weather?purge=true")).ok();
    admin.add_echo("", "weather", script);
    assert_eq!(ann.output("weather"), "metric -");
}

#[test]
fn an_admins_grant_does_not_pass_to_code_that_the_owner_changed() {
    let world = World::new();
    let served = Served::start(&world);
    let (admin, ann) = (&served.admin, served.user("ann"));
    let id = ann.add_echo("", "weather", "old ${#KEY}")["skill_id"].take();
    let skill = format!("{SKILLS}/{}", id.as_str().unwrap());
    admin.put("/api/v1/secrets/key", json!({ "value": "operator" })).ok();
    let grant = json!({ "env": { "KEY": { "secret": "key" }, "PLAIN": "hidden" } });
    admin.put(&format!("{skill}/grant"), grant).ok();
    assert_eq!(ann.output("weather"), "old 8");
    assert!(!ann.get(GRANT).text.contains("hidden"));

    ann.add_echo("", "weather", "new ${#KEY}");
    assert_eq!(ann.output("weather"), "new 0");
    assert_eq!(ann.get(GRANT).ok()["in_force"], false);
    admin.post(&format!("{skill}/publish"), Value::Null).ok();
    assert_eq!(ann.output("weather"), "new 8");

    // In a user's grant, a secret's name means that user's own.
    ann.put(GRANT, json!({ "env": { "KEY": { "secret": "key" } } })).ok();
    ann.run("weather", "go.sh").refuses(404, "NOT_FOUND");
    ann.put("/api/v1/secrets/key", json!({ "value": "of ann" })).ok();
    assert_eq!([ann.output("weather"), admin.output(id.as_str().unwrap())], ["new 6", "new 0"]);
}

#[test]
fn a_user_grants_no_more_than_the_ceiling_even_once_it_is_lowered() {
    let world = World::new();
    let served = Served::with_settings(&world, "[ceiling]\nnetwork = 'public'\nmemory = '512M'\n");
    let ann = served.user("ann");
    ann.add_echo("", "weather", "hi");
    for (grant, status) in [
        (json!({ "network": ["localhost:5432"] }), 403),
        (json!({ "memory_bytes": 1 << 30 }), 403),
        (json!({ "timeout_seconds": 121 }), 403),
        (json!({ "netwrok": "public" }), 400),
        (json!({ "memory_bytes": 1 << 28, "network": "public" }), 200),
    ] {
        assert_eq!(ann.put(GRANT, grant.clone()).status, status, "{grant}");
    }
    assert_ne!(ann.run("weather", "go.sh").ok()["isolation"]["network"], "none");

    drop(served);
    let served = Served::with_settings(&world, "");
    let ann = ann.at(&served);
    assert_eq!(ann.run("weather", "go.sh").ok()["isolation"]["network"], "none");
    ann.put(GRANT, json!({ "network": "public" })).refuses(403, "ACCESS_DENIED");
}

#[test]
fn a_stale_form_cannot_bring_back_what_was_revoked() {
    let world = World::new();
    let served = Served::start(&world);
    let (admin, url) = (&served.admin, format!("{SKILLS}/tool/grant"));
    admin.add_echo("", "tool", "hi");
    let form = admin.put(&url, json!({ "network": "api.example.com" })).ok();
    world.skillpen(&["grant", "tool", "--clear"]).ok();
    admin.put(&url, form).refuses(409, "CONFLICT");
    let fresh = admin.get(&url).ok();
    assert!(fresh["network"].is_null());
    admin.put(&url, fresh).ok();
}

#[test]
fn a_stored_skill_gets_what_its_header_asks_for_once_the_user_agrees() {
    let world = World::with_script("echo ${#DEMO_KEY}");
    let asks = "metadata:\n  skillpen-network: api.test\n  skillpen-env: DEMO_KEY";
    world.write("skill/SKILL.md", format!("---\nname: demo\ndescription: Asks.\n{asks}\n---\n"));
    world.skillpen(&["add", "../skill"]).ok();
    let run = || world.skillpen(&["run", "demo", "go.sh"]);
    let grant = |flags: &[&str]| {
        let mut command = world.command(&[&["grant", "demo", "--asked"], flags].concat());
        finish(command.env("DEMO_KEY", "sesame"), b"")
    };
    let asked = grant(&[]);
    asked.says("will be stored as a secret").says("api.test").refuses("INVALID_REQUEST", "--yes");
    assert!(!world.skillpen(&["secret", "list"]).ok().contains("DEMO_KEY"));
    assert_eq!(run().says("demo --asked").ok(), "0");

    assert!(grant(&["--yes"]).ok().contains("api.test"));
    let ran = run();
    assert_eq!((ran.ok(), ran.stderr.contains("--asked")), ("6", false));
    world.skillpen(&["grant", "demo", "--renew"]).refuses("INVALID_REQUEST", "in a folder");
}
