//! The parts of a SentencePiece `.model` file that decide how text is split.

use prost::Message;

use crate::error::{Problem, shortened};

/// The largest real ones take about 5 MB.
pub(super) const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_PIECE_BYTES: usize = 512;

/// The values of [`Piece::kind`].
pub(super) const NORMAL: i32 = 1;
pub(super) const UNKNOWN: i32 = 2;
pub(super) const CONTROL: i32 = 3;
pub(super) const USER_DEFINED: i32 = 4;
pub(super) const BYTE: i32 = 6;

/// The values of [`Trainer::algorithm`] that are supported.
pub(super) const UNIGRAM: i32 = 1;
const BPE: i32 = 2;

#[derive(Message)]
pub(super) struct Model {
    #[prost(message, repeated, tag = "1")]
    pub pieces: Vec<Piece>,
    #[prost(message, optional, tag = "2")]
    pub trainer: Option<Trainer>,
    #[prost(message, optional, tag = "3")]
    pub normalizer: Option<Normalizer>,
}

#[derive(Message)]
pub(super) struct Piece {
    #[prost(string, tag = "1")]
    pub text: String,
    #[prost(float, tag = "2")]
    pub score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    pub kind: Option<i32>,
}

#[derive(Message)]
pub(super) struct Trainer {
    #[prost(int32, optional, tag = "3", default = "1")]
    pub algorithm: Option<i32>,
    #[prost(bool, tag = "24")]
    pub space_is_suffix: bool,
}

#[derive(Message)]
pub(super) struct Normalizer {
    #[prost(bytes = "vec", tag = "2")]
    pub table: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    pub adds_space: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    pub squeezes_spaces: Option<bool>,
    #[prost(bool, optional, tag = "5", default = "true")]
    pub marks_spaces: Option<bool>,
}

/// The pieces, the algorithm and the normalizer.
pub(super) fn parse(bytes: &[u8]) -> Result<(Vec<Piece>, i32, Normalizer), Problem> {
    let damaged = |detail: &str| {
        format!(
            "it is cut short, or is not a SentencePiece model ({}); delete it and download it again",
            shortened(detail)
        )
    };
    let model = Model::decode(bytes).map_err(|error| damaged(&error.to_string()))?;
    // These follow the pieces, so a file that ends between two of those lacks them.
    let (Some(trainer), Some(normalizer)) = (model.trainer, model.normalizer) else {
        return Err(damaged("it has no settings"));
    };
    let is_sound = |piece: &Piece| {
        (1..=MAX_PIECE_BYTES).contains(&piece.text.len()) && piece.score.is_finite()
    };
    if !model.pieces.iter().all(is_sound) {
        return Err(damaged(&format!(
            "a piece needs 1 to {MAX_PIECE_BYTES} bytes and a score"
        )));
    }
    if trainer.space_is_suffix
        || !normalizer.marks_spaces()
        || ![UNIGRAM, BPE].contains(&trainer.algorithm())
    {
        return Err(
            "only SentencePiece's BPE and Unigram, with a mark before each word, are supported"
                .into(),
        );
    }
    Ok((model.pieces, trainer.algorithm(), normalizer))
}
