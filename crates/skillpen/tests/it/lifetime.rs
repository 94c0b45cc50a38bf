use std::io::{BufRead, BufReader};
use std::process::Child;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use skillpen_sandbox::suite::{processes_with, unique_word};

use crate::support::World;

/// Starts a run with a detached helper that ignores signals, and waits until both are up.
fn start(world: &World, word: &str) -> Child {
    let script = format!(
        "trap '' INT TERM HUP; echo kept >partial; setsid bash -c 'echo up; sleep 120; :' {word} & sleep 120"
    );
    let mut child =
        world.write("skill/go.sh", script).command(&["run", "../skill", "go.sh"]).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert!(!processes_with(word).is_empty());
    child
}

#[test]
fn ctrl_c_ends_the_whole_sandbox_and_holds_its_files() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let (world, word) = (World::new(), unique_word());
        let mut child = start(&world, &word);
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(status));
        assert_eq!(processes_with(&word).len(), 0);
        assert_eq!(world.tree("project"), [""; 0]);
        world.skillpen(&["apply", "--yes"]).ok();
        assert_eq!(world.tree("project"), ["partial=kept"]);
    }
}

#[test]
fn a_killed_skillpen_leaves_no_process_and_its_cgroups_are_swept() {
    let (world, word) = (World::new(), unique_word());
    let mut child = start(&world, &word);
    let listing = std::fs::read_to_string(processes_with(&word)[0].join("cgroup")).unwrap();
    let ours = listing.lines().filter(|line| line.contains("/skillpen-"));
    let cgroups: Vec<_> = ours
        .map(|line| {
            format!("/sys/fs/cgroup/{}", line.split_once(':').unwrap().1.replacen(':', "", 1))
        })
        .collect();
    let is_left = |cgroup: &String| std::path::Path::new(cgroup).exists();
    assert!(cgroups.iter().all(is_left));
    child.kill().and_then(|()| child.wait()).unwrap();

    world.write("skill/go.sh", "");
    let is_clean = |_| {
        std::thread::sleep(Duration::from_millis(50));
        world.run(&["go.sh"]).code == 0
            && processes_with(&word).is_empty()
            && !cgroups.iter().any(is_left)
    };
    assert!((0..200).any(is_clean), "{cgroups:?}");
}
