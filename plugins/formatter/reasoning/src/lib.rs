//! Splits a model's thinking from its answer.

mod channels;
mod grammar;
mod splitter;
mod syntax;

use sconce_sdk::{Delta, Fields, Formatter, Model, Result, Segment, Token, Turn, context, json};
use sconce_syntax::{Channels, Tag, chat_template, lark};

use channels::{Body, Sorter};
use splitter::{Place, Splitter};
use syntax::Syntax;

enum Reasoning {
    Tags(Splitter),
    Channels(Sorter),
}

impl Formatter for Reasoning {
    fn begin(turn: &Turn) -> Result<Option<Self>> {
        let model = turn.model();
        let markers = model.markers();
        let known = context::config(|config| Syntax::read_all(config, &markers))?;
        let template = chat_template(&model, false).unwrap_or_default();
        if let Some(channels) = Channels::find(&markers) {
            return Self::on_channels(turn, &model, channels).map(Some);
        }
        let Some(syntax) = Syntax::choose(&known, &template) else {
            return Ok(None);
        };
        let prompt = turn.prompt_tail(turn.prompt_length());
        let place = syntax.place_after(&prompt, &markers, |tokens| model.detokenize(tokens))?;

        let tokens = |tag: &Tag| match tag.token {
            Some(token) => Ok(vec![token]),
            None => model.tokenize(&[Segment::Text(tag.text.clone())]),
        };
        let inside = matches!(place, Place::Opened | Place::Thinking);
        publish(turn, tokens(&syntax.open)?, tokens(&syntax.close)?, inside)?;
        if let Some(answer) = lark::answer(&Fields::new(&json::object(&turn.options())?))? {
            turn.set_option(
                lark::CONSTRAINT,
                &grammar::for_tags(&syntax, place, &answer),
            )?;
        }
        Ok(Some(Self::Tags(Splitter::new(syntax, place))))
    }

    fn push(&mut self, turn: &Turn, deltas: Vec<Delta>) -> Result<Vec<Delta>> {
        Ok(match self {
            Self::Tags(splitter) => splitter.split(deltas),
            Self::Channels(sorter) => {
                let settled = sorter.sort(deltas);
                if sorter.is_over() {
                    turn.stop("end");
                }
                settled
            }
        })
    }

    fn finish(&mut self, _turn: &Turn) -> Result<Vec<Delta>> {
        Ok(match self {
            Self::Tags(splitter) => splitter.end(),
            Self::Channels(sorter) => sorter.end(),
        })
    }
}

impl Reasoning {
    fn on_channels(turn: &Turn, model: &Model, channels: Channels) -> Result<Self> {
        let options = json::object(&turn.options())?;
        let options = Fields::new(&options);
        let prompt = turn.prompt_tail(turn.prompt_length());
        let body = Body::after(&prompt, channels, |tokens| model.detokenize(tokens))?;

        let mut open = vec![channels.channel];
        open.extend(model.tokenize(&[Segment::Text(channels::THINKING.into())])?);
        open.push(channels.message);
        publish(
            turn,
            open,
            vec![channels.end],
            body == Some(Body::Reasoning),
        )?;
        if let Some(answer) = lark::answer(&options)? {
            let is_framed = options.boolean(Channels::FRAMED)?.unwrap_or(false);
            let constraint = grammar::for_channels(channels, body, &answer, is_framed);
            turn.set_option(lark::CONSTRAINT, &constraint)?;
        }
        let may_end = !options.boolean("ignore_eos")?.unwrap_or(false);
        Ok(Self::Channels(Sorter::new(channels, body, may_end)))
    }
}

/// Tells the samplers how thinking begins and ends.
fn publish(turn: &Turn, open: Vec<Token>, close: Vec<Token>, inside: bool) -> Result<()> {
    let thinking = json!({"open": open, "close": close, "inside": inside});
    turn.set_option("sconce:reasoning", &thinking.to_string())
}

sconce_sdk::export_formatter!(Reasoning);
