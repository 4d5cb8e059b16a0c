//! Sequences that nobody waits for. They share the engine like any others while it has no other
//! work. Otherwise only the oldest goes on, so that they neither slow the rest nor starve.

use super::{Scheduler, admission::PATIENCE};
use crate::{owner::holdings, sequence::Sequence};

impl Scheduler {
    /// Admits the others first, in the place of these if need be.
    pub(super) fn admit_with_background(&mut self) {
        self.admit();
        while let Some(index) = self.in_the_way() {
            self.running[index].yielded += usize::from(self.last_spare().is_none());
            self.preempt(index);
            self.admit();
        }
        while !self.background.is_empty() && self.has_room_for_background() {
            let next = self.background.pop_front();
            next.into_iter()
                .for_each(|next| self.waiting.push_back(next));
            self.admit();
        }
    }

    /// Takes one that waits for pages out of its owner's queue, so that a newcomer goes first. It
    /// joins again at the back.
    pub(super) fn let_past(&mut self, owner: &str) {
        let head = self.waiting.head_mut(owner);
        if head.is_some_and(|head| !is_awaited(head) && head.yielded < PATIENCE)
            && let Some(mut head) = self.waiting.pop(owner)
        {
            head.yielded += 1;
            self.background.push_front(head);
        }
    }

    /// The youngest that runs and keeps another waiting. The last one gives way only so often.
    fn in_the_way(&self) -> Option<usize> {
        if self.waiting.is_empty() || self.running.iter().all(is_awaited) {
            return None;
        }
        let (holdings, is_last) = (holdings(&self.running), self.last_spare().is_none());
        let would_help = |running: &Sequence, waiting: &Sequence| {
            let holding = holdings.get(&*waiting.owner.name);
            running.owner.name == waiting.owner.name
                || !holding.is_some_and(|holding| holding.leaves_no_room_for(waiting))
        };
        self.running.iter().rposition(|running| {
            let may_yield = !is_awaited(running) && (!is_last || running.yielded < PATIENCE);
            may_yield && (self.waiting).any(|each| is_awaited(each) && would_help(running, each))
        })
    }

    /// Whether someone waits for a sequence that runs.
    pub fn runs_awaited(&self) -> bool {
        self.running.iter().any(is_awaited)
    }

    /// The youngest that runs, unless it is the only one.
    pub(super) fn last_spare(&self) -> Option<usize> {
        let indexes = 0..self.running.len();
        let mut background = indexes.filter(|&index| !is_awaited(&self.running[index]));
        background.next().and(background.next_back())
    }

    /// The index from which those that run sit this step out.
    pub(super) fn first_resting(&self) -> usize {
        let oldest = self.running.iter().position(|each| !is_awaited(each));
        let oldest = oldest.filter(|_| self.runs_awaited());
        oldest.map_or(self.running.len(), |oldest| oldest + 1)
    }

    fn has_room_for_background(&self) -> bool {
        let is_background = |sequence: &Sequence| !is_awaited(sequence);
        let is_quiet = self.waiting.is_empty() && self.running.iter().all(is_background);
        is_quiet || !(self.running.iter().any(is_background) || self.waiting.any(is_background))
    }
}

fn is_awaited(sequence: &Sequence) -> bool {
    !sequence.owner.background
}
