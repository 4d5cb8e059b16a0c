//! Typed reading of a JSON object: a request's body, options or settings.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::{Error, Object, Result, Value};

/// Reads the keys of an object. `null` counts as absent, and a value of the wrong type or range is
/// a 400 that gives the whole path to it, such as `messages[2].role`.
#[derive(Clone, Debug)]
pub struct Fields<'a> {
    object: &'a Object,
    path: String,
}

impl<'a> Fields<'a> {
    /// Reads a top-level object.
    pub fn new(object: &'a Object) -> Self {
        Self {
            object,
            path: String::new(),
        }
    }

    /// Reads a value that must be an object, and that errors call `path`.
    pub fn at(path: String, value: &'a Value) -> Result<Self> {
        match value {
            Value::Object(object) => Ok(Self { object, path }),
            _ => Err(mismatch(&path, "an object", value)),
        }
    }

    /// The value of a key, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&'a Value> {
        self.object.get(key).filter(|value| !value.is_null())
    }

    /// Every key whose value is not null, in the order written.
    pub fn entries(&self) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.object.iter().filter(|(_, value)| !value.is_null())
    }

    /// A copy without nulls and without these keys. Give it the fields that a protocol defines,
    /// and what is left are the options to forward.
    pub fn except(&self, keys: &[&str]) -> Object {
        let rest = self
            .entries()
            .filter(|(key, _)| !keys.contains(&key.as_str()));
        rest.map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    /// What errors call the object itself; empty at the top level.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What errors call a key.
    pub fn name(&self, key: &str) -> String {
        match self.path.as_str() {
            "" => key.to_owned(),
            path => format!("{path}.{key}"),
        }
    }

    /// A 400 about a key. The message is its name followed by `complaint`.
    pub fn error(&self, key: &str, complaint: &str) -> Error {
        Error::invalid_param(&self.name(key), complaint)
    }

    /// Reads a key that must be there: `fields.require("role", Fields::string)`.
    pub fn require<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Self, &str) -> Result<Option<T>>,
    ) -> Result<T> {
        read(self, key)?.ok_or_else(|| self.error(key, "is required"))
    }

    /// Reads a key with `convert`, which returns `None` for a value that is not `expected`.
    pub fn read<T>(
        &self,
        key: &str,
        expected: impl Display,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.get(key)
            .map(|value| convert(value).ok_or_else(|| mismatch(&self.name(key), expected, value)))
            .transpose()
    }

    /// `true` or `false`.
    pub fn boolean(&self, key: &str) -> Result<Option<bool>> {
        self.read(key, "true or false", Value::as_bool)
    }

    /// A string.
    pub fn string(&self, key: &str) -> Result<Option<&'a str>> {
        self.read(key, "a string", Value::as_str)
    }

    /// A number in a range.
    pub fn number(&self, key: &str, range: RangeInclusive<f64>) -> Result<Option<f64>> {
        let expected = format_args!("a number from {} to {}", range.start(), range.end());
        self.read(key, expected, |value| {
            value.as_f64().filter(|number| range.contains(number))
        })
    }

    /// A whole number in a range. `3.0` is one, since some languages write every number so.
    pub fn integer<T>(&self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        let expected = format_args!("an integer from {} to {}", range.start(), range.end());
        self.read(key, expected, |value| {
            let whole = value.as_number()?.as_i128().or_else(|| {
                value
                    .as_f64()
                    .filter(|number| number.fract() == 0.0)
                    .map(|number| number as i128)
            })?;
            T::try_from(whole)
                .ok()
                .filter(|integer| range.contains(integer))
        })
    }

    /// A list of anything.
    pub fn list(&self, key: &str) -> Result<Option<&'a [Value]>> {
        self.read(key, "a list", |value| value.as_array().map(Vec::as_slice))
    }

    /// A list of strings, or one string by itself.
    pub fn strings(&self, key: &str) -> Result<Option<Vec<&'a str>>> {
        self.read(key, "a string or a list of strings", |value| match value {
            Value::String(one) => Some(vec![one.as_str()]),
            _ => value.as_array()?.iter().map(Value::as_str).collect(),
        })
    }

    /// An object.
    pub fn object(&self, key: &str) -> Result<Option<Self>> {
        self.get(key)
            .map(|value| Self::at(self.name(key), value))
            .transpose()
    }

    /// A list of objects.
    pub fn objects(&self, key: &str) -> Result<Option<Vec<Self>>> {
        let name = self.name(key);
        let element = |(index, value)| Self::at(format!("{name}[{index}]"), value);
        self.list(key)?
            .map(|list| list.iter().enumerate().map(element).collect())
            .transpose()
    }
}

/// Strings are described and never quoted: they may be a user's text, and errors reach logs.
fn mismatch(name: &str, expected: impl Display, found: &Value) -> Error {
    let found = match found {
        Value::String(_) => "a string".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        scalar => scalar.to_string(),
    };
    Error::invalid_param(name, &format!("must be {expected}, but is {found}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json;

    #[test]
    fn null_is_absent() {
        let object = json::object(r#"{"a": null, "b": 1}"#).unwrap();
        let fields = Fields::new(&object);
        assert_eq!(fields.string("a"), Ok(None));
        assert_eq!(fields.entries().count(), 1);
        assert_eq!(
            fields.require("a", Fields::string).unwrap_err().message,
            "`a` is required"
        );
    }

    #[test]
    fn integers_are_whole_and_in_range() {
        let object = json::object(r#"{"a": 3.0, "b": 3.5, "c": -1, "d": 1e300}"#).unwrap();
        let fields = Fields::new(&object);
        assert_eq!(fields.integer("a", 0..=9u32), Ok(Some(3)));
        for key in ["b", "c", "d"] {
            assert_eq!(
                fields.integer(key, 0..=9u32).unwrap_err().detail("param"),
                key
            );
        }
    }

    #[test]
    fn errors_give_the_path_and_never_the_text() {
        let object = json::object(r#"{"list": [{}, {"inner": {"x": "secret"}}]}"#).unwrap();
        let list = Fields::new(&object)
            .require("list", Fields::objects)
            .unwrap();
        let inner = list[1].require("inner", Fields::object).unwrap();
        assert_eq!(
            inner.number("x", 0.0..=1.0).unwrap_err().message,
            "`list[1].inner.x` must be a number from 0 to 1, but is a string"
        );
    }
}
