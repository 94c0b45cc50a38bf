//! What a skill keeps between runs on this machine: its HOME, and the files beside its scripts.
//! Each state belongs to one caller, one skill, and one project or session or neither.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use skillpen_policy::{Error, Principal};
use skillpen_runner::ResolvedSkill;
use skillpen_sandbox::Cover;

use super::{Projects, real_path};

const ABOUT: &str = "about.json";

pub(super) struct StateFolder {
    folder: PathBuf,
    about: About,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct About {
    pub caller: String,
    /// The skill's name.
    pub skill: String,
    /// What tells it from others of that name: `path:FOLDER` or `skill:ID`.
    pub source: String,
    pub project: Option<String>,
    pub session: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct SkillState {
    #[serde(flatten)]
    pub about: About,
    pub folder: String,
    pub files: u64,
    pub bytes: u64,
}

impl StateFolder {
    pub fn new(
        projects: &Projects,
        who: &Principal,
        skill: &ResolvedSkill,
        project: Option<&Path>,
        session: Option<&str>,
    ) -> Self {
        let key = json!([
            who.id,
            skill.tenant(),
            project.map(|it| it.as_os_str().as_encoded_bytes()),
            session
        ]);
        let about = About {
            caller: who.id.clone(),
            skill: skill.package().id.clone(),
            source: skill.tenant(),
            project: project.map(|folder| folder.to_string_lossy().into_owned()),
            session: session.map(str::to_owned),
        };
        Self {
            folder: projects
                .state_folder()
                .join(&hex::encode(Sha256::digest(key.to_string()))[..32]),
            about,
        }
    }

    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    pub fn new_files(&self) -> PathBuf {
        self.folder.join("new")
    }

    pub fn edited_files(&self) -> PathBuf {
        self.folder.join("edited")
    }

    pub fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let file = self.folder.join(ABOUT);
        if file.exists() { Ok(()) } else { fs::write(file, serde_json::to_vec(&self.about)?) }
    }
}

/// Each file, link and empty folder below one, by its relative path.
pub(super) fn covers_of(folder: &Path) -> BTreeMap<PathBuf, Cover> {
    let cover = |path: &Path, metadata: fs::Metadata| -> io::Result<_> {
        let mode = metadata.permissions().mode() & 0o777;
        Ok(match metadata.file_type() {
            kind if kind.is_symlink() => Some(Cover::Link { target: path.read_link()? }),
            kind if kind.is_file() => Some(Cover::File {
                content: fs::read(path)?.into(),
                mode,
                modified: metadata.modified()?,
            }),
            _ => path
                .read_dir()?
                .next()
                .is_none()
                .then_some(Cover::Folder { mode, is_opaque: false }),
        })
    };
    let covers = all_below(folder).into_iter().filter_map(|(path, metadata)| {
        Some((path.strip_prefix(folder).ok()?.to_owned(), cover(&path, metadata).ok()??))
    });
    covers.collect()
}

/// Links are not followed.
fn all_below(folder: &Path) -> Vec<(PathBuf, fs::Metadata)> {
    let (mut found, mut ahead) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = ahead.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            ahead.extend(metadata.is_dir().then(|| entry.path()));
            found.push((entry.path(), metadata));
        }
    }
    found
}

impl Projects {
    /// With a skill's name, folder or id, only that one's.
    pub fn skill_states(&self, who: &Principal, skill: Option<&str>) -> Vec<SkillState> {
        let folder = skill.map(|given| {
            format!("path:{}", real_path(&std::path::absolute(given).unwrap_or_default()).display())
        });
        let is_meant = |about: &About| {
            let names = [Some(&*about.skill), about.source.strip_prefix("skill:")];
            about.caller == who.id
                && (skill.is_none()
                    || names.contains(&skill)
                    || folder.as_ref() == Some(&about.source))
        };
        let folders = fs::read_dir(self.state_folder()).into_iter().flatten().flatten();
        let states = folders.map(|entry| entry.path()).filter_map(|folder| {
            let about = serde_json::from_slice(&fs::read(folder.join(ABOUT)).ok()?)
                .ok()
                .filter(is_meant)?;
            let all = all_below(&folder).into_iter();
            let sizes: Vec<_> = all
                .filter(|(path, it)| it.is_file() && *path != folder.join(ABOUT))
                .map(|it| it.1.len())
                .collect();
            let folder = folder.to_string_lossy().into_owned();
            Some(SkillState { about, folder, files: sizes.len() as u64, bytes: sizes.iter().sum() })
        });
        let mut states: Vec<_> = states.collect();
        states.sort_by(|one, other| {
            (&one.about.skill, &one.about.project).cmp(&(&other.about.skill, &other.about.project))
        });
        states
    }

    pub fn clear_state(&self, state: &SkillState) -> Result<(), Error> {
        let folder = Path::new(&state.folder);
        // A script may have left folders that cannot be written to.
        for (path, _) in all_below(folder).iter().filter(|(_, metadata)| metadata.is_dir()) {
            let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        }
        fs::remove_dir_all(folder).map_err(Error::internal)
    }

    fn state_folder(&self) -> PathBuf {
        real_path(&self.policy.settings.home).join("state")
    }
}
