//! What a model is shown, and what it can do.

use serde_json::{Value, json};

use super::{SKILLS, SLOW, header};
use crate::served::{Client, Served, column, result_of, text_of};
use crate::support::World;

const AUTHORING: &str = "[access]\nauthoring = 'user'\n";

fn listed(client: &Client, name: &str) -> Value {
    let tools = result_of(client.rpc("tools/list", json!({})))["tools"].take();
    tools.as_array().unwrap().iter().find(|tool| tool["name"] == name).cloned().unwrap_or_default()
}

#[test]
fn the_catalogue_keeps_to_its_budget_and_search_finds_the_rest() {
    let world = World::new();
    for number in 0..30 {
        let description = format!("Handles topic{number}x. {}", "길다 ".repeat(100));
        world.write(
            &format!("many/z{number}/SKILL.md"),
            header(&format!("z{number}"), &description, ""),
        );
    }
    world.skillpen(&["add", "../many"]).ok();
    let served = Served::with_settings(&world, "[limits]\ncatalogue = '1K'\n");
    let description = listed(&served.admin, "skill_load")["description"].take();
    let (_, catalogue) = description.as_str().unwrap().split_once("Skills:\n").unwrap();
    let (lines, rest) = catalogue.rsplit_once('\n').unwrap();
    assert!(lines.len() <= 1024 && !lines.contains("- z9:"), "{lines}");
    let total = served.admin.get(SKILLS).ok()["total"].as_u64().unwrap() as usize;
    assert_eq!(
        rest,
        format!("{} more are found with skill_search.", total - lines.lines().count())
    );
    let found = served.admin.tool("skill_search", json!({ "query": "topic9x" }));
    assert!(text_of(&found).starts_with("- z9: Handles"));
}

#[test]
fn a_loaded_skill_says_how_to_run_it_here_and_is_a_prompt_too() {
    let world = World::new();
    let served = Served::start(&world);
    let body = "Chart $ARGUMENTS with `python ${CLAUDE_SKILL_DIR}/scripts/plot.py`, then scripts/mail.py.\n";
    let (admin, long) = (&served.admin, "가".repeat(30_000));
    let text = header("chart", "Charts.", "") + body;
    let scripts =
        ["scripts/axes.py", "scripts/mail.py", "scripts/plot.py"].map(|path| (path, "print(1)"));
    admin.add("", &[&[("SKILL.md", &*text), ("references/long.md", &long)], &scripts[..]].concat());

    let loaded = text_of(&admin.tool("skill_load", json!({ "skill": "chart", "args": "sales" })));
    for part in [
        "Chart sales with `python /skills/chart/scripts/plot.py`",
        r#"{"skill":"chart","script":"scripts/plot.py""#,
        "- references/long.md (",
        "- scripts/axes.py (python)",
    ] {
        assert!(loaded.contains(part), "{part} is not in {loaded}");
    }
    let prompt =
        admin.rpc("prompts/get", json!({ "name": "chart", "arguments": { "args": "sales" } }));
    assert_eq!(result_of(prompt)["messages"][0]["content"]["text"], loaded);

    let read = |offset: usize| {
        let arguments = json!({ "skill": "chart", "path": "references/long.md", "offset": offset });
        text_of(&admin.tool("skill_read_resource", arguments))
    };
    let first = read(0);
    let (start, note) = first.split_once('\n').unwrap();
    assert!(note.ends_with(&format!("offset {}.]", start.len())), "{note}");
    assert_eq!(start.to_owned() + &read(start.len()), long);
    assert_eq!(read(usize::MAX), "");
}

#[test]
fn small_outputs_come_inline_and_a_failure_says_what_to_do() {
    let world = World::new();
    let served = Served::start(&world);
    let script = r"printf '\x89PNG\r\n\x1a\n' > a.png; echo note > b.txt; seq 20000 > c.txt";
    served.admin.add("make", &[("go.sh", script), ("fail.sh", "echo broken >&2; exit 3")]);
    let run = |skill, script| {
        served.admin.tool("skill_run_script", json!({ "skill": skill, "script": script }))
    };

    let made = run("make", "go.sh");
    let link = "resource_link";
    assert_eq!(column(&made["content"], "type"), ["text", link, "image", link, "text", link]);
    let large = served.admin.rpc("resources/read", json!({ "uri": made["content"][5]["uri"] }));
    assert!(column(&result_of(large)["contents"], "text")[0].ends_with("\n20000\n"));
    for (result, advice) in [
        (run("make", "fail.sh"), "exit code 3.\nstderr:\nbroken\nRead the error"),
        (run("make", "og.sh"), "go.sh"),
        (run("mkae", "go.sh"), "skill_search"),
    ] {
        assert!(result["isError"] == true && text_of(&result).contains(advice), "{result}");
    }
}

#[test]
fn a_skill_that_is_closed_to_models_opens_only_for_the_person_who_invokes_it() {
    let world = World::new();
    let served = Served::start(&world);
    let text =
        header("deploy", "Deploys.", "disable-model-invocation: true\ntools: [{name: go}]\n");
    served.admin.add("", &[("SKILL.md", &text), ("main.py", "")]);
    served.admin.add("", &[("SKILL.md", &header("lore", "Knows.", "user-invocable: false\n"))]);
    let [ann, bob] =
        ["ann", "bob"].map(|name| served.user(name).mcp_at("/mcp?tools=skills,cloud-skills"));
    let prompts = column(&result_of(ann.rpc("prompts/list", json!({})))["prompts"], "name");
    assert!(prompts.contains(&"deploy".into()) && !prompts.contains(&"lore".into()));
    assert!(!ann.rpc("tools/list", json!({})).to_string().contains("deploy"));
    for tool in ["skill_search", "recall_cloud_skill"] {
        assert!(!text_of(&ann.tool(tool, json!({ "query": "deploy" }))).contains("deploy"));
    }
    let denied = |client: &Client| {
        [
            ("skill_load", json!({ "skill": "deploy" })),
            ("skill_read_resource", json!({ "skill": "deploy", "path": "SKILL.md" })),
            ("skill_run_script", json!({ "skill": "deploy", "script": "main.py" })),
            ("execute_cloud_skill", json!({ "slug": "deploy", "script_path": "main.py" })),
        ]
        .map(|(tool, arguments)| {
            text_of(&client.tool(tool, arguments)).starts_with("ACCESS_DENIED")
        })
    };
    assert_eq!(denied(&ann), [true; 4]);
    result_of(ann.rpc("prompts/get", json!({ "name": "deploy" })));
    assert_eq!([denied(&ann), denied(&bob)], [[false; 4], [true; 4]]);
}

