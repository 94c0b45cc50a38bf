//! The command line's use of standbys, beside a server of the same user.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use skillpen_sandbox::suite::{processes_with, unique_word};

use crate::served::{Served, eventually};
use crate::support::{Ran, World, binary, finish};

/// Only a standby has its own folder in the variables that it was started with.
const PYTHON: &str = "import json, os, sys\nprint('warm' if b'/standby' in open('/proc/self/environ', 'rb').read() else 'cold', flush=True)\n";
const NODE: &str =
    "console.log(fs.readFileSync('/proc/self/environ').includes('/standby') ? 'warm' : 'cold');\n";

fn in_a_project() -> World {
    let world = World::new();
    assert!(world.prepare("git", &["init", "-q"]).status().unwrap().success());
    world
}

/// Long enough for a standby on an idle machine, and longer with each try.
fn until_warm<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut tries = (1..=12).map(|count| {
        std::thread::sleep(Duration::from_millis(250 * count));
        attempt()
    });
    tries.find_map(|outcome| outcome).expect("no run was warm")
}

fn warm(mut run: impl FnMut() -> Ran) -> Ran {
    until_warm(|| Some(run()).filter(|ran| ran.stdout.starts_with("warm")))
}

#[track_caller]
fn assert_alike(world: &World, words: &[&str]) {
    let run = || finish(&mut world.command(words), b"00000003in\0put");
    let seen = |ran: &Ran| (ran.code, ran.stdout[4..].to_owned(), ran.stderr.clone());
    let cold = run();
    assert!(cold.stdout.starts_with("cold"), "{cold:#?}");
    assert_eq!(seen(&warm(run)), seen(&cold), "{words:?}");
}

#[test]
fn a_warm_python_run_or_command_gives_what_a_cold_one_gives() {
    let world = in_a_project();
    let _served = Served::start(&world);
    let script = format!(
        "{PYTHON}print(sys.argv, sys.path, os.getcwd(), os.umask(0), sorted(os.environ.items()), sys.stdin.buffer.read(), os.listdir('/proc/self/fd'))\n1 / 0"
    );
    world.write("skill/go.py", &script).write("project/tools/own.py", &script);
    assert_alike(&world, &["run", "../skill", "go.py", "--", "a b", "", "é\n"]);
    assert_alike(&world, &["exec", "--", "python3", "tools/own.py", "--x", "*"]);
    assert_alike(&world, &["exec", "--skill", "../skill", "--", "python3 tools/own.py 'a (b)' c"]);
}

#[test]
fn a_warm_node_run_gives_what_a_cold_one_gives() {
    let world = in_a_project();
    let _served = Served::start(&world);
    let shown = "console.log(process.argv, process.execArgv, process.env, fs.readFileSync(0));\nthrow new Error('é');";
    world.write("skill/go.cjs", format!("'use strict';\nconst fs = require('fs');\n{NODE}console.log(require.main === module, Object.keys(require.cache));\n{shown}"));
    world.write("skill/go.mjs", format!("import fs from 'node:fs';\nimport {{ argv }} from 'node:process';\n{NODE}console.log(argv);\n{shown}"));
    world.write("skill/thread.cjs", format!("const fs = require('fs');\nconst {{ Worker }} = require('worker_threads');\n{NODE}new Worker('console.log(1)', {{ eval: true }});"));
    for script in ["go.cjs", "go.mjs", "thread.cjs"] {
        assert_alike(&world, &["run", "../skill", script, "--", "a b", "", "é\n"]);
    }
}

#[test]
fn a_standby_sees_the_project_as_it_is_when_it_is_claimed() {
    let world = in_a_project();
    let _served = Served::start(&world);
    // Its imports look for modules in the script's folder, so the view has been through that.
    let script = format!(
        "{PYTHON}import_ = __import__(sys.argv[1]); print(import_.text, open('tools/data').read(), sorted(os.listdir('tools')))\nopen('out', 'w').write(sys.argv[1])"
    );
    world.write("project/tools/go.py", script);
    let mut round = 0;
    until_warm(|| {
        round += 1;
        std::fs::rename(world.path("project/tools"), world.path("project/old")).unwrap();
        world
            .write("project/tools/data", round.to_string())
            .write(&format!("project/tools/m{round}.py"), "text = 'new'");
        std::fs::rename(world.path("project/old/go.py"), world.path("project/tools/go.py"))
            .unwrap();
        std::fs::remove_dir_all(world.path("project/old")).unwrap();
        let ran = world.skillpen(&["exec", "--", "python3", "tools/go.py", &format!("m{round}")]);
        assert_eq!(&ran.ok()[5..], format!("new {round} ['data', 'go.py', 'm{round}.py']"));
        assert_eq!(world.read("project/out"), format!("m{round}"));
        ran.stdout.starts_with("warm").then_some(())
    });
    world.skillpen(&["undo", "--yes"]).ok();
    assert_eq!(world.read("project/out"), format!("m{}", round - 1));
}

