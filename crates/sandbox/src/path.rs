use std::fmt;

use crate::WORKSPACE;

/// A relative path that names something inside the workspace.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkPath(String);

impl WorkPath {
    pub fn parse(raw: &str) -> Option<Self> {
        let plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains('\0');
        raw.split('/').all(plain).then(|| Self(raw.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parts(&self) -> std::str::Split<'_, char> {
        self.0.split('/')
    }

    pub fn join(&self, below: &Self) -> Self {
        Self(format!("{self}/{below}"))
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent.to_owned()))
    }

    /// The path itself, then each parent.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// The absolute path inside a sandbox.
    pub fn inside(&self) -> String {
        format!("{WORKSPACE}/{self}")
    }
}

impl fmt::Display for WorkPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_path_is_accepted_only_if_every_step_leads_down(raw in r"[a./\\\x00 ]{0,10}") {
            let steps: Vec<_> = Path::new(&raw).components().collect();
            let leads_down = !steps.is_empty()
                && steps.iter().all(|step| matches!(step, Component::Normal(_)))
                && steps.len() == raw.split('/').count()
                && !raw.contains('\0');
            prop_assert_eq!(WorkPath::parse(&raw).is_some(), leads_down);
        }
    }
}
