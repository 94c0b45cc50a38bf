//! A copy in memory of what is known about every skill, for lists and searches. It catches up
//! with the store before each use, since other processes write there too.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use skillpen_policy::{Ability, Error, Principal, skipped_by};
use skillpen_runner::{Contents, Origin, ResolvedSkill};
use skillpen_store::Clock;
use tokio::sync::MutexGuard;
use utoipa::{IntoParams, ToSchema};

use crate::entry::{Entry, Place, SkillInfo, is_hidden_from};
use crate::search::Index;
use crate::{Catalogue, builtin};

const FOLDER_FRESH_FOR: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct SkillQuery {
    /// Words to rank by. Without them, the list is in order of name.
    pub query: Option<String>,
    /// Only those that a person can mention, with this in their name. Names that start with it come first.
    pub named: Option<String>,
    /// 100 by default, and at most 1000.
    pub limit: Option<usize>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
    /// Archived and blocked skills too, your hidden ones, and for an admin, everyone's.
    pub all: bool,
    #[serde(skip)]
    #[param(ignore)]
    pub for_models: bool,
    #[serde(skip)]
    #[param(ignore)]
    pub with_tools: bool,
    #[serde(skip)]
    #[param(ignore)]
    pub with_servers: bool,
    /// By their ids. These count as being for models.
    #[serde(skip)]
    #[param(ignore)]
    pub among: Option<HashSet<String>>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SkillPage {
    pub skills: Vec<SkillInfo>,
    pub total: usize,
    pub next_cursor: Option<String>,
}

#[derive(Default)]
pub(crate) struct Listing {
    clock: Option<Clock>,
    /// In the index's order. One that was replaced leaves a gap.
    entries: Vec<Option<Arc<Entry>>>,
    by_id: HashMap<String, usize>,
    by_name: BTreeMap<String, Vec<usize>>,
    /// Filled when someone searches.
    index: Index,
    indexed: usize,
    blocked: HashSet<String>,
    folder_is_fresh_until: Option<Instant>,
    /// Counts changes.
    version: u64,
}

impl Catalogue {
    pub async fn list_skills(
        &self,
        who: &Principal,
        query: &SkillQuery,
    ) -> Result<SkillPage, Error> {
        self.policy.require(who, Ability::Read)?;
        let skip: usize = skipped_by(query.cursor.as_deref())?;
        let mut listing = self.listing().await?;
        let places =
            listing.in_order(query.query.as_deref().filter(|words| !words.trim().is_empty()));
        let entries = places.into_iter().filter_map(|place| listing.entries[place].as_deref());
        let shown = entries.filter(|entry| {
            let is_usable = !entry.is_archived
                && entry.hidden_owner.is_none()
                && !listing.blocked.contains(&entry.revision_id);
            let usual = entry.summary.for_models || !query.for_models;
            let is_wanted = query.among.as_ref().map_or(usual, |ids| ids.contains(&entry.id))
                && (entry.summary.has_servers || !query.with_servers)
                && !(query.with_tools && entry.summary.tools.is_empty());
            is_wanted
                && (is_usable || query.all && !is_hidden_from(who, entry.hidden_owner.as_deref()))
                && (entry.rank(who).is_some() || query.all && who.is_admin())
        });
        let mut shown: Vec<_> = shown.collect();
        if let Some(part) = query.named.as_deref().map(str::to_lowercase) {
            shown.retain(|entry| entry.summary.for_people && entry.name.contains(&part));
            shown.sort_by_key(|entry| !entry.name.starts_with(&part));
        }
        let page = shown.iter().skip(skip).take(query.limit.unwrap_or(100).clamp(1, 1000));
        let skills: Vec<_> = page.map(|entry| listing.info(who, entry)).collect();
        let end = skip.saturating_add(skills.len());
        let next_cursor = (end < shown.len()).then(|| end.to_string());
        Ok(SkillPage { skills, total: shown.len(), next_cursor })
    }

    /// Reads and indexes the stored skills, which the first list or search would otherwise wait for.
    pub async fn warm_catalogue(&self) -> Result<(), Error> {
        self.listing().await?.in_order(Some(""));
        Ok(())
    }

    /// Differs whenever a list of skills may have changed.
    pub async fn catalogue_version(&self) -> Result<u64, Error> {
        Ok(self.listing().await?.version)
    }

    pub(crate) async fn info(&self, who: &Principal, entry: &Entry) -> Result<SkillInfo, Error> {
        Ok(self.listing().await?.info(who, entry))
    }

    pub(crate) async fn unstored_called(
        &self,
        reference: &str,
    ) -> Result<Option<Arc<Entry>>, Error> {
        if self.settings.skills_folder.is_none() && builtin::names().all(|name| name != reference) {
            return Ok(None);
        }
        let listing = self.unstored().await;
        let places = listing.places_named(reference).chain(listing.by_id.get(reference));
        let entries = places.filter_map(|place| listing.entries[*place].clone());
        let unstored = entries.filter(|entry| !matches!(entry.place, Place::Stored(_)));
        Ok(unstored.min_by_key(|entry| entry.place != Place::Builtin))
    }

    /// Read afresh each time, so that an author sees an edit at once.
    pub(crate) fn open_in_folder(
        &self,
        who: &Principal,
        folder: &str,
    ) -> Result<ResolvedSkill, Error> {
        let top = self.settings.skills_folder.clone().unwrap_or_default();
        let source = self.policy.open_own_source(&top)?;
        let package = source.skill_at(folder).ok_or_else(|| crate::find::not_found(folder))??;
        let (fresh, key) = (Contents::new(package), format!("folder:{folder}"));
        let known = self.cache.get(&key).filter(|known| known.digest() == fresh.digest());
        let contents = known.unwrap_or_else(|| self.cache.keep(&key, fresh));
        let mut skill = ResolvedSkill::new(contents, Origin::Path(top, folder.to_owned()), who.via);
        self.apply_terms(&mut skill)?;
        skill.unreadable = skill.secret_files(&self.policy).into_keys().collect();
        if let Some(project) = &self.policy.settings.workspace_folder {
            skill.withhold_secrets(&self.policy, Some(project), project);
        }
        Ok(skill)
    }

    async fn listing(&self) -> Result<MutexGuard<'_, Listing>, Error> {
        let (store, mut listing) = (self.policy.store().await?, self.unstored().await);
        let (now, before) = (store.clock().await?, listing.clock);
        if before != Some(now) {
            let is_whole = before.is_none_or(|before| before.deletions != now.deletions);
            let since = before.filter(|_| !is_whole).unwrap_or_default().generation;
            let changed = store.skills_changed_since(since).await?;
            listing.blocked = store.blocked_digests().await?;
            if is_whole {
                listing.rebuild(|entry| !matches!(entry.place, Place::Stored(_)));
            }
            changed.into_iter().for_each(|skill| listing.insert(Arc::new(Entry::stored(skill))));
            if listing.entries.len() > 2 * listing.by_id.len() {
                listing.rebuild(|_| true);
            }
            (listing.clock, listing.version) = (Some(now), listing.version + 1);
        }
        Ok(listing)
    }

    async fn unstored(&self) -> MutexGuard<'_, Listing> {
        let mut listing = self.listing.lock().await;
        if listing.entries.is_empty() {
            for package in builtin::names().filter_map(builtin::load) {
                listing.insert(Arc::new(Entry::unstored(&package, Place::Builtin)));
            }
        }
        if let Some(top) = &self.settings.skills_folder
            && listing.folder_is_fresh_until.is_none_or(|end| end < Instant::now())
        {
            let (began, is_first) = (Instant::now(), listing.folder_is_fresh_until.is_none());
            listing.replace_folder(self.read_folder(top, is_first));
            // A large folder is read less often, so that reading it takes a small share of the time.
            listing.folder_is_fresh_until =
                Some(Instant::now() + FOLDER_FRESH_FOR.max(began.elapsed() * 100));
        }
        listing
    }

    fn read_folder(&self, top: &std::path::Path, tell: bool) -> Vec<Entry> {
        let entry = |path: &str, package| {
            let folder = if path == "." { "" } else { path };
            Entry::unstored(&package, Place::Folder(folder.to_owned()))
        };
        let skills = self.policy.open_own_source(top).map_or_else(
            |refusal| vec![(".".into(), Err(refusal))],
            |source| source.read_all(entry).skills,
        );
        let (mut entries, mut names) = (Vec::new(), HashSet::new());
        for (path, skill) in skills {
            match skill {
                Ok(mut entry) => {
                    if !names.insert(entry.name.clone()) {
                        entry.name = crate::add::name_for_duplicate(&entry.name, &path);
                        entry.id = format!("folder.{}", entry.name);
                    }
                    entries.push(entry);
                }
                Err(refusal) if tell => tracing::warn!(
                    path,
                    reason = refusal.message,
                    fix = refusal.fix,
                    "a skill was left out"
                ),
                Err(_) => {}
            }
        }
        entries
    }
}

