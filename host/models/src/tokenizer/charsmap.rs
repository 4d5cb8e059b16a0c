//! Checks SentencePiece's compiled table of normalizations, which the library trusts and would
//! panic on.
//!
//! The table is a length, a double-array trie of that many bytes, and the replacement texts.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::error::Problem;

const KEY: &str = "precompiled_charsmap";

/// A step from a node of the trie stays within one block of this many units.
const BLOCK_UNITS: usize = 256;

/// Checks every table in a normalizer.
pub(super) fn check(stage: &Value) -> Result<(), Problem> {
    match stage {
        Value::Array(steps) => steps.iter().try_for_each(check),
        Value::Object(step) if step.contains_key(KEY) || stage["type"] == "Precompiled" => {
            let table = stage[KEY]
                .as_str()
                .and_then(|text| STANDARD.decode(text).ok());
            match stage["type"] == "Precompiled" && table.as_deref().and_then(verify).is_some() {
                true => Ok(()),
                false => Err("its normalizer \"Precompiled\" is damaged".into()),
            }
        }
        Value::Object(step) => step.values().try_for_each(check),
        _ => Ok(()),
    }
}

/// Walks every node that a text could reach.
fn verify(table: &[u8]) -> Option<()> {
    let (size, rest) = table.split_first_chunk()?;
    let (trie, texts) = rest.split_at_checked(u32::from_le_bytes(*size) as usize / 4 * 4)?;
    let texts = str::from_utf8(texts).ok()?;
    let units = trie.as_chunks::<4>().0;
    let unit = |at: usize| Some(u32::from_le_bytes(*units.get(at)?) as usize);
    let offset = |unit: usize| (unit >> 10) << ((unit & 1 << 9) >> 6);

    let mut seen = vec![false; units.len()];
    let mut nodes = vec![offset(unit(0)?)];
    while let Some(node) = nodes.pop() {
        if std::mem::replace(seen.get_mut(node)?, true) {
            continue;
        }
        for byte in 1..BLOCK_UNITS {
            let child = unit(node ^ byte)?;
            if child & (1 << 31 | 0xFF) != byte {
                continue;
            }
            let next = node ^ byte ^ offset(child);
            let has_text = child & 1 << 8 != 0;
            if has_text && !texts.is_char_boundary(unit(next)? & !(1 << 31)) {
                return None;
            }
            nodes.push(next);
        }
    }
    Some(())
}
