//! Hides secrets' values in text and in streams. A star takes the place of each byte, so lengths
//! that were announced stay true.

use std::mem::take;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use memchr::memmem::Finder;

use super::substitute::for_query;

/// A shorter run of Base64 would match by chance.
const SHORTEST_ENCODED: usize = 6;
/// A shorter value may be part of a key that a protocol needs, or of an ordinary word.
const SHORTEST_DISTINCT: usize = 12;
/// A shorter value is no secret, and would be found in most texts.
const SHORTEST: usize = 4;
/// Their values are words of a protocol.
const PROTOCOL_KEYS: [&str; 4] = [r#""type""#, r#""role""#, r#""method""#, r#""mimeType""#];
/// Enough to see a colour code before a word.
const LOOK_BEHIND: usize = 16;

#[derive(Clone, Default)]
pub struct Mask {
    forms: Arc<[Form]>,
}

struct Form {
    finder: Finder<'static>,
    /// It is masked only where it is a whole word, since it may be part of another.
    is_word: bool,
}

/// One stream's progress. It holds back only an end that could be the start of a value.
pub struct Masking {
    mask: Mask,
    /// The last bytes that were passed on, and then those that are held back.
    recent: Vec<u8>,
    /// Those that are held back, with what is already known to be part of a value masked.
    shown: Vec<u8>,
}

impl Mask {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut forms: Vec<_> =
            values.into_iter().filter(|value| value.len() >= SHORTEST).flat_map(forms).collect();
        forms.sort();
        forms.dedup();
        let form = |(text, is_word): &(String, bool)| Form {
            finder: Finder::new(text).into_owned(),
            is_word: *is_word,
        };
        Self { forms: forms.iter().map(form).collect() }
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        !self.is_empty() && self.bytes(bytes) != bytes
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
            let key = bytes[..start - 1].trim_ascii_end().strip_suffix(b":").unwrap_or_default();
            let is_structure = bytes[at + 1..].trim_ascii_start().starts_with(b":")
                || PROTOCOL_KEYS.iter().any(|it| key.trim_ascii_end().ends_with(it.as_bytes()));
            if hidden < SHORTEST_DISTINCT && is_structure {
                shown[start..at].copy_from_slice(&bytes[start..at]);
            }
            at += 1;
        }
        String::from_utf8_lossy(&shown).into_owned()
    }

    pub fn bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut shown = bytes.to_vec();
        self.cover(bytes, &mut shown, true);
        shown
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    pub fn stream(&self) -> Masking {
        Masking { mask: self.clone(), recent: Vec::new(), shown: Vec::new() }
    }

    /// `shown` stands for the end of `bytes`.
    fn cover(&self, bytes: &[u8], shown: &mut [u8], is_whole: bool) {
        let start = bytes.len() - shown.len();
        for Form { finder, is_word } in self.forms.iter() {
            let mut from = start;
            while let Some(at) = finder.find(&bytes[from..]).map(|at| from + at) {
                let end = at + finder.needle().len();
                let ends_a_word = bytes.get(end).map_or(is_whole, |next| !is_in_word(next));
                if !is_word || ends_a_word && may_start_a_word(&bytes[..at]) {
                    shown[at - start..end - start].fill(b'*');
                }
                from = at + 1;
            }
        }
    }

    /// How long the longest end of `bytes` is that a value, or the word around one, could go on from.
    fn undecided(&self, bytes: &[u8]) -> usize {
        let lengths = self.forms.iter().filter_map(|Form { finder, is_word }| {
            let form = finder.needle();
            let earliest = bytes.len().saturating_sub(form.len() - usize::from(!is_word));
            let candidates = memchr::memchr_iter(form[0], &bytes[earliest..]);
            let mut ends = candidates.map(|at| &bytes[earliest + at..]);
            ends.find(|end| form.starts_with(end)).map(<[u8]>::len)
        });
        lengths.max().unwrap_or(0)
    }
}

