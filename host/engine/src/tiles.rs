//! The tiles of a prompt's images, which go through the model's tower before the prompt is computed.
//!
//! A tower takes seconds, so it runs a slice at a time, between the steps of other sequences.

use std::time::{Duration, Instant};

use sconce_models::{Embedded, Progress};

use crate::{Error, error::guarded, sequence::Sequence};

/// Slices that are quicker than this, as on a GPU, follow each other without a step between.
const TURN_TIME: Duration = Duration::from_millis(5);
/// The multiples of this, less their whole parts, spread evenly at every scale.
const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;

/// One sequence's tiles, in order.
pub(crate) struct Tiles {
    pub all: Vec<Embedded>,
    progress: Progress,
    /// Whether this step found it waiting for nothing but the tower.
    pub are_due: bool,
}

impl Tiles {
    pub fn new(all: Vec<Embedded>) -> Self {
        Self {
            all,
            progress: Progress::default(),
            are_due: false,
        }
    }

    pub fn check(all: &[Embedded], prompt_len: usize) -> Result<(), Error> {
        let starts = all
            .iter()
            .skip(1)
            .map(|next| next.start)
            .chain([prompt_len]);
        if all
            .iter()
            .zip(starts)
            .all(|(tile, next)| tile.end() <= next)
        {
            return Ok(());
        }
        let message = "expected the tiles of images in order, apart, and within the prompt";
        Err(Error::Invalid(message.into()))
    }

    /// Those that take any position from `start` on.
    pub fn from(&self, start: usize) -> &[Embedded] {
        &self.all[self.all.partition_point(|tile| tile.end() <= start)..]
    }

    /// Those that the tower has yet to read, once `computed` tokens are in the pages.
    pub fn unread(&self, computed: usize) -> impl Iterator<Item = &Embedded> {
        let needed = self.from(computed).iter();
        needed.filter(|embedded| !embedded.tile.is_encoded())
    }

    /// Frees the tile that is half done.
    pub fn forget_progress(&mut self) {
        self.progress = Progress::default();
    }

    /// Runs the tower for one turn, and returns how many tiles it finished. However it fails, it
    /// costs one request and not the engine.
    pub fn take_turn(&mut self, computed: usize) -> Result<u64, Error> {
        let (began, mut finished) = (Instant::now(), 0);
        while began.elapsed() < TURN_TIME {
            let Some(tile) = self.unread(computed).next().map(|next| next.tile.clone()) else {
                break;
            };
            guarded(|| tile.advance(&mut self.progress).map_err(Error::model))?;
            finished += u64::from(tile.is_encoded());
        }
        Ok(finished)
    }
}

/// The sequence that gets the tower's `turn`th turn. Owners get turns by weight. Half of an owner's
/// go to its oldest sequence, so that it cannot starve, and half to the one with the least left.
pub(crate) fn whose_turn(running: &mut [Sequence], turn: u32) -> Option<&mut Sequence> {
    let due = running.iter_mut().filter(|sequence| sequence.tiles.are_due);
    let mut due: Vec<_> = due.collect();
    due.sort_by(|a, b| a.owner.name.cmp(&b.owner.name));
    let owners = || due.chunk_by(|a, b| a.owner.name == b.owner.name);
    let weight = |own: &[&mut Sequence]| f64::from(own[0].owner.weight.max(1));
    let mut lot = (f64::from(turn) * GOLDEN_RATIO).fract() * owners().map(weight).sum::<f64>();
    let mut index = 0;
    for own in owners() {
        if lot < weight(own) / 2.0 {
            break;
        }
        if lot < weight(own) {
            let left = |at: &usize| own[*at].tiles.unread(own[*at].computed).count();
            index += (0..own.len()).min_by_key(left).unwrap_or(0);
            break;
        }
        (lot, index) = (lot - weight(own), index + own.len());
    }
    let last = due.len().checked_sub(1)?;
    Some(due.swap_remove(index.min(last)))
}
