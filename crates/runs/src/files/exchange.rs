//! Moves the user's files and a skill's state into one sandbox and back, once or many times.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use skillpen_policy::{Error, Principal, listed, quoted};
use skillpen_project::{About, Change, Draft, History, Share, Shares};
use skillpen_runner::{Ended, FileReport, ResolvedSkill, Returned, TRANSFER_TIMEOUT};
use skillpen_sandbox::{Ending, HOME, Item, Placement, Sandbox, SandboxSpec, WORKSPACE};
use skillpen_store::Blobs;

use super::report::{Reporter, dropped_notice, held_notices, relative};
use super::skill_folder::SkillFolder;
use super::state::StateFolder;
use super::{Projects, place_for, real_path, refusal};

/// Each costs a look at every folder on its way.
const MOST_LINKS_CHECKED: usize = 200;

pub(crate) struct Exchange {
    pub shares: Shares,
    /// Where the user stands. Paths are shown from there.
    pub current_folder: PathBuf,
    /// The host's folder that the script starts in.
    pub start: PathBuf,
    /// That is the skill's own folder, outside the project.
    pub starts_in_skill: bool,
    /// The one that `/workspace` leads to.
    pub workspace: PathBuf,
    /// Whether held changes are taken out of the sandbox before its next run.
    pub reverts: bool,
    /// A script changed the skill's own code, so the sandbox must not run the skill again.
    pub is_tainted: bool,
    history: History,
    most_bytes: u64,
    state: Option<StateFolder>,
    skill: Option<SkillFolder>,
    /// From a copy of the skill, so nobody can tell whether they were opened.
    withheld_from_skill: Vec<PathBuf>,
    notices: Vec<String>,
}

impl Exchange {
    pub fn new(projects: &Projects, shares: Shares, current_folder: PathBuf) -> Self {
        Self {
            start: shares.selection.root.clone(),
            workspace: shares.selection.root.clone(),
            shares,
            current_folder,
            starts_in_skill: false,
            reverts: false,
            is_tainted: false,
            history: projects.history(),
            most_bytes: projects.policy.limits().sandbox.scratch_bytes,
            state: None,
            skill: None,
            withheld_from_skill: Vec::new(),
            notices: Vec::new(),
        }
    }

    /// For a linked worktree or a submodule. Git finds its folder only at the real path.
    pub fn share_git_folder(&mut self, placement: Placement) {
        let Some(folder) = self.shares.git_folder() else { return };
        if place_for(&folder, placement, "") == folder
            && self.shares.list[0].inside == self.shares.selection.root
        {
            self.shares.list.push(Share::whole(folder.clone(), folder));
        } else {
            let folder = folder.display();
            self.notices
                .push(format!("Git will not work here, since this driver cannot show {folder}."));
        }
    }

    /// Keeps what the skill writes beside its scripts. Outside a session, the skill is moved to
    /// its real path.
    pub fn keep_state(
        &mut self,
        projects: &Projects,
        who: &Principal,
        skill: &mut ResolvedSkill,
        placement: Placement,
        session: Option<&str>,
    ) {
        let selection = &self.shares.selection;
        let project = selection.is_project.then_some(&*selection.root);
        let state =
            StateFolder::new(projects, who, skill, project, session.filter(|_| project.is_none()));
        let may_move = session.is_none();
        self.skill = SkillFolder::place(skill, &mut self.shares, &self.start, placement, may_move);
        self.state = Some(state);
    }

    /// Many skills have an agent change to their folder, and then read their own files from there.
    pub fn start_in_skill_if_there(&mut self) {
        let here = real_path(&self.current_folder);
        if self.skill.as_ref().is_some_and(|it| !it.is_in_project && here.starts_with(&it.inside)) {
            (self.start, self.starts_in_skill) = (here, true);
        }
    }

    pub fn note_withheld_from_skill(&mut self, skill: &ResolvedSkill) {
        let is_copied = self.skill.as_ref().is_none_or(|skill| !skill.is_in_project);
        self.withheld_from_skill.extend(skill.withheld.values().filter(|_| is_copied).cloned());
    }

    pub fn keep_home(&mut self) {
        self.shares
            .list
            .extend(self.state.iter().map(|state| Share::own(state.home(), HOME.into())));
    }

    /// It can be called again on a fresh spec, if that one could not be started.
    pub fn add_to_spec(&mut self, spec: &mut SandboxSpec, may_view: bool) -> Result<(), Error> {
        if let Some(skill) = &mut self.skill {
            skill.add_to_spec(spec, &mut self.shares);
        }
        self.lend_state();
        let target = self.inside(&self.workspace);
        let is_taken = self.shares.list.iter().any(|share| share.inside.starts_with(WORKSPACE));
        if let Some(target) = target.filter(|_| !is_taken) {
            spec.items.push((WORKSPACE.into(), Item::Link { target }));
        }
        self.shares
            .add_to_spec(spec, may_view)
            .map_err(|error| refusal(error, &self.shares.selection))
    }

