//! Names that cannot be derived. Each table is one string, which costs nothing at start-up.

use memchr::memmem;

use crate::{Version, VersionRange};

/// Words with white space around them.
#[derive(Clone, Copy)]
pub struct Words(pub &'static str);

impl Words {
    pub fn has(self, word: &str) -> bool {
        let text = self.0.as_bytes();
        let is_gap = |at: usize| text.get(at).is_none_or(u8::is_ascii_whitespace);
        !word.is_empty()
            && !word.contains(|c: char| c.is_ascii_whitespace())
            && memmem::find_iter(text, word)
                .any(|at| is_gap(at.wrapping_sub(1)) && is_gap(at + word.len()))
    }
}

/// Lines of a key and its values, below a heading.
#[derive(Clone, Copy)]
struct Rows(&'static str);

impl Rows {
    fn get(self, key: &str) -> Option<&'static str> {
        let start = format!("\n{key} ");
        let at = memmem::find(self.0.as_bytes(), start.as_bytes())?;
        self.0[at + start.len()..].lines().next().filter(|_| !key.contains(char::is_whitespace))
    }
}

pub(crate) const PYTHON_STANDARD: Words = Words(include_str!("python-standard.txt"));
pub(crate) const RUBY_STANDARD: Words = Words(include_str!("ruby-standard.txt"));
/// Shell builtins, and the programs that every Linux has.
pub(crate) const EVERYWHERE: Words = Words(include_str!("everywhere.txt"));
const PYTHON_PACKAGES: Rows = Rows(include_str!("python-packages.txt"));
const PYTHON_VERSIONS: Rows = Rows(include_str!("python-versions.txt"));
const CONDA_PACKAGES: Rows = Rows(include_str!("conda-packages.txt"));

const NODE_STANDARD: Words = Words(
    "assert async_hooks buffer child_process cluster console constants crypto dgram \
     diagnostics_channel dns domain events fs http http2 https inspector module net os path \
     perf_hooks process punycode querystring readline repl stream string_decoder sys timers tls \
     trace_events tty url util v8 vm wasi worker_threads zlib bun",
);

/// The distributions that are known to hold a module, the best for a sandbox first, and the part
/// of the module's name that they hold.
pub(crate) fn python_distributions(module: &str) -> Option<(&str, &'static str)> {
    let ends = module.match_indices('.').map(|(at, _)| at).take(3).chain([module.len()]);
    ends.filter_map(|end| Some((&module[..end], PYTHON_PACKAGES.get(&module[..end])?))).last()
}

/// The part of a dotted name that one distribution holds: more than the first in a namespace.
pub(crate) fn python_root(module: &str) -> &str {
    let parts: Vec<_> = module.split('.').take(3).collect();
    let depth = match parts[..] {
        ["google", "cloud", ..] => 3,
        ["azure", "ai" | "storage" | "mgmt" | "keyvault" | "monitor" | "search" | "data", ..] => 3,
        ["azure", "communication" | "messaging", ..] => 3,
        ["opentelemetry", "instrumentation" | "exporter", ..] => 3,
        ["google" | "azure" | "zope" | "jaraco" | "backports" | "sphinxcontrib", ..] => 2,
        _ => 1,
    };
    let length = parts.iter().take(depth).map(|part| part.len() + 1).sum::<usize>() - 1;
    let known = python_distributions(module).map_or(0, |(root, _)| root.len());
    &module[..length.max(known)]
}

/// Whether the module is so widely used that no author would give the name to one of their own.
pub(crate) fn is_well_known_python(module: &str) -> bool {
    const NAMED_AS_THEIR_PACKAGE: Words = Words(
        "aiohttp anthropic boto3 click fastapi flask httpx jinja2 jsonschema lxml markdown matplotlib \
     networkx numpy openai openpyxl pandas pdfplumber playwright plotly polars psutil pyarrow pydantic \
     pypdf pytest reportlab requests rich scipy seaborn sqlalchemy sympy torch tqdm transformers typer",
    );
    python_distributions(module).is_some() || NAMED_AS_THEIR_PACKAGE.has(python_root(module))
}

/// The distribution that most likely holds a module.
pub fn python_package_for(module: &str) -> String {
    let root = python_root(module);
    match PYTHON_PACKAGES.get(root).and_then(|names| names.split(' ').next()) {
        Some(name) => name.to_owned(),
        None => root.replace(['_', '.'], "-").to_ascii_lowercase(),
    }
}

/// The versions that have a standard module, or a name in one, if not all do.
pub(crate) fn python_versions_with(name: &str) -> Option<VersionRange> {
    PYTHON_VERSIONS.get(name).map(VersionRange::parse)
}

pub(crate) fn node_versions_with(specifier: &str) -> Option<VersionRange> {
    Some(VersionRange::at_least(match specifier {
        "node:sqlite" => Version(22, 13),
        "node:test" => Version(18, 0),
        _ => return None,
    }))
}

/// The package that an import names, unless it names a file or a part of the runtime.
pub fn npm_package_for(specifier: &str) -> Option<String> {
    let specifier = specifier.strip_prefix("npm:").unwrap_or(specifier);
    let scope = if specifier.starts_with('@') { specifier.find('/')? + 1 } else { 0 };
    let end = specifier[scope..].find(['/', '@']).map_or(specifier.len(), |end| scope + end);
    let name = &specifier[..end];
    (is_npm_name(name) && !NODE_STANDARD.has(name)).then(|| name.to_owned())
}

pub(crate) fn is_npm_name(name: &str) -> bool {
    const LONGEST: usize = 214;
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.len() <= LONGEST
        && match name.strip_prefix('@').and_then(|name| name.split_once('/')) {
            Some((scope, name)) => is_part(scope) && is_part(name),
            None => is_part(name),
        }
}

/// The conda-forge package that holds a program, if it is one that we know.
pub fn conda_package_for(program: &str) -> Option<&'static str> {
    CONDA_PACKAGES.get(program)
}
