//! Fetches what lies at an address. Every connection is held to a network policy, and all that one
//! source leads to shares one budget of bytes and time.

mod address;
mod download;
mod git;
mod lfs;
mod repack;
mod repository;

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skillpen_egress::NetworkPolicy;
use skillpen_policy::{Error, ErrorKind, Grant, Principal, Variable};
use skillpen_runner::Caller;
use skillpen_skill::{PackageLimits, PackagePath, format_size};
use tempfile::TempDir;
use url::Url;

pub use self::address::RemoteSource;
pub(crate) use self::address::{Address, Kind, Selection, folder_in_source};
use self::address::{INDEX_FOLDERS, ends_with_any, fallback_name};
use self::download::{Download, Login};
use crate::lists::{self, Entry, Location};
use crate::{Catalogue, LocalSource};

const TIME_FOR_ONE: Duration = Duration::from_mins(10);
const TIME_FOR_ALL: Duration = Duration::from_mins(30);
/// What most hosts take beside a token.
const USUAL_USER: &str = "oauth2";

/// Who chose an address.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NamedBy {
    Caller,
    /// A list of submodules, an index, a marketplace or a lock. It may be a stranger's, who could
    /// name one of the caller's private repositories, so its addresses never get the secret.
    File,
}

#[derive(Clone)]
pub(crate) enum Content {
    Tree(LocalSource),
    List(Vec<Entry>),
}

#[derive(Clone)]
pub(crate) struct Fetched {
    pub content: Content,
    /// Where it was found, which for a site is its index.
    pub url: Url,
    pub selection: Selection,
    /// That of a repository.
    pub commit: Option<String>,
}

pub(crate) struct Fetcher<'a> {
    pub catalogue: &'a Catalogue,
    who: &'a Principal,
    pub caller: &'a dyn Caller,
    network: NetworkPolicy,
    secret: Option<String>,
    user: Option<String>,
    /// Made at the first fetch, since most sources on this machine need none.
    scratch: Option<Arc<TempDir>>,
    files_made: usize,
    bytes_left: u64,
    deadline: Instant,
    /// Many entries of a list often lead to one repository.
    seen: HashMap<String, Result<Fetched, Error>>,
}

impl<'a> Fetcher<'a> {
    /// An admin may name hosts of the company's own. All else that is reached must be public.
    pub fn new(
        catalogue: &'a Catalogue,
        who: &'a Principal,
        caller: &'a dyn Caller,
        named: Option<&Url>,
        more: Option<&NetworkPolicy>,
    ) -> Result<Self, Error> {
        let mut entries = vec!["public".to_owned()];
        entries.extend(named.and_then(|url| {
            Some(format!("{}:{}", url.host_str()?, url.port_or_known_default().unwrap_or(9418)))
        }));
        entries.extend(more.filter(|more| !more.is_none()).map(ToString::to_string));
        let network: NetworkPolicy = entries.join(",").parse().map_err(|error| {
            Error::caused(ErrorKind::InvalidRequest, error, "Correct the URL.")
                .context("the URL's host is unusable")
        })?;
        Ok(Self {
            network: if who.is_admin() { network } else { network.under(&NetworkPolicy::public()) },
            secret: None,
            user: None,
            scratch: None,
            files_made: 0,
            bytes_left: catalogue.policy.limits().sandbox.scratch_bytes,
            deadline: Instant::now() + TIME_FOR_ALL,
            seen: HashMap::new(),
            catalogue,
            who,
            caller,
        })
    }

    pub fn signed_in(self, secret: Option<String>, user: Option<String>) -> Self {
        Self { secret, user, ..self }
    }

    pub fn limits(&self) -> PackageLimits {
        self.catalogue.policy.limits().package
    }

    /// Tries each thing that the address may be. If it is none, the likeliest says why.
    pub async fn fetch(&mut self, address: &Address, by: NamedBy) -> Result<Fetched, Error> {
        let mut failure = None;
        for kind in address.kinds {
            let fetched = match kind {
                Kind::Repository => self.repository(address, by).await,
                Kind::File => self.file(address, &address.url, by, None).await,
                Kind::Site => self.site(address, by).await,
            };
            match fetched {
                Err(error) if error.kind == ErrorKind::NotFound => {
                    failure = failure.or(Some(error))
                }
                fetched => return fetched,
            }
        }
        Err(failure.expect("every address has a kind"))
    }

