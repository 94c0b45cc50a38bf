//! A ranked index of names and descriptions.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

const NAME_WEIGHT: f32 = 3.0;
/// For a word that only starts as the query's does.
const PREFIX_WEIGHT: f32 = 0.4;
const MOST_COMPLETIONS: usize = 50;
const LONGEST_QUERY: usize = 512;
const LONGEST_DESCRIPTION: usize = 4096;

/// Documents are numbered in the order added.
#[derive(Default)]
pub(crate) struct Index {
    postings: BTreeMap<Box<str>, Vec<(u32, f32)>>,
    documents: u32,
}

impl Index {
    pub fn add(&mut self, name: &str, description: &str) {
        let mut weights = HashMap::<String, f32>::new();
        let described = terms(&description[..description.floor_char_boundary(LONGEST_DESCRIPTION)]);
        // As in BM25: repeats count for ever less, and for less in a long text.
        let damping = 0.6 + 0.6 * described.len() as f32 / 40.0;
        described.into_iter().for_each(|term| *weights.entry(term).or_default() += 1.0);
        weights.values_mut().for_each(|count| *count = 2.2 * *count / (*count + damping));
        let mut named = terms(&name[..name.floor_char_boundary(LONGEST_QUERY)]);
        named.sort();
        named.dedup();
        let share = NAME_WEIGHT * (1.0 + 1.0 / named.len() as f32);
        named.into_iter().for_each(|term| *weights.entry(term).or_default() += share);
        for (term, weight) in weights {
            self.postings.entry(term.into()).or_default().push((self.documents, weight));
        }
        self.documents += 1;
    }

    /// The documents that match any term, with their scores.
    pub fn search(&self, query: &str) -> impl Iterator<Item = (usize, f32)> + use<> {
        let mut scores = vec![0.0; self.documents as usize];
        let mut wanted = terms(&query[..query.floor_char_boundary(LONGEST_QUERY)]);
        // A single character says little, where pairs of them were typed too.
        let is_single = |term: &String| term.chars().count() == 1 && term.starts_with(is_unspaced);
        let pairs: String =
            wanted.iter().filter(|term| !is_single(term)).map(String::as_str).collect();
        wanted.retain(|term| !is_single(term) || !pairs.contains(term.as_str()));
        wanted.sort();
        wanted.dedup();
        for term in &wanted {
            let exact = self.postings.get(term.as_str());
            let longer = self.postings.range::<str, _>((Excluded(term.as_str()), Unbounded));
            let longer = longer.take_while(|(other, _)| {
                term.len() >= 3
                    && !term.starts_with(is_unspaced)
                    && other.starts_with(term.as_str())
            });
            let longer = longer.take(MOST_COMPLETIONS).map(|(_, list)| (list, PREFIX_WEIGHT));
            let lists: Vec<_> = exact.map(|list| (list, 1.0)).into_iter().chain(longer).collect();
            let matches: usize = lists.iter().map(|(list, _)| list.len()).sum();
            let rarity = (1.0 + self.documents as f32 / (matches as f32 + 0.5)).ln();
            for (list, share) in lists {
                list.iter().for_each(|(document, weight)| {
                    scores[*document as usize] += weight * rarity * share
                });
            }
        }
        scores.into_iter().enumerate().filter(|(_, score)| *score > 0.0)
    }
}

/// Words, or characters and their pairs where a script joins words or glues particles to them.
fn terms(text: &str) -> Vec<String> {
    let is_accent = |character: &char| {
        is_combining_mark(*character) && ('\u{300}'..='\u{36F}').contains(character)
    };
    let unaccented = text.nfkd().filter(|character| !is_accent(character)).nfc();
    let folded: Vec<char> = unaccented.flat_map(char::to_lowercase).collect();
    let mut terms = Vec::new();
    for word in
        folded.split(|character| !character.is_alphanumeric() && !is_combining_mark(*character))
    {
        for run in word.chunk_by(|one, other| is_unspaced(*one) == is_unspaced(*other)) {
            if is_unspaced(run[0]) {
                terms.extend(run.windows(1).chain(run.windows(2)).map(String::from_iter));
            } else {
                terms.push(stem(String::from_iter(run)));
            }
        }
    }
    terms
}

/// Thai, kana, Han and Hangul.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{E00}'..='\u{E7F}' | '\u{3040}'..='\u{30FF}' | '\u{3400}'..='\u{9FFF}' | '\u{AC00}'..='\u{D7AF}' | '\u{20000}'..='\u{323AF}')
}

/// Just enough that `charts` finds `chart`, and `merging` finds `merge`.
fn stem(word: String) -> String {
    let endings =
        [("ies", "y"), ("ing", ""), ("ed", ""), ("ss", "ss"), ("es", ""), ("s", ""), ("e", "")];
    let cut = endings.iter().find_map(|(ending, left)| {
        Some((word.strip_suffix(ending).filter(|root| root.len() >= 3)?, left))
    });
    cut.map_or(word.clone(), |(root, left)| format!("{root}{left}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_match_comes_first_in_any_script() {
        let skills = [
            ("pdf", "Merge, split and fill PDF files."),
            ("report", "Writes a report with charts, and can save it as a PDF or as a web page."),
            ("weather-ko", "도시의 날씨를 알려 줍니다."),
            ("translate-zh", "把文档翻译成中文。"),
            ("resume", "Polishes a résumé."),
        ];
        let mut index = Index::default();
        skills.iter().for_each(|(name, description)| index.add(name, description));
        let best = |query: &str| {
            index
                .search(query)
                .max_by(|one, other| one.1.total_cmp(&other.1))
                .map(|(at, _)| skills[at].0)
        };
        let decomposed: String = "날씨".nfd().collect();
        for (query, expected) in [
            ("PDF", Some("pdf")),
            ("merging pdfs", Some("pdf")),
            ("chart", Some("report")),
            ("transl", Some("translate-zh")),
            ("오늘 날씨가", Some("weather-ko")),
            (&decomposed, Some("weather-ko")),
            ("翻译", Some("translate-zh")),
            ("译", Some("translate-zh")),
            ("ＰＤＦ合并", Some("pdf")),
            ("résumés", Some("resume")),
            ("kubernetes", None),
            ("%", None),
        ] {
            assert_eq!(best(query), expected, "{query}");
        }
    }
}
