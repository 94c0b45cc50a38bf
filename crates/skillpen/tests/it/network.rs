//! Grants, with real clients inside the sandbox. Private and metadata addresses are tested on the
//! policy, in the egress crate.

use serde_json::json;

use crate::internet::Internet;

const NOTHING: [&str; 0] = [];

#[test]
fn there_is_no_network_by_default_and_the_hint_grants_what_was_refused() {
    let internet = Internet::new();
    let code = "get('https://api.test/'); query('localhost', 5432)";
    let result = internet.python("--json", code).json();
    let receipt = &result["isolation"];
    assert_eq!(
        json!([result["stdout"], receipt["network"], receipt["refused_hosts"]]),
        json!(["failed\nfailed\n", "none", ["api.test"]])
    );
    assert_eq!([internet.lookups(), internet.requests()], [NOTHING; 2]);

    let (_, flags) = result["hint"].as_str().unwrap().split_once("Add ").unwrap();
    let flags = flags.strip_suffix(" to the command.").unwrap();
    assert_eq!(internet.python(flags, code).lines(), ["https://api.test/", "failed"]);
}

#[test]
fn a_list_grants_its_hosts_and_ports_and_a_refused_name_is_never_resolved() {
    let internet = Internet::new();
    let granted = ["https://api.test/", "http://api.test/", "https://a.wild.test:8443/"];
    let refused = ["https://other.test/", "http://wild.test:8080/", "https://api.test:8443/"];
    for (opener, refusals, in_receipt) in [
        ("PROXIED", "failed 403 failed", json!(["other.test", "wild.test:8080", "api.test:8443"])),
        ("DIRECT", "failed failed failed", json!(["other.test", "wild.test"])),
    ] {
        let code = format!("for url in {granted:?} + {refused:?}: get(url, opener={opener})");
        let result = internet.python("--network api.test,*.wild.test:8443 --json", &code).json();
        let printed = result["stdout"].as_str().unwrap().trim().replace('\n', " ");
        assert_eq!(printed, format!("{} {refusals}", granted.join(" ")));
        assert_eq!(result["isolation"]["network"], "api.test,*.wild.test:8443");
        assert_eq!(result["isolation"]["refused_hosts"], in_receipt);
        assert_eq!(internet.requests(), granted);
        assert_eq!(internet.lookups(), ["a.wild.test", "api.test"]);
    }
}

#[test]
fn a_redirect_or_a_host_header_leads_nowhere_new() {
    let internet = Internet::new();
    let code = "get('https://api.test/away'); get('http://api.test/', {'Host': 'other.test'})";
    let ran = internet.python("--network api.test", code);
    assert_eq!(ran.says("Add --network api.test,other.test").lines(), ["failed", "403"]);
    assert_eq!(internet.requests(), ["https://api.test/away"]);
}

#[test]
fn localhost_grants_exactly_that_port_and_a_script_keeps_its_own() {
    let internet = Internet::new();
    let code = "
for host in 'localhost', '127.0.0.1': query(host, 5432); query(host, 5433)
proxy = http.client.HTTPConnection(os.environ['HTTP_PROXY'].split('/')[2])
proxy.request('GET', 'http://localhost:8080/'); print(proxy.getresponse().status)
own = socket.create_server(('127.0.0.1', 8080)); socket.create_connection(('localhost', 8080)); own.accept()";
    let ran = internet.python("--network localhost:5432", code);
    assert_eq!(ran.lines(), ["ready SELECT", "failed", "ready SELECT", "failed", "403"]);
    ran.says("Add --network localhost:5432,localhost:8080");
    assert_eq!(internet.requests(), ["database"; 2]);
}

#[test]
fn a_script_that_reports_a_refused_local_port_and_succeeds_gets_the_hint() {
    let internet = Internet::new();
    let hint = |code| internet.python("--json", code).json()["hint"].take();
    let caught = "
try: socket.create_connection(('localhost', 5432))
except OSError as error: print('localhost:5432', error)";
    assert_eq!(
        hint(caught),
        "A sandbox's localhost is its own. Was port 5432 of this machine meant? Add --network localhost:5432 to the command."
    );
    assert!(hint("print('Connection refused'); print('Serving on localhost:5432')").is_null());
}

