//! Reads from the end of a failed script's output what it lacked. A stranger wrote that, so only
//! plain names are taken from it.

use regex::bytes::RegexBuilder;
use skillpen_policy::quoted;
use skillpen_skill::{Ecosystem, Needs, conda_package_for, npm_package_for, python_package_for};

use crate::ResolvedSkill;
use crate::install::named_package;

const PYTHON_MODULE: &[&str] = &[r"No module named '?([\w.]+)"];
const PIP_ADVICE: &[&str] = &[r#"pip3? install ['"]?(\w(?:[\w.-]*\w)?)"#];
const CHANGED_MODULE: &[&str] =
    &[r"cannot import name '\w+' from '([\w.]+)' \(/env/", r"module '([\w.]+)' has no attribute"];
const NPM_MODULE: &[&str] = &[
    r#"Cannot find (?:module|package) ['"](@?\w[\w./-]*)['"]"#,
    r"npm error network request to \S+/(\w[\w.-]*) failed",
];
const R_PACKAGE: &[&str] = &[r"there is no package called [^\w\s]+([\w.]+)"];
const PROGRAM: &[&str] = &[
    r"(\w[\w.+-]*): (?:command )?not found",
    r"command not found: (\w[\w.+-]*)",
    r"The term '(\w[\w.+]*)' is not recognized",
    r"spawn(?:Sync)? (\w[\w.+-]*) ENOENT",
    r#"Executable not found in \$PATH: "(\w[\w.+-]*)""#,
    r"(?s)_execute_child.*No such file or directory: '(\w[\w.+-]*)'",
    r"env: [^\w\s]*(\w[\w.+-]*)[^\w\s]*: No such file",
];
const VARIABLE: &[&str] = &[
    r"(?s)environ.*KeyError: '([A-Z][A-Z0-9_]+)'",
    r"([A-Z][A-Z0-9_]+): (?:unbound variable|parameter (?:null or )?not set)",
];
const NO_CONNECTION: &[&str] = &[
    "Connection refused",
    "ECONNREFUSED",
    "Failed to connect",
    "Network is unreachable",
    "ENETUNREACH",
];
pub const LOCAL_PORT: &str = r"(?:localhost|127\.0\.0\.1)(?::| port |', port=)(\d+)";
const MISSING_FILE: &[&str] = &[
    r"(?:No such file or directory:|no such file or directory, \w+) '([\w./ -]+)'",
    r"([\w./-]+): No such file or directory",
];
const ASKING_WORDS: &[&str] = &[
    "set", "unset", "export", "missing", "required", "requires", "need", "needs", "provide", "no",
    "not", "empty", "error",
];
const KEY_WORDS: &[&str] =
    &["key", "token", "credentials", "401", "unauthorized", "authentication", "api_key"];
const SECRET_WORDS: [&str; 5] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL"];

pub(super) struct FailedRun<'a> {
    pub skill: &'a ResolvedSkill,
    pub needs: &'a Needs,
    pub refused_hosts: &'a [String],
    pub output_tail: String,
}

