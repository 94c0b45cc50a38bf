//! Turns what a caller names or sends into trees on the disk, and follows the lists among them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use skillpen_policy::{Error, ErrorKind, Principal, Via, owner_for};
use skillpen_runner::Caller;
use skillpen_skill::Source;
use url::Url;

use crate::lists::{self, Entry, EntryKind, Location, MARKETPLACE, Target, differs_from_lock};
use crate::parts::{Part, Parts, Take, find_skill};
use crate::paths::{contains, overlap};
use crate::provenance::{ListedAs, NamedSource, Provenance};
use crate::remote::{Address, Content, Fetched, Fetcher, Kind, NamedBy, blocking};
use crate::{Catalogue, HostSource, LocalSource, RefusedSkill, RemoteSource, SentFile, Upload};

/// A source that has been opened or fetched, but whose entries have not.
struct Opened<'a> {
    fetcher: Fetcher<'a>,
    named: NamedSource,
    content: Content,
    url: Option<Url>,
}

/// What a source offers.
#[derive(Default)]
struct Offer {
    /// Absent if a list was named, and not the tree around it.
    tree: Option<LocalSource>,
    entries: Vec<Entry>,
    refused: Vec<RefusedSkill>,
}

impl Catalogue {
    pub(crate) async fn receive(
        &self,
        who: &Principal,
        upload: Upload,
        caller: &dyn Caller,
    ) -> Result<Parts, Error> {
        let (opened, skill) = match upload {
            Upload::Host(HostSource { path, skill, network }) => {
                let (path, folder) =
                    split_list(std::path::absolute(path).map_err(Error::internal)?);
                (self.open_host(who, NamedSource::Host { path, folder, network }, caller)?, skill)
            }
            Upload::Remote(source) => {
                Box::pin(self.open_remote(who, source.address()?, source, caller)).await?
            }
            sent => return Ok(Part::new(sent.into_tree()?, Take::All, None).into()),
        };
        Box::pin(opened.take(skill)).await
    }

    /// Reads one stored skill from where it came.
    pub(crate) async fn receive_again(
        &self,
        who: &Principal,
        Provenance { source, entry }: Provenance,
        name: &str,
        caller: &dyn Caller,
    ) -> Result<Parts, Error> {
        let mut opened = match source.clone() {
            NamedSource::Host { .. } => self.open_host(who, source, caller)?,
            NamedSource::Git { git: remote, named_by, .. }
            | NamedSource::Download { download: remote, named_by } => {
                let is_git = matches!(source, NamedSource::Git { .. });
                let kinds: &[Kind] = if is_git { &[Kind::Repository] } else { &[Kind::File] };
                let address = Address { kinds, ..remote.address()? };
                let (mut opened, _) =
                    Box::pin(self.open_remote(who, address, remote, caller)).await?;
                if let NamedSource::Git { named_by: by, .. }
                | NamedSource::Download { named_by: by, .. } = &mut opened.named
                {
                    *by = named_by;
                }
                opened
            }
        };
        let gone = |what: &str| {
            let message = format!("{} no longer has {what}", opened.named);
            Error::not_found(message, "Add the skill from where it is now, or remove it.")
        };
        if let Some(listed) = entry {
            let missing = gone(&format!("the entry `{}`", listed.name));
            let Offer { entries, refused, .. } = opened.offer().await?;
            let entry = entries.iter().find(|entry| entry.name == listed.name);
            let entry =
                entry.ok_or_else(|| refused.first().map_or(missing, RefusedSkill::error))?;
            let mut part = Box::pin(opened.follow(entry)).await?;
            if !matches!(part.take, Take::One) {
                part.tree = opened.narrow(part.tree, listed.folder, name).await?;
            }
            return Ok(Part { take: Take::One, ..part }.into());
        }
        let Content::Tree(mut tree) = opened.content.clone() else { return Err(gone("a skill")) };
        if matches!(opened.named, NamedSource::Download { .. }) {
            // An archive's top folder is often named after its version.
            let folder = std::mem::take(&mut tree.below);
            tree = opened.narrow(tree, folder, name).await?;
        }
        Ok(opened.part(tree, Take::One, None).into())
    }

