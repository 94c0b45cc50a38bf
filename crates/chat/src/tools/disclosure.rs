//! Shows a model skills in steps: a catalogue, a search, one skill's instructions, one file.

use std::collections::VecDeque;
use std::fmt::Write;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use skillpen_catalogue::{SkillInfo, SkillQuery, file_in, is_for_models, kind_of};
use skillpen_policy::{Ability, CALLER_STAYS, Error, name_for, quoted};
use skillpen_runner::{Readiness, ResolvedSkill, ScriptReport};
use skillpen_skill::format_size;
use utoipa::ToSchema;

use super::content::{as_text, image_block};
use super::{Tool, ToolResult, ToolSet, Tools};

const LINE_BYTES: usize = 400;
/// Of a file or of instructions, in one answer.
const PAGE_BYTES: usize = 64 << 10;
const LISTED_FILES: usize = 100;

#[derive(Deserialize, ToSchema)]
pub(super) struct Search {
    /// Words that describe the task, in any language
    #[serde(default)]
    #[schema(required = true)]
    pub query: String,
    /// 10 by default
    pub limit: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct Load {
    /// The skill's name
    #[serde(alias = "name")]
    skill: String,
    /// Arguments for the skill, if the user gave any
    #[serde(default)]
    #[schema(value_type = String, required = false)]
    args: Value,
    /// A revision to pin
    #[serde(default, deserialize_with = "skillpen_catalogue::deserialize_revision")]
    revision: Option<String>,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct Read {
    /// The skill's name
    #[serde(alias = "name")]
    skill: String,
    /// The file's path in the skill
    #[serde(alias = "resource")]
    path: String,
    /// The byte to go on from, in a long file
    offset: Option<usize>,
    /// A revision to pin
    #[serde(default, deserialize_with = "skillpen_catalogue::deserialize_revision")]
    revision: Option<String>,
}

/// The skills that are closed to models, and that a person has since invoked: principal and id.
#[derive(Default)]
pub(crate) struct Invoked(Mutex<VecDeque<(String, String)>>);

pub(super) fn search_tool() -> Tool {
    Tool::new::<Search>("skill_search", "Finds skills by name and description, best first.")
        .read_only()
}

pub(super) fn read_tool() -> Tool {
    let description =
        "Reads one file of a skill, such as a reference that its instructions point to.";
    Tool::new::<Read>("skill_read_resource", description).read_only()
}

pub(super) fn load_tool(catalogue: &str) -> Tool {
    let description = format!(
        "Loads a skill: instructions for a kind of task, with its files and scripts. When a task fits a skill, load it first and follow it.\n\n{catalogue}"
    );
    Tool::new::<Load>("skill_load", description.trim_end()).read_only()
}

impl Tools {
    /// One line for each skill, as far as the budget goes. Lines get shorter before any is dropped.
    pub async fn skill_list(&self) -> Result<String, Error> {
        let query = SkillQuery { limit: Some(1000), ..self.usable_skills() };
        let page = self.catalogue.list_skills(&self.who, &query).await?;
        let mut room = self.catalogue_bytes;
        let width = (room / page.total.max(1)).clamp(120, LINE_BYTES);
        let lines = page.skills.iter().map(|skill| line(skill, width));
        let lines: Vec<_> = lines
            .take_while(|line| room.checked_sub(line.len()).map(|left| room = left).is_some())
            .collect();
        let rest = match page.total - lines.len() {
            0 => String::new(),
            more => format!("{more} more are found with skill_search."),
        };
        Ok(format!("Skills:\n{}{rest}", lines.concat()).trim_end().to_owned())
    }

    /// Their names alone, as many as fit in so many bytes.
    pub async fn skill_names(&self, mut room: usize) -> Result<String, Error> {
        let query = SkillQuery { limit: Some(1000), ..self.usable_skills() };
        let page = self.catalogue.list_skills(&self.who, &query).await?;
        let names = page.skills.iter().map(|skill| skill.name.as_str());
        let names: Vec<_> = names
            .take_while(|name| room.checked_sub(name.len() + 2).map(|left| room = left).is_some())
            .collect();
        Ok(match page.total - names.len() {
            0 => names.join(", "),
            more => format!("{}, and {more} more that skill_search finds", names.join(", ")),
        })
    }

    pub(super) async fn found(
        &self,
        Search { query, limit }: Search,
    ) -> Result<Vec<SkillInfo>, Error> {
        let query = SkillQuery {
            query: Some(query),
            limit: Some(limit.unwrap_or(10).min(50)),
            ..self.usable_skills()
        };
        Ok(self.catalogue.list_skills(&self.who, &query).await?.skills)
    }

    pub(super) async fn search(&self, search: Search) -> Result<ToolResult, Error> {
        let skills = self.found(search).await?;
        let text = match &skills[..] {
            [] => "No skill matches. Try other words, or do the task without one.".to_owned(),
            _ => {
                skills.iter().map(|skill| line(skill, 1100)).collect::<String>()
                    + "Load one with skill_load."
            }
        };
        Ok(ToolResult::text(text).with(&json!({ "skills": skills })))
    }

    pub(super) async fn load(
        &self,
        Load { skill: name, args, revision }: Load,
    ) -> Result<ToolResult, Error> {
        let skill = self.open_for_model(&name, revision.as_deref()).await?;
        let args = match args {
            Value::Null => String::new(),
            Value::String(text) => text,
            Value::Array(words) => {
                let words = words
                    .iter()
                    .map(|word| word.as_str().map_or_else(|| word.to_string(), str::to_owned));
                words.map(|word| quoted(&word)).collect::<Vec<_>>().join(" ")
            }
            other => other.to_string(),
        };
        Ok(ToolResult::text(self.instructions(&name, &skill, &args).await?))
    }

    /// The skill as a person invokes it. From then on the model may use it too.
    pub async fn invoke(&self, name: &str, args: &str) -> Result<(String, String), Error> {
        const REMEMBERED: usize = 4096;
        let skill = self.catalogue.open_skill(&self.who, name, None).await?;
        if !is_for_models(skill.package()) {
            let mut invoked = self.invoked.0.lock();
            invoked.truncate(REMEMBERED);
            invoked.push_front((self.who.id.clone(), skill.id().to_owned()));
        }
        if !is_for_models(skill.package()) && self.policy.is_replica() {
            // The model's calls may come to another replica.
            self.policy.claim(self.invocation(&skill), CALLER_STAYS).await?;
        }
        let instructions = self.instructions(name, &skill, args).await?;
        Ok((skill.package().header.description.clone(), instructions))
    }

    pub(super) async fn read(
        &self,
        Read { skill, path, offset, revision }: Read,
    ) -> Result<ToolResult, Error> {
        let skill = self.open_for_model(&skill, revision.as_deref()).await?;
        let file = file_in(&skill, &path)?;
        if let Some(image) = image_block(&file.content) {
            return Ok(ToolResult { content: vec![image], ..ToolResult::default() });
        }
        let text = file.text();
        Ok(ToolResult::text(match as_text(text.as_bytes()) {
            Some(text) => page(text, offset.unwrap_or(0), &path),
            None => format!(
                "{path} is a binary file of {}. Pass its path to a script that can read it.",
                format_size(file.content.len() as u64)
            ),
        }))
    }

    pub(super) async fn open_for_model(
        &self,
        name: &str,
        revision: Option<&str>,
    ) -> Result<ResolvedSkill, Error> {
        let is_invoked = self.require_enabled(name).await?;
        let skill = self.catalogue.open_skill(&self.who, name, revision).await?;
        let was_invoked_here = || {
            let invoked = self.invoked.0.lock();
            invoked.iter().any(|(who, id)| *who == self.who.id && id == skill.id())
        };
        if is_for_models(skill.package())
            || is_invoked
            || was_invoked_here()
            || self.policy.is_leased(&self.invocation(&skill)).await?
        {
            return Ok(skill);
        }
        Err(Error::denied(
            format!("only a person may invoke `{name}`"),
            "The user can choose it among this server's prompts.",
        ))
    }

    fn invocation(&self, skill: &ResolvedSkill) -> String {
        name_for("invocation", &[&self.who.id, skill.id()])
    }

    async fn instructions(
        &self,
        name: &str,
        skill: &ResolvedSkill,
        args: &str,
    ) -> Result<String, Error> {
        let (package, folder) = (skill.package(), skill.folder());
        let takes_numbers = package.header.fields.contains_key("argument-hint");
        let body = package.expand_placeholders(&package.body(), &folder);
        let body = with_arguments(&body, args, takes_numbers);
        let mut text = format!("# Skill: {name}\n\n{}\n\n---\n", page(&body, 0, "SKILL.md"));

        let others: Vec<_> = package
            .files
            .iter()
            .filter(|(path, _)| !matches!(kind_of(package, path), "script" | "instructions"))
            .filter(|(path, _)| !skill.unreadable.contains(path.as_str()))
            .map(|(path, file)| format!("{path} ({})", format_size(file.content.len() as u64)))
            .collect();
        if !others.is_empty() {
            text.push_str("\nFiles, which skill_read_resource reads:\n");
            list(&mut text, others.into_iter());
        }
        let (scripts, has_sandbox) = self.catalogue.readiness(skill).await?;
        let can_run = self.policy.may(&self.who, Ability::Run)
            && (self.has(ToolSet::Skills) || self.has(ToolSet::CloudSkills));
        match main_script(&scripts, &body) {
            None => text.push_str("\nThis skill has no scripts."),
            Some(_) if !can_run => {
                text.push_str("\nThis skill has scripts, which you may not run here.")
            }
            Some(_) if !has_sandbox => text.push_str("\nThis skill has scripts, but no sandbox here can run them. The operator can see why with: skillpen doctor"),
            Some(main) => {
                let network = skill.grant.network.clone().unwrap_or_default();
                let example = json!({ "skill": name, "script": main.path, "args": ["--help"] });
                let files = match self.project {
                    Some(_) => "the user's project, less its secret files. What it changes there can be undone",
                    None => "the workspace, and it sees no other file of the user's: put what it needs there, as with `files`. What it writes there comes back",
                };
                let _ = writeln!(
                    text,
                    "\nWhere the instructions run a script, call skill_run_script instead, as in {example}. Skip steps that install packages. \
                     A script runs in a sandbox (network: {network}), with the skill read-only at {folder}. Its working directory is {files}.\nScripts:"
                );
                list(&mut text, scripts.iter().map(script_line));
            }
        }
        if self.has(ToolSet::Shell) && self.policy.may(&self.who, Ability::Shell) {
            let _ = write!(
                text,
                "\nTo run code of your own with this skill's modules and packages, call bash with \"skill\": {}.",
                json!(name)
            );
        }
        Ok(text.trim_end().to_owned())
    }
}

/// The one that the instructions name first. Others may be only modules that it imports.
fn main_script<'a>(scripts: &'a [ScriptReport], body: &str) -> Option<&'a ScriptReport> {
    scripts.iter().min_by_key(|script| {
        let name = script.path.rsplit('/').next().unwrap_or_default();
        [&script.path, name].map(|mention| body.find(mention).unwrap_or(usize::MAX))
    })
}

