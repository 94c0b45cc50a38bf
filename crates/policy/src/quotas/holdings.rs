//! Who holds how much of something.

use std::collections::HashMap;

use crate::access::token_of;

#[derive(Default)]
pub struct Holdings {
    total: u64,
    by_caller: HashMap<String, u64>,
    /// The same amounts, with a chatbot's users counted together.
    by_token: HashMap<String, u64>,
}

impl Holdings {
    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn of(&self, caller: &str) -> u64 {
        self.by_caller.get(caller).copied().unwrap_or(0)
    }

    pub fn of_token_of(&self, caller: &str) -> u64 {
        self.by_token.get(token_of(caller)).copied().unwrap_or(0)
    }

    pub fn add(&mut self, caller: &str, amount: u64) {
        self.total += amount;
        *self.by_caller.entry(caller.to_owned()).or_default() += amount;
        *self.by_token.entry(token_of(caller).to_owned()).or_default() += amount;
    }

    pub fn give_back(&mut self, caller: &str, amount: u64) {
        self.total -= amount;
        for (amounts, id) in [(&mut self.by_caller, caller), (&mut self.by_token, token_of(caller))]
        {
            match amounts.get_mut(id) {
                Some(held) if *held > amount => *held -= amount,
                _ => drop(amounts.remove(id)),
            }
        }
    }
}
