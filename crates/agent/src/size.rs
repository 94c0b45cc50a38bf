//! Estimates of size. Each provider has its own tokenizer, and most are not public.

use crate::{Message, Part, ToolSpec};

const IMAGE_TOKENS: u64 = 1600;
const MESSAGE_TOKENS: u64 = 4;

/// Four ASCII characters to a token, and one for each other character.
pub fn tokens_in(text: &str) -> u64 {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    (ascii.div_ceil(4) + text.chars().count() - ascii) as u64
}

/// The start and the end of a text, in about `most` bytes.
pub fn abridged(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let (head, tail) =
        (text.floor_char_boundary(most - most / 4), text.ceil_char_boundary(text.len() - most / 4));
    format!("{}\n[{} bytes are left out here.]\n{}", &text[..head], tail - head, &text[tail..])
}

impl ToolSpec {
    pub fn tokens(&self) -> u64 {
        tokens_in(&serde_json::to_string(self).unwrap_or_default())
    }
}

impl Message {
    pub fn tokens(&self) -> u64 {
        let of_part = |part: &Part| match part {
            Part::Text(text) => tokens_in(text),
            Part::Image { .. } => IMAGE_TOKENS,
        };
        let content: u64 = match self {
            Self::User(parts) => parts.iter().map(of_part).sum(),
            Self::Note(text) => tokens_in(text),
            Self::Tool { outcome, .. } => outcome.parts.iter().map(of_part).sum(),
            Self::Assistant(said) => {
                let calls = said.calls.iter().flat_map(|call| [&call.name, &call.arguments]);
                calls.chain([&said.text]).map(|text| tokens_in(text)).sum()
            }
        };
        content + MESSAGE_TOKENS
    }
}

/// The provider's last count, and an estimate of what came after it. `prefix` is for the system
/// prompt and the tools, and is needed only where there is no count.
pub(crate) fn context_tokens(history: &[Message], prefix: impl FnOnce() -> u64) -> u64 {
    let mut since = 0;
    for message in history.iter().rev() {
        match message {
            Message::Assistant(said) if let Some(counted) = said.tokens => return counted + since,
            _ => since += message.tokens(),
        }
    }
    prefix() + since
}
