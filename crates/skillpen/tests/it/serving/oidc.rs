//! JWTs from a stand-in issuer, which serves its metadata and keys on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::served::Served;
use crate::support::World;

fn new_key() -> EncodingKey {
    const PKCS8_HEAD: usize = 26;
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    EncodingKey::from_rsa_der(&pair.serialize_der()[PKCS8_HEAD..])
}

/// Returns its URL.
fn start_issuer(key: &EncodingKey) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut public = json!(Jwk::from_encoding_key(key, Algorithm::RS256).unwrap());
    public["kid"] = json!("first");
    let metadata = json!({ "issuer": url, "jwks_uri": format!("{url}/keys") });
    let keys = json!({ "keys": [{ "kty": "of-the-future" }, public] });
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let body = if head[0].contains("openid-configuration") { &metadata } else { &keys };
            write!(stream, "HTTP/1.0 200 OK\r\n\r\n{body}").unwrap();
        }
    });
    url
}

#[test]
fn only_a_current_jwt_of_the_issuer_for_this_audience_is_taken() {
    let (world, key) = (World::new(), new_key());
    let issuer = start_issuer(&key);
    let settings = format!(
        "[oidc]\nissuer = '{issuer}'\naudience = 'skills'\nadmin_teams = ['ops']\nuser_teams = ['red']\n"
    );
    let served = Served::with_settings(&world, &settings);
    let now = jiff::Timestamp::now().as_second();
    let ask = |algorithm, key: &EncodingKey, changes: Value| {
        let mut claims = json!({ "iss": issuer, "aud": "skills", "sub": "ann", "exp": now + 900, "groups": ["red"] });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        let header = Header { kid: Some("first".into()), ..Header::new(algorithm) };
        served
            .anonymous
            .bearing(&jsonwebtoken::encode(&header, &claims, key).unwrap())
            .get("/api/v1/me")
    };
    let signed = |changes| ask(Algorithm::RS256, &key, changes);

    let me = signed(json!({})).ok();
    assert_eq!(json!([me["id"], me["role"], me["teams"]]), json!(["oidc:ann", "user", ["red"]]));
    assert_eq!(signed(json!({ "groups": "ops", "aud": ["x", "skills"] })).ok()["role"], "admin");
    signed(json!({ "groups": ["blue"] })).refuses(403, "ACCESS_DENIED");
    for changes in [
        json!({ "exp": now - 900 }),
        json!({ "exp": null }),
        json!({ "nbf": now + 900 }),
        json!({ "aud": "another" }),
        json!({ "aud": null }),
        json!({ "iss": "https://example.com" }),
        json!({ "sub": "" }),
    ] {
        assert_eq!(signed(changes.clone()).status, 401, "{changes}");
    }
    assert_eq!(ask(Algorithm::RS256, &new_key(), json!({})).status, 401);
    assert_eq!(
        ask(Algorithm::HS256, &EncodingKey::from_secret(&[7; 32]).unwrap(), json!({})).status,
        401
    );
    served.admin.get("/api/v1/me").ok();

    let (stranger, path) = (&served.anonymous, "/.well-known/oauth-protected-resource");
    let pointer = format!("resource_metadata=\"{}{path}\"", stranger.url);
    assert!(stranger.post("/mcp", json!({})).header("www-authenticate").contains(&pointer));
    let metadata = stranger.get(&format!("{path}/mcp")).ok();
    assert_eq!(metadata["resource"], format!("{}/mcp", stranger.url));
    assert_eq!(metadata["authorization_servers"], json!([issuer]));
    assert_eq!(metadata["scopes_supported"], json!(["openid", "profile", "email"]));
}

#[test]
fn the_settings_name_the_claim_of_a_person_and_the_scopes_that_clients_ask_for() {
    let (world, key) = (World::new(), new_key());
    let issuer = start_issuer(&key);
    let settings = format!(
        "[oidc]\nissuer = '{issuer}'\naudience = 'skills'\nsubject_claim = 'uid'\napi_scopes = ['api://skills/use']"
    );
    let served = Served::with_settings(&world, &settings);
    let me = |uid: Option<&str>| {
        let expires = jiff::Timestamp::now().as_second() + 900;
        let claims = json!({ "iss": issuer, "aud": "skills", "sub": "ann@example.com", "uid": uid, "exp": expires });
        let header = Header { kid: Some("first".into()), ..Header::new(Algorithm::RS256) };
        served
            .anonymous
            .bearing(&jsonwebtoken::encode(&header, &claims, &key).unwrap())
            .get("/api/v1/me")
    };
    assert_eq!(me(Some("00u1")).ok()["id"], "oidc:00u1");
    assert_eq!(me(None).status, 401);
    let metadata = served.anonymous.get("/.well-known/oauth-protected-resource").ok();
    assert_eq!(metadata["scopes_supported"], json!(["api://skills/use"]));
}