    /// Fetches what an entry of a list leads to.
    pub async fn follow(&mut self, location: &Location) -> Result<Content, Error> {
        match location {
            Location::Address(address) => {
                let references: Vec<_> =
                    address.selections.iter().map(|one| &one.reference).collect();
                let key = format!("{} {references:?}", address.url);
                if !self.seen.contains_key(&key) {
                    let fetched = self.fetch(address, NamedBy::File).await;
                    self.seen.insert(key.clone(), fetched);
                }
                self.seen[&key].clone().map(|fetched| fetched.content)
            }
            Location::Verified { url, sha256 } => {
                let address = Address::of(url.clone(), &[Kind::File]);
                Ok(self.file(&address, url, NamedBy::File, Some(sha256)).await?.content)
            }
            Location::Files { folder, paths } => self.files(folder, paths).await.map(Content::Tree),
            Location::Beside(tree) => Ok(Content::Tree(tree.clone())),
        }
    }

    async fn site(&mut self, address: &Address, by: NamedBy) -> Result<Fetched, Error> {
        let [present, earlier] = INDEX_FOLDERS.map(|folder| {
            let mut index = address.url.clone();
            index.set_path(&format!(
                "{}{folder}/index.json",
                address.url.path().trim_end_matches('/')
            ));
            index.set_query(None);
            index
        });
        match self.file(address, &present, by, None).await {
            Err(error) if error.kind == ErrorKind::NotFound => {
                let fetched = self.file(address, &earlier, by, None).await;
                fetched
                    .map_err(|later| if later.kind == ErrorKind::NotFound { error } else { later })
            }
            fetched => fetched,
        }
    }

    /// Servers label files loosely, so the first bytes say what it is.
    async fn file(
        &mut self,
        address: &Address,
        url: &Url,
        by: NamedBy,
        sha256: Option<&str>,
    ) -> Result<Fetched, Error> {
        self.caller.progress(&format!("downloading {url}"));
        let login = if by == NamedBy::Caller { Login::Token } else { Login::None };
        let download = self.get(url, login, by, u64::MAX).await?;
        sha256.map(|expected| download.verify(expected)).transpose()?;
        let Download { path, url: answered, .. } = download;
        let mut start = Vec::new();
        let reading =
            std::fs::File::open(&path).and_then(|file| file.take(64).read_to_end(&mut start));
        reading.map_err(Error::internal)?;
        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
        let is_page = [&b"<!doctype"[..], b"<html"]
            .iter()
            .any(|tag| text.to_ascii_lowercase().starts_with(tag));

        let zip = self.zip_path(&fallback_name(url))?;
        let content = if start.starts_with(b"PK") {
            std::fs::rename(path, &zip).map_err(Error::internal)?;
            Some(Content::Tree(self.tree(zip)))
        } else if start.starts_with(b"\x1f\x8b") {
            let (target, most) = (zip.clone(), self.bytes_left);
            let size = blocking(move || repack::from_tar(&path, &target, most)).await?;
            self.spend(size, url)?;
            Some(Content::Tree(self.tree(zip)))
        } else if text.starts_with(b"{") {
            lists::read_downloaded(&path, &answered)?.map(Content::List)
        } else if text.starts_with(b"---") || ends_with_any(url, &[".md"]) && !is_page {
            let target = zip.clone();
            blocking(move || repack::from_files(&[("SKILL.md".into(), path)], &target)).await?;
            Some(Content::Tree(self.tree(zip)))
        } else {
            None
        };
        let content = content.ok_or_else(|| {
            Error::not_found(
                format!("{url} is not an archive, a SKILL.md or a list of skills"),
                "Give the link that downloads the file, and not that of a page about it.",
            )
        })?;
        let selection = address.selections.last().cloned().unwrap_or_default();
        let selection = Selection { reference: None, ..selection };
        Ok(Fetched { content, url: url.clone(), selection, commit: None })
    }

