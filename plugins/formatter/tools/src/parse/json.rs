//! Calls in JSON: `{"name": …, "arguments": {…}}`, alone or in a list, and `name[ARGS]{…}`.

use std::mem::take;

use sconce_sdk::{Value, serde_json};
use sconce_syntax::CallSyntax;

use super::lexer::Symbol;
use super::scanner::Scanner;
use super::{MAX_NAME_BYTES, Reader, Sink, Step};
use crate::tags::Role;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// Before, between or after the calls.
    #[default]
    Outside,
    /// In a name that stands before its arguments.
    Name,
    /// In the id after such a name.
    Id,
    BeforeKey,
    Key,
    Colon,
    /// In a value that is read whole.
    Value,
    /// In the arguments of a call that is announced.
    Streaming,
}

#[derive(Default)]
pub struct JsonReader {
    state: State,
    /// No tag came first, so only what is plainly a call counts as one.
    is_bare: bool,
    allows_name_first: bool,
    in_list: bool,
    /// A whole call or list has been read.
    is_complete: bool,
    call: Call,
    scanner: Scanner,
}

#[derive(Default)]
struct Call {
    /// It is an object with the name in it.
    is_wrapped: bool,
    has_members: bool,
    is_announced: bool,
    name: Option<String>,
    /// Those that could not be streamed.
    arguments: Option<String>,
    key: String,
    value: String,
}

impl JsonReader {
    pub fn new(syntax: CallSyntax) -> Self {
        Self {
            allows_name_first: matches!(syntax, CallSyntax::Mistral | CallSyntax::MistralArgs),
            ..Self::default()
        }
    }

    pub fn bare() -> Self {
        Self {
            is_bare: true,
            ..Self::default()
        }
    }

    fn enter(&mut self, state: State) -> Step {
        self.state = state;
        Step::Held
    }

    fn character(&mut self, next: char, sink: &mut Sink) -> Step {
        let call = &mut self.call;
        match (self.state, next) {
            (State::Streaming, _) => self.stream(next, sink),
            (State::Value, _) => self.value(next, sink),
            (State::Key, '"') => self.end_key(),
            (State::Name, '{') => match self.end_name(sink) {
                Step::Held => self.value(next, sink),
                refused => refused,
            },
            (State::Key | State::Name, _) if call.key.len() < MAX_NAME_BYTES => {
                call.key.push(next);
                Step::Held
            }
            (State::Id, _) if next.is_alphanumeric() => Step::Held,
            _ if next.is_whitespace() => Step::Held,
            (State::Outside, _) => self.outside(next),
            (State::BeforeKey, ',') => Step::Held,
            (State::BeforeKey, '"') => self.enter(State::Key),
            (State::BeforeKey, '}') => self.end_call(sink),
            (State::Colon, ':') => self.enter(State::Value),
            _ => Step::Refused,
        }
    }

    fn outside(&mut self, next: char) -> Step {
        let is_first = !self.in_list && !self.is_complete;
        match next {
            '{' => {
                self.call.is_wrapped = true;
                self.enter(State::BeforeKey)
            }
            '[' if is_first => {
                self.in_list = true;
                Step::Held
            }
            ']' if self.in_list => {
                (self.in_list, self.is_complete) = (false, true);
                Step::Taken
            }
            // With the brace too many that models write after nested arguments.
            ',' | ';' | '}' if self.is_complete => Step::Held,
            _ if is_first && self.allows_name_first => {
                self.call.key.push(next);
                self.enter(State::Name)
            }
            _ => Step::Refused,
        }
    }

    fn end_name(&mut self, sink: &Sink) -> Step {
        let name = take(&mut self.call.key).trim().to_owned();
        if !sink.accepts(&name) {
            return Step::Refused;
        }
        self.call.name = Some(name);
        self.call.key = "arguments".into();
        self.enter(State::Value)
    }

    fn end_key(&mut self) -> Step {
        let must_be_name = self.is_bare && !self.call.has_members;
        self.call.has_members = true;
        match self.call.key.as_str() {
            "name" | "type" => self.enter(State::Colon),
            "arguments" | "parameters" | "id" if !must_be_name => self.enter(State::Colon),
            _ => Step::Refused,
        }
    }

