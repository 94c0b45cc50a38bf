//! The relay between a client and a server that both send what no SDK would.

mod harness;

use serde_json::json;

use crate::harness::{Harness, MESSAGE_BYTES};

const CALL: &str = r#""id":"call","method":"tools/call""#;
const QUESTION: &str = r#""id":"q","method":"roots/list""#;

fn too_long(key: &str) -> String {
    format!(r#""{key}":{{"text":"{}"}}"#, "x".repeat(MESSAGE_BYTES))
}

#[tokio::test]
async fn a_progress_token_cannot_hide_in_meta_that_the_relay_cannot_read() {
    let Harness { mut client, mut server } = Harness::open().await;
    client.say(&format!(r#"{CALL},"params":{{"_meta":{{"progressToken":9}}}}"#)).await;
    let call = server.hear().await;
    assert_eq!(call["params"]["_meta"]["progressToken"], call["id"]);
    client.say(&format!(r#"{CALL},"params":{{"_meta":{{"\ud800":0,"progressToken":9}}}}"#)).await;
    assert_eq!(server.hear().await["params"], json!({}));
}

#[tokio::test]
async fn a_servers_request_past_the_limit_spares_the_call_of_the_same_number() {
    let Harness { mut client, mut server } = Harness::open().await;
    client.say(CALL).await;
    let id = server.hear().await["id"].clone();
    server.say(&format!(r#""id":{id},"method":"roots/list",{}"#, too_long("params"))).await;
    server.say(&format!(r#""id":{id},"result":"done""#)).await;
    assert_eq!(client.hear().await["result"], "done");
    assert_eq!(server.hear().await["error"]["code"], -32600);
}

#[tokio::test]
async fn a_clients_faulty_answer_fails_the_question_and_is_not_itself_answered() {
    for answer in [too_long("result"), r#""error":"no""#.to_owned()] {
        let Harness { mut client, mut server } = Harness::open().await;
        client.say(CALL).await;
        server.hear().await;
        server.say(QUESTION).await;
        let id = client.hear().await["id"].clone();
        client.say(&format!(r#""id":{id},{answer}"#)).await;
        client.say(r#""id":"next","method":"ping""#).await;
        assert_eq!(client.hear().await["id"], "next");
        assert!(server.hear().await["error"].is_object());
    }
}

#[tokio::test]
async fn a_servers_malformed_error_ends_its_call() {
    let Harness { mut client, mut server } = Harness::open().await;
    client.say(CALL).await;
    let id = server.hear().await["id"].clone();
    server.say(&format!(r#""id":{id},"error":"no""#)).await;
    drop(server);
    assert_eq!(client.hear().await["error"]["data"], "no");
}

#[tokio::test]
async fn a_refusal_repeats_only_an_id_that_is_one() {
    let Harness { mut client, server: _server } = Harness::open().await;
    for (id, repeated) in [("7", json!(7)), ("[7]", json!(null)), ("true", json!(null))] {
        client.say(&format!(r#""id":{id},"method":"ping",{}"#, too_long("params"))).await;
        assert_eq!(client.hear().await["id"], repeated);
    }
}

#[tokio::test]
async fn a_question_for_a_client_that_has_hung_up_fails_without_waiting() {
    let Harness { mut client, mut server } = Harness::open().await;
    client.say(CALL).await;
    client.hang_up().await;
    server.hear().await;
    server.say(QUESTION).await;
    assert_eq!(server.hear().await["error"]["message"], "the client has gone");
}
