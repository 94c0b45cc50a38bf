//! Skills from the URL of a file.

use serde_json::json;

use super::SKILLS;
use super::forge::{Forge, PASSWORD};
use crate::served::{Served, column};
use crate::support::World;

#[test]
fn an_archive_is_added_by_its_url_and_updated_when_its_top_folder_is_renamed() {
    let world = World::new();
    let forge = Forge::beside(&world);
    for (file, format) in
        [("a.zip", "zip"), ("a.skill", "zip"), ("a.tar.gz", "tgz"), ("latest", "zip")]
    {
        let release = |word: &str| {
            forge.skill("work/pdf", "pdf", word).skill("work/csv", "csv", word).commit_in("work");
            forge.shell(&format!(
                "git -C work archive --format={format} --prefix={word}/ HEAD >{file}"
            ));
        };
        release("first");
        world.add(&forge.url(file), &[]).takes(&["csv", "pdf"], &[]);
        assert_eq!(world.output_of("pdf"), "first");
        release("second");
        world.skillpen(&["update", "pdf", "--json"]).takes(&["pdf"], &[]);
        assert_eq!([world.output_of("pdf"), world.output_of("csv")], ["second", "first"]);
    }
    world.add(&forge.url("a.zip"), &["--skill", "csv"]).takes(&["csv"], &[]);
    assert!(world.skillpen(&["show", "csv"]).ok().contains(&forge.url("a.zip")));
}

#[test]
fn a_skill_file_is_checked_added_and_updated_by_its_url() {
    let world = World::new();
    let (forge, served) = (Forge::beside(&world), Served::start(&world));
    let url = forge.skill("docs", "guide", "").url("docs/SKILL.md");
    world.skillpen(&["check", &url, "--json"]).takes(&["guide"], &[]);
    assert!(served.admin.skill_names("").is_empty());

    served.admin.post(SKILLS, json!({ "git": { "url": url } })).ok();
    forge.shell("echo More >>docs/SKILL.md");
    let updated = served.admin.post(&format!("{SKILLS}/guide/update"), json!(null)).ok();
    assert_eq!(column(&updated["skills"][0]["changes"], "path"), ["SKILL.md"]);

    world.write("project/docs/SKILL.md", "<!DOCTYPE html><title>Sign in</title>");
    world.skillpen(&["add", &url]).refuses("NOT_FOUND", "not that of a page");
    world.skillpen(&["add", &forge.url("absent.zip")]).refuses("NOT_FOUND", "404");
}

#[test]
fn a_repository_may_be_named_like_a_file() {
    let world = World::new();
    let forge = Forge::beside(&world);
    forge.skill("friend.skill", "friend", "").commit_in("friend.skill");
    world.add(&forge.url("friend.skill"), &[]).takes(&["friend"], &[]);
    world.skillpen(&["update"]).ok();
}

#[test]
fn a_redirect_takes_neither_the_secret_nor_an_admins_reach_to_another_host() {
    let world = World::new();
    let (forge, other) = (Forge::start(&world), Forge::beside(&world));
    forge.shell("git -C open archive -o all.zip HEAD");
    forge.set_secret(&[&forge.host, &other.host]);
    world.skillpen(&["add", &forge.url("private/all.zip")]).refuses("NOT_FOUND", "401");
    world.add(&forge.url("private/a.zip?to=all.zip"), &["--secret", "forge"]).ok();
    world.add(&forge.url("named/all.zip"), &["--secret", "forge", "--user", "ann"]).ok();

    let away = forge.url(&format!("private/a.zip?to={}", other.url("open/all.zip")));
    world.skillpen(&["add", &away, "--secret", "forge"]).refuses("NOT_FOUND", &other.host);
    assert_eq!(other.asked(), [""; 0]);
    world.add(&away, &["--secret", "forge", "--network", &other.host]).ok();
    assert!(other.asked().len() == 1 && !other.asked()[0].contains(PASSWORD));
}

#[test]
fn a_download_is_bounded_as_it_arrives_and_as_it_is_unpacked() {
    let world = World::new();
    let forge = Forge::beside(&world);
    world.write("data/config.toml", "[limits]\nscratch = \"8M\"");
    forge
        .skill("a", "a", "")
        .shell("tar czf small.tgz -C a .; truncate -s 20M a/zeros; tar czf large.tgz a");
    world.add(&forge.url("small.tgz"), &[]).takes(&["a"], &[]);
    for file in ["endless.zip", "large.tgz"] {
        world.skillpen(&["add", &forge.url(file)]).refuses("LIMIT_EXCEEDED", "limits.scratch");
    }
}

#[test]
fn a_tar_is_held_to_the_rules_of_a_zip() {
    let world = World::new();
    let forge = Forge::beside(&world);
    forge.skill("all/a", "a", "").skill("all/b", "b", "").skill("all/c", "c", "linked");
    forge.shell(
        "cd all; ln -s /etc/passwd a/link; mv c/go.sh c/a.sh; ln c/a.sh c/go.sh
        tar czPf ../all.tgz --sort=name --transform 's|b/go.sh|b/../../go.sh|' a b c",
    );
    world
        .add(&forge.url("all.tgz"), &[])
        .takes(&["c"], &[("a", "outside the source"), ("b", "leads out")]);
    assert_eq!(world.output_of("c"), "linked");
}

#[test]
fn a_host_that_cannot_be_reached_is_not_taken_for_a_wrong_url() {
    // It holds the port and does not listen, so every connection is refused.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (world, host) = (World::new(), socket.local_addr().unwrap());
    for path in ["skills.zip", "skills.git"] {
        let added = world.skillpen(&["add", &format!("http://{host}/{path}")]);
        added.refuses("NOT_FOUND", "The host could not be reached.");
    }
}
