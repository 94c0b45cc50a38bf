use serde_json::json;

use crate::support::{World, binary, finish};

#[test]
fn each_refusal_names_its_kind_and_its_fix() {
    let world = World::with_script("echo ran");
    world
        .write("project/evil.sh", "echo ran")
        .write("skill/odd", "#!/usr/bin/env no-such-runtime\n");
    world.skillpen(&["run", "nothing", "go.sh"]).refuses("SKILL_NOT_FOUND", "sandbox-smoke");
    world.skillpen(&["run", "evil.sh", "go.sh"]).refuses("INVALID_PACKAGE", ".skill");
    for script in [
        "og.sh",
        "../project/evil.sh",
        "/bin/bash",
        "echo ran",
        &world.text_path("project/evil.sh"),
    ] {
        world.run(&[script]).refuses("SCRIPT_NOT_FOUND", "go.sh");
    }
    world.run(&["SKILL.md"]).refuses("INVALID_COMPONENT_TYPE", "go.sh");
    world.run(&["odd"]).refuses("ENVIRONMENT_NOT_READY", "no-such-runtime");
    world.run(&["go.sh", "stray"]).refuses("INVALID_REQUEST", "after `--`");
    world.run(&["go.sh", "--memory", "256"]).refuses("INVALID_REQUEST", "256M");
    world.run(&["go.sh", "--file", "absent"]).refuses("INVALID_REQUEST", "absent");
    world.run(&["go.sh", "--driver", "other"]).refuses("SANDBOX_UNAVAILABLE", "native");
    world
        .run(&[&["go.sh", "--"], &["x"; 65][..]].concat())
        .refuses("LIMIT_EXCEEDED", "limits.arguments");
    world
        .run(&["go.sh", "--", &"x".repeat(32769)])
        .refuses("LIMIT_EXCEEDED", "limits.argument_size");
    assert_eq!(
        world.run(&[&["go.sh", "--"], &["x".repeat(32768).as_str(); 32][..]].concat()).ok(),
        "ran"
    );

    for args in [["og.sh", "--json"], ["--json", "--nonsense"]] {
        let ran = world.run(&args);
        let keys: Vec<_> = ran.json()["error"].as_object().unwrap().keys().cloned().collect();
        assert_eq!(json!([ran.code, keys]), json!([125, ["kind", "message", "hint"]]));
    }
}

#[test]
fn settings_are_checked_and_can_forbid_a_run() {
    let world = World::with_script("echo ran");
    let with = |settings: &str| world.write("data/config.toml", settings).run(&["go.sh"]);
    assert_eq!(
        with("\u{feff}[limits]\r\nmemory = '1 GiB'\r\ntimeout_seconds = 30\r\n").ok(),
        "ran"
    );
    with("[sandbox]\nmin_level = 'vm'").refuses("SANDBOX_UNAVAILABLE", "min_level");
    with("[sandbox]\n\ncgroup = 'off'").refuses("INVALID_REQUEST", "line 3");
    with("[limits]\nmemroy = '1G'").refuses("INVALID_REQUEST", "limits.memroy");
    with("[limits]\nskill_files = 1").refuses("LIMIT_EXCEEDED", "limits.skill_files");

    world.write("project/config.toml", "nonsense");
    assert_eq!(with("").ok(), "ran");
    world.run(&["go.sh", "--config", "absent.toml"]).refuses("INVALID_REQUEST", "absent.toml");
}

/// Starts its arguments under a seccomp filter like a container engine's, which denies `clone`
/// with CLONE_NEWUSER and has no `clone3`.
pub const WITHOUT_NAMESPACES: &str = "
import ctypes, os, struct, sys
clone = 220 if os.uname().machine == 'aarch64' else 56
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 435), (6, 0, 0, 0x50026), (0x15, 0, 3, clone),
         (0x20, 0, 0, 16), (0x45, 0, 1, 0x10000000), (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 == prctl(22, 2, struct.pack('HP', len(steps), ctypes.addressof(code)), 0, 0)
os.execv(sys.argv[1], sys.argv[1:])";

#[test]
fn without_namespaces_nothing_runs() {
    let world = World::new();
    world.write("skill/go.sh", format!("echo ran | tee {}", world.text_path("escaped")));
    let binary = binary();
    let skillpen = |args: &[&str]| {
        finish(
            &mut world.prepare(
                "python3",
                &[&["-c", WITHOUT_NAMESPACES, binary.to_str().unwrap()], args].concat(),
            ),
            b"",
        )
    };
    skillpen(&["run", "../skill", "go.sh"])
        .refuses("SANDBOX_UNAVAILABLE", "could not create namespaces");
    assert!(!world.path("escaped").exists());

    let doctor = skillpen(&["doctor", "--json"]);
    let driver = &doctor.json()["drivers"][0];
    assert!(
        doctor.code == 1 && driver["available"] == false && driver["hint"].is_string(),
        "{driver:#}"
    );
    assert_eq!(skillpen(&["check", "../skill"]).code, 0);
}
