//! The state machine for tags. It takes one character at a time, so how a reply is cut cannot matter.

use std::mem::take;

use sconce_sdk::Delta;
use sconce_syntax::Output;

use crate::syntax::Syntax;

/// Where the reply stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// Nothing but white space has come. Only here can text open a block: later it is a quotation.
    Start,
    /// In a block that has had only white space.
    Opened,
    Thinking,
    /// After a block, with only white space since.
    Closed,
    Answer,
}

/// Turns the text inside a thinking block into reasoning, and drops the white space around it.
pub struct Splitter {
    syntax: Syntax,
    place: Place,
    /// White space that is dropped if a tag comes next.
    space: String,
    /// What follows `space` and may be the start of a tag.
    partial: String,
    settled: Output,
}

impl Splitter {
    pub fn new(syntax: Syntax, place: Place) -> Self {
        Self {
            syntax,
            place,
            space: String::new(),
            partial: String::new(),
            settled: Output::default(),
        }
    }

    /// Takes the next deltas, and returns those that are settled.
    pub fn split(&mut self, deltas: Vec<Delta>) -> Vec<Delta> {
        for delta in deltas {
            let token = if let Delta::Marker(marker) = &delta {
                Some(marker.token)
            } else {
                None
            };
            match delta {
                Delta::Text(text) => text.chars().for_each(|next| self.character(next)),
                Delta::Marker(_) if self.is_thinking() && token == self.syntax.close.token => {
                    self.enter(Place::Closed);
                }
                // A model may repeat the tag that its prompt ended with.
                Delta::Marker(_) if self.is_thinking() && token == self.syntax.open.token => {}
                Delta::Marker(_) if token == self.syntax.open.token => self.enter(Place::Opened),
                // Thinking about a call is not making one.
                Delta::Marker(marker) if self.is_thinking() => {
                    marker.text.chars().for_each(|next| self.character(next));
                }
                other => {
                    self.release();
                    self.settled.push(other);
                }
            }
        }
        self.settled.take()
    }

    /// Returns what was held back.
    pub fn end(&mut self) -> Vec<Delta> {
        self.release();
        self.settled.take()
    }

    fn is_thinking(&self) -> bool {
        matches!(self.place, Place::Opened | Place::Thinking)
    }

    fn enter(&mut self, place: Place) {
        self.place = place;
        self.space.clear();
        self.partial.clear();
    }

    fn character(&mut self, next: char) {
        match self.place {
            Place::Start if self.partial.is_empty() && next.is_whitespace() => {
                self.space.push(next)
            }
            Place::Start => {
                self.partial.push(next);
                match self
                    .syntax
                    .open
                    .spelling()
                    .and_then(|tag| tag.strip_prefix(&self.partial))
                {
                    Some("") => self.enter(Place::Opened),
                    Some(_) => {}
                    None => self.release(),
                }
            }
            Place::Opened | Place::Thinking => {
                self.partial.push(next);
                while !self.partial.is_empty() {
                    match self
                        .syntax
                        .close
                        .spelling()
                        .and_then(|tag| tag.strip_prefix(&self.partial))
                    {
                        Some("") => self.enter(Place::Closed),
                        Some(_) => break,
                        None => self.think_first_held(),
                    }
                }
            }
            Place::Closed if next.is_whitespace() => {}
            Place::Closed | Place::Answer => self.answer(next),
        }
    }

    /// Gives up on the tag that `partial` began.
    fn release(&mut self) {
        if self.is_thinking() {
            while !self.partial.is_empty() {
                self.think_first_held();
            }
        } else {
            let held = take(&mut self.space) + &take(&mut self.partial);
            held.chars().for_each(|next| self.answer(next));
        }
    }

    fn think_first_held(&mut self) {
        let next = self.partial.remove(0);
        if next.is_whitespace() {
            if self.place == Place::Thinking {
                self.space.push(next);
            }
            return;
        }
        self.place = Place::Thinking;
        let mut text = take(&mut self.space);
        text.push(next);
        self.settled.push(Delta::Reasoning(text));
    }

