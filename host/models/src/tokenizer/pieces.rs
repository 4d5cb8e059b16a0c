//! Breaks a word into the vocabulary's pieces.
//!
//! Many vocabularies list their markers among the ordinary pieces, where merges or a whole-word
//! look-up could reach them. So each model here is built without them. That goes for `<unk>` too: a
//! character that has no piece and no bytes to fall back on is left out. Encoders, which have no
//! turns to forge, do get it, as they did in training.

use std::collections::{HashMap, HashSet};

use tokenizers::Model;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::unigram::Unigram;

use super::added::{self, AddedToken};
use super::scored::Scored;
use super::sentencepiece::SentencePiece;
use super::spelling::Spelling;
use super::word_piece::WordPiece;
use crate::error::{Problem, quoted};

pub(super) enum Pieces {
    Bpe(Box<BPE>),
    Unigram {
        model: Box<Unigram>,
        markers: HashSet<u32>,
        unknown_id: Option<usize>,
    },
    WordPiece(Box<WordPiece>),
    SentencePiece(Box<SentencePiece>),
    Scored(Box<Scored>),
    /// Each byte is the token with its value.
    Bytes,
}

#[derive(Default)]
pub(super) struct BpeSettings {
    pub unknown_piece: Option<String>,
    pub fuse_unknown: bool,
    pub byte_fallback: bool,
    /// A word that is in the vocabulary is taken whole.
    pub ignore_merges: bool,
}

/// A model's own pieces and the tokens that were added to them.
pub(super) struct Vocabulary<'a> {
    pub pieces: Vec<(&'a str, u32)>,
    pub added: Vec<AddedToken>,
}

impl<'a> Vocabulary<'a> {
    pub fn new(pieces: Vec<(&'a str, u32)>, mut added: Vec<AddedToken>) -> Self {
        added::unmark_html(&mut added);
        Self { pieces, added }
    }

    fn marker_ids(&self) -> HashSet<u32> {
        self.added
            .iter()
            .filter(|token| token.is_marker)
            .map(|token| token.id)
            .collect()
    }

    /// The pieces that text may become.
    pub fn open_pieces(&self) -> impl Iterator<Item = (&str, u32)> {
        let markers = self.marker_ids();
        self.pieces
            .iter()
            .copied()
            .filter(move |(_, id)| !markers.contains(id))
    }

    /// The bytes of each id below `vocab_size`.
    pub fn spellings(
        &self,
        spelling: Spelling,
        vocab_size: usize,
    ) -> Result<Vec<Vec<u8>>, Problem> {
        let mut spellings = vec![Vec::new(); vocab_size];
        let own = self
            .pieces
            .iter()
            .map(|&(piece, id)| (piece, id, spelling.piece_bytes(piece)));
        for (text, id, bytes) in own {
            let too_high = || {
                format!(
                    "the token {} has id {id}, but the model has only {vocab_size}",
                    quoted(text)
                )
            };
            *spellings.get_mut(id as usize).ok_or_else(too_high)? = bytes;
        }
        for token in &self.added {
            match spellings.get_mut(token.id as usize) {
                Some(bytes) if token.is_marker => *bytes = token.text.clone().into_bytes(),
                Some(bytes) if bytes.is_empty() => *bytes = spelling.word_bytes(&token.text),
                Some(_) => {}
                None => {
                    return Err(format!(
                        "the token {} has an id that the model lacks",
                        quoted(&token.text)
                    ));
                }
            }
        }
        Ok(spellings)
    }
}

impl Pieces {
    pub fn bpe<'a>(
        vocabulary: &Vocabulary<'_>,
        merges: impl Iterator<Item = (&'a str, &'a str)>,
        settings: BpeSettings,
    ) -> Result<Self, Problem> {
        let vocab: Vocab = vocabulary
            .open_pieces()
            .map(|(piece, id)| (piece.to_owned(), id))
            .collect();
        // This drops the merges that lead to markers, and any that the library would panic on.
        let can_apply = |&(left, right): &(&str, &str)| {
            vocab.contains_key(left)
                && vocab.contains_key(right)
                && vocab.contains_key(&[left, right].concat())
        };
        let merges = merges
            .filter(can_apply)
            .map(|(left, right)| (left.to_owned(), right.to_owned()))
            .collect();

        let mut builder = BPE::builder()
            // The cache is one for each thread, is never freed, and shows in timing what others
            // sent.
            .cache_capacity(0)
            .fuse_unk(settings.fuse_unknown)
            .byte_fallback(settings.byte_fallback)
            .ignore_merges(settings.ignore_merges);
        if let Some(piece) = settings
            .unknown_piece
            .filter(|piece| vocab.contains_key(piece))
        {
            builder = builder.unk_token(piece);
        }
        let model = builder
            .vocab_and_merges(vocab, merges)
            .build()
            .map_err(|error| error.to_string())?;
        Ok(Self::Bpe(Box::new(model)))
    }

    /// `scores` has one entry for each id.
    pub fn unigram(
        vocabulary: &Vocabulary<'_>,
        scores: impl Iterator<Item = f64>,
        unknown_id: Option<usize>,
        byte_fallback: bool,
    ) -> Result<Self, Problem> {
        let open: HashMap<u32, &str> = vocabulary
            .open_pieces()
            .map(|(piece, id)| (id, piece))
            .collect();
        // Ids are positions here, so a marker keeps its place, with a spelling that nothing
        // matches.
        let pieces = (0..)
            .zip(scores)
            .map(|(id, score)| (open.get(&id).copied().unwrap_or("").to_owned(), score));
        let model = Unigram::from(pieces.collect(), unknown_id, byte_fallback)
            .map_err(|error| error.to_string())?;
        Ok(Self::Unigram {
            model: Box::new(model),
            markers: vocabulary.marker_ids(),
            unknown_id,
        })
    }

    /// Has what cannot be spelled become `<unk>`.
    pub fn keep_unknown(&mut self) {
        if let Self::Unigram {
            markers,
            unknown_id: Some(id),
            ..
        } = self
        {
            markers.remove(&(*id as u32));
        }
    }

    pub fn encode(&self, word: &str, tokens: &mut Vec<u32>) -> tokenizers::Result<()> {
        match self {
            Self::Bpe(model) => tokens.extend(model.tokenize(word)?.iter().map(|token| token.id)),
            Self::Unigram { model, markers, .. } => {
                tokens.extend(
                    model
                        .tokenize(word)?
                        .iter()
                        .map(|token| token.id)
                        .filter(|id| !markers.contains(id)),
                );
            }
            Self::Scored(model) => model.encode(word, tokens),
            Self::SentencePiece(model) => model.encode(word, tokens),
            Self::WordPiece(model) => model.encode(word, tokens),
            Self::Bytes => tokens.extend(word.bytes().map(u32::from)),
        }
        Ok(())
    }
}

/// Reads a merge that is written as its two halves with a space between. The first may be a space.
pub(super) fn merge_halves(merge: &str) -> Option<(&str, &str)> {
    let (space, _) = merge.match_indices(' ').find(|&(index, _)| index > 0)?;
    Some((&merge[..space], &merge[space + 1..]))
}
