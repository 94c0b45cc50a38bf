use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::served::{Client, Served, eventually};
use crate::support::{World, finish};

/// Each shows some part of how it was started.
const SCRIPTS: &[(&str, &str)] = &[
    (
        "start",
        "import json, sys, os\nfrom sys import argv\nprint(argv, sys.argv, getattr(sys, 'orig_argv', 0), __name__, __file__, __spec__, sys.path, os.getcwd(), sys.flags)\n\
        print(sorted(os.environ.items()), sorted(globals()), sys.stdin.buffer.read(), sorted(sys.modules), sorted(os.listdir('/proc/self/fd')))\nsys.stdout.flush(); os.system('env | sort')",
    ),
    ("raises", "import argparse\ndef f(): raise ValueError('é')\nf()"),
    ("usage", "import argparse\nargparse.ArgumentParser().parse_args()"),
    (
        "stack",
        "import traceback, warnings, sys\ntraceback.print_stack()\nwarnings.warn('w')\nprint(sys._getframe().f_back, sys.gettrace(), sys.getprofile())\nsys.exit(7)",
    ),
    (
        "ending",
        "import atexit, threading, time, tempfile\natexit.register(print, 'atexit')\nthreading.Thread(target=lambda: (time.sleep(0.05), print('thread'))).start()\n\
        class A:\n  def __del__(self): print('del')\na = A()\nout = open('unclosed', 'w'); out.write('flushed')\nprint(threading.current_thread().name)",
    ),
    (
        "held_by_a_library",
        "import json, typing\ndef f(): pass\njson.hook = f\nout = open('unclosed', 'w'); out.write('flushed')",
    ),
    (
        "pools",
        "import multiprocessing as m\ndef f(x): return x * x, __name__\nif __name__ == '__main__':\n  for how in 'fork', 'spawn':\n    with m.get_context(how).Pool(2) as p: print(p.map(f, [1, 2]))",
    ),
    (
        "signals",
        "import os, signal\nprint([signal.getsignal(s) for s in (2, 13, 15)], signal.pthread_sigmask(0, []), os.nice(0))\nos.kill(os.getpid(), signal.SIGTERM)",
    ),
    ("interrupt", "import os, signal, time\nos.kill(os.getpid(), signal.SIGINT); time.sleep(9)"),
    (
        "sets_a_variable",
        "import os\nos.environ['TZ'] = 'KST-9'; os.environ['PYTHONTZPATH'] = '/nowhere'\nimport sysconfig, zoneinfo\nprint(zoneinfo.TZPATH)",
    ),
    (
        "sets_its_path",
        "import sys, os\nos.mkdir('/tmp/own%d' % os.getpid()); sys.path.insert(0, '/tmp/own%d' % os.getpid())\nopen(sys.path[0] + '/csv.py', 'w').write('own = 1')\nimport csv\nprint(csv.own)",
    ),
    ("deprecated", "import json\nimport sre_parse\nprint(1)"),
    ("sibling", "import json\nimport colorsys\nprint(colorsys.calls)"),
    ("noisy_import", "import os\nimport this\nprint('after')"),
    (
        "missing",
        "import json\ntry:\n  import not_a_module_anywhere\nexcept ImportError as e:\n  print(e)\nfrom json import nothing",
    ),
    (
        "future",
        "'Doc.'\nfrom __future__ import annotations\nfrom os.path import *\nLIMIT = 3\nimport decimal\ndef f(a: Nope): pass\nprint(__doc__, f.__annotations__, join('a', 'b'))",
    ),
];
/// It has the name of a standard module, and must run only when the script gets to it.
const SIBLING: (&str, &str) = ("colorsys.py", "import sys\ncalls = sys.argv[1:]");

fn request(script: &str, session: Option<&str>) -> Value {
    json!({ "skill": "tricky", "script": format!("{script}.py"), "args": ["a b", "", "é\n", "--x"], "stdin": "00000003in\0put", "session": session })
}

/// Runs it until a standby has served it.
#[track_caller]
fn warm(client: &Client, request: &Value) -> Value {
    eventually(&format!("a standby served {request}"), || {
        std::thread::sleep(std::time::Duration::from_millis(150));
        Some(client.post("/api/v1/executions", request.clone()).ok())
            .filter(|execution| execution["warm"] == true)
    })
}

