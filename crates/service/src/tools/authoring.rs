//! Stores a skill that a model wrote. It stays unpublished, and so has no grant.

use serde::Deserialize;
use serde_json::json;
use skillpen_skill::Source;
use skillpen_store::Scope;

use super::{Tool, ToolResult, Tools, files_field, text_field};
use crate::skills::{Destination, Landed};
use crate::{Error, ErrorKind, SentFile, SentFiles, Unattended, Upload};

#[derive(Deserialize)]
pub(super) struct Draft {
    name: Option<String>,
    slug: Option<String>,
    description: Option<String>,
    /// With or without a header.
    #[serde(alias = "instructions", alias = "body", alias = "skill_md")]
    content: Option<String>,
    files: Option<SentFiles>,
    scripts: Option<SentFiles>,
}

pub(super) fn save_tool() -> Tool {
    let properties = json!({
        "name": text_field("In lower case, with hyphens"),
        "description": text_field("What the skill does, and when to use it"),
        "content": text_field("The instructions, in Markdown"),
        "files": files_field("All of its scripts and other files, such as scripts/run.py"),
    });
    let description = "Stores a skill, or a whole new revision of one. A person must publish it before it replaces a published revision.";
    Tool::new("skill_save", description, properties, &[])
}

impl Tools {
    pub(super) async fn save(&self, draft: Draft) -> Result<ToolResult, Error> {
        let (service, who, files) = (&self.service, &self.who, draft.into_files());
        let landed = Landed::files(files.iter().cloned().map(SentFile::decode))?;
        let package = landed
            .open(service.config.limits.package)
            .and_then(|source: Source| source.skill_at("").transpose())
            .map_err(Error::of_package)?;
        let package = package.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidPackage,
                "there is no SKILL.md",
                "Send name, description and content.",
            )
        })?;
        // Others run a skill's latest revision until one is published, so such a skill is left alone.
        let shared = service
            .find_owned(who, &package.id)
            .await
            .ok()
            .filter(|(skill, _)| !skill.published.is_empty());
        let scope =
            shared.map_or_else(|| Scope::Personal(who.id.clone()), |(skill, _)| skill.scope);
        let destination = Destination {
            scope,
            publish: false,
            only_as: Some(package.id),
            rolled_back: None,
            scanned: None,
        };
        let added = service
            .store_upload(who, Upload::Files(files), destination, &Unattended)
            .await?
            .skills
            .pop();
        let added = added.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidPackage,
                "the files hold no skill",
                "Send name, description and content.",
            )
        })?;
        let mut document = json!(added);
        document["slug"] = json!(added.stored_as);
        document["next"] = json!(
            "To try it, run a script with this revision_id as the revision. Only a person can publish it."
        );
        Ok(ToolResult::json(&document))
    }
}

impl Draft {
    fn into_files(self) -> Vec<SentFile> {
        let mut files: Vec<_> = [self.files, self.scripts]
            .into_iter()
            .flatten()
            .flat_map(SentFiles::into_list)
            .collect();
        let body = self.content.unwrap_or_default();
        let content = match (self.slug.or(self.name), self.description) {
            _ if body.trim_start().starts_with("---") => body,
            // JSON's strings are YAML's too.
            (Some(name), description) => format!(
                "---\nname: {}\ndescription: {}\n---\n\n{body}\n",
                json!(name),
                json!(description.unwrap_or_default())
            ),
            (None, _) => return files,
        };
        if files.iter().all(|file| !file.path.eq_ignore_ascii_case("SKILL.md")) {
            files.push(SentFile { path: "SKILL.md".into(), content, encoding: None });
        }
        files
    }
}
