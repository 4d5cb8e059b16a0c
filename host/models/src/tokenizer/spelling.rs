//! The ways in which vocabularies write bytes as text.

/// SentencePiece's sign for a space.
pub(super) const SPACE_MARK: char = '▁';

/// GPT-2's alphabet: printable bytes stand for themselves, and the rest take U+0100 and on.
const BYTE_CHARS: [char; 256] = {
    let mut chars = ['\0'; 256];
    let (mut byte, mut next_spare) = (0, 256);
    while byte < 256 {
        chars[byte] = match byte as u8 {
            b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF => byte as u8 as char,
            _ => {
                next_spare += 1;
                char::from_u32(next_spare - 1).unwrap()
            }
        };
        byte += 1;
    }
    chars
};

/// The inverse of [`BYTE_CHARS`], by code point.
const CHAR_BYTES: [Option<u8>; 512] = {
    let mut bytes = [None; 512];
    let mut byte = 0;
    while byte < 256 {
        bytes[BYTE_CHARS[byte] as usize] = Some(byte as u8);
        byte += 1;
    }
    bytes
};

pub(super) fn byte_to_char(byte: u8) -> char {
    BYTE_CHARS[usize::from(byte)]
}

/// How a vocabulary writes its pieces.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    /// Each character stands for one byte.
    ByteLevel,
    /// As text, with a mark for a space and `<0x0A>` for a lone byte.
    SentencePiece,
    /// As text, with `##` before a piece that continues a word.
    WordPiece,
}

impl Spelling {
    /// The bytes of one of the model's own pieces.
    pub fn piece_bytes(self, piece: &str) -> Vec<u8> {
        let bytes = match self {
            Self::ByteLevel => piece
                .chars()
                .map(|c| *CHAR_BYTES.get(c as usize)?)
                .collect(),
            Self::SentencePiece => lone_byte(piece).map(|byte| vec![byte]),
            Self::WordPiece => piece.strip_prefix("##").map(Vec::from),
        };
        bytes.unwrap_or_else(|| self.word_bytes(piece))
    }

    /// The bytes of an added token that is not a marker.
    pub fn word_bytes(self, word: &str) -> Vec<u8> {
        match self {
            Self::ByteLevel => word.into(),
            Self::SentencePiece => word.replace(SPACE_MARK, " ").into(),
            Self::WordPiece => format!(" {word}").into(),
        }
    }
}

/// The byte that a piece such as `<0x0A>` stands for.
pub(super) fn lone_byte(piece: &str) -> Option<u8> {
    let digits = piece.strip_prefix("<0x")?.strip_suffix('>')?;
    u8::from_str_radix(digits, 16)
        .ok()
        .filter(|_| digits.len() == 2)
}
