//! Whole characters from bytes that come in any pieces.

/// Its outputs add up to what [`String::from_utf8_lossy`] makes of all the bytes.
#[derive(Debug, Default)]
pub struct Utf8Stream {
    /// The start of a character.
    held: Vec<u8>,
}

impl Utf8Stream {
    /// The characters that these bytes complete, with U+FFFD for bytes that cannot be part of one.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.held.extend_from_slice(bytes);
        let tail = self
            .held
            .utf8_chunks()
            .last()
            .map_or(&[][..], |chunk| chunk.invalid());
        let may_complete = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let settled = self.held.len() - if may_complete { tail.len() } else { 0 };
        let text = String::from_utf8_lossy(&self.held[..settled]).into_owned();
        self.held.drain(..settled);
        text
    }

    /// U+FFFD if a character was left unfinished.
    pub fn flush(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.held)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn a_character_is_held_until_it_is_whole_and_a_stray_byte_is_not() {
        let mut stream = Utf8Stream::default();
        let pieces: [&[u8]; 4] = [b"a\xe2", b"\x82", b"\xac", b"\x80"];
        assert_eq!(
            pieces.map(|piece| stream.push(piece)),
            ["a", "", "€", "\u{fffd}"]
        );
    }

    #[test]
    fn any_cutting_gives_the_same_text() {
        let mut rng = StdRng::seed_from_u64(1);
        let alphabet = b"a\xc3\xa9\xe2\x82\xf0\x9f\x98\x80\xed\xff";
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..12)
                .map(|_| *alphabet.choose(&mut rng).unwrap())
                .collect();
            let mut stream = Utf8Stream::default();
            let text: String = bytes
                .chunks(rng.random_range(1..5))
                .map(|piece| stream.push(piece))
                .collect();
            assert_eq!(text + &stream.flush(), String::from_utf8_lossy(&bytes));
        }
    }
}
