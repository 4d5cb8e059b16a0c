//! With the option `shout`, puts the answer in upper case.

use sconce_sdk::{Delta, Fields, Formatter, Result, Turn, json};

struct Shout;

impl Formatter for Shout {
    fn begin(turn: &Turn) -> Result<Option<Self>> {
        let options = json::object(&turn.options())?;
        let shouts = Fields::new(&options).boolean("shout")?.unwrap_or(false);
        Ok(shouts.then_some(Shout))
    }

    // Text may be cut anywhere. To match a word, keep its start in `self` until the rest comes,
    // and return what is left over from `finish`.
    fn push(&mut self, _turn: &Turn, deltas: Vec<Delta>) -> Result<Vec<Delta>> {
        let shout = |delta| match delta {
            Delta::Text(text) => Delta::Text(text.to_uppercase()),
            other => other,
        };
        Ok(deltas.into_iter().map(shout).collect())
    }
}

sconce_sdk::export_formatter!(Shout);
