//! Sizes and times as people type them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

/// A number of bytes, or of `K`, `M`, `G` or `T`. As in container engines, each is 1024 of the last.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = unit.trim_start();
    let unit = unit.strip_suffix('B').unwrap_or(unit);
    let unit = unit.strip_suffix('I').filter(|unit| !unit.is_empty()).unwrap_or(unit);
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit);
    let parts = number.parse::<f64>().ok().zip(power);
    let bytes = parts.map(|(number, power)| number * 1024f64.powi(power as i32));
    match bytes {
        Some(bytes) if (1.0..=2f64.powi(50)).contains(&bytes) => Ok(bytes as u64),
        _ => Err("write a size such as 256M or 1.5G".to_owned()),
    }
}

pub fn memory(text: &str) -> Result<u64, String> {
    const LEAST: u64 = 4 << 20;
    Some(size(text)?)
        .filter(|bytes| *bytes >= LEAST)
        .ok_or_else(|| "no script can start in less than 4M; write a unit, as in 256M".to_owned())
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    const YEAR: f64 = 365.0 * 86_400.0;
    match text.trim().trim_end_matches('s').parse::<f64>() {
        Ok(seconds) if seconds > 0.0 && seconds <= YEAR => Ok(Duration::from_secs_f64(seconds)),
        _ => {
            Err("write a number of seconds above 0 and within a year, such as 30 or 0.5".to_owned())
        }
    }
}

/// A time such as `2026-03-01T09:00:00Z`, a day in UTC, or a span such as `90d` or `12h`, which is
/// counted forwards or backwards from now.
pub fn moment(text: &str, is_ahead: bool) -> Result<Timestamp, String> {
    let by_span = || {
        let span =
            text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Timestamp::now().checked_add(if is_ahead { span } else { -span }).ok()
    };
    let by_day = || format!("{text}T00:00:00Z").parse().ok();
    text.parse().ok().or_else(by_day).or_else(by_span).ok_or_else(|| {
        "write a span such as 90d or 12h, a day such as 2026-03-01, or a time with its zone"
            .to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["256M", "256m", "256MB", "256 MiB", "256Mi", " 0.25g ", "262144K", "268435456"]
        {
            assert_eq!(size(text), Ok(256 << 20), "{text}");
        }
        for text in ["", "M", "-1M", "0", "1,5G", "1e3", "256X", "256I", "9999999T"] {
            assert!(size(text).is_err(), "{text}");
        }
        assert!(memory("256").is_err());
    }
}
