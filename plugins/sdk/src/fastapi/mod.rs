//! For a plugin that takes the place of a FastAPI server: its reading of bodies, and its errors.
//!
//! ```no_run
//! # fn handle(request: &sconce_sdk::Request) -> sconce_sdk::Result<()> {
//! let (prompt, count): (String, i64) = sconce_sdk::fastapi::read(request, |body| {
//!     (body.need("prompt"), body.get("n").unwrap_or(1))
//! })?;
//! # Ok(()) }
//! ```

mod scalar;

use std::cell::RefCell;

pub use scalar::Scalar;

use crate::{Error, Object, Request, Response, Result, Route, Value, json};

/// Each fault quotes its input, so a list of them could be far longer than the body.
const MAX_FAULTS: usize = 100;

/// A fault's `type` and `msg`, as pydantic has them.
pub type Fault = (&'static str, &'static str);

const MISSING: Fault = ("missing", "Field required");
const NOT_A_LIST: Fault = ("list_type", "Input should be a valid list");
const NOT_AN_OBJECT: Fault = (
    "model_attributes_type",
    "Input should be a valid dictionary or object to extract fields from",
);

/// An object in a body. Reading never fails: a fault is noted, and a placeholder is returned that
/// [`read`] then throws away. Unknown keys are ignored, and so is `null` for an optional one.
pub struct Body<'a> {
    object: &'a Object,
    place: Vec<Value>,
    faults: &'a RefCell<Vec<Value>>,
}

/// The request's route, less any trailing slash. List both spellings in the manifest.
pub fn route(request: &Request) -> Route {
    let path = request.path();
    let bare = path.strip_suffix('/').filter(|bare| !bare.is_empty());
    Route::new(request.method(), bare.unwrap_or(&path).to_owned())
}

/// Reads a request's body with `fields`, or gives a 422 with every fault in it.
pub fn read<T>(request: &Request, fields: impl FnOnce(&Body) -> T) -> Result<T> {
    read_bytes(&request.bytes()?, fields)
}

/// Words an error as FastAPI does. Call it from [`Api::fail`](crate::Api::fail).
pub fn fail(error: &Error, response: &Response) -> Result<()> {
    response.send_error(error, &json!({ "detail": detail(error) }))
}

fn detail(error: &Error) -> Value {
    match (error.detail("faults"), error.code.as_str()) {
        (Value::Null, "not_found") => "Not Found".into(),
        (Value::Null, "method_not_allowed") => "Method Not Allowed".into(),
        (Value::Null, _) => error.message.as_str().into(),
        (faults, _) => faults,
    }
}

fn read_bytes<T>(bytes: &[u8], fields: impl FnOnce(&Body) -> T) -> Result<T> {
    let (faults, nothing) = (RefCell::default(), Object::new());
    let top = Body {
        object: &nothing,
        place: Vec::new(),
        faults: &faults,
    };
    let place = || vec!["body".into()];
    let read = match json::value_from_client(bytes, "the body") {
        Ok(value) => top.enter(place(), &value).map(|body| fields(&body)),
        Err(_) if bytes.is_empty() => top.note(place(), MISSING, &Value::Null),
        Err(error) => {
            let offset = error.detail("offset").as_u64().unwrap_or(0);
            faults.borrow_mut().push(json!({
                "type": "json_invalid", "loc": ["body", offset], "msg": "JSON decode error",
                "input": {}, "ctx": { "error": error.message },
            }));
            None
        }
    };
    let faults = faults.into_inner();
    read.filter(|_| faults.is_empty()).ok_or_else(|| {
        Error::new(422, "invalid_request", "the body is not valid").with("faults", faults)
    })
}

impl<'a> Body<'a> {
    /// A field that must be there.
    pub fn need<T: Scalar>(&self, key: &str) -> T {
        let found = self
            .required(key)
            .and_then(|value| self.convert(key, value));
        found.unwrap_or_default()
    }

    /// A field that may be left out.
    pub fn get<T: Scalar>(&self, key: &str) -> Option<T> {
        self.convert(key, self.optional(key)?)
    }

    /// A string that may be left out, and is otherwise one of two or more `choices`.
    pub fn one_of<'c>(&self, key: &str, choices: &[&'c str]) -> Option<&'c str> {
        let value = self.optional(key)?;
        let found = choices.iter().find(|choice| value == *choice);
        if let (None, [others @ .., last]) = (found, choices) {
            let expected = format!("'{}' or '{last}'", others.join("', '"));
            self.add(|| {
                json!({
                    "type": "literal_error", "loc": self.place_of(key),
                    "msg": format!("Input should be {expected}"), "input": value,
                    "ctx": { "expected": expected },
                })
            });
        }
        found.copied()
    }

    /// An object that may be left out, which is then read as an empty one.
    pub fn object<T>(&self, key: &str, fields: impl FnOnce(&Body) -> T) -> T {
        let given = self.optional(key);
        let given = given.and_then(|value| self.enter(self.place_of(key), value));
        fields(&given.unwrap_or(Body {
            object: &Object::new(),
            place: self.place_of(key),
            faults: self.faults,
        }))
    }

    /// A list of objects that must be there.
    pub fn list<T>(&self, key: &str, fields: impl Fn(&Body) -> T) -> Vec<T> {
        let items = self.required(key).and_then(|value| {
            let wrong = || self.note(self.place_of(key), NOT_A_LIST, value);
            value.as_array().or_else(wrong)
        });
        let read = |(index, item): (usize, _)| {
            let place = [self.place_of(key), vec![index.into()]].concat();
            self.enter(place, item).map(|body| fields(&body))
        };
        let items = items.into_iter().flatten().enumerate();
        items.filter_map(read).collect()
    }

    fn optional(&self, key: &str) -> Option<&'a Value> {
        self.object.get(key).filter(|value| !value.is_null())
    }

    fn required(&self, key: &str) -> Option<&'a Value> {
        let missing = || self.note(self.place_of(key), MISSING, &self.object.clone().into());
        self.object.get(key).or_else(missing)
    }

    fn convert<T: Scalar>(&self, key: &str, value: &Value) -> Option<T> {
        T::convert(value).map_or_else(|fault| self.note(self.place_of(key), fault, value), Some)
    }

    fn enter(&self, place: Vec<Value>, value: &'a Value) -> Option<Self> {
        match value.as_object() {
            Some(object) => Some(Self {
                object,
                place,
                faults: self.faults,
            }),
            None => self.note(place, NOT_AN_OBJECT, value),
        }
    }

    fn place_of(&self, key: &str) -> Vec<Value> {
        [&self.place[..], &[key.into()]].concat()
    }

    fn note<T>(&self, place: Vec<Value>, (kind, message): Fault, input: &Value) -> Option<T> {
        self.add(|| json!({ "type": kind, "loc": place, "msg": message, "input": input }));
        None
    }

    fn add(&self, fault: impl FnOnce() -> Value) {
        let mut faults = self.faults.borrow_mut();
        if faults.len() < MAX_FAULTS {
            faults.push(fault());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_faults_is_cut_short() {
        let body = json!({ "messages": vec![json!({}); 10_000] }).to_string();
        let roles = |body: &Body| body.list("messages", |one| one.need::<String>("role"));
        let error = read_bytes(body.as_bytes(), roles).unwrap_err();
        assert_eq!(detail(&error).as_array().unwrap().len(), MAX_FAULTS);
    }
}
