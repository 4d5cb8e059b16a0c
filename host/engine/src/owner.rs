//! Whom a request runs for, and how owners compare.

use std::collections::HashMap;

use crate::sequence::Sequence;

/// One of the parties that share an engine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    /// Only requests under one name share cached prefixes, so timing tells others nothing.
    pub name: String,
    /// When there is too little to go round, owners get places, pages and prompt tokens in
    /// proportion to this. Zero counts as one.
    pub weight: u32,
    /// The most KV memory that its sequences hold together. A page that two of them share counts
    /// twice. No sequence grows longer than this holds.
    pub kv_bytes: Option<usize>,
    /// Nobody waits for this request, so it yields to those that someone does wait for.
    pub background: bool,
}

impl Owner {
    /// An owner of weight one, with no limit of its own.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            weight: 1,
            kv_bytes: None,
            background: false,
        }
    }

    /// An amount, as it counts against this owner.
    pub(crate) fn weigh(&self, amount: usize) -> f64 {
        amount as f64 / f64::from(self.weight.max(1))
    }
}

impl Default for Owner {
    fn default() -> Self {
        Self::named("")
    }
}

/// What one owner's running sequences hold.
#[derive(Clone, Copy, Default)]
pub(crate) struct Holding {
    pub places: usize,
    /// With those that they need for the tokens that they already have.
    pub pages: usize,
    /// The index of the one that was admitted last.
    pub youngest: usize,
}

impl Holding {
    /// Whether one more of the owner's sequences would take it past its own limit of pages.
    pub fn leaves_no_room_for(self, next: &Sequence) -> bool {
        let needed = self.pages + self.places + next.missing_pages();
        self.places > 0 && next.owner.kv_bytes.is_some() && needed >= next.max_pages
    }
}

pub(crate) fn holdings(running: &[Sequence]) -> HashMap<&str, Holding> {
    let mut holdings = HashMap::<_, Holding>::new();
    for (index, sequence) in running.iter().enumerate() {
        let holding = holdings.entry(&*sequence.owner.name).or_default();
        holding.places += 1;
        holding.pages += sequence.pages.len() + sequence.missing_pages();
        holding.youngest = index;
    }
    holdings
}
