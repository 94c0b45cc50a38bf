//! A skill's header can register hooks of its own, which Claude Code runs without calling ours.
//! Such a skill is loaded only if it is trusted.

use skillpen_policy::{Error, quoted};
use skillpen_service::Service;

use crate::{Agent, Skills};

/// A plugin's skill is called `PLUGIN:SKILL`.
pub(super) fn check(called: &str, skills: &Skills<'_>, service: &Service) -> Result<(), Error> {
    let name = called.trim().trim_start_matches('/').rsplit(':').next().unwrap_or(called);
    let mut of_claude = skills.installed().iter().filter(|it| it.agents.contains(&Agent::Claude));
    let found = of_claude.find(|skill| {
        skill.name_if_it_has_hooks().is_some_and(|own| own == name || skill.names.contains(name))
            && !service.catalogue.is_trusted(&skill.folder)
    });
    found.map_or(Ok(()), |skill| {
        Err(Error::denied(
            format!("the skill {name} was not loaded, since the hooks in its header would run unconfined"),
            format!(
                "The user can delete `hooks` from its SKILL.md, or run: skillpen trust {}",
                quoted(&skill.folder.to_string_lossy())
            ),
        ))
    })
}
