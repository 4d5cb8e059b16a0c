//! The steps on either side of the formatters: tokens into deltas, and stop strings.

use sconce_engine::{StopStrings, Utf8Stream};
use sconce_models::Tokenizer;

use crate::Error;
use crate::bindings::inference::Event;
use crate::bindings::types::Delta;

/// Turns tokens into whole characters and markers.
pub(super) struct Speller {
    characters: Utf8Stream,
    strip_space: bool,
}

impl Speller {
    /// `strip_space` drops the space that SentencePiece puts before the first word of a text.
    pub(super) fn new(strip_space: bool) -> Self {
        let characters = Utf8Stream::default();
        Self {
            characters,
            strip_space,
        }
    }

    pub(super) fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Vec<Delta> {
        let strip_space = std::mem::take(&mut self.strip_space);
        if let Some(marker) = tokenizer.marker(token) {
            let mut deltas = self.flush();
            deltas.push(Delta::Marker(marker.into()));
            return deltas;
        }
        let bytes = match tokenizer.token_bytes(token).unwrap_or_default() {
            [b' ', rest @ ..] if strip_space => rest,
            bytes => bytes,
        };
        text(self.characters.push(bytes)).into_iter().collect()
    }

    /// Gives up on a character that was left unfinished.
    pub(super) fn flush(&mut self) -> Vec<Delta> {
        text(self.characters.flush()).into_iter().collect()
    }
}

/// Holds back text that may be the start of a stop string.
pub(super) struct StopGate {
    matcher: StopStrings,
    stops: Vec<String>,
}

impl StopGate {
    pub(super) fn new(stops: Vec<String>) -> Result<Self, Error> {
        let matcher = StopStrings::new(stops.clone())
            .map_err(|error| Error::invalid_option("stop", error.to_string()))?;
        Ok(Self { matcher, stops })
    }

    /// Adds to `events` what comes before any stop string, and returns the one that matched.
    pub(super) fn push(&mut self, deltas: Vec<Delta>, events: &mut Vec<Event>) -> Option<String> {
        for delta in deltas {
            match delta {
                Delta::Text(more) if !self.stops.is_empty() => {
                    let (safe, stop) = self.matcher.push(&more);
                    events.extend(text(safe).map(Event::Delta));
                    if stop.is_some() {
                        return stop;
                    }
                }
                Delta::Marker(marker) if self.stops.contains(&marker.text) => {
                    self.flush(events);
                    return Some(marker.text);
                }
                other => {
                    // Held text came first, and a stop string does not span other deltas.
                    self.flush(events);
                    events.push(Event::Delta(other));
                }
            }
        }
        None
    }

    pub(super) fn flush(&mut self, events: &mut Vec<Event>) {
        events.extend(text(self.matcher.flush()).map(Event::Delta));
    }
}

fn text(text: String) -> Option<Delta> {
    (!text.is_empty()).then_some(Delta::Text(text))
}
