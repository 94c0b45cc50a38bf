//! Narrows the tools to the skills that a conversation has enabled.

use std::collections::HashSet;

use skillpen_catalogue::SkillQuery;
use skillpen_policy::Error;

use super::Tools;

/// By the skills' ids.
#[derive(Debug, Clone, Default)]
pub struct Enabled {
    /// Every skill that is open to models.
    pub(crate) is_all: bool,
    pub(crate) ids: HashSet<String>,
    /// Closed to models, until a person wrote `@name`.
    pub(crate) invoked: HashSet<String>,
    /// By a subagent's file.
    pub(crate) is_narrowed: bool,
}

impl Enabled {
    pub fn has(&self, id: &str) -> bool {
        self.is_all || self.ids.contains(id)
    }
}

impl Tools {
    pub(super) fn usable_skills(&self) -> SkillQuery {
        let chosen = self.enabled.as_ref().filter(|enabled| !enabled.is_all);
        SkillQuery {
            for_models: true,
            among: chosen.map(|enabled| enabled.ids.clone()),
            ..SkillQuery::default()
        }
    }

    /// Returns whether a person has invoked it in this conversation.
    pub(super) async fn require_enabled(&self, name: &str) -> Result<bool, Error> {
        let Some(enabled) = &self.enabled else { return Ok(false) };
        let skill = self.catalogue.skill_called(&self.who, name).await?;
        let is_invoked = enabled.invoked.contains(&skill.skill_id);
        if enabled.has(&skill.skill_id) && (skill.for_models || is_invoked) {
            return Ok(is_invoked);
        }
        if enabled.is_narrowed {
            return Err(Error::denied(
                format!("the skill `{}` is not enabled for this subagent", skill.name),
                "Do without it, and say so in your report.",
            ));
        }
        Err(Error::denied(
            format!("the skill `{}` is not enabled in this conversation", skill.name),
            format!("The user can enable it by writing @{}.", skill.name),
        ))
    }
}
