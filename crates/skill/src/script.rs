//! Which files are scripts, and what runs them.

use bytes::Bytes;
use memchr::memmem;

use crate::facts::{Facts, Kind, Mention};
use crate::{File, PackagePath, Runtime, path, text};

#[derive(Debug, Clone)]
pub struct Script<'a> {
    pub path: &'a PackagePath,
    pub file: &'a File,
    pub runtime: Runtime,
    pub shebang: Option<Shebang>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shebang {
    /// Without its folder, which is the author's and seldom the reader's.
    pub program: String,
    pub options: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl<'a> Script<'a> {
    pub(crate) fn recognize(path: &'a PackagePath, file: &'a File) -> Option<Self> {
        let by_extension = path
            .extension()
            .and_then(Runtime::of_extension)
            .filter(|_| !path.name().ends_with(".d.ts"));
        let shebang = Shebang::read(&file.content);
        let runtime = match shebang
            .as_ref()
            .map(|shebang| Runtime::of_program(&shebang.program))
            .or(by_extension)?
        {
            Runtime::Node if shebang.is_none() && uses_bun(&file.content) => Runtime::Bun,
            Runtime::Node if shebang.is_none() && uses_deno(&file.content) => Runtime::Deno,
            runtime => runtime,
        };
        Some(Self { path, file, runtime, shebang })
    }

    pub fn is_typescript(&self) -> bool {
        matches!(self.path.extension(), Some("ts" | "mts" | "cts"))
    }

    /// Whether it is Python that works only as a module of its package.
    pub fn has_relative_import(&self) -> bool {
        let is_relative = |import: &Mention| import.name.starts_with('.');
        let text = self.file.text();
        self.runtime == Runtime::Python
            && text.lines().any(|line| line.starts_with("from ."))
            // The line may be part of a template.
            && Facts::of(&self.runtime, None, &text).all(Kind::Import).any(is_relative)
    }

    /// The script as it can run, if it was saved in a way that its runtime or the kernel cannot read.
    pub fn repaired(&self) -> Option<Bytes> {
        let content = &self.file.content;
        let mark = encoding_rs::Encoding::for_bom(content).map(|(encoding, _)| encoding);
        let is_picky =
            self.shebang.is_some() || self.runtime.is_shell() || self.runtime == Runtime::R;
        if mark.is_some_and(|encoding| is_picky || encoding != encoding_rs::UTF_8) {
            return Some(self.file.text().replace("\r\n", "\n").into());
        }
        // A script with a binary payload must keep every byte.
        let has_crlf = is_picky
            && memmem::find(content, b"\r\n").is_some()
            && memchr::memchr(0, content).is_none();
        has_crlf.then(|| {
            let lines = content.split_inclusive(|&byte| byte == b'\n');
            let parts = lines.flat_map(|line| {
                line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"])
            });
            parts.flatten().copied().collect()
        })
    }
}

fn uses_bun(content: &[u8]) -> bool {
    uses_api(content, "Bun.") || imports(content, &["bun\"", "bun'", "bun:"])
}

/// A script that tests for Deno runs on Node too.
fn uses_deno(content: &[u8]) -> bool {
    let tests_for_it = || memmem::find(content, b"typeof Deno").is_some();
    uses_api(content, "Deno.") && !tests_for_it() || imports(content, &["npm:", "jsr:"])
}

fn uses_api(content: &[u8], start: &str) -> bool {
    let starts_a_word = |at: usize| {
        at == 0 || !(content[at - 1].is_ascii_alphanumeric() || b"_.".contains(&content[at - 1]))
    };
    memmem::find_iter(content, start).any(|at| {
        let next = content.get(at + start.len());
        starts_a_word(at) && next.is_some_and(|&next| next.is_ascii_alphabetic() || next == b'$')
    })
}

fn imports(content: &[u8], starts: &[&str]) -> bool {
    let mut forms =
        starts.iter().flat_map(|start| ['"', '\''].map(|quote| format!("from {quote}{start}")));
    forms.any(|form| memmem::find(content, form.as_bytes()).is_some())
}

impl Shebang {
    fn read(content: &[u8]) -> Option<Self> {
        const LONGEST: usize = 512;
        if !content.starts_with(b"#!") && encoding_rs::Encoding::for_bom(content).is_none() {
            return None;
        }
        let start = text::decode(&content[..content.len().min(LONGEST)]);
        let line = start.lines().next()?.strip_prefix("#!")?;
        // Rust's inner attributes start in the same way.
        let mut words = shlex::split(line).filter(|_| !line.starts_with('['))?.into_iter();
        let base_name = |word: String| path::split(&word).1.to_owned();
        let mut shebang = Self { program: base_name(words.next()?), ..Self::default() };
        if shebang.program == "env" {
            shebang.program = loop {
                let word = words.next()?;
                match word.split_once('=') {
                    _ if word.starts_with('-') => {}
                    Some((name, value)) => shebang.env.push((name.to_owned(), value.to_owned())),
                    None => break base_name(word),
                }
            };
        }
        shebang.options = words.collect();
        path::is_plain_name(&shebang.program).then(|| shebang.without_launcher())
    }

    /// Launchers fetch packages or strip types and then start a runtime, as skillpen does itself.
    fn without_launcher(self) -> Self {
        let program = match self.program.as_str() {
            "uv" | "uvx" | "pipx" | "pdm" | "hatch" | "poetry" => "python",
            "bunx" => "bun",
            "powershell" => "pwsh",
            "npx" if self.options.iter().any(|option| option == "bun") => "bun",
            "npx" | "tsx" | "ts-node" => "node",
            _ => return self,
        };
        Self { program: program.to_owned(), options: Vec::new(), env: self.env }
    }
}
