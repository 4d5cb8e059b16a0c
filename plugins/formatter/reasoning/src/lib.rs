//! Splits a model's thinking from its answer.

mod splitter;
mod syntax;

use sconce_sdk::{Delta, Formatter, Result, Turn, context};

use splitter::Splitter;
use syntax::Syntax;

impl Formatter for Splitter {
    fn begin(turn: &Turn) -> Result<Option<Self>> {
        let model = turn.model();
        let markers = model.markers();
        let known = context::config(|config| Syntax::read_all(config, &markers))?;
        let template = model.chat_template(None).unwrap_or_default();
        let Some(syntax) = Syntax::choose(&known, &template) else {
            return Ok(None);
        };
        let prompt = turn.prompt_tail(turn.prompt_length());
        let place = syntax.place_after(&prompt, &markers, |tokens| model.detokenize(tokens))?;
        Ok(Some(Self::new(syntax, place)))
    }

    fn push(&mut self, _turn: &Turn, deltas: Vec<Delta>) -> Result<Vec<Delta>> {
        Ok(self.split(deltas))
    }

    fn finish(&mut self, _turn: &Turn) -> Result<Vec<Delta>> {
        Ok(self.end())
    }
}

sconce_sdk::export_formatter!(Splitter);
