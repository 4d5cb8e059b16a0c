//! Hands out KV pages, and remembers what the full ones hold, which makes them a prefix cache.

use std::collections::{BTreeMap, HashMap};

use sconce_models::Embedded;
use sha2::{Digest, Sha256};

/// Names a page's content: its owner, and every token and image up to its end. A collision would
/// hand one request another's context, so the hash is a cryptographic one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PrefixKey([u8; 32]);

impl PrefixKey {
    /// The key of an owner's empty prefix.
    pub fn root(owner: &str) -> Self {
        Self(
            Sha256::new()
                .chain_update([0])
                .chain_update(owner)
                .finalize()
                .into(),
        )
    }

    pub fn then(self, tokens: &[u32]) -> Self {
        let mut hash = Sha256::new().chain_update([1]).chain_update(self.0);
        tokens
            .iter()
            .for_each(|token| hash.update(token.to_le_bytes()));
        Self(hash.finalize().into())
    }

    /// The tokens in a tile's place are the same for every image.
    pub fn with_tile(self, embedded: &Embedded) -> Self {
        let hash = Sha256::new().chain_update([2]).chain_update(self.0);
        let hash = hash.chain_update(embedded.start.to_le_bytes());
        Self(hash.chain_update(embedded.tile.key()).finalize().into())
    }
}

#[derive(Default)]
struct Page {
    holders: usize,
    key: Option<PrefixKey>,
    released_at: u64,
}

/// A page is held, or cached and waiting to be evicted, or free.
pub(crate) struct Pages {
    total: usize,
    /// Those that were ever handed out. The others take no memory yet, so they go last.
    pages: Vec<Page>,
    free: Vec<u32>,
    by_key: HashMap<PrefixKey, u32>,
    /// Least recently used first.
    evictable: BTreeMap<u64, u32>,
    clock: u64,
}

impl Pages {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            pages: Vec::new(),
            free: Vec::new(),
            by_key: HashMap::new(),
            evictable: BTreeMap::new(),
            clock: 0,
        }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn held(&self) -> usize {
        self.pages.len() - self.free.len() - self.evictable.len()
    }

    pub fn available(&self) -> usize {
        self.total - self.held()
    }

    pub fn allocate(&mut self) -> Option<u32> {
        let page = if let Some(page) = self.free.pop() {
            page
        } else if self.pages.len() < self.total {
            self.pages.push(Page::default());
            self.pages.len() as u32 - 1
        } else {
            self.evictable.pop_first()?.1
        };
        let old = std::mem::replace(
            &mut self.pages[page as usize],
            Page {
                holders: 1,
                ..Page::default()
            },
        );
        if let Some(key) = old.key {
            self.by_key.remove(&key);
        }
        Some(page)
    }

    /// Holds the page with this content, if there is one.
    pub fn share(&mut self, key: PrefixKey) -> Option<u32> {
        let page = *self.by_key.get(&key)?;
        let state = &mut self.pages[page as usize];
        if state.holders == 0 {
            self.evictable.remove(&state.released_at);
        }
        state.holders += 1;
        Some(page)
    }

    /// Offers a full page for sharing. Nobody writes to it again.
    pub fn publish(&mut self, page: u32, key: PrefixKey) {
        if *self.by_key.entry(key).or_insert(page) == page {
            self.pages[page as usize].key = Some(key);
        }
    }

    /// Lets go of a sequence's pages. Its last are evicted first, as they are no use without the rest.
    pub fn release(&mut self, table: &mut Vec<u32>) {
        for page in table.drain(..).rev() {
            let state = &mut self.pages[page as usize];
            state.holders -= 1;
            if state.holders == 0 && state.key.is_some() {
                self.clock += 1;
                state.released_at = self.clock;
                self.evictable.insert(self.clock, page);
            } else if state.holders == 0 {
                self.free.push(page);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_tail_is_evicted_first() {
        let mut pages = Pages::new(3);
        let keys = ["old", "head", "tail"].map(PrefixKey::root);
        let ids = keys.map(|key| {
            let page = pages.allocate().unwrap();
            pages.publish(page, key);
            page
        });
        assert_eq!(pages.allocate(), None);
        pages.release(&mut vec![ids[0]]);
        pages.release(&mut vec![ids[1], ids[2]]);
        let mut used_again = vec![pages.share(keys[0]).unwrap()];
        pages.release(&mut used_again);

        assert_eq!(pages.available(), 3);
        assert_eq!(pages.allocate(), Some(ids[2]));
        assert_eq!(pages.share(keys[2]), None);
        assert_eq!(pages.allocate(), Some(ids[1]));
        assert_eq!(pages.share(keys[0]), Some(ids[0]));
        assert_eq!(pages.allocate(), None);
    }
}