    /// A skill that a site serves file by file.
    async fn files(&mut self, folder: &Url, paths: &[PackagePath]) -> Result<LocalSource, Error> {
        self.caller.progress(&format!("downloading {folder}"));
        if paths.len() > self.limits().files {
            let message = format!("the skill is past the limit of {} files", self.limits().files);
            return Err(Error::past_limit(message, "skill_files"));
        }
        let mut files = Vec::new();
        for path in paths {
            let mut url = folder.clone();
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().extend(path.as_str().split('/'));
            }
            let download =
                self.get(&url, Login::None, NamedBy::File, self.limits().file_bytes).await?;
            files.push((path.to_string(), download.path));
        }
        let zip = self.zip_path(&fallback_name(folder))?;
        let target = zip.clone();
        blocking(move || repack::from_files(&files, &target)).await?;
        Ok(self.tree(zip))
    }

    /// The network and, if it is wanted, the secret as `PASSWORD`.
    fn grant(&self, with_secret: bool) -> Grant {
        let mut grant = Grant { network: Some(self.network.clone()), ..Grant::default() };
        let secret = self.secret.clone().filter(|_| with_secret);
        grant.env.extend(secret.map(|secret| ("PASSWORD".into(), Variable::Secret { secret })));
        grant
    }

    fn time_left(&self) -> Result<Duration, Error> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let message = format!("fetching has taken {} minutes", TIME_FOR_ALL.as_secs() / 60);
        let error =
            || Error::too_much(message, "Take one skill or plugin at a time, with --skill NAME.");
        Some(left.min(TIME_FOR_ONE)).filter(|left| left.as_secs() > 0).ok_or_else(error)
    }

    fn spend(&mut self, bytes: u64, url: &Url) -> Result<(), Error> {
        let left = self.bytes_left.checked_sub(bytes);
        self.bytes_left = left.unwrap_or(0);
        left.map(drop).ok_or_else(|| {
            let most = format_size(self.catalogue.policy.limits().sandbox.scratch_bytes);
            Error::too_much(
                format!("{url} takes the source past the limit of {most}"),
                "Take one skill or plugin with --skill NAME, or raise limits.scratch in the settings.",
            )
        })
    }

    /// A path at which there is nothing yet.
    fn new_path(&mut self) -> Result<PathBuf, Error> {
        let scratch = match &self.scratch {
            Some(scratch) => scratch,
            None => self.scratch.insert(Arc::new(TempDir::new().map_err(Error::internal)?)),
        };
        self.files_made += 1;
        Ok(scratch.path().join(self.files_made.to_string()))
    }

    /// The zip's name stands in for a skill that declares none.
    fn zip_path(&mut self, name: &str) -> Result<PathBuf, Error> {
        let folder = self.new_path()?;
        std::fs::create_dir(&folder).map_err(Error::internal)?;
        let name = Some(name).filter(|name| (1..200).contains(&name.len())).unwrap_or("skill");
        Ok(folder.join(format!("{}.zip", name.replace(['/', '\0'], "-"))))
    }

    fn tree(&self, zip: PathBuf) -> LocalSource {
        LocalSource { scratch: self.scratch.clone(), ..LocalSource::own(zip) }
    }
}

impl NamedBy {
    fn failure(self, url: &Url, cause: &str) -> Error {
        let hint = match self {
            // The egress says so, and its words are all that comes back from git's sandbox.
            _ if cause.contains("could not be reached") => {
                "The host could not be reached. Check its name, your connection and any proxy settings."
            }
            Self::Caller => {
                "Check the URL and the ref. A private source needs --secret NAME, and on some hosts --user NAME; only an admin may fetch from a private address."
            }
            Self::File => {
                "An address in a source's own files gets no secret, and reaches a private host only if an admin adds --network HOST. If it needs a secret, add it by its own URL or from a checkout."
            }
        };
        Error::not_found(format!("{url} could not be fetched: {cause}"), hint)
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}
