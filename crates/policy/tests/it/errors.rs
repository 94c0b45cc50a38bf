use std::error::Error as _;
use std::io;

use serde_json::json;
use skillpen_policy::{Error, Hint, UnknownTool};

#[test]
fn an_internal_error_blames_the_machine_only_when_the_system_did() {
    let hint = |error: Error| error.hint.to_string();
    let full = std::fs::write("/dev/full", "x").unwrap_err();
    assert!(hint(Error::internal(full)).contains("disk space"));
    let too_many = io::Error::from(rustix::io::Errno::MFILE);
    assert!(hint(Error::internal(too_many)).contains("open files"));
    assert!(hint(Error::internal("x".parse::<u8>().unwrap_err())).contains("report it"));
}

#[test]
fn an_error_keeps_its_cause_under_another_message_and_hint() {
    let error = Error::from(UnknownTool("saw".into())).context("calling").with_hint("Look again.");
    assert!(error.is_caused_by::<UnknownTool>());
    assert_eq!(error.source().unwrap().to_string(), "there is no tool called `saw`");
    assert!(
        !Error::not_found("there is no tool called `saw`", "List the tools again.")
            .is_caused_by::<UnknownTool>()
    );
}

#[test]
fn every_hint_is_one_text_in_json() {
    let hint = Hint::ServerLog { server: "notes".into(), advice: String::new() }.and("Wait.");
    let expected = json!({ "kind": "BUSY", "message": "no", "hint": "`skillpen mcp show notes` has its log. Wait." });
    assert_eq!(json!(Error::busy("no", hint)), expected);
}
