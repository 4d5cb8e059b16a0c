//! The scripted model's vectors and scores, which a test can work out by hand.

use std::collections::HashSet;

use crate::{Error, Input, Tokenizer, normalize};

/// Counts the tokens by their id modulo `length`.
pub(super) fn vector(input: &Input, length: usize) -> Vec<f32> {
    let mut counts = vec![0.0; length];
    for &token in &input.tokens {
        counts[token as usize % length] += 1.0;
    }
    normalize(&mut counts);
    counts
}

/// One less than the number of the query's words that the document has.
pub(super) fn relevance(input: &Input, tokenizer: &Tokenizer) -> Result<f32, Error> {
    let query_len = input.types.partition_point(|&kind| kind == 0);
    let (query, document) = input.tokens.split_at(query_len);
    let (query, document) = (tokenizer.decode(query)?, tokenizer.decode(document)?);
    let [query, document] =
        [&query, &document].map(|text| text.split_whitespace().collect::<HashSet<_>>());
    Ok(query.intersection(&document).count() as f32 - 1.0)
}
