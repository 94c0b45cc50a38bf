//! Hides secrets' values in text and in streams. A star takes the place of each byte, so lengths
//! that were announced stay true.

use std::mem::take;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use memchr::memmem::Finder;

use super::substitute::for_query;

/// A shorter run of Base64 would match by chance.
const SHORTEST_ENCODED: usize = 6;
/// A shorter value may be part of a key that a protocol needs.
const SHORTEST_IN_KEY: usize = 12;

#[derive(Clone, Default)]
pub struct Mask {
    forms: Arc<[Finder<'static>]>,
}

/// One stream's progress. It holds back only an end that could be the start of a value.
pub(crate) struct Masking {
    mask: Mask,
    held: Vec<u8>,
    /// `held`, with what is already known to be part of a value masked.
    shown: Vec<u8>,
}

impl Mask {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut forms: Vec<_> =
            values.into_iter().flat_map(forms).filter(|form| !form.is_empty()).collect();
        forms.sort();
        forms.dedup();
        Self { forms: forms.iter().map(|form| Finder::new(form).into_owned()).collect() }
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    /// Leaves JSON valid, by masking only in its strings. Anything else is masked as text.
    pub fn json(&self, text: &str) -> String {
        let (bytes, covered) = (text.as_bytes(), self.bytes(text.as_bytes()));
        if covered == bytes || serde_json::from_str::<&serde_json::value::RawValue>(text).is_err() {
            return String::from_utf8_lossy(&covered).into_owned();
        }
        let (mut shown, mut at) = (bytes.to_vec(), 0);
        while let Some(start) = memchr::memchr(b'"', &bytes[at..]).map(|quote| at + quote + 1) {
            let mut hidden = 0;
            at = start;
            while bytes[at] != b'"' {
                let length = match bytes[at..] {
                    [b'\\', b'u', ..] => 6,
                    [b'\\', ..] => 2,
                    _ => 1,
                };
                if covered[at..at + length] != bytes[at..at + length] {
                    shown[at..at + length].fill(b'*');
                    hidden += length;
                }
                at += length;
            }
            if hidden < SHORTEST_IN_KEY && bytes[at + 1..].trim_ascii_start().starts_with(b":") {
                shown[start..at].copy_from_slice(&bytes[start..at]);
            }
            at += 1;
        }
        String::from_utf8_lossy(&shown).into_owned()
    }

    pub(crate) fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut shown = bytes.to_vec();
        self.cover(bytes, &mut shown);
        shown
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    pub(crate) fn stream(&self) -> Masking {
        Masking { mask: self.clone(), held: Vec::new(), shown: Vec::new() }
    }

    fn cover(&self, bytes: &[u8], shown: &mut [u8]) {
        for form in self.forms.iter() {
            let mut from = 0;
            while let Some(at) = form.find(&bytes[from..]).map(|at| from + at) {
                shown[at..at + form.needle().len()].fill(b'*');
                from = at + 1;
            }
        }
    }

    /// Where the longest end of `bytes` starts that a value could go on from.
    fn undecided_from(&self, bytes: &[u8]) -> usize {
        let starts = self.forms.iter().map(Finder::needle).filter_map(|form| {
            let earliest = bytes.len().saturating_sub(form.len() - 1);
            let candidates = memchr::memchr_iter(form[0], &bytes[earliest..]);
            candidates.map(|at| earliest + at).find(|&at| form.starts_with(&bytes[at..]))
        });
        starts.min().unwrap_or(bytes.len())
    }
}

impl Masking {
    /// Returns what can be passed on now.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        self.shown.extend_from_slice(bytes);
        self.mask.cover(&self.held, &mut self.shown);
        let decided = self.mask.undecided_from(&self.held);
        self.held.drain(..decided);
        let rest = self.shown.split_off(decided);
        std::mem::replace(&mut self.shown, rest)
    }

    /// Returns what was held back, and starts afresh.
    pub fn finish(&mut self) -> Vec<u8> {
        self.held.clear();
        take(&mut self.shown)
    }
}

/// The value as programs usually repeat it: plain, as a host's name, in a URL, in JSON, in Base64.
fn forms(value: &str) -> Vec<String> {
    let (in_url, quoted) = (for_query(value), serde_json::Value::from(value).to_string());
    let in_json = &quoted[1..quoted.len() - 1];
    let mut forms = vec![
        value.to_owned(),
        value.to_ascii_lowercase(),
        in_url.replace("%2F", "/"),
        in_url.replace("%20", "+"),
        in_url,
        in_json.replace('/', "\\/"),
        in_json.to_owned(),
    ];
    // Inside a longer text, such as Basic credentials, it starts at any of three offsets. Only the
    // characters that its neighbours have no part in are known.
    for offset in 0..3usize {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], value.as_bytes()].concat());
        let own = encoded.get((offset * 4).div_ceil(3)..(offset + value.len()) * 4 / 3);
        if let Some(own) = own.filter(|own| own.len() >= SHORTEST_ENCODED) {
            forms.extend([own.to_owned(), own.replace('+', "-").replace('/', "_")]);
        }
    }
    forms
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    #[test]
    fn masked_json_keeps_its_numbers_keys_and_escapes() {
        let mask = Mask::new(["1234", "result", "name", "a-very-long-secret"]);
        for (text, expected) in [
            (r#"{"id":1234,"result":"pin 1234"}"#, r#"{"id":1234,"result":"pin ****"}"#),
            (r#"["\name","\u1234 \" 1234"]"#, r#"["*****","****** \" ****"]"#),
            (r#"{"a-very-long-secret" : 1}"#, r#"{"******************" : 1}"#),
            ("[INFO] pin=1234", "[INFO] pin=****"),
        ] {
            assert_eq!(mask.json(text), expected);
        }
    }

    #[test]
    fn a_value_is_masked_however_the_stream_is_cut() {
        let mask = Mask::new(["abab", "bcd"]);
        let text = b"ab ababab abcd ababcd aba";
        for step in 1..=text.len() {
            let mut stream = mask.stream();
            let mut shown: Vec<u8> =
                text.chunks(step).flat_map(|piece| stream.push(piece)).collect();
            shown.extend(stream.finish());
            assert_eq!(str::from_utf8(&shown), Ok("ab ****** a*** ****** aba"), "{step}");
        }
    }

    #[test]
    fn only_what_could_start_a_value_is_held_back() {
        let mut stream = Mask::new(["sk-12345678"]).stream();
        assert_eq!(stream.push(b"data: sk-1\n\n"), b"data: sk-1\n\n");
        assert_eq!(stream.push(b"data: sk-1"), b"data: ");
        assert_eq!(stream.push(b"x\n"), b"sk-1x\n");
    }

    #[test]
    fn a_value_is_masked_in_its_usual_encodings() {
        let value = "Key/with \"odd\"+bytes";
        let mask = Mask::new([value]);
        for form in [
            "Key%2Fwith%20%22odd%22%2Bbytes",
            "Key%2Fwith+%22odd%22%2Bbytes",
            r#"Key\/with \"odd\"+bytes"#,
        ] {
            assert_eq!(mask.text(&format!("<{form}>")), format!("<{}>", "*".repeat(form.len())));
        }
        for user in ["", "a", "ab"] {
            let shown = mask.text(&BASE64_STANDARD.encode(format!("{user}:{value}!")));
            assert!(shown.matches('*').count() >= value.len() * 4 / 3 - 1, "{shown}");
        }
        assert_eq!(mask.text("Key/with another"), "Key/with another");
    }
}
