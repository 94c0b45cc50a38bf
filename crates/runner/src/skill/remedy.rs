//! How the person behind a run can give a skill what it lacked.

use std::path::Path;

use skillpen_policy::{Via, quoted};

use super::{Origin, ResolvedSkill};

impl ResolvedSkill {
    pub fn way_to_keep_processes(&self) -> String {
        match self.via {
            Via::Cli => "add: --background".into(),
            Via::Hook => format!("start it with: {}", self.exec_line("--background")),
            _ => "run it in a session.".into(),
        }
    }

    /// Follows a notice that names a flag of `run`, where the caller cannot simply add one.
    pub fn way_to_add_flags(&self, project: Option<&Path>) -> Option<String> {
        let workspace = project.map(|it| format!("--workspace {} ", quoted(&it.to_string_lossy())));
        let line = || self.exec_line(&(workspace.unwrap_or_default() + "FLAG"));
        match self.via {
            Via::Cli => None,
            Via::Hook => Some(format!(
                "If the user agrees, run the command again with that flag in place of FLAG: {}",
                line()
            )),
            _ => Some("Only the user can add such a flag, with `skillpen run`.".into()),
        }
    }

    fn exec_line(&self, flags: &str) -> String {
        let skill = self.grant_name().map(|name| format!("--skill {name} ")).unwrap_or_default();
        format!("skillpen exec {skill}{flags} -- COMMAND")
    }

    /// What `skillpen grant` calls it.
    fn grant_name(&self) -> Option<String> {
        match &self.origin {
            Origin::Stored { name, .. } => Some(quoted(name)),
            _ => self.in_place.as_ref().map(|folder| quoted(&folder.to_string_lossy())),
        }
    }

    /// How to show it a project as well as a network.
    pub fn workspace_remedy(&self, project: &str) -> String {
        let project = quoted(project);
        match (self.grant_name(), self.via) {
            (Some(name), Via::Cli) if self.in_place.is_none() => {
                format!(
                    "Add --workspace {project}, or keep that with: skillpen grant {name} --workspace"
                )
            }
            (_, Via::Cli) => format!("Add --workspace {project} to the command."),
            _ => self.remedy("--workspace"),
        }
    }

    /// How to give it what these flags of `run` give.
    pub fn remedy(&self, flags: &str) -> String {
        let needs_more = self.runs_other_code
            && ["--network", "--env", "--secret"].iter().any(|it| flags.starts_with(it));
        let more = if needs_more { " --any-code" } else { "" };
        match (self.grant_name(), self.via) {
            (Some(name), Via::Cli) if self.in_place.is_none() => {
                format!("Add {flags}, or keep it with: skillpen grant {name} {flags}")
            }
            (_, Via::Cli) => format!("Add {flags} to the command."),
            (Some(name), _) if self.in_place.is_some() => {
                format!("The user can grant that: skillpen grant {name} {flags}{more}")
            }
            (Some(name), _) => {
                format!(
                    "The skill's owner or an admin can grant that: skillpen grant {name} {flags}"
                )
            }
            (None, _) if self.is_shell() => format!(
                "The operator can give the shell what {flags} gives, under [shell] in the settings."
            ),
            (None, _) => format!(
                "Only a stored skill has a grant: store it with `skillpen add`, then run: skillpen grant NAME {flags}"
            ),
        }
    }
}