fn script_line(script: &ScriptReport) -> String {
    let missing = script.missing.join(", ");
    let obstacle = match script.readiness {
        Readiness::Ready => String::new(),
        Readiness::Installable => format!("; a person must first approve installing {missing}"),
        Readiness::Unsupported => format!("; this machine lacks {missing}"),
    };
    format!("{} ({}{obstacle})", script.path, script.runtime)
}

pub(crate) fn line(skill: &SkillInfo, width: usize) -> String {
    let description = skill.description.split_whitespace().collect::<Vec<_>>().join(" ");
    let room = width.saturating_sub(skill.name.len() + "- : …\n".len()).max(40);
    let kept = &description[..description.floor_char_boundary(room)];
    format!("- {}: {kept}{}\n", skill.name, if kept.len() < description.len() { "…" } else { "" })
}

fn list(text: &mut String, items: impl ExactSizeIterator<Item = String>) {
    let more = items.len().saturating_sub(LISTED_FILES);
    let items = items.take(LISTED_FILES).chain((more > 0).then(|| format!("and {more} more")));
    text.extend(items.map(|item| format!("- {item}\n")));
}

fn page(text: &str, offset: usize, path: &str) -> String {
    let start = text.floor_char_boundary(offset);
    let end = text.floor_char_boundary(start + PAGE_BYTES);
    let more = (end < text.len()).then(|| format!("\n[Cut at byte {end} of {}. Go on with skill_read_resource, path {path}, offset {end}.]", text.len()));
    format!("{}{}", &text[start..end], more.unwrap_or_default())
}

