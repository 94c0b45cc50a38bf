//! Skills that a site's index, a plugin marketplace or a project's lock leads to.

use serde_json::{Value, json};

use super::forge::{Forge, PASSWORD, findings};
use crate::served::column;
use crate::support::World;

const INDEX: &str = "project/.well-known/agent-skills/index.json";

fn index(skills: &[Value]) -> String {
    json!({ "$schema": "https://schemas.agentskills.io/discovery/0.2.0/schema.json", "skills": skills }).to_string()
}

/// An index's entry for a file in the project, as that is now.
fn listed(forge: &Forge<'_>, name: &str, file: &str, url: &str) -> Value {
    let kind = if file.ends_with(".md") { "skill-md" } else { "archive" };
    let digest = format!("sha256:{}", &forge.shell(&format!("sha256sum {file}"))[..64]);
    json!({ "name": name, "description": "Is.", "type": kind, "url": url, "digest": digest })
}

#[test]
fn a_sites_skills_are_added_and_updated_only_with_the_digests_of_its_index() {
    let world = World::new();
    let forge = Forge::beside(&world);
    let pack = |word| forge.skill("pdf", "pdf", word).shell("tar czf pdf.tar.gz -C pdf .");
    let publish = || {
        let guide = listed(&forge, "guide", "guide/SKILL.md", "../../guide/SKILL.md");
        let pdf = listed(&forge, "pdf", "pdf.tar.gz", "/pdf.tar.gz");
        let unproven = json!({ "name": "unproven", "type": "archive", "url": "/pdf.tar.gz" });
        world.write(INDEX, index(&[guide, pdf, unproven, json!({ "name": "odd", "type": "oci" })]));
    };
    forge.skill("guide", "guide", "");
    pack("first");
    publish();
    for url in ["", ".well-known/agent-skills", ".well-known/agent-skills/index.json"] {
        world
            .add(&forge.url(url), &[])
            .takes(&["guide", "pdf"], &[("unproven", "digest"), ("odd", "oci")]);
    }
    world.add(&forge.url(""), &["--skill", "pdf"]).takes(&["pdf"], &[]);

    pack("second");
    world.skillpen(&["update", "pdf"]).refuses("INVALID_PACKAGE", "was promised");
    assert_eq!(world.output_of("pdf"), "first");
    publish();
    world.skillpen(&["update"]).ok();
    assert_eq!(world.output_of("pdf"), "second");

    world.write(INDEX, index(&[]));
    world.skillpen(&["update", "pdf"]).refuses("NOT_FOUND", "no longer has the entry `pdf`");
    world.write(INDEX, index(&[]).replace("0.2.0", "9.0.0"));
    world.skillpen(&["add", &forge.url("")]).refuses("INVALID_REQUEST", "unknown schema");
}

#[test]
fn an_index_that_lists_each_file_is_read_below_a_sites_path() {
    let world = World::new();
    let forge = Forge::beside(&world);
    forge.skill("docs/.well-known/skills/pdf", "pdf", "whole");
    let skills = json!({ "skills": [
        { "name": "pdf", "files": ["SKILL.md", "go.sh"] },
        { "name": "climbs", "files": ["../pdf/SKILL.md"] },
        { "name": "absent", "files": ["SKILL.md"] },
    ] });
    world.write("project/docs/.well-known/skills/index.json", skills.to_string());
    world
        .add(&forge.url("docs"), &[])
        .takes(&["pdf"], &[("climbs", "does not lie in"), ("absent", "404")]);
    assert!(world.skillpen(&["update"]).ok().starts_with("unchanged"));
    assert_eq!(world.output_of("pdf"), "whole");
}

#[test]
fn an_entry_gets_neither_the_secret_nor_a_host_that_was_not_named_even_in_an_update() {
    let world = World::new();
    let (forge, other) = (Forge::start(&world), Forge::beside(&world));
    forge.set_secret(&[&forge.host, &other.host]);
    let entry = |name, url: &str| {
        listed(&forge, name, "open/skills/one/SKILL.md", &format!("{url}/skills/one/SKILL.md"))
    };
    let entries = [
        entry("one", "/open"),
        entry("secret", "/private"),
        entry("elsewhere", &other.url("open")),
        entry("file", &format!("file://{}", world.text_path("project/open"))),
    ];
    world.write("project/private/index.json", index(&entries));
    let refused = [("secret", "401"), ("elsewhere", "--network"), ("file", "only http")];
    world.add(&forge.url("private/index.json"), &["--secret", "forge"]).takes(&["one"], &refused);

    world.write("project/private/index.json", index(&[entry("one", &other.url("open"))]));
    world.skillpen(&["update", "one"]).refuses("NOT_FOUND", "--network");
    assert_eq!(other.asked(), [""; 0]);
    assert!(
        forge.asked().iter().all(|line| line.contains(PASSWORD) == line.contains("index.json"))
    );
}

