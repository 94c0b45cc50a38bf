use crate::support::{World, finish};

/// Calls what `complete` has registered, as readline does on Tab.
const TAB: &str = r#"
source /dev/stdin
[[ $(complete -p skillpen) =~ -F\ ([^ ]+) ]]
COMP_WORDS=(skillpen "$@") COMP_CWORD=$#
"${BASH_REMATCH[1]}" skillpen "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[*]}"
"#;

#[test]
fn bash_completes_commands_flags_and_values() {
    let world = World::new();
    let script = world.skillpen(&["completions", "bash"]);
    for (typed, offered) in [
        (&["doc"][..], "doctor"),
        (&["mcp", "im"], "import"),
        (&["run", "--net"], "--network"),
        (&["completions", "z"], "zsh"),
    ] {
        let mut bash = world.prepare("bash", &[&["-c", TAB, "bash"], typed].concat());
        assert_eq!(finish(&mut bash, script.ok().as_bytes()).ok(), offered);
    }
}

#[test]
fn each_shell_gets_the_same_script_as_text_and_as_json() {
    let world = World::new();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = world.skillpen(&["completions", shell]);
        assert!(script.ok().contains("rollback"), "{shell}");
        let document = world.skillpen(&["completions", shell, "--json"]).json();
        assert_eq!(document, serde_json::json!({ "shell": shell, "script": script.stdout }));
    }
    world.skillpen(&["completions", "csh"]).refuses("INVALID_REQUEST", "bash");
}
