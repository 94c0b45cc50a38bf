use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use crate::support::World;

#[test]
fn a_script_sees_only_what_its_arguments_name() {
    let world = World::with_script("find . -mindepth 1 | sort | xargs; echo \"$@\"");
    for file in ["in.csv", "secret.env", "data/a", "data/.b", "out/old", "opt.txt"] {
        world.write(&format!("project/{file}"), "x");
    }
    let absolute = world.text_path("project/in.csv");
    let ran = world.run(&[
        "go.sh",
        "--",
        &absolute,
        "data/",
        "out/new/chart.png",
        "--style=opt.txt",
        "a word",
    ]);
    assert_eq!(
        ran.ok(),
        "./data ./data/.b ./data/a ./in.csv ./opt.txt ./out\n/workspace/in.csv data/ out/new/chart.png --style=opt.txt a word"
    );
    assert_eq!(ran.stderr, "");
}

#[test]
fn named_paths_go_back_in_place_and_all_else_to_skillpen_out() {
    let script = "echo new | tee in.txt .env named.txt Makefile >/dev/null; rm kept.txt; mkdir -p dir/.vscode dir/empty .git/hooks
        echo new | tee dir/a dir/.vscode/tasks.json .git/hooks/pre-commit >/dev/null; ln -s /etc/passwd link; exit 4";
    let world = World::with_script(script);
    for file in ["in.txt", ".env", "kept.txt", "Makefile"] {
        world.write(&format!("project/{file}"), "old");
    }
    let ran = world.run(&[
        "go.sh",
        "--file",
        ".env",
        "--file",
        "kept.txt",
        "--",
        "in.txt",
        "named.txt",
        "dir",
    ]);
    let expected = [
        ".env=old",
        "Makefile=old",
        "dir/a=new",
        "dir/empty/",
        "in.txt=new",
        "kept.txt=old",
        "named.txt=new",
        "skillpen-out/.env=new",
        "skillpen-out/Makefile=new",
        "skillpen-out/dir/.vscode/tasks.json=new",
    ];
    assert_eq!((ran.code, world.tree("project")), (4, expected.map(String::from).to_vec()));
    ran.says("modified in.txt")
        .says("created skillpen-out/Makefile")
        .says("under .git")
        .says("link did not come back")
        .says("kept.txt was deleted");
}

#[test]
fn a_workspace_gets_all_changes_but_links_and_git() {
    let script = "cat alias .git/config; rm -r gone swap; mkdir swap; echo new | tee edit .hidden swap/in .git/config .GIT >/dev/null; ln -s edit link; chmod +x edit";
    let world = World::with_script(script);
    for file in ["edit", "gone/deep/file", "swap", "same", ".git/config"] {
        world.write(&format!("project/work/{file}"), "old\n");
    }
    world.link("project/work/alias", "same");
    std::fs::set_permissions(world.path("project/work/edit"), PermissionsExt::from_mode(0o640))
        .unwrap();
    assert_eq!(
        world.run(&["go.sh", "--workspace", "work"]).says("deleted work/gone/deep/file").ok(),
        "old\nold"
    );
    assert_eq!(
        world.tree("project/work"),
        [".git/config=old", ".hidden=new", "alias@", "edit=new", "same=old", "swap/in=new"]
    );
    assert_eq!(
        world.path("project/work/edit").metadata().unwrap().permissions().mode() & 0o777,
        0o750
    );
}

