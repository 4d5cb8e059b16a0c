//! Reads JSON so that no slip of the pen goes unseen, since it could make a case assert nothing.

use std::collections::HashSet;
use std::fmt;

use anyhow::{Result, anyhow, bail};
use serde::de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::spelling::nearest;

/// Refuses a key that comes twice, and names the path to a fault.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str::<NoKeyTwice>(text)?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(
        |error| match error.path().iter().next() {
            Some(_) => anyhow!("in {error}"),
            None => error.into_inner().into(),
        },
    )
}

/// Refuses anything but an object with only these keys. `what` names it.
pub fn only_keys(value: &Value, what: &str, known: &[&str]) -> Result<()> {
    let Some(object) = value.as_object() else {
        bail!("{what} must be an object");
    };
    match object.keys().find(|key| !known.contains(&key.as_str())) {
        None => Ok(()),
        Some(key) => bail!(
            "{what} has no key {key:?}; the nearest is `{}`, of: {}",
            nearest(key, known.iter().copied()).unwrap_or_default(),
            known.join(", ")
        ),
    }
}

/// The items of a list that may be absent. `what` names it.
pub fn items<'a>(value: &'a Value, what: &str) -> Result<&'a [Value]> {
    match value {
        Value::Null => Ok(&[]),
        Value::Array(items) => Ok(items),
        _ => bail!("{what} must be a list"),
    }
}

struct NoKeyTwice;

impl<'de> Deserialize<'de> for NoKeyTwice {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($visit:ident($($type:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for NoKeyTwice {
    type Value = Self;

    accept! {
        visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str)
    }

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format!("the key {key:?} comes twice")));
            }
            entries.next_value::<Self>()?;
        }
        Ok(self)
    }
}
