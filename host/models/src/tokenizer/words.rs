//! Splits text into the words that pieces never cross.
//!
//! The common steps work on plain slices, one word at a time. The library's own keep offsets for
//! every byte of every word at once, which takes a hundred times the memory of the text.

use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::pre_tokenizers::split::SplitPattern;
use tokenizers::{
    OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper, Result,
    SplitDelimiterBehavior,
};

use super::named_splits::GPT2;
use super::pattern::Pattern;
use super::rewriter::Rewriter;
use super::spelling;
use crate::error::Problem;

/// Steps call each other, so their number bounds the depth of the stack. Real files have up to 7.
const MAX_STEPS: usize = 64;

pub(super) enum Step {
    /// Makes a word of each match, and of each stretch between matches.
    Split(Pattern),
    /// Puts a space before a word that has none.
    LeadingSpace,
    /// Writes each byte as a printable character.
    ByteLevel,
    /// Writes spaces as `mark`, may put one in front, and may start a word at each.
    Metaspace {
        mark: char,
        prepend: PrependScheme,
        split: bool,
    },
    /// Normalizes as a SentencePiece model says.
    Rewrite(Box<Rewriter>),
    Library(PreTokenizerWrapper),
}

impl Step {
    pub fn split(pattern: &str) -> std::result::Result<Self, Problem> {
        Pattern::new(pattern)
            .map(Self::Split)
            .ok_or_else(|| format!("the pattern {pattern:?} is not valid"))
    }
}

/// The steps that do the work of a pre-tokenizer from `tokenizer.json`.
pub(super) fn steps_of(
    pre_tokenizer: PreTokenizerWrapper,
) -> std::result::Result<Vec<Step>, Problem> {
    let mut steps = Vec::new();
    match pre_tokenizer {
        PreTokenizerWrapper::Sequence(sequence) => {
            for inner in sequence {
                steps.extend(steps_of(inner)?);
                if steps.len() > MAX_STEPS {
                    return Err(format!("its pre-tokenizer has more than {MAX_STEPS} steps"));
                }
            }
        }
        PreTokenizerWrapper::ByteLevel(settings) => {
            steps.extend(settings.add_prefix_space.then_some(Step::LeadingSpace));
            steps.extend(settings.use_regex.then(|| Step::split(GPT2)).transpose()?);
            steps.push(Step::ByteLevel);
        }
        PreTokenizerWrapper::Digits(digits) => {
            steps.push(Step::split(if digits.individual_digits {
                r"\p{N}"
            } else {
                r"\p{N}+"
            })?);
        }
        PreTokenizerWrapper::Metaspace(settings) => steps.push(Step::Metaspace {
            mark: settings.get_replacement(),
            prepend: settings.prepend_scheme,
            split: settings.split,
        }),
        PreTokenizerWrapper::Split(split) => {
            let isolates = split.behavior == SplitDelimiterBehavior::Isolated;
            let pattern = match &split.pattern {
                SplitPattern::Regex(source) if isolates => Pattern::new(source),
                _ => None,
            };
            steps.push(pattern.map_or_else(|| Step::Library(split.into()), Step::Split));
        }
        PreTokenizerWrapper::FixedLength(fixed) if fixed.length == 0 => {
            return Err("its pre-tokenizer asks for words of no length".into());
        }
        other => steps.push(Step::Library(other)),
    }
    Ok(steps)
}

/// Calls `emit` with each word of `text`. `is_first` says that nothing comes before the text.
pub(super) fn split(
    steps: &[Step],
    text: &str,
    mut is_first: bool,
    emit: &mut dyn FnMut(&str) -> Result<()>,
) -> Result<()> {
    let Some((step, later)) = steps.split_first() else {
        return emit(text);
    };
    let begins_text = is_first;
    let mut pass_on = |word: &str| split(later, word, std::mem::take(&mut is_first), emit);
    match step {
        Step::Split(pattern) => pattern.split(text, &mut pass_on),
        Step::LeadingSpace if text.starts_with(' ') => pass_on(text),
        Step::LeadingSpace => pass_on(&format!(" {text}")),
        Step::ByteLevel => pass_on(&text.bytes().map(spelling::byte_to_char).collect::<String>()),
        Step::Metaspace {
            mark,
            prepend,
            split,
        } => {
            let mut marked = text.replace(' ', mark.encode_utf8(&mut [0; 4]));
            let wants_mark = *prepend == PrependScheme::Always
                || (*prepend == PrependScheme::First && begins_text);
            if wants_mark && !marked.starts_with(*mark) {
                marked.insert(0, *mark);
            }
            let mut start = 0;
            for (end, _) in marked
                .match_indices(*mark)
                .filter(|&(end, _)| *split && end > 0)
            {
                pass_on(&marked[std::mem::replace(&mut start, end)..end])?;
            }
            pass_on(&marked[start..])
        }
        Step::Rewrite(rewriter) => pass_on(&rewriter.rewrite(text, begins_text)),
        Step::Library(pre_tokenizer) => {
            let mut words = PreTokenizedString::from(text);
            pre_tokenizer.pre_tokenize(&mut words)?;
            let words = words.get_splits(OffsetReferential::Normalized, OffsetType::None);
            words.into_iter().try_for_each(|(word, ..)| pass_on(word))
        }
    }
}