    fn open_host<'a>(
        &'a self,
        who: &'a Principal,
        named: NamedSource,
        caller: &'a dyn Caller,
    ) -> Result<Opened<'a>, Error> {
        let (NamedSource::Host { path, folder, network }, Via::Cli) = (&named, who.via) else {
            return Err(Error::denied(
                "the source is a path on the server",
                "Update it with the command line there, or upload it.",
            ));
        };
        let tree = LocalSource { below: folder.clone(), ..LocalSource::own(path.clone()) };
        let fetcher = Fetcher::new(self, who, caller, None, network.as_ref())?;
        Ok(Opened { fetcher, named, content: Content::Tree(tree), url: None })
    }

    /// Also returns the name of the skill that is asked for.
    async fn open_remote<'a>(
        &'a self,
        who: &'a Principal,
        address: Address,
        source: RemoteSource,
        caller: &'a dyn Caller,
    ) -> Result<(Opened<'a>, Option<String>), Error> {
        let mut fetcher =
            Fetcher::new(self, who, caller, Some(&address.url), source.network.as_ref())?
                .signed_in(source.secret.clone(), address.user.clone());
        let Fetched { mut content, url, selection, commit } =
            fetcher.fetch(&address, NamedBy::Caller).await?;
        // A marketplace's file stands for the folder whose plugins it lists.
        let folder = selection.folder.trim_end_matches(MARKETPLACE).trim_end_matches('/');
        if let Content::Tree(tree) = &mut content {
            folder.clone_into(&mut tree.below);
        }
        let plain = RemoteSource {
            url: url.to_string(),
            reference: selection.reference,
            path: (!folder.is_empty()).then(|| folder.to_owned()),
            user: address.user,
            skill: None,
            ..source
        };
        let named_by = owner_for(who).to_owned();
        let named = match commit {
            Some(commit) => NamedSource::Git { git: plain, commit, named_by },
            None => NamedSource::Download { download: plain, named_by },
        };
        Ok((Opened { fetcher, named, content, url: Some(url) }, selection.skill))
    }
}

impl Opened<'_> {
    async fn take(mut self, skill: Option<String>) -> Result<Parts, Error> {
        let Offer { tree, mut entries, refused } = self.offer().await?;
        if let Some(name) = skill {
            return self.take_named(tree, entries, &name).await.map(Parts::from);
        }
        let mut taken = Parts { parts: Vec::new(), refused };
        if let Some(tree) = tree {
            entries.retain(|entry| {
                !matches!(entry.target, Ok(Target { location: Location::Beside(_), .. }))
            });
            if entries.is_empty() || self.may_hold_skills(&tree).await {
                taken.parts.push(self.part(tree, Take::All, None));
            }
        }
        for entry in entries {
            match self.follow(&entry).await {
                Ok(part)
                    if matches!(part.take, Take::One) || self.may_hold_skills(&part.tree).await =>
                {
                    taken.parts.push(part)
                }
                // Many plugins have only commands, hooks or servers.
                Ok(_) => {
                    self.fetcher.caller.notice(&format!("The plugin {} has no skills.", entry.name))
                }
                Err(error) if error.kind == ErrorKind::Internal => return Err(error),
                Err(error) => taken.refused.push(RefusedSkill::because(entry.name, error)),
            }
        }
        Ok(taken)
    }

    /// A skill of the source's own comes before an entry of the same name.
    async fn take_named(
        &mut self,
        tree: Option<LocalSource>,
        entries: Vec<Entry>,
        name: &str,
    ) -> Result<Part, Error> {
        let mut names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
        if let Some(tree) = &tree {
            let (below, name) = (tree.below.clone(), name.to_owned());
            match self.read(tree, move |source| Ok(find_skill(source, &below, &name))).await? {
                Ok(below) => {
                    return Ok(self.part(LocalSource { below, ..tree.clone() }, Take::One, None));
                }
                Err(skills) => names.extend(skills),
            }
        }
        match entries.iter().find(|entry| entry.name == name) {
            Some(entry) => self.follow(entry).await,
            None => Err(no_such_skill(name, names, tree.as_ref())),
        }
    }

    async fn offer(&self) -> Result<Offer, Error> {
        let tree = match &self.content {
            Content::List(entries) => {
                return Ok(Offer { entries: entries.clone(), ..Offer::default() });
            }
            Content::Tree(tree) => tree.clone(),
        };
        let (policy, url) = (self.fetcher.catalogue.policy.clone(), self.url.clone());
        blocking(move || {
            // Checking the tree will say why it cannot be opened.
            let Ok(source) = tree.open(&policy) else {
                return Ok(Offer { tree: Some(tree), ..Offer::default() });
            };
            if let Some(entries) = lists::read_named(&tree, &source)? {
                return Ok(Offer { entries, ..Offer::default() });
            }
            let (entries, refused) = match lists::read_marketplace(&tree, &source, url.as_ref()) {
                Ok(entries) => (entries, Vec::new()),
                Err(error) => (Vec::new(), vec![RefusedSkill::because(MARKETPLACE.into(), error)]),
            };
            Ok(Offer { tree: Some(tree), entries, refused })
        })
        .await
    }

    async fn follow(&mut self, entry: &Entry) -> Result<Part, Error> {
        let Target { location, folder, kind } = entry.target.clone()?;
        let mut content = self.fetcher.follow(&location).await?;
        // A lock names a site, whose index says where the skill is.
        if let Content::List(entries) = &content {
            let names = || entries.iter().map(|listed| listed.name.clone()).collect();
            let listed = entries.iter().find(|listed| listed.name == entry.name);
            let listed = listed.ok_or_else(|| no_such_skill(&entry.name, names(), None))?;
            content = self.fetcher.follow(&listed.target.clone()?.location).await?;
        }
        let Content::Tree(tree) = content else {
            return Err(Error::invalid("it leads only from list to list", "Tell its publisher."));
        };
        let tree = LocalSource { below: folder.clone(), ..tree };
        let hash = match kind {
            EntryKind::Plugin { folders } => {
                return Ok(self.part(tree, Take::Within(folders), Some(entry)));
            }
            EntryKind::Skill { hash } => hash,
        };
        // A skill may have moved within its repository, but not within the caller's whole project.
        let below =
            if matches!(location, Location::Beside(_)) { folder.clone() } else { String::new() };
        let tree = self.narrow(LocalSource { below, ..tree }, folder, &entry.name).await?;
        let mut part = self.part(tree, Take::One, Some(entry));
        // `npx skills` fetches neither submodules nor LFS, so it hashed such a skill without them.
        let has_more = part.tree.filled.iter().any(|path| contains(&part.tree.below, path));
        if let Some(hash) = hash.filter(|_| !has_more) {
            let folder = part.tree.below.clone();
            let compare = move |source: &Source| {
                Ok(source
                    .skill_at(&folder)
                    .and_then(|package| differs_from_lock(&package.ok()?, &hash)))
            };
            part.findings.extend(self.read(&part.tree, compare).await?);
        }
        Ok(part)
    }

    /// To the skill in the likely folder, or else to the one of this name.
    async fn narrow(
        &self,
        tree: LocalSource,
        likely: String,
        name: &str,
    ) -> Result<LocalSource, Error> {
        let (below, wanted) = (tree.below.clone(), name.to_owned());
        let found = self.read(&tree, move |source| {
            let likely = Some(likely).filter(|folder| source.skill_at(folder).is_some());
            Ok(likely.map_or_else(|| find_skill(source, &below, &wanted), Ok))
        });
        let below = found.await?.map_err(|names| no_such_skill(name, names, Some(&tree)))?;
        Ok(LocalSource { below, ..tree })
    }

    async fn may_hold_skills(&self, tree: &LocalSource) -> bool {
        let below = tree.below.clone();
        let has_gap = tree.gaps.iter().any(|gap| overlap(&gap.path, &below));
        let look = move |source: &Source| {
            let has_skill = source.skill_folders().iter().any(|folder| contains(&below, folder));
            Ok(has_skill || source.names_in(&below).is_none())
        };
        has_gap || self.read(tree, look).await.unwrap_or(true)
    }

    async fn read<T: Send + 'static>(
        &self,
        tree: &LocalSource,
        look: impl FnOnce(&Source) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (tree, policy) = (tree.clone(), self.fetcher.catalogue.policy.clone());
        blocking(move || look(&tree.open(&policy)?)).await
    }

    fn part(&self, tree: LocalSource, take: Take, entry: Option<&Entry>) -> Part {
        let entry = entry.map(|entry| ListedAs { name: entry.name.clone(), folder: String::new() });
        Part::new(tree, take, Some(Provenance { source: self.named.clone(), entry }))
    }
}

