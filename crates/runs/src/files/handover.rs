//! The files of one run from the command line: which folder is the project, and where each lies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use skillpen_policy::{Error, Principal, Via, listed, quoted};
use skillpen_project::{Selection, Share, enclosing_project};
use skillpen_runner::{Ended, ResolvedSkill, Returned, Workspace};
use skillpen_sandbox::{Cover, Ending, Placement, Sandbox, SandboxSpec, WORKSPACE};

use super::temporary::{self, Temporary};
use super::{Exchange, HostFiles, Projects, WorkspaceChoice, place_for, real_path, refusal};

/// Each view takes two descriptors, of which one message carries sixteen.
const MOST_WHOLE_FOLDERS: usize = 4;

pub(crate) struct Handover {
    pub exchange: Exchange,
    pub(super) placement: Placement,
    /// The project that a network keeps from the script.
    pub(super) hidden: Option<PathBuf>,
    pub(super) says_why_hidden: bool,
    /// In a session, what `--file` gives from elsewhere goes into the workspace.
    is_session: bool,
    /// What `--file` names and no argument has, with the error for one that does not exist.
    pub(super) unmentioned: BTreeMap<PathBuf, Option<Error>>,
    pub(super) temporary: Temporary,
    /// A reason to hold every change.
    pub hold: Option<&'static str>,
    wants_copy: bool,
    /// A notice, which comes after the output that it may explain.
    given_nothing: Option<String>,
    pub(super) notices: Vec<String>,
    /// For a run that fails after an argument named a file that it was not given.
    pub(super) file_hint: Option<String>,
    way_to_add_flags: Option<String>,
    /// An agent's shell has expanded the arguments, so none is taken for a path in the skill that it does not spell.
    pub(super) is_literal: bool,
}

pub(crate) struct NamedFile {
    pub host: PathBuf,
    pub inside: PathBuf,
    /// By `--file`.
    pub is_given: bool,
}

/// How a run differs from a plain one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Plain,
    Background,
    Session,
}

impl Handover {
    /// Tells the skill where its folder is.
    pub fn new(
        projects: &Projects,
        who: &Principal,
        files: &HostFiles,
        skill: &mut ResolvedSkill,
        placement: Placement,
        mode: Mode,
    ) -> Result<Self, Error> {
        let placement = if mode == Mode::Session { Placement::Fixed } else { placement };
        let (here, bounds) = (real_path(&files.current_folder), projects.bounds());
        let has_network = mode == Mode::Background || skill.grant.has_network();
        let of_agent = match &files.workspace {
            WorkspaceChoice::Agent(folder) => Some(real_path(folder)),
            _ => None,
        };
        let around = match &of_agent {
            Some(folder) => Some(folder.clone()).filter(|it| bounds.objection(it).is_none()),
            None => enclosing_project(&here, &bounds),
        };
        let project = match &files.workspace {
            WorkspaceChoice::Folder(given) => {
                Some(super::workspace_at(&projects.policy.settings, &here.join(given))?)
            }
            WorkspaceChoice::None => None,
            WorkspaceChoice::Project | WorkspaceChoice::Agent(_) => around
                .clone()
                .filter(|_| mode != Mode::Session && (!has_network || skill.grant.workspace)),
        };
        let is_kept_back = has_network && !skill.grant.workspace && mode != Mode::Session;
        let own_folder = project.clone().or(around.clone());
        let hidden = around.filter(|_| project.is_none() && is_kept_back);
        let says_why_hidden = hidden.is_some() && files.workspace != WorkspaceChoice::None;
        // A model chooses the current folder, so that must not bring other files into reach.
        let in_reach = of_agent
            .clone()
            .filter(|folder| !here.starts_with(folder) || bounds.is_in_dot_folder(&here));
        let root = project.clone().or(in_reach).unwrap_or(here.clone());
        let inside = place_for(&root, placement, WORKSPACE);
        let mut shares = projects.shares(Selection::new(root.clone(), project.is_some(), bounds));
        shares.is_live = mode == Mode::Background;
        shares.keep_to(&files.limits);
        shares.list.push(match &project {
            Some(_) => Share::whole(root.clone(), inside),
            None => Share::named(root.clone(), inside),
        });
        let mut exchange = Exchange::new(projects, shares, here.clone());
        exchange.start = if here.starts_with(&root) { here } else { root };
        // Scripts that name `/workspace` mean the folder that they start in.
        if !matches!(files.workspace, WorkspaceChoice::Folder(_)) {
            exchange.workspace = exchange.start.clone();
        }
        exchange.share_git_folder(placement);
        if mode != Mode::Session && !files.is_for_tests {
            exchange.keep_state(projects, who, skill, placement, None);
            exchange.keep_home();
        }
        if of_agent.is_some() {
            exchange.start_in_skill_if_there();
        }
        let mut handover = Self {
            exchange,
            placement,
            hidden,
            says_why_hidden: says_why_hidden || files.is_for_tests,
            is_session: mode == Mode::Session,
            unmentioned: BTreeMap::new(),
            temporary: Temporary::new(placement),
            hold: files.hold.then_some("you asked for that with --hold"),
            wants_copy: files.copy || mode == Mode::Background,
            notices: Vec::new(),
            given_nothing: None,
            file_hint: None,
            way_to_add_flags: skill.way_to_add_flags(project.as_deref()),
            is_literal: skill.via == Via::Hook,
        };
        files.paths.iter().try_for_each(|path| handover.give(path))?;
        let selection = handover.selection();
        skill.withhold_secrets(&projects.policy, own_folder.as_deref(), &selection.root);
        skill.withheld.retain(|_, host| !selection.given.contains(&real_path(host)));
        handover.exchange.note_withheld_from_skill(skill);
        if says_why_hidden {
            let cause =
                if skill.grant.has_network() { "has a network" } else { "runs in the background" };
            handover.notices.push(format!(
                "The script {cause}, so it does not see the project, but only the files and folders that you name. Do you trust it with both? {}",
                skill.workspace_remedy(&handover.exchange.shown(handover.hidden.as_deref().unwrap_or(".".as_ref())))
            ));
        }
        Ok(handover)
    }

