//! Finds `@name` in what a user wrote.

/// Each word that could be a skill's name, once and in order. Whether it is one is for the caller.
pub fn mentions(text: &str) -> Vec<String> {
    const MOST: usize = 64;
    let mut found: Vec<String> = Vec::new();
    for word in text.split_whitespace().filter_map(|word| word.strip_prefix('@')) {
        let is_in_name = |character: char| character.is_alphanumeric() || "-_.".contains(character);
        let (name, rest) =
            word.split_at(word.find(|other| !is_in_name(other)).unwrap_or(word.len()));
        if rest.starts_with(['/', '\\', '@']) {
            continue;
        }
        // Korean and Japanese join a particle to the name.
        let plain = name.split(|character: char| !character.is_ascii()).next().unwrap_or_default();
        let has_particle =
            name[plain.len()..].starts_with(|next| ('\u{3040}'..='\u{D7AF}').contains(&next));
        for name in [name].into_iter().chain(has_particle.then_some(plain)) {
            let name = name.trim_end_matches(['.', '-', '_']).to_lowercase();
            if name.starts_with(char::is_alphanumeric) && !found.contains(&name) {
                found.push(name);
            }
        }
        if found.len() >= MOST {
            break;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::mentions;

    #[test]
    fn a_mention_starts_a_word_and_is_no_address_or_path() {
        assert_eq!(mentions("@pdf, then\n@Csv-Report. And\t@pdf (again)"), ["pdf", "csv-report"]);
        assert_eq!(mentions("use\u{a0}@team.ops.deploy?"), ["team.ops.deploy"]);
        assert_eq!(mentions("@pdf로 @날씨"), ["pdf로", "pdf", "날씨"]);
        assert_eq!(mentions("@café"), ["café"]);
        let others = "ann@pdf.example a/@pdf @types/node @pdf\\x @pdf@example.org @./pdf @ @@pdf";
        assert_eq!(mentions(others), [""; 0]);
    }
}
