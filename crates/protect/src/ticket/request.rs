//! From a ticket and a command's words to the run that stands for them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use skillpen_policy::{Error, Grant, Hint, Principal, Via, quoted};
use skillpen_runner::{Consent, ResolvedSkill, Stdio};
use skillpen_runs::{HostFiles, RunRequest, SkillChoice, WorkspaceChoice, real_path};
use skillpen_service::Service;
use skillpen_skill::Runtime;

use super::Ticket;
use crate::command::{Analysis, Invocation, OwnScript, Part, has_code_name, runtime_of};
use crate::{Host, Skills};

/// The agent has a timeout of its own, which its user knows and can change.
const LEAST_TIMEOUT: Duration = Duration::from_hours(1);
/// Their values are paths of the host.
const HOST_VARIABLES: [&str; 6] = ["PATH", "HOME", "TMPDIR", "PWD", "VIRTUAL_ENV", "NODE_PATH"];
/// A variable that starts so can make a script load other code.
const LOADING_VARIABLES: [&str; 12] = [
    "PYTHON",
    "NODE_",
    "BUN_",
    "DENO_",
    "RUBY",
    "PERL",
    "LD_",
    "GIT_",
    "BASH",
    "ENV",
    "SHELLOPTS",
    "PS4",
];
const PLAIN_VARIABLES: [&str; 6] = [
    "PYTHONUNBUFFERED",
    "PYTHONIOENCODING",
    "PYTHONUTF8",
    "PYTHONDONTWRITEBYTECODE",
    "NODE_ENV",
    "NODE_NO_WARNINGS",
];

/// A command as it is about to run.
struct Command {
    invocation: Invocation,
    words: Vec<OsString>,
    variables: BTreeMap<String, String>,
    folder: PathBuf,
    merges_output: bool,
}

impl Ticket {
    /// `words` are what the agent's shell has made of the command, and `folder` is where it stands.
    pub fn request(
        &self,
        service: &Service,
        host: &Host,
        folder: &Path,
        words: &[OsString],
    ) -> Result<RunRequest, Error> {
        let (skills, refused) = (Skills::new(host, &self.project), self.refused.as_ref());
        let folder = refused.map_or(folder, |(folder, _)| folder);
        let command = match &self.line {
            Some(line) => self.whole_line(line, folder, &skills),
            None => {
                let words =
                    refused.map_or(words.to_vec(), |it| it.1.iter().map(Into::into).collect());
                let set =
                    self.variables.iter().filter_map(|name| host.variables.get_key_value(name));
                let variables = set.map(|(name, value)| (name.clone(), value.clone())).collect();
                let invocation = Invocation::of(&texts(&words), &variables, folder, &skills);
                let invocation = invocation.unwrap_or(Invocation::in_skill(self.skill.clone()));
                Command {
                    invocation,
                    words,
                    variables,
                    folder: folder.into(),
                    merges_output: false,
                }
            }
        };
        self.request_for(service, &skills, command)
    }

    /// The run that a part will come to, as far as the hook can tell.
    pub(crate) fn foreseen(
        &self,
        service: &Service,
        skills: &Skills<'_>,
        part: &Part,
        folder: &Path,
    ) -> Result<RunRequest, Error> {
        let command = match &self.line {
            Some(line) => self.whole_line(line, folder, skills),
            None => Command::of(part),
        };
        self.request_for(service, skills, command)
    }

    /// Where a refusal has no command that approves its plan, this gives it one.
    pub fn add_approval(&self, error: &mut Error, data: &Path, folder: &Path, words: &[OsString]) {
        if !error.plan.is_empty() && !matches!(error.hint, Hint::Approve { .. }) {
            let refused = Some((folder.to_owned(), texts(words)));
            if let Ok(name) = (Self { refused, ..self.clone() }).issue(data) {
                error.hint = Hint::Approve { arguments: format!("--ticket {name} --yes") };
            }
        }
    }

    fn whole_line(&self, line: &str, folder: &Path, skills: &Skills<'_>) -> Command {
        let found = Analysis::of(line, folder, skills);
        match &found.parts[..] {
            [part] if !found.is_compound && part.is_known && part.folder.is_dir() => {
                Command { merges_output: found.merges_output, ..Command::of(part) }
            }
            parts => {
                let line = found.rewrite(line, &vec![String::new(); parts.len()]);
                let file = parts.iter().find_map(|part| part.invocation.file.clone());
                Command {
                    invocation: Invocation { file, ..Invocation::in_skill(self.skill.clone()) },
                    // Its end keeps a line of one word from being taken for a program.
                    words: vec![format!("{line}\n").into()],
                    variables: BTreeMap::new(),
                    folder: folder.into(),
                    merges_output: false,
                }
            }
        }
    }

