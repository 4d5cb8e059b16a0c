//! The schemas and markers inside a Lark grammar.

use std::collections::HashMap;

use serde_json::{Deserializer, Value};

use super::{in_one_line, schema};

const DIRECTIVE: &str = "%json";

/// The grammar with its markers as ids and its schemas [prepared](schema::prepare), and those
/// schemas.
pub(super) fn prepare(
    grammar: &str,
    markers: &HashMap<String, u32>,
) -> Result<(String, Vec<Value>), String> {
    let (mut prepared, mut schemas) = (String::new(), Vec::new());
    let mut rest = grammar.trim_start_matches('\u{feff}');
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(piece_length(rest));
        if piece.starts_with('<') && piece.ends_with('>') && !piece.starts_with("<[") {
            let unknown = || format!("the model has no marker {}", in_one_line(piece));
            prepared += &format!("<[{}]>", markers.get(piece).ok_or_else(unknown)?);
            continue;
        }
        prepared += piece;
        if piece == DIRECTIVE {
            let mut values = Deserializer::from_str(rest).into_iter::<Value>();
            // llguidance will stop here too, and say why.
            let Some(Ok(given)) = values.next() else {
                break;
            };
            let written;
            (written, rest) = rest.split_at(values.byte_offset());
            let schema = schema::prepare(&given);
            // A `~` in a description must not be taken for Lark's, which makes masks slower.
            let text = schema.to_string().replace('~', r"\u007e");
            // Its line breaks stay, so that errors have the right line numbers.
            prepared += &format!(" {}{text}", "\n".repeat(written.matches('\n').count()));
            schemas.push(schema);
        }
    }
    Ok((prepared + rest, schemas))
}

/// The length of the comment, string, regex, token or directive that `text` starts with, or else
/// that of its first character.
fn piece_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let end = match *bytes {
        [b'#', ..] | [b'/', b'/', ..] => text.find('\n'),
        [b'<', ..] => text.find('>').map(|at| at + 1),
        [quote @ (b'"' | b'/'), ..] => {
            let mut at = 1;
            while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != quote) {
                at += if byte == b'\\' { 2 } else { 1 };
            }
            (at < text.len()).then_some(at + 1)
        }
        _ if text.starts_with(DIRECTIVE) => Some(DIRECTIVE.len()),
        _ => text.chars().next().map(char::len_utf8),
    };
    end.unwrap_or(text.len())
}
