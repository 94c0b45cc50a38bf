use serde_json::json;

use super::sql;
use crate::served::{Client, Served};
use crate::support::World;

const ME: &str = "/api/v1/me";

#[test]
fn the_first_token_is_printed_once_and_kept_nowhere() {
    let world = World::new();
    let first = Served::start(&world);
    let token = first.announced["admin_token"].as_str().unwrap().to_owned();
    assert_eq!(first.admin.get(ME).ok()["role"], "admin");
    drop(first);

    let second = Served::start(&world);
    assert!(second.announced["admin_token"].is_null());
    assert!(
        !second.anonymous.bearing(&token).get("/api/v1/tokens").ok().to_string().contains(&token)
    );
    let files = std::fs::read_dir(world.path("data")).unwrap().map(|entry| entry.unwrap().path());
    for path in files.chain([world.path("server.log")]) {
        let content = std::fs::read(&path).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&content).contains(&token), "{}", path.display());
    }
}

#[test]
fn a_token_stops_at_once_when_it_is_revoked_or_expires() {
    let world = World::new();
    let served = Served::start(&world);
    let (ann, brief) = (served.user("ann"), served.token("brief", &["--expires", "1h"]));
    let why = |client: &Client| {
        let answer = client.get(ME);
        assert!(answer.header("www-authenticate").starts_with("Bearer"));
        answer.refuses(401, "UNAUTHENTICATED")["message"].to_string()
    };
    ann.add_echo("", "mine", "hi");
    brief.get(ME).ok();
    world.skillpen(&["token", "create", "ann"]).refuses("CONFLICT", "revoke");
    world.skillpen(&["token", "create", "ann/bob"]).refuses("INVALID_REQUEST", "letters");

    world.skillpen(&["token", "revoke", "ann"]).ok();
    assert!(why(&ann).contains("revoked"));
    assert_eq!(served.user("ann").output("mine"), "hi");
    assert!(why(&ann).contains("revoked"));
    let past = "json_set(record, '$.expires_at', '2020-01-01T00:00:00Z')";
    sql(&world, &format!("UPDATE tokens SET record = {past} WHERE name = 'brief'"));
    assert!(why(&brief).contains("expired"));
    assert!(why(&served.anonymous.with("authorization", "Basic YTpi")).contains("no bearer"));
}

#[test]
fn a_scope_takes_an_admins_powers_away_but_leaves_the_metrics() {
    let world = World::new();
    let served = Served::start(&world);
    let scraper = served.token("scraper", &["--role", "admin", "--scope", "read"]);
    assert_eq!(scraper.get("/metrics").status, 200);
    scraper.get("/api/v1/audit").refuses(403, "ACCESS_DENIED");
    let request = json!({ "name": "more", "role": "admin" });
    scraper.post("/api/v1/tokens", request).refuses(403, "ACCESS_DENIED");
}

#[test]
fn a_chatbots_users_are_kept_apart_and_are_never_admins() {
    let world = World::new();
    let served = Served::start(&world);
    let bot = served.token("bot", &["--role", "admin", "--delegate"]);
    let other_bot = served.token("other", &["--delegate"]);
    let kim = bot.with("skillpen-user", "김민수");
    assert_eq!(kim.get(ME).ok()["id"], "token:bot/김민수");
    kim.get("/api/v1/audit").refuses(403, "ACCESS_DENIED");
    kim.add_echo("", "mine", "hi");
    let run = kim.detach("mine", "go.sh");
    kim.get(&run).ok();

    for stranger in
        [&bot.with("skillpen-user", "bob"), &other_bot.with("skillpen-user", "김민수"), &bot]
    {
        stranger.run("mine", "go.sh").refuses(404, "SKILL_NOT_FOUND");
        stranger.get(&run).refuses(404, "NOT_FOUND");
    }
    served.admin.with("skillpen-user", "bob").get(ME).refuses(403, "ACCESS_DENIED");
    bot.with("skillpen-user", "").get(ME).refuses(400, "INVALID_REQUEST");
}
