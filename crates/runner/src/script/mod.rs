//! One script of one skill, as a workload and as the command that starts it.

mod imports;
mod user;
mod workload;

use std::ffi::OsString;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use skillpen_policy::Grant;
use skillpen_sandbox::{Command, Screen, WORKSPACE};
use skillpen_skill::Needs;

pub use self::user::add_user_settings;
pub use self::workload::expected_links;
pub(crate) use self::workload::{words, workload};
use crate::launch::{LaunchPlan, RunningSandbox};
use crate::skill::ResolvedSkill;

pub type Fingerprint = [u8; 32];

pub struct ScriptPlan {
    pub skill: ResolvedSkill,
    pub launch: LaunchPlan,
    pub(crate) needs: Arc<Needs>,
    /// The interpreter's options and the script.
    pub(crate) words: Vec<String>,
    /// What to know before the script starts.
    pub(crate) notices: Vec<String>,
}

/// What a script's standard streams and new files are like.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stdio {
    /// Sends stderr to stdout, in order, as a terminal would show them.
    pub merge_output: bool,
    pub screen: Option<Screen>,
    /// A person types the input.
    pub has_keyboard: bool,
    /// Those that describe the terminal.
    pub variables: Vec<(String, String)>,
    pub umask: Option<u32>,
}

impl ScriptPlan {
    /// Scripts with the same fingerprint are trusted alike: one revision, one grant, one set of
    /// secrets.
    pub fn trust(&self) -> Fingerprint {
        let Self { skill, launch, .. } = self;
        let grant = Grant { timeout_seconds: None, ..skill.grant.clone() };
        let secrets: Vec<_> = launch.grant.secrets.iter().map(|secret| secret.terms()).collect();
        let (digest, driver) = (skill.contents.digest(), launch.backend.driver.name());
        let terms = json!([skill.owner(), digest, grant, skill.secrets_of, secrets, driver]);
        Sha256::digest(terms.to_string()).into()
    }

    pub(crate) fn command(
        &self,
        sandbox: &RunningSandbox,
        args: Vec<OsString>,
        stdio: Stdio,
    ) -> Command {
        let Stdio { merge_output, screen, has_keyboard, variables: of_terminal, umask } = stdio;
        let mut variables = sandbox.variables(&self.launch);
        variables
            .extend(of_terminal.into_iter().filter(|it| !self.skill.grant.env.contains_key(&it.0)));
        Command {
            program: self.launch.interpreter.clone(),
            args: self.words.iter().map(OsString::from).chain(args).collect(),
            env: variables.into_iter().collect(),
            folder: WORKSPACE.into(),
            merge_output,
            screen,
            has_keyboard,
            umask,
        }
    }
}
