//! The sequences that wait, in a queue for each owner.

use std::collections::{HashMap, VecDeque};

use crate::{Owner, sequence::Sequence};

#[derive(Default)]
pub struct Queues {
    /// Every owner that has a sequence waiting.
    by_owner: HashMap<String, Queue>,
    /// The latest turn that has come.
    clock: f64,
}

struct Queue {
    /// Oldest first, and never empty.
    sequences: VecDeque<Sequence>,
    /// When the owner is next, on the clock. Its turns are one over its weight apart, and start from
    /// the present, so it is owed nothing for time that it did not spend waiting.
    turn: f64,
}

impl Queues {
    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty()
    }

    pub fn any(&self, is_wanted: impl Fn(&Sequence) -> bool) -> bool {
        let queues = self.by_owner.values();
        queues.flat_map(|queue| &queue.sequences).any(is_wanted)
    }

    pub fn push_back(&mut self, sequence: Sequence) {
        self.of(&sequence.owner).push_back(sequence);
    }

    pub fn push_front(&mut self, sequence: Sequence) {
        self.of(&sequence.owner).push_front(sequence);
    }

    fn of(&mut self, owner: &Owner) -> &mut VecDeque<Sequence> {
        let queue = self.by_owner.entry(owner.name.clone()).or_insert(Queue {
            sequences: VecDeque::new(),
            turn: self.clock + owner.weigh(1),
        });
        &mut queue.sequences
    }

    /// The first of each owner's sequences, with that owner's turn.
    pub fn heads(&self) -> impl Iterator<Item = (&Sequence, f64)> {
        let queues = self.by_owner.values();
        queues.map(|queue| (&queue.sequences[0], queue.turn))
    }

    pub fn head_mut(&mut self, owner: &str) -> Option<&mut Sequence> {
        self.by_owner.get_mut(owner)?.sequences.front_mut()
    }

    pub fn pop(&mut self, owner: &str) -> Option<Sequence> {
        let queue = self.by_owner.get_mut(owner)?;
        let head = queue.sequences.pop_front()?;
        self.clock = self.clock.max(queue.turn);
        queue.turn = self.clock + head.owner.weigh(1);
        if queue.sequences.is_empty() {
            self.by_owner.remove(owner);
        }
        Some(head)
    }

    pub fn find(&mut self, id: u64) -> Option<&mut Sequence> {
        let queues = self.by_owner.values_mut();
        queues
            .flat_map(|queue| &mut queue.sequences)
            .find(|sequence| sequence.id == id)
    }

    /// Moves the sequences that have lost their client to `over`.
    pub fn retire(&mut self, over: &mut Vec<Sequence>) {
        self.by_owner.retain(|_, Queue { sequences, .. }| {
            retire(sequences, over);
            !sequences.is_empty()
        });
    }
}

/// As [`Queues::retire`], for one queue.
pub fn retire(sequences: &mut VecDeque<Sequence>, over: &mut Vec<Sequence>) {
    if sequences.iter().any(Sequence::is_over) {
        let gone: VecDeque<_>;
        (gone, *sequences) = sequences.drain(..).partition(Sequence::is_over);
        over.extend(gone);
    }
}