    fn answer(&mut self, next: char) {
        self.place = Place::Answer;
        self.settled.push(Delta::Text(next.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::tests::{choose, markers};

    /// Characters 1 to 3 stand for the markers of those ids.
    fn deltas(text: &str) -> Vec<Delta> {
        let mut deltas = Vec::new();
        for next in text.chars() {
            match (
                markers().into_iter().find(|m| m.token == u32::from(next)),
                deltas.last_mut(),
            ) {
                (Some(marker), _) => deltas.push(Delta::Marker(marker)),
                (None, Some(Delta::Text(text))) => text.push(next),
                (None, _) => deltas.push(Delta::Text(next.into())),
            }
        }
        deltas
    }

    /// Shows reasoning in braces, and a marker that was passed on as `#`.
    fn run(marked: bool, place: Place, pieces: &[&str]) -> String {
        let markers = if marked { markers() } else { Vec::new() };
        let mut splitter = Splitter::new(choose(&markers, "<think>").unwrap(), place);
        let mut out: Vec<_> = pieces
            .iter()
            .flat_map(|piece| splitter.split(deltas(piece)))
            .collect();
        out.extend(splitter.end());
        let show = |delta| match delta {
            Delta::Text(text) => text,
            Delta::Reasoning(text) => format!("{{{text}}}"),
            _ => "#".to_owned(),
        };
        out.into_iter()
            .map(show)
            .collect::<String>()
            .replace("}{", "")
    }

    #[test]
    fn markers_split_and_their_spelling_does_not() {
        let run = |place, reply| run(true, place, &[reply]);
        assert_eq!(
            run(Place::Start, "\n\x01\n a\n\nb \n\x02\n\n c \n"),
            "{a\n\nb}c \n"
        );
        assert_eq!(run(Place::Start, "<think>a</think>b"), "<think>a</think>b");
        assert_eq!(
            run(Place::Start, "\x01a</think>b\x02c\x03"),
            "{a</think>b}c#"
        );
        assert_eq!(run(Place::Start, "\x01\n\n\x02\n\na \x01b\x02 c"), "a {b}c");
        assert_eq!(run(Place::Opened, "a\x03b\x02c"), "{a<|turn|>b}c");
        assert_eq!(run(Place::Opened, "\x01\na\x02b"), "{a}b");
        assert_eq!(run(Place::Thinking, " a\x02b"), "{ a}b");
        assert_eq!(run(Place::Closed, "\n\na"), "a");
    }

    #[test]
    fn text_splits_where_there_is_no_marker() {
        let run = |place, reply| run(false, place, &[reply]);
        assert_eq!(run(Place::Start, " <think>\na <</think>\n\nb"), "{a <}b");
        assert_eq!(
            run(Place::Start, "Write <think>a</think>."),
            "Write <think>a</think>."
        );
        assert_eq!(run(Place::Opened, "a</think>b</think>"), "{a}b</think>");
    }

    #[test]
    fn a_cut_off_reply_loses_nothing() {
        assert_eq!(run(false, Place::Start, &["\n<thi"]), "\n<thi");
        assert_eq!(run(false, Place::Start, &["<think>a </thi"]), "{a </thi}");
        assert_eq!(run(true, Place::Start, &[" \n"]), " \n");
    }

    #[test]
    fn settled_text_is_not_held() {
        let mut splitter = Splitter::new(choose(&[], "<think>").unwrap(), Place::Start);
        assert_eq!(
            splitter.split(deltas("<think>a </")),
            [Delta::Reasoning("a".into())]
        );
        assert_eq!(
            splitter.split(deltas("think>b ")),
            [Delta::Text("b ".into())]
        );
    }

    #[test]
    fn however_a_reply_is_cut_the_result_is_the_same() {
        let words = [
            "<think>", "</think>", "</th", "<", " ", "\n", "é😀", "a", "\x01", "\x02", "\x03",
        ];
        let places = [Place::Start, Place::Opened, Place::Thinking, Place::Closed];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let reply: String = (0..random.usize(..12))
                .map(|_| random.choice(words).unwrap())
                .collect();
            let (marked, place) = (random.bool(), random.choice(places).unwrap());
            let mut cuts = vec![0];
            cuts.extend(
                reply
                    .char_indices()
                    .map(|(at, _)| at)
                    .filter(|_| random.bool()),
            );
            cuts.push(reply.len());
            let pieces: Vec<&str> = cuts.windows(2).map(|cut| &reply[cut[0]..cut[1]]).collect();
            assert_eq!(
                run(marked, place, &pieces),
                run(marked, place, &[&reply]),
                "{pieces:?}"
            );
        }
    }
}