#[test]
fn a_standby_is_not_used_after_a_new_secret_file_or_script_or_in_another_project() {
    let world = in_a_project();
    let _served = Served::start(&world);
    world.write(
        "skill/go.py",
        format!("{PYTHON}print(os.path.exists('.env') and open('.env').read())"),
    );
    let run = || world.run(&["go.py"]);
    let with_one_waiting = |change: &dyn Fn()| {
        warm(run);
        std::thread::sleep(Duration::from_secs(1));
        change();
    };
    with_one_waiting(&|| _ = world.write("project/.env", "KEY=sesame"));
    let ran = run();
    assert!(ran.stdout.starts_with("cold") && !ran.stdout.contains("sesame"), "{ran:#?}");
    with_one_waiting(&|| _ = world.write("other/.git/HEAD", ""));
    let elsewhere =
        finish(world.command(&["run", "../skill", "go.py"]).current_dir(world.path("other")), b"");
    assert_eq!(elsewhere.ok(), "cold\nFalse");
    world.write("skill/go.py", format!("{PYTHON}print('edited')"));
    assert_eq!(run().ok(), "cold\nedited");
}

#[test]
fn signals_reach_a_warm_run_and_it_does_not_outlive_its_command() {
    let (world, word) = (in_a_project(), unique_word());
    let _served = Served::start(&world);
    world.write("skill/go.py", format!("{PYTHON}sys.stdin.readline() and os.execvp('bash', ['bash', '-c', 'exec -a {word} sleep 100'])"));
    let start = || -> Child {
        until_warm(|| {
            let mut child = world.command(&["run", "../skill", "go.py"]).spawn().unwrap();
            let line =
                BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
            if line == "cold" {
                return child.wait().map(|_| None).unwrap();
            }
            std::io::Write::write_all(child.stdin.as_mut().unwrap(), b"go\n").unwrap();
            eventually("the script waits", || (processes_with(&word).len() == 1).then_some(()));
            Some(child)
        })
    };
    let is_stopped = |pid: u32| {
        std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("(stopped)")
    };
    for (signal, status) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)]
    {
        let mut child = start();
        let pid = Pid::from_child(&child);
        kill_process(pid, Signal::TSTP).unwrap();
        eventually("the command stops", || is_stopped(child.id()).then_some(()));
        kill_process(pid, Signal::CONT).and(kill_process(pid, signal)).unwrap();
        assert_eq!(child.wait().unwrap().code(), status);
        eventually("the script ends", || processes_with(&word).is_empty().then_some(()));
    }
}

#[test]
fn a_warm_script_has_the_terminal_of_its_command() {
    let world = in_a_project();
    let _served = Served::start(&world);
    world.write(
        "skill/go.py",
        format!("{PYTHON}print(os.isatty(0), os.isatty(1), os.get_terminal_size(), len(sys.argv[1]), input())"),
    );
    // A terminal would act on these keys, and would cut a line of this length.
    let long = "\x03\x04\x7f\r\na".repeat(5000);
    let typist = "import os, pty, sys, termios, fcntl, struct\npid, fd = pty.fork()\nif not pid:\n  fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack('4H', 31, 97, 0, 0)); os.execv(sys.argv[1], sys.argv[1:])\n\
        screen = open(fd, 'r+b', 0)\nprint(screen.readline().decode().strip()); screen.write(b'typed\\n'); screen.readline(); print(screen.readline().decode().strip()); os.waitpid(pid, 0)";
    let ran = warm(|| {
        finish(
            &mut world.prepare(
                "python3",
                &[
                    "-c",
                    typist,
                    binary().to_str().unwrap(),
                    "run",
                    "../skill",
                    "go.py",
                    "--",
                    &long,
                ],
            ),
            b"",
        )
    });
    assert_eq!(ran.ok(), "warm\nTrue True os.terminal_size(columns=97, lines=31) 30000 typed");
}

#[test]
fn the_keeper_serves_no_sandbox_no_other_program_and_no_other_settings() {
    let world = in_a_project();
    let _served = Served::start(&world);
    world.write("skill/go.py", PYTHON).write("other.toml", "");
    let words = ["run", "../skill", "go.py", "--json"];
    let is_warm = |command: &mut Command| finish(command, b"").json()["warm"] == Value::Bool(true);
    until_warm(|| is_warm(&mut world.command(&words)).then_some(()));

    std::fs::copy(binary(), world.path("copy")).unwrap();
    let program = binary().into_os_string().into_string().unwrap();
    for _ in 0..2 {
        std::thread::sleep(Duration::from_secs(1));
        assert!(!is_warm(&mut world.prepare(world.path("copy"), &words)));
        for (wrapper, limit) in
            [("nice", "-n5"), ("prlimit", "--cpu=50"), ("prlimit", "--nofile=200")]
        {
            assert!(!is_warm(
                &mut world.prepare(wrapper, &[&[limit, &program], &words[..]].concat())
            ));
        }
        assert!(!is_warm(
            &mut world.prepare("setpriv", &[&["--no-new-privs", &program], &words[..]].concat())
        ));
        assert!(!is_warm(
            &mut world.command(&[&words[..], &["--config", "../other.toml"]].concat())
        ));
    }

    // It hangs up on a stranger at once, where it would wait for the rest of a client's request.
    let caller = "import socket, sys\ns = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); s.settimeout(0.9)\nprint(s.recv(1))";
    let socket = world.text_path("data/standbys/socket");
    assert_eq!(finish(&mut world.prepare("python3", &["-c", caller, &socket]), b"").ok(), "b''");
    let data = world.text_path("data");
    world
        .skillpen(&["exec", "--file", &data, "--", "python3", "-c", caller, &socket])
        .says("FileNotFoundError");
}