    pub(super) fn selection(&mut self) -> &mut Selection {
        &mut self.exchange.shares.selection
    }

    /// `--file`
    fn give(&mut self, given: &Path) -> Result<(), Error> {
        let typed = self.exchange.current_folder.join(given);
        let host = real_path(&typed);
        let missing = typed.metadata().err().map(|error| {
            Error::invalid(
                format!("--file {}: {error}", given.display()),
                "Correct the path. A new file must be in a folder that exists, and be named in an argument too.",
            )
        });
        if let Some(error) = missing
            .clone()
            .filter(|_| host.is_symlink() || !host.parent().is_some_and(Path::is_dir))
        {
            return Err(error);
        }
        if self.selection().bounds.is_private(&host) {
            let path = given.display();
            self.notices
                .push(format!("{path} is not shown to the script: it is skillpen's own data."));
            return Ok(());
        }
        if !host.starts_with(&self.selection().root) {
            self.share_outside(&host, given);
            self.unmentioned.insert(host.clone(), missing);
        } else if missing.is_some() {
            self.unmentioned.insert(host.clone(), missing);
        }
        self.selection().named.insert(host.clone());
        self.selection().given.insert(host);
        Ok(())
    }

    fn share_outside(&mut self, host: &Path, given: &Path) {
        let shares = &mut self.exchange.shares.list;
        let name = given.file_name().or(host.file_name()).unwrap_or_default();
        let elsewhere = format!("/tmp/given-{}", shares.len());
        let share = if self.is_session {
            let is_free = |place: &PathBuf| shares.iter().all(|share| share.inside != *place);
            let numbered = (2..).map(|number| Path::new(WORKSPACE).join(format!("given-{number}")));
            let mut places =
                [WORKSPACE.into()].into_iter().chain(numbered).map(|it: PathBuf| it.join(name));
            Share::whole(host.to_owned(), places.find(is_free).unwrap_or_default())
        } else if host.is_dir() && shares.len() < MOST_WHOLE_FOLDERS + 1 {
            Share::whole(host.to_owned(), place_for(host, self.placement, &elsewhere))
        } else {
            let folder = host.parent().unwrap_or(host);
            let is_tmp = folder == Path::new("/tmp");
            let inside = if is_tmp {
                folder.to_owned()
            } else {
                place_for(folder, self.placement, &elsewhere)
            };
            Share::named(folder.to_owned(), inside)
        };
        if shares.iter().all(|other| other.root != share.root) {
            shares.push(share);
        }
    }

    /// A file that the script finds in the project, and that is not written to it.
    pub fn lend(&mut self, path: &str, content: bytes::Bytes) {
        let cover = Cover::File { content, mode: 0o644, modified: std::time::SystemTime::now() };
        let host = self.exchange.start.join(path);
        self.selection().named.insert(host.clone());
        self.exchange.shares.list[0].lend(host, cover);
    }

