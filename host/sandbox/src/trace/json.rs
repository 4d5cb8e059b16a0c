//! The JSON inside a trace: options, tools and the like.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// Readers of JSON often stop at 128 levels, and the trace has some of its own.
const MAX_LEVELS: usize = 100;

/// It is kept as the text that was paid for, since any other form can be many times the size.
#[derive(Clone)]
pub struct Json(Box<str>);

impl Json {
    /// What a plugin gave as JSON, which it may not be.
    pub(super) fn given(text: &str) -> Self {
        Self(if text.is_empty() { "{}" } else { text }.into())
    }

    pub(super) fn of(value: &impl Serialize) -> Self {
        let text = serde_json::to_string(value).expect("numbers and strings always serialize");
        Self(text.into())
    }

    /// `None` unless it is a number.
    pub fn number(&self) -> Option<f64> {
        serde_json::from_str(&self.0).ok()
    }
}

/// What would make the whole trace unreadable is written as a string.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let checked = Levels(MAX_LEVELS)
            .deserialize(&mut serde_json::Deserializer::from_str(&self.0))
            .and_then(|()| serde_json::from_str::<&RawValue>(&self.0));
        match checked {
            Ok(json) => json.serialize(serializer),
            Err(_) => serializer.serialize_str(&self.0),
        }
    }
}

/// Reads a value of at most so many levels, and keeps nothing. `RawValue` alone would pass any
/// depth, half a surrogate pair, and a number too large for a float.
#[derive(Clone, Copy)]
struct Levels(usize);

impl Levels {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        let left = self.0.checked_sub(1);
        left.map(Self).ok_or_else(|| E::custom("too deep"))
    }
}

impl<'de> DeserializeSeed<'de> for Levels {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Levels {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let inner = self.inner()?;
        while entries.next_entry_seed(inner, inner)?.is_some() {}
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn what_a_reader_would_refuse_is_written_as_a_string() {
        let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
        let written = |text: &str| serde_json::to_string(&Json::given(text)).unwrap();
        let fine = r#"{"a":[null,true,-1,1,0.10,"é"]}"#;
        for text in [fine, &nested(MAX_LEVELS)] {
            assert_eq!(written(text), text);
        }
        let deep = nested(MAX_LEVELS + 1);
        for text in ["\u{1}", "{} {}", r#"{"\ud800":1}"#, "[1e999]", &deep] {
            assert_eq!(written(text).parse::<Value>().unwrap(), json!(text));
        }
    }
}