#[test]
fn public_reaches_any_name_unless_it_leads_to_this_machine() {
    let internet = Internet::new();
    let code = "
get('https://other.test/'); query('db.test', 5432)
get('http://loop.test/'); get('http://loop.test/', opener=DIRECT); query('localhost', 5432)";
    let ran = internet.python("--network public", code);
    assert_eq!(ran.lines(), ["https://other.test/", "ready SELECT", "403", "failed", "failed"]);
    ran.says("loop.test:80 was refused: it leads to 127.0.0.1");
    assert_eq!(internet.requests(), ["https://other.test/", "database"]);
}

#[test]
fn curl_and_nodes_fetch_get_through_or_get_the_hint() {
    let internet = Internet::new().with_other_clients();
    for client in ["curl.sh", "fetch.mjs"] {
        let get = |url| internet.run(&[client, "--network", "api.test,localhost:8443", "--", url]);
        for url in ["https://api.test/", "http://api.test/", "https://localhost:8443/"] {
            assert_eq!(get(url).ok(), url);
        }
        for (url, hint) in [
            ("https://other.test/", "Add --network api.test,localhost:8443,other.test"),
            ("http://localhost:8080/", "Add --network localhost:8080"),
        ] {
            assert_ne!(get(url).says(hint).code, 0);
            assert_eq!([internet.lookups(), internet.requests()], [NOTHING; 2]);
        }
    }
}

/// The server sends its second event only after the script has seen the first.
pub const STREAM_AND_LARGE_BODY: &str = "
import hashlib
events = urllib.request.urlopen(f'{origin}/events')
first = events.readline(); urllib.request.urlopen(f'{origin}/release')
sent = os.urandom(12 << 20)
answer = urllib.request.urlopen(f'{origin}/large', sent)
print(*(first + events.read()).decode().split(), answer.read() == sent, answer.headers['Digest'] == hashlib.sha256(sent).hexdigest())";

#[test]
fn streams_are_not_held_back_and_large_bodies_arrive_whole() {
    for scheme in ["http", "https"] {
        let code = format!("origin = '{scheme}://api.test'{STREAM_AND_LARGE_BODY}");
        assert_eq!(
            Internet::new().python("--network api.test", &code).ok(),
            "first second True True"
        );
    }
}

#[test]
fn an_upstream_proxy_carries_what_is_granted_and_keeps_its_login() {
    let mut internet = Internet::new();
    internet.proxy = "http://ann:pw@127.0.0.1:3128";
    let code = "
for opener in PROXIED, DIRECT:
    for url in 'https://api.corp/', 'http://api.corp/', 'https://other.corp/': get(url, opener=opener)
query('db.corp', 5432); query('localhost', 5433); print('ann' in str(os.environ.get('HTTPS_PROXY')))";
    let ran = internet.python("--network api.corp,db.corp:5432,localhost:5433", code);
    let answers = ["https://api.corp/", "http://api.corp/", "failed"].repeat(2);
    assert_eq!(ran.lines(), [&answers[..], &["ready SELECT", "ready SELECT", "False"]].concat());
    let mut asked = internet.requests();
    asked.retain(|line| line.starts_with("proxy"));
    let web = ["proxy CONNECT api.corp:443", "proxy GET http://api.corp/"].repeat(2);
    assert_eq!(asked, [&web[..], &["proxy CONNECT db.corp:5432"]].concat());

    for (proxy, cause) in [
        ("http://ann:wrong@127.0.0.1:3128", "the proxy answered 407"),
        ("socks5://127.0.0.1:3128", "ALL_PROXY does not name an HTTP proxy"),
    ] {
        internet.proxy = proxy;
        let ran = internet.python("--network api.test", "get('https://api.test/')");
        assert_eq!(ran.says(cause).ok(), "failed");
    }
}

#[test]
fn a_failed_connection_is_told_its_cause_or_its_flag() {
    let internet = Internet::new();
    let run = |flags, host| {
        internet.python(flags, &format!("socket.create_connection(('{host}', 9)).recv(1)"))
    };
    run("--network api.test:9", "api.test").says("api.test:9 could not be reached");
    run("--network api.test", "api.test").says("Add --network HOST:PORT");
    run("--network https://api.test", "api.test").refuses("INVALID_REQUEST", "without a scheme");
}
