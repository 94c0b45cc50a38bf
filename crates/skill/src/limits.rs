use crate::Refusal;

/// The most that one skill may hold.
#[derive(Debug, Clone, Copy)]
pub struct PackageLimits {
    pub files: usize,
    pub file_bytes: u64,
    pub total_bytes: u64,
    pub depth: usize,
}

impl Default for PackageLimits {
    fn default() -> Self {
        Self { files: 2000, file_bytes: 25 << 20, total_bytes: 100 << 20, depth: 16 }
    }
}

pub(crate) fn past_limit(message: String, setting: &str) -> Refusal {
    let fix = format!("Leave out what the skill does not need, or raise limits.{setting}.");
    Refusal { past_limit: true, ..Refusal::new(message, fix) }
}

/// A number of bytes in the largest unit that holds it, such as `25 MiB`.
pub fn format_size(bytes: u64) -> String {
    let units = [("GiB", 1u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|(_, unit)| bytes >= *unit) {
        Some((name, unit)) if bytes.is_multiple_of(unit) => format!("{} {name}", bytes / unit),
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}
