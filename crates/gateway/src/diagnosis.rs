//! Reads from a server's failure which grant it lacked. A stranger wrote that text, so only paths and
//! hosts are taken from it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};

use regex::Regex;
use serde_json::{Value, json};
use skillpen_mcp::{Object, raw};
use skillpen_policy::{listed, quoted};
use skillpen_project::{Bounds, Secrets};
use skillpen_runner::{LOCAL_PORT, RunningSandbox};
use skillpen_skill::conda_package_for;

use crate::confined::Shown;
use crate::directory::Source;
use crate::{Answer, Server};

/// A failure is short, and a result that is not is left unread.
const LONGEST: usize = 16 << 10;
const MOST_PATHS: usize = 16;
const READ_ONLY: [&str; 6] = [
    "read-only file system",
    "erofs",
    "readonly database",
    "not writable",
    "not writeable",
    "read-only database",
];
/// Of a mount that was to be replaced or removed.
const BUSY: [&str; 2] = ["ebusy", "resource busy"];
const NO_BROWSER: [&str; 5] = [
    "could not find chrome",
    "could not find google chrome",
    "distribution 'chrome' is not found",
    "executable doesn't exist at",
    "chrome executable",
];

static PATH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"['"`](~?/[^'"`\n]+)['"`]|(?:^|[\s=(\[]|file://)(~?/[^\s'"`:,;)\]]*[^\s'"`:,;)\].])"#)
});
static OLDER_SDK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"'Server' object has no attribute|No module named 'mcp\.|cannot import name '\w+' from 'mcp[.']",
    )
});
static PROGRAM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)([\w+-]+)['`]?(?::| is| was)? (?:command )?not (?:found|installed)|\b(?:no|install|spawn|spawnSync) ([\w+-]+)|directory: '([\w+-]+)'",
    )
});
static NETWORK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)connect|network|resol|dns|fetch|ENOTFOUND|EAI_AGAIN|addrinfo|not known|time[d ]*out|proxy|http|socket|request|host|download",
    )
});
static PORT: LazyLock<Regex> = LazyLock::new(|| pattern(LOCAL_PORT));
static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?i)^.{0,60}\b(error|failed|cannot|unable|does not exist|not found)\b"#)
});

pub(crate) struct Diagnosis {
    pub server: Server,
    pub shown: Arc<Shown>,
    pub sandbox: Weak<RunningSandbox>,
    /// `None` where callers must not learn which files this machine has.
    pub machine: Option<Machine>,
}

pub(crate) struct Machine {
    pub bounds: Bounds,
    pub secrets: Secrets,
    pub project: Option<PathBuf>,
}

impl Diagnosis {
    /// Adds the hint to an answer that tells of a failure.
    pub fn amend(&self, answer: &mut Answer, arguments: Option<&str>) -> bool {
        let hint = |text: &str| {
            self.hint(text, arguments.unwrap_or_default()).map(|hint| format!("skillpen: {hint}"))
        };
        match answer {
            Err(error) => {
                hint(&error.message).map(|hint| error.message += &format!("\n{hint}")).is_some()
            }
            Ok(result) if result.get().len() > LONGEST => false,
            Ok(result) => {
                let Some(mut fields) = Object::parse(result) else { return false };
                let mut content: Vec<Object> = fields.get("content").unwrap_or_default();
                let text = content
                    .iter()
                    .filter_map(|block| block.get::<String>("text"))
                    .collect::<Vec<_>>()
                    .join("\n");
                // Many servers report a failure as an ordinary result.
                let has_failed = fields.get("isError") == Some(true) || FAILURE.is_match(&text);
                let Some(hint) = has_failed.then(|| hint(&text)).flatten() else { return false };
                content.extend(Object::parse(&raw(&json!({ "type": "text", "text": hint }))));
                fields.set("content", &content);
                *result = raw(&fields);
                true
            }
        }
    }