    fn request_for(
        &self,
        service: &Service,
        skills: &Skills<'_>,
        mut command: Command,
    ) -> Result<RunRequest, Error> {
        let mut skill = match &command.invocation.skill {
            Some(found) => service.catalogue.open_in_place(&found.folder, Via::Hook)?,
            None => service.catalogue.plain_shell(&Principal::local(Via::Hook)),
        };
        command.variables.retain(|name, _| !HOST_VARIABLES.contains(&name.as_str()));
        let own = command.invocation.script.as_ref();
        if (own.is_none() || command.loads_other_code(skills)) && !skill.grants_any_code {
            withhold_grant(&mut skill);
        }
        let least = LEAST_TIMEOUT.max(service.policy.limits().timeout);
        skill.grant.timeout_seconds.get_or_insert(least.as_secs_f64());
        let project =
            service.runs.projects.work_tree(&self.project).unwrap_or(self.project.clone());
        let (script, args) = match own.filter(|script| is_run_alike(&skill, script)) {
            Some(script) => (Some(script.path.clone()), command.words[script.arguments..].to_vec()),
            None => (None, command.without_launcher()),
        };
        skill.links = command.links(&skills.host.home, &project, script.is_none());
        let is_given = |file: &PathBuf| {
            let is_secret = service.policy.secret_files().withholds("/".as_ref(), file);
            file.is_file() && has_code_name(file) && !file.starts_with(&project) && !is_secret
        };
        let paths =
            command.invocation.file.iter().map(|it| real_path(it)).filter(is_given).collect();
        let Command { invocation, variables, folder, merges_output, .. } = command;
        let variables = variables.into_iter().collect();
        Ok(RunRequest {
            skill: SkillChoice::Resolved(skill.into()),
            script,
            args,
            grant: Grant { packages: invocation.packages, ..Grant::default() },
            consent: self.approved.clone().map_or(Consent::Ask, Consent::To),
            files: HostFiles {
                current_folder: folder,
                workspace: WorkspaceChoice::Agent(project),
                paths,
                limits: self.limits.clone(),
                ..HostFiles::default()
            },
            session: None,
            background: false,
            driver: None,
            stdio: Stdio { merge_output: merges_output, variables, ..Stdio::default() },
        })
    }
}

impl Command {
    fn of(part: &Part) -> Self {
        Self {
            invocation: part.invocation.clone(),
            words: part.words.iter().map(Into::into).collect(),
            variables: part.variables.clone(),
            folder: part.folder.clone(),
            merges_output: false,
        }
    }

    fn loads_other_code(&self, skills: &Skills<'_>) -> bool {
        let is_own = |entry: &str| {
            let found = skills.at(&self.folder.join(skills.host.expand(entry)));
            found.map(|it| it.0.folder) == self.invocation.skill.clone().map(|it| it.folder)
        };
        self.variables.iter().any(|(name, value)| match name.as_str() {
            "PYTHONPATH" => !value.trim_end_matches(':').split(':').all(is_own),
            name if PLAIN_VARIABLES.contains(&name) => false,
            name => LOADING_VARIABLES.iter().any(|start| name.starts_with(start)),
        })
    }

    /// A command may name the skill through a link, or from a home folder that is another in the
    /// sandbox. Its own code may name the project so too.
    fn links(
        &self,
        home: &Path,
        project: &Path,
        has_own_code: bool,
    ) -> Vec<(String, Option<String>)> {
        let from_home = |path: &Path| {
            let below = path.strip_prefix(real_path(home)).or(path.strip_prefix(home)).ok()?;
            Some(Path::new(skillpen_sandbox::HOME).join(below))
                .filter(|it| it != path && below != "")
        };
        let spellings =
            self.invocation.skill.iter().flat_map(|skill| [&skill.typed, &skill.folder]);
        // The project has its own links.
        let spellings = spellings.filter(|path| !path.starts_with(project) || project == home);
        let of_skill = spellings.flat_map(|path| from_home(path).into_iter().chain([path.clone()]));
        let of_project =
            from_home(project).filter(|_| has_own_code).map(|link| (link, Some(project)));
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let all = of_skill.map(|link| (link, None)).chain(of_project);
        all.map(|(link, target)| (text(&link), target.map(text))).collect()
    }

    /// A sandbox has an interpreter of its own, with the packages that a launcher would fetch.
    fn without_launcher(&self) -> Vec<OsString> {
        let mut words = self.words[self.invocation.program..].to_vec();
        let Some(program) = words.first_mut().filter(|it| !it.as_encoded_bytes().ends_with(b"\n"))
        else {
            return words;
        };
        let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
        match runtime_of(&name) {
            _ if self.invocation.is_python_implied => *program = "python3".into(),
            Some(Runtime::Python) => *program = "python3".into(),
            Some(_) => *program = name.split('@').next().unwrap_or_default().into(),
            None => {}
        }
        words
    }
}

/// Whether `run` would start the script as the command does. It then installs only that script's needs.
fn is_run_alike(skill: &ResolvedSkill, own: &OwnScript) -> bool {
    skill.package().script(&own.path).is_some_and(|script| {
        own.runtime.as_ref().is_none_or(|typed| {
            *typed == script.runtime
                || typed.is_shell() && script.runtime.is_shell()
                || (typed, &script.runtime) == (&Runtime::Node, &Runtime::Bun)
        })
    })
}

/// Code that the model wrote keeps the skill's packages and limits.
fn withhold_grant(skill: &mut ResolvedSkill) {
    let grant = &mut skill.grant;
    let had_any = grant.has_network() || !grant.env.is_empty();
    (grant.network, grant.env) = Default::default();
    if let Some(folder) = skill.folder_on_host().filter(|_| had_any) {
        skill.notices.push(format!(
            "This is not just a script of the skill, so it gets neither the skill's network nor its variables. \
             Run the script as a command of its own, or ask the user to run: skillpen grant {} --any-code",
            quoted(&folder.to_string_lossy())
        ));
    }
    skill.runs_other_code = true;
}

fn texts(words: &[OsString]) -> Vec<String> {
    words.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}
