//! Descriptions so alike that a model cannot choose between their skills.
//!
//! MinHash bands propose a few candidates for each description, so the work grows linearly.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

/// The share of their words that two descriptions must have in common.
const THRESHOLD: f64 = 0.8;
/// With three hashes to a band, a pair at the threshold meets in all but 1 case of 5,000.
const BANDS: u64 = 12;
const HASHES_IN_BAND: u64 = 3;
const BUCKET: usize = 6;

/// For each description, another that is nearly the same.
pub fn similar_descriptions(descriptions: &[&str]) -> Vec<Option<usize>> {
    let words: Vec<_> = descriptions.iter().map(|description| words(description)).collect();
    let mut twins = vec![None; words.len()];
    let mut buckets: HashMap<u64, Vec<usize>> = HashMap::new();
    for (this, these) in words.iter().enumerate().filter(|(_, words)| !words.is_empty()) {
        for band in 0..BANDS {
            let bucket = buckets.entry(band_key(these, band)).or_default();
            for &other in bucket.iter() {
                if (twins[this].is_none() || twins[other].is_none())
                    && overlap(these, &words[other]) >= THRESHOLD
                {
                    twins[this].get_or_insert(other);
                    twins[other].get_or_insert(this);
                }
            }
            if bucket.len() == BUCKET {
                bucket.remove(0);
            }
            bucket.push(this);
        }
    }
    twins
}

/// Sorted hashes of the words. Scripts without spaces count in pairs of characters.
fn words(description: &str) -> Vec<u64> {
    let mut hashes = Vec::new();
    for word in description
        .to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
    {
        let characters: Vec<_> = if word.is_ascii() { Vec::new() } else { word.chars().collect() };
        if characters.len() > 2 && characters.iter().any(|&c| c >= '\u{2E80}') {
            hashes.extend(
                characters.windows(2).map(|pair| u64::from(pair[0]) << 32 | u64::from(pair[1])),
            );
        } else {
            hashes.push(xxh3_64(word.as_bytes()));
        }
    }
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

fn band_key(words: &[u64], band: u64) -> u64 {
    let mix =
        |word: u64, seed: u64| xxhash_rust::xxh3::xxh3_64_with_seed(&word.to_le_bytes(), seed);
    let least = |seed| words.iter().map(|&word| mix(word, seed)).min().unwrap_or(0);
    (0..HASHES_IN_BAND).fold(band, |key, row| mix(key, least(band * HASHES_IN_BAND + row)))
}

fn overlap(a: &[u64], b: &[u64]) -> f64 {
    let shared = a.iter().filter(|word| b.binary_search(word).is_ok()).count();
    shared as f64 / (a.len() + b.len() - shared) as f64
}
