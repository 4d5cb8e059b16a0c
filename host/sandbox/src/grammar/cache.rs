//! One model's compiled grammars. A tenant finds only its own, so timing tells it nothing of others.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use sconce_engine::Grammar;

const TENANT_BYTES: usize = 32 << 20;
const ALL_BYTES: usize = 256 << 20;

/// llguidance tells the size of a grammar's lexer alone. Its rules are taken to have this many
/// bytes, and more for the time that it took to write them.
const ENTRY_BYTES: usize = 256 << 10;
const BYTES_PER_MICROSECOND: usize = 100;

#[derive(PartialEq)]
pub(super) struct Key {
    pub(super) tenant: String,
    pub(super) digest: [u8; 32],
}

struct Entry {
    key: Key,
    grammar: Arc<Grammar>,
    bytes: usize,
}

/// The least recently used comes first.
#[derive(Default)]
pub(super) struct Cache(VecDeque<Entry>);

impl Cache {
    pub(super) fn get(&mut self, key: &Key) -> Option<Arc<Grammar>> {
        let index = self.0.iter().position(|entry| entry.key == *key)?;
        let entry = self.0.remove(index)?;
        let grammar = entry.grammar.clone();
        self.0.push_back(entry);
        Some(grammar)
    }

    pub(super) fn insert(&mut self, key: Key, grammar: Arc<Grammar>, compile_time: Duration) {
        let tenant = key.tenant.clone();
        let rules = ENTRY_BYTES + BYTES_PER_MICROSECOND * compile_time.as_micros() as usize;
        let bytes = rules + grammar.bytes();
        self.0.push_back(Entry {
            key,
            grammar,
            bytes,
        });
        self.trim(TENANT_BYTES, |entry| entry.key.tenant == tenant);
        self.trim(ALL_BYTES, |_| true);
    }

    /// Drops the oldest of some entries, until they fit or only the newest is left.
    fn trim(&mut self, limit: usize, counts: impl Fn(&Entry) -> bool) {
        let counted = self.0.iter().filter(|entry| counts(entry));
        let mut total: usize = counted.map(|entry| entry.bytes).sum();
        self.0.retain(|entry| {
            let goes = counts(entry) && total > limit.max(entry.bytes);
            total -= if goes { entry.bytes } else { 0 };
            !goes
        });
    }
}

#[cfg(test)]
mod tests {
    use sconce_engine::{Constraint, Vocabulary};

    use super::*;

    #[test]
    fn a_tenant_finds_and_pushes_out_only_its_own() {
        let vocabulary = Vocabulary::new(vec![b"a".to_vec()], &[]).unwrap();
        let grammar = Grammar::compile(&Constraint::Regex("a".into()), &vocabulary);
        let grammar = Arc::new(grammar.unwrap());
        let key = |tenant: &str, index: u8| Key {
            tenant: tenant.to_owned(),
            digest: [index; 32],
        };
        let mut cache = Cache::default();
        cache.insert(key("quiet", 0), grammar.clone(), Duration::ZERO);
        assert!(cache.get(&key("busy", 0)).is_none());
        for index in 0..=255 {
            cache.insert(key("busy", index), grammar.clone(), Duration::ZERO);
            assert!(cache.get(&key("busy", 0)).is_some(), "it is in use");
        }
        assert!(cache.get(&key("busy", 1)).is_none());
        assert!(cache.get(&key("busy", 200)).is_some());
        assert!(cache.get(&key("quiet", 0)).is_some());
    }
}
