//! Jobs and their answers, in the words that draw.cu reads and writes.

use std::cmp::Ordering;

use candle_core::{Result, bail};

use super::{Answers, Op};

/// As `Code` in draw.cu.
enum Code {
    End,
    Check,
    LogSumExp,
    Top,
    Get,
    Likeliest,
    Draw,
    Hold,
    Bias,
    Keep,
    Repetition,
    Frequency,
    Scale,
    TopK,
    TopP,
    MinP,
    Mask,
}

pub(super) struct Program {
    vocab_size: usize,
    pub words: Vec<u32>,
    /// For each job, its row of work and its place among the answers.
    pub places: Vec<(usize, usize)>,
    /// Only the jobs that change their row get one.
    pub work_rows: usize,
    pub answer_words: usize,
}

impl Program {
    /// Fails if a token is out of range, so that the kernel stays within its rows.
    pub fn new(jobs: &[Vec<Op<'_>>], vocab_size: usize) -> Result<Self> {
        let mut program = Self {
            vocab_size,
            words: vec![0; jobs.len()],
            places: Vec::new(),
            work_rows: 0,
            answer_words: 0,
        };
        for (index, ops) in jobs.iter().enumerate() {
            let (row, answers) = (program.work_rows, program.answer_words);
            program.words[index] = u32::try_from(program.words.len())?;
            program.words.extend([row as u32, u32::try_from(answers)?]);
            program.places.push((row, answers));
            for op in ops {
                program.push(op)?;
                program.answer_words += program.answer_len(op);
            }
            program.words.push(Code::End as u32);
            program.work_rows += usize::from(ops.iter().any(writes));
        }
        Ok(program)
    }

    fn push(&mut self, op: &Op<'_>) -> Result<()> {
        let none = Vec::new();
        let (code, number, words) = match *op {
            Op::HoldOriginal | Op::Top(0) => return Ok(()),
            Op::Check => (Code::Check, 0, none),
            Op::LogSumExp => (Code::LogSumExp, 0, none),
            Op::Top(count) => (Code::Top, count.min(self.vocab_size) as u32, none),
            Op::Get(tokens) => {
                let tokens = tokens.iter().map(|&token| self.in_range(token));
                (Code::Get, 0, tokens.collect::<Result<_>>()?)
            }
            Op::Likeliest => (Code::Likeliest, 0, none),
            Op::Draw(random) => {
                let fraction = (random * 2f64.powi(64)) as u64;
                let halves = vec![(fraction >> 32) as u32, fraction as u32];
                (Code::Draw, 0, halves)
            }
            Op::Hold => (Code::Hold, 0, none),
            Op::Bias(biases) => {
                let mut words = self.pairs(biases.iter().copied())?;
                let removals = biases.iter().filter(|(_, bias)| *bias == f32::NEG_INFINITY);
                if removals.clone().next().is_some() {
                    let removed = self.mask(removals.map(|&(token, _)| token))?;
                    words.extend(removed.into_iter().map(|bits| !bits));
                }
                (Code::Bias, u32::try_from(biases.len())?, words)
            }
            Op::Keep(tokens) => (Code::Keep, 0, self.mask(tokens.iter().copied())?),
            Op::Mask(mask) if mask.len() < self.vocab_size.div_ceil(32) => {
                bail!("expected a mask for {} tokens", self.vocab_size)
            }
            Op::Mask(mask) => (Code::Mask, 0, mask.to_vec()),
            Op::Repetition { ref counts, factor } => {
                let pairs = counts.iter().map(|&(token, _)| (token, factor));
                (Code::Repetition, 0, self.pairs(pairs)?)
            }
            Op::Frequency {
                ref counts,
                frequency,
                presence,
            } => {
                let amount = |&(token, count)| (token, frequency * count as f32);
                let pairs = self.pairs(counts.iter().map(amount))?;
                (Code::Frequency, presence.to_bits(), pairs)
            }
            Op::Scale(factor) => (Code::Scale, factor.to_bits(), none),
            Op::TopK(count) => (Code::TopK, count.clamp(1, self.vocab_size) as u32, none),
            Op::TopP(mass) => (Code::TopP, mass.to_bits(), none),
            Op::MinP(ratio) => (Code::MinP, ratio.ln().to_bits(), none),
        };
        let head = [code as u32, number, u32::try_from(words.len())?];
        self.words.extend(head.into_iter().chain(words));
        Ok(())
    }

    fn answer_len(&self, op: &Op<'_>) -> usize {
        match *op {
            Op::Check | Op::LogSumExp | Op::Bias(_) | Op::Keep(_) => 1,
            Op::Top(count @ 1..) => 1 + 2 * count.min(self.vocab_size),
            Op::Get(tokens) => tokens.len(),
            Op::Likeliest | Op::Draw(_) => 2,
            _ => 0,
        }
    }

    /// Reads one job's answers from the start of `words`.
    pub fn read(&self, ops: &[Op<'_>], mut words: &[u32]) -> Result<Answers> {
        let mut answers = Answers::default();
        for op in ops {
            let own;
            (own, words) = words.split_at(self.answer_len(op));
            match op {
                Op::Check if own[0] == 0 => {
                    answers.unusable = true;
                    break;
                }
                Op::Bias(_) | Op::Keep(_) => answers.refused |= own[0] == 0,
                Op::LogSumExp => answers.log_sum_exp = f32::from_bits(own[0]),
                Op::Top(1..) => {
                    let pairs = own[1..].chunks(2).take(own[0] as usize);
                    let pairs =
                        pairs.map(|pair| Ok((self.in_range(pair[0])?, f32::from_bits(pair[1]))));
                    answers.top = pairs.collect::<Result<_>>()?;
                    answers.top.sort_unstable_by(likelier_first);
                }
                Op::Get(_) => answers.logits = own.iter().copied().map(f32::from_bits).collect(),
                Op::Likeliest | Op::Draw(_) => {
                    answers.token = self.in_range(own[0])?;
                    answers.token_logit = f32::from_bits(own[1]);
                }
                _ => {}
            }
        }
        Ok(answers)
    }

    /// Sorted by token. A token's amounts keep their order.
    fn pairs(&self, pairs: impl Iterator<Item = (u32, f32)>) -> Result<Vec<u32>> {
        let pairs = pairs.map(|(token, amount)| Ok([self.in_range(token)?, amount.to_bits()]));
        let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
        pairs.sort_by_key(|&[token, _]| token);
        Ok(pairs.into_flattened())
    }

    fn mask(&self, tokens: impl Iterator<Item = u32>) -> Result<Vec<u32>> {
        let mut mask = vec![0; self.vocab_size.div_ceil(32)];
        for token in tokens {
            mask[self.in_range(token)? as usize / 32] |= 1 << (token % 32);
        }
        Ok(mask)
    }

    fn in_range(&self, token: u32) -> Result<u32> {
        if token as usize >= self.vocab_size {
            bail!("expected a token below {}, found {token}", self.vocab_size);
        }
        Ok(token)
    }
}

/// Whether the kernel may write to the job's row of work for it.
fn writes(op: &Op<'_>) -> bool {
    !matches!(
        op,
        Op::Check
            | Op::LogSumExp
            | Op::Top(_)
            | Op::Get(_)
            | Op::Likeliest
            | Op::Draw(_)
            | Op::HoldOriginal
    )
}

/// The order of tokens with their logits: the larger logit first, and of equals the lower id.
#[inline]
pub fn likelier_first(a: &(u32, f32), b: &(u32, f32)) -> Ordering {
    b.1.partial_cmp(&a.1)
        .unwrap_or(Ordering::Equal)
        .then(a.0.cmp(&b.0))
}
