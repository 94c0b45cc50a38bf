//! What a session's sandbox has from this machine: the skill's state, and the user's own folder
//! if that is the workspace.

use skillpen_policy::{Error, Principal};
use skillpen_project::{Selection, Share};
use skillpen_runner::ScriptPlan;
use skillpen_sandbox::{Mount, Placement, SandboxSpec, WORKSPACE};

use super::tree::Backing;
use super::{Session, Sessions};
use crate::files::{Exchange, place_for};

impl Sessions {
    /// `None` on a team's server.
    pub(super) fn local_files(
        &self,
        who: &Principal,
        session: &Session,
        plan: &ScriptPlan,
    ) -> Option<Exchange> {
        let placement = Some(plan.launch.backend.driver.placement())
            .filter(|_| !self.policy.settings.serves_others)?;
        let selection = match &session.workspace.backing {
            Backing::OnHost(folder) => folder.selection.clone(),
            _ => Selection::new(WORKSPACE.into(), false, self.projects.bounds()),
        };
        let (root, is_project) = (selection.root.clone(), selection.is_project);
        let mut exchange =
            Exchange::new(&self.projects, self.projects.shares(selection), root.clone());
        (exchange.reverts, exchange.shares.is_live) = (true, true);
        if is_project {
            exchange
                .shares
                .list
                .push(Share::whole(root.clone(), place_for(&root, placement, WORKSPACE)));
            exchange.share_git_folder(placement);
        }
        exchange.keep_state(
            &self.projects,
            who,
            &mut plan.skill.clone(),
            placement,
            Some(&session.name),
        );
        exchange.note_withheld_from_skill(&plan.skill);
        Some(exchange)
    }
}

/// A sandbox that stays cannot have a view, since the user goes on editing. It can still read the
/// folders that its copy leaves out.
pub(super) fn add_to_spec(
    exchange: &mut Exchange,
    spec: &mut SandboxSpec,
    placement: Placement,
) -> Result<(), Error> {
    exchange.add_to_spec(spec, false)?;
    if placement > Placement::Fixed {
        spec.mounts.extend(
            exchange
                .shares
                .mount_dependencies()
                .into_iter()
                .map(|(source, target)| Mount { target, ..Mount::in_place(source) }),
        );
    }
    Ok(())
}
