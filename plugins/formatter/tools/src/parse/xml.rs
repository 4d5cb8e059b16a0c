//! Calls with a tag around each argument, Qwen's and GLM's. They become JSON as they are read.

use std::mem::take;

use sconce_sdk::Value;
use sconce_syntax::{CallSyntax, escape};

use super::lexer::Symbol::{self, Char, Tag};
use super::scanner::Scanner;
use super::{MAX_NAME_BYTES, Reader, Sink, Step};
use crate::shape::{Shape, is_listed};
use crate::tags::Role;

#[derive(Clone, Copy, PartialEq)]
enum State {
    BeforeFunction,
    Name,
    BeforeKey,
    Key,
    BeforeValue,
    Value,
    AfterFunction,
}

/// How a value becomes JSON.
enum Typing {
    /// It is a string, and is sent as it comes.
    String,
    /// A grammar makes it JSON.
    Json(Scanner),
    /// Its type shows once it is whole.
    Whole(Shape),
}

pub struct XmlReader {
    /// Qwen ends names with `>`, and puts each value on lines of its own.
    is_qwen: bool,
    state: State,
    name: String,
    key: String,
    has_arguments: bool,
    typing: Typing,
    value_has_begun: bool,
    /// What has not been sent of the value.
    value: String,
}

impl XmlReader {
    pub fn new(syntax: CallSyntax) -> Self {
        let is_qwen = syntax == CallSyntax::QwenXml;
        Self {
            is_qwen,
            state: if is_qwen {
                State::BeforeFunction
            } else {
                State::Name
            },
            name: String::new(),
            key: String::new(),
            has_arguments: false,
            typing: Typing::String,
            value_has_begun: false,
            value: String::new(),
        }
    }

    fn enter(&mut self, state: State) -> Step {
        self.state = state;
        Step::Held
    }

    fn end_name(&mut self, sink: &mut Sink) -> Step {
        self.name = self.name.trim().to_owned();
        if !sink.accepts(&self.name) {
            return Step::Refused;
        }
        sink.open(&self.name);
        sink.arguments("{");
        (self.state, self.has_arguments) = (State::BeforeKey, false);
        Step::Taken
    }

    fn begin_value(&mut self, sink: &mut Sink) -> Step {
        let tool = sink.request.tool(&self.name);
        let shape = Shape::of(
            tool.map_or(&Value::Null, |tool| &tool.schema),
            self.key.trim(),
        );
        (self.state, self.value_has_begun) = (State::Value, false);
        self.typing = if tool.is_some_and(is_listed) && !shape.is_plain_text() {
            Typing::Json(Scanner::default())
        } else if shape.is_only_string() {
            self.send_key(sink);
            sink.arguments("\"");
            self.typing = Typing::String;
            return Step::Taken;
        } else {
            Typing::Whole(shape)
        };
        Step::Held
    }

    fn send_key(&mut self, sink: &mut Sink) {
        let comma = if self.has_arguments { ", " } else { "" };
        sink.arguments(format!(
            "{comma}\"{}\": ",
            escape(take(&mut self.key).trim())
        ));
        self.has_arguments = true;
    }

    fn value(&mut self, next: char, sink: &mut Sink) -> Step {
        let may_be_padding = self.is_qwen && next == '\n';
        if !std::mem::replace(&mut self.value_has_begun, true) && may_be_padding {
            return Step::Held;
        }
        match &mut self.typing {
            Typing::String => {
                sink.arguments(escape(&take(&mut self.value)));
                if may_be_padding {
                    self.value.push(next);
                } else {
                    sink.arguments(escape(&next.to_string()));
                }
                return Step::Taken;
            }
            Typing::Json(scanner) => self.value += &scanner.push(next),
            Typing::Whole(_) => self.value.push(next),
        }
        Step::Held
    }

    fn end_value(&mut self, sink: &mut Sink) -> Step {
        let written = take(&mut self.value);
        let unpadded = written.strip_suffix('\n').filter(|_| self.is_qwen);
        let json = match &self.typing {
            Typing::String => None,
            Typing::Json(_) => Some(written.trim().to_owned()),
            Typing::Whole(shape) => Some(shape.to_json(unpadded.unwrap_or(&written))),
        };
        if json.is_some() {
            self.send_key(sink);
        }
        sink.arguments(json.unwrap_or_else(|| "\"".into()));
        self.state = State::BeforeKey;
        Step::Taken
    }
}

impl Reader for XmlReader {
    fn read(&mut self, symbol: Symbol, sink: &mut Sink) -> Step {
        let is_quoted = matches!(&self.typing, Typing::Json(scanner) if scanner.in_string);
        match (self.state, symbol) {
            (State::Value, Tag(Role::ValueEnd, _)) if !is_quoted => self.end_value(sink),
            (State::Value, Char(next)) => self.value(next, sink),
            (State::Value, Tag(_, text)) => text
                .chars()
                .fold(Step::Held, |_, next| self.value(next, sink)),

            (State::Name, Char('>')) if self.is_qwen => self.end_name(sink),
            (State::Name, Char('\n')) if !self.is_qwen && !self.name.is_empty() => {
                self.end_name(sink)
            }
            (State::Name, Tag(Role::Key | Role::Close, _)) if !self.is_qwen => {
                if self.end_name(sink) == Step::Refused {
                    return Step::Refused;
                }
                match self.read(symbol, sink) {
                    Step::Held => Step::Taken,
                    step => step,
                }
            }
            (State::Name, Char(next)) if next != '\n' && self.name.len() < MAX_NAME_BYTES => {
                self.name.push(next);
                Step::Held
            }

            (State::Key, Char('>')) if self.is_qwen => self.begin_value(sink),
            (State::Key, Tag(Role::KeyEnd, _)) => self.enter(State::BeforeValue),
            (State::Key, Char(next)) if self.key.len() < MAX_NAME_BYTES => {
                self.key.push(next);
                Step::Held
            }

            (_, Char(next)) if next.is_whitespace() => Step::Held,
            (State::BeforeFunction | State::AfterFunction, Tag(Role::Function, _)) => {
                self.name.clear();
                self.enter(State::Name)
            }
            (State::BeforeKey, Tag(Role::Key, _)) => self.enter(State::Key),
            (State::BeforeValue, Tag(Role::Value, _)) => self.begin_value(sink),
            (State::BeforeKey, Tag(Role::FunctionEnd, _)) => {
                sink.arguments("}");
                self.state = State::AfterFunction;
                Step::Taken
            }
            (State::BeforeKey, Tag(Role::Close, _)) => {
                sink.arguments("}");
                Step::Done
            }
            (State::AfterFunction, Tag(Role::Close, _)) => Step::Done,
            _ => Step::Refused,
        }
    }
}
