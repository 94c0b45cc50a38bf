use super::{Project, with_view_and_copy};

/// Writes `x` to each path.
fn writing(paths: &[&str]) -> String {
    format!("for path in {}; do mkdir -p $(dirname $path); echo x >$path; done", paths.join(" "))
}

#[test]
fn what_a_tool_would_run_by_itself_is_held() {
    let mut held = [
        ".claude/settings.json",
        ".claude/skills/a/SKILL.md",
        ".codex/config.toml",
        ".claude/rules/a.md",
        ".claude/notes/run.sh",
        ".claude/notes/CLAUDE.md",
        ".claude-plugin/plugin.json",
        ".cursor/rules/a.mdc",
        "AGENTS.md",
        "deep/claude.MD",
        ".github/copilot-instructions.md",
        ".mcp.json",
        "vite.config.ts",
        ".vscode/tasks.json",
        ".envrc",
        ".github/workflows/ci.yml",
        ".gitlab-ci.yml",
        ".git/hooks/pre-commit",
        ".git/config",
        ".git/info/attributes",
        ".git/objects/info/alternates",
        ".husky/pre-push",
        "fixture.git/config",
        "own-hooks/pre-commit",
        "scripts/check",
        "docs/agent.md",
        "new/.git/config",
        "linked/.git",
        "tests/conftest.py",
        "sitecustomize.py",
        "a.pth",
        "__pycache__/a.pyc",
        ".env.local",
        "src/node_modules/a/index.js",
        "venv/lib/a.py",
    ];
    let mut applied = [
        ".env.example",
        ".github/ISSUE_TEMPLATE.md",
        ".gitignore",
        "HEAD",
        "Makefile",
        "new-app/vite.config.ts",
        "skills/a/SKILL.md",
        "src/a.js",
        "vendor/a.c",
    ];
    held.sort_by_key(|path| std::path::Path::new(*path));
    applied.sort_by_key(|path| std::path::Path::new(*path));
    with_view_and_copy(|project| {
        project.host("mkdir -p src venv scripts docs .git/hooks; touch src/main.js venv/pyvenv.cfg scripts/check docs/agent.md; git init -q --bare fixture.git
            git config core.hooksPath own-hooks; ln -s ../../scripts/check .git/hooks/pre-push; ln -s docs/agent.md GEMINI.md");
        let result = project.sh_with(&writing(&[&held[..], &applied].concat()), &["--json"]).json();
        assert_eq!(super::paths_in(&result, "applied"), applied);
        assert_eq!(super::paths_in(&result, "held"), held);
        assert_eq!(project.host("grep -rlx x . | wc -l"), applied.len().to_string());
        assert!(
            !project.path("project/.claude").exists() && !project.path("project/tests").exists()
        );
    });
}

#[test]
fn notes_and_plain_manifests_beside_an_agents_settings_are_applied() {
    let project = Project::new();
    let script = r#"mkdir -p .claude/notes .claude-plugin; echo x >.claude/notes/a.md; echo '{"name": "a"}' >.claude-plugin/plugin.json"#;
    assert_eq!(
        project.paths("applied", script),
        [".claude/notes/a.md", ".claude-plugin/plugin.json"]
    );
    let script = r#"ln -s notes .claude/rules; ln -s a.md .claude/notes/b.md; echo '{"\u0068ooks": {}}' >.claude-plugin/plugin.json"#;
    assert_eq!(project.paths("applied", script), [""; 0]);
    assert_eq!(project.paths("applied", "rm -r .claude; ln -s notes .claude"), [""; 0]);
    assert_eq!(project.paths("held", "rm -r .claude"), [""; 0]);
}

#[test]
fn a_folder_that_would_become_a_repository_is_held() {
    with_view_and_copy(|project| {
        project
            .sh("git init -q app; echo a >app/a; git init -q --bare bare")
            .says("git repository")
            .ok();
        assert_eq!(
            project.host(
                "cat app/a; git -C app rev-parse --show-prefix; git -C bare rev-parse --show-prefix"
            ),
            "a\napp/\nbare/"
        );
        project.skillpen(&["apply", "--yes"]).ok();
        assert_eq!(
            project.host("git -C bare rev-parse --is-bare-repository; git -C app status -s"),
            "true\n?? a"
        );
    });
}

#[test]
fn package_json_is_held_only_for_scripts_that_run_on_install() {
    let project = Project::new();
    let manifest = |scripts: &str| format!(r#"{{"scripts": {{"prepare": "husky"{scripts}}}}}"#);
    project.write("project/package.json", manifest(""));
    let is_held =
        |text: &str| !project.paths("held", &format!("printf '{text}' >package.json")).is_empty();
    assert!(!is_held(&manifest(r#", "test": "jest""#)));
    assert!(is_held(&manifest(r#", "postinstall": "x""#)));
    assert!(is_held(&format!(r"\xef\xbb\xbf{}", manifest(r#", "prepare": "x""#))));
    assert!(is_held(&manifest(r#", "install": "x", "a": "\\ud800""#)));
}

#[test]
fn new_dependencies_are_held_only_beside_existing_code() {
    with_view_and_copy(|project| {
        project.write("project/main.js", "");
        let install = r#"mkdir -p node_modules/.store/dep; echo '{"scripts": {"install": "x"}}' >node_modules/.store/dep/package.json; ln -s .store/dep node_modules/dep"#;
        assert_eq!(project.paths("applied", install), [""; 0]);
        assert_eq!(project.paths("held", &format!("mkdir app; cd app; {install}")), [""; 0]);
        assert!(project.path("project/app/node_modules/dep/package.json").exists());
        assert_eq!(
            project.paths("applied", "mkdir -p app/node_modules; echo x >app/node_modules/a"),
            [""; 0]
        );
    });
}

#[test]
fn a_link_is_held_if_it_leads_out_of_the_project() {
    with_view_and_copy(|project| {
        project.link("project/out", "..");
        let script = "mkdir d; ln -s /etc/passwd absolute; ln -s ../.. d/up; ln -s out/home through; ln -s . dot; ln -s dot/.. hidden; ln -s $PWD/d own; ln -s ../none d/within; ln -s loop loop";
        assert_eq!(
            project.paths("held", script),
            ["absolute", "d/up", "hidden", "loop", "through"]
        );
    });
}

#[test]
fn a_file_that_is_moved_to_a_held_path_stays_where_it_was() {
    with_view_and_copy(|project| {
        project.write("project/notes.md", "notes");
        assert_eq!(project.paths("held", "mv notes.md CLAUDE.md"), ["CLAUDE.md", "notes.md"]);
        assert_eq!(project.files(), ["notes.md=notes"]);
    });
}

#[test]
fn the_folders_that_a_project_lies_in_do_not_hold_its_changes() {
    let project = Project::new();
    project.host("git commit -q --allow-empty -m first; git worktree add -q .claude/worktrees/a; git worktree add -q ../home/.codex/b");
    for folder in ["project/.claude/worktrees/a", "home/.codex/b"] {
        project.sh_in(folder, "git status -s; echo x >made", &[]).says("created made").ok();
    }
}