    /// Comes after the last argument, and returns the notices so far.
    pub fn finish(&mut self) -> Result<Vec<String>, Error> {
        for (host, missing) in std::mem::take(&mut self.unmentioned) {
            missing.map_or(Ok(()), Err)?;
            // The script can know of it only by its last name.
            let link = self.exchange.start.join(host.file_name().unwrap_or_default());
            let is_free = !self.selection().is_project && !self.selection().named.contains(&link)
                || link.symlink_metadata().is_err();
            if let Some(target) =
                self.exchange.shares.path_inside(&host).filter(|_| is_free && !self.is_session)
            {
                self.exchange.shares.list[0].lend(link, Cover::Link { target });
            }
        }
        let Selection { is_project, named, bounds, root, .. } = &self.exchange.shares.selection;
        if named.contains(root) && bounds.home.as_ref() == Some(root) {
            self.notices.push("Your home folder is shown without its dot files.".into());
        }
        if !is_project
            && !self.is_session
            && !self.says_why_hidden
            && !named.iter().any(|path| path.exists())
        {
            let fix = match bounds.objection(root) {
                None => "Name files or folders as arguments, or show this one with: --workspace .",
                Some(_) => "Name files or folders as arguments, or with --file.",
            };
            self.given_nothing = Some(format!(
                "The script was given no files, so it started in an empty folder. {fix}"
            ));
        }
        Ok(std::mem::take(&mut self.notices))
    }

    /// For a session: each file that is named and not secret, and notices.
    pub fn named_files(&mut self) -> Result<(Vec<NamedFile>, Vec<String>), Error> {
        let shares = &mut self.exchange.shares;
        let files = shares.files().map_err(|error| refusal(error, &shares.selection))?;
        let described = files.into_iter().filter_map(|host| {
            let is_given = shares.selection.is_given(&host);
            Some(NamedFile { inside: shares.path_inside(&host)?, host, is_given })
        });
        let files = described.collect();
        let withheld: Vec<_> =
            self.exchange.all_withheld().map(|path| self.exchange.shown(path)).collect();
        let notices = withheld.first().map(|first| {
            format!(
                "Secrets in {} were withheld from the session. To let its scripts read {first}, add: --file {first}",
                listed(&withheld),
                first = quoted(first)
            )
        });
        Ok((files, notices.into_iter().chain(self.exchange.scan_notices()).collect()))
    }
}

#[async_trait]
impl Workspace for Handover {
    fn add_to_spec(
        &mut self,
        spec: &mut SandboxSpec,
        no_view: Option<&str>,
    ) -> Result<Vec<String>, Error> {
        let can_view = self.placement == Placement::Views && !self.wants_copy;
        self.temporary.add_to_spec(spec);
        self.exchange.add_to_spec(spec, can_view && no_view.is_none())?;
        let fallback = no_view.filter(|_| self.selection().is_project).map(|reason| {
            format!("The script works on a copy of the project, since a view of it cannot be mounted: {reason}.")
        });
        Ok(fallback.into_iter().chain(self.exchange.scan_notices()).collect())
    }

    fn folder(&self) -> String {
        self.exchange.start_inside().unwrap_or(WORKSPACE.into())
    }

    async fn copy_in(&mut self, sandbox: &dyn Sandbox) -> Result<(), Error> {
        self.exchange.push(sandbox).await?;
        self.temporary.make_folders(sandbox).await;
        Ok(())
    }

    async fn copy_out(&mut self, sandbox: &dyn Sandbox, ended: &Ended<'_>) -> Returned {
        let mut draft = self.exchange.pull(sandbox, ended.id).await;
        let mut notices = temporary::collect(self, sandbox, ended, &mut draft).await;
        let of_view = self.exchange.shares.has_view().then(|| view_notice(ended)).flatten();
        let of_flags = of_view.into_iter().chain(self.given_nothing.take());
        let (count, mut returned) =
            (notices.len(), self.exchange.write_back(draft, ended, self.hold));
        notices.extend(of_flags);
        if notices.len() > count || !returned.withheld.is_empty() || self.file_hint.is_some() {
            notices.extend(self.way_to_add_flags.take());
        }
        returned.notices.append(&mut notices);
        returned.notices.extend(self.exchange.notices_of_state(ended.output));
        Returned { hint: self.file_hint.clone(), ..returned }
    }
}

/// What a view refuses, and a copy allows.
fn view_notice(ended: &Ended<'_>) -> Option<String> {
    let says = |texts: &[&str]| texts.iter().any(|text| ended.output.contains(text));
    let is_root_refused = rustix::process::geteuid().is_root()
        && *ended.ending != Ending::Exited(0)
        && says(&["Permission denied", "EACCES"]);
    if says(&["ross-device link", "EXDEV"]) {
        return Some("Nothing can be renamed between /tmp and the project, which are two file systems. If the script renamed a folder of the project, add: --copy".into());
    }
    let cause = if says(&["Value too large for defined data type", "EOVERFLOW"]) {
        "A view of the project cannot change files of another owner or group"
    } else if is_root_refused {
        "The script is not root, so it cannot change a read-only file. In a view of the project, it cannot change another owner's files either"
    } else {
        return None;
    };
    Some(format!("{cause}. To let the script work on a copy, add: --copy"))
}
