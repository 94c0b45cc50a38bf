//! One caller's stalled, queued or costly requests leave room for the others.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use super::{EXECUTIONS, SKILLS, SLOW};
use crate::served::{Client, Served, eventually, package};
use crate::support::{World, finish};

/// Sends the head of a request and this much of its body, and then nothing.
fn send_part(served: &Served, token: &str, line: &str, body: &[u8], length: usize) -> TcpStream {
    let address = served.anonymous.url.trim_start_matches("http://");
    let mut stream = TcpStream::connect(address).unwrap();
    let kind = "Content-Type: application/json";
    write!(stream, "{line} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n{kind}\r\nContent-Length: {length}\r\n\r\n").unwrap();
    stream.write_all(body).unwrap();
    stream
}

fn token(served: &Served, name: &str) -> (String, Client) {
    let token = served.world.skillpen(&["token", "create", name]).ok().to_owned();
    (token.clone(), served.anonymous.bearing(&token))
}

/// The files without a name that the server has open.
fn waiting_on_disk(served: &Served) -> usize {
    let open = std::fs::read_dir(format!("/proc/{}/fd", served.process.id())).unwrap();
    let targets = open.flatten().filter_map(|entry| entry.path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().contains("/drafts/")).count()
}

#[test]
fn uploads_that_stall_hold_up_no_other() {
    let world = World::new();
    let served = Served::start(&world);
    let ((token, ann), part) = (token(&served, "ann"), vec![b' '; 2 << 20]);
    let stalled = [(); 8]
        .map(|()| send_part(&served, &token, "PUT /api/v1/sessions/s/files/a", &part, 50 << 20));
    eventually("they wait on the disk", || (waiting_on_disk(&served) == 8).then_some(()));
    for client in [served.user("bob"), ann] {
        let sent = client.send("PUT", "/api/v1/sessions/s/files/b", "text/plain", part.clone());
        assert_eq!(sent.ok()["size"], part.len());
    }
    for mut stream in stalled {
        stream.set_nonblocking(true).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    eventually("they are let go", || (waiting_on_disk(&served) == 0).then_some(()));
}

#[test]
fn an_upload_that_trickles_is_refused() {
    let world = World::new();
    let served = Served::start(&world);
    let (token, ann) = token(&served, "ann");
    let mut stream = send_part(&served, &token, "PUT /api/v1/sessions/s/files/a", b"", 200);
    stream.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let mut answer = [0; 4096];
    // It is never silent for long, and would be whole at the end of the loop.
    let length = (0..200).find_map(|_| {
        stream.write_all(b" ").unwrap();
        stream.read(&mut answer).ok()
    });
    let answer = String::from_utf8_lossy(&answer[..length.unwrap()]);
    assert!(answer.contains("less than 16 KiB a second"), "{answer}");
    assert_eq!(ann.get("/api/v1/sessions/s/files/a").status, 404);
}

#[test]
fn queued_inputs_wait_on_the_disk_and_what_cannot_is_refused() {
    let world = World::new();
    let served = Served::with_settings(&world, "[limits]\nconcurrency = 1");
    let admin = &served.admin;
    admin.add("tool", &[SLOW, ("go.sh", "wc -c <a; cat b")]);
    let (slow, _following) = admin.begin_slow("tool");
    let queue = |client: &Client, more: (&str, serde_json::Value)| {
        client.post(
            EXECUTIONS,
            json!({ "skill": "tool", "script": "go.sh", "wait": false, more.0: more.1 }),
        )
    };
    let files = json!({ "a": "x".repeat(2 << 20), "b": "last" });
    let queued =
        [(); 3].map(|()| queue(admin, ("files", files.clone())).header("location").to_owned());
    assert_eq!(waiting_on_disk(&served), 3);

    let args = json!(vec!["x".repeat(30 << 10); 50]);
    let refused = (0..20).map(|_| queue(admin, ("args", args.clone()))).find(|it| it.status != 202);
    refused.unwrap().refuses(429, "BUSY");
    assert_eq!(queue(&served.user("bob"), ("args", args)).status, 202);
    admin.post(&format!("{slow}/cancel"), json!({})).ok();
    for url in queued {
        let ran = eventually("it has run", || {
            Some(admin.get(&url).ok()).filter(|it| it["status"] == "succeeded")
        });
        assert_eq!(ran["stdout"], "2097152\nlast");
    }
}

#[test]
fn downloads_that_stall_wait_on_the_disk() {
    let world = World::new();
    let served = Served::start(&world);
    let ((token, ann), data) = (token(&served, "ann"), "x".repeat(12 << 20));
    served.admin.add("large", &[("data", &data)]);
    let path = format!("{SKILLS}/large/files/data");
    let _stalled = [(); 4].map(|()| send_part(&served, &token, &format!("GET {path}"), b"", 0));
    eventually("all but one wait on the disk", || (waiting_on_disk(&served) == 3).then_some(()));
    assert!(ann.get(&path).text == data);
}

#[test]
fn deep_code_is_not_parsed_and_a_long_reading_ends_with_its_caller() {
    let world = World::new();
    let served = Served::start(&world);
    let (token, ann) = token(&served, "ann");
    let deep = format!("{}1{}", "f\"{".repeat(100_000), "}\"".repeat(100_000));
    let report = ann
        .post(&format!("{SKILLS}/scan"), json!({ "files": package("deep", &[("go.py", &deep)]) }));
    assert!(report.text.contains("nested too deeply"), "{}", report.text);

    let (names, code): (Vec<_>, _) =
        ((0..40).map(|it| format!("{it}.js")).collect(), "a(b);".repeat(100_000));
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), code.as_str())).collect();
    let body = json!({ "files": package("long", &files) }).to_string();
    let connection =
        send_part(&served, &token, &format!("POST {SKILLS}"), body.as_bytes(), body.len());
    let is_reading = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", served.process.id())).unwrap();
        let mut states =
            threads.flatten().filter_map(|it| std::fs::read_to_string(it.path().join("stat")).ok());
        states.any(|stat| stat.rsplit(") ").next().unwrap().split(' ').nth(16) == Some("19"))
    };
    eventually("it yields to other work", || is_reading().then_some(()));
    served.user("bob").add_echo("", "short", "hi");
    drop(connection);
    eventually("it has ended", || (!is_reading()).then_some(()));
    assert!(ann.skill_names("").is_empty());
}

