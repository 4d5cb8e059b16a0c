//! The images that a model has seen lately, so that a conversation's are not decoded at every turn,
//! and are not encoded again when the text before them changes.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use sconce_models::Tile;

const MAX_BYTES: usize = 128 << 20;
const MAX_IMAGES: usize = 1024;

/// The tiles of one image.
pub(super) type Tiles = Arc<[Arc<Tile>]>;

pub(super) fn bytes_of(tiles: &Tiles) -> usize {
    tiles.iter().map(|tile| tile.bytes()).sum()
}

/// The most recently used come first. As with prefixes, an owner finds only its own.
#[derive(Default)]
pub(crate) struct TileCache(Mutex<VecDeque<Entry>>);

struct Entry {
    owner: String,
    digest: [u8; 32],
    tiles: Tiles,
}

impl TileCache {
    pub(super) fn find(&self, owner: &str, digest: &[u8; 32]) -> Option<Tiles> {
        let mut entries = self.0.lock();
        let is_it = |entry: &Entry| entry.digest == *digest && entry.owner == owner;
        let index = entries.iter().position(is_it)?;
        let entry = entries.remove(index)?;
        entries.push_front(entry);
        Some(entries[0].tiles.clone())
    }

    pub(super) fn insert(&self, owner: String, digest: [u8; 32], tiles: Tiles) {
        let mut entries = self.0.lock();
        entries.push_front(Entry {
            owner,
            digest,
            tiles,
        });
        // A tile's size changes when it is encoded, so all are measured again.
        let mut total = 0;
        let fitting = entries.iter().take(MAX_IMAGES).take_while(|entry| {
            total += bytes_of(&entry.tiles);
            total <= MAX_BYTES
        });
        let kept = fitting.count();
        entries.truncate(kept);
    }
}
