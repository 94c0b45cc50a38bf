//! The console's routes, as a browser would call them. `interop/console.sh` has a real one do so.

mod overview;
mod previews;
mod signing_in;
mod sites;

use serde_json::json;
use url::{Position, Url};

use crate::served::{Answer, Client, Served};

const KEY: &str = "skillpen-key";
const SIGN_IN: &str = "/console/sign-in";

/// What a browser sends back of the cookie that an answer set.
fn cookie_of(answer: &Answer) -> &str {
    answer.header("set-cookie").split(';').next().unwrap()
}

/// A client at the origin of a ticket's URL, and the path with the ticket.
fn frame_of(ticket: &Answer) -> (Client, String) {
    let url: Url = ticket.ok()["url"].as_str().unwrap().parse().unwrap();
    let frame = Client::new(&format!("http://127.0.0.1:{}", url.port().unwrap()));
    (frame.with("host", url.authority()), url[Position::BeforePath..].to_owned())
}

/// A page of the console, after a sign-in with a new token.
fn browser(served: &Served, name: &str, flags: &[&str]) -> Client {
    let token = served.world.skillpen(&[&["token", "create", name], flags].concat());
    let signed_in =
        served.anonymous.post(SIGN_IN, json!({ "token": format!(" {}\r\n", token.ok()) }));
    page_of(&served.anonymous, &signed_in)
}

/// The client with the cookie and the key of a sign-in.
fn page_of(client: &Client, signed_in: &Answer) -> Client {
    let client = client.with("cookie", cookie_of(signed_in));
    client.with(KEY, signed_in.ok()["key"].as_str().unwrap())
}
