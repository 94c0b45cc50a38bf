//! Whom the server answers, and what it tells its operator.

use serde_json::{Value, json};

use super::{EXECUTIONS, SKILLS};
use crate::served::{Client, Served, eventually};
use crate::support::World;

#[test]
fn a_foreign_origin_or_host_is_refused() {
    let world = World::new();
    let settings = "[server]\npublic_url = 'https://skills.example.com'\nallowed_origins = ['https://chat.example.com/']\n";
    let served = Served::with_settings(&world, settings);
    for (name, value, status) in [
        ("origin", served.admin.url.as_str(), 200),
        ("origin", "https://chat.example.com", 200),
        ("origin", "https://chat.example.com.other.test", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("host", "localhost:7575", 200),
        ("host", "SKILLS.example.com", 200),
        ("host", "rebound.test", 403),
    ] {
        let client = served.admin.with(name, value);
        let statuses = [client.get(SKILLS), client.open_rpc("tools/list", json!({})).rest()];
        assert_eq!(statuses.map(|answer| answer.status), [status; 2], "{name}: {value}");
    }
    let page = served.anonymous.with("origin", "https://chat.example.com");
    let preflight = page.json("OPTIONS", "/mcp", Value::Null);
    assert_eq!(preflight.status, 204);
    assert_eq!(preflight.header("access-control-allow-origin"), "https://chat.example.com");
}

#[test]
fn tls_is_version_1_3_only() {
    let world = World::new();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    world.write("data/chain.pem", made.cert.pem());
    world.write("data/key.pem", made.signing_key.serialize_pem());
    let settings = "[server]\ntls_certificate = 'chain.pem'\ntls_key = 'key.pem'\n";
    let served = Served::with_settings(&world, settings);
    assert!(served.admin.url.starts_with("https://"));
    let up_to = |version| {
        let root = reqwest::Certificate::from_der(made.cert.der()).unwrap();
        let mut client = served.admin.clone();
        client.http =
            Client::builder().tls_certs_only([root]).tls_version_max(version).build().unwrap();
        client.try_send("GET", SKILLS, "", Vec::new()).map(|answer| answer.rest().status).ok()
    };
    assert_eq!(up_to(reqwest::tls::Version::TLS_1_3), Some(200));
    assert_eq!(up_to(reqwest::tls::Version::TLS_1_2), None);
}

#[test]
fn requests_are_logged_by_id_and_counted() {
    let world = World::new();
    let served = Served::start(&world);
    served.admin.add_echo("", "hello", "hi");
    let answer = served.admin.with("x-request-id", "trace-7").run("hello", "go.sh");
    assert_eq!(answer.header("x-request-id"), "trace-7");
    let logged = eventually("the request was logged", || {
        let lines = world.read("server.log");
        lines
            .lines()
            .filter_map(|line| line.parse::<Value>().ok())
            .find(|line| line["request_id"] == "trace-7")
    });
    assert_eq!(json!([logged["path"], logged["status"]]), json!([EXECUTIONS, 200]));

    served.admin.get("/absent").refuses(404, "NOT_FOUND");
    let metrics = served.admin.get("/metrics").text;
    for line in [
        r#"skillpen_runs_total{status="succeeded"} 1"#,
        r#"skillpen_refusals_total{kind="NOT_FOUND"} 1"#,
        r#"skillpen_http_requests_total{method="POST",route="/api/v1/executions",status="200"} 1"#,
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in {metrics}");
    }
}

#[test]
fn every_reference_in_the_openapi_document_resolves() {
    let world = World::new();
    let answer = Served::start(&world).admin.get("/api/v1/openapi.json");
    let (document, references) = (answer.ok(), answer.text.split("\"$ref\":\"#").skip(1));
    let pointers: Vec<_> = references.map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(pointers.contains(&"/components/schemas/ExecutionRequest"));
    for pointer in pointers {
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}
