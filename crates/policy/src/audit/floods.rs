//! Bounds how many of a caller's refusals are recorded. The rest are only counted.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::token_of;

const WINDOW: Duration = Duration::from_secs(60);
const MOST_IN_A_WINDOW: u32 = 100;

#[derive(Default)]
pub(super) struct Floods(HashMap<String, Window>);

struct Window {
    began: Instant,
    recorded: u32,
    skipped: u64,
}

impl Floods {
    pub fn admit(&mut self, actor: &str) -> bool {
        let new = || Window { began: Instant::now(), recorded: 0, skipped: 0 };
        let window = self.0.entry(token_of(actor).to_owned()).or_insert_with(new);
        let is_admitted = window.recorded < MOST_IN_A_WINDOW;
        window.recorded += u32::from(is_admitted);
        window.skipped += u64::from(!is_admitted);
        is_admitted
    }

    /// The callers' counts of skipped refusals: of the windows that have ended, or of all.
    pub fn take_counts(&mut self, of_all: bool) -> Vec<(String, u64)> {
        let mut counts = Vec::new();
        self.0.retain(|caller, window| {
            let has_ended = window.began.elapsed() >= WINDOW;
            if window.skipped > 0 && (has_ended || of_all) {
                counts.push((caller.clone(), std::mem::take(&mut window.skipped)));
            }
            !has_ended
        });
        counts
    }
}
