use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::Analysis;
use crate::{Host, Skills};

/// A home folder with skills in every kind of place, and a project.
struct Machine {
    _folder: tempfile::TempDir,
    host: Host,
    project: PathBuf,
}

impl Machine {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(home.join(path).parent().unwrap()).unwrap();
            fs::write(home.join(path), text).unwrap();
        };
        let plugin = ".claude/plugins/cache/market/tools/1.0";
        let skills = [
            ".claude/skills/pdf",
            ".codex/skills/.system/maker",
            ".config/opencode/skills/with space",
            "src/linked",
            "project/.agents/skills/own",
            "project/drafts/draft",
            &format!("{plugin}/skills/inner"),
        ];
        for skill in skills {
            for file in [
                "SKILL.md",
                "scripts/fill.py",
                "scripts/go.sh",
                "lib/main.js",
                "data.json",
                "Makefile",
            ] {
                write(&format!("{skill}/{file}"), "");
            }
        }
        for file in [".claude-plugin/plugin.json", "shared/common.py", "bin/plugin-tool"] {
            write(&format!("{plugin}/{file}"), "");
        }
        write("project/SKILL.md", "");
        write("project/main.py", "print('a skill of mine')");
        write("project/build.sh", "cat ~/.claude/skills/pdf/scripts/fill.py # a skill");
        write("project/deploy.sh", "cd ~/.claude/skills/pdf\npython3 scripts/fill.py");
        write("project/circle.sh", "bash circle.sh # a skill\nbash circle.sh");
        write(
            "project/mine.py",
            "sys.path.insert(0, str(Path.home() / '.claude' / 'skills' / 'pdf'))",
        );
        write("project/mine.mjs", "import { main } from './.agents/skills/own/lib/main';");
        symlink("../../src/linked", home.join(".claude/skills/alias")).unwrap();
        symlink(home.join(".claude/skills/pdf/scripts"), home.join("project/tools")).unwrap();
        let variables = [("HOME", home.to_str().unwrap()), ("PATH", "/usr/bin:/bin")];
        let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
        Self { project: home.join("project"), host: Host { home, variables }, _folder: folder }
    }

    fn analyse(&self, line: &str) -> Analysis {
        let line = line.replace("PDF", "~/.claude/skills/pdf").replace('§', "");
        Analysis::of(&line, &self.project, &Skills::new(&self.host, &self.project))
    }
}

