//! Names and lists, as callers write them and as messages show them.

use crate::Error;

/// For a command that the user may paste into a shell.
pub fn quoted(word: &str) -> String {
    let is_plain = word
        .chars()
        .all(|character| character.is_alphanumeric() || "+,-./:=@_".contains(character));
    if is_plain { word.to_owned() } else { shlex::try_quote(word).unwrap_or_default().into_owned() }
}

/// The first few, for a message.
pub fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    const MOST: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(MOST).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Clients drop these from a path, however they are encoded, so no route could name such a thing.
pub fn fits_in_a_url(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
}

/// How many items of a list come before the page that a cursor names.
pub fn skipped_by<T: std::str::FromStr>(cursor: Option<&str>) -> Result<T, Error> {
    cursor.unwrap_or("0").parse().map_err(|_| {
        Error::invalid(
            "the cursor is not one of ours",
            "Send the cursor of the page before, unchanged.",
        )
    })
}
