//! What ChatGLM's tokenizers do in code, and so in none of their data.

use super::added::AddedToken;
use super::proto::{BYTE, CONTROL, Piece, USER_DEFINED};

const MAX_BLANKS: usize = 80;
const FIRST_MARKERS: [&str; 8] = [
    "[MASK]",
    "[gMASK]",
    "[sMASK]",
    "<unused_0>",
    "<sop>",
    "<eop>",
    "<ENC>",
    "<dBLOCK>",
];
const LATER_MARKERS: [&str; 5] = ["[MASK]", "[gMASK]", "[sMASK]", "sop", "eop"];
const ROLES: [&str; 4] = ["<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"];

/// ChatGLM-6B's names for white space, each with what it stands for.
pub(super) fn white_space() -> impl Iterator<Item = (String, String)> {
    let single = [("<n>", "\n"), ("<|tab|>", "\t")].map(|(name, text)| (name.into(), text.into()));
    single
        .into_iter()
        .chain((2..=MAX_BLANKS).map(|len| (blanks(len), " ".repeat(len))))
}

fn blanks(len: usize) -> String {
    format!("<|blank_{len}|>")
}

pub(super) fn name_white_space(mut text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    while let Some(next) = text.chars().next() {
        let spaces = text
            .bytes()
            .take(MAX_BLANKS)
            .take_while(|&byte| byte == b' ')
            .count();
        match next {
            '\n' => out.push_str("<n>"),
            '\t' => out.push_str("<|tab|>"),
            ' ' if spaces > 1 => out.push_str(&blanks(spaces)),
            other => out.push(other),
        }
        text = &text[next.len_utf8().max(spaces)..];
    }
    out
}

/// Gives ChatGLM-6B's own pieces their kinds. Its first revisions' file lacks them.
pub(super) fn complete_first(pieces: &mut Vec<Piece>) {
    let markers = FIRST_MARKERS.map(|text| (text.to_owned(), CONTROL));
    let spaces = white_space().map(|(name, _)| (name, USER_DEFINED));
    let bytes = (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), BYTE));
    for (text, kind) in markers.into_iter().chain(spaces).chain(bytes) {
        match pieces.iter_mut().rev().find(|piece| piece.text == text) {
            Some(piece) => piece.kind = Some(kind),
            None => pieces.push(Piece {
                text,
                score: 0.0,
                kind: Some(kind),
            }),
        }
    }
}

/// Appends the markers of ChatGLM2, or of ChatGLM3.
pub(super) fn complete_later(pieces: &mut Vec<Piece>, has_roles: bool) {
    let markers = LATER_MARKERS
        .iter()
        .chain(ROLES.iter().filter(|_| has_roles));
    pieces.extend(markers.map(|&text| Piece {
        text: text.to_owned(),
        score: 0.0,
        kind: Some(CONTROL),
    }));
}

/// What every prompt begins with, from ChatGLM2 on.
pub(super) fn start_tokens(added: &[AddedToken]) -> Option<Vec<u32>> {
    let id = |text| Some(added.iter().find(|token| token.text == text)?.id);
    Some(vec![id("[gMASK]")?, id("<sop>").or(id("sop"))?])
}
