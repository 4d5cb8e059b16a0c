//! Decides which sequences run in a step, and how many tokens of each.

use std::collections::{HashSet, VecDeque};

use crate::{EngineConfig, Stats, pages::Pages, sequence::Sequence};

pub(crate) struct Scheduler {
    /// Oldest first, and all older than those that wait.
    pub running: Vec<Sequence>,
    waiting: VecDeque<Sequence>,
    pub pages: Pages,
    pub stats: Stats,
    max_running: usize,
    batch_tokens: usize,
    prefix_cache: bool,
}

impl Scheduler {
    pub fn new(config: &EngineConfig, pages: usize) -> Self {
        Self {
            running: Vec::new(),
            waiting: VecDeque::new(),
            pages: Pages::new(pages),
            stats: Stats::default(),
            max_running: config.max_running,
            batch_tokens: config.batch_tokens,
            prefix_cache: config.prefix_cache,
        }
    }

    pub fn add(&mut self, sequence: Sequence) {
        self.waiting.push_back(sequence);
    }

    pub fn find(&mut self, id: u64) -> Option<&mut Sequence> {
        self.running
            .iter_mut()
            .chain(&mut self.waiting)
            .find(|sequence| sequence.id == id)
    }

    /// Sets `scheduled` on the running sequences, and gives them the pages for it. False if there
    /// is nothing to compute.
    pub fn schedule(&mut self) -> bool {
        loop {
            self.admit();
            self.share_out_tokens();
            let all_fit = self.allocate();
            let has_work = self.running.iter().any(|sequence| sequence.scheduled > 0);
            // The tokens may all have gone to sequences that were then preempted.
            if has_work || all_fit {
                return has_work;
            }
        }
    }

    /// Lets requests in, in order of arrival, while there are pages for all that is known of them.
    fn admit(&mut self) {
        // A page to spare for each, or the newcomer would soon be preempted.
        let claim = |sequence: &Sequence| sequence.missing_pages() + 1;
        let mut claimed: usize = self.running.iter().map(claim).sum();
        while self.running.len() < self.max_running
            && let Some(mut sequence) = self.waiting.pop_front()
        {
            if self.prefix_cache {
                sequence.adopt_cached(&mut self.pages);
            }
            claimed += claim(&sequence);
            if claimed > self.pages.available() && !self.running.is_empty() {
                sequence.release(&mut self.pages);
                self.waiting.push_front(sequence);
                return;
            }
            self.running.push(sequence);
        }
    }

    /// Every stream gets its token. Of the prompts, the oldest gets half of the budget, so that it
    /// cannot starve, and the rest goes to the shortest first.
    fn share_out_tokens(&mut self) {
        let mut prompts = Vec::new();
        let mut keys_in_hand = HashSet::new();
        let mut budget = self.batch_tokens;
        for sequence in &mut self.running {
            sequence.scheduled = 0;
            if sequence.is_decoding() {
                sequence.scheduled = 1;
                budget = self.batch_tokens.div_ceil(4);
            } else if !sequence.is_paused() {
                if self.prefix_cache {
                    sequence.adopt_cached(&mut self.pages);
                    // An older sequence is computing this very page, and will publish it.
                    if sequence
                        .wanted_key()
                        .is_some_and(|key| keys_in_hand.contains(&key))
                    {
                        continue;
                    }
                    keys_in_hand.extend(sequence.current_key());
                }
                prompts.push(sequence);
            }
        }
        if let Some(oldest) = prompts.first_mut() {
            oldest.scheduled = oldest.pending().min(budget.div_ceil(2));
            budget -= oldest.scheduled;
        }
        prompts.sort_by_key(|sequence| sequence.tokens.len() - sequence.computed);
        for sequence in prompts {
            let more = budget.min(sequence.pending() - sequence.scheduled);
            sequence.scheduled += more;
            budget -= more;
        }
    }

    /// When pages run out, the youngest sequence gives up its own and waits. False if one had to.
    fn allocate(&mut self) -> bool {
        let before = self.running.len();
        let mut index = 0;
        while let Some(sequence) = self.running.get_mut(index) {
            if sequence.grow(sequence.computed + sequence.scheduled, &mut self.pages) {
                index += 1;
            } else if let Some(mut youngest) = self.running.pop() {
                youngest.release(&mut self.pages);
                self.waiting.push_front(youngest);
                self.stats.preemptions += 1;
            }
        }
        self.running.len() == before
    }

    /// Offers the pages that the last step filled to the prefix cache.
    pub fn publish(&mut self) {
        if self.prefix_cache {
            self.running
                .iter_mut()
                .for_each(|sequence| sequence.publish(&mut self.pages));
        }
    }

    /// Takes out the sequences that have ended or lost their client, and frees their pages.
    pub fn retire(&mut self) -> Vec<Sequence> {
        let mut over: Vec<_> = self
            .running
            .extract_if(.., |sequence| sequence.is_over())
            .collect();
        if self.waiting.iter().any(Sequence::is_over) {
            let (gone, waiting): (VecDeque<_>, _) =
                self.waiting.drain(..).partition(Sequence::is_over);
            self.waiting = waiting;
            over.extend(gone);
        }
        over.iter_mut()
            .for_each(|sequence| sequence.release(&mut self.pages));
        over
    }

    pub fn snapshot(&self) -> Stats {
        Stats {
            queued: self.waiting.len(),
            running: self.running.len(),
            pages_used: self.pages.held(),
            pages_total: self.pages.total(),
            ..self.stats
        }
    }
}
