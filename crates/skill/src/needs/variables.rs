//! The environment variables that a script reads and someone else must set.

use std::collections::HashSet;

use super::names::is_variable_name;
use super::reachable::ReachableCode;
use super::{Survey, VariableNeed};
use crate::facts::Certainty::{Always, Optional};
use crate::facts::Kind;
use crate::tables::Words;

/// Set by the sandbox or the shell, or only there on a desktop or another system.
const AMBIENT: Words = Words(
    "PATH HOME TMPDIR TMP TEMP USER LOGNAME PWD OLDPWD SHELL TERM LANG TZ SKILL_DIR \
     CLAUDE_SKILL_DIR CLAUDE_PLUGIN_ROOT PYTHONPATH NODE_PATH VIRTUAL_ENV BASH BASHPID FUNCNAME IFS \
     LINENO OPTARG OPTIND OSTYPE MACHTYPE HOSTTYPE HOSTNAME PIPESTATUS PPID RANDOM SRANDOM REPLY \
     SECONDS SHLVL EPOCHSECONDS EPOCHREALTIME UID EUID COLUMNS LINES ZSH_VERSION APPDATA \
     LOCALAPPDATA USERPROFILE PROGRAMFILES SYSTEMROOT WINDIR COMSPEC PATHEXT DISPLAY",
);
const MOST: usize = 200;

pub(super) fn of<'s>(survey: &Survey<'_>, reachable: &'s ReachableCode<'s>) -> Vec<VariableNeed> {
    let is_ambient = |name: &str| {
        AMBIENT.has(name) || ["BASH_", "LC_", "XDG_"].iter().any(|start| name.starts_with(start))
    };
    let set: HashSet<_> = reachable.all(Kind::Set).map(|seen| &*seen.mention.name).collect();
    let mut list = survey.declared_variables().to_vec();
    for seen in reachable.all(Kind::Read).filter(|seen| seen.certainty > Optional) {
        let (name, required) = (seen.mention.name.as_str(), seen.certainty == Always);
        // A script in another language that sets a variable often passes on what it read.
        let is_own = set.contains(name) && (seen.code.runtime.is_shell() || required);
        if is_own || !is_variable_name(name) {
            continue;
        }
        if let Some(known) = list.iter_mut().find(|known| known.name == name) {
            known.required |= required;
        } else if list.len() < MOST {
            let evidence = seen.evidence(format!("reads {name}"));
            list.push(VariableNeed { name: name.to_owned(), required, evidence });
        }
    }
    list.retain(|variable| !is_ambient(&variable.name));
    list
}
