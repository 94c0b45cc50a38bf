//! Scripts and accidents that could cost the user a file.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{Pid, Signal, kill_process};

use super::{Project, with_view_and_copy};

#[test]
fn a_kill_while_writing_back_is_made_good_by_the_next_command() {
    for signal in [Signal::KILL, Signal::HUP] {
        let project = Project::new();
        (0..3000).for_each(|number| {
            _ = project.write(&format!("project/old/{number}"), number.to_string())
        });
        let sums = |folder: &str| {
            project.host(&format!("cd {folder}; stat -c '%n %a' * | cksum; cat * | cksum"))
        };
        let before = sums("old");
        // On a busy machine, it may have finished before the signal comes.
        let was_interrupted = (0..10).any(|_| {
            project.host("[ -e old ] || mv new old");
            // The tests may have been started with `nohup`.
            let line = r#"$SIG{HUP} = "DEFAULT"; exec $ENV{SKILLPEN}, qw(exec -- mv old new)"#;
            let mut child = project.prepare("perl", &["-e", line]).spawn().unwrap();
            while child.try_wait().unwrap().is_none() {
                if project.path("project/new").exists() {
                    kill_process(Pid::from_child(&child), signal).unwrap();
                    break;
                }
            }
            let was_killed = child.wait().unwrap().signal() == Some(signal.as_raw());
            project.skillpen(&["ps"]).stderr.contains("has now been completed") && was_killed
        });
        assert!(was_interrupted);
        assert_eq!((project.host("ls -A"), sums("new")), (".git\nnew".into(), before.clone()));
        project.skillpen(&["undo", "--yes"]).ok();
        assert_eq!((project.host("ls -A"), sums("old")), (".git\nold".into(), before));
    }
}

#[test]
fn a_stash_comes_back_with_the_work_in_it() {
    with_view_and_copy(|project| {
        project.host(
            "echo a >a; git add a; git commit -qm first; echo edited >a; echo new >b; chmod +x b",
        );
        project.sh("git stash -u").ok();
        assert_eq!(project.files(), ["a=a"]);
        project.host("git stash pop");
        assert_eq!(
            (project.files(), project.mode("b") & 0o100),
            (vec!["a=edited".into(), "b=new".into()], 0o100)
        );

        project.write("project/.env", "SECRET");
        project.sh("git stash -u").says("held").ok();
        assert_eq!(project.files(), [".env=SECRET", "a=edited", "b=new"]);
    });
}

#[test]
fn a_full_disk_leaves_the_project_as_it_was() {
    for data in ["../data", "../disk/data"] {
        let project = Project::new();
        let line = format!(
            "cd ../disk; git init -q project; cd project; seq 400000 | gzip >log.gz; before=$(cksum *)
            SKILLPEN_HOME=$PWD/../{data} $SKILLPEN exec -- gunzip log.gz; echo $?; [ \"$before\" = \"$(cksum *)\" ] && ls -A"
        );
        let ran = project.with_tmpfs("disk", "2m", &line);
        assert_eq!(ran.says("No space left").ok(), "125\n.git\nlog.gz");
    }
}

#[test]
fn a_name_need_not_be_utf_8() {
    with_view_and_copy(|project| {
        project.write("project/a.txt", "a");
        project.sh(r"mv a.txt $'caf\xe9'; ln -s $'caf\xe9' link").ok();
        assert_eq!(project.host(r"cat $'caf\xe9' link; ls | wc -l"), "aa2");
        assert_eq!(project.sh(r"cat $'caf\xe9'").ok(), "a");
        project.skillpen(&["undo", "--yes"]).ok();
        assert_eq!(project.files(), ["a.txt=a"]);
    });
}

#[test]
fn an_emptied_input_survives_a_timeout_and_a_failure() {
    with_view_and_copy(|project| {
        project.write("project/a.csv", "rows");
        assert_eq!(
            project.sh_with(": >a.csv; sleep 60", &["--timeout", "0.5"]).says("held a.csv").code,
            124
        );
        assert_eq!(project.files(), ["a.csv=rows"]);
        assert_eq!(project.sh(": >a.csv; exit 1").says("skillpen undo").code, 1);
        project.skillpen(&["undo", "--yes"]).ok();
        assert_eq!(project.files(), ["a.csv=rows"]);
    });
}

#[test]
fn a_moved_folder_keeps_its_modes() {
    with_view_and_copy(|project| {
        project.host("mkdir -m 700 keys; echo k >keys/a; chmod 600 keys/a");
        project.sh("mv keys keys2").ok();
        assert_eq!(
            (project.files(), project.mode("keys2"), project.mode("keys2/a")),
            (vec!["keys2/a=k".into()], 0o700, 0o600)
        );
    });
}

#[test]
fn a_file_with_a_hard_link_is_replaced_and_the_run_says_so() {
    with_view_and_copy(|project| {
        project.host("echo old >a; ln a ../outside");
        project.sh("echo new >>a").says("a had a hard link").ok();
        assert_eq!([project.read("project/a"), project.read("outside")], ["old\nnew\n", "old\n"]);
    });
}

#[test]
fn files_that_a_script_locks_up_still_come_back_and_go_again() {
    with_view_and_copy(|project| {
        project.sh("mkdir -p a/b; echo x >a/b/c; chmod 400 a/b/c; chmod 500 a/b a").ok();
        assert_eq!((project.files(), project.mode("a/b")), (vec!["a/b/c=x".into()], 0o500));
        project.skillpen(&["undo", "--yes"]).ok();
        assert_eq!(project.files(), [""; 0]);
    });
}

#[test]
fn a_set_user_id_bit_does_not_come_back() {
    with_view_and_copy(|project| {
        project.sh("echo >tool; chmod 6755 tool").ok();
        assert_eq!(project.mode("tool"), 0o755);
    });
}
