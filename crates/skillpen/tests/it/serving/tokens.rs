use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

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
fn redirected_output_names_a_private_file_in_place_of_the_first_token() {
    let world = World::new();
    let mut server = world.command(&["serve", "--listen", "127.0.0.1:0"]).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map_while(Result::ok);
    let line = lines.find(|line| line.contains("token"));
    let _ = (server.kill(), server.wait());
    let file = world.path("data/admin-token");
    assert_eq!(line.unwrap(), format!("The admin token is in {}", file.display()));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let token = world.read("data/admin-token");
    assert_eq!(Served::start(&world).anonymous.bearing(token.trim()).get(ME).ok()["role"], "admin");

    world.skillpen(&["backup", "../backup"]).ok();
    let restored = World::new();
    restored.skillpen(&["restore", &world.text_path("backup")]).ok();
    assert!(!restored.path("data/admin-token").exists());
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

#[test]
fn only_a_rotation_hands_on_what_a_token_owns() {
    let world = World::new();
    let served = Served::start(&world);
    let first = served.token("ann", &["--team", "red", "--expires", "30d"]);
    first.add_echo("", "mine", "hi");
    first.put("/api/v1/secrets/key", json!({ "value": "sesame" })).ok();
    first.send("PUT", "/api/v1/sessions/work/files/a", "text/plain", "a").ok();
    let owned = |client: &Client| {
        let count = |kind: &str| {
            client.get(&format!("/api/v1/{kind}")).ok()[kind].as_array().unwrap().len()
        };
        [client.skill_names("").len(), count("secrets"), count("sessions")]
    };

    let made = served.admin.post("/api/v1/tokens/ann/rotate", json!({})).ok();
    assert!(made["teams"] == json!(["red"]) && made["expires_at"].is_string(), "{made}");
    first.get(ME).refuses(401, "UNAUTHENTICATED");
    assert_eq!(owned(&first.bearing(made["token"].as_str().unwrap())), [1; 3]);

    world.skillpen(&["token", "revoke", "ann"]).ok();
    let other = served.user("ann");
    assert_eq!((other.get(ME).ok()["id"].take(), owned(&other)), (json!("token:ann~2"), [0; 3]));
    world.skillpen(&["token", "rotate", "token:ann"]).refuses("CONFLICT", "revoke that one");
    world.skillpen(&["token", "revoke", "ann"]).ok();
    assert_eq!(
        owned(&first.bearing(world.skillpen(&["token", "rotate", "token:ann"]).ok())),
        [1; 3]
    );
}

#[test]
fn the_packaged_server_prints_no_token_for_a_log_to_keep() {
    for file in
        ["systemd/skillpen.service", "server/Dockerfile", "helm/skillpen/templates/deployment.yaml"]
    {
        let path = crate::support::crate_folder().join("../../packaging").join(file);
        assert!(std::fs::read_to_string(path).unwrap().contains("--no-admin-token"), "{file}");
    }
    let world = World::new();
    let args = ["serve", "--no-admin-token", "--listen", "127.0.0.1:0", "--json"];
    let served = Served::spawn(&world, world.command(&args));
    assert!(served.announced["admin_token"].is_null());
    // The name is free, so no token was made in silence.
    assert_eq!(served.token("admin", &["--role", "admin"]).get(ME).ok()["role"], "admin");
}
