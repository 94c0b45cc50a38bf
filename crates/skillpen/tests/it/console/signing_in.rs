use serde_json::{Value, json};

use super::{KEY, SIGN_IN, browser, page_of};
use crate::served::{Client, Served};
use crate::support::World;

const ME: &str = "/api/v1/me";

#[test]
fn the_page_and_its_files_need_no_token_and_allow_only_our_own_scripts() {
    let world = World::new();
    let served = Served::start(&world);
    let page = served.anonymous.get("/console/skills/any");
    let nonce = page.text.split("nonce=\"").nth(1).unwrap().split('"').next().unwrap();
    let policy = page.header("content-security-policy");
    assert!(
        policy.starts_with(&format!("default-src 'none'; script-src 'nonce-{nonce}';"))
            && policy.contains("frame-ancestors 'none'"),
        "{policy}"
    );
    assert!(!served.anonymous.get("/").text.contains(nonce));
    let files: Vec<_> =
        page.text.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(files.len() > 20);
    for file in files {
        assert!(served.anonymous.get(file).header("cache-control").contains("immutable"), "{file}");
    }
    served.anonymous.with("host", "rebound.example").get("/").refuses(403, "ACCESS_DENIED");
}

#[test]
fn a_sign_in_has_its_tokens_rights_and_outlasts_a_restart_but_not_the_token() {
    let world = World::new();
    let served = Served::start(&world);
    served.anonymous.post(SIGN_IN, json!({ "token": "skp_wrong" })).refuses(401, "UNAUTHENTICATED");
    let host = "localhost:7575";
    let token = world.skillpen(&["token", "create", "ann", "--scope", "read"]);
    let signed_in =
        served.anonymous.with("host", host).post(SIGN_IN, json!({ "token": token.ok() }));
    let cookie = signed_in.header("set-cookie");
    assert!(
        cookie.contains("HttpOnly")
            && cookie.contains("SameSite=Strict")
            && !cookie.contains(token.ok()),
        "{cookie}"
    );
    let ann = page_of(&served.anonymous.with("host", host), &signed_in);
    assert_eq!(ann.get(SIGN_IN).ok()["abilities"], json!(["read"]));
    ann.get("/api/v1/tokens").refuses(403, "ACCESS_DENIED");

    drop(served);
    let served = Served::start(&world);
    let ann = ann.at(&served);
    assert_eq!(ann.get(ME).ok()["id"], "token:ann");
    world.skillpen(&["token", "revoke", "ann"]).ok();
    served.user("ann");
    ann.get(ME).refuses(401, "UNAUTHENTICATED");
}

#[test]
fn a_sign_in_counts_only_from_the_consoles_own_pages_and_until_signing_out() {
    let world = World::new();
    let served = Served::with_settings(&world, "[access]\ne2b = 'user'\n");
    let (ann, bob) = (browser(&served, "ann", &[]), browser(&served, "bob", &[]));
    let change = |client: &Client| client.put("/api/v1/secrets/key", json!({ "value": "sesame" }));
    change(&ann).ok();
    let other = served.world.skillpen(&["token", "create", "eve"]);
    let other = served.anonymous.post(SIGN_IN, json!({ "token": other.ok() })).ok();
    change(&ann.with(KEY, other["key"].as_str().unwrap())).refuses(401, "UNAUTHENTICATED");
    change(&ann.with("origin", "http://localhost:1")).refuses(403, "ACCESS_DENIED");
    assert_eq!(ann.open_rpc("tools/list", json!({})).status(), 401);
    let mut elsewhere = ann.clone();
    elsewhere.url = served.announced["sandbox_url"].as_str().unwrap().to_owned();
    assert_eq!(elsewhere.get("/sandboxes").status, 401);

    ann.delete(SIGN_IN).ok();
    ann.get(ME).refuses(401, "UNAUTHENTICATED");
    bob.get(ME).ok();
    let records = served.admin.get("/api/v1/audit?actor=token:ann&action=secret").ok();
    assert_eq!(records["records"][0]["details"]["via"], "console");
}

#[test]
fn the_cookie_alone_is_worth_nothing() {
    let world = World::new();
    let served = Served::start(&world);
    let boss = browser(&served, "boss", &["--role", "admin"]);
    let thief = boss.with(KEY, "");
    let document = boss.get("/api/v1/openapi.json").ok();
    let documented = document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |method| (method.as_str(), path.as_str()))
    });
    let others = [
        ("post", "/mcp"),
        ("post", "/console/api/markdown"),
        ("post", "/console/api/tickets"),
        ("post", "/console/api/folder-tickets"),
        ("post", "/console/api/sites/docs/tickets"),
        ("get", "/console/api/skills/any/text"),
        ("get", "/console/api/sessions/any/previews"),
    ];
    let routes: Vec<_> = documented
        .chain(others)
        .filter(|(_, path)| !["/healthz", "/readyz"].contains(path))
        .collect();
    assert!(routes.len() > 50);
    for (method, path) in routes {
        let answer = thief.json(&method.to_uppercase(), &path.replace(['{', '}'], ""), Value::Null);
        assert_eq!(answer.status, 401, "{method} {path}");
    }
    assert_eq!(thief.get(SIGN_IN).ok(), served.anonymous.get(SIGN_IN).ok());
    thief.delete(SIGN_IN);
    assert_eq!(boss.get(ME).ok()["id"], "token:boss");
}

#[test]
fn a_ticket_opens_only_downloads_in_its_folder_and_only_with_its_cookie() {
    let world = World::new();
    let served = Served::start(&world);
    let (ann, bob) = (browser(&served, "ann", &[]), browser(&served, "bob", &[]));
    let (one, two) = ("/api/v1/sessions/one/files/a/b.txt", "/api/v1/sessions/two/files/a/b.txt");
    for file in [one, two] {
        assert!(ann.send("PUT", file, "text/plain", "sesame").status < 300);
    }
    let all = ann.get(SIGN_IN).ok()["downloads"].take();
    let asked = json!({ "folder": "/api/v1/sessions/one/files/" });
    let folder = ann.post("/console/api/folder-tickets", asked).ok()["prefix"].take();
    let (all, folder) = (all.as_str().unwrap(), folder.as_str().unwrap());
    let (link, bobs_link) = (ann.with(KEY, ""), bob.with(KEY, ""));
    assert_eq!(link.get(&format!("{all}{two}")).text, "sesame");
    assert_eq!(link.get(&format!("{folder}{one}?view=true")).text, "sesame");
    for (client, method, prefix, path) in [
        (&link, "GET", folder, two),
        (&link, "GET", "/ticket/00", one),
        (&link, "GET", all, ME),
        (&link, "DELETE", all, one),
        (&bobs_link, "GET", all, one),
        (&served.anonymous, "GET", all, one),
    ] {
        let answer = client.json(method, &format!("{prefix}{path}"), Value::Null);
        assert_eq!(answer.status, 401, "{method} {prefix}{path}");
    }
    ann.delete(SIGN_IN).ok();
    link.get(&format!("{all}{one}")).refuses(401, "UNAUTHENTICATED");
}

#[test]
fn a_name_that_no_url_can_hold_is_refused() {
    let world = World::new();
    let admin = &Served::start(&world).admin;
    admin
        .post("/api/v1/tokens", json!({ "name": "..", "role": "user" }))
        .refuses(400, "INVALID_REQUEST");
    let run = json!({ "skill": "sandbox-smoke", "script": "scripts/smoke.py", "session": "." });
    admin.post("/api/v1/executions", run).refuses(400, "INVALID_REQUEST");
}
