//! Which sequences have a place and pages, and which give theirs up.
//!
//! One owner's requests run in order of arrival. Between owners, the one that holds the least for
//! its weight goes first, and takes from one that would still hold more.

use std::collections::HashSet;

use super::Scheduler;
use crate::{
    Owner,
    owner::{Holding, holdings},
    sequence::Sequence,
};

/// How often a sequence that waits for pages is overtaken before the rest wait behind it; and how
/// many such sequences one step looks past.
pub(super) const PATIENCE: usize = 8;

/// What keeps a sequence waiting.
#[derive(PartialEq)]
enum Lack {
    Place,
    Pages,
    /// Its owner is at its own limit of pages.
    Allowance,
}

impl Scheduler {
    /// Lets requests in while there are places, and pages for all that is known of them.
    pub(super) fn admit(&mut self) {
        let mut passed = HashSet::new();
        let mut short_of_pages: Vec<String> = Vec::new();
        while let Some((owner, holding, need)) =
            self.next_in_line(&passed, !short_of_pages.is_empty())
        {
            let Some(lack) = self.try_to_admit(&owner, holding) else {
                for name in &short_of_pages {
                    self.waiting
                        .head_mut(name)
                        .into_iter()
                        .for_each(|head| head.overtaken += 1);
                }
                continue;
            };
            match self.richer_than(&owner, holding, need, &lack) {
                Some(index) => {
                    passed.insert(self.running[index].owner.name.clone());
                    self.preempt(index);
                }
                None if lack == Lack::Place => return,
                None if lack == Lack::Allowance => _ = passed.insert(owner.name),
                None => {
                    let overtaken = self
                        .waiting
                        .head_mut(&owner.name)
                        .map_or(0, |head| head.overtaken);
                    if overtaken >= PATIENCE || short_of_pages.len() >= PATIENCE {
                        return;
                    }
                    short_of_pages.push(owner.name.clone());
                    passed.insert(owner.name);
                }
            }
        }
    }

    /// The owner whose turn it is, what it holds, and the pages that its next sequence needs. While
    /// one waits for pages, only owners with nothing running may take them first.
    fn next_in_line(
        &self,
        passed: &HashSet<String>,
        pages_are_awaited: bool,
    ) -> Option<(Owner, Holding, usize)> {
        if self.waiting.is_empty() {
            return None;
        }
        let holdings = holdings(&self.running);
        let candidates = self.waiting.heads().filter_map(|(head, turn)| {
            let holding = holdings.get(&*head.owner.name).copied().unwrap_or_default();
            let stands_back =
                passed.contains(&head.owner.name) || (pages_are_awaited && holding.places > 0);
            // The bits of floats that are not negative are in the same order as the floats.
            let share = head.owner.weigh(holding.places);
            let rank = (share.to_bits(), turn.to_bits(), head.id);
            (!stands_back).then_some((rank, head, holding))
        });
        let (_, head, holding) = candidates.min_by_key(|(rank, ..)| *rank)?;
        Some((head.owner.clone(), holding, head.missing_pages()))
    }

    fn try_to_admit(&mut self, owner: &Owner, holding: Holding) -> Option<Lack> {
        let head = self.waiting.head_mut(&owner.name)?;
        if holding.leaves_no_room_for(head) {
            return Some(Lack::Allowance);
        }
        if self.running.len() >= self.max_running {
            return Some(Lack::Place);
        }
        if self.prefix_cache {
            head.adopt_cached(&mut self.pages);
        }
        // A page to spare for each, or the newcomer would soon be preempted.
        let claim = |sequence: &Sequence| sequence.missing_pages() + 1;
        let claimed = claim(head) + self.running.iter().map(claim).sum::<usize>();
        if claimed > self.pages.available() && !self.running.is_empty() {
            head.release(&mut self.pages);
            return Some(Lack::Pages);
        }
        self.running.extend(self.waiting.pop(&owner.name));
        None
    }

    /// A sequence whose owner can give it up and still not be worse off than `owner`. So it is not
    /// taken back at once, and no owner loses its only one.
    fn richer_than(
        &self,
        owner: &Owner,
        holding: Holding,
        need: usize,
        lack: &Lack,
    ) -> Option<usize> {
        let own_share = match lack {
            Lack::Place => owner.weigh(holding.places),
            Lack::Pages => owner.weigh(holding.pages + need),
            Lack::Allowance => return None,
        };
        let others = holdings(&self.running).into_iter();
        let others = others.filter(|(name, _)| *name != owner.name);
        let left = others.map(|(_, other)| {
            let youngest = &self.running[other.youngest];
            let amount = match lack {
                Lack::Place => other.places - 1,
                _ => other.pages - youngest.pages.len() - youngest.missing_pages(),
            };
            (youngest.owner.weigh(amount), other.youngest)
        });
        left.filter(|&(share, _)| share > own_share)
            .max_by_key(|&(share, index)| (share.to_bits(), index))
            .map(|(_, index)| index)
    }

    /// Gives the scheduled tokens their pages. False if a sequence had to give up its own for that.
    pub(super) fn allocate(&mut self) -> bool {
        let before = self.running.len();
        while let Some(index) = self.over_allowance().or_else(|| self.grow_all()) {
            self.preempt(index);
        }
        self.running.len() == before
    }

    /// The youngest sequence of an owner that has outgrown its own limit.
    fn over_allowance(&self) -> Option<usize> {
        let is_limited = |sequence: &Sequence| sequence.owner.kv_bytes.is_some();
        if !self.running.iter().any(is_limited) {
            return None;
        }
        let over = holdings(&self.running).into_values().filter(|holding| {
            let youngest = &self.running[holding.youngest];
            is_limited(youngest) && holding.places > 1 && holding.pages > youngest.max_pages
        });
        over.map(|holding| holding.youngest).max()
    }

    /// If pages run out, names a spare sequence, or else the youngest of the owner that holds the
    /// most. The oldest of all is spared, so that one always reaches its end.
    fn grow_all(&mut self) -> Option<usize> {
        let mut sequences = self.running.iter_mut();
        if sequences
            .all(|sequence| sequence.grow(sequence.computed + sequence.scheduled, &mut self.pages))
        {
            return None;
        }
        let holdings = holdings(&self.running).into_values();
        let richest = holdings.max_by_key(|holding| {
            let share = self.running[holding.youngest].owner.weigh(holding.pages);
            (holding.youngest > 0, share.to_bits(), holding.youngest)
        });
        self.last_spare()
            .or(richest.map(|holding| holding.youngest))
    }

    pub(super) fn preempt(&mut self, index: usize) {
        let mut sequence = self.running.remove(index);
        sequence.release(&mut self.pages);
        match sequence.owner.background {
            true => self.background.push_front(sequence),
            false => self.waiting.push_front(sequence),
        }
        self.stats.preemptions += 1;
    }
}