fn wait_for_a_standby(served: &Served<'_>) {
    // The gauge may be from before the last run took its standby.
    std::thread::sleep(std::time::Duration::from_millis(600));
    eventually("a standby was ready", || {
        served.admin.get("/metrics").text.contains("skillpen_standbys 1").then_some(())
    });
}

#[test]
fn a_warm_run_cannot_be_told_from_a_cold_one() {
    let world = World::new();
    let served = Served::start(&world);
    let paths: Vec<_> = SCRIPTS.iter().map(|(name, _)| format!("{name}.py")).collect();
    let files: Vec<_> = paths
        .iter()
        .zip(SCRIPTS)
        .map(|(path, (_, text))| (path.as_str(), *text))
        .chain([SIBLING])
        .collect();
    served.admin.add("tricky", &files);
    let seen = |execution: &Value| {
        ["status", "exit_code", "stdout", "stderr", "files"].map(|key| execution[key].to_string())
    };

    let cases: Vec<_> = SCRIPTS
        .iter()
        .map(|(name, _)| request(name, None))
        .chain([request("start", Some("s"))])
        .collect();
    let colds: Vec<_> = cases
        .iter()
        .map(|case| served.admin.post("/api/v1/executions", case.clone()).ok())
        .collect();
    for (case, cold) in cases.iter().zip(colds) {
        assert_eq!(cold["warm"], false);
        assert_eq!(seen(&warm(&served.admin, case)), seen(&cold), "{case}");
    }
}

#[test]
fn a_standby_has_its_imports_loaded_and_serves_once_with_fresh_randomness() {
    let world = World::new();
    let served = Served::start(&world);
    let script = "import logging, os, random, time\nprint(os.path.exists('/tmp/mark'), os.stat('in').st_mtime > logging.makeLogRecord({}).created - logging.makeLogRecord({}).relativeCreated / 1000)\n\
        print(random.random(), hash('a')); open('/tmp/mark', 'w')";
    served.admin.add("tricky", &[("go.py", script)]);
    let mut case = request("go", None);
    case["files"] = json!({ "in": "" });
    let outputs = [(); 2].map(|()| {
        warm(&served.admin, &case)["stdout"]
            .as_str()
            .unwrap()
            .split_whitespace()
            .map(str::to_owned)
            .collect::<Vec<_>>()
    });
    for output in &outputs {
        assert_eq!(
            output[..2],
            ["False", "True"],
            "logging was loaded before the run's files came"
        );
    }
    assert!(outputs[0][2] != outputs[1][2] && outputs[0][3] != outputs[1][3]);
}

#[test]
fn a_standby_serves_no_other_revision_or_grant_and_gets_its_network_only_with_the_run() {
    let world = World::new();
    let served = Served::start(&world);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let script = |version: u8| {
        format!(
            "import os, socket\ns = socket.socket(); print({version}, os.environ.get('A'), s.connect_ex(('127.0.0.1', {port})) == 0 and s.recv(1))"
        )
    };
    std::thread::spawn(move || {
        listener.incoming().for_each(|stream| drop(stream.unwrap().write_all(b"!")))
    });
    let (admin, case) = (&served.admin, request("go", None));
    let next = || {
        let execution = admin.post("/api/v1/executions", case.clone()).ok();
        (execution["stdout"].as_str().unwrap().trim().to_owned(), execution["warm"] == true)
    };
    admin.add("tricky", &[("go.py", &script(1))]);
    next();
    wait_for_a_standby(&served);

    admin.add("tricky", &[("go.py", &script(2))]);
    assert_eq!(next(), ("2 None False".into(), false));
    admin
        .put(
            "/api/v1/skills/tricky/grant",
            json!({ "network": format!("localhost:{port}"), "env": { "A": "b" } }),
        )
        .ok();
    assert_eq!(next(), ("2 b b'!'".into(), false));
    assert_eq!(warm(admin, &case)["stdout"], "2 b b'!'\n");
    admin.put("/api/v1/skills/tricky/grant", json!({})).ok();
    assert_eq!(next().0, "2 None False");
}

