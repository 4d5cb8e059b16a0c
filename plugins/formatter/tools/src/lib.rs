//! Reads a model's tool calls, and constrains those that must be valid.

mod grammar;
mod parse;
mod request;
mod schema;
mod shape;
mod tags;
#[cfg(test)]
mod tests;

use sconce_sdk::{Delta, Fields, Formatter, Result, Turn, context, json};
use sconce_syntax::{CallSyntax, Channels, chat_template, lark, per_model};

use parse::Parser;
use request::{Choice, Request};
use tags::Tags;

/// The host refuses a request while this names an option that no plugin has taken on.
const REQUIRED_OPTIONS: &str = "required_options";
const OPTIONS: [&str; 2] = ["tool_choice", "parallel_tool_calls"];

impl Formatter for Parser {
    fn begin(turn: &Turn) -> Result<Option<Self>> {
        let model = turn.model();
        let chosen =
            context::config(|config| per_model(config, "syntax", &model, CallSyntax::read))?;
        let options = json::object(&turn.options())?;
        let options = Fields::new(&options);
        if let Some(mut names) = options.strings(REQUIRED_OPTIONS)? {
            names.retain(|name| !OPTIONS.contains(name));
            turn.set_option(REQUIRED_OPTIONS, &json!(names).to_string())?;
        }
        let Some(request) = Request::read(&turn.tools(), &options)? else {
            return Ok(None);
        };
        let syntax = chosen
            .unwrap_or_else(|| CallSyntax::of(&chat_template(&model, true).unwrap_or_default()));
        let markers = model.markers();

        let Some(tags) = Tags::of(syntax, &markers) else {
            // Calls on channels are messages like any other, which `reasoning` takes apart.
            if let Some(constraint) = grammar::for_channels(&request, Channels::find(&markers))? {
                turn.set_option(lark::CONSTRAINT, &constraint)?;
                turn.set_option(Channels::FRAMED, "true")?;
            }
            return Ok(None);
        };
        if let Some(constraint) = grammar::for_tags(&request, &tags)? {
            turn.set_option(lark::CONSTRAINT, &constraint)?;
        }
        Ok((request.choice != Choice::None).then(|| Self::new(tags, request)))
    }

    fn push(&mut self, _turn: &Turn, deltas: Vec<Delta>) -> Result<Vec<Delta>> {
        Ok(self.read(deltas))
    }

    fn finish(&mut self, _turn: &Turn) -> Result<Vec<Delta>> {
        Ok(self.end())
    }
}

sconce_sdk::export_formatter!(Parser);
