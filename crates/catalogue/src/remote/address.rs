//! Reads the address of a source as people paste it.

use serde::{Deserialize, Serialize};
use skillpen_egress::NetworkPolicy;
use skillpen_policy::{Error, ErrorKind};
use skillpen_skill::PackagePath;
use url::Url;
use utoipa::ToSchema;

const ARCHIVES: [&str; 4] = [".zip", ".skill", ".tar.gz", ".tgz"];
/// Where a site keeps its index. The second is that of the first draft.
pub(super) const INDEX_FOLDERS: [&str; 2] = ["/.well-known/agent-skills", "/.well-known/skills"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = GitSource)]
pub struct RemoteSource {
    /// A git URL, a page of a folder on GitHub or GitLab, or `owner/repo` on GitHub. Or the URL of
    /// an archive, a SKILL.md, a site with an index, a marketplace or a `skills-lock.json`.
    pub url: String,
    /// A branch, a tag or a commit.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    /// The folder to take skills from.
    pub path: Option<String>,
    /// A stored secret, bound to the host, that a private source takes as the password or token.
    pub secret: Option<String>,
    /// The user name that goes with the secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The name of the one skill or plugin to take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    /// Private hosts to which the source's submodules and entries may lead. Admins only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub network: Option<NetworkPolicy>,
}

/// What may be at a URL.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Repository,
    File,
    Site,
}

#[derive(Debug, Clone)]
pub(crate) struct Address {
    /// Without a user name, a ref or a folder.
    pub url: Url,
    pub user: Option<String>,
    /// In the order in which to try them.
    pub kinds: &'static [Kind],
    /// The ways to read the text. The first whose ref exists is meant, or else the last.
    pub selections: Vec<Selection>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Selection {
    pub reference: Option<String>,
    pub folder: String,
    pub skill: Option<String>,
}

impl RemoteSource {
    /// Whether text that names nothing on this machine is meant as an address.
    pub fn is_meant_by(text: &str) -> bool {
        let is_short_form = text.contains('/')
            && !text.starts_with(['.', '/', '~'])
            && (starts_with_host(text) || !text.ends_with(".zip"))
            && !text.contains(' ');
        text.contains("://") || text.starts_with("git@") || is_short_form
    }

    pub(crate) fn at(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }

    pub(crate) fn address(&self) -> Result<Address, Error> {
        let text = self.url.trim();
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (reference, folder) = fragment.split_once(':').unwrap_or((fragment, ""));
        let text = text.strip_prefix("github:").unwrap_or(text);
        let (mut url, short_form) = match full_url(text) {
            Some(full) => (parse_url(&full)?, None),
            None => {
                let (place, name) = text.split_once('@').unwrap_or((text, ""));
                let parts: Vec<_> = place.splitn(3, '/').collect();
                let full = format!("https://github.com/{}", parts[..parts.len().min(2)].join("/"));
                (parse_url(&full)?, Some((name, parts.get(2).copied().unwrap_or(folder))))
            }
        };
        let user = self.user.clone().or_else(|| given(&decoded(url.username())));
        let _ = url.set_username("");
        if user.as_ref().is_some_and(|user| user.contains(|c: char| c == ':' || c.is_control())) {
            let message = "a user name has no colon and no control character";
            return Err(Error::invalid(message, "Give the password with --secret NAME."));
        }

        let (mut selections, mut kinds): (_, &[Kind]) = (Vec::new(), &[Kind::Repository]);
        if let Some((name, folder)) = short_form {
            selections = self.ref_or_skill(reference, name, folder);
        } else if let Some(rest) = take_page(&mut url) {
            selections = self.ref_and_folder(&rest);
        } else if let Some(skill) = take_index(&mut url) {
            selections.push(Selection { skill, ..Selection::default() });
            kinds = &[Kind::File];
        } else {
            let name = take_name(&mut url);
            selections.extend(self.ref_or_skill(reference, &name, folder));
            let is_plain = name.is_empty() && self.reference.is_none();
            match () {
                () if !is_plain || !url.scheme().starts_with("http") => {}
                // Many a repository's name ends in `.skill`.
                () if names_file(&url) => kinds = &[Kind::File, Kind::Repository],
                () if !reference.is_empty() || url.path().ends_with(".git") => {}
                () if url.path() == "/" => kinds = &[Kind::Site, Kind::Repository],
                () => kinds = &[Kind::Repository, Kind::File, Kind::Site],
            }
        }
        for selection in &mut selections {
            selection.folder = folder_in_source(self.path.as_ref().unwrap_or(&selection.folder))?;
            selection.skill = self.skill.clone().or(selection.skill.take());
        }
        // A name without a password is of no use, and may be a token that must not be stored.
        Ok(Address { url, user: user.filter(|_| self.secret.is_some()), kinds, selections })
    }

