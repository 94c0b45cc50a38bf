//! Reads `npx` and `uvx` command lines, so that their packages can be installed once and locked.

use std::path::Path;

use skillpen_policy::Error;
use skillpen_skill::{Basis, Evidence, Requirement, Runtime};

use crate::ServerSpec;

/// Starts the program of an installed npm package.
pub(crate) const NPX: &str = "/opt/skillpen/npx";

const NPX_COMMANDS: [&[&str]; 6] =
    [&["npx"], &["bunx"], &["pnpx"], &["npm", "exec"], &["pnpm", "dlx"], &["yarn", "dlx"]];
const UVX_COMMANDS: [&[&str]; 3] = [&["uvx"], &["uv", "tool", "run"], &["pipx", "run"]];
/// They are about asking, output or caches, none of which applies here.
const IGNORED_FLAGS: &str = "-y --yes -q --quiet -s --silent --no-install --prefer-online \
    --prefer-offline --offline --isolated --refresh -n --no-cache --no-progress --native-tls \
    --reinstall -U --upgrade -v --verbose --no-config --no-update-notifier --no-fund --no-audit";
const IGNORED_OPTIONS: [&str; 8] = [
    "--refresh-package",
    "--reinstall-package",
    "--upgrade-package",
    "--cache-dir",
    "--cache",
    "--color",
    "--link-mode",
    "--loglevel",
];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct CommandLine {
    /// Each as `npm:SPEC` or `python:SPEC`. None for a command that is run as it is.
    pub packages: Vec<String>,
    /// The version that was asked for.
    pub python: Option<String>,
    pub words: Vec<String>,
}

impl CommandLine {
    pub fn of(spec: &ServerSpec) -> Result<Self, Error> {
        let command = spec.command.as_deref().unwrap_or_default();
        let name = file_name(command).trim_end_matches(".cmd").trim_end_matches(".exe");
        let words: Vec<_> =
            [name].into_iter().chain(spec.args.iter().map(String::as_str)).collect();
        let after = |starts: &[&[&str]]| {
            starts.iter().find(|start| words.starts_with(start)).map(|start| &words[start.len()..])
        };
        if let Some(rest) = after(&NPX_COMMANDS) {
            return npx(rest);
        }
        if let Some(rest) = after(&UVX_COMMANDS) {
            return uvx(rest);
        }
        if ["docker", "podman"].contains(&name) {
            return Err(Error::invalid(
                format!("`{name}` cannot run in a sandbox"),
                "Leave this server in the client's config, or give it isolation = \"none\".",
            ));
        }
        if command.is_empty() || command.contains(' ') && !command.contains('/') {
            return Err(Error::invalid(
                format!("`{command}` is not a program"),
                "Put the program alone in `command`, and the rest in `args`.",
            ));
        }
        let words = [command.to_owned()].into_iter().chain(spec.args.clone()).collect();
        Ok(Self { words, ..Self::default() })
    }
}

pub fn file_name(command: &str) -> &str {
    Path::new(command).file_name().and_then(|name| name.to_str()).unwrap_or(command)
}

/// Which argument is the script, if the command is an interpreter.
pub(crate) fn script_place(spec: &ServerSpec) -> Option<usize> {
    let name = file_name(spec.command.as_deref()?);
    let is_interpreter = name == "sh" || !matches!(Runtime::of_program(name), Runtime::Other(_));
    let place = spec.args.iter().position(|word| !word.starts_with('-'))?;
    let is_code = spec.args[..place].iter().any(|flag| ["-c", "-e", "-m"].contains(&flag.as_str()));
    (is_interpreter && !is_code).then_some(place)
}

/// The options that have a value, the first other word, and all after that.
type Parts<'a> = (Vec<(&'a str, &'a str)>, &'a str, Vec<String>);

fn parts<'a>(runner: &str, words: &[&'a str], with_value: &[&str]) -> Result<Parts<'a>, Error> {
    let (mut options, mut words) = (Vec::new(), words.iter().copied());
    while let Some(word) = words.next() {
        let (flag, value) =
            word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
        match flag {
            _ if !word.starts_with('-') => {
                return Ok((options, word, words.map(str::to_owned).collect()));
            }
            _ if with_value.contains(&flag) => {
                options.extend(value.or_else(|| words.next()).map(|value| (flag, value)))
            }
            _ if IGNORED_OPTIONS.contains(&flag) => drop(value.or_else(|| words.next())),
            _ if flag == "--" || IGNORED_FLAGS.split(' ').any(|ignored| ignored == flag) => {}
            _ => {
                return Err(Error::invalid(
                    format!(
                        "the option {flag} of {runner} cannot be carried into a locked environment"
                    ),
                    "Leave it out. Registries are read from this machine's npm, pip and uv settings.",
                ));
            }
        }
    }
    Err(Error::invalid(format!("this {runner} command names no package"), "Add one to `args`."))
}

