//! The files that a script is not shown. docs/projects.md has the same table.

use std::io::Read;
use std::path::Path;

use crate::folders::is_dependency_folder;
use crate::git;
use crate::held::MCP_CONFIGS;
use crate::host::Host;
use crate::pattern::{Pattern, any_matches};

const DOT_ENV: &str =
    ".env .env.* .env-* .env_* *.env .envrc .envrc.* .flaskenv .dev.vars .dev.vars.*";

const FILES: &str = "
    id_rsa id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk *.ppk *.p8 *.p12 *.pfx *.jks
    *.keystore *.kdbx master.key credentials/*.key
    .npmrc .yarnrc.yml .pypirc .netrc _netrc .pgpass .my.cnf .git-credentials .htpasswd .s3cfg .boto
    .vault-token .dockercfg .terraformrc .sentryclirc .docker/config.json .kube/config kubeconfig
    *.kubeconfig .cargo/credentials* .gem/credentials gh/hosts.yml .codex/auth.json
    credentials.json .credentials.json client_secret*.json service-account*.json
    service_account*.json serviceaccount*.json *-adminsdk-*.json
    secrets.json secrets.yaml secrets.yml secrets.toml .secrets *.tfvars *.tfvars.json *.tfstate
    *.tfstate.backup";

/// All that is in them is secret.
const FOLDERS: &str = ".ssh .aws .azure .gnupg .secrets .password-store .config/gcloud";

/// Certificates, slides and source files have these names too, so the content decides.
const MAYBE_KEYS: &str = "*.pem *.key *.asc *_key *-key *_rsa *_ecdsa *_ed25519 id_*";

const TEMPLATES: &str = "*.tmpl *.tpl *.dist *.defaults *.schema *.d.ts";

/// These mark a template as the last word of a name, or as the last before its extension.
const TEMPLATE_WORDS: [&str; 3] = ["example", "sample", "template"];

/// A name with one of these at its end is judged without it.
const BACKUPS: [&str; 6] = ["~", ".bak", ".backup", ".old", ".orig", ".save"];

#[derive(Debug, Clone)]
pub struct Secrets {
    dot_env: Vec<Pattern>,
    files: Vec<Pattern>,
    folders: Vec<Pattern>,
    maybe_keys: Vec<Pattern>,
    templates: Vec<Pattern>,
    /// From the settings. They match files and folders, and templates too.
    added: Vec<Pattern>,
}

impl Secrets {
    pub fn new(added: &[String]) -> Self {
        Self {
            dot_env: Pattern::list(DOT_ENV),
            files: Pattern::list(FILES),
            folders: Pattern::list(FOLDERS),
            maybe_keys: [MAYBE_KEYS, MCP_CONFIGS].into_iter().flat_map(Pattern::list).collect(),
            templates: Pattern::list(TEMPLATES),
            added: added.iter().map(|text| Pattern::new(text)).collect(),
        }
    }

    pub(crate) fn add(&mut self, patterns: &[String]) {
        self.added.extend(patterns.iter().map(|text| Pattern::new(text)));
    }

    /// Whether a script would be kept from all or some of a file in the folder `base`.
    pub fn withholds(&self, base: &Path, file: &Path) -> bool {
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else { return false };
        let has_credentials = || {
            let is_config =
                git::is_config(file) && (git::is_git_folder(folder) || name != "config");
            is_config && Host::default().read(file).is_ok_and(|text| git::redact(&text).is_some())
        };
        let lower = name.to_ascii_lowercase();
        let is_secret = self.covers(base, folder)
            || self.is_secret_file(folder, lower.as_encoded_bytes(), || holds_a_key(file))
            || has_credentials();
        is_secret
            && !folder.ancestors().take_while(|above| *above != base).any(is_dependency_folder)
    }

    /// As [`Self::withholds`], for a file that was sent. Its path is relative.
    pub fn withholds_content(&self, file: &Path, content: &[u8]) -> bool {
        self.is_secret_path(&Path::new("/").join(file), || is_key(file, content))
    }

    /// By its path alone, for a file that is not on this machine.
    pub fn may_be_secret(&self, file: &Path) -> bool {
        self.is_secret_path(file, || true)
    }

    fn is_secret_path(&self, file: &Path, has_key: impl FnOnce() -> bool) -> bool {
        file.parent().zip(file.file_name()).is_some_and(|(folder, name)| {
            self.covers("/".as_ref(), folder)
                || self.is_secret_file(
                    folder,
                    name.to_ascii_lowercase().as_encoded_bytes(),
                    has_key,
                )
        })
    }

    /// Whether all in a folder is secret.
    pub fn covers(&self, base: &Path, folder: &Path) -> bool {
        folder.ancestors().take_while(|above| *above != base).any(|it| self.is_secret_folder(it))
    }

    pub(crate) fn is_secret_folder(&self, folder: &Path) -> bool {
        any_matches(&self.folders, folder) || any_matches(&self.added, folder)
    }

    /// `name` is in lower case.
    pub(crate) fn is_secret_file(
        &self,
        folder: &Path,
        name: &[u8],
        has_key: impl FnOnce() -> bool,
    ) -> bool {
        let whole = name;
        let name = BACKUPS
            .iter()
            .find_map(|end| name.strip_suffix(end.as_bytes()).filter(|it| !it.is_empty()))
            .unwrap_or(name);
        let is_in = |patterns: &[Pattern]| patterns.iter().any(|it| it.matches_in(folder, name));
        is_in(&self.added)
            || self.added.iter().any(|it| it.matches_in(folder, whole))
            || (is_in(&self.dot_env) || is_in(&self.files))
                && !is_in(&self.templates)
                && !has_template_word(name)
            || is_in(&self.maybe_keys) && has_key()
    }

    pub(crate) fn is_dot_env(&self, path: &Path) -> bool {
        let name = || path.file_name().unwrap_or_default().to_ascii_lowercase();
        any_matches(&self.dot_env, path)
            && !any_matches(&self.templates, path)
            && !has_template_word(name().as_encoded_bytes())
    }
}

/// `name` is in lower case.
fn has_template_word(name: &[u8]) -> bool {
    let parts = name.rsplit(|byte| *byte == b'.').take(2);
    let mut words = parts.filter_map(|part| part.rsplit(|byte| matches!(byte, b'-' | b'_')).next());
    words.any(|word| TEMPLATE_WORDS.iter().any(|it| it.as_bytes() == word))
}

pub(crate) fn holds_a_key(path: &Path) -> bool {
    const ENOUGH: u64 = 64 << 10;
    let mut start = Vec::new();
    let read = Host::default().open(path).and_then(|it| it.take(ENOUGH).read_to_end(&mut start));
    read.is_err() || is_key(path, &start)
}

fn is_key(path: &Path, start: &[u8]) -> bool {
    let has = |words: &str| memchr::memmem::find(start, words.as_bytes()).is_some();
    // A `.key` file has no fixed format, but Keynote's slides are a zip.
    let is_bare_key = path.extension().is_some_and(|extension| extension == "key")
        && !start.starts_with(b"PK")
        && !has("PUBLIC KEY");
    // A client keeps its MCP servers' keys there.
    let is_mcp_config = path.extension().is_some_and(|extension| extension == "json")
        && (has(r#""env""#) || has(r#""headers""#));
    is_bare_key || is_mcp_config || has("PRIVATE KEY-----") || has("PRIVATE KEY BLOCK-----")
}

/// What a script reads in a withheld file. It is a comment in most of their formats.
pub fn placeholder(path: &Path) -> Vec<u8> {
    format!("# skillpen withheld {path:?} from this script. Only --file gives it.\n").into_bytes()
}

#[cfg(test)]
#[test]
fn the_manual_has_each_pattern() {
    crate::tests::assert_documented(&BACKUPS);
    crate::tests::assert_documented(&TEMPLATE_WORDS);
    crate::tests::assert_documented(&[DOT_ENV, FILES, FOLDERS, MAYBE_KEYS, MCP_CONFIGS, TEMPLATES]);
}
