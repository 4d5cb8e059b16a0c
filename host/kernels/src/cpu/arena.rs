//! Memory for weights. Matrices lie end to end, so that small ones get huge pages too.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Weak},
};

use memmap2::MmapRaw;
use parking_lot::Mutex;

use super::memory;

/// Addresses, not memory: only what is handed out is touched.
const CHUNK_BYTES: usize = 256 << 20;
const PAGE_BYTES: usize = 4 << 10;
/// Linux aligns a mapping for huge pages if its length is a multiple of theirs.
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The newest chunk, and how much of it was handed out. No part is handed out twice.
#[derive(Default)]
pub struct Arena(Mutex<(Weak<MmapRaw>, usize)>);

impl Arena {
    pub fn zeroed(&self, len: usize) -> std::io::Result<Region> {
        let (newest, used) = &mut *self.0.lock();
        let chunk = match newest.upgrade() {
            Some(chunk) if chunk.len() - *used >= len => chunk,
            _ => {
                let bytes = len.max(CHUNK_BYTES).next_multiple_of(HUGE_PAGE_BYTES);
                let chunk = Arc::new(memory::map(bytes)?.into());
                (*newest, *used) = (Arc::downgrade(&chunk), 0);
                chunk
            }
        };
        let start = *used;
        *used += len.next_multiple_of(PAGE_BYTES);
        Ok(Region { chunk, start, len })
    }
}

/// Bytes that have their pages to themselves.
pub struct Region {
    chunk: Arc<MmapRaw>,
    start: usize,
    len: usize,
}

impl Deref for Region {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is within the mapping, and no other region has any of it.
        unsafe { std::slice::from_raw_parts(self.chunk.as_ptr().add(self.start), self.len) }
    }
}

impl DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.chunk.as_mut_ptr().add(self.start), self.len) }
    }
}

/// Another model's weights may keep the chunk alive, so the pages are given back here.
#[cfg(all(unix, target_arch = "x86_64"))]
impl Drop for Region {
    fn drop(&mut self) {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: nothing reads these pages again, and on x86 they are `PAGE_BYTES` long.
        let _ = unsafe {
            self.chunk
                .unchecked_advise_range(advice, self.start, self.len)
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_starts_zeroed_and_outlives_its_neighbours() {
        let arena = Arena::default();
        let [before, kept, after] = [5000, 1, 4096].map(|len| {
            let mut region = arena.zeroed(len).unwrap();
            assert_eq!(*region, vec![0; len]);
            region.fill(7);
            region
        });
        drop((before, after));
        let large = arena.zeroed(CHUNK_BYTES + 1).unwrap();
        assert_eq!((&*kept, large[CHUNK_BYTES]), (&[7][..], 0));
    }
}
