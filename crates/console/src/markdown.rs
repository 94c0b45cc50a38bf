//! Markdown as pieces that a page builds elements from. No HTML is ever made, so none needs cleaning.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde::Serialize;

/// Elements below this depth are left out, and their text kept. Browsers crash on deep trees.
const DEEPEST: usize = 40;

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Piece {
    Text(String),
    /// A kind of element, and a link's or an image's address or a list's first number.
    Open(&'static str, Option<String>),
    Close,
}

pub fn markdown(text: &str) -> Vec<Piece> {
    use Piece::{Close, Open, Text};
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let (mut pieces, mut depth) = (Vec::new(), 0);
    for event in Parser::new_ext(text, options) {
        match event {
            Event::Start(tag) => {
                depth += 1;
                pieces.extend((depth <= DEEPEST).then(|| opening(tag)));
            }
            Event::End(_) => {
                pieces.extend((depth <= DEEPEST).then_some(Close));
                depth -= 1;
            }
            Event::Code(code) => {
                pieces.extend([Open("code", None), Text(code.into_string()), Close])
            }
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                pieces.push(Text(text.into_string()))
            }
            Event::SoftBreak => pieces.push(Text("\n".into())),
            Event::HardBreak => pieces.extend([Open("br", None), Close]),
            Event::Rule => pieces.extend([Open("hr", None), Close]),
            Event::TaskListMarker(is_done) => {
                pieces.push(Text(if is_done { "☑ " } else { "☐ " }.into()))
            }
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }
    pieces
}

fn opening(tag: Tag<'_>) -> Piece {
    let kind = match tag {
        Tag::Link { link_type: pulldown_cmark::LinkType::Email, dest_url, .. } => {
            return Piece::Open("link", Some(format!("mailto:{dest_url}")));
        }
        Tag::Link { dest_url, .. } => return Piece::Open("link", Some(dest_url.into_string())),
        Tag::Image { dest_url, .. } => return Piece::Open("image", Some(dest_url.into_string())),
        Tag::List(Some(first)) => return Piece::Open("ol", Some(first.to_string())),
        // The page has the first two levels for itself.
        Tag::Heading { level, .. } => ["h3", "h4", "h5", "h6", "h6", "h6"][level as usize - 1],
        Tag::Paragraph => "p",
        Tag::BlockQuote(_) => "blockquote",
        Tag::CodeBlock(_) | Tag::HtmlBlock => "pre",
        Tag::List(None) => "ul",
        Tag::Item => "li",
        Tag::Table(_) => "table",
        Tag::TableHead => "head",
        Tag::TableRow => "tr",
        Tag::TableCell => "td",
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "del",
        _ => "span",
    };
    Piece::Open(kind, None)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn html_is_text() {
        assert_eq!(
            json!(markdown("*a* <b onclick=x>")),
            json!([["p", null], ["em", null], "a", null, " ", "<b onclick=x>", null])
        );
        assert_eq!(
            json!(markdown("<script>x</script>")),
            json!([["pre", null], "<script>x</script>", null])
        );
    }

    #[test]
    fn deep_nesting_is_flattened_and_keeps_its_text() {
        let pieces = markdown(&format!("{}deep", ">".repeat(10_000)));
        assert_eq!(pieces.len(), 2 * DEEPEST + 1);
        assert_eq!(pieces[DEEPEST], Piece::Text("deep".into()));
    }
}
