//! The steps and tokens that a turn may spend.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{ModelError, Reply, Usage};

/// A turn's subagents spend the same tokens, and each has as many steps of its own.
pub struct Budget {
    pub(crate) steps: u32,
    tokens: u64,
    spent: Mutex<(u32, Usage)>,
    /// The estimated tokens of requests that were cancelled, or whose replies broke off.
    unanswered: AtomicU64,
    /// A count of tokens that other budgets add to as well, and its limit.
    shared: Option<(Arc<AtomicU64>, u64)>,
}

/// The estimate for a request in flight. What is left of it at the drop is charged for good.
struct Estimate<'a> {
    tokens: u64,
    budget: &'a Budget,
}

impl Drop for Estimate<'_> {
    fn drop(&mut self) {
        self.budget.unanswered.fetch_add(self.tokens, Relaxed);
    }
}

impl Budget {
    pub fn new(steps: u32, tokens: u64) -> Self {
        Self { steps, tokens, spent: Mutex::default(), unanswered: 0.into(), shared: None }
    }

    pub fn within(self, used: Arc<AtomicU64>, most: u64) -> Self {
        Self { shared: Some((used, most)), ..self }
    }

    /// Counts the estimate until the attempt ends, and then the reply's usage in its place. The
    /// estimate stays if the attempt is cancelled, or fails once it `has_streamed`.
    pub(crate) async fn charge(
        &self,
        estimate: u64,
        has_streamed: &AtomicBool,
        attempt: impl Future<Output = Result<Reply, ModelError>>,
    ) -> Result<Reply, ModelError> {
        let shared = self.shared.as_ref().map(|(used, _)| &**used);
        shared.map(|used| used.fetch_add(estimate, Relaxed));
        let mut owed = Estimate { tokens: estimate, budget: self };
        let answer = attempt.await;
        if answer.is_ok() || !has_streamed.load(Relaxed) {
            owed.tokens = 0;
            shared.map(|used| used.fetch_sub(estimate, Relaxed));
        }
        if let Ok(Reply { usage, .. }) = &answer {
            let mut spent = self.spent.lock();
            *spent = (spent.0 + 1, spent.1 + *usage);
            shared.map(|used| used.fetch_add(usage.total(), Relaxed));
        }
        answer
    }

    /// What counts towards the caller's quota for good, so it never falls.
    pub fn charged(&self) -> u64 {
        self.spent().1.total().saturating_add(self.unanswered.load(Relaxed))
    }

    /// The requests to models so far, and their tokens.
    pub fn spent(&self) -> (u32, Usage) {
        *self.spent.lock()
    }

    pub fn is_spent(&self) -> bool {
        self.spent().1.total() >= self.tokens
            || self.shared.as_ref().is_some_and(|(used, most)| used.load(Relaxed) >= *most)
    }
}
