//! Runs outside a project, where a script sees only what is named.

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
        format!(
            "./data ./data/.b ./data/a ./in.csv ./opt.txt ./out\n{absolute} data/ out/new/chart.png --style=opt.txt a word"
        )
    );
    assert_eq!(ran.stderr, "");
}

#[test]
fn new_files_land_in_place_and_an_unseen_file_is_never_replaced() {
    let world = World::with_script(
        "mkdir -p out; echo new | tee in.txt made out/made Makefile >/dev/null; exit 4",
    );
    world
        .write("project/in.txt", "old")
        .write("project/Makefile", "old")
        .write("project/out/old", "old");
    let ran = world.run(&["go.sh", "--", "in.txt"]);
    assert_eq!(
        ran.says("created made, out/made; modified in.txt")
            .says("held Makefile, because you have a file there")
            .code,
        4
    );
    assert_eq!(
        world.tree("project"),
        ["Makefile=old", "in.txt=new", "made=new", "out/made=new", "out/old=old"]
    );
}

#[test]
fn a_run_that_was_given_nothing_says_so() {
    let world = World::with_script("ls");
    world.write("project/a", "a");
    assert_eq!(
        world.run(&["go.sh", "--", "word"]).says("given no files").says("--workspace .").ok(),
        ""
    );
    assert_eq!(world.run(&["go.sh", "--", "a"]).stderr, "");
}

#[test]
fn a_new_file_elsewhere_comes_back_and_shows_nothing_of_its_folder() {
    let world = World::with_script(
        "cd \"$(dirname \"$1\")\"; ls -A; echo made | tee \"$1\" beside >/dev/null",
    );
    let new = world.write("a/private", "x").text_path("a/new.txt");
    assert_eq!(
        world
            .run(&["go.sh", "--file", &new, "--", &new])
            .says("beside, because it is outside")
            .ok(),
        ""
    );
    assert_eq!(world.tree("a"), ["new.txt=made", "private=x"]);
}

#[test]
fn a_file_from_elsewhere_that_no_argument_names_goes_by_its_last_name() {
    let world = World::with_script("cat in.txt /workspace/in.txt");
    world.write("a/in.txt", "a");
    assert_eq!(world.run(&["go.sh", "--file", "../a/in.txt"]).ok(), "aa");
    assert_eq!(world.tree("project"), [""; 0]);
}

#[test]
fn a_temporary_file_comes_back_only_if_it_is_new_regular_and_named() {
    let script = r#"echo named >"$1"; echo new >"$2"; ln -s /etc/passwd "$3"; echo planted >"$4"
        echo cache >/tmp/cache; echo said >"/tmp/the chart.svg"; ln -s /etc /tmp/link; echo home >~/out.pdf
        echo "Saved /tmp/the chart.svg, $HOME/out.pdf and /tmp/link/passwd, not /tmp/absent.""#;
    let world = World::with_script(script);
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    std::fs::write(path("old"), "old").unwrap();
    std::fs::create_dir(world.path("own")).unwrap();
    std::os::unix::fs::symlink("nowhere", path("dangling")).unwrap();
    let names = ["new", "old", "link", "dangling"].map(path);
    let args =
        [&["run", "../skill", "go.sh", "--json", "--"][..], &names.each_ref().map(String::as_str)]
            .concat();
    let result =
        crate::support::finish(world.command(&args).env("TMPDIR", world.path("own")), b"").json();

    let found = world.tree(folder.path().to_str().unwrap());
    assert_eq!(found, ["dangling@", "new=named", "old=old"], "{result:#}");
    let own = format!("own/skillpen-{}", result["execution_id"].as_str().unwrap());
    let kept = world.tree(&own);
    assert!(kept.len() == 3 && kept.contains(&"the chart.svg=said".into()), "{kept:?}");
    let notices = result["notices"].to_string();
    assert!(notices.contains(&world.text_path(&format!("{own}/the chart.svg"))), "{notices}");
    assert!(notices.contains("/home/user/out.pdf is in the skill's state"), "{notices}");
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
fn files_that_are_joined_by_commas_are_handed_over() {
    let world = World::with_script("list=${1#*=}; cat ${list//,/ }");
    world.write("project/a.csv", "a").write("project/data/b.csv", "b");
    assert_eq!(world.run(&["go.sh", "--", "--inputs=a.csv,data/b.csv"]).ok(), "ab");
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
        format!(
            "{0}/assets/a assets/b --x={0}/assets/a templates\nskill project skill t",
            world.text_path("skill")
        )
    );
    assert_eq!(world.tree("project"), ["assets/b=project"]);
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