    fn value(&mut self, next: char, sink: &mut Sink) -> Step {
        let call = &mut self.call;
        let is_arguments = call.key == "arguments" || call.key == "parameters";
        if call.value.is_empty() {
            match &call.name {
                _ if next.is_whitespace() => return Step::Held,
                Some(name) if next == '{' && is_arguments && !call.is_announced => {
                    sink.open(name);
                    call.is_announced = true;
                    call.key.clear();
                    self.state = State::Streaming;
                    return self.stream(next, sink);
                }
                _ if !call.is_wrapped => return Step::Refused,
                _ => {}
            }
        }
        if self.scanner.is_level() && (next == ',' || next == '}') {
            return match self.end_value(sink) {
                Step::Held => self.character(next, sink),
                refused => refused,
            };
        }
        call.value += &self.scanner.push(next);
        Step::Held
    }

    fn end_value(&mut self, sink: &Sink) -> Step {
        let call = &mut self.call;
        let (key, written) = (take(&mut call.key), take(&mut call.value));
        let is_object = |text: &str| matches!(serde_json::from_str(text), Ok(Value::Object(_)));
        let wants_arguments = !call.is_announced && call.arguments.is_none();
        match (key.as_str(), serde_json::from_str(&written)) {
            ("name", Ok(Value::String(name))) if call.name.is_none() && sink.accepts(&name) => {
                call.name = Some(name);
            }
            ("id" | "type", Ok(Value::String(_) | Value::Number(_))) => {}
            ("arguments" | "parameters", Ok(value)) if wants_arguments => {
                call.arguments = Some(match value {
                    Value::Object(_) => written.trim_end().to_owned(),
                    // As OpenAI's protocol has them.
                    Value::String(text) if is_object(&text) => text,
                    Value::Null => "{}".into(),
                    _ => return Step::Refused,
                });
            }
            _ => return Step::Refused,
        }
        self.enter(State::BeforeKey)
    }

    fn stream(&mut self, next: char, sink: &mut Sink) -> Step {
        sink.arguments(self.scanner.push(next));
        if self.scanner.is_level() {
            self.state = State::BeforeKey;
            if !self.call.is_wrapped {
                return Step::Done;
            }
        }
        Step::Taken
    }

    fn end_call(&mut self, sink: &mut Sink) -> Step {
        let call = take(&mut self.call);
        match (call.name, call.arguments) {
            _ if call.is_announced => {}
            (Some(name), arguments) if arguments.is_some() || !self.is_bare => {
                sink.open(&name);
                sink.arguments(arguments.unwrap_or_else(|| "{}".into()));
            }
            _ => return Step::Refused,
        }
        (self.state, self.is_complete) = (State::Outside, true);
        Step::Taken
    }

    /// A closing tag stands for the brackets that the model left out before it.
    fn close(&mut self, sink: &mut Sink) -> Step {
        if self.state == State::Value && self.end_value(sink) == Step::Refused {
            return Step::Refused;
        }
        let state = self.state;
        match state {
            State::Outside if self.is_complete => {}
            State::Streaming => sink.arguments(self.scanner.close()),
            State::BeforeKey if self.end_call(sink) == Step::Taken => {}
            _ => return Step::Refused,
        }
        Step::Done
    }
}

impl Reader for JsonReader {
    fn read(&mut self, symbol: Symbol, sink: &mut Sink) -> Step {
        match (self.state, symbol) {
            (_, Symbol::Char(next)) => self.character(next, sink),
            (_, Symbol::Tag(_, text)) if self.scanner.in_string => text
                .chars()
                .fold(Step::Held, |_, next| self.character(next, sink)),
            (_, Symbol::Tag(Role::Close, _)) => self.close(sink),
            (State::Name, Symbol::Tag(Role::CallId, _)) => self.enter(State::Id),
            (State::Name | State::Id, Symbol::Tag(Role::Arguments, _)) => self.end_name(sink),
            _ => Step::Refused,
        }
    }
}
