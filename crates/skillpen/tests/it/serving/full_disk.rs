//! A small disk, which one caller or another program fills.

use serde_json::{Value, json};

use super::{EXECUTIONS, SKILLS};
use crate::served::{Client, Served, column, eventually, package};
use crate::support::{World, binary, finish};

/// Starts its arguments in a mount namespace of their own, where the data folder holds 64 MiB.
const ON_A_SMALL_DISK: &str = "
import ctypes, os, sys
libc, uid, gid, home = ctypes.CDLL(None), os.getuid(), os.getgid(), os.environb[b'SKILLPEN_HOME']
os.mkdir(home)
assert libc.unshare(0x20000 | (0x10000000 if uid else 0)) == 0
if uid:
    for name, text in ('setgroups', 'deny'), ('uid_map', f'{uid} {uid} 1'), ('gid_map', f'{gid} {gid} 1'):
        os.write(os.open(f'/proc/self/{name}', os.O_WRONLY), text.encode())
assert libc.mount(None, b'/', None, 0x44000, None) == 0 == libc.mount(b'small', home, b'tmpfs', 0, b'size=64m')
os.execv(sys.argv[1], sys.argv[1:])";

fn on_a_small_disk(world: &World) -> Served<'_> {
    let mut command = world.prepare("python3", &["-c", ON_A_SMALL_DISK]);
    command.arg(binary()).args(["serve", "--listen", "127.0.0.1:0", "--json"]);
    Served::spawn(world, command)
}

/// As the server sees it.
fn data_folder(served: &Served) -> String {
    format!("/proc/{}/root{}", served.process.id(), served.world.text_path("data"))
}

fn user(admin: &Client, name: &str) -> Client {
    let made = admin.post("/api/v1/tokens", json!({ "name": name, "role": "user" })).ok();
    admin.bearing(made["token"].as_str().unwrap())
}

fn fill(served: &Served) -> String {
    let filler = format!("{}/filler", data_folder(served));
    let failure = std::fs::write(&filler, vec![1; 64 << 20]).unwrap_err();
    assert_eq!(failure.kind(), std::io::ErrorKind::StorageFull);
    filler
}

#[test]
fn one_caller_cannot_fill_the_disk_and_what_it_deletes_is_freed() {
    let world = World::on(None);
    let served = on_a_small_disk(&world);
    let [ann, bob] = ["ann", "bob"].map(|name| user(&served.admin, name));
    served.admin.add("write", &[("go.sh", "head -c 4M /dev/urandom >out")]);
    let fill_share = || {
        let runs = (0..16).map(|_| ann.run("write", "go.sh").ok());
        let mut kept: Vec<_> = runs.take_while(|run| run["files"] != json!([])).collect();
        assert!((6..11).contains(&kept.len()), "{}", kept.len());
        kept.iter_mut().map(|run| run["execution_id"].take()).collect::<Vec<_>>()
    };
    let kept = fill_share();
    assert!(
        ann.run("write", "go.sh").ok()["notices"]
            .to_string()
            .contains("your share of the server's disk")
    );
    assert_eq!(bob.run("write", "go.sh").ok()["files"][0]["size"], 4 << 20);
    served.anonymous.get("/readyz").ok();

    for id in kept {
        ann.delete(&format!("{EXECUTIONS}/{}", id.as_str().unwrap())).ok();
    }
    let free =
        || rustix::fs::statvfs(data_folder(&served)).map(|it| it.f_bavail * it.f_frsize).unwrap();
    eventually("the files are freed", || (free() > 44 << 20).then_some(()));
    fill_share();
}

#[test]
fn a_chatbots_users_leave_a_tenth_of_a_small_disk_to_other_callers() {
    let world = World::on(None);
    let served = on_a_small_disk(&world);
    let bot = json!({ "name": "bot", "role": "user", "delegate": true });
    let bot = served.admin.post("/api/v1/tokens", bot).ok();
    let bot = served.admin.bearing(bot["token"].as_str().unwrap());
    let ann = user(&served.admin, "ann");
    served.admin.add("write", &[("go.sh", "head -c 1M /dev/urandom >out")]);
    let run = |client: &Client| client.run("write", "go.sh");
    assert_eq!(run(&bot.with("skillpen-user", "early")).ok()["files"][0]["size"], 1 << 20);

    // No caller may fill the last 6.4 MiB, which leaves less than another tenth.
    let disk = rustix::fs::statvfs(data_folder(&served)).unwrap();
    let filler = vec![1; (disk.f_bavail * disk.f_frsize) as usize - (12 << 20)];
    std::fs::write(format!("{}/filler", data_folder(&served)), filler).unwrap();
    let refused = run(&bot.with("skillpen-user", "late"));
    assert!(refused.text.contains("your share of the server's disk"), "{refused:?}");
    assert_eq!(run(&ann).ok()["files"][0]["size"], 1 << 20);
}