#[test]
fn a_file_that_changed_on_the_host_meanwhile_is_not_replaced() {
    for mode in [&["--workspace", "."][..], &["--", "edited", "deleted", "appeared"]] {
        let world = World::with_script(
            "echo up; read; echo script | tee edited appeared >/dev/null; rm deleted",
        );
        world.write("project/edited", "old").write("project/deleted", "old");
        let mut child =
            world.command(&[&["run", "../skill", "go.sh"], mode].concat()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        for file in ["edited", "deleted", "appeared"] {
            world.write(&format!("project/{file}"), "user");
        }
        assert!(
            String::from_utf8(child.wait_with_output().unwrap().stderr)
                .unwrap()
                .contains("changed on the host meanwhile")
        );
        let expected = [
            "appeared=user",
            "deleted=user",
            "edited=user",
            "skillpen-out/appeared=script",
            "skillpen-out/edited=script",
        ];
        assert_eq!(world.tree("project"), expected);
    }
}

#[test]
fn links_on_the_host_lead_nothing_in_or_out() {
    let world = World::with_script(
        "cat file dir/secret 2>&-; rm -f file dir; mkdir dir; echo planted | tee file dir/new >/dev/null",
    );
    world.write("outside/secret", "secret");
    world.link("project/file", "../outside/secret").link("project/dir", world.path("outside"));
    assert_eq!(world.run(&["go.sh", "--", "file", "dir", "dir/new"]).says("--file file").ok(), "");
    assert_eq!(world.run(&["go.sh", "--workspace", "."]).ok(), "");
    assert_eq!(world.tree("outside"), ["secret=secret"]);

    std::fs::remove_dir_all(world.path("project/skillpen-out")).unwrap();
    world.link("project/skillpen-out", "../outside");
    assert_eq!(world.run(&["go.sh"]).says("could not be saved").code, 125);
    assert_eq!(world.tree("outside"), ["secret=secret"]);
}

#[test]
fn a_file_elsewhere_needs_the_file_flag() {
    let world =
        World::with_script("for file; do cat \"$file\" && echo edited >\"$file\" || exit; done");
    world.write("a/in.txt", "one\n").write("b/in.txt", "two\n");
    let absolute = world.text_path("a/in.txt");
    let ran = world.run(&["go.sh", "--json", "--", &absolute]);
    assert!(
        ran.code == 1
            && ran.json()["hint"].as_str().unwrap().ends_with(&format!("--file {absolute}")),
        "{ran:#?}"
    );

    assert_eq!(
        world
            .run(&[
                "go.sh",
                "--file",
                &absolute,
                "--file",
                "../b/in.txt",
                "--",
                &absolute,
                "../b/in.txt"
            ])
            .ok(),
        "one\ntwo"
    );
    assert_eq!([world.read("a/in.txt"), world.read("b/in.txt")], ["edited\n"; 2]);
    assert_eq!(world.tree("project"), [""; 0]);
}

#[test]
fn a_new_file_elsewhere_comes_back_and_shows_nothing_of_its_folder() {
    let world = World::with_script("ls -A \"$(dirname \"$1\")\"; echo made >\"$1\"");
    let new = world.write("a/private", "x").text_path("a/new.txt");
    world.run(&["go.sh", "--", &new]).says(&format!("--file {new}\n"));
    assert_eq!(world.run(&["go.sh", "--file", &new, "--", &new]).ok(), "");
    assert_eq!(world.tree("a"), ["new.txt=made", "private=x"]);
}

#[test]
fn files_that_are_joined_by_commas_are_handed_over() {
    let world = World::with_script("list=${1#*=}; cat ${list//,/ }");
    world.write("project/a.csv", "a").write("project/data/b.csv", "b");
    assert_eq!(world.run(&["go.sh", "--", "--inputs=a.csv,data/b.csv"]).ok(), "ab");
}

#[test]
fn a_file_that_is_said_to_be_saved_in_scratch_space_is_reported() {
    let world =
        World::with_script("touch /tmp/cache ~/out.pdf; echo Saved ~/out.pdf, not /tmp/absent.");
    let notices = &world.run(&["go.sh", "--json"]).json()["notices"];
    assert_eq!(notices.as_array().unwrap().len(), 1, "{notices}");
    assert!(notices[0].as_str().unwrap().contains("/out.pdf stayed in the sandbox"));
}

#[test]
fn an_argument_found_only_in_the_skill_resolves_there() {
    let world = World::with_script("echo \"$@\"; cat \"$1\" \"$2\" \"${3#*=}\" \"$4/t\"");
    world
        .write("skill/assets/a", "skill ")
        .write("skill/assets/b", "skill ")
        .write("skill/templates/t", "t")
        .write("project/assets/b", "project ");
    let ran =
        world.run(&["go.sh", "--", "assets/a", "assets/b", "--x={baseDir}/assets/a", "templates"]);
    assert_eq!(
        ran.ok(),
        "/skills/demo/assets/a assets/b --x=/skills/demo/assets/a templates\nskill project skill t"
    );
    assert_eq!(world.tree("project"), ["assets/b=project"]);
}

#[test]
fn a_dot_hands_over_the_folder_without_its_dot_files_or_the_right_to_plant() {
    let world = World::with_script("ls -A; echo new | tee a conftest.py >/dev/null");
    world.write("project/a", "old").write("project/.env", "key");
    assert_eq!(world.run(&["go.sh", "--", "."]).says("without .env").ok(), "a");
    assert_eq!(world.tree("project"), [".env=key", "a=new", "skillpen-out/conftest.py=new"]);
}

#[test]
fn skillpens_own_data_is_never_handed_over() {
    let world = World::with_script("ls");
    world.write("data/config.toml", "");
    assert_eq!(
        world.run(&["go.sh", "--workspace", ".."]).says("skillpen's own data").ok(),
        "project\nskill"
    );
}

#[test]
fn input_past_a_limit_is_refused() {
    let world = World::with_script("echo ran");
    std::fs::File::create(world.path("project/huge")).unwrap().set_len(1 << 40).unwrap();
    world.run(&["go.sh", "--", "huge"]).refuses("LIMIT_EXCEEDED", "limits.input_size");
    world
        .write("project/some", vec![1; 3 << 20])
        .write("data/config.toml", "[limits]\nscratch = '1M'");
    world.run(&["go.sh", "--", "some"]).refuses("LIMIT_EXCEEDED", "limits.scratch");
}
