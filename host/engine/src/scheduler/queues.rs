//! The sequences that wait, in a queue for each owner.

use std::collections::{HashMap, VecDeque};

use crate::sequence::Sequence;

#[derive(Default)]
pub struct Queues {
    /// Every owner that has a sequence waiting.
    by_owner: HashMap<String, Queue>,
}

struct Queue {
    /// Oldest first, and never empty.
    sequences: VecDeque<Sequence>,
    /// The tokens computed for the owner, over its weight. It starts level with the lowest of the
    /// others, so no owner is owed for time that it did not spend waiting.
    served: f64,
}

impl Queues {
    pub fn len(&self) -> usize {
        let queues = self.by_owner.values();
        queues.map(|queue| queue.sequences.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty()
    }

    pub fn push_back(&mut self, sequence: Sequence) {
        self.of(&sequence.owner.name).push_back(sequence);
    }

    pub fn push_front(&mut self, sequence: Sequence) {
        self.of(&sequence.owner.name).push_front(sequence);
    }

    fn of(&mut self, owner: &str) -> &mut VecDeque<Sequence> {
        if !self.by_owner.contains_key(owner) {
            let served = self.by_owner.values().map(|queue| queue.served);
            let queue = Queue {
                sequences: VecDeque::new(),
                served: served.min_by(f64::total_cmp).unwrap_or(0.0),
            };
            self.by_owner.insert(owner.to_owned(), queue);
        }
        &mut self.by_owner.get_mut(owner).expect("it is there").sequences
    }

    /// The first of each owner's sequences, with how well that owner has been served.
    pub fn heads(&self) -> impl Iterator<Item = (&Sequence, f64)> {
        let queues = self.by_owner.values();
        queues.map(|queue| (&queue.sequences[0], queue.served))
    }

    pub fn head_mut(&mut self, owner: &str) -> Option<&mut Sequence> {
        self.by_owner.get_mut(owner)?.sequences.front_mut()
    }

    pub fn pop(&mut self, owner: &str) -> Option<Sequence> {
        let sequences = &mut self.by_owner.get_mut(owner)?.sequences;
        let head = sequences.pop_front();
        if sequences.is_empty() {
            self.by_owner.remove(owner);
        }
        head
    }

    pub fn find(&mut self, id: u64) -> Option<&mut Sequence> {
        let queues = self.by_owner.values_mut();
        queues
            .flat_map(|queue| &mut queue.sequences)
            .find(|sequence| sequence.id == id)
    }

    /// Counts a running sequence's share of this step against its owner.
    pub fn charge(&mut self, running: &Sequence) {
        if let Some(queue) = self.by_owner.get_mut(&running.owner.name) {
            queue.served += running.owner.weigh(running.scheduled);
        }
    }

    /// Moves the sequences that have lost their client to `over`.
    pub fn retire(&mut self, over: &mut Vec<Sequence>) {
        self.by_owner.retain(|_, Queue { sequences, .. }| {
            if sequences.iter().any(Sequence::is_over) {
                let gone: VecDeque<_>;
                (gone, *sequences) = sequences.drain(..).partition(Sequence::is_over);
                over.extend(gone);
            }
            !sequences.is_empty()
        });
    }
}