impl Listing {
    fn insert(&mut self, entry: Arc<Entry>) {
        let (place, namesakes) =
            (self.entries.len(), self.by_name.entry(entry.name.clone()).or_default());
        if let Some(old) = self.by_id.insert(entry.id.clone(), place) {
            self.entries[old] = None;
            namesakes.retain(|namesake| *namesake != old);
        }
        namesakes.push(place);
        self.entries.push(Some(entry));
    }

    fn rebuild(&mut self, keep: impl Fn(&Entry) -> bool) {
        let entries = std::mem::take(&mut self.entries);
        (self.by_id, self.by_name, self.index, self.indexed) = Default::default();
        for entry in entries.into_iter().flatten().filter(|entry| keep(entry)) {
            self.insert(entry);
        }
    }

    fn replace_folder(&mut self, fresh: Vec<Entry>) {
        let in_folder = |entry: &Entry| matches!(entry.place, Place::Folder(_));
        let known = self.entries.iter().flatten().filter(|entry| in_folder(entry));
        if !known
            .map(|entry| (&entry.place, &entry.revision_id))
            .eq(fresh.iter().map(|entry| (&entry.place, &entry.revision_id)))
        {
            self.rebuild(|entry| !in_folder(entry));
            fresh.into_iter().for_each(|entry| self.insert(Arc::new(entry)));
            self.version += 1;
        }
    }