/// `$1` counts only in a skill that says it takes arguments; elsewhere it is a price or a shell's.
fn with_arguments(body: &str, args: &str, takes_numbers: bool) -> String {
    let words =
        shlex::split(args).unwrap_or_else(|| args.split_whitespace().map(str::to_owned).collect());
    let pattern = regex::Regex::new(r"\$ARGUMENTS(?:\[([0-9]+)\])?|\$([0-9])(?-u:\b)")
        .expect("the pattern is fixed");
    let mut is_used = false;
    let text = pattern.replace_all(body, |found: &regex::Captures<'_>| {
        let word =
            |number: regex::Match<'_>| words.get(number.as_str().parse::<usize>().ok()?).cloned();
        let value = match (found.get(1), found.get(2)) {
            (None, None) => Some(args.to_owned()),
            (Some(number), _) => Some(word(number).unwrap_or_default()),
            (_, Some(number)) => word(number).filter(|_| takes_numbers),
        };
        is_used |= value.is_some();
        value.unwrap_or_else(|| found[0].to_owned())
    });
    if is_used || args.is_empty() {
        text.into_owned()
    } else {
        format!("{text}\n\nARGUMENTS: {args}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_fill_their_places_once() {
        assert_eq!(with_arguments("Fix $ARGUMENTS for $1.", "$1 b", false), "Fix $1 b for $1.");
        assert_eq!(
            with_arguments("Move $0 to $ARGUMENTS[1] for $10", "a 'b c'", true),
            "Move a to b c for $10"
        );
        assert_eq!(with_arguments("Greet.", "it's me", false), "Greet.\n\nARGUMENTS: it's me");
    }
}
