//! Runs, failures and latency over time.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use skillpen_store::RunTally;
use utoipa::ToSchema;

use crate::{Ability, Error, Policy, Principal};

const MOST_DAYS: u32 = 30;
pub const ACTIVITY_KEPT_FOR: Duration = Duration::from_hours(24 * (MOST_DAYS as u64 + 1));
const PERIODS: i64 = 24;

#[derive(Debug, Serialize, ToSchema)]
pub struct Activity {
    pub total: Period,
    /// 24 of equal length, oldest first. The last holds the present hour.
    pub periods: Vec<Period>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Period {
    pub start: Timestamp,
    /// Those that started.
    pub runs: u64,
    /// Those of them that neither succeeded nor were cancelled.
    pub failed: u64,
    pub refused: u64,
    /// These two have two significant digits.
    pub median_ms: Option<u64>,
    pub p95_ms: Option<u64>,
}

impl Policy {
    pub async fn activity(&self, who: &Principal, days: u32) -> Result<Activity, Error> {
        self.require(who, Ability::Administer)?;
        if !(1..=MOST_DAYS).contains(&days) {
            return Err(Error::invalid(
                format!("activity is not kept for {days} days"),
                format!("Ask for 1 to {MOST_DAYS}."),
            ));
        }
        self.chain_audit().await?;
        let end = Timestamp::from_second((Timestamp::now().as_second() / 3600 + 1) * 3600)
            .map_err(Error::internal)?;
        let start_of =
            |period: i64| end - SignedDuration::from_hours((PERIODS - period) * i64::from(days));
        let tallies = self.store().await?.run_tallies(start_of(0)).await?;
        let over = |first, last| {
            let span = start_of(first)..start_of(last);
            Period::of(span.start, tallies.iter().filter(|tally| span.contains(&tally.hour)))
        };
        Ok(Activity {
            total: over(0, PERIODS),
            periods: (0..PERIODS).map(|period| over(period, period + 1)).collect(),
        })
    }
}

impl Period {
    fn of<'a>(start: Timestamp, tallies: impl Iterator<Item = &'a RunTally>) -> Self {
        let (mut durations, mut failed, mut refused) = (BTreeMap::<u64, u64>::new(), 0, 0);
        for tally in tallies {
            match tally.outcome.as_str() {
                "refused" => {
                    refused += tally.runs;
                    continue;
                }
                "succeeded" | "cancelled" => {}
                _ => failed += tally.runs,
            }
            *durations.entry(tally.duration_ms).or_default() += tally.runs;
        }
        let runs: u64 = durations.values().sum();
        let percentile = |percent: u64| {
            let mut seen = 0;
            durations.iter().find_map(|(duration, count)| {
                seen += count;
                (seen * 100 >= runs * percent).then_some(*duration)
            })
        };
        Self { start, runs, failed, refused, median_ms: percentile(50), p95_ms: percentile(95) }
    }
}