    fn lend_state(&mut self) {
        if let Some((skill, state)) = self.skill.as_ref().zip(self.state.as_ref()) {
            skill.lend_state(state, &mut self.shares);
        }
    }

    pub fn start_inside(&self) -> Option<String> {
        self.inside(&self.start)
    }

    fn inside(&self, folder: &Path) -> Option<String> {
        Some(self.shares.path_inside(folder)?.to_string_lossy().into_owned())
    }

    pub async fn push(&mut self, sandbox: &dyn Sandbox) -> Result<(), Error> {
        self.shares.push(sandbox).await.map_err(|error| refusal(error, &self.shares.selection))
    }

    /// Brings what has changed on the host into a sandbox that has been pushed to before.
    pub async fn follow(&mut self, sandbox: &dyn Sandbox) -> Result<(), Error> {
        self.lend_state();
        self.shares.scan().map_err(|error| refusal(error, &self.shares.selection))?;
        self.push(sandbox).await
    }

    pub async fn pull(&mut self, sandbox: &dyn Sandbox, id: &str) -> Draft {
        let mut draft = self.history.draft(id, self.most_bytes);
        if tokio::time::timeout(TRANSFER_TIMEOUT, self.shares.pull(sandbox, &mut draft))
            .await
            .is_err()
        {
            draft.gaps.push("the sandbox was too slow".into());
        }
        draft
    }

    /// `hold` is a reason to hold everything, as the words after "because".
    pub fn write_back(
        &mut self,
        mut draft: Draft,
        ended: &Ended<'_>,
        hold: Option<&str>,
    ) -> Returned {
        let mut returned = Returned::default();
        let is_cut = !matches!(ended.ending, Ending::Exited(_));
        let hold = is_cut.then_some("the run was ended before it had finished").or(hold);
        self.save_state(&mut draft, ended.id, is_cut, &mut returned);
        self.note_withheld(&draft, &mut returned);
        if !draft.special.is_empty() {
            let paths = listed(draft.special.iter().map(|path| self.shown(path)));
            returned
                .notices
                .push(format!("{paths} did not come back, since pipes and sockets do not."));
        }
        if !draft.gaps.is_empty() {
            returned.lose(format!(
                "The script's files did not all come back: {}.",
                listed(&draft.gaps)
            ));
        }
        let selection = &self.shares.selection;
        let root =
            Some(selection.base()).filter(|base| !selection.is_project && base.parent().is_some());
        let root = root.unwrap_or(selection.root.clone());
        let about =
            About::new(ended.id.into(), ended.command.into(), root, self.current_folder.clone());
        match self.history.write_back(draft, &self.shares, about, hold) {
            Ok(written) => {
                self.shares.settle(&written.changes, self.reverts);
                self.report(ended.id, &written.changes, &mut returned);
                returned.notices.extend(dropped_notice(&written.dropped));
                if !written.unlinked.is_empty() {
                    let paths = listed(written.unlinked.iter().map(|path| self.shown(path)));
                    returned.notices.push(format!(
                        "{paths} had a hard link. It was replaced, so its other names keep the old content."
                    ));
                }
            }
            Err(error) => returned.lose(format!(
                "The script's changes could not be saved in skillpen's data folder: {error}. Your files are as they were, unless the next command says that it completed this run."
            )),
        }
        returned
    }

    fn report(&self, id: &str, changes: &[Change], returned: &mut Returned) {
        let reporter = Reporter { root: &self.shares.selection.root, here: &self.current_folder };
        returned.files = reporter.files(changes);
        returned.lost_files |= changes.iter().any(Change::has_failed);
        returned.notices.extend(held_notices(id, &returned.files));
    }