impl Upload {
    /// Of skills that were sent, and not named.
    pub(crate) fn into_tree(self) -> Result<LocalSource, Error> {
        match self {
            Self::Zip(content) => LocalSource::zip("skill", &content),
            Self::Markdown(text) => LocalSource::files([Ok(("SKILL.md".to_owned(), text))]),
            Self::Files(files) => LocalSource::files(files.into_iter().map(SentFile::decode)),
            Self::Host(_) | Self::Remote(_) => Err(Error::invalid(
                "the package must be sent, not named",
                "Send its files or a zip.",
            )),
        }
    }
}

/// A list on this machine is read as a file of its folder, since its entries may lie beside it.
fn split_list(path: PathBuf) -> (PathBuf, String) {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut above = path.ancestors().map(PathBuf::from);
    match () {
        () if !HostSource::is_list(&path) => (path.clone(), String::new()),
        () if path.ends_with(MARKETPLACE) => (above.nth(2).unwrap_or_default(), String::new()),
        () => (above.nth(1).unwrap_or_default(), name),
    }
}

fn no_such_skill(name: &str, names: Vec<String>, tree: Option<&LocalSource>) -> Error {
    const MOST_SHOWN: usize = 30;
    let message = format!("the source has no skill or plugin called `{name}`");
    if let Some(gap) = tree.and_then(|tree| tree.gaps.iter().find(|gap| gap.is_submodule)) {
        return gap.error.clone().context(format!("{message}, unless in `{}`", gap.path));
    }
    let names = Vec::from_iter(BTreeSet::from_iter(names));
    let hint = match names.len() {
        0 => "It has none at all.".to_owned(),
        1..=MOST_SHOWN => format!("It has {}.", names.join(", ")),
        count => {
            format!("It has {}, and {} more.", names[..MOST_SHOWN].join(", "), count - MOST_SHOWN)
        }
    };
    Error::new(ErrorKind::NotFound, message, hint)
}