#[test]
fn declared_tools_reach_the_entry_script_by_arguments_and_stdin() {
    let world = World::new();
    let served = Served::start(&world);
    let admin = &served.admin;
    let tools = "tools:\n- {name: add, description: Adds., parameters: {a: int}}\n- {name: a.b, input_schema: {type: object}}\n";
    let echo = "import json, sys; print(json.dumps([sys.argv[1], json.loads(sys.argv[2]), json.load(sys.stdin)]))";
    let text = header("calc", "Counts.", tools);
    admin.add("", &[("SKILL.md", &text), ("scripts/main.py", echo), ("main.py", "exit(1)")]);
    assert_eq!(
        listed(admin, "skilltool_calc_add")["inputSchema"]["properties"]["a"]["type"],
        "integer"
    );
    let arguments = json!({ "text": "{baseDir} '\"$x" });
    assert_eq!(
        admin.tool("skilltool_calc_a_b", arguments.clone())["structuredContent"]["output_data"],
        json!(["a.b", arguments, { "tool": "a.b", "arguments": arguments }])
    );

    let without_entry = admin.add("", &[("SKILL.md", &header("bare", "Has none.", tools))]);
    assert!(column(&without_entry["findings"], "rule").contains(&"declared-tools".into()));
    assert!(listed(admin, "skilltool_bare_add").is_null());
    let many: Value =
        (0..45).map(|number| json!({ "name": format!("{}{number}", "t".repeat(70)) })).collect();
    admin.add(
        "",
        &[("SKILL.md", &header("many", "Has many.", &format!("tools: {many}\n"))), ("main.py", "")],
    );
    let offered = admin.tool_names().into_iter().filter(|name| name.starts_with("skilltool_"));
    let offered: std::collections::BTreeSet<_> = offered.filter(|name| name.len() <= 64).collect();
    assert_eq!(offered.len(), 40);
}

#[test]
fn the_cloud_set_saves_recalls_and_executes() {
    let world = World::new();
    let served = Served::with_settings(&world, AUTHORING);
    let usual = served.user("ann");
    let ann = usual.mcp_at("/mcp?tools=cloud-skills");
    assert_eq!(ann.tool_names(), ["execute_cloud_skill", "recall_cloud_skill", "save_cloud_skill"]);
    assert!(listed(&usual, "execute_cloud_skill").is_null());
    assert!(text_of(&usual.tool("recall_cloud_skill", json!({}))).starts_with("ACCESS_DENIED"));

    let save = |script| {
        let scripts = json!({ "scripts/go.sh": script, SLOW.0: SLOW.1 });
        ann.tool(
            "save_cloud_skill",
            json!({ "slug": "parrot", "description": "Repeats: all.", "scripts": scripts }),
        )
    };
    save("cat");
    let found =
        ann.tool("recall_cloud_skill", json!({ "query": "repeat" }))["structuredContent"]["skills"]
            [0]
        .take();
    save("echo other");
    let request = json!({ "skill_id": found["skill_id"], "revision_id": found["revision_id"], "script_path": found["scripts"][0], "input_args": { "a": 1 }, "timeout_seconds": 9999 });
    let result = ann.tool("execute_cloud_skill", request);
    assert_eq!(text_of(&result).parse::<Value>().unwrap(), result["structuredContent"]);
    assert_eq!(result["structuredContent"]["kind"], "execution");
    assert_eq!(result["structuredContent"]["data"]["output_data"], json!({ "a": 1 }));

    let request = json!({ "slug": "parrot", "script_path": SLOW.0, "timeout_seconds": 0 });
    let late = ann.tool("execute_cloud_skill", request)["structuredContent"]["data"].take();
    assert!(late["status"] == "timed_out" && late["duration_ms"].as_u64() >= Some(1000), "{late}");
}

#[test]
fn what_a_model_saves_has_no_grant_and_replaces_nothing_until_it_is_published() {
    let world = World::new();
    let served = Served::with_settings(&world, AUTHORING);
    let (admin, ann) = (&served.admin, served.user("ann"));
    admin.add_echo("", "tool", "old $KEY");
    admin.put(&format!("{SKILLS}/tool/grant"), json!({ "env": { "KEY": "k" } })).ok();
    let draft =
        json!({ "name": "tool", "description": "Is new.", "files": { "go.sh": "echo new $KEY" } });
    let save =
        |client: &Client| client.tool("skill_save", draft.clone())["structuredContent"].take();

    assert_eq!(save(&ann)["stored_as"], "personal.tool");
    assert_eq!(save(admin)["published"], false);
    assert_eq!([ann.output("tool"), ann.output("tool@latest")], ["old k", "new"]);
    world.skillpen(&["publish", "tool"]).ok();
    assert_eq!(ann.output("tool"), "new k");
    assert_eq!(ann.tool("skill_save", json!({ "content": "No name." }))["isError"], true);
}
