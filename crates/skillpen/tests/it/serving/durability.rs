//! The store, when its process is killed or its machine loses power.

use std::sync::mpsc;

use rustix::process::Signal;
use serde_json::json;

use super::{EXECUTIONS, SKILLS, SLOW};
use crate::served::{Client, Served, column, eventually, package};
use crate::support::{World, binary, finish};

#[test]
fn what_was_acknowledged_survives_sigkill() {
    let world = World::new();
    let served = Served::start(&world);
    let admin = served.admin.clone();
    admin.add("slow", &[SLOW]);
    let ((cut_short, _), (sender, receiver)) = (admin.begin_slow("slow"), mpsc::channel());
    let acknowledged: Vec<String> = std::thread::scope(|scope| {
        for writer in 0..3 {
            let (admin, sender) = (&admin, sender.clone());
            scope.spawn(move || {
                for name in (0..).map(|number| format!("s{writer}-{number}")) {
                    let body =
                        json!({ "files": package(&name, &[("own.txt", &name)]) }).to_string();
                    match admin.try_send("POST", SKILLS, "application/json", body.into()) {
                        Ok(answer) if answer.status() == 200 => sender.send(name).unwrap(),
                        _ => return,
                    }
                }
            });
        }
        drop(sender);
        let before: Vec<_> = receiver.iter().take(12).collect();
        served.stop(Signal::KILL);
        before.into_iter().chain(receiver).collect()
    });

    let served = Served::start(&world);
    let admin = admin.at(&served);
    let recorded = column(&admin.records("action=skill.add"), "target");
    assert!(acknowledged.len() >= 12);
    for name in acknowledged {
        assert_eq!(admin.get(&format!("{SKILLS}/{name}/files/own.txt")).text, name);
        assert!(recorded.contains(&name), "{name}");
    }
    assert_eq!(admin.get("/api/v1/audit/verify").ok()["intact"], true);
    assert_eq!(admin.get(&cut_short).ok()["status"], "failed");
}

#[test]
fn a_run_that_a_crash_cut_short_is_closed_in_the_log_at_the_next_start() {
    let world = World::new();
    let served = Served::with_settings(&world, "[server]\nlease_seconds = 2");
    served.admin.add("slow", &[SLOW]);
    let outcomes = |admin: &Client| column(&admin.records("action=run"), "outcome");
    let _following = served.admin.begin_slow("slow");
    eventually("it is recorded", || (outcomes(&served.admin) == ["running"]).then_some(()));
    // Another process must not take a run that lives for dead.
    world.skillpen(&["audit", "verify"]).ok();
    assert_eq!(outcomes(&served.admin), ["running"]);
    served.stop(Signal::KILL);

    let admin = &Served::start(&world);
    eventually("it is closed", || {
        (outcomes(&admin.admin) == ["running", "interrupted"]).then_some(())
    });
    let records = admin.admin.records("action=run");
    assert_eq!(records[0]["details"]["execution_id"], records[1]["details"]["execution_id"]);
    assert_eq!(records[1]["actor"], "token:admin");
}

#[test]
fn a_run_that_a_crash_cut_short_at_once_is_in_the_log_too() {
    let world = World::new();
    let served = Served::start(&world);
    served.admin.add("slow", &[SLOW]);
    let (url, _following) = served.admin.begin_slow("slow");
    world.skillpen(&["audit", "verify"]).ok();
    served.stop(Signal::KILL);

    // On a busy machine, a record that says `running` may come first.
    let served = Served::start(&world);
    let admin = &served.admin;
    let closed = eventually("it is recorded", || {
        Some(admin.records("action=run&outcome=interrupted")).filter(|found| *found != json!([]))
    });
    assert_eq!(column(&closed, "actor"), ["token:admin"]);
    assert!(url.ends_with(closed[0]["details"]["execution_id"].as_str().unwrap()));
}

/// Its data folder is a file system of its own, which writes nothing out unless it is asked to.
fn on_own_disk(world: &World) -> Served<'_> {
    let script =
        r#"mount -o loop,commit=600,noauto_da_alloc ../disk "$SKILLPEN_HOME" && exec "$@""#;
    let mut command = world.prepare("unshare", &["--mount", "sh", "-c", script, "sh"]);
    command.arg(binary()).args(["serve", "--listen", "127.0.0.1:0", "--json"]);
    Served::spawn(world, command)
}

/// EXT4_IOC_SHUTDOWN with EXT4_GOING_FLAGS_NOLOGFLUSH drops all that was not synced.
fn cut_power(served: Served<'_>) {
    let world = served.world;
    let data = format!("/proc/{}/root{}", served.process.id(), world.text_path("data"));
    let code = "import fcntl, os, struct, sys; fcntl.ioctl(os.open(sys.argv[1], 0), 0x8004587d, struct.pack('I', 2))";
    finish(&mut world.prepare("python3", &["-c", code, &data]), b"").ok();
    served.stop(Signal::KILL);
    let is_detached =
        || finish(&mut world.prepare("losetup", &["-j", "../disk"]), b"").ok().is_empty();
    eventually("the disk is let go", || is_detached().then_some(()));
}

#[test]
#[ignore = "interop/power-cut.sh"]
fn what_was_acknowledged_survives_a_power_cut() {
    let world = World::on(None);
    finish(&mut world.prepare("sh", &["-c", "mkdir ../data && mkfs.ext4 -q ../disk 256M"]), b"")
        .ok();
    let mut served = Some(on_own_disk(&world));
    let mut admin = served.as_ref().unwrap().admin.clone();
    // The power goes after each kind of write, so that no later one syncs it by the way.
    let mut then_cut = |admin: &Client| {
        cut_power(served.take().unwrap());
        admin.at(served.insert(on_own_disk(&world)))
    };
    let go = "seq 50000 >out; for i in $(seq $1); do echo $i >n$i; done";
    admin.add("count", &[("go.sh", go)]);
    admin = then_cut(&admin);
    assert_eq!(admin.get(&format!("{SKILLS}/count/files/go.sh")).text, go);
    for (number, files) in [1, 100].into_iter().enumerate() {
        let run = admin
            .post(EXECUTIONS, json!({ "skill": "count", "script": "go.sh", "args": [files] }))
            .ok();
        admin = then_cut(&admin);
        let url = format!("{EXECUTIONS}/{}/files", run["execution_id"].as_str().unwrap());
        assert!(admin.get(&format!("{url}/out")).text.ends_with("\n50000\n"));
        assert_eq!(admin.get(&format!("{url}/n{files}")).text, format!("{files}\n"));
        assert_eq!(column(&admin.records("action=run"), "outcome"), vec!["succeeded"; number + 1]);
    }
    admin.send("PUT", "/api/v1/sessions/work/files/note", "text/plain", "kept").ok();
    admin = then_cut(&admin);
    assert_eq!(admin.get("/api/v1/sessions/work/files/note").text, "kept");
    let ann =
        admin.post("/api/v1/tokens", json!({ "name": "ann", "role": "user" })).ok()["token"].take();
    admin = then_cut(&admin);
    admin.bearing(ann.as_str().unwrap()).get(SKILLS).ok();
    admin.delete("/api/v1/tokens/ann").ok();
    admin = then_cut(&admin);
    admin.bearing(ann.as_str().unwrap()).get(SKILLS).refuses(401, "UNAUTHENTICATED");
    assert_eq!(admin.get("/api/v1/audit/verify").ok()["intact"], true);
}
