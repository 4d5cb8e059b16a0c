//! A model's tokens, as a grammar sees them.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use llguidance::{
    ParserFactory,
    api::ParserLimits,
    earley::SlicedBiasComputer,
    toktrie::{
        ApproximateTokEnv, INVALID_TOKEN, InferenceCapabilities, TokEnv, TokRxInfo, TokTrie,
    },
};

use crate::Error;

/// llguidance spells token ids with this byte, which no UTF-8 has.
const NOT_TEXT: u8 = TokTrie::SPECIAL_TOKEN_MARKER;

/// The trie cannot hold a much longer token. Shorter ones can spell the same.
const MAX_TOKEN_BYTES: usize = 1000;

/// The tries in which masks are found. For a large vocabulary they take tens of megabytes and a
/// good part of a second to build, so make one only when it is needed, and keep it.
pub struct Vocabulary {
    pub(super) factory: ParserFactory,
    unsliced: OnceLock<Result<ParserFactory, String>>,
    /// By their spellings.
    pub(super) markers: HashMap<String, u32>,
}

impl Vocabulary {
    /// Takes the bytes of each token, by id, and the ids and spellings of the markers among them.
    pub fn new(tokens: Vec<Vec<u8>>, markers: &[(u32, String)]) -> Result<Self, Error> {
        Self::build(tokens, markers, &SlicedBiasComputer::general_slices())
    }

    /// One with no text in it: enough to check a constraint, and quick to make.
    pub fn outline(size: usize, markers: &[(u32, String)]) -> Result<Self, Error> {
        Self::build(vec![Vec::new(); size], markers, &[])
    }

    /// Markers lose their bytes, so that no text can match them. A grammar must name them.
    fn build(
        mut tokens: Vec<Vec<u8>>,
        markers: &[(u32, String)],
        slices: &[String],
    ) -> Result<Self, Error> {
        for bytes in &mut tokens {
            if bytes.len() > MAX_TOKEN_BYTES || bytes.contains(&NOT_TEXT) {
                bytes.clear();
            }
        }
        for (token, _) in markers {
            if let Some(bytes) = tokens.get_mut(*token as usize) {
                bytes.clear();
            }
        }
        let markers = markers.iter().map(|(token, text)| (text.clone(), *token));
        // Which tokens end a reply differs by request, so the matcher sees to them.
        let info = TokRxInfo::new(tokens.len() as u32, INVALID_TOKEN);
        // This kind forces no tokens: the model chooses how to spell even what is fixed.
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(TokTrie::from(&info, &tokens)));
        let mut factory = ParserFactory::new(&tokens, InferenceCapabilities::default(), slices)
            .map_err(|error| Error::Model(format!("its tokens do not fit a grammar: {error}")))?;
        *factory.quiet().limits_mut() = ParserLimits {
            // Enough for the schemas of some hundred tools.
            initial_lexer_fuel: 4_000_000,
            // And for an object with a thousand optional properties.
            max_items_in_row: 5000,
            step_max_items: 100_000,
            verbose_errors: false,
            ..ParserLimits::default()
        };
        let markers = markers.collect();
        Ok(Self {
            factory,
            unsliced: OnceLock::new(),
            markers,
        })
    }

    /// The factory for a Lark grammar. To allow a whole slice of the vocabulary at once, llguidance
    /// measures what a `~` negates, with no limit on time or stack: forty short terminals can take
    /// it days. So such a grammar goes without slices.
    pub(super) fn factory_for(&self, lark: &str) -> Result<&ParserFactory, String> {
        if !lark.contains('~') {
            return Ok(&self.factory);
        }
        let build = || {
            self.factory
                .with_slices(&[])
                .map_err(|error| error.to_string())
        };
        self.unsliced
            .get_or_init(build)
            .as_ref()
            .map_err(String::clone)
    }
}