impl FailedRun<'_> {
    pub fn cause(&self) -> Option<String> {
        // An installer that was kept from its registry is the cause of whatever is missing afterwards.
        self.host()
            .filter(|_| self.needs.calls_installer)
            .or_else(|| self.module())
            .or_else(|| self.program())
            .or_else(|| self.host())
            .or_else(|| {
                self.last(VARIABLE)
                    .filter(|name| !self.skill.grant.env.contains_key(*name))
                    .map(|name| self.variable(name))
            })
            .or_else(|| self.closed_port())
            .or_else(|| self.asked_variable().map(|name| self.variable(name)))
            .or_else(|| self.own_file())
            .or_else(|| self.file_around_skill())
            .or_else(|| self.changed_package())
            .or_else(|| self.advised_package())
            .or_else(|| self.read_only())
            .or_else(|| self.unset_key().map(|name| self.variable(name)))
    }

    pub fn host(&self) -> Option<String> {
        let granted = self.skill.grant.network.clone().unwrap_or_default();
        let hosts: Vec<_> = granted.lacking(self.refused_hosts).take(8).collect();
        if hosts.is_empty() {
            return None;
        }
        let kept = (!granted.is_none()).then(|| granted.to_string());
        let all: Vec<_> = kept.into_iter().chain(hosts.clone()).collect();
        let flags = format!("--network {}", quoted(&all.join(",")));
        let for_installs = match self.needs.calls_installer && granted.is_none() {
            true => {
                "\nIf its job is to install packages into the project, give it these instead: --network registries --workspace ."
            }
            false => "",
        };
        Some(format!(
            "The script was kept from {}. Do you trust it there? {}{for_installs}",
            hosts.join(", "),
            self.skill.remedy(&flags)
        ))
    }

    /// For a script that succeeded, so one line must name both the failure and the port.
    pub fn refused_port(&self) -> Option<String> {
        let line = self.output_tail.lines().rfind(|line| has_failed_connection(line))?;
        self.lacking_port(last_in(line, &[LOCAL_PORT])?.parse().ok()?)
    }

    fn lacking_port(&self, port: u16) -> Option<String> {
        let granted = self.skill.grant.network.clone().unwrap_or_default();
        granted.lacking(&[format!("localhost:{port}")]).next()?;
        Some(format!(
            "A sandbox's localhost is its own. Was port {port} of this machine meant? {}",
            self.skill.remedy(&format!("--network localhost:{port}"))
        ))
    }

    /// The sandbox's own kernel refuses a port or an address that leads nowhere, unseen by the host.
    fn closed_port(&self) -> Option<String> {
        let port = self.last(&[LOCAL_PORT]).and_then(|port| port.parse::<u16>().ok());
        has_failed_connection(&self.output_tail).then(|| match port {
            Some(port) => self.lacking_port(port).unwrap_or_else(|| format!("Port {port} of this machine is granted, but nothing answered there.")),
            None => format!(
                "A connection failed, as it does to any address or port that is not granted, those of localhost included. {}",
                self.skill.remedy("--network HOST:PORT")
            ),
        })
    }

    fn module(&self) -> Option<String> {
        let python = self.last(PYTHON_MODULE).map(|module| match module {
            // Later releases lack it.
            "pkg_resources" => (module, "setuptools<81".to_owned()),
            _ => (module, python_package_for(module)),
        });
        let npm = || {
            self.last(NPM_MODULE)
                .and_then(|module| Some((module, format!("npm:{}", npm_package_for(module)?))))
        };
        let r = || self.last(R_PACKAGE).map(|name| (name, format!("r:{name}")));
        let (module, package) = python.or_else(npm).or_else(r)?;
        if self.has_package(&package) {
            let remedy = self.skill.remedy("--with PACKAGE");
            return Some(format!(
                "The module `{module}` is still missing with `{package}`, so it belongs to another package or to another release. The skill's author may know which. {remedy}"
            ));
        }
        let advice = match self.needs.imports_from_outside {
            true => {
                "The script looks for modules outside its skill's folder. If this is one of those, give the whole plugin or collection as the source, since a package of that name may be a stranger's."
            }
            false => "Check that the package is the right one.",
        };
        let remedy = self.skill.remedy(&format!("--with {}", quoted(&package)));
        Some(format!("The module `{module}` is missing. {advice} {remedy}"))
    }

    fn changed_package(&self) -> Option<String> {
        let module = format!("{}.", self.last(CHANGED_MODULE)?);
        let holds = |root: &String| module.starts_with(&format!("{root}."));
        let name =
            &self.needs.python.iter().find(|package| package.modules.iter().any(holds))?.name;
        if self.has_package(name) {
            return Some(format!(
                "The script does not work with the release of {name} that was asked for. Try another."
            ));
        }
        let remedy = self.skill.remedy(&format!("--with '{name}<VERSION'"));
        Some(format!("The script may have been written for an older release of {name}. {remedy}"))
    }

    /// Scripts and libraries that catch a failed import say what to install in their own words.
    fn advised_package(&self) -> Option<String> {
        let package = self.last(PIP_ADVICE).filter(|package| !self.has_package(package))?;
        let remedy = self.skill.remedy(&format!("--with {package}"));
        Some(format!("The script asks for the package `{package}`. Do you trust it? {remedy}"))
    }

    fn program(&self) -> Option<String> {
        let name = self.last(PROGRAM)?;
        let mut given = self.skill.grant.programs.iter();
        if let Some(given) = given.find(|given| given.split('=').next() == Some(name)) {
            return Some(format!(
                "The program `{name}` is still missing with --program {given}. Install it on this machine, or name another package of conda-forge."
            ));
        }
        let known = self.needs.programs.iter().find(|program| program.name == name);
        let package =
            known.and_then(|it| it.package.as_ref()).filter(|it| !self.has_package(&it.1.name));
        let flags = match package {
            _ if conda_package_for(name).is_some() => format!("--program {name}"),
            Some((Ecosystem::Python, package)) => format!("--with python:{}", package.name),
            Some((Ecosystem::Npm, package)) => format!("--with npm:{}", package.name),
            None => format!("--program {name}=CONDA_FORGE_PACKAGE"),
        };
        Some(format!("The program `{name}` is missing. {}", self.skill.remedy(&flags)))
    }

    /// Whether the grant has it already, in any version. A hint must not ask for it again.
    fn has_package(&self, package: &str) -> bool {
        let name = |text| named_package(text, &self.needs.runtime.runtime).map(|(_, it)| it.name);
        self.skill.grant.packages.iter().any(|given| name(given) == name(package))
    }

    fn unset(&self) -> impl Iterator<Item = &str> {
        let names = self.needs.variables.iter().map(|need| need.name.as_str());
        names.filter(|name| !self.skill.grant.env.contains_key(*name))
    }

    /// A usage text or a line of a traceback may name a variable that is not the cause.
    fn asked_variable(&self) -> Option<&str> {
        let asks = |line: &&str| !line.contains("environ.") && has_any(line, ASKING_WORDS);
        let words: Vec<_> = self.output_tail.lines().filter(asks).flat_map(words_of).collect();
        self.unset().find(|name| words.contains(name))
    }

    fn unset_key(&self) -> Option<&str> {
        let is_about_keys = has_any(&self.output_tail, KEY_WORDS);
        self.unset().find(|name| is_about_keys && is_secret(name))
    }

    fn own_file(&self) -> Option<String> {
        let path = self.last(MISSING_FILE)?.trim_start_matches("./");
        self.skill.package().files.keys().any(|own| own.as_str() == path).then(|| format!(
            "The script looks for the skill's own `{path}` in its working directory. Hand over a copy at that path, or give the script {}/{path}.",
            self.skill.usual_folder()
        ))
    }

    fn file_around_skill(&self) -> Option<String> {
        let (path, folder) = (self.last(MISSING_FILE)?, self.skill.folder());
        let top = self
            .skill
            .package()
            .top_above(&folder)
            .or(folder.rsplit_once("/skills/").map(|it| it.0));
        let is_around =
            top.is_some_and(|top| !top.is_empty() && path.starts_with(&format!("{top}/")));
        let leaves = path.strip_prefix(&folder).map_or(is_around, |rest| rest.contains("/../.."));
        leaves.then(|| "The script looks for a file outside its skill's folder, and was not given it. `skillpen check` lists the files that it gets from there. If this one belongs to the skill, copy it into the skill's folder, or add --file PATH.".into())
    }

    fn variable(&self, name: &str) -> String {
        if is_secret(name) {
            let remedy = self.skill.remedy(&format!("--secret {name}"));
            format!(
                "The variable {name} is not set. Store it with `skillpen secret set {name} --host HOST`. {remedy}"
            )
        } else {
            format!(
                "The variable {name} is not set. {}",
                self.skill.remedy(&format!("--env {name}=VALUE"))
            )
        }
    }

    fn read_only(&self) -> Option<String> {
        let hint = "A script can write only to the project or its working directory, its HOME and /tmp. Give it an output path in the current folder.";
        ["Read-only file system", "EROFS"]
            .iter()
            .any(|words| self.output_tail.contains(words))
            .then(|| hint.to_owned())
    }

    fn last(&self, patterns: &[&str]) -> Option<&str> {
        last_in(&self.output_tail, patterns)
    }
}

fn last_in<'a>(text: &'a str, patterns: &[&str]) -> Option<&'a str> {
    patterns.iter().find_map(|pattern| {
        let pattern =
            RegexBuilder::new(pattern).unicode(false).build().expect("the patterns are fixed");
        text.get(pattern.captures_iter(text.as_bytes()).last()?.get(1)?.range())
    })
}

fn has_failed_connection(text: &str) -> bool {
    NO_CONNECTION.iter().any(|words| text.contains(words))
}

fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
}

fn has_any(text: &str, wanted: &[&str]) -> bool {
    words_of(text).any(|word| wanted.iter().any(|wanted| word.eq_ignore_ascii_case(wanted)))
}

fn is_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.contains(word))
}