    /// `@NAME` is a ref if there is one of that name, and else a skill. So is `#REF@NAME`.
    fn ref_or_skill(&self, fragment: &str, name: &str, folder: &str) -> Vec<Selection> {
        let select = |reference: &str, skill: &str| Selection {
            reference: given(reference),
            folder: folder.to_owned(),
            skill: given(skill),
        };
        let is_commit = name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        match (&self.reference, fragment.rsplit_once('@')) {
            (Some(reference), _) => vec![select(reference, name)],
            (None, Some((reference, skill))) => {
                vec![select(fragment, name), select(reference, skill)]
            }
            _ if name.is_empty() || !fragment.is_empty() => vec![select(fragment, name)],
            _ if is_commit => vec![select(name, "")],
            _ => vec![select(name, ""), select("", name)],
        }
    }

    /// A branch may have slashes, so a page's URL does not say where the folder begins.
    fn ref_and_folder(&self, rest: &str) -> Vec<Selection> {
        let ends = rest.match_indices('/').map(|(at, _)| at).chain([rest.len()]).take(16);
        let split = |end: usize| {
            let (reference, folder) = rest.split_at(end);
            Selection { reference: given(reference), folder: folder.to_owned(), skill: None }
        };
        let mut selections: Vec<_> = ends.map(split).collect();
        if self.reference.is_some() {
            let named = selections.iter().position(|one| one.reference == self.reference);
            let selection = selections.swap_remove(named.unwrap_or(0));
            return vec![Selection { reference: self.reference.clone(), ..selection }];
        }
        selections.reverse();
        selections
    }
}

impl Address {
    /// Of something whose kind is known.
    pub fn of(url: Url, kinds: &'static [Kind]) -> Self {
        Self { url, user: None, kinds, selections: vec![Selection::default()] }
    }
}

/// `None` for the short form of a repository on GitHub.
pub(super) fn full_url(text: &str) -> Option<String> {
    let text = text.trim_start_matches("git+");
    // A sandbox has no SSH keys, and the same repository answers over HTTPS.
    if let Some((host, path)) = text.strip_prefix("git@").and_then(|rest| rest.split_once(':')) {
        return Some(format!("https://{host}/{path}"));
    }
    if let Some(ssh) = Url::parse(text).ok().filter(|url| url.scheme() == "ssh") {
        return Some(format!("https://{}{}", ssh.host_str().unwrap_or_default(), ssh.path()));
    }
    match text.strip_prefix("gitlab:") {
        Some(path) => Some(format!("https://gitlab.com/{path}")),
        None if text.contains("://") => Some(text.to_owned()),
        None => starts_with_host(text).then(|| format!("https://{text}")),
    }
}

pub(super) fn parse_url(text: &str) -> Result<Url, Error> {
    let url = Url::parse(text).map_err(|error| {
        let hint = "Write it as in https://example.com/owner/repo.git.";
        Error::caused(ErrorKind::InvalidRequest, error, hint).context("the URL cannot be read")
    })?;
    if url.password().is_some() || !["https", "http", "git", "file"].contains(&url.scheme()) {
        return Err(Error::invalid(
            "a source's URL starts with https://, http://, git:// or file://, and holds no password",
            "For a private source, store a token with `skillpen secret set NAME --host HOST`, and add --secret NAME.",
        ));
    }
    Ok(url)
}

/// The top is the empty string. A SKILL.md stands for its folder.
pub(crate) fn folder_in_source(path: &str) -> Result<String, Error> {
    match PackagePath::normalize(path) {
        Some(file) if file.name().eq_ignore_ascii_case("SKILL.md") => Ok(file.folder().to_owned()),
        Some(folder) => Ok(folder.to_string()),
        None if path.split('/').all(|part| matches!(part, "" | ".")) => Ok(String::new()),
        None => Err(Error::invalid(
            format!("`{path}` is not a folder in the source"),
            "Give a path from its top, as in skills/pdf.",
        )),
    }
}

/// Makes a page's URL that of its repository, and returns the ref and the path that followed.
fn take_page(url: &mut Url) -> Option<String> {
    // A SKILL.md alone would lack its scripts. A link with a token leads to nothing but its file.
    let wants_folder =
        ends_with_any(url, &["/skill.md"]) && !url.query().unwrap_or("").contains("token");
    if wants_folder && url.host_str() == Some("raw.githubusercontent.com") {
        let parts: Vec<_> = url.path().splitn(4, '/').collect();
        let [_, owner, repository, rest] = parts[..] else { return None };
        *url = format!("https://github.com/{owner}/{repository}/blob/{rest}").parse().ok()?;
    }
    let page = url.path().to_owned();
    let marks = ["/-/tree/", "/-/blob/", "/-/raw/", "/tree/", "/blob/", "/raw/"];
    let found = marks.into_iter().filter_map(|mark| {
        let (repository, rest) = page.split_once(mark)?;
        let fits = match repository.matches('/').count() {
            _ if mark.ends_with("/raw/") && !wants_folder => false,
            0 | 1 => false,
            depth => depth == 2 || mark.starts_with("/-/") || !names_file(url),
        };
        (fits && url.scheme().starts_with("http")).then_some((repository, mark, rest))
    });
    let (repository, mark, rest) = found.min_by_key(|(repository, ..)| repository.len())?;
    if mark.ends_with("/blob/") && ends_with_any(url, &ARCHIVES) {
        url.set_path(&format!("{repository}{}{rest}", mark.replace("blob", "raw")));
        return None;
    }
    url.set_path(repository);
    url.set_query(None);
    Some(decoded(rest.trim_end_matches('/')))
}

/// Makes the URL of a well-known folder that of its index, and returns the skill that it named.
fn take_index(url: &mut Url) -> Option<Option<String>> {
    let path = format!("{}/", url.path().trim_end_matches('/'));
    let (site, folder, rest) = INDEX_FOLDERS.into_iter().find_map(|folder| {
        path.split_once(&format!("{folder}/")).map(|(site, rest)| (site, folder, rest))
    })?;
    let skill = Some(rest.trim_end_matches('/')).filter(|name| !name.contains(['/', '.']))?;
    url.set_path(&format!("{site}{folder}/index.json"));
    Some(given(skill))
}

/// Takes `@NAME` from the end of a repository's URL.
fn take_name(url: &mut Url) -> String {
    let path = url.path().to_owned();
    match path.rsplit_once('@') {
        Some((place, name))
            if !place.ends_with('/')
                && !name.contains('/')
                && !names_file(url)
                && !url
                    .to_file_path()
                    .is_ok_and(|path| url.scheme() == "file" && path.exists()) =>
        {
            url.set_path(place);
            decoded(name)
        }
        _ => String::new(),
    }
}

fn names_file(url: &Url) -> bool {
    ends_with_any(url, &ARCHIVES) || ends_with_any(url, &[".md", ".json"])
}

pub(super) fn ends_with_any(url: &Url, endings: &[&str]) -> bool {
    let path = url.path().to_ascii_lowercase();
    endings.iter().any(|ending| path.ends_with(ending))
}

/// What a skill at this URL is called if it declares no name.
pub(super) fn fallback_name(url: &Url) -> String {
    let mut parts = url.path().rsplit('/').map(decoded);
    let last = parts.find(|part| !part.is_empty() && !part.eq_ignore_ascii_case("SKILL.md"));
    let last = last.unwrap_or_default();
    let name = last.trim_end_matches(".tar.gz");
    name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_owned()
}

fn starts_with_host(text: &str) -> bool {
    text.split('/').next().is_some_and(|first| first.contains('.'))
}

fn decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn given(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The likeliest kind, the URL, and `REF:FOLDER@SKILL` for each selection.
    fn read(text: &str) -> Option<String> {
        let Address { url, kinds, selections, .. } = RemoteSource::at(text).address().ok()?;
        let shown = selections.into_iter().map(|Selection { reference, folder, skill }| {
            format!(" {}:{folder}@{}", reference.unwrap_or_default(), skill.unwrap_or_default())
        });
        Some(format!("{:?} {url}{}", kinds[0], shown.collect::<String>()))
    }

    #[test]
    fn a_repository_is_read_as_people_paste_it() {
        for (text, expected) in [
            ("acme/skills", "github.com/acme/skills :@"),
            ("github:acme/a.skill", "github.com/acme/a.skill :@"),
            ("gitlab:acme/team/skills", "gitlab.com/acme/team/skills :@"),
            ("acme/skills@pdf", "github.com/acme/skills pdf:@ :@pdf"),
            ("acme/skills/docs@v2", "github.com/acme/skills v2:docs@ :docs@v2"),
            ("acme/skills@0123abc", "github.com/acme/skills 0123abc:@"),
            ("acme/skills#v2@pdf", "github.com/acme/skills v2@pdf:@ v2:@pdf"),
            ("git@example.com:acme/skills.git", "example.com/acme/skills.git :@"),
            ("ssh://git@example.com:22/acme/skills", "example.com/acme/skills :@"),
            ("https://ann@example.com/@acme/skills", "example.com/@acme/skills :@"),
            ("example.com/acme/skills#main:a/b/", "example.com/acme/skills main:a/b@"),
            ("example.com/a/b/tree/fix/my%20pdf", "example.com/a/b fix/my pdf:@ fix:my pdf@"),
            (
                "example.com/a/b/c/-/blob/v1/SKILL.md?plain=1",
                "example.com/a/b/c v1/SKILL.md:@ v1:@",
            ),
            ("raw.githubusercontent.com/a/b/v1/SKILL.md", "github.com/a/b v1/SKILL.md:@ v1:@"),
        ] {
            assert_eq!(read(text), Some(format!("Repository https://{expected}")));
        }
        for text in
            ["https://me:password@example.com/a/b", "ext://sh", "https://example.com/a#main:../b"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn a_file_or_a_site_is_read_as_people_paste_it() {
        for (text, expected) in [
            ("example.com/pdf@2.zip", "File https://example.com/pdf@2.zip :@"),
            ("example.com/a/b/blob/v1/c.skill", "File https://example.com/a/b/raw/v1/c.skill :@"),
            ("example.com/a/b/c/tree/SKILL.md", "File https://example.com/a/b/c/tree/SKILL.md :@"),
            ("https://example.com", "Site https://example.com/ :@"),
            (
                "example.com/.well-known/skills/pdf",
                "File https://example.com/.well-known/skills/index.json :@pdf",
            ),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected));
        }
    }
}