#[test]
#[ignore = "interop/cgroup-v2.sh"]
fn a_run_weighs_a_tenth_of_the_server_and_less_beside_its_callers_others() {
    let world = World::new();
    let served = Served::start(&world);
    served.admin.add("slow", &[SLOW]);
    let ann = served.user("ann");
    let _following = [&served.admin, &served.admin, &ann].map(|client| client.begin_slow("slow"));
    let listing =
        format!("cat /sys/fs/cgroup/skillpen-{}-*/cpu.weight | sort -n", served.process.id());
    eventually("the head starts are over", || {
        let weights = finish(&mut world.prepare("sh", &["-c", &listing]), b"");
        weights.ok().starts_with("5\n10\n10").then_some(())
    });
}

#[test]
fn idle_sandboxes_that_hold_too_much_memory_give_way_by_their_callers_use() {
    let world = World::new();
    let served = Served::with_settings(&world, "[limits]\nidle_memory = '150M'");
    served.admin.add("hold", &[("go.sh", r#"head -c "$1" /dev/zero >/tmp/held; sleep 0.1"#)]);
    let hold = |client: &Client, session: &str, size: &str| {
        client
            .post(
                EXECUTIONS,
                json!({ "skill": "hold", "script": "go.sh", "session": session, "args": [size] }),
            )
            .ok()
    };
    let live = |client: &Client| client.get("/api/v1/sessions").text.matches("\"idle\"").count();
    let (ann, bob) = (served.user("ann"), served.user("bob"));
    hold(&bob, "oldest", "1K");
    for session in ["a", "b", "c"] {
        hold(&ann, session, "80M");
    }
    eventually("two of them stop", || (live(&ann) == 1).then_some(()));
    assert_eq!(live(&bob), 1);
}
