//! From a reply to text and calls. It takes one symbol at a time, so how a reply is cut cannot
//! matter.
//!
//! A call is announced once its name is whole, and its arguments stream from then on. Whatever was
//! read and turns out to belong to no call is given back as text.

mod json;
mod lexer;
mod scanner;
mod xml;

use std::mem::take;

use sconce_sdk::{Delta, ToolCall};
use sconce_syntax::{CallSyntax, Output};

use crate::request::Request;
use crate::tags::{Role, Tags};
use json::JsonReader;
use lexer::{Lexer, Symbol};
use xml::XmlReader;

/// The longest name of a tool or an argument that is waited for, in bytes.
const MAX_NAME_BYTES: usize = 1024;

/// What became of a symbol in a call.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// It is text after all if the reader refuses a later one.
    Held,
    /// It and all before it are accounted for.
    Taken,
    /// As `Taken`, and the call is over.
    Done,
    /// It does not belong in a call.
    Refused,
}

/// Reads what follows an opening tag.
trait Reader {
    fn read(&mut self, symbol: Symbol, sink: &mut Sink) -> Step;
}

/// Where readers put their calls.
struct Sink {
    request: Request,
    /// A marker opened the call, so the model means it, even if there is no such tool.
    is_marked: bool,
    has_called: bool,
    settled: Output,
}

impl Sink {
    fn accepts(&self, name: &str) -> bool {
        let is_word = |next: char| next.is_alphanumeric() || "_-.".contains(next);
        self.request.tool(name).is_some()
            || self.is_marked && !name.is_empty() && name.chars().all(is_word)
    }

    fn open(&mut self, name: &str) {
        self.has_called = true;
        self.settled.push(Delta::ToolCall(ToolCall {
            id: String::new(),
            name: name.to_owned(),
            arguments: String::new(),
            extra: String::new(),
        }));
    }

    fn arguments(&mut self, json: impl Into<String>) {
        self.settled.push(Delta::ToolCallArguments(json.into()));
    }
}

/// The state of one reply.
pub struct Parser {
    lexer: Lexer,
    reader: Option<Box<dyn Reader>>,
    sink: Sink,
    /// White space that is dropped if a call comes next, and what the reader has not accounted for.
    held: String,
    has_spoken: bool,
    /// No text has come since the last call.
    follows_call: bool,
}

impl Parser {
    pub fn new(tags: Tags, request: Request) -> Self {
        Self {
            lexer: Lexer::new(tags),
            reader: None,
            sink: Sink {
                request,
                is_marked: false,
                has_called: false,
                settled: Output::default(),
            },
            held: String::new(),
            has_spoken: false,
            follows_call: false,
        }
    }

    /// Takes the next deltas, and returns those that are settled.
    pub fn read(&mut self, deltas: Vec<Delta>) -> Vec<Delta> {
        for delta in deltas {
            match &delta {
                Delta::Text(text) => {
                    let symbols = self.lexer.text(text);
                    self.symbols(symbols);
                }
                Delta::Marker(marker) => {
                    self.flush();
                    match (self.lexer.marker(marker.token), &self.reader) {
                        (Some(tag), _) => self.symbol(tag),
                        // An argument may well be about markers.
                        (None, Some(_)) => self.symbols(marker.text.chars().map(Symbol::Char)),
                        (None, None) => {
                            self.release();
                            self.sink.settled.push(delta);
                        }
                    }
                }
                _ => self.sink.settled.push(delta),
            }
        }
        self.sink.settled.take()
    }

    /// Returns what was held back.
    pub fn end(&mut self) -> Vec<Delta> {
        self.flush();
        self.release();
        self.sink.settled.take()
    }

    fn flush(&mut self) {
        let symbols = self.lexer.flush();
        self.symbols(symbols);
    }

    fn symbols(&mut self, symbols: impl IntoIterator<Item = Symbol>) {
        symbols.into_iter().for_each(|symbol| self.symbol(symbol));
    }

    fn symbol(&mut self, symbol: Symbol) {
        let Some(reader) = &mut self.reader else {
            return self.outside_calls(symbol);
        };
        let step = reader.read(symbol, &mut self.sink);
        if matches!(step, Step::Done | Step::Refused) {
            self.reader = None;
        }
        match step {
            Step::Held => symbol.spell(&mut self.held),
            Step::Taken | Step::Done => {
                self.held.clear();
                self.follows_call = true;
            }
            Step::Refused => {
                if !self.held.trim().is_empty() {
                    self.speak();
                }
                self.outside_calls(symbol);
            }
        }
    }

    fn outside_calls(&mut self, symbol: Symbol) {
        let tags = &self.lexer.tags;
        // Whatever a constrained answer spells is part of the answer.
        let may_call = !self.has_spoken || self.sink.request.answer.is_none();
        match symbol {
            Symbol::Char(next) if next.is_whitespace() => self.held.push(next),
            Symbol::Char('{') if tags.syntax == CallSyntax::Llama3 && !self.has_spoken => {
                self.sink.is_marked = false;
                self.reader = Some(Box::new(JsonReader::bare()));
                self.symbol(symbol);
            }
            Symbol::Tag(Role::Open, text) if may_call => {
                self.sink.is_marked = tags.get(Role::Open).token.is_some();
                self.reader = Some(match tags.syntax {
                    CallSyntax::QwenXml | CallSyntax::Glm => Box::new(XmlReader::new(tags.syntax)),
                    syntax => Box::new(JsonReader::new(syntax)),
                });
                self.held += text;
            }
            _ => {
                symbol.spell(&mut self.held);
                self.speak();
            }
        }
    }

    /// Stops waiting for what is held to become a call.
    fn release(&mut self) {
        self.reader = None;
        if self.held.trim().is_empty() && self.follows_call {
            self.held.clear();
        } else if !self.held.is_empty() {
            self.speak();
        }
    }

    fn speak(&mut self) {
        let mut text = take(&mut self.held);
        if self.sink.has_called && !self.has_spoken {
            text = text.trim_start().to_owned();
        }
        (self.has_spoken, self.follows_call) = (true, false);
        self.sink.settled.push(Delta::Text(text));
    }
}