impl Masking {
    /// Returns what can be passed on now.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.recent.extend_from_slice(bytes);
        self.shown.extend_from_slice(bytes);
        self.mask.cover(&self.recent, &mut self.shown, false);
        let held = self.mask.undecided(&self.recent[self.recent.len() - self.shown.len()..]);
        self.recent.drain(..self.recent.len().saturating_sub(held + LOOK_BEHIND));
        let rest = self.shown.split_off(self.shown.len() - held);
        std::mem::replace(&mut self.shown, rest)
    }

    /// Returns what was held back, and starts afresh.
    pub fn finish(&mut self) -> Vec<u8> {
        self.mask.cover(&take(&mut self.recent), &mut self.shown, true);
        take(&mut self.shown)
    }
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// An escape such as `\n`, `%3D` or a colour code may end in a letter, and is no part of a word.
fn may_start_a_word(before: &[u8]) -> bool {
    let before = &before[before.len().saturating_sub(LOOK_BEHIND)..];
    match before {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _] | [] => true,
        [code @ .., b'm'] => {
            code.iter().rfind(|it| !it.is_ascii_digit() && **it != b';') == Some(&b'[')
        }
        [.., last] => !is_in_word(last),
    }
}

/// The value as programs usually repeat it: plain, as a host's name, in a URL, in JSON, in Base64.
/// Each comes with whether it could be part of an ordinary word or number.
fn forms(value: &str) -> Vec<(String, bool)> {
    let is_plain =
        |part: &str| part.chars().all(char::is_alphabetic) || part.chars().all(char::is_numeric);
    let is_word =
        value.len() < SHORTEST_DISTINCT && value.split(['-', '.', '_', ' ']).all(is_plain);
    let (in_url, quoted) = (for_query(value), serde_json::Value::from(value).to_string());
    let in_json = &quoted[1..quoted.len() - 1];
    let plain = [
        value.to_owned(),
        if is_word { value.to_owned() } else { value.to_ascii_lowercase() },
        in_url.replace("%2F", "/"),
        in_url.replace("%20", "+"),
        in_url,
        in_json.replace('/', "\\/"),
        in_json.to_owned(),
    ];
    let mut forms = Vec::from(plain.map(|form| (form, is_word)));
    if !is_word && value.is_ascii() {
        let in_utf16: Vec<_> = value.chars().map(String::from).collect();
        forms.push((in_utf16.join("\0"), false));
    }
    // Inside a longer text, such as Basic credentials, it starts at any of three offsets. Only the
    // characters that its neighbours have no part in are known.
    for offset in 0..3usize {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], value.as_bytes()].concat());
        let own = encoded.get((offset * 4).div_ceil(3)..(offset + value.len()) * 4 / 3);
        if let Some(own) = own.filter(|own| own.len() >= SHORTEST_ENCODED) {
            forms.extend(
                [own.to_owned(), own.replace('+', "-").replace('/', "_")].map(|it| (it, false)),
            );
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
            (r#"{"type": "name","text":"name"}"#, r#"{"type": "name","text":"****"}"#),
            (r#"{"a-very-long-secret" : 1}"#, r#"{"******************" : 1}"#),
            ("[INFO] pin=1234", "[INFO] pin=****"),
        ] {
            assert_eq!(mask.json(text), expected);
        }
    }

    #[test]
    fn a_value_is_masked_however_the_stream_is_cut() {
        let mask = Mask::new(["a1a1", "1bcd", "Test", "no", "end-1"]);
        for (text, expected) in [
            ("end-1 frontend-1 end-10", "***** frontend-1 end-10"),
            ("a1 a1a1a1 a1bcd a1a1bcd a1a", "a1 ****** a**** ******* a1a"),
            (
                "Test, Tests, laTest, test, my_Test, no Test",
                "****, Tests, laTest, test, my_Test, no ****",
            ),
            ("a\\nTest a%3DTest \x1b[1;31mTest mTest", "a\\n**** a%3D**** \x1b[1;31m**** mTest"),
        ] {
            assert_eq!(mask.text(text), expected);
            for step in 1..=text.len() {
                let mut stream = mask.stream();
                let mut shown: Vec<u8> =
                    text.as_bytes().chunks(step).flat_map(|piece| stream.push(piece)).collect();
                shown.extend(stream.finish());
                assert_eq!(str::from_utf8(&shown), Ok(expected), "{step}");
            }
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
