//! Which of the host's interpreters runs a script, and with which options.

use skillpen_environments::{HostPrograms, Program, Version};
use skillpen_skill::{Runtime, Script};

const NODE_WITH_TYPES: Version = Version(22, 6);

pub(crate) struct Interpreter {
    pub program: Program,
    pub options: Vec<String>,
}

pub(crate) struct Missing {
    pub name: String,
}

pub(crate) fn choose(programs: &HostPrograms, script: &Script<'_>) -> Result<Interpreter, Missing> {
    let mut options =
        script.shebang.as_ref().map(|shebang| shebang.options.clone()).unwrap_or_default();
    if script.runtime == Runtime::Node && script.is_typescript() {
        let node = programs.find(&["node"], |node| node.version >= Some(NODE_WITH_TYPES));
        options.extend(
            node.iter().flat_map(|_| {
                ["--experimental-strip-types".to_owned(), "--no-warnings".to_owned()]
            }),
        );
        let program = node.or_else(|| programs.find(&["bun"], |_| true));
        return program
            .map(|program| Interpreter { program, options })
            .ok_or(Missing { name: format!("node>={NODE_WITH_TYPES}") });
    }
    let named = script.shebang.as_ref().map(|shebang| shebang.program.as_str());
    let program = find(programs, &script.runtime, named);
    program
        .map(|program| Interpreter { program, options })
        .ok_or(Missing { name: script.runtime.to_string() })
}

pub(crate) fn find(
    programs: &HostPrograms,
    runtime: &Runtime,
    named: Option<&str>,
) -> Option<Program> {
    let usual =
        if *runtime == Runtime::Python { vec!["python3", "python"] } else { vec![runtime.name()] };
    let names: Vec<_> =
        named.into_iter().filter(|name| !usual.contains(name)).chain(usual.clone()).collect();
    programs.find(&names, |program| {
        *runtime != Runtime::Python || program.version >= Some(Version(3, 0))
    })
}
