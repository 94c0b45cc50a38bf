//! The YAML header of a SKILL.md, read as leniently as its meaning allows.

mod fence;
mod fields;
mod recover;
mod yaml;

use encoding_rs::UTF_8;
use serde_json::{Map, Value};

use crate::text::line_at;
use crate::{Finding, Refusal};

#[derive(Debug, Clone)]
pub struct Header {
    /// As declared, or else the folder's.
    pub name: String,
    pub description: String,
    pub allowed_tools: Vec<String>,
    /// Every key, known or not, in its order.
    pub fields: Map<String, Value>,
    lines: Vec<(String, usize)>,
}

impl Header {
    /// The line of a key, or of the header's start.
    pub fn line_of(&self, key: &str) -> usize {
        self.lines.iter().find(|(name, _)| name == key).map_or(1, |(_, line)| *line)
    }

    /// For another kind of Markdown file with the same kind of header. Returns its body too.
    pub fn of_document(bytes: &[u8], fallback_name: &str) -> Result<(Self, String), Refusal> {
        Ok((read(bytes, None, fallback_name)?.0, body(&crate::text::decode(bytes))))
    }
}

/// What follows the header.
pub(crate) fn body(text: &str) -> String {
    let header_lines =
        fence::find(text, &mut Vec::new()).map_or(0, |block| block.first_line + block.lines.len());
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    text.split_inclusive('\n').skip(header_lines).collect::<String>().trim().to_owned()
}

/// A top-level key of the header.
struct Field {
    key: String,
    value: Value,
    line: usize,
}

pub(crate) fn read(
    bytes: &[u8],
    folder: Option<&str>,
    fallback_name: &str,
) -> Result<(Header, Vec<Finding>), Refusal> {
    let mut findings = Vec::new();
    let (text, encoding, had_errors) = UTF_8.decode(bytes);
    let fix = "Save it as UTF-8.";
    if encoding != UTF_8 {
        findings.push(
            Finding::spec("encoding", format!("the file is saved as {}", encoding.name()), fix)
                .at_line(1),
        );
    } else if had_errors {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        findings.push(
            Finding::spec("encoding", "the file is not UTF-8, so some characters are lost", fix)
                .at_line(line),
        );
    } else if encoding_rs::Encoding::for_bom(bytes).is_some() {
        let message = "the file starts with a byte-order mark, which some clients do not skip";
        findings
            .push(Finding::letter("encoding", message, "Save it as UTF-8 without one.").at_line(1));
    }

    let block = fence::find(&text, &mut findings)?;
    let fields = recover::parse(&block, &mut findings);
    let header = fields::interpret(fields, folder, fallback_name, &mut findings)?;
    Ok((header, findings))
}
