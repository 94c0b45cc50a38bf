//! Which driver a run gets, and what is said when there is none.

use super::world_with;
use crate::served::Served;
use crate::support::finish;

const UNAVAILABLE: &str = "SANDBOX_UNAVAILABLE";

#[test]
fn auto_takes_the_first_driver_that_is_strong_enough_and_says_which() {
    let isolation = world_with("", "true").run(&["go.sh", "--json"]).json()["isolation"].take();
    assert_eq!(isolation["driver"], "native");
    assert_eq!(isolation["level_source"], "observed");
    // A lower floor does not make the weakest driver the choice.
    let lowered = world_with("[sandbox]\nmin_level = 'emulated'", "true");
    assert_eq!(lowered.run(&["go.sh", "--json"]).json()["isolation"]["driver"], "native");
}

#[test]
fn a_level_that_no_driver_gives_is_refused_whoever_demands_it() {
    let world = world_with("[sandbox]\nmin_level = 'vm'", "echo ran");
    world.run(&["go.sh"]).refuses(UNAVAILABLE, "sandbox.min_level is `vm`");

    let world = world_with("", "echo ran");
    world.run(&["go.sh", "--min-level", "vm"]).refuses(UNAVAILABLE, "demands `vm`");
    assert_eq!(world.run(&["go.sh", "--min-level", "shared-kernel"]).ok(), "ran");

    let header = |level| {
        format!("---\nname: demo\ndescription: d\nmetadata:\n  skillpen-min-level: {level}\n---\n")
    };
    world.write("skill/SKILL.md", header("user-kernel"));
    world.run(&["go.sh", "--driver", "native"]).refuses(UNAVAILABLE, "demands `user-kernel`");
    world.write("skill/SKILL.md", header("strong"));
    world.run(&["go.sh"]).refuses("INVALID_PACKAGE", "skillpen-min-level");
}

#[test]
fn a_stored_skills_and_a_servers_demands_hold_when_they_are_served() {
    let world = world_with("", "");
    let settings =
        "[skills.strict]\nmin_level = 'vm'\n[servers.one]\ncommand = 'cat'\nmin_level = 'vm'";
    let served = Served::with_settings(&world, settings);
    served.admin.add("strict", &[("go.sh", "echo ran")]);
    served.admin.run("strict", "go.sh").refuses(503, UNAVAILABLE);
    let answer = served.admin.mcp_at("/mcp/one").rpc("tools/list", serde_json::json!({}));
    assert!(answer.to_string().contains("demands `vm`"), "{answer:#}");
}

#[test]
fn a_driver_that_is_not_there_is_named_with_the_fix() {
    let world = world_with("", "echo ran");
    for (driver, words) in [
        ("docker", "DOCKER_HOST"),
        ("kubernetes", "KUBECONFIG"),
        ("e2b", "E2B_API_KEY or CUBE_API_URL"),
        ("virtual", "Lower sandbox.min_level"),
        ("podman", "native, bubblewrap, docker, kubernetes, e2b, virtual, auto"),
    ] {
        world.run(&["go.sh", "--driver", driver]).refuses(UNAVAILABLE, words);
    }
}

#[test]
fn auto_does_not_dial_an_engine_that_only_docker_host_names() {
    let engine = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    engine.set_nonblocking(true).unwrap();
    let settings = "[sandbox]\nmin_level = 'user-kernel'\n[sandbox.docker]\nruntime = 'runsc'";
    let world = world_with(settings, "echo ran");
    let mut command = world.command(&["run", "../skill", "go.sh"]);
    command.env("DOCKER_HOST", format!("tcp://{}", engine.local_addr().unwrap()));
    finish(&mut command, b"").refuses(UNAVAILABLE, "to choose from gives `shared-kernel`");
    assert!(engine.accept().is_err());
}

#[test]
fn a_level_that_nothing_would_give_a_pod_is_a_mistake_in_the_settings() {
    let table = "[sandbox.kubernetes]\nlevel = 'vm'\n";
    world_with(table, "echo ran").run(&["go.sh"]).refuses("INVALID_REQUEST", "runtime_class");
    let world = world_with(&format!("{table}runtime_class = 'kata'"), "echo ran");
    assert_eq!(world.run(&["go.sh"]).ok(), "ran");
}

#[test]
fn the_images_context_has_the_dockerfile_and_the_guests_source() {
    let world = world_with("", "");
    world.skillpen(&["image", "build", "--context", "made"]).ok();
    assert!(world.read("project/made/Dockerfile").contains("COPY source /source"));
    assert!(world.read("project/made/source/crates/guest/src/main.rs").contains("fn main"));
}
