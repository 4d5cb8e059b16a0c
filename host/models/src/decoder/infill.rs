//! ChatGLM-6B's view of a sequence: a text with a gap, and a reply that fills it.

use crate::Chunk;
use crate::checkpoint::Infill;

/// For each chunk the length of its text, which is read both ways, and for each row its two
/// positions. The reply's tokens all lie at the gap, and count up in the second.
pub(super) fn arrange(markers: Infill, batch: &[Chunk<'_>]) -> (Vec<usize>, Vec<[usize; 2]>) {
    let (mut lengths, mut positions) = (Vec::new(), Vec::new());
    for chunk in batch {
        let prompt = &chunk.tokens[..chunk.prompt_len.min(chunk.tokens.len())];
        let find = |wanted: u32| prompt.iter().position(|&token| token == wanted);
        let length = find(markers.start).unwrap_or(chunk.prompt_len);
        let gap = markers.masks.into_iter().find_map(find).unwrap_or(length);
        lengths.push(length);
        positions.extend((chunk.start..chunk.tokens.len()).map(
            |at| match at.checked_sub(length) {
                None => [at, 0],
                Some(into_reply) => [gap, into_reply + 1],
            },
        ));
    }
    (lengths, positions)
}
