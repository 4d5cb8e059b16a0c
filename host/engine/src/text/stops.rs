//! Ends a text at the first stop string, without ever sending part of one.

use aho_corasick::{
    Anchored,
    automaton::{Automaton, StateID},
    nfa::contiguous::NFA,
};

use crate::Error;

/// The most stop strings in a request.
const MAX_STOP_STRINGS: usize = 256;
/// The most bytes in one, which also bounds the text that is held back.
const MAX_STOP_BYTES: usize = 1024;

/// The stop that is complete first wins, and of two that end together the longer. So the result
/// does not depend on how the text is cut.
pub struct StopStrings {
    /// Sorted, to find those that start with some text.
    stops: Vec<String>,
    automaton: NFA,
    state: StateID,
    held: String,
}

impl StopStrings {
    /// Empty strings are skipped.
    pub fn new(mut stops: Vec<String>) -> Result<Self, Error> {
        stops.retain(|stop| !stop.is_empty());
        let longest = stops.iter().map(String::len).max().unwrap_or(0);
        if stops.len() > MAX_STOP_STRINGS || longest > MAX_STOP_BYTES {
            return Err(Error::Invalid(format!(
                "expected at most {MAX_STOP_STRINGS} stop strings of up to {MAX_STOP_BYTES} \
                 bytes, found {} of up to {longest}",
                stops.len()
            )));
        }
        stops.sort_unstable();
        let unusable = |error: &dyn std::error::Error| {
            Error::Invalid(format!("cannot match the stop strings: {error}"))
        };
        let automaton = NFA::builder()
            .prefilter(false)
            .build(&stops)
            .map_err(|error| unusable(&error))?;
        let state = automaton
            .start_state(Anchored::No)
            .map_err(|error| unusable(&error))?;
        Ok(Self {
            stops,
            automaton,
            state,
            held: String::new(),
        })
    }

    /// Returns the text that is now safe to send, and the stop that ended it if one did.
    pub fn push(&mut self, text: &str) -> (String, Option<String>) {
        let seen = self.held.len();
        self.held.push_str(text);
        for (end, byte) in (seen + 1..).zip(text.bytes()) {
            self.state = self.automaton.next_state(Anchored::No, self.state, byte);
            if self.automaton.is_match(self.state) {
                let matches = 0..self.automaton.match_len(self.state);
                let stops =
                    matches.map(|at| &self.stops[self.automaton.match_pattern(self.state, at)]);
                let stop = stops
                    .max_by_key(|stop| stop.len())
                    .cloned()
                    .unwrap_or_default();
                self.held.truncate(end - stop.len());
                return (self.flush(), Some(stop));
            }
        }
        let mut starts = self.held.char_indices().map(|(at, _)| at);
        let safe = starts
            .find(|&at| self.begins_a_stop(&self.held[at..]))
            .unwrap_or(self.held.len());
        (self.held.drain(..safe).collect(), None)
    }

    /// Returns what was held back as a possible start of a stop, and starts afresh.
    pub fn flush(&mut self) -> String {
        self.state = self
            .automaton
            .start_state(Anchored::No)
            .unwrap_or(self.state);
        std::mem::take(&mut self.held)
    }

    fn begins_a_stop(&self, text: &str) -> bool {
        let next = self.stops.partition_point(|stop| stop.as_str() < text);
        self.stops
            .get(next)
            .is_some_and(|stop| stop.starts_with(text))
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn a_prefix_is_held_until_it_is_settled() {
        let mut stops = StopStrings::new(vec!["DEFG".into(), String::new()]).unwrap();
        let sent = ["aDE", "F", "x", "D"].map(|piece| stops.push(piece).0);
        assert_eq!(sent, ["a", "", "DEFx", ""]);
        assert_eq!(stops.flush(), "D");
        assert_eq!(stops.push("EFG DE"), ("EFG ".into(), None));
        assert_eq!(stops.push("FGH"), (String::new(), Some("DEFG".into())));
    }

    #[test]
    fn any_cutting_stops_where_a_plain_search_does() {
        let mut rng = StdRng::seed_from_u64(1);
        let word = |rng: &mut StdRng, len| -> Vec<char> {
            (0..len)
                .map(|_| *['a', 'é', 'è'].choose(rng).unwrap())
                .collect()
        };
        for _ in 0..2000 {
            let stops: Vec<String> = [5, 4, 3]
                .map(|len| word(&mut rng, len).into_iter().collect())
                .to_vec();
            let letters = word(&mut rng, 14);
            let text: String = letters.iter().collect();
            let found = stops
                .iter()
                .filter_map(|stop| text.find(stop).map(|at| (at + stop.len(), at, stop)));
            let expected = found.min().map_or((&text[..], None), |(_, at, stop)| {
                (&text[..at], Some(stop.clone()))
            });

            let mut matcher = StopStrings::new(stops.clone()).unwrap();
            let (mut sent, mut matched) = (String::new(), None);
            for piece in letters.chunks(rng.random_range(1..6)) {
                let (safe, stop) = matcher.push(&piece.iter().collect::<String>());
                sent += &safe;
                matched = stop;
                if matched.is_some() {
                    break;
                }
            }
            sent += &matcher.flush();
            assert_eq!((&sent[..], matched), expected);
        }
    }

    #[test]
    fn too_many_or_too_long_are_refused() {
        assert!(StopStrings::new(vec!["x".repeat(MAX_STOP_BYTES); MAX_STOP_STRINGS]).is_ok());
        assert!(StopStrings::new(vec!["x".repeat(MAX_STOP_BYTES + 1)]).is_err());
        assert!(StopStrings::new(vec!["x".into(); MAX_STOP_STRINGS + 1]).is_err());
    }
}