#[test]
fn one_caller_cannot_fill_the_disk_with_grants_or_with_their_records() {
    let world = World::on(None);
    let served = on_a_small_disk(&world);
    let [ann, bob] = ["ann", "bob"].map(|name| user(&served.admin, name));
    for client in [&ann, &bob] {
        client.add("own", &[("go.sh", "echo fine")]);
    }
    let names = (0..100).map(|number| (format!("V{number:0>499}"), json!("x")));
    let grant = json!({ "env": names.collect::<serde_json::Map<_, _>>() });
    let mut answers = (0..1000).map(|_| ann.put("/api/v1/skills/own/grant", grant.clone()));
    let refused = answers.find(|answer| answer.status != 200).unwrap();
    assert!(refused.text.contains("share of the audit log"), "{refused:?}");
    assert!(ann.get("/api/v1/usage").ok()["stored"]["skills"].as_u64() > Some(50_000));
    assert_eq!(bob.output("own"), "fine");
    served.anonymous.get("/readyz").ok();
    ann.delete("/api/v1/skills/own?purge=true").ok();
}

#[test]
fn on_a_full_disk_work_is_refused_while_revoking_blocking_and_deleting_go_on() {
    let world = World::on(None);
    let served = on_a_small_disk(&world);
    let (admin, ann) = (&served.admin, user(&served.admin, "ann"));
    for name in ["hello", "bad", "old"] {
        admin.add_echo("", name, "old");
    }
    let result = ann.run("hello", "go.sh").ok()["execution_id"].take();
    let filler = fill(&served);

    assert_eq!(served.anonymous.get("/readyz").json()["status"], "the disk is full");
    let new = json!({ "files": package("hello", &[("go.sh", "echo new")]) });
    for answer in [admin.post(SKILLS, new.clone()), ann.run("hello", "go.sh")] {
        let error = answer.refuses(507, "STORAGE_FULL");
        assert_eq!(error["message"], "the disk that holds skillpen's data is full");
    }
    ann.delete(&format!("{EXECUTIONS}/{}", result.as_str().unwrap())).ok();
    admin.delete("/api/v1/tokens/ann").ok();
    ann.get(SKILLS).refuses(401, "UNAUTHENTICATED");
    admin.post(&format!("{SKILLS}/bad/block"), json!({ "reason": "It is bad." })).ok();
    admin.delete(&format!("{SKILLS}/old?purge=true")).ok();

    std::fs::remove_file(filler).unwrap();
    eventually("it is ready", || (served.anonymous.get("/readyz").status == 200).then_some(()));
    admin.post(SKILLS, new).ok();
    assert_eq!(admin.output("hello"), "new");
    let runs = column(&admin.records("action=run"), "outcome");
    assert_eq!(runs, ["succeeded", "refused", "succeeded", "succeeded"]);
    assert_eq!(column(&admin.records("action=token.revoke"), "target"), ["ann"]);
    assert_eq!(admin.json("GET", "/api/v1/audit/verify", Value::Null).ok()["intact"], true);
}

#[test]
fn a_record_that_could_not_be_written_shows_as_a_gap() {
    let world = World::new();
    let served = Served::start(&world);
    served.admin.add_echo("", "hello", "hi");
    served.admin.records("");
    // Unlike a full disk, this stops every record.
    let journal =
        world.link("data/audit.journal.new", "/nowhere/journal").path("data/audit.journal");
    std::fs::rename(world.path("data/audit.journal.new"), &journal).unwrap();
    served.admin.run("hello", "go.sh").refuses(500, "INTERNAL");
    assert_eq!(served.anonymous.get("/readyz").json()["status"], "the audit log cannot be written");
    std::fs::remove_file(journal).unwrap();

    let verdict = finish(&mut world.command(&["audit", "verify"]), b"");
    assert!(
        verdict.stdout.contains("NOT intact: 1 event(s) could not be recorded"),
        "{}",
        verdict.stdout
    );
    assert_eq!(served.admin.records("action=audit.gap")[0]["details"]["count"], 1);
}