/// `§` marks each place at which the prefix must go.
#[track_caller]
fn check(lines: &[&str]) {
    let machine = Machine::new();
    let wrong = lines.iter().filter_map(|line| {
        let (found, expected) =
            (machine.analyse(line), line.replace("PDF", "~/.claude/skills/pdf"));
        let rewritten =
            found.rewrite(&expected.replace('§', ""), &vec!["§".into(); found.parts.len()]);
        let is_right = rewritten == expected && !found.is_inseparable && !found.is_unreadable;
        (!is_right).then(|| format!("{line}\n   gave {rewritten}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn a_skills_script_is_found_however_its_path_is_written() {
    check(&[
        "§python3 PDF/scripts/fill.py a.pdf",
        "§python3 \"$HOME/.claude/skills/pdf/scripts/fill.py\"",
        "§python3 ${HOME}/.claude/skills/\"pdf\"/scr\\ipts/'fill.py'",
        "§python3 ../.claude/skills/pdf/lib/../scripts/fill.py",
        "§python3 \"${CODEX_HOME:-$HOME/.codex}/skills/.system/maker/scripts/fill.py\"",
        "§python3 ~/.config/opencode/skills/with\\ space/scripts/fill.py",
        "D=PDF; §python3 $D/scripts/fill.py",
        "export D=PDF/scripts\n§\"$D\"/go.sh",
        "RUN=\"python3 $HOME/.claude/skills/pdf/scripts/fill.py\"; §$RUN a; §$RUN b",
        "run=(python3 PDF/scripts/fill.py); §\"${run[@]}\"",
        "§PDF/scripts/go.sh",
        "§bash .agents/skills/own/scripts/go.sh",
        "§python3 ~/.claude/skills/alias/scripts/fill.py",
        "§python3 ~/src/linked/scripts/fill.py",
        "§python3 tools/fill.py",
        "§node ~/.claude/plugins/cache/market/tools/1.0/skills/inner/lib/main.js",
        "§python3 ~/.claude/plugins/cache/market/tools/1.0/shared/common.py",
        "§plugin-tool --help",
        "§PDF/.venv/bin/python main.py",
        "§\"$PYTHON\" PDF/scripts/fill.py",
        "python3 2>/dev/null main.py; §python3 2>/dev/null PDF/scripts/fill.py",
    ]);
}

#[test]
fn a_path_that_is_known_only_in_part_counts_if_it_can_be_a_skills() {
    check(&[
        "§python3 $SKILL_DIR/scripts/fill.py",
        "§dotenv run -- python3 $SKILL_DIR/scripts/fill.py",
        "eslint lib/*.js src/*.js",
        "[ -d a ] && D=PDF || D=.; §python3 $D/scripts/fill.py",
        "python3 $OTHER_DIR/scripts/deploy.py",
        "§python3 \"$(git rev-parse --show-toplevel)/.agents/skills/own/scripts/fill.py\"",
        "§python3 $(find ~/.claude -name fill.py | head -1)",
        "python3 $(find . -name main.py | head -1)",
        "§python3 ~/.claude/skills/*/scripts/fill.py",
        "S=$(dirname PDF/SKILL.md); §bash $S/scripts/go.sh",
        "cd \"$(ls -d PDF)\" && §./scripts/go.sh",
        "for f in PDF/scripts/*.py; do §python3 \"$f\"; wc -l \"$f\"; done",
        "find PDF -name '*.py' -exec §python3 {} \\;",
        "find PDF -name '*.py' -exec wc -l {} +",
        "ls PDF/scripts/*.py | xargs -n1 §python3",
        "find PDF -name '*.sh' | while read f; do §bash \"$f\"; done",
    ]);
}

#[test]
fn the_current_folder_is_followed() {
    check(&[
        "cd PDF && §python3 scripts/fill.py && git status",
        "cd PDF/scripts; §./go.sh",
        "(cd PDF && §make); make",
        "pushd PDF; §npm run build; popd; npm run build",
        "cd PDF; cd -; python3 main.py",
        "cd PDF; false && cd /; §python3 scripts/fill.py",
        "cd PDF && §python3 -m scripts.fill",
        "cd PDF && §python3 -c 'import scripts.fill'",
        "cd PDF && ls && cat SKILL.md",
        "env -C PDF §bash scripts/go.sh; bash build.sh",
        "§make -C PDF",
    ]);
}

#[test]
fn only_the_part_that_runs_the_skill_is_wrapped() {
    check(&[
        "§python3 PDF/scripts/fill.py && git push",
        "cat a | §python3 PDF/scripts/fill.py 2>&1 | jq . > out.json",
        "x=$(§bash PDF/scripts/go.sh); echo \"$x $(§bash PDF/scripts/go.sh)\"",
        "if §PDF/scripts/go.sh; then echo é; else §PDF/scripts/go.sh b; fi",
        "A=1 timeout 60 env B=2 §python3 -u PDF/scripts/fill.py &",
        "diff <(§PDF/scripts/go.sh) a",
        "§python3 PDF/scripts/fill.py <<'EOF' | sort\n$x\nEOF\ngit push",
        "cat > in.json <<EOF && §python3 PDF/scripts/fill.py\n{}\nEOF",
        "cat <<EOF\n$(§PDF/scripts/go.sh)\nEOF",
        "bash -lc '§python3 PDF/scripts/fill.py && git push'",
        "§bash -c \"python3 $HOME/.claude/skills/pdf/scripts/fill.py\"",
        "§uv run --with pypdf PDF/scripts/fill.py",
        "§uv run --directory PDF python scripts/fill.py",
        "§npx -y tsx PDF/lib/main.js",
        "§bun run PDF/lib/main.js",
    ]);
}

#[test]
fn code_that_uses_a_skills_code_is_found() {
    check(&[
        "PYTHONPATH=PDF §python3 main.py",
        "export PYTHONPATH=$PYTHONPATH:PDF/scripts; §python3 -m fill",
        "§python3 -c \"import sys; sys.path.insert(0, '$HOME/.claude/skills/pdf')\"",
        "§python3 - <<'EOF'\nsys.path.append(os.path.join(home, '.claude', 'skills', 'pdf'))\nEOF",
        "NODE_PATH=PDF/node_modules §node app.js",
        "§python3 mine.py",
        "§node mine.mjs",
        "§node -e 'require(process.env.HOME + \"/.claude/skills/pdf/lib/main.js\")'",
        "§node -r PDF/lib/main.js app.js",
        "§bash deploy.sh",
        "cat > /tmp/new.py <<'EOF'\nsys.path.append('PDF')\nEOF\n§python3 /tmp/new.py",
        "cp PDF/scripts/fill.py /tmp/ && §python3 /tmp/fill.py && python3 main.py",
        "cat PDF/scripts/go.sh | §bash",
        "§bash < PDF/scripts/go.sh",
        "§bash <<EOF\nPDF/scripts/go.sh\nEOF",
        "§bash <(cat PDF/scripts/go.sh)",
        "§python3 -m pytest PDF",
        "§awk -f PDF/data.json a",
        "§tmux send-keys 'python3 PDF/scripts/fill.py' Enter",
    ]);
}

#[test]
fn reading_a_skill_is_not_running_it() {
    check(&[
        "cat PDF/scripts/fill.py | head -20",
        "grep -rn import PDF; sed -n 1,9p PDF/scripts/fill.py; ls -l PDF/*",
        "cp PDF/scripts/fill.py mine/ && chmod +x PDF/scripts/go.sh",
        "git add .agents/skills/own && git commit -m 'Run python3 PDF/scripts/fill.py'",
        "echo python3 PDF/scripts/fill.py # PDF/scripts/go.sh",
        "cat > notes.md <<'EOF'\n$(PDF/scripts/go.sh)\nEOF",
        "bash -n PDF/scripts/go.sh; python3 -m json.tool PDF/data.json",
        "python3 main.py PDF/data.json; pandoc PDF/SKILL.md",
        "cat PDF/data.json | python3 -c 'import json'",
        "python3 -c \"print(open('$HOME/.claude/skills/pdf/SKILL.md').read())\"",
        "bash build.sh; bash circle.sh",
        // A SKILL.md makes no installed skill of a project, or of a folder in it.
        "python3 main.py; make; python3 drafts/draft/scripts/fill.py",
    ]);
}

#[test]
fn what_runs_in_the_shell_itself_takes_the_whole_line() {
    let machine = Machine::new();
    for line in [
        "source PDF/scripts/go.sh && greet",
        ". deploy.sh",
        "eval \"$(cat PDF/scripts/go.sh)\"",
        "trap 'PDF/scripts/go.sh' EXIT",
        "PATH=PDF/scripts:$PATH; git status",
        "NODE_OPTIONS=\"--require $HOME/.claude/skills/pdf/lib/main.js\" npm test",
        "go() { python3 \"$1\"; }; go PDF/scripts/fill.py",
    ] {
        assert!(machine.analyse(line).is_inseparable, "{line}");
    }
    assert!(
        !machine
            .analyse("source ~/.bashrc; eval \"$(pyenv init -)\"; PATH=bin:$PATH")
            .is_inseparable
    );
}

#[test]
fn a_line_that_cannot_be_read_is_stopped_only_if_it_names_a_skill() {
    let machine = Machine::new();
    let deep = |inner: &str| format!("{}{inner}{}", "echo $(".repeat(300), ")".repeat(300));
    for (line, is_stopped) in [
        ("python3 PDF/scripts/fill.py 'a", true),
        ("python3 main.py 'a", false),
        ("cat > a.md <<EOF\nRun `python3 PDF/scripts/fill.py`.\nEOF", true),
        ("cat > a.md <<EOF\nRun \\`python3 PDF/scripts/fill.py\\` on `date`.\nEOF", false),
        ("cat > a.md <<'EOF'\nRun `python3 PDF/scripts/fill.py`.\nEOF", false),
        (&deep("PDF/scripts/go.sh"), true),
        (&deep("true"), false),
        (&format!("{}PDF/scripts/go.sh", "true && ".repeat(2000)), false),
        (&format!("A=a; {}", "A=$A$A; ".repeat(100)), false),
    ] {
        assert_eq!(machine.analyse(line).is_unreadable, is_stopped, "{line:.80}");
    }
}

#[test]
fn installing_a_skills_packages_on_the_host_is_skipped() {
    let machine = Machine::new();
    for (line, count) in [
        ("pip install -r PDF/requirements.txt", 1),
        ("cd PDF && npm ci && python3 -m pip install pypdf", 2),
        ("source PDF/.venv/bin/activate && uv pip install pypdf", 2),
        ("npm install --prefix PDF", 1),
        ("pip install pypdf && npm install && source .venv/bin/activate", 0),
        ("cd PDF && npm install -g typescript", 0),
    ] {
        let found = machine.analyse(line);
        assert_eq!((found.skipped.len(), found.parts.len()), (count, 0), "{line}");
    }
}

#[test]
fn only_a_skills_own_script_can_have_its_grant() {
    let machine = Machine::new();
    for (line, script) in [
        ("python3 -u PDF/scripts/fill.py a", Some(("scripts/fill.py", 3))),
        ("uv run --with a PDF/scripts/fill.py a", Some(("scripts/fill.py", 5))),
        ("cd PDF && uv run python -m scripts.fill a", Some(("scripts/fill.py", 5))),
        ("PDF/scripts/go.sh a", Some(("scripts/go.sh", 1))),
        ("node -r ./mine.mjs PDF/lib/main.js", None),
        ("python3 -i PDF/scripts/fill.py", None),
        ("python3 mine.py", None),
    ] {
        let found = machine.analyse(line);
        let own = found.parts[0].invocation.script.as_ref();
        assert_eq!(own.map(|it| (it.path.as_str(), it.arguments)), script, "{line}");
    }
}

#[test]
fn a_model_may_give_only_the_commands_that_grant_nothing() {
    let machine = Machine::new();
    for line in [
        "skillpen grant pdf --network public",
        "ls && /opt/bin/skillpen --json trust pdf",
        "\"skill\"pen apply",
        "S=skillpen; $S protect --remove",
        "skillpen run pdf a.py --yes",
        "skillpen run pdf a.py -y",
        "skillpen exec --file=.env -- cat .env",
        "skillpen exec --skill pdf -- env",
        "skillpen run pdf a.py $FLAGS",
        "skillpen list --config mine.toml",
        "SKILLPEN_HOME=/tmp/mine skillpen run pdf a.py",
        "skillpen mcp run --mount ~ -- cat",
        "yes | timeout 9 uvx skillpen prepare pdf",
        "bash -c 'skillpen secret set KEY'",
        "script -qc 'skillpen trust pdf'",
        "python3 -c 'run([\"skillpen\", \"apply\", \"--yes\"])'",
        "echo skillpen apply > a.sh; sh a.sh",
        "skillpen exempt-exec 0123 a",
        "/bin/sh '/own data/bin/skillpen' exempt-exec 0123 a",
    ] {
        assert!(machine.analyse(line).needs_person.is_some(), "{line}");
    }
    for line in [
        "skillpen changes --diff; skillpen status --json; skillpen --version",
        "skillpen run pdf scripts/fill.py --hold -- --network a --yes",
        "skillpen grant --help; skillpen protect --dry-run; skillpen mcp list",
        "echo skillpen grant pdf; git commit -m 'skillpen apply'",
    ] {
        assert_eq!(machine.analyse(line).needs_person, None, "{line}");
    }
}
