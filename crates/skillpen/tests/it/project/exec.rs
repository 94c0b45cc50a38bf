use super::Project;

/// The home has no interpreter of its own, so these use the real one.
fn exec(project: &Project, args: &[&str]) -> crate::support::Ran {
    project.world.skillpen(&[&["exec"], args].concat())
}

#[test]
fn any_command_line_runs_in_the_project() {
    let project = Project::new();
    project.write("project/a b", "text\n").write("project/.env", "SECRET");
    assert_eq!(exec(&project, &["--", "cat", "a b"]).ok(), "text");
    assert_eq!(exec(&project, &["--", "echo", "$HOME; *"]).ok(), "$HOME; *");
    assert_eq!(
        exec(&project, &["--", "cat a* | tr a-z A-Z >up; exit 3"]).says("created up").code,
        3
    );
    assert_eq!(project.read("project/up"), "TEXT\n");
    assert!(!exec(&project, &["--", "cat", ".env"]).says("withheld").ok().contains("SECRET"));
    assert_eq!(
        exec(&project, &["--no-workspace", "--", "sh", "-c", "ls; cat up"]).ok(),
        "up\nTEXT"
    );
    exec(&project, &["ls"]).refuses("INVALID_REQUEST", "after `--`");
}

#[test]
fn a_command_imports_the_skills_modules_and_the_projects_own() {
    let project = Project::new();
    project
        .write("skill/kit/greet.py", "WORD = 'kit'")
        .write("skill/scripts/helper.py", "WORD = 'helper'");
    project
        .write("project/src/own_package/__init__.py", "WORD = 'own'")
        .write("project/beside.py", "WORD = 'beside'");
    let code = "import beside, helper, own_package\nfrom kit import greet\nprint(greet.WORD, helper.WORD, beside.WORD, own_package.WORD)";
    project.write("project/mine.py", code);
    project
        .write("skill/SKILL.md", project.read("skill/SKILL.md") + "```python\nimport helper\n```");
    let ran = exec(
        &project,
        &["--skill", "../skill", "--", "PYTHONPATH=$PYTHONPATH:src python3 mine.py"],
    );
    assert_eq!(
        (ran.ok(), project.host("find . -name __pycache__")),
        ("kit helper beside own", String::new())
    );
}

#[test]
fn needs_are_read_from_the_files_that_a_command_names() {
    let project = Project::new();
    project
        .write("project/tool.py", "import beside")
        .write("project/beside.py", "import absent_package_one");
    project.write("project/other.py", "import absent_package_two");
    for command in [
        &["python3", "tool.py"][..],
        &["python3", "-m", "tool"],
        &["bash", "-c", "cd . && python3 tool.py"],
        &["python3", "-c", "import absent_package_one"],
    ] {
        let error = &exec(&project, &[&["--json", "--"], command].concat()).json()["error"];
        let message = error["message"].as_str().unwrap_or_default();
        assert!(
            message.contains("absent-package-one") && !message.contains("two"),
            "{command:?}: {error:#}"
        );
        assert!(error["hint"].as_str().unwrap().contains("--yes"));
    }
}