/// Stores `tricky` with a script for each module, and installs the modules as a package.
fn install_modules(world: &World, modules: &[(&str, &str)]) {
    crate::installs::lend_installers(world);
    world.write("skill/SKILL.md", "---\nname: tricky\ndescription: Does one thing.\n---\n");
    let wheel = std::fs::File::create(
        world.write("wheels/.keep", "").path("wheels/skillpen_test_modules-1-py3-none-any.whl"),
    );
    let mut wheel = zip::ZipWriter::new(wheel.unwrap());
    let mut put = |path: String, text: &str| {
        wheel.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
        wheel.write_all(text.as_bytes()).unwrap();
    };
    for (name, text) in modules {
        put(format!("lib_{name}.py"), text);
        world.write(&format!("skill/{name}.py"), format!("# /// script\n# dependencies = ['skillpen-test-modules']\n# ///\nimport json\nimport lib_{name}\nprint(lib_{name}.seen)"));
    }
    let about = [
        ("METADATA", "Metadata-Version: 2.1\nName: skillpen-test-modules\nVersion: 1\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("RECORD", ""),
    ];
    about
        .into_iter()
        .for_each(|(name, text)| put(format!("skillpen_test_modules-1.dist-info/{name}"), text));
    wheel.finish().unwrap();
    finish(
        world
            .command(&["add", "../skill", "--yes"])
            .env("PIP_FIND_LINKS", world.path("wheels"))
            .env("PIP_NO_INDEX", "1"),
        b"",
    )
    .ok();
}

#[test]
fn an_import_that_depends_on_the_run_sees_the_run() {
    let (world, listener, calls) =
        (World::new(), TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let (port, counted) = (listener.local_addr().unwrap().port(), calls.clone());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            counted.fetch_add(1, SeqCst);
            stream.unwrap().write_all(b"!").unwrap();
        }
    });
    let dialling =
        format!("import socket\nseen = socket.create_connection(('127.0.0.1', {port})).recv(1)");
    install_modules(
        &world,
        &[
            (
                "probes",
                "import os\nseen = open('settings').read() if os.path.exists('settings') else 'usual'",
            ),
            ("lists", "import glob\nseen = glob.glob('*.plugin')"),
            ("arguments", "import sys\nseen = '--x' in sys.argv"),
            ("reads", "import sys\nseen = sys.stdin.read(4)"),
            ("dials", &dialling),
        ],
    );
    let served = Served::start(&world);
    let admin = &served.admin;
    admin
        .put("/api/v1/skills/tricky/grant", json!({ "network": format!("localhost:{port}") }))
        .ok();
    assert_eq!(warm(admin, &request("arguments", None))["stdout"], "True\n");
    assert_eq!(warm(admin, &request("reads", None))["stdout"], "0000\n");
    drop(served);

    // Each case has a server to itself, so that the one standby that it counts is the case's own.

    for (script, session, file, usual, own) in [
        ("probes", None, "settings", "usual\n", "own\n"),
        ("probes", Some("s"), "settings", "usual\n", "own\n"),
        ("lists", None, "a.plugin", "[]\n", "['a.plugin']\n"),
    ] {
        let (served, mut case) = (Served::start(&world), request(script, session));
        let admin = &served.admin;
        assert_eq!(warm(admin, &case)["stdout"], usual);
        case["files"] = json!({ file: "own" });
        wait_for_a_standby(&served);
        let execution = admin.post("/api/v1/executions", case).ok();
        assert_eq!((&execution["stdout"], &execution["warm"]), (&json!(own), &json!(false)));
    }

    for session in [None, Some("s")] {
        let served = Served::start(&world);
        for run in 0..3 {
            if run == 1 {
                wait_for_a_standby(&served);
            }
            assert_eq!(
                served.admin.post("/api/v1/executions", request("dials", session)).ok()["stdout"],
                "b'!'\n"
            );
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
    }
    assert_eq!(calls.load(SeqCst), 6, "something dialled while no run was under way");
}

#[test]
fn standbys_expire_and_keep_within_their_budget() {
    let world = World::new();
    let served = Served::with_settings(&world, "[limits]\nstandby_seconds = 3");
    served.admin.add("tricky", &[("go.py", "import json")]);
    warm(&served.admin, &request("go", None));
    wait_for_a_standby(&served);
    eventually("it expired", || {
        served.admin.get("/metrics").text.contains("skillpen_standbys 0").then_some(())
    });
    assert_eq!(served.admin.run("tricky", "go.py").ok()["warm"], false);
    drop(served);

    let served = Served::with_settings(&world, "[limits]\nstandby_memory = '1M'");
    for _ in 0..5 {
        assert_eq!(served.admin.run("tricky", "go.py").ok()["warm"], false);
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
}
