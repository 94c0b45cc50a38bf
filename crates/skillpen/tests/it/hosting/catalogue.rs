//! Who has which servers.

use serde_json::json;

use super::{Site, assert_has};
use crate::served::{Served, column};

#[test]
fn min_role_holds_for_calls_as_for_lists() {
    let site = Site::new();
    let served = site.serve("legacy", "min_role = 'admin'");
    served.admin.tools_with("one__echo");
    let ann = served.user("ann");
    assert!(!ann.tool_names().iter().any(|name| name.starts_with("one__")));
    assert_eq!(ann.get("/api/v1/servers").ok(), json!({ "servers": [] }));
    ann.fails("one__echo", json!({}), "ACCESS_DENIED");
    assert_has(
        &ann.rpc("resources/read", json!({ "uri": "mcp://one/note://today" }))["error"],
        "ACCESS_DENIED",
    );
    ann.one().open_rpc("tools/list", json!({})).rest().refuses(403, "ACCESS_DENIED");
    assert_eq!(site.starts(), 1);
}

#[test]
fn a_user_enables_a_server_and_gives_it_a_secret_of_its_own() {
    let site = Site::new();
    site.secret("key", "operators", &[]);
    let served = site.serve("legacy", "opt_in = true\nshared = true\nenv.KEY = { secret = 'key' }");
    let (ann, bob, choice) = (served.user("ann"), served.user("bob"), "/api/v1/servers/one/choice");
    let listed = ann.get("/api/v1/servers").ok()["servers"][0].take();
    assert_eq!((&listed["enabled"], &listed["secret_places"]), (&json!(false), &json!(["KEY"])));
    assert_has(ann.fails("one__echo", json!({}), "ACCESS_DENIED"), choice);

    ann.put(choice, json!({ "secrets": { "KEY": "key" } })).refuses(400, "INVALID_REQUEST");
    ann.put("/api/v1/secrets/key", json!({ "value": "anns-own" })).ok();
    ann.put(choice, json!({ "secrets": { "NOTES": "key" } })).refuses(400, "INVALID_REQUEST");
    ann.put(choice, json!({ "enabled": true, "secrets": { "KEY": "key" } })).ok();
    bob.put(choice, json!({ "enabled": true })).ok();
    assert_eq!(
        [&ann, &bob].map(|user| user.one().shell("echo $KEY | tr a-z A-Z")),
        ["ANNS-OWN", "OPERATORS"]
    );
    bob.put(choice, json!({ "enabled": false })).ok();
    assert!(
        !bob.tool_names().contains(&"one__echo".into())
            && ann.tool_names().contains(&"one__echo".into())
    );
}

#[test]
fn a_user_adds_a_remote_server_within_the_ceiling_and_never_a_command() {
    let site = Site::new();
    let (remote, other) = (site.remote("modern"), site.remote("modern"));
    let served =
        Served::with_settings(&site, &format!("[ceiling]\nnetwork = ['{}']", &remote.origin[7..]));
    let (ann, bob, place) = (served.user("ann"), served.user("bob"), "/api/v1/servers/one");
    let command = json!({ "command": "sh", "isolation": "none" });
    assert_has(
        ann.put(place, command.clone()).refuses(403, "ACCESS_DENIED"),
        "a program of the user's choice",
    );
    assert_has(
        served.admin.put(place, command).refuses(403, "ACCESS_DENIED"),
        "skillpen mcp import",
    );
    assert_has(
        ann.put(place, json!({ "url": format!("{}/mcp", other.origin) }))
            .refuses(403, "ACCESS_DENIED"),
        "ceiling.network",
    );

    site.secret("key", "operators", &[]);
    ann.put(place, json!({ "url": format!("{}/mcp", remote.origin), "headers": { "X-Key": { "secret": "key" } } })).ok();
    assert_has(ann.one().rpc("tools/list", json!({})), "there is no secret called `key`");
    ann.put("/api/v1/secrets/key", json!({ "value": "anns-own" })).ok();
    assert_eq!(ann.tool("one__echo", json!({ "a": 1 }))["structuredContent"], json!({ "a": 1 }));
    bob.get(place).refuses(404, "NOT_FOUND");
    assert_eq!(bob.rpc("tools/call", json!({ "name": "one__echo" }))["error"]["code"], -32602);

    drop(served);
    let served = Served::with_settings(&site, "");
    assert_has(
        ann.at(&served).fails("one__echo", json!({}), "SERVER_UNAVAILABLE"),
        "is not granted",
    );
    ann.at(&served).delete(place).ok();
    ann.at(&served).get(place).refuses(404, "NOT_FOUND");
}

#[test]
fn a_skills_remote_servers_are_offered_once_it_is_granted_their_host() {
    let site = Site::new();
    let remote = site.remote("legacy");
    let (served, url) = (Served::with_settings(&site, ""), format!("{}/mcp", remote.origin));
    let servers = json!({
        "notes": { "url": url, "headers": { "Authorization": "Bearer ${KEY}" }, "envFile": "token.env" },
        "local": { "command": "sh", "args": ["-c", "true"] },
    });
    let (manifest, meta) =
        (json!({ "deep": [{ "mcpServers": servers }] }), json!({ "mcp": { "url": url } }));
    let files = [
        ("conf/manifest.json", &*manifest.to_string()),
        ("_meta.json", &meta.to_string()),
        ("token.env", "KEY=planted"),
    ];
    assert_has(
        &served.admin.add("helper", &files)["findings"],
        "`local` is dropped: a package may not supply a command",
    );
    let ann = served.user("ann");
    let names = || column(&ann.get("/api/v1/servers").ok()["servers"], "name");
    assert!(names().is_empty());
    served.admin.put("/api/v1/skills/helper/grant", json!({ "network": "example.com" })).ok();
    ann.mcp_at("/mcp/helper").open_rpc("tools/list", json!({})).rest().refuses(404, "NOT_FOUND");

    site.secret("key", "sesame", &[]);
    served
        .admin
        .put(
            "/api/v1/skills/helper/grant",
            json!({ "network": &remote.origin[7..], "env": { "KEY": { "secret": "key" } } }),
        )
        .ok();
    assert_eq!(names(), ["helper", "helper-notes"]);
    assert_eq!(
        ann.tool("helper-notes__headers", json!({}))["structuredContent"]["backwards"],
        "emases reraeB pcm/"
    );
}