    fn save_state(&mut self, draft: &mut Draft, id: &str, is_cut: bool, returned: &mut Returned) {
        let Some(state) = &self.state else { return };
        let home = state.home();
        let kept = draft.divert(|path, after| match &self.skill {
            _ if path.starts_with(&home) => Some(path.to_owned()),
            Some(skill) => skill.place_in_state(path, after, state, &self.shares.selection),
            None => None,
        });
        if let Some(skill) = &self.skill {
            let dropped = draft.divert(|path, _| {
                skill.drops(path, &self.shares.selection).then(|| path.to_owned())
            });
            self.is_tainted |= dropped.touches_files();
            let paths: Vec<_> = dropped.files().filter_map(|path| skill.name_of(path)).collect();
            returned.notices.extend((!paths.is_empty()).then(|| {
                format!(
                    "The changes to {} were not kept, since a run never alters a skill's code.",
                    listed(paths)
                )
            }));
        }
        if !kept.touches_files() {
            return;
        }
        let made =
            kept.files().filter(|it| self.starts_in_skill && it.starts_with(state.new_files()));
        let made = listed(made.map(|path| path.display()));
        if !made.is_empty() && !is_cut {
            returned.notices.push(format!(
                "The script started in the skill's folder, which a run never alters. What it wrote there is at {made}"
            ));
        }
        if is_cut {
            self.is_tainted = true;
            returned
                .notices
                .push("The skill's state is as it was, since the run did not finish.".into());
        } else if let Err(error) =
            state.create().and_then(|()| kept.write_unrecorded(id, &mut self.shares))
        {
            returned.notices.push(format!("The skill's state was not all saved: {error}."));
        }
    }

    fn note_withheld(&self, draft: &Draft, returned: &mut Returned) {
        let of_skill = self.withheld_from_skill.iter().cloned();
        let paths: BTreeSet<_> = self.shares.withheld(draft).into_iter().chain(of_skill).collect();
        returned.withheld = paths.iter().map(|path| self.shown(path)).collect();
        let can_be_given = paths.iter().find(|path| !self.shares.selection.bounds.is_private(path));
        let fix = match can_be_given.map(|path| quoted(&self.shown(path))) {
            Some(path) if !self.reverts => {
                format!(" To let the script read {path}, add: --file {path}")
            }
            _ => String::new(),
        };
        returned.notices.extend((!paths.is_empty()).then(|| {
            format!(
                "Secrets in {} were withheld, so the script saw a placeholder.{fix}",
                listed(&returned.withheld)
            )
        }));
    }

    /// What the script does not see of the folders that it is shown.
    pub fn scan_notices(&self) -> Vec<String> {
        let shares = &self.shares;
        let leads_out = |link: &&PathBuf| {
            let target = link.canonicalize();
            target.is_ok_and(|it| shares.path_inside(&it).is_none() && !it.starts_with("/usr"))
        };
        let links = shares.links().take(MOST_LINKS_CHECKED).filter(leads_out);
        let lists = [
            (
                shares.left_out().collect::<Vec<_>>(),
                "The copy leaves out the dependency and build folders",
                "Yours stay as they are.",
            ),
            (
                shares.unreadable().collect(),
                "The script does not see",
                "You have no right to read that.",
            ),
            (shares.private().collect(), "The script does not see", "That is skillpen's own data."),
            (
                links.collect(),
                "The script cannot follow",
                "A link that leads out of the project needs --file.",
            ),
        ];
        let notices = lists.into_iter().filter(|(paths, ..)| !paths.is_empty()).map(
            |(paths, before, after)| {
                format!("{before} {}. {after}", listed(paths.iter().map(|path| self.shown(path))))
            },
        );
        self.notices.iter().cloned().chain(notices).collect()
    }

    /// Where the files that a script says it wrote are on the host, if they became its state.
    pub fn notices_of_state(&self, output: &str) -> Vec<String> {
        let Some(state) = &self.state else { return Vec::new() };
        let beside = self.skill.as_ref().map(|skill| (skill.inside.as_str(), state.new_files()));
        let places = [(HOME, state.home())].into_iter().chain(beside);
        let kept = places.flat_map(|(inside, folder)| {
            super::temporary::paths_in(output, inside).into_iter().filter_map(move |printed| {
                let path = real_path(&folder.join(printed.strip_prefix(inside).ok()?));
                (path.starts_with(&folder) && path.exists()).then(|| {
                    format!("{} is in the skill's state, at {}", printed.display(), path.display())
                })
            })
        });
        kept.take(8).collect()
    }

    pub fn all_withheld(&self) -> impl Iterator<Item = &PathBuf> {
        self.shares.all_withheld().chain(&self.withheld_from_skill)
    }

    /// Stores what a run wrote, so that its result can give each file as it was then.
    pub fn keep_results(&self, id: &str, files: &mut [FileReport], blobs: &Blobs) {
        for file in files {
            let kept = |sha256: &String| -> Option<()> {
                let (mut content, mut blob) =
                    (self.history.open_content(id, sha256).ok()?, blobs.writer().ok()?);
                std::io::copy(&mut content, &mut blob).and_then(|_| blob.flush()).ok()?;
                blob.finish().ok().map(drop)
            };
            file.sha256.take_if(|sha256| kept(sha256).is_none());
        }
    }

    pub fn shown(&self, path: &Path) -> String {
        relative(path, &self.current_folder)
    }
}
