//! The steps and tokens that a turn may spend.

use parking_lot::Mutex;

use crate::Usage;

/// A turn's subagents spend the same tokens, and each has as many steps of its own.
pub struct Budget {
    pub(crate) steps: u32,
    tokens: u64,
    spent: Mutex<(u32, Usage)>,
}

impl Budget {
    pub fn new(steps: u32, tokens: u64) -> Self {
        Self { steps, tokens, spent: Mutex::default() }
    }

    pub fn spend(&self, usage: Usage) {
        let mut spent = self.spent.lock();
        *spent = (spent.0 + 1, spent.1 + usage);
    }

    /// The requests to models so far, and their tokens.
    pub fn spent(&self) -> (u32, Usage) {
        *self.spent.lock()
    }

    pub fn is_spent(&self) -> bool {
        self.spent().1.total() >= self.tokens
    }
}
