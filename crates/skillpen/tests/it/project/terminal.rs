use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::Project;
use crate::support::{binary, finish};

#[test]
fn a_terminal_gets_colours_but_no_clipboard_title_or_question() {
    let project = Project::new();
    let script = r"SCRIPT=[ -t 1 ] && [ -t 2 ] && printf '\e[31mred\e[0m\r\e[K50%%\e]52;c;aGk=\a\e]0;title\a\e[6n end'";
    let args = ["run", "../skill", "go.sh", "--env", script];
    let mut command =
        project.world.prepare("python3", &["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]);
    let shown = finish(command.arg(binary()).args(args), b"").stdout;
    assert!(shown.starts_with("\x1b[31mred\x1b[0m\r\x1b[K50% end\x1b[0m"), "{shown:?}");
    assert_eq!(project.sh(r"[ -t 1 ] || printf '\e]0;title\a'").stdout, "\x1b]0;title\x07");
}

#[test]
fn ctrl_z_stops_the_sandbox_too() {
    let (project, word) = (Project::new(), skillpen_sandbox::suite::unique_word());
    let child =
        project.start(&format!("exec bash -c 'sleep 0.2; echo up; read; echo done' {word}"));
    let pid = Pid::from_child(&child);
    let is_stopped = || {
        let states = project.host(&format!("for process in $(grep -las '[-]c.*{word}' /proc/[0-9]*/cmdline); do cat ${{process%/*}}/stat || true; done"));
        states.lines().any(|line| line.contains("(bash) T"))
    };
    assert!(!is_stopped());
    kill_process(pid, Signal::TSTP).unwrap();
    assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
    assert!((0..500).any(|_| is_stopped() || {
        std::thread::sleep(Duration::from_millis(10));
        false
    }));
    kill_process(pid, Signal::CONT).unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"done\n");
}

/// What the terminal showed, its mode at the end, and the exit status.
fn typed_at(script: &str, steps: &[&str]) -> String {
    let (project, variable) = (Project::new(), format!("SCRIPT={script}"));
    let mut command = project.world.prepare("python3", &["-c", include_str!("typist.py")]);
    command
        .args(steps)
        .arg("--")
        .arg(binary())
        .args(["run", "../skill", "go.sh", "--env", &variable]);
    finish(&mut command, b"").ok().to_owned()
}

#[test]
fn a_password_is_not_shown_and_the_terminal_is_given_back_as_it_was() {
    let script = r#"read -p Name: name; read -sp Password: word; echo "$name has ${#word}""#;
    let shown = typed_at(script, &["Name:|lines|ann\n", "Password:|hidden|sesame\n"]);
    assert!(
        shown.starts_with("Name:ann\nPassword:ann has 6\n") && shown.ends_with("lines 0"),
        "{shown}"
    );
    let shown = typed_at(script, &["Name:|lines|ann\n", "Password:|hidden|ses\x03"]);
    assert!(!shown.contains("ses") && shown.ends_with("lines 130"), "{shown}");
}

#[test]
fn a_password_that_is_typed_the_moment_its_prompt_shows_is_hidden() {
    let script = r#"for n in 1 2 3; do stty -echo; printf $n:; read word; stty echo; echo ${#word}; sleep 0.1; done"#;
    let shown = typed_at(script, &["1:||sesame\n", "2:||sesame\n", "3:||sesame\n"]);
    assert!(shown.starts_with("1:6\n2:6\n3:6\n") && shown.ends_with("lines 0"), "{shown}");
}

#[test]
fn a_script_gets_single_keys_and_each_end_of_input() {
    let script = r#"read -sn1 -p Go? key; echo "[$key]"; echo "[$(cat)] [$(cat)]""#;
    let shown = typed_at(script, &["Go?|keys|y", "[y]|lines|one\n\x04two\x04\x04"]);
    assert!(
        shown.contains("Go?[y]\none\ntwo[one] [two]\n") && shown.ends_with("lines 0"),
        "{shown}"
    );
}
