use serde_json::json;

use super::{SIGN_IN, browser};
use crate::served::Served;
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
    let ann = served.anonymous.with("host", host).with("cookie", super::cookie_of(&signed_in));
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
fn the_cookie_counts_only_from_the_consoles_own_pages_and_until_signing_out() {
    let world = World::new();
    let served = Served::with_settings(&world, "[access]\ne2b = 'user'\n");
    let (ann, bob) = (browser(&served, "ann", &[]), browser(&served, "bob", &[]));
    let change = |client: &crate::served::Client| {
        client.put("/api/v1/secrets/key", json!({ "value": "sesame" }))
    };
    change(&ann).ok();
    for wrong in ["", bob.get(SIGN_IN).ok()["csrf"].as_str().unwrap()] {
        change(&ann.with("skillpen-csrf", wrong)).refuses(403, "ACCESS_DENIED");
    }
    change(&ann.with("origin", "http://localhost:1")).refuses(403, "ACCESS_DENIED");
    ann.with("sec-fetch-site", "same-site").get(ME).refuses(401, "UNAUTHENTICATED");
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
fn a_name_that_no_url_can_hold_is_refused() {
    let world = World::new();
    let admin = &Served::start(&world).admin;
    admin
        .post("/api/v1/tokens", json!({ "name": "..", "role": "user" }))
        .refuses(400, "INVALID_REQUEST");
    let run = json!({ "skill": "sandbox-smoke", "script": "scripts/smoke.py", "session": "." });
    admin.post("/api/v1/executions", run).refuses(400, "INVALID_REQUEST");
}
