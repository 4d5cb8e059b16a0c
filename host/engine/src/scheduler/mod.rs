//! Decides which sequences run in a step, and how many tokens of each.

mod admission;
mod background;
mod queues;

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use self::queues::Queues;
use crate::{EngineConfig, Stats, pages::Pages, sequence::Sequence};

pub(crate) struct Scheduler {
    /// In order of admission.
    pub running: Vec<Sequence>,
    waiting: Queues,
    /// Those that nobody waits for, until they may join `waiting`.
    background: VecDeque<Sequence>,
    pub pages: Pages,
    pub stats: Stats,
    max_running: usize,
    batch_tokens: usize,
    prefix_cache: bool,
    whole_prompts: bool,
}

impl Scheduler {
    pub fn new(config: &EngineConfig, pages: usize, whole_prompts: bool) -> Self {
        Self {
            running: Vec::new(),
            waiting: Queues::default(),
            background: VecDeque::new(),
            pages: Pages::new(pages),
            stats: Stats::default(),
            max_running: config.max_running,
            batch_tokens: config.batch_tokens,
            prefix_cache: config.prefix_cache,
            whole_prompts,
        }
    }

    pub fn add(&mut self, sequence: Sequence) {
        match sequence.owner.background {
            true => self.background.push_back(sequence),
            false => {
                self.let_past(&sequence.owner.name);
                self.waiting.push_back(sequence);
            }
        }
    }

    pub fn find(&mut self, id: u64) -> Option<&mut Sequence> {
        let mut listed = self.running.iter_mut().chain(&mut self.background);
        let found = listed.find(|sequence| sequence.id == id);
        found.or_else(|| self.waiting.find(id))
    }

    /// Sets `scheduled` on the running sequences, and gives them the pages for it. False if there
    /// is nothing to compute.
    pub fn schedule(&mut self) -> bool {
        loop {
            self.admit_with_background();
            self.share_out_tokens();
            let all_fit = self.allocate();
            let has_work = self.running.iter().any(|sequence| sequence.scheduled > 0);
            // The tokens may all have gone to sequences that were then preempted.
            if has_work || all_fit {
                return has_work;
            }
        }
    }

    /// Every stream gets its token, and the prompts share a budget.
    fn share_out_tokens(&mut self) {
        let mut prompts = Vec::new();
        let mut keys_in_hand = HashSet::new();
        let mut budget = self.batch_tokens;
        let first_resting = self.first_resting();
        for (index, sequence) in self.running.iter_mut().enumerate() {
            sequence.scheduled = 0;
            sequence.collect_masks(Duration::ZERO);
            sequence.tiles.are_due = false;
            if index >= first_resting && sequence.owner.background {
                continue;
            }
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
                }
                // It claims no page meanwhile, so that text which others share does not wait too.
                if sequence.tiles.unread(sequence.computed).next().is_some() {
                    sequence.tiles.are_due = true;
                    continue;
                }
                if self.prefix_cache {
                    keys_in_hand.extend(sequence.current_key());
                }
                prompts.push(sequence);
            }
        }
        share_among_owners(&mut prompts, budget);
        if self.whole_prompts {
            keep_whole(&mut prompts);
        }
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
        self.waiting.retire(&mut over);
        queues::retire(&mut self.background, &mut over);
        over.iter_mut()
            .for_each(|sequence| sequence.release(&mut self.pages));
        over
    }

    pub fn snapshot(&self) -> Stats {
        Stats {
            running: self.running.len(),
            pages_used: self.pages.held(),
            pages_total: self.pages.total(),
            ..self.stats
        }
    }
}

/// Of the prompts that their share would cut, the oldest runs whole and the others wait. One whose
/// last token is due again, after a late mask, starts over.
fn keep_whole(prompts: &mut [&mut Sequence]) {
    prompts.sort_by_key(|sequence| sequence.id);
    let cut = prompts
        .iter_mut()
        .filter(|sequence| sequence.computed.max(sequence.scheduled) < sequence.prompt_len);
    for (place, sequence) in cut.enumerate() {
        sequence.computed = 0;
        sequence.scheduled = if place == 0 { sequence.prompt_len } else { 0 };
    }
}

/// Owners get tokens by weight. Those that need the least go first, and leave the rest to the others.
fn share_among_owners(prompts: &mut [&mut Sequence], mut budget: usize) {
    prompts.sort_by(|a, b| a.owner.name.cmp(&b.owner.name));
    let mut owners: Vec<_> = prompts
        .chunk_by_mut(|a, b| a.owner.name == b.owner.name)
        .collect();
    owners.sort_by_cached_key(|prompts| {
        let need = prompts.iter().map(|sequence| sequence.pending()).sum();
        prompts[0].owner.weigh(need).to_bits()
    });
    let weight = |prompts: &[&mut Sequence]| u64::from(prompts[0].owner.weight.max(1));
    let mut weight_left: u64 = owners.iter().map(|prompts| weight(prompts)).sum();
    for prompts in owners {
        let share = (budget as f64 * weight(prompts) as f64 / weight_left as f64) as usize;
        weight_left -= weight(prompts);
        budget -= share_among_prompts(prompts, share.max(1).min(budget));
    }
}

/// The oldest prompt gets half, so that it cannot starve, and the rest goes to the shortest first.
/// Returns how much was used.
fn share_among_prompts(prompts: &mut [&mut Sequence], budget: usize) -> usize {
    prompts[0].scheduled = prompts[0].pending().min(budget.div_ceil(2));
    let mut used = prompts[0].scheduled;
    prompts.sort_by_key(|sequence| sequence.tokens.len() - sequence.computed);
    for sequence in prompts {
        let more = (budget - used).min(sequence.pending() - sequence.scheduled);
        sequence.scheduled += more;
        used += more;
    }
    used
}