fn npx(words: &[&str]) -> Result<CommandLine, Error> {
    let (options, first, args) = parts("npx", words, &["-p", "--package"])?;
    let mut specs: Vec<_> = options.iter().map(|(_, spec)| *spec).collect();
    let start = if specs.is_empty() {
        specs.push(first);
        let package = Requirement::npm(first, Basis::Declared, Evidence::default());
        vec![NPX.to_owned(), package.ok_or_else(|| no_package(first))?.name]
    } else {
        vec![first.to_owned()]
    };
    let packages = specs.iter().map(|spec| format!("npm:{}", spec.trim_end_matches("@latest")));
    Ok(CommandLine { packages: packages.collect(), python: None, words: [start, args].concat() })
}

fn uvx(words: &[&str]) -> Result<CommandLine, Error> {
    let (options, first, args) =
        parts("uvx", words, &["--from", "--spec", "--with", "-w", "--python", "-p"])?;
    let values = |flags: [&'static str; 2]| {
        options.iter().filter(move |(flag, _)| flags.contains(flag)).map(|(_, value)| *value)
    };
    let program = first.split(|character| "@[=<>~! ".contains(character)).next().unwrap_or(first);
    let main = values(["--from", "--spec"]).next().unwrap_or(first);
    let packages = [main].into_iter().chain(values(["--with", "-w"])).map(|written| {
        let spec = match written.trim_end_matches("@latest") {
            url if url.contains("://") && !url.contains(" @") && url == main => {
                format!("{program} @ {url}")
            }
            spec if spec.contains("://") => spec.to_owned(),
            spec => spec.replace('@', "=="),
        };
        let package = Requirement::python(&spec, Basis::Declared, Evidence::default());
        package.map(|_| format!("python:{spec}")).ok_or_else(|| no_package(written))
    });
    let python = values(["--python", "-p"]).next().map(|version| {
        let numbers = version.split(|character: char| !character.is_ascii_digit());
        numbers.filter(|number| !number.is_empty()).take(2).collect::<Vec<_>>().join(".")
    });
    Ok(CommandLine {
        packages: packages.collect::<Result<_, _>>()?,
        python: python.filter(|version| version.contains('.')),
        words: [vec![program.to_owned()], args].concat(),
    })
}

fn no_package(text: &str) -> Error {
    Error::invalid(
        format!("`{text}` is not a package of a registry"),
        "For code on this machine, mount its folder and run it with node or python3.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<String, String> {
        let mut words = line.split(' ').map(str::to_owned);
        let spec =
            ServerSpec { command: words.next(), args: words.collect(), ..Default::default() };
        let CommandLine { packages, python, words } =
            CommandLine::of(&spec).map_err(|error| error.message)?;
        Ok(format!("{} | {} | {}", packages.join(" "), python.unwrap_or_default(), words.join(" ")))
    }

    #[test]
    fn a_runners_command_line_gives_its_packages_and_its_program() {
        for (line, wanted) in [
            (
                "npx -y @a/files@latest /srv -y",
                "npm:@a/files |  | /opt/skillpen/npx @a/files /srv -y",
            ),
            ("/usr/bin/npx --yes files@1.2", "npm:files@1.2 |  | /opt/skillpen/npx files"),
            ("npm exec --package=a -p b -- serve", "npm:a npm:b |  | serve"),
            ("uvx clock@0.6 --zone=UTC", "python:clock==0.6 |  | clock --zone=UTC"),
            (
                "uvx -p python3.12 --from kit[all] --with x>=2 go",
                "python:kit[all] python:x>=2 | 3.12 | go",
            ),
            ("uv tool run clock@latest", "python:clock |  | clock"),
            ("uvx --refresh-package clock --color=never clock", "python:clock |  | clock"),
            ("node server.js", " |  | node server.js"),
        ] {
            assert_eq!(read(line).as_deref(), Ok(wanted), "{line}");
        }
        for (line, cause) in [
            ("npx -y", "names no package"),
            ("npx --registry=https://example.com a", "--registry"),
            ("uvx --from ./here go", "not a package"),
            ("docker run -i a", "cannot run in a sandbox"),
        ] {
            assert!(read(line).unwrap_err().contains(cause), "{line}");
        }
    }
}
