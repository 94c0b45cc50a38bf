//! Puts a repository's whole tree together: its commit, its submodules and its files in LFS.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use skillpen_policy::{Error, ErrorKind};
use skillpen_skill::{LfsPointer, Source};
use url::Url;

use super::address::{fallback_name, full_url, parse_url};
use super::git::Commit;
use super::{Address, Content, Fetched, Fetcher, NamedBy, blocking, repack};
use crate::LocalSource;
use crate::gaps::{Gap, declared_submodules};
use crate::paths::{contains, join, overlap};

const MOST_SUBMODULES: usize = 100;

/// The repository itself, or one of its submodules.
pub(super) struct Module {
    /// In the whole tree, as the paths below are.
    pub folder: String,
    pub url: Url,
    pub by: NamedBy,
    pub zip: PathBuf,
    pub pointers: Vec<(String, LfsPointer)>,
    pub skills: Vec<String>,
    pub plugins: Vec<String>,
}

struct Submodule {
    folder: String,
    commit: String,
    url: Result<Url, Error>,
}

impl Fetcher<'_> {
    pub(super) async fn repository(
        &mut self,
        address: &Address,
        by: NamedBy,
    ) -> Result<Fetched, Error> {
        let (url, selections) = (&address.url, &address.selections);
        let references: Vec<_> =
            selections.iter().map(|one| one.reference.as_deref().unwrap_or("HEAD")).collect();
        let commit = self.commit(url, &references, by).await?;
        let taken = references.iter().position(|reference| *reference == commit.reference);
        let (selection, id) = (selections[taken.unwrap_or(0)].clone(), commit.id.clone());

        let (top, mut waiting) = self.module(String::new(), url.clone(), by, commit).await?;
        let (mut modules, mut gaps, mut tried) = (vec![top], Vec::new(), 0);
        // Links and imports may lead into any submodule, so all are fetched, the wanted ones first.
        let is_wanted = |folder: &str| overlap(folder, &selection.folder);
        while let Some(next) =
            waiting.remove(waiting.iter().position(|one| is_wanted(&one.folder)).unwrap_or(0))
        {
            let folder = next.folder.clone();
            tried += 1;
            match self.submodule(next, tried).await {
                Ok((module, more)) => {
                    modules.push(module);
                    waiting.extend(more);
                }
                Err(error) if error.kind == ErrorKind::Internal => return Err(error),
                Err(error) => {
                    if !is_wanted(&folder) {
                        self.caller.notice(&format!(
                            "The submodule {folder} is missing: {}",
                            error.message
                        ));
                    }
                    gaps.push(Gap::submodule(folder, error));
                }
            }
        }

        let mut large_files = BTreeMap::new();
        let lies_in = |folders: &[String], path: &str| {
            folders.iter().any(|folder| is_wanted(folder) && contains(folder, path))
        };
        let skills: Vec<_> = modules.iter().flat_map(|module| module.skills.clone()).collect();
        let plugins: Vec<_> = modules.iter().flat_map(|module| module.plugins.clone()).collect();
        for module in &modules {
            let mut pointers = module.pointers.clone();
            pointers.retain(|(path, _)| lies_in(&skills, path) || lies_in(&plugins, path));
            for (path, fetched) in self.large_files(module, pointers).await {
                match fetched {
                    Ok(content) => drop(large_files.insert(path, content)),
                    // A pointer that a skill takes in from its plugin becomes a finding anyway.
                    Err(_) if !lies_in(&skills, &path) => {}
                    Err(error) => gaps.push(Gap::large_file(path, error)),
                }
            }
        }

        let submodules = modules[1..].iter().map(|module| &module.folder);
        let filled: Vec<_> = submodules.chain(large_files.keys()).cloned().collect();
        let mut zip = modules[0].zip.clone();
        if !filled.is_empty() {
            zip = self.zip_path(&fallback_name(url))?;
            let zips: Vec<_> =
                modules.into_iter().map(|module| (module.folder, module.zip)).collect();
            let target = zip.clone();
            blocking(move || repack::merge(&zips, &large_files, &target)).await?;
        }
        let content = Content::Tree(LocalSource { gaps, filled, ..self.tree(zip) });
        Ok(Fetched { content, url: url.clone(), selection, commit: Some(id) })
    }

    async fn submodule(
        &mut self,
        submodule: Submodule,
        count: usize,
    ) -> Result<(Module, VecDeque<Submodule>), Error> {
        if count > MOST_SUBMODULES {
            let message = format!("the repository has more than {MOST_SUBMODULES}");
            return Err(Error::too_much(message, "Name its folder with --path."));
        }
        let url = submodule.url?;
        let commit = self.commit(&url, &[&submodule.commit], NamedBy::File).await?;
        self.module(submodule.folder, url, NamedBy::File, commit).await
    }

    async fn module(
        &self,
        folder: String,
        url: Url,
        by: NamedBy,
        Commit { zip, submodules, .. }: Commit,
    ) -> Result<(Module, VecDeque<Submodule>), Error> {
        let limits = self.limits();
        blocking(move || {
            // This also bounds the zip's list of entries, before anything else reads it.
            let source = Source::open(&zip, limits)?;
            let urls = declared_submodules(&source, "");
            let submodules = submodules.into_iter().map(|(path, commit)| Submodule {
                url: submodule_url(&url, urls.get(&path).map_or("", String::as_str)),
                folder: join(&folder, &path),
                commit,
            });
            let submodules = submodules.collect();
            let repack::Survey { pointers, skills, plugins } = repack::survey(&zip, &folder)?;
            Ok((Module { folder, url, by, zip, pointers, skills, plugins }, submodules))
        })
        .await
    }
}

fn submodule_url(parent: &Url, written: &str) -> Result<Url, Error> {
    let full = if written.starts_with("./") || written.starts_with("../") {
        let folder = Url::parse(&format!("{}/", parent.as_str().trim_end_matches('/')));
        folder.and_then(|folder| folder.join(written)).ok().map(String::from)
    } else {
        full_url(written)
    };
    let unusable = || {
        Error::invalid(
            ".gitmodules gives no URL for it",
            "Add a checkout that has it, or tell the repository's author.",
        )
    };
    let mut url = parse_url(&full.ok_or_else(unusable)?)?;
    let _ = url.set_username("");
    Ok(url)
}
