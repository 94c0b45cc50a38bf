//! Skills as people really save them. `tests/cases/expected.json` has the right outcomes.

use std::process::Command;

use serde_json::{Map, Value};

use crate::installs::lend_installers;
use crate::support::{World, crate_folder};

#[test]
fn each_case_has_its_expected_outcome() {
    let cases = crate_folder().join("tests/cases");
    let expected: Map<String, Value> =
        serde_json::from_slice(&std::fs::read(cases.join("expected.json")).unwrap()).unwrap();
    assert!(expected.len() > 20);
    for (name, case) in &expected {
        let world = World::new();
        if cases.join(name).exists() {
            assert!(
                Command::new("cp")
                    .arg("-R")
                    .arg(cases.join(name))
                    .arg(world.path("project"))
                    .status()
                    .unwrap()
                    .success()
            );
        }
        for (link, target) in case["links"].as_object().into_iter().flatten() {
            world.link(&format!("project/{name}/{link}"), target.as_str().unwrap());
        }
        let source = format!("{name}/{}", case["import_path"].as_str().unwrap_or(""));

        let checked = world.skillpen(&["check", "--json", &source]);
        let report = checked.json();
        let outcome = match (
            report["skills"].as_array().unwrap().as_slice(),
            report["refused"].as_array().unwrap().len(),
            checked.code,
        ) {
            ([], 1, 1) => "refused",
            ([skill], 0, 0) if skill["findings"] == serde_json::json!([]) => "loads",
            ([_], 0, 0) => "loads-with-warning",
            _ => "something else",
        };
        let skill = &report["skills"][0];
        let is_ready = skill["scripts"][0]["readiness"] == "ready";
        let on_newer_python = case.get("outcome_on_python_3_12").filter(|_| is_ready);
        assert_eq!(outcome, on_newer_python.unwrap_or(&case["outcome"]), "{name}: {report:#}");
        if let Some(packages) = case["needs"].get("pypi") {
            assert_eq!(&skill["scripts"][0]["missing"], packages, "{name}");
            lend_installers(&world);
        }
        assert_eq!(
            (&skill["name"], &skill["description"]),
            (&case["name"], &case["description"]),
            "{name}"
        );
        for (ours, theirs) in [("id", "suggested_id"), ("allowed_tools", "allowed_tools")] {
            assert!(case[theirs].is_null() || skill[ours] == case[theirs], "{name}: {skill:#}");
        }
        if let Some(script) = case["run"]["script"].as_str() {
            let ran = world.skillpen(&["run", &source, script, "--yes"]);
            assert!(
                ran.code == case["run"]["exit"] && ran.stdout == case["run"]["stdout"],
                "{name}: {ran:#?}"
            );
        }
    }
}
