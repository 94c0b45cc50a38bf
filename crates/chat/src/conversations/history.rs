//! Takes turns out of what the model is sent. Each turn has one message of the user's, which stays
//! as a mark even when it is emptied, so turns can be counted from the end.

use skillpen_agent::{LOAD_SKILL, Message, Part};
use skillpen_policy::listed;

const MENTION_NOTE: &str = "[skillpen] The user names these skills below:";
const WITHDRAWN: &str = "[skillpen] A message of the user's stood here, and was taken back.";

/// Why a turn did not come to its end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setback {
    Stopped,
    /// The model or its provider would not take something in it.
    Refused,
    /// For a reason that has nothing to do with its content.
    Failed,
}

pub(super) fn mention_note(skills: &[String]) -> String {
    format!(
        "{MENTION_NOTE} {}. Before anything else, call {LOAD_SKILL} for each.",
        skills.join(", ")
    )
}

/// Keeps the last turn's message from being acted on later. Returns whether it did.
pub(super) fn withdraw(history: &mut Vec<Message>, setback: Setback) -> bool {
    let Some(start) = start_of(history, 0) else { return false };
    let calls = history[start..].iter().flat_map(|message| match message {
        Message::Assistant(said) => &said.calls[..],
        _ => &[],
    });
    let called: std::collections::BTreeSet<_> = calls.map(|call| call.name.clone()).collect();
    let has_reply = history[start..]
        .iter()
        .any(|message| matches!(message, Message::Assistant(_)) || message.is_turn_summary());
    match setback {
        Setback::Failed if has_reply => return false,
        Setback::Stopped if has_reply => {
            history[start] = Message::User(vec![Part::Text(WITHDRAWN.into())]);
            history.extract_if(start.., |message| message.is_turn_summary()).for_each(drop);
            history[start..].iter_mut().for_each(Message::detach);
            history.push(Message::Note("[skillpen] The user stopped that turn. Do not go on with it unless they ask again.".into()));
            drop_notes(history, start, is_mention_note);
        }
        _ => {
            remove(history, start);
            history.extend((!called.is_empty()).then(|| {
                Message::Note(format!("[skillpen] A turn was refused, and is left out here. Its calls of {} may have taken effect.", listed(called)))
            }));
        }
    }
    true
}

/// For messages that were left without any reply, as by a crash. Returns whether there were any.
pub(super) fn withdraw_unanswered(history: &mut Vec<Message>) -> bool {
    let unanswered = |history: &[Message]| {
        let last = history.iter().rposition(|message| !message.is_aside());
        last.filter(|last| matches!(history[*last], Message::User(_)))
    };
    let has_any = unanswered(history).is_some();
    while let Some(start) = unanswered(history) {
        remove(history, start);
    }
    has_any
}

/// The place of a turn's message, counting back from the last turn. `None` if a summary stands for it.
pub(super) fn start_of(history: &[Message], turns_back: u32) -> Option<usize> {
    let places = history.iter().enumerate().rev().filter(|(_, it)| matches!(it, Message::User(_)));
    places.map(|(place, _)| place).nth(turns_back as usize)
}

/// The turn's notes stay, since they tell what still holds, except those about its message.
pub(super) fn remove(history: &mut Vec<Message>, start: usize) {
    let mut later = history.split_off(start + 1);
    history[start] = Message::User(Vec::new());
    let mut is_past = false;
    later.retain_mut(|message| {
        is_past |= matches!(message, Message::User(_));
        message.detach();
        is_past || message.is_aside() && !message.is_turn_summary()
    });
    history.extend(later);
    drop_notes(history, start, |it| is_mention_note(it) || it.is_attachment_note());
}

pub(super) fn is_last_turn_removed(history: &[Message]) -> bool {
    start_of(history, 0).is_some_and(|start| history[start].is_aside())
}

fn is_mention_note(message: &Message) -> bool {
    matches!(message, Message::Note(note) if note.starts_with(MENTION_NOTE))
}

/// Of those that come just before a turn's message.
fn drop_notes(history: &mut Vec<Message>, start: usize, is_void: impl Fn(&Message) -> bool) {
    let count = history[..start].iter().rev().take_while(|it| is_void(it)).count();
    history.drain(start - count..start);
}