    fn in_order(&mut self, words: Option<&str>) -> Vec<usize> {
        let Some(words) = words else { return self.by_name.values().flatten().copied().collect() };
        for entry in &self.entries[self.indexed..] {
            match entry {
                Some(entry) => self.index.add(
                    &format!("{} {}", entry.name, entry.summary.declared_name),
                    &entry.summary.description,
                ),
                None => self.index.add("", ""),
            }
        }
        self.indexed = self.entries.len();
        let exact = self.by_name.get(&words.trim().to_lowercase()).cloned().unwrap_or_default();
        let mut scored: Vec<_> =
            self.index.search(words).filter(|(place, _)| !exact.contains(place)).collect();
        scored.sort_unstable_by(|one, other| other.1.total_cmp(&one.1).then(one.0.cmp(&other.0)));
        exact.into_iter().chain(scored.into_iter().map(|(place, _)| place)).collect()
    }

    fn places_named(&self, name: &str) -> std::slice::Iter<'_, usize> {
        self.by_name.get(name).map(|places| places.iter()).unwrap_or_default()
    }

    fn info(&self, who: &Principal, entry: &Entry) -> SkillInfo {
        let places = self.places_named(&entry.name);
        let namesakes = places.filter_map(|place| self.entries[*place].as_ref()?.rank(who));
        let has_plain_name =
            entry.rank(who).is_some_and(|own| namesakes.min().is_none_or(|best| own <= best));
        entry.info(who, has_plain_name, self.blocked.contains(&entry.revision_id))
    }
}
