//! Fetches a git repository. git runs in a sandbox like any script, so the address that a caller
//! supplies is held to a network policy, and a hostile server meets nothing of the host.

use std::path::Path;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use skillpen_egress::NetworkPolicy;
use skillpen_policy::{Error, ErrorKind, Principal, Variable, Via, owner_for};
use skillpen_runner::{
    Caller, Consent, Contents, Ended, Job, Origin, Place, ResolvedSkill, Returned, Status,
    TRANSFER_TIMEOUT, Workspace,
};
use skillpen_sandbox::{Mount, MountKind, Sandbox, SandboxError, Streams, WORKSPACE};
use skillpen_skill::{File, Package, PackagePath};
use url::Url;
use utoipa::ToSchema;

use crate::Catalogue;
use crate::upload::LocalSource;

const SCRIPT: &str = "fetch.sh";
const ARCHIVE: &str = "tree.zip";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitSource {
    /// A git URL, a page of a folder on GitHub or GitLab, or `owner/repo` on GitHub.
    pub url: String,
    /// A branch, a tag or a commit.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// The folder to take skills from.
    pub path: Option<String>,
    /// A stored secret, bound to the host, that a private repository takes as the password.
    pub secret: Option<String>,
}

impl GitSource {
    /// Whether text that names nothing on this machine is meant as a repository.
    pub fn is_meant_by(text: &str) -> bool {
        let is_short_form = text.contains('/')
            && !text.starts_with(['.', '/', '~'])
            && !text.ends_with(".zip")
            && !text.contains(' ');
        text.contains("://") || text.starts_with("git@") || is_short_form
    }

    /// With a plain URL, and the ref and the folder that were written into it in their own fields.
    fn normalized(self) -> Result<(Self, Url), Error> {
        let (text, fragment) = self.url.trim().split_once('#').unwrap_or((self.url.trim(), ""));
        let (reference, path) = fragment.split_once(':').unwrap_or((fragment, ""));
        let (mut reference, mut path) = (reference.to_owned(), path.to_owned());
        let full = match text.strip_prefix("git@").and_then(|rest| rest.split_once(':')) {
            // A sandbox has no SSH keys, and the same repository answers over HTTPS.
            Some((host, repository)) => format!("https://{host}/{repository}"),
            None if text.contains("://") => text.trim_start_matches("git+").to_owned(),
            None if text.split('/').next().is_some_and(|first| first.contains('.')) => {
                format!("https://{text}")
            }
            None => {
                let (place, pinned) = text.split_once('@').unwrap_or((text, &reference));
                let parts: Vec<_> = place.splitn(3, '/').collect();
                (reference, path) =
                    (pinned.to_owned(), parts.get(2).map_or(path, |folder| (*folder).to_owned()));
                format!("https://github.com/{}", parts[..parts.len().min(2)].join("/"))
            }
        };
        let mut url = Url::parse(&full).map_err(|error| {
            let hint = "Write it as in https://example.com/owner/repo.git.";
            Error::caused(ErrorKind::InvalidRequest, error, hint)
                .context("the git URL cannot be read")
        })?;
        if !url.username().is_empty()
            || url.password().is_some()
            || !["https", "http", "git", "file"].contains(&url.scheme())
        {
            return Err(Error::invalid(
                "a git URL starts with https://, http://, git:// or file://, and holds no password",
                "For a private repository, store a token with `skillpen secret set NAME --host HOST`, and add --secret NAME.",
            ));
        }
        let page =
            percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().into_owned();
        let shown = ["/-/tree/", "/-/blob/", "/tree/", "/blob/"].iter().find_map(|mark| {
            page.split_once(mark).filter(|(repository, _)| repository.matches('/').count() >= 2)
        });
        if let Some((repository, rest)) = shown.filter(|_| url.scheme() == "https") {
            let (pinned, folder) = rest.split_once('/').unwrap_or((rest, ""));
            (reference, path) = (pinned.to_owned(), folder.trim_end_matches("SKILL.md").to_owned());
            url.set_path(repository);
            url.set_query(None);
        }
        let path = self.path.unwrap_or(path);
        let folder = PackagePath::normalize(&path).map(|path| path.to_string());
        if folder.is_none() && !path.trim_matches(['.', '/']).is_empty() {
            return Err(Error::invalid(
                format!("`{path}` is not a folder in a repository"),
                "Give a path from its top, as in skills/pdf.",
            ));
        }
        let reference =
            self.reference.or(Some(reference)).filter(|reference| !reference.is_empty());
        Ok((Self { url: url.to_string(), reference, path: folder, secret: self.secret }, url))
    }
}

/// Takes the one file that the fetch writes.
struct Archive {
    path: std::path::PathBuf,
    most_bytes: u64,
}

#[async_trait]
impl Workspace for Archive {
    async fn copy_out(&mut self, sandbox: &dyn Sandbox, _: &Ended<'_>) -> Returned {
        let (inside, mut returned) = (format!("{WORKSPACE}/{ARCHIVE}"), Returned::default());
        let copying = async {
            let size = sandbox.status(&inside).await?.size.min(self.most_bytes);
            sandbox.read_file(inside.as_ref(), size, &mut std::fs::File::create(&self.path)?).await
        };
        let copied: Result<Result<(), SandboxError>, _> =
            tokio::time::timeout(TRANSFER_TIMEOUT, copying).await;
        returned.lost_files = !matches!(copied, Ok(Ok(())));
        returned
    }
}

