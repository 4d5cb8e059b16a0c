//! Finds what a user meant to type.

/// Only this much of a word is compared, which bounds the work on a long one.
const COMPARED_CHARS: usize = 64;

/// The known word that is most like `word`.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(COMPARED_CHARS).collect();
    // Edits alone favour short words, and a shared beginning alone misses a wrong first letter.
    let likeness = |known: &str| {
        strsim::normalized_damerau_levenshtein(&word, known) + strsim::jaro_winkler(&word, known)
    };
    let known = known.into_iter();
    known.max_by(|left, right| likeness(left).total_cmp(&likeness(right)))
}
