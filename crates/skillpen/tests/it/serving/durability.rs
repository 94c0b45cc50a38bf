//! The store, when its process is killed or its disk is full.

use std::sync::mpsc;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{SKILLS, SLOW};
use crate::served::{Served, column, package};
use crate::support::{World, binary};

/// Starts its arguments in a mount namespace of their own, where the data folder holds 4 MiB.
const ON_A_SMALL_DISK: &str = "
import ctypes, os, sys
libc, uid, gid, home = ctypes.CDLL(None), os.getuid(), os.getgid(), os.environb[b'SKILLPEN_HOME']
os.mkdir(home)
assert libc.unshare(0x20000 | (0x10000000 if uid else 0)) == 0
if uid:
    for name, text in ('setgroups', 'deny'), ('uid_map', f'{uid} {uid} 1'), ('gid_map', f'{gid} {gid} 1'):
        os.write(os.open(f'/proc/self/{name}', os.O_WRONLY), text.encode())
assert libc.mount(None, b'/', None, 0x44000, None) == 0 == libc.mount(b'small', home, b'tmpfs', 0, b'size=4m')
os.execv(sys.argv[1], sys.argv[1:])";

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
fn a_full_disk_is_named_and_loses_nothing() {
    let world = World::on(None);
    let mut command = world.prepare("python3", &["-c", ON_A_SMALL_DISK]);
    command.arg(binary()).args(["serve", "--listen", "127.0.0.1:0", "--json"]);
    let served = Served::spawn(&world, command);
    let admin = &served.admin;
    admin.add_echo("", "hello", "old");
    admin.records("");
    let filler = format!("/proc/{}/root{}", served.process.id(), world.text_path("data/filler"));
    let failure = std::fs::write(&filler, vec![1; 4 << 20]).unwrap_err();
    assert_eq!(failure.kind(), std::io::ErrorKind::StorageFull);

    let new = json!({ "files": package("hello", &[("go.sh", "echo new")]) });
    for answer in [admin.post(SKILLS, new.clone()), admin.delete(&format!("{SKILLS}/hello"))] {
        let error = answer.refuses(500, "INTERNAL");
        assert_eq!(error["message"], "the disk that holds skillpen's data is full");
    }
    let execution = admin.run("hello", "go.sh").ok();
    assert_eq!(execution["stdout"], "old\n");
    assert!(execution["notices"].to_string().contains("was not stored"), "{execution}");

    std::fs::remove_file(filler).unwrap();
    admin.post(SKILLS, new).ok();
    assert_eq!(admin.output("hello"), "new");
    assert_eq!(admin.json("GET", "/api/v1/audit/verify", Value::Null).ok()["intact"], true);
}