#[test]
fn a_marketplace_gives_its_own_skills_and_those_of_the_plugins_that_it_names() {
    let world = World::new();
    let forge = Forge::start(&world);
    let first = forge.git("rev-parse HEAD");
    let second = forge.commit("second");
    forge.skill("market/plugins/own/skills/own", "own", "");
    forge.skill("mono/a/skills/three", "three", "").skill("mono/b/skills/four", "four", "");
    world.write("project/mono/c/.mcp.json", "{}");
    forge.commit_in("mono");
    let digest = &forge.shell("git -C mono archive -o ../b.zip HEAD:b; sha256sum b.zip")[..64];
    let pin = |commit: &str| {
        let subfolder =
            |path| json!({ "source": "git-subdir", "url": forge.url("mono"), "path": path });
        let archive =
            |sha256| json!({ "source": "archive", "url": forge.url("b.zip"), "sha256": sha256 });
        let pinned =
            json!({ "source": "url", "url": forge.url("open"), "ref": "main", "sha": commit });
        let plugins = json!({ "name": "market", "plugins": [
            { "name": "near", "source": "./plugins/own" },
            { "name": "itself", "source": { "source": "url", "url": forge.url("market.git") } },
            { "name": "pinned", "source": pinned, "skills": ["./skills/one"] },
            { "name": "part", "source": subfolder("a") },
            { "name": "servers", "source": subfolder("c") },
            { "name": "zipped", "source": archive(digest) },
            { "name": "changed", "source": archive(&first) },
            { "name": "packaged", "source": { "source": "npm", "package": "a" } },
        ] });
        world.write("project/market/.claude-plugin/marketplace.json", plugins.to_string());
        forge.commit_in("market");
    };
    pin(&first);

    let added = world.add(&forge.url("market"), &[]);
    let refused = [("changed", "was promised"), ("packaged", "`npm`")];
    let report =
        added.says("servers has no skills").takes(&["own", "one", "three", "four"], &refused);
    assert_eq!(column(&report["skills"], "path")[1..3], ["pinned/skills/one", "part/skills/three"]);
    assert_eq!(world.output_of("one"), "first");
    world.add(&forge.url("market@near"), &[]).takes(&["own"], &[]);
    world.add(&forge.url("market@part"), &[]).takes(&["three"], &[]);

    pin(&second);
    world.skillpen(&["update", "--json"]).takes(&["four", "one", "own", "three"], &[]);
    assert_eq!(world.output_of("one"), "second");

    let file = "market/.claude-plugin/marketplace.json";
    world.add(file, &["--skill", "part", "--network", &forge.host]).takes(&["three"], &[]);
    world.add(&forge.url(file), &["--skill", "part"]).takes(&["three"], &[]);
    world
        .skillpen(&["add", &forge.url(file), "--skill", "near"])
        .refuses("NOT_FOUND", "Give the repository");
}

#[test]
fn a_projects_lock_gives_the_skills_that_it_names() {
    let world = World::new();
    let forge = Forge::start(&world);
    forge.commit("second");
    forge.skill("guide", "guide", "").skill("app/tools/own", "own", "first");
    forge.skill("app/node_modules/kit/skills/kit", "kit", "").skill("app/unlisted", "unlisted", "");
    world.write(INDEX, index(&[listed(&forge, "guide", "guide/SKILL.md", "/guide/SKILL.md")]));
    // As `npx skills` hashes a folder: each path and its content, in the order of a dictionary.
    let hash = &forge
        .shell("cd open/skills/one; (printf 'go.shecho firstSKILL.md'; cat SKILL.md) | sha256sum")
        [..64];
    let lock = |reference: &str| {
        let lock = json!({ "version": 1, "skills": {
            "one": { "source": "open", "sourceUrl": forge.url("open"), "sourceType": "git", "ref": reference, "skillPath": "skills/one/SKILL.md", "computedHash": hash },
            "two": { "source": forge.url("open"), "sourceType": "git", "ref": reference },
            "guide": { "source": "localhost", "sourceUrl": forge.url(""), "sourceType": "well-known" },
            "own": { "source": "./tools/own", "sourceType": "local" },
            "kit": { "source": "kit", "sourceType": "node_modules", "skillPath": "skills/kit/SKILL.md" },
            "above": { "source": "../guide", "sourceType": "local" },
        } });
        world.write("project/app/skills-lock.json", lock.to_string());
    };
    lock("v1");

    // A cloned project's lock is a stranger's file.
    let (private, above) =
        (["one", "two", "guide"].map(|name| (name, "--network")), [("above", "outside")]);
    world.add("app/skills-lock.json", &[]).takes(&["own", "kit"], &[&private[..], &above].concat());
    assert_eq!(forge.asked(), [""; 0]);
    let added = world.add("app/skills-lock.json", &["--network", &forge.host]);
    let report = added.takes(&["one", "two", "guide", "own", "kit"], &above);
    assert_eq!(findings(&report["skills"][0]), [""; 0]);
    assert_eq!(forge.asked().iter().filter(|line| line.contains("/info/refs")).count(), 1);
    assert_eq!(world.output_of("one"), "first");

    lock("main");
    forge.skill("app/tools/own", "own", "second");
    let updated =
        world.skillpen(&["update", "--json"]).takes(&["guide", "kit", "one", "own", "two"], &[]);
    assert_eq!(findings(&updated["skills"][2]), ["lock-differs SKILL.md"]);
    assert_eq!([world.output_of("one"), world.output_of("own")], ["second", "second"]);
}