impl Catalogue {
    /// Returns the tree, the source in its plain form, and the commit.
    pub(crate) async fn fetch_git(
        &self,
        who: &Principal,
        source: GitSource,
        caller: &dyn Caller,
    ) -> Result<(LocalSource, GitSource, String), Error> {
        let (source, url) = source.normalized()?;
        let origin = Origin::Internal("fetching with git".into());
        let mut skill = ResolvedSkill::new(Contents::new(fetcher()), origin, who.via);
        let mut mounts = Vec::new();
        if url.scheme() == "file" {
            let folder = url.to_file_path().ok().filter(|_| who.via == Via::Cli);
            let Some(folder) = folder.and_then(|path| path.canonicalize().ok()) else {
                let message = format!("`{url}` is not a repository that you can read");
                return Err(Error::invalid(message, "Give an https:// URL."));
            };
            mounts.push(Mount {
                source: folder,
                target: "/mnt/repository".into(),
                writable: false,
                kind: MountKind::Copied,
            });
        } else {
            skill.grant.network = Some(network_for(who, &url)?);
        }
        if let Some(secret) = &source.secret {
            skill.grant.env.insert("PASSWORD".into(), Variable::Secret { secret: secret.clone() });
            skill.secrets_of = owner_for(who).to_owned();
        }
        skill.grant.timeout_seconds = Some(600.0);

        let scratch = tempfile::tempdir().map_err(Error::internal)?;
        let mut archive = Archive {
            path: scratch.path().join(ARCHIVE),
            most_bytes: self.policy.limits().sandbox.scratch_bytes,
        };
        let remote = if mounts.is_empty() { url.as_str() } else { "file:///mnt/repository" };
        let args =
            [remote, source.reference.as_deref().unwrap_or("HEAD"), ARCHIVE].map(Into::into).into();
        let (script, consent) = (skill.script(SCRIPT)?, &Consent::Given);
        let job = Job { args, mounts, consent, caller, ..Job::new(who, &skill, &script) };
        let streams = Streams {
            stdin: &mut tokio::io::empty(),
            stdout: &mut tokio::io::sink(),
            stderr: &mut tokio::io::sink(),
        };
        caller.progress(&format!("fetching {url}"));
        let _slot = self.runner.queue.join(who)?.await;
        let place = Place::Alone(&mut archive);
        let fetched = self.runner.run(job, place, streams, std::future::pending()).await?;
        if fetched.status != Status::Succeeded || fetched.lost_files {
            let notices = fetched.notices.iter().map(String::as_str);
            let reasons: Vec<_> = fetched.stderr.lines().take(3).chain(notices).collect();
            let hint = "Check the URL and the ref. A private repository needs --secret NAME; only an admin may fetch from a private address.";
            let message = format!("{url} could not be fetched: {}", reasons.join("\n"));
            return Err(Error::not_found(message, hint));
        }
        // The zip's name stands in for a skill that declares none.
        let name = Path::new(url.path()).file_stem().unwrap_or("skill".as_ref());
        let path = scratch.path().join(name).with_added_extension("zip");
        std::fs::rename(scratch.path().join(ARCHIVE), &path).map_err(Error::internal)?;
        let below = source.path.clone().unwrap_or_default();
        let local = LocalSource { path, below, scratch: Some(scratch) };
        Ok((local, source, fetched.stdout.trim().to_owned()))
    }
}

/// An admin may name a host of the company's own. Redirects lead only to public ones.
fn network_for(who: &Principal, url: &Url) -> Result<NetworkPolicy, Error> {
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
    let named = format!("{host}:{}", port.unwrap_or(9418));
    let policy: NetworkPolicy = format!("public,{named}").parse().map_err(|error| {
        Error::caused(ErrorKind::InvalidRequest, error, "Correct the URL.")
            .context("the git URL's host is unusable")
    })?;
    Ok(if who.is_admin() { policy } else { policy.under(&NetworkPolicy::public()) })
}

fn fetcher() -> Package {
    let texts = [
        ("SKILL.md", "---\nname: git-fetch\ndescription: Fetches a repository.\n---\n"),
        (SCRIPT, include_str!("fetch.sh")),
    ];
    let files = texts.into_iter().filter_map(|(path, text)| {
        Some((PackagePath::parse(path)?, File { content: text.into(), executable: false }))
    });
    Package::new(files.collect(), None, "").expect("the header above is sound")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_read_as_people_paste_it() {
        let plain = |text: &str| {
            let (source, _) =
                GitSource { url: text.into(), reference: None, path: None, secret: None }
                    .normalized()
                    .ok()?;
            Some(format!(
                "{} {} {}",
                source.url,
                source.reference.unwrap_or("-".into()),
                source.path.unwrap_or("-".into())
            ))
        };
        for (text, expected) in [
            ("acme/skills", "https://github.com/acme/skills - -"),
            ("acme/skills/docs/pdf@v2", "https://github.com/acme/skills v2 docs/pdf"),
            ("git@example.com:acme/skills.git", "https://example.com/acme/skills.git - -"),
            ("example.com/acme/skills#main:a/b/", "https://example.com/acme/skills main a/b"),
            (
                "https://example.com/acme/skills/tree/main/my%20pdf",
                "https://example.com/acme/skills main my pdf",
            ),
            (
                "https://example.com/a/b/c/-/blob/v1/pdf/SKILL.md?plain=1",
                "https://example.com/a/b/c v1 pdf",
            ),
        ] {
            assert_eq!(plain(text).as_deref(), Some(expected));
        }
        for text in
            ["https://me:password@example.com/a/b", "ext://sh", "https://example.com/a#main:../b"]
        {
            assert_eq!(plain(text), None, "{text}");
        }
    }
}