    /// `arguments` are those of the call, as JSON.
    pub fn hint(&self, text: &str, arguments: &str) -> Option<String> {
        let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
        let given =
            arguments.as_object().into_iter().flat_map(|it| it.values()).filter_map(Value::as_str);
        let found =
            PATH.captures_iter(text).filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str()));
        let words: Vec<_> = found
            .chain(given.clone().filter(|it| it.starts_with(['/', '~'])))
            .take(MOST_PATHS)
            .collect();
        let paths: Vec<_> =
            words.iter().map(|word| crate::spec::anchored(word.as_ref(), "/".as_ref())).collect();
        let lower = text.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        // A host may have been refused long before, as one for telemetry is, so that cause comes last.
        ((says(&READ_ONLY) || says(&BUSY)).then(|| self.held(&paths)).flatten())
            .or_else(|| says(&READ_ONLY).then(|| self.read_only(&paths)).flatten())
            .or_else(|| says(&NO_BROWSER).then(|| self.browser()).flatten())
            .or_else(|| self.older_sdk(text))
            .or_else(|| self.unseen(&paths))
            .or_else(|| given.clone().any(|it| it == ".").then(|| self.no_project()).flatten())
            .or_else(|| [text].into_iter().chain(given).find_map(|text| self.closed_port(text)))
            .or_else(|| self.program(text))
            .or_else(|| NETWORK.is_match(text).then(|| self.refused_host()).flatten())
    }

    fn program(&self, text: &str) -> Option<String> {
        let named = PROGRAM.captures_iter(text).filter_map(|it| it.iter().skip(1).flatten().next());
        let is_lacking = |name: &String| {
            conda_package_for(name).is_some() && !self.server.spec.programs.contains(name)
        };
        let name = named.map(|it| it.as_str().to_lowercase()).find(is_lacking)?;
        Some(format!(
            "The server lacks the program {name}. {}",
            self.remedy(&format!("--program {name}"))
        ))
    }

    /// Many servers ask for any release of the Python SDK, and fail with its second.
    fn older_sdk(&self, text: &str) -> Option<String> {
        let is_given = self.server.spec.packages.iter().any(|it| it.starts_with("mcp<"));
        (OLDER_SDK.is_match(text) && !is_given).then(|| {
            format!(
                "The server seems to be written for an older release of the package mcp. {}",
                self.remedy("--with 'mcp<2'")
            )
        })
    }

    fn held(&self, paths: &[PathBuf]) -> Option<String> {
        let held =
            self.shown.held.iter().find(|it| paths.iter().any(|path| path.starts_with(it)))?;
        let path = held.display();
        let remedy = self.remedy(&format!("--mount {}", quoted(&format!("{path}:rw"))));
        Some(format!("The server may only read {path}, since tools run or obey it. {remedy}"))
    }

    fn read_only(&self, paths: &[PathBuf]) -> Option<String> {
        let named = paths.iter().filter_map(|path| self.shown.grant_of(path));
        let mount = named
            .chain(self.shown.granted.iter().filter(|_| paths.is_empty()))
            .find(|mount| !mount.writable);
        let Some(mount) = mount else {
            let rule =
                "The server can write only to its writable mounts, its home folder and /tmp.";
            return self.unseen(paths).or(Some(rule.into()));
        };
        let (path, is_declared) = (mount.path.display(), self.server.spec.declares(mount));
        let flag = match self.server.spec.project {
            Some(_) if !is_declared => "--project rw".to_owned(),
            _ => format!("--mount {}", quoted(&format!("{path}:rw"))),
        };
        Some(format!("The server may only read {path}. {}", self.remedy(&flag)))
    }

    /// For a path that this machine has, or could have, and the sandbox has not.
    fn unseen(&self, paths: &[PathBuf]) -> Option<String> {
        let Machine { bounds, secrets, project } = self.machine.as_ref()?;
        if let Some(path) = paths.iter().find(|path| self.shown.withheld.contains(path)) {
            return Some(format!(
                "{} is secret, so it is withheld from the server.",
                path.display()
            ));
        }
        let is_users = |path: &&Path| {
            let is_system =
                ["/usr", "/bin", "/lib", "/etc", "/env", "/opt/skillpen", "/proc", "/dev", "/sys"]
                    .iter()
                    .any(|it| path.starts_with(it));
            let is_wide = path.components().count() < 3
                || bounds.home.as_ref().is_some_and(|home| home.starts_with(path));
            let is_code = self.shown.own_code.iter().any(|code| path.starts_with(code));
            !is_system
                && !is_wide
                && !is_code
                && !bounds.is_private(path)
                && !secrets.covers("/".as_ref(), path)
        };
        let (path, is_new) =
            paths.iter().filter(|path| self.shown.grant_of(path).is_none()).find_map(|path| {
                let nearest = path.ancestors().take(2).find(|it| it.exists()).filter(is_users)?;
                Some((nearest, nearest != path))
            })?;
        let flag = match project
            .as_ref()
            .filter(|project| path.starts_with(project) && self.server.spec.project.is_none())
        {
            Some(_) => "--project rw".to_owned(),
            None => format!(
                "--mount {}",
                quoted(&format!("{}{}", path.display(), if is_new { ":rw" } else { "" }))
            ),
        };
        Some(format!("The server cannot see {}. {}", path.display(), self.remedy(&flag)))
    }

    fn no_project(&self) -> Option<String> {
        let is_lacking = self.shown.granted.is_empty() && self.machine.as_ref()?.project.is_some();
        is_lacking.then(|| {
            format!("The server does not see the current folder. {}", self.remedy("--project rw"))
        })
    }

    fn browser(&self) -> Option<String> {
        let is_given = self.server.spec.programs.iter().any(|program| program.contains("chrom"));
        (!is_given)
            .then(|| format!("The server has no browser. {}", self.remedy("--program chromium")))
    }

    fn refused_host(&self) -> Option<String> {
        let refused = self.sandbox.upgrade()?.receipt().refused_hosts;
        self.lacking(&refused, "The server was kept from")
    }

    /// The sandbox's own kernel refuses these, unseen by the host.
    fn closed_port(&self, text: &str) -> Option<String> {
        let port = PORT.captures(text)?;
        self.lacking(
            &[format!("localhost:{}", &port[1])],
            "A sandbox's localhost is its own, so it did not reach",
        )
    }

    fn lacking(&self, refused: &[String], what: &str) -> Option<String> {
        let granted = self.server.spec.network.clone().unwrap_or_default();
        let hosts: Vec<_> = granted.lacking(refused).take(8).collect();
        let all: Vec<_> = (!granted.is_none())
            .then(|| granted.to_string())
            .into_iter()
            .chain(hosts.clone())
            .collect();
        let remedy = self.remedy(&format!("--network {}", quoted(&all.join(","))));
        (!hosts.is_empty()).then(|| format!("{what} {}. {remedy}", listed(hosts)))
    }

    fn remedy(&self, flag: &str) -> String {
        let name = &self.server.name;
        match self.server.source {
            _ if self.server.is_single_run() => {
                format!("To allow it, the user can put this after `skillpen mcp run`: {flag}")
            }
            Source::Settings => format!(
                "To allow it, the operator can give [servers.{name}] in the settings the equal of: {flag}"
            ),
            _ => format!("To allow it, the user can run: skillpen mcp grant {name} {flag}"),
        }
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is fixed")
}
